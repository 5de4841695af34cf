keeper_disk_sources = files(
  'block_layer.c',
  'block_map.c',
  'block_source.c',
  'nbd.c',
  'scratch.c',
)
keeper_disk_dep = declare_dependency(
  link_with: static_library('keeper_disk', keeper_disk_sources, dependencies: wire_dep),
  dependencies: wire_dep)
