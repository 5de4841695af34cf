store_sources = files(
  'keyring.c',
)

store_dep = declare_dependency(
  link_with: static_library('store', store_sources, dependencies: base_dep),
  dependencies: base_dep)
