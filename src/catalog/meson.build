catalog_deps = [base_dep, dependency('sqlite3', version: '>= 3.36', include_type: 'system')]
# Its headers alone: the library is loaded when it is needed.
libpq = dependency('libpq', version: '>= 14', include_type: 'system').partial_dependency(compile_args: true)
catalog_sources = files(
  'api_keys.c',
  'audit.c',
  'bases.c',
  'build_cache.c',
  'builds.c',
  'catalog.c',
  'copy.c',
  'db.c',
  'egress_pages.c',
  'idempotency_keys.c',
  'installation.c',
  'libpq.c',
  'operations.c',
  'organizations.c',
  'packs.c',
  'ports.c',
  'postgres.c',
  'postgres_link.c',
  'postgres_values.c',
  'profiles.c',
  'quotas.c',
  'roots.c',
  'sandbox_tokens.c',
  'sandboxes.c',
  'schema.c',
  'secrets.c',
  'sessions.c',
  'snapshots.c',
  'sqlite.c',
  'templates.c',
  'tenants.c',
  'terms.c',
  'transfer.c',
  'usage.c',
  'writers.c',
)

catalog_dep = declare_dependency(
  link_with: static_library('catalog', catalog_sources, dependencies: [catalog_deps, libpq]),
  dependencies: catalog_deps)
