# These need no guest, so the unit tests build them too.
guest_logic_sources = files('budget.c', 'environment.c', 'journal.c', 'outside.c',
  'passwd.c', 'paths.c', 'pem.c', 'util.c')
guest_logic_dep = declare_dependency(
  sources: [guest_logic_sources, wire_shared_sources],
  include_directories: [src_include, include_directories('..')],
  dependencies: glib)

# The agent runs on whatever root a template brings, so it is static. A fixed address also lets an emulator
# keep the code that it has translated.
guest_agent = executable('berth-guest', wire_shared_sources, guest_logic_sources,
  'account.c',
  'cgroup.c',
  'commands.c',
  'connection.c',
  'describe.c',
  'files.c',
  'identity.c',
  'launch.c',
  'machine.c',
  'main.c',
  'modules.c',
  'mounts.c',
  'network.c',
  'ports.c',
  'pressure.c',
  'process.c',
  'registry.c',
  'server.c',
  'streams.c',
  'tree.c',
  'trust.c',
  'upload.c',
  'walk.c',
  'watch.c',
  'watches.c',
  include_directories: src_include,
  dependencies: threads,
  pie: false,
  c_args: ['-ffunction-sections', '-fdata-sections'],
  link_args: ['-static', '-s', '-Wl,--gc-sections'],
  override_options: ['b_sanitize=none', 'b_coverage=false'])
