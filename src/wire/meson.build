# These use libc alone, since the guest agent is built from them too.
wire_shared_sources = files('codec.c', 'guest.c')

wire_dep = declare_dependency(
  link_with: static_library('wire', wire_shared_sources, 'channel.c', dependencies: base_dep),
  dependencies: base_dep)
