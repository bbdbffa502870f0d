shim_dir = get_option('libdir') / 'gpucache'
shim_generator = find_program('generate.py')
shim_symbols = custom_target(
  output: 'symbols.h',
  command: [shim_generator, cuda_home / 'include', '@OUTPUT@'],
  depend_files: ['calls.txt', cuda_home / 'include/cuda.h'],
)

# The forwarders link only libc, because every child of a job loads them too.
forwarder_sources = files('library.c', 'near.c')
forwarder_rpath = '$ORIGIN:$ORIGIN/home' # See SHIM_HOME_LINK.
forwarder_settings = {
  'c_args': '-DLIBRARY_SONAME="libgpucache.so.@0@"'.format(meson.project_version().split('.')[0]),
  'dependencies': [common_dep, cuda_headers_dep, dl_dep],
  'gnu_symbol_visibility': 'hidden',
  'link_depends': 'exports.map',
  'install': true,
  'install_dir': shim_dir,
  'build_rpath': forwarder_rpath,
  'install_rpath': forwarder_rpath,
}
forwarder_link_args = [
  '-Wl,-Bsymbolic-functions', # Both have a gpucache_real_library().
  '-Wl,-z,nodelete',
  '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
]

# Each depends on its real library under an alias, so that the loader finds there the names that it
# lacks. gpucachectl links the alias to the real one, in the folder from which it has them loaded.
foreach name : ['cuda', 'nvml']
  shim_parts += shared_library('gpucache-real-' + name, 'empty.c', install: true, install_dir: shim_dir)
endforeach

shim_lib = shared_module(
  'gpucache-shim',
  'allocate.c',
  'arrays.c',
  'block.c',
  'books.c',
  'cache.c',
  'callback.c',
  'capture.c',
  'context.c',
  'exports.c',
  'forward.c',
  'grant.c',
  'loader.c',
  'lookup.c',
  'meter.c',
  'pools.c',
  'real.c',
  'sizes.c',
  'start.c',
  'stubs.c',
  'swap/allocate.c',
  'swap/calls.c',
  'swap/contexts.c',
  'swap/drain.c',
  'swap/exports.c',
  'swap/gate.c',
  'swap/heap.c',
  'swap/holds.c',
  'swap/imports.c',
  'swap/ordered.c',
  'swap/pause.c',
  'swap/pieces.c',
  'swap/pointers.c',
  'swap/retired.c',
  'swap/spans.c',
  'swap/ticket.c',
  'swap/vmm.c',
  'tend.c',
  'vmm.c',
  'work.c',
  forwarder_sources,
  shim_symbols,
  link_args: forwarder_link_args + ['-Wl,-soname,libcuda.so.1', '-Wl,--no-as-needed', shim_parts[0].full_path()],
  link_with: shim_parts[0],
  kwargs: forwarder_settings,
)
shim_parts += shim_lib
shim_parts += shared_module(
  'gpucache-nvml',
  'nvml.c',
  forwarder_sources,
  link_args: forwarder_link_args + ['-Wl,-soname,libnvidia-ml.so.1', '-Wl,--no-as-needed', shim_parts[1].full_path()],
  link_with: shim_parts[1],
  kwargs: forwarder_settings,
)

preload_lib = shared_module(
  'gpucache-preload',
  'near.c',
  'preload.c',
  dependencies: [common_dep, dl_dep],
  gnu_symbol_visibility: 'hidden',
  install: true,
)
shim_libraries = shim_parts + [preload_lib]
