subdir('standin')

sanitizer_flags = []
foreach name : get_option('b_sanitize').split(',')
  sanitizer_flags += name == 'none' ? [] : ['-Xcompiler=-fsanitize=' + name]
endforeach

ordinary_lib = static_library(
  'ordinary',
  'ordinary.c',
  'steps.c',
  dependencies: cuda_headers_dep,
  include_directories: root_inc,
)
unchanged_programs = []
foreach linkage : ['shared', 'static']
  unchanged_programs += custom_target(
    'ordinary-' + linkage,
    input: [ordinary_lib, kernels_object],
    output: 'ordinary-' + linkage,
    command: [
      nvcc,
      '--no-device-link',
      '--cudart=' + linkage,
      cuda_rpath == '' ? [] : ['-L' + cuda_rpath, '-Xlinker=--enable-new-dtags,-rpath,' + cuda_rpath],
      sanitizer_flags,
      '-o',
      '@OUTPUT@',
      '@INPUT@',
    ],
    build_by_default: true,
  )
endforeach
unchanged_programs += executable(
  'ordinary-simulated',
  kernels_object,
  objects: cudasim_lib.extract_all_objects(recursive: false),
  link_whole: ordinary_lib,
  dependencies: [dl_dep, threads_dep],
)
# By the file's name, so that it has no search path and finds the driver of wherever it runs.
direct_exe = executable(
  'direct',
  'direct.c',
  'steps.c',
  '../../common/nvml.c',
  link_args: cudasim_driver_lib.full_path(),
  link_depends: cudasim_driver_lib,
  dependencies: [common_dep, cuda_headers_dep, dl_dep],
)
unchanged_programs += direct_exe

foreach topic : ['launch', 'shim']
  test(
    'system-' + topic,
    executable(
      'test-' + topic,
      'fixture.c',
      'test_@0@.c'.format(topic),
      link_with: scenario_lib,
      dependencies: [dl_dep, proto_dep, sandbox_dep],
    ),
    env: system_env,
    depends: [actor_exe, cudasim_lib, gpucachectl_exe, gpucached_exe] + unchanged_programs,
    suite: 'system',
    timeout: 300,
  )
endforeach

test(
  'shim-names',
  find_program('check-names'),
  args: [shim_generator.full_path(), cuda_home, shim_lib],
  suite: 'unit',
)
test(
  'shim-forwarding',
  gpucachectl_exe,
  args: [
    'run',
    '--preload',
    executable(
      'test-forwarding',
      'test_forwarding.c',
      shim_symbols,
      dependencies: [
        cuda_headers_dep,
        cc.find_library('cudart_static', dirs: cuda_libdirs),
        cc.find_library('rt', required: false),
        dl_dep,
        test_support_dep,
      ],
    ),
  ],
  env: {
    'ASAN_OPTIONS': 'detect_leaks=0', # NVIDIA's libraries keep what they allocate.
    'GPUCACHE_OPTIONS': 'daemon=off',
    'LD_LIBRARY_PATH': noting_driver_dir,
    'TOOLKIT_LIBRARIES': cuda_rpath,
  },
  depends: noting_driver_lib,
  suite: 'unit',
  timeout: 120,
)
