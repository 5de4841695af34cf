subdir('trail')
subdir('ports')
subdir('native')
subdir('e2b')

api_dep = declare_dependency(
  link_with: static_library('api', 'front.c', dependencies: e2b_api_dep),
  dependencies: e2b_api_dep)
