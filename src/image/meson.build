base_template = meson.project_source_root() / 'templates/base'
image_embedded = []
foreach name, file : {
  'guest_agent_program': guest_agent,
  'image_build_script': 'build.sh',
  'base_packages': base_template / 'packages',
  'base_dpkg_settings': base_template / 'dpkg.cfg',
  'base_customize_script': base_template / 'customize.sh',
}
  image_embedded += custom_target(input: file, output: name + '.c', command: embed_command)
endforeach

image_dep = declare_dependency(
  link_with: static_library('image',
    'build.c', 'build_log.c', 'host_apt.c',
    'host_mirrors.c', 'initramfs.c', 'system.c', image_embedded,
    dependencies: base_dep),
  dependencies: base_dep)
