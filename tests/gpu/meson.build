nvcc = find_program(cuda_root / 'bin/nvcc', 'nvcc')

# Machine code for the oldest GPU that CUDA 13 knows, and PTX for all later ones. With these host
# flags the object needs no C++ runtime, so C programs link it as it is.
kernels_object = custom_target(
  'kernels',
  input: 'kernels.cu',
  output: 'kernels.o',
  depend_files: ['kernel_arguments.h', 'kernels.h'],
  command: [
    nvcc,
    '-c',
    '-O2',
    '-gencode=arch=compute_75,code=[sm_75,compute_75]',
    '-Xcompiler=-fPIC,-fno-exceptions,-fno-threadsafe-statics',
    '-o',
    '@OUTPUT@',
    '@INPUT@',
  ],
)
kernels_dep = declare_dependency(
  link_with: static_library('test-kernels', kernels_object),
  dependencies: [cuda_dep, cc.find_library('dl', required: false)],
  include_directories: root_inc,
)

peer_dep = declare_dependency(
  link_with: static_library('test-peer', 'peer.c', include_directories: root_inc),
  include_directories: root_inc,
)

gpucache_probe = executable(
  'gpucache-probe',
  'probe.c',
  'probe_capture.c',
  'probe_contexts.c',
  'probe_driver.c',
  'probe_events.c',
  'probe_fences.c',
  'probe_imports.c',
  'probe_libraries.c',
  'probe_memory.c',
  'probe_mps.c',
  'probe_process.c',
  'probe_sleep.c',
  'probe_support.c',
  'probe_tenants.c',
  'probe_vmm.c',
  '../../daemon/backend/processes.c',
  '../../daemon/proc/device_nodes.c',
  dependencies: [driver_dep, kernels_dep, peer_dep, proto_dep, threads_dep],
)
test(
  'probe',
  gpucache_probe,
  env: {'LD_LIBRARY_PATH': cudasim_dir},
  depends: cudasim_lib,
  suite: 'cudasim',
  timeout: 180,
)
if get_option('b_sanitize') == 'none' # it runs only scripts
  test('gpu-check-schedule', find_program('test-run-bundle'), suite: 'cudasim', timeout: 120)
endif
