sanitizer_flags = []
foreach name : get_option('b_sanitize').split(',')
  sanitizer_flags += name == 'none' ? [] : ['-Xcompiler=-fsanitize=' + name]
endforeach

ordinary_lib = static_library('ordinary', 'ordinary.c', dependencies: cuda_headers_dep, include_directories: root_inc)
preload_programs = []
foreach linkage : ['shared', 'static']
  preload_programs += custom_target(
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

other_exports = configure_file(
  input: '../cudasim/runtime/exports.map.in',
  output: 'exports.map',
  configuration: {'MAJOR': '7'},
)
preload_programs += executable(
  'other-major',
  'other_major.c',
  include_directories: root_inc,
  link_with: shared_library(
    'cudart',
    'other_runtime.c',
    soversion: '7',
    include_directories: root_inc,
    link_args: '-Wl,--version-script=' + meson.current_build_dir() / 'exports.map',
    link_depends: other_exports,
  ),
)

test(
  'system-preload',
  executable(
    'test-preload',
    'test_preload.c',
    link_with: scenario_lib,
    dependencies: [cuda_headers_dep, proto_dep, sandbox_dep],
  ),
  env: {'LD_LIBRARY_PATH': cudasim_dir},
  depends: [actor_exe, cudasim_lib, gpucachectl_exe, gpucached_exe, preload_lib, preload_programs],
  suite: 'system',
  timeout: 300,
)
