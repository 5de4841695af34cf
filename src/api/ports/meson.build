port_proxy_deps = [core_dep, http_dep, trail_dep]
port_proxy_sources = files('forward.c', 'host.c', 'pass.c', 'proxy.c')
port_proxy_dep = declare_dependency(
  link_with: static_library('port_proxy', port_proxy_sources, dependencies: port_proxy_deps),
  dependencies: port_proxy_deps)
