native_api_deps = [http_dep, get_variable('core_dep', base_dep)]
native_api_dep = declare_dependency(
  link_with: static_library('native_api',
    'api.c',
    'body.c',
    'errors.c',
    'fields.c',
    'network_policy.c',
    'page.c',
    'request.c',
    'sandbox_json.c',
    'sandboxes.c',
    'serve.c',
    'service.c',
    custom_target(input: 'openapi.json', output: 'openapi_document.c', command: embed_command),
    dependencies: native_api_deps),
  dependencies: native_api_deps)
