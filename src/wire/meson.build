# These use libc alone, since the guest agent is built from them too.
wire_shared_sources = files('codec.c', 'guest.c')

wire_deps = [base_dep, dependency('libzstd', include_type: 'system')]
wire_dep = declare_dependency(
  link_with: static_library('wire', wire_shared_sources, 'channel.c', 'chunk.c', 'region.c',
    dependencies: wire_deps),
  dependencies: wire_deps)
