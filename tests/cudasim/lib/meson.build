# Nothing else is built in this folder, because tests put it on LD_LIBRARY_PATH.
cudasim_nvml_lib = shared_library(
  'nvidia-ml',
  '../driver/node.c',
  '../driver/settings.c',
  '../driver/vram.c',
  '../nvml/devices.c',
  '../nvml/memory.c',
  '../nvml/nodes.c',
  soversion: '1',
  gnu_symbol_visibility: 'hidden',
  include_directories: root_inc,
  dependencies: cuda_headers_dep,
  link_args: '-Wl,-Bsymbolic-functions', # A forwarder must not see its calls to itself.
)
cudasim_driver_lib = shared_library(
  'cuda',
  cudasim_driver_sources,
  # It is loaded late, and a leak checker cannot see the thread storage that the loader then allocates.
  c_args: '-ftls-model=initial-exec',
  soversion: '1',
  include_directories: root_inc,
  dependencies: [cuda_headers_dep, dl_dep, threads_dep],
  link_args: [
    '-Wl,--version-script=' + meson.current_source_dir() / '../driver/exports.map',
    '-Wl,-z,nodelete', # Its threads outlive a dlclose().
    '-Wl,-Bsymbolic-functions', # A preloaded library must not see its calls to itself.
  ],
  link_depends: '../driver/exports.map',
)
cudasim_lib = shared_library(
  'cudart',
  cudasim_runtime_sources,
  build_rpath: '$ORIGIN', # for the driver, unless LD_LIBRARY_PATH has another
  soversion: cuda_major,
  include_directories: root_inc,
  dependencies: [cuda_headers_dep, dl_dep, threads_dep],
  link_args: [
    '-Wl,--version-script=@0@'.format(cudasim_exports_path),
    '-Wl,-z,nodelete', # Its exit handler must not run at a dlclose().
    '-Wl,-Bsymbolic-functions', # A preloaded library must not see its calls to itself.
  ],
  link_depends: [cudasim_exports, cudasim_driver_lib, cudasim_nvml_lib],
)
# Preloading this one also loads the simulator, which then wins over a runtime in PyTorch's RPATH.
shared_library('noblas', 'noblas.c', dependencies: cuda_headers_dep, link_with: cudasim_lib)
cudasim_dir = meson.current_build_dir()
