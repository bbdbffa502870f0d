# Nothing else is built in this folder, because a test puts it on LD_LIBRARY_PATH.
noting_driver_lib = shared_library(
  'cuda',
  'driver.c',
  '../../../client/shim/stubs.c',
  shim_symbols,
  soversion: '1',
  include_directories: root_inc,
  dependencies: [cuda_headers_dep, dl_dep],
)
noting_driver_dir = meson.current_build_dir()

# For a test on the simulator. Meson would put the library's own folder on LD_LIBRARY_PATH, in any order.
noting_driver_copy = custom_target(
  input: noting_driver_lib,
  output: 'libcuda.so.noting',
  command: ['cp', '@INPUT@', '@OUTPUT@'],
)
