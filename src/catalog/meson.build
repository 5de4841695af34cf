catalog_deps = [base_dep, dependency('sqlite3', version: '>= 3.35', include_type: 'system')]
catalog_sources = files(
  'catalog.c',
  'db.c',
  'operations.c',
  'sandboxes.c',
  'schema.c',
  'sessions.c',
  'sqlite.c',
)

catalog_dep = declare_dependency(
  link_with: static_library('catalog', catalog_sources, dependencies: catalog_deps),
  dependencies: catalog_deps)
