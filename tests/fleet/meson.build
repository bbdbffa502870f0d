if have_cuda
  test(
    'slurm',
    find_program('test-slurm'),
    args: [gpucached_exe, gpucachectl_exe] + (have_shim ? [direct_exe] : []),
    env: system_env,
    depends: cudasim_lib,
    suite: 'ctl',
    timeout: 120,
  )
endif
