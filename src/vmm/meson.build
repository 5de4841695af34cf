vmm_dep = declare_dependency(
  link_with: static_library('vmm', 'console.c', 'cpu.c', 'jail.c', 'memory.c', 'qemu.c', 'qmp.c', 'vmm.c',
    dependencies: wire_dep),
  dependencies: wire_dep)
