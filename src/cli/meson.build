cli_deps = [
  base_dep,
]
cli_dep = declare_dependency(
  link_with: static_library('cli',
    'cli.c',
    'settings.c',
    'suggest.c',
    dependencies: cli_deps),
  dependencies: cli_deps)
