interpreter_server_files = [
  'start',
  'warm',
  'berth_interpreter/__init__.py',
  'berth_interpreter/cell.js',
  'berth_interpreter/charts.py',
  'berth_interpreter/client.py',
  'berth_interpreter/contexts.py',
  'berth_interpreter/kernel.js',
  'berth_interpreter/kernel.py',
  'berth_interpreter/kernel.sh',
  'berth_interpreter/languages.py',
  'berth_interpreter/python_kernel.py',
  'berth_interpreter/python_shell.py',
  'berth_interpreter/results.py',
  'berth_interpreter/sandbox.py',
  'berth_interpreter/server.py',
]
interpreter_server_sources = []
foreach name : interpreter_server_files
  interpreter_server_sources += files('server' / name)
endforeach

interpreter_server = custom_target(
  output: 'server.bundle',
  depend_files: interpreter_server_sources,
  capture: true,
  command: [
    find_program('bundle.sh'), meson.current_source_dir() / 'server', interpreter_server_files])
