project(
  'gpucache',
  'c',
  version: '0.1.0',
  meson_version: '>=0.61',
  default_options: ['c_std=c11', 'cpp_std=c++17', 'warning_level=3', 'buildtype=debugoptimized'],
)

cc = meson.get_compiler('c')
fs = import('fs')

add_project_arguments(
  '-D_GNU_SOURCE',
  '-DGPUCACHE_BUILD_VERSION="@0@"'.format(meson.project_version()),
  cc.get_supported_arguments(
    '-Wconversion',
    '-Wformat=2',
    '-Wimplicit-fallthrough',
    '-Wmissing-prototypes',
    '-Wpointer-arith',
    '-Wshadow',
    '-Wstrict-prototypes',
    '-Wundef',
    '-Wvla',
    '-Wwrite-strings',
  ),
  language: 'c',
)
if get_option('optimization') in ['0', 'g'] or get_option('b_sanitize') != 'none'
  add_project_arguments('-DGPUCACHE_DEBUG', language: 'c')
endif
# RUNPATH, not RPATH, so that LD_LIBRARY_PATH can choose another libcudart.
add_project_link_arguments('-Wl,--enable-new-dtags', language: 'c')

# Only the tests of gpucache.hpp and some examples are C++.
have_cxx = add_languages('cpp', required: false, native: false)
if have_cxx
  add_project_arguments(
    meson.get_compiler('cpp').get_supported_arguments(
      '-Wconversion',
      '-Wformat=2',
      '-Wshadow',
      '-Wsign-conversion',
      '-Wundef',
    ),
    language: 'cpp',
  )
  add_project_link_arguments('-Wl,--enable-new-dtags', language: 'cpp')
endif

root_inc = include_directories('.')
threads_dep = dependency('threads')

# The toolkit: -Dtoolkit, else the one whose nvcc is on PATH, else /usr/local/cuda.
cuda_roots = [get_option('toolkit')]
if get_option('toolkit') == ''
  nvcc_on_path = find_program('nvcc', required: false)
  cuda_roots = []
  if nvcc_on_path.found()
    nvcc_path = run_command('realpath', nvcc_on_path.full_path(), check: true).stdout().strip()
    cuda_roots += fs.parent(fs.parent(nvcc_path))
  endif
  cuda_roots += '/usr/local/cuda'
endif
# conda has the headers and libraries only in a folder for the target, which is then the "home".
cuda_target = 'targets' / (host_machine.cpu_family() == 'aarch64' ? 'sbsa' : host_machine.cpu_family()) + '-linux'
cuda_home = ''
foreach root : get_option('gpu').allowed() ? cuda_roots : []
  foreach home : [root, root / cuda_target]
    if cuda_home == '' and fs.is_file(home / 'include/cuda_runtime_api.h')
      cuda_root = root
      cuda_home = home
    endif
  endforeach
endforeach
have_cuda = cuda_home != ''
no_toolkit = 'there is no CUDA toolkit (include/cuda_runtime_api.h) in ' + ' or '.join(cuda_roots)
if not have_cuda and (get_option('gpu').enabled() or (get_option('gpu').auto() and get_option('toolkit') != ''))
  error(no_toolkit + '; name one with -Dtoolkit=DIR, or pass -Dgpu=disabled')
endif

cuda_rpath = ''
if have_cuda
  cuda_libdirs = []
  foreach dir : [cuda_home / 'lib64', cuda_home / 'lib']
    if fs.is_file(dir / 'libcudart.so')
      cuda_libdirs += dir
      cuda_rpath = dir
    endif
  endforeach
  cuda_headers_dep = declare_dependency(
    compile_args: cuda_home == '/usr' ? [] : ['-isystem', cuda_home / 'include'],
  )
  cuda_version = cc.get_define(
    'CUDART_VERSION',
    prefix: '#include <cuda_runtime_api.h>',
    dependencies: cuda_headers_dep,
  ).to_int()
  if cuda_version < 12000
    error('CUDA 12 or later is needed; name it with -Dtoolkit=DIR, or pass -Dgpu=disabled')
  endif
  cuda_dep = declare_dependency(
    dependencies: [cuda_headers_dep, cc.find_library('cudart', dirs: cuda_libdirs)],
  )
  memories = 'host and cuda:N (CUDA @0@ in @1@)'.format(cuda_version / 1000, cuda_home)
else
  cuda_dep = declare_dependency()
  memories = 'host alone: building without a CUDA toolkit (name one with -Dtoolkit=DIR)'
endif

# The loader needs no help with its own folders, and distributions forbid naming them.
library_folders = get_option('prefix') == '/usr' ? [] : [get_option('prefix') / get_option('libdir')]
install_rpath = ':'.join(library_folders + (cuda_rpath == '' ? [] : [cuda_rpath]))
doc_dir = get_option('datadir') / 'doc/gpucache'

if get_option('wheel')
  subdir('client/python/prerequisites')
endif
subdir('common')
subdir('proto')
subdir('daemon')
subdir('client')
if meson.is_subproject()
  meson.override_dependency('gpucache', gpucache_dep)
  meson.override_find_program('gpucached', gpucached_exe)
  meson.override_find_program('gpucachectl', gpucachectl_exe)
  summary({'memories': memories})
  subdir_done()
endif

subdir('systemd')
subdir('man')
install_subdir('docs', install_dir: doc_dir, strip_directory: true)
subdir('client/python/native')
if get_option('wheel')
  subdir('client/python')
endif
if have_cuda
  subdir('examples')
endif

cunit_dep = dependency('cunit', required: get_option('tests'))
if cunit_dep.found()
  subdir('tests')
endif

summary({'memories': memories, 'tests': cunit_dep.found()})
