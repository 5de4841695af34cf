# Each entry builds fuzz_NAME.c, and adds a test that replays corpus/NAME. To search for new faults:
#
#   CC=clang CFLAGS=-fsanitize=fuzzer-no-link meson setup build-fuzz -Db_sanitize=address,undefined -Db_lundef=false
#   ninja -C build-fuzz tests/fuzz/fuzz_url
#   build-fuzz/tests/fuzz/fuzz_url -max_total_time=60 "$(mktemp -d)" tests/fuzz/corpus/url
#
# An input that finds one goes into the corpus with the fix.
fuzz_targets = {
  'chunk': wire_dep,
  'guest_frames': wire_dep,
  'http_body': http_dep,
  'http_head': http_dep,
  'json_body': native_api_dep,
  'manifest': store_dep,
  'region': store_dep,
  'sse': http_dep,
  'tree_node': store_dep,
  'tar': core_dep,
  'url': http_dep,
  'websocket': http_dep,
}

foreach name, layer : fuzz_targets
  source = 'fuzz_' + name + '.c'
  test('fuzz_' + name, executable('replay_' + name, source, 'replay.c', dependencies: layer),
    args: meson.current_source_dir() / 'corpus' / name)
  if get_option('c_args').contains('-fsanitize=fuzzer-no-link')
    executable('fuzz_' + name, source, dependencies: layer, link_args: '-fsanitize=fuzzer')
  endif
endforeach
