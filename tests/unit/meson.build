# Each entry builds test_NAME.c against the layer that it tests.
unit_tests = {
  'api_body': native_api_dep,
  'aws': aws_dep,
  'base': base_dep,
  'ledger': keeper_dep,
  'governor': keeper_dep,
  'retention': core_dep,
  'flows': gateway_dep,
  'policy': gateway_dep,
  'guest': guest_logic_dep,
  'block_map': keeper_disk_dep,
  'catalog': catalog_dep,
  'config': core_dep,
  'dockerfile': recipe_dep,
  'confine': base_dep,
  'nbd': [keeper_disk_dep, vmm_dep],
  'vmm': vmm_dep,
  'oci': oci_dep,
  'orgs': core_dep,
  'store': store_dep,
  'store_formats': store_dep,
  'store_model': store_dep,
  'store_tree': store_dep,
  'credentials': gateway_dep,
  'interception': gateway_dep,
  'scrubber': gateway_dep,
  'http_messages': http_dep,
  'http_parsers': http_dep,
  'http_server': http_dep,
  'http_websocket': http_dep,
  'image': image_dep,
  'tree_tar': core_dep,
}

foreach name, layer : unit_tests
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: layer),
    protocol: 'tap', args: ['--tap'], timeout: 120)
endforeach
