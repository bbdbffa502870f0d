runtime_soname = 'libcudart.so.@0@'.format(cuda_version / 1000)
preload_exports = configure_file(
  input: 'exports.map.in',
  output: 'exports.map',
  configuration: {'RUNTIME': runtime_soname},
)

# It links only libc, because every child of the job loads it too.
preload_lib = shared_module(
  'gpucache-preload',
  'allocate.c',
  'blocks.c',
  'capture.c',
  'device.c',
  'libraries.c',
  c_args: [
    '-DRUNTIME_SONAME="@0@"'.format(runtime_soname),
    '-DLIBRARY_SONAME="libgpucache.so.@0@"'.format(meson.project_version().split('.')[0]),
  ],
  dependencies: [common_dep, cuda_headers_dep, dl_dep],
  include_directories: gpucache_inc,
  link_args: '-Wl,--version-script=' + meson.current_build_dir() / 'exports.map',
  link_depends: preload_exports,
  install: true,
)
