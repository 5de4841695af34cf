# The agent runs on whatever root a template brings, so it is static. A fixed address also lets an emulator
# keep the code that it has translated.
guest_agent = executable('berth-guest', wire_shared_sources,
  'main.c',
  include_directories: src_include,
  dependencies: threads,
  pie: false,
  c_args: ['-ffunction-sections', '-fdata-sections'],
  link_args: ['-static', '-s', '-Wl,--gc-sections'],
  override_options: ['b_sanitize=none', 'b_coverage=false'])
