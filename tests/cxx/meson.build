# Unoptimized, so that inline functions stay symbols and the linker has to choose between the files.
test(
  'cxx-host',
  executable(
    'test-cxx-host',
    'per_thread.cpp',
    'test_host.cpp',
    dependencies: [gpucache_dep, test_support_dep],
    override_options: ['optimization=0'],
  ),
  env: {'GPUCACHE_OPTIONS': 'daemon=off'},
  suite: 'cxx',
)
if not have_cuda
  subdir_done()
endif

# CUDA 13 keeps CCCL in a folder of its own.
cccl_dir = cuda_home / 'include/cccl'
cccl_dep = declare_dependency(compile_args: fs.is_dir(cccl_dir) ? ['-isystem', cccl_dir] : [])

thrust_object = custom_target(
  'thrust',
  input: 'test_thrust.cu',
  output: 'test_thrust.o',
  depfile: 'test_thrust.d',
  command: [
    nvcc,
    '-c',
    '-std=c++17',
    '-gencode=arch=compute_75,code=compute_75',
    '-Xcompiler=-fPIC,-Wall,-Wextra',
    get_option('werror') ? '-Werror=all-warnings' : [],
    '-I@SOURCE_ROOT@',
    '-I@SOURCE_ROOT@/client/include',
    '-I' + cunit_dep.get_variable(pkgconfig: 'includedir', default_value: '/usr/include'),
    ['-MD', '-MF', '@DEPFILE@', '-o', '@OUTPUT@', '@INPUT@'],
  ],
)

cxx_topics = {'device': 'test_device.cpp', 'thrust': thrust_object}
# Memory resources came in the course of CUDA 12.
if fs.is_dir(cccl_dir) or fs.is_file(cuda_home / 'include/cuda/memory_resource')
  cxx_topics += {'cccl': 'test_cccl.cpp', 'rmm': 'test_rmm.cpp'}
endif
foreach topic, source : cxx_topics
  test(
    'cxx-' + topic,
    executable(
      'test-cxx-' + topic,
      source,
      dependencies: [cccl_dep, gpucache_dep, kernels_dep, test_support_dep],
      include_directories: 'stand-in',
      # Thrust's algorithms name CUDA functions that the simulator lacks.
      link_args: '-Wl,-z,lazy',
      link_language: 'cpp',
      override_options: ['optimization=0'],
    ),
    env: {'GPUCACHE_OPTIONS': 'daemon=off', 'LD_LIBRARY_PATH': cudasim_dir},
    depends: cudasim_lib,
    suite: 'cxx',
    timeout: 120,
  )
endforeach
