# The package's compiled module. A checkout finds it through GPUCACHE_BUILD_DIR, for the tests.
if not get_option('wheel')
  python = import('python').find_installation('python3', required: false)
  if not python.found()
    subdir_done()
  endif
  python_dep = python.dependency(required: false)
  if not python_dep.found() or not cc.has_header('Python.h', dependencies: python_dep) or python.language_version().version_compare('<3.10')
    subdir_done()
  endif
endif
site_dir = python.get_install_dir(pure: false)
package_dir = site_dir / 'gpucache'

native_module = shared_module(
  '_native',
  'dlpack.c',
  'interrupt.c',
  'module.c',
  name_prefix: '',
  name_suffix: 'abi3.so',
  dependencies: python_dep.partial_dependency(compile_args: true, includes: true).as_system(),
  gnu_symbol_visibility: 'hidden',
  include_directories: [root_inc, gpucache_inc],
  install: get_option('wheel'),
  install_dir: package_dir,
  install_tag: 'wheel',
)
