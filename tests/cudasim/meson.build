cuda_major = '@0@'.format(cuda_version / 1000)
cudasim_exports = configure_file(
  input: 'runtime/exports.map.in',
  output: 'exports.map',
  configuration: {'MAJOR': cuda_major},
)
cudasim_exports_path = meson.current_build_dir() / 'exports.map'
cudasim_driver_sources = files(
  'driver/allocation.c',
  'driver/api.c',
  'driver/array.c',
  'driver/backing.c',
  'driver/capture.c',
  'driver/context.c',
  'driver/copy.c',
  'driver/device.c',
  'driver/entry_points.c',
  'driver/errors.c',
  'driver/event.c',
  'driver/extras.c',
  'driver/faults.c',
  'driver/graph.c',
  'driver/hazard.c',
  'driver/launch.c',
  'driver/node.c',
  'driver/peer.c',
  'driver/per_thread.c',
  'driver/pool.c',
  'driver/queue.c',
  'driver/region.c',
  'driver/settings.c',
  'driver/stream.c',
  'driver/torch_twins.c',
  'driver/twins.c',
  'driver/vmm_handle.c',
  'driver/vmm_mapping.c',
  'driver/vram.c',
)
cudasim_runtime_sources = files(
  'runtime/absent.c',
  'runtime/device.c',
  'runtime/errors.c',
  'runtime/extras.c',
  'runtime/launch.c',
  'runtime/memory.c',
  'runtime/per_thread.c',
  'runtime/runtime.c',
  'runtime/stream.c',
)
subdir('lib')

# A compiler's response file, for tests that build a program of their own.
configure_file(input: 'flags.in', output: 'flags', configuration: {'TOOLKIT': cuda_home, 'SIMULATOR': cudasim_dir})
