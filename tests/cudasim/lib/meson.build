# Nothing else is built in this folder, because tests put it on LD_LIBRARY_PATH.
cudasim_nvml_lib = shared_library(
  'nvidia-ml',
  'node.c',
  'nvml.c',
  'settings.c',
  soversion: '1',
  gnu_symbol_visibility: 'hidden',
  include_directories: root_inc,
  dependencies: cuda_headers_dep,
)
cudasim_lib = shared_library(
  'cudart',
  'absent.c',
  'allocation.c',
  'api.c',
  'backing.c',
  'capture.c',
  'context.c',
  'copy.c',
  'device.c',
  'entry_points.c',
  'errors.c',
  'event.c',
  'extras.c',
  'faults.c',
  'graph.c',
  'hazard.c',
  'launch.c',
  'node.c',
  'peer.c',
  'per_thread.c',
  'pool.c',
  'queue.c',
  'region.c',
  'settings.c',
  'stream.c',
  'torch_twins.c',
  'twins.c',
  'vmm_handle.c',
  'vmm_mapping.c',
  'vram.c',
  soversion: cuda_major,
  include_directories: root_inc,
  dependencies: [cuda_headers_dep, threads_dep],
  link_args: [
    '-Wl,--version-script=@0@'.format(cudasim_exports_path),
    '-Wl,-z,nodelete', # Its threads outlive a dlclose().
    '-Wl,-Bsymbolic-functions', # A preloaded library must not see its calls to itself.
  ],
  link_depends: [cudasim_exports, cudasim_nvml_lib],
)
# What PyTorch needs beside the runtime.
shared_library(
  'cuda',
  'libcuda.c',
  soversion: '1',
  dependencies: cuda_headers_dep,
  link_with: cudasim_lib,
)
# Preloading this one also loads the simulator, which then wins over a runtime in PyTorch's RPATH.
# To preload the simulator itself would put it ahead of gpucache's own preload library.
shared_library('noblas', 'noblas.c', dependencies: cuda_headers_dep, link_with: cudasim_lib)
cudasim_dir = meson.current_build_dir()
