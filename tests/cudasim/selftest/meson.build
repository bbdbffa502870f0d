foreach topic : ['capture', 'contexts', 'frameworks', 'memory', 'node', 'nvml', 'peers', 'runtime', 'streams', 'vmm']
  test(
    'cudasim-' + topic,
    executable(
      'test-cudasim-' + topic,
      'test_@0@.c'.format(topic),
      'scenario.c',
      topic == 'nvml' ? files('../../../daemon/backend/processes.c') : [],
      dependencies: [test_support_dep, proto_dep, driver_dep, kernels_dep, peer_dep],
    ),
    env: {'LD_LIBRARY_PATH': cudasim_dir},
    depends: cudasim_lib,
    suite: 'cudasim',
    timeout: 180,
  )
endforeach
