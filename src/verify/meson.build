verify_deps = [core_dep, http_dep, api_dep]
verify_dep = declare_dependency(
  link_with: static_library('verify',
    'canaries.c',
    'island.c',
    'mocks.c',
    'ranges.c',
    'report.c',
    'rig.c',
    'rules.c',
    'trials.c',
    'verify.c',
    custom_target(input: 'guest.py', output: 'guest_script.c', command: embed_command),
    dependencies: verify_deps),
  dependencies: verify_deps)
