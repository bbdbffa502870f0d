tenant_lib = static_library(
  'tenant',
  'on_runtime.c',
  'tenant.c',
  '../shim/steps.c',
  dependencies: cuda_headers_dep,
  include_directories: root_inc,
)
tenants = [
  custom_target(
    'tenant-static',
    input: [tenant_lib, kernels_object],
    output: 'tenant-static',
    command: [nvcc, '--no-device-link', '--cudart=static', cuda_rpath == '' ? [] : ['-L' + cuda_rpath], sanitizer_flags, '-o', '@OUTPUT@', '@INPUT@'],
    build_by_default: true,
  ),
  executable(
    'tenant-simulated',
    kernels_object,
    objects: cudasim_lib.extract_all_objects(recursive: false),
    link_whole: tenant_lib,
    dependencies: [dl_dep, threads_dep],
  ),
  # By the file's name, so that it has no search path and finds the driver of wherever it runs.
  executable(
    'tenant-driver',
    'habits.c',
    'on_driver.c',
    'tenant.c',
    '../shim/steps.c',
    include_directories: root_inc,
    link_args: cudasim_driver_lib.full_path(),
    link_depends: cudasim_driver_lib,
    dependencies: [cuda_headers_dep, dl_dep, threads_dep],
  ),
]

test(
  'system-swap',
  executable(
    'test-swap',
    'tenants.c',
    'test_swap.c',
    '../shim/fixture.c',
    link_with: scenario_lib,
    dependencies: [dl_dep, proto_dep, sandbox_dep],
  ),
  env: system_env,
  depends: [cudasim_lib, gpucachectl_exe, gpucached_exe, noting_driver_copy] + tenants + unchanged_programs,
  suite: 'system',
  timeout: 300,
)

test(
  'swap-entry-points',
  find_program('entry-points'),
  args: [
    gpucached_exe,
    gpucachectl_exe,
    executable('entry-points-test', 'test_entry_points.c', shim_symbols, dependencies: [cuda_headers_dep, dl_dep, test_support_dep]),
    noting_driver_copy,
    cudasim_driver_lib,
  ],
  depends: shim_libraries,
  suite: 'unit',
  timeout: 120,
)
