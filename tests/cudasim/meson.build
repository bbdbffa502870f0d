cuda_major = '@0@'.format(cuda_version / 1000)
cudasim_exports = configure_file(
  input: 'exports.map.in',
  output: 'exports.map',
  configuration: {'MAJOR': cuda_major},
)
cudasim_exports_path = meson.current_build_dir() / 'exports.map'
subdir('lib')
