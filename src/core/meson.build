core_deps = [
  catalog_dep,
  store_dep,
  wire_dep,
  dependency('libarchive', include_type: 'system'),
]
core_sources = files(
  'command.c',
  'command_run.c',
  'command_session.c',
  'config.c',
  'file_stream.c',
  'files.c',
  'idempotency.c',
  'orgs.c',
  'process.c',
  'process_input.c',
  'process_stream.c',
  'stats.c',
  'tree.c',
  'tree_tar.c',
)

core_dep = declare_dependency(
  link_with: static_library('core', core_sources, dependencies: core_deps),
  dependencies: core_deps)
