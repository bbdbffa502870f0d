actor_exe = executable(
  'actor',
  'actor/blocks.c',
  'actor/buffers.c',
  'actor/churn.c',
  have_cuda ? 'actor/gpu_cuda.c' : 'actor/gpu_none.c',
  'actor/main.c',
  'actor/process.c',
  'actor/roam.c',
  dependencies: [gpucache_dep, test_support_dep] + (have_cuda ? [driver_dep, kernels_dep] : []),
)
scenario_lib = static_library(
  'scenario',
  'cast.c',
  'manager.c',
  '../../daemon/backend/inventory.c',
  'scenario.c',
  dependencies: [ctl_json_dep, proto_dep],
)

system_env = environment(have_cuda ? {'LD_LIBRARY_PATH': cudasim_dir} : {})
# Otherwise each daemon and each gpucachectl sleeps for a second as it exits.
system_env.prepend('TSAN_OPTIONS', 'atexit_sleep_ms=0', separator: ':')

foreach topic : [
  'admission',
  'buffers',
  'chaos',
  'containers',
  'crowds',
  'daemon',
  'deaths',
  'doctor',
  'events',
  'gpus',
  'holders',
  'limits',
  'neighbours',
  'outages',
  'peers',
  'pressure',
  'restarts',
  'service',
  'sessions',
  'sharing',
  'shortages',
  'sleeping_pools',
  'spawn',
  'store',
  'stress',
  'top',
  'transports',
  'users',
]
  test(
    'system-' + topic,
    executable('test-' + topic, 'test_@0@.c'.format(topic), link_with: scenario_lib, dependencies: [broker_dep, ctl_json_dep]),
    env: system_env,
    depends: [actor_exe, gpucachectl_exe, gpucached_exe] + (have_cuda ? [cudasim_lib] : []),
    suite: 'system',
    timeout: 300,
  )
endforeach
