# The wheel is what has the tag "wheel". Its binaries are copies with search paths of their own.

# The programs use CUDA's runtime, and that of NVIDIA's wheels comes first.
search_path = ['$ORIGIN/../lib']
if have_cuda
  cuda_release = cuda_version / 1000
  runtime_folder = 'nvidia/@0@/lib'.format(cuda_release == 12 ? 'cuda_runtime' : 'cu@0@'.format(cuda_release))
  search_path += ['$ORIGIN/../..' / runtime_folder] + cuda_libdirs
endif

binaries = {
  'bin/gpucachectl': gpucachectl_exe,
  'bin/gpucached': gpucached_exe,
  'lib/libgpucache.so.0': gpucache_lib,
}
if have_shim
  binaries += {'lib/libgpucache-preload.so': preload_lib}
endif

wheel_targets = []
foreach path, binary : binaries
  wheel_targets += custom_target(
    input: binary,
    output: fs.name(path),
    command: [find_program('patchelf'), '--set-rpath', ':'.join(search_path), '--output', '@OUTPUT@', '@INPUT@'],
    install: true,
    install_dir: package_dir / fs.parent(path),
    install_tag: 'wheel',
  )
endforeach

# These find one another, and nothing else.
foreach binary : shim_parts
  wheel_targets += custom_target(
    input: binary,
    output: fs.name(binary.full_path()),
    command: [find_program('patchelf'), '--set-rpath', forwarder_rpath, '--output', '@OUTPUT@', '@INPUT@'],
    install: true,
    install_dir: package_dir / 'lib/gpucache',
    install_tag: 'wheel',
  )
endforeach

wheel_targets += native_module
alias_target('wheel', wheel_targets)

install_subdir(
  'gpucache',
  exclude_directories: ['__pycache__', 'torch/__pycache__', 'torch/weights/__pycache__'],
  install_dir: site_dir,
  install_tag: 'wheel',
)
install_data(
  site_files,
  install_dir: package_dir / 'lib' / site_folder,
  install_tag: 'wheel',
)
install_data('_gpucache_hook.py', 'gpucache-torch.pth', install_dir: site_dir, install_tag: 'wheel')
install_subdir('../include', install_dir: package_dir / 'include', install_tag: 'wheel', strip_directory: true)
