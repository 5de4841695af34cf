vmm_sources = files(
  'console.c',
  'cpu.c',
  'disk_server.c',
  'host.c',
  'jail.c',
  'jail_root.c',
  'memory.c',
  'nbd.c',
  'qemu.c',
  'qmp.c',
  'vmm.c',
)
vmm_deps = [wire_dep]
vmm_dep = declare_dependency(
  link_with: static_library('vmm', vmm_sources, dependencies: vmm_deps),
  dependencies: vmm_deps)
