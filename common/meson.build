common_lib = static_library(
  'common',
  'accounts.c',
  'bytes.c',
  'descriptor.c',
  'error.c',
  'flags.c',
  'log.c',
  'map.c',
  'options.c',
  'paths.c',
  'text.c',
  include_directories: root_inc,
  gnu_symbol_visibility: 'hidden',
  pic: true,
)
common_dep = declare_dependency(link_with: common_lib, include_directories: root_inc, dependencies: threads_dep)

driver_dep = cuda_dep
if have_cuda
  driver_dep = declare_dependency(
    link_with: static_library(
      'driver',
      'driver.c',
      dependencies: [common_dep, cuda_headers_dep],
      gnu_symbol_visibility: 'hidden',
      pic: true,
    ),
    dependencies: cuda_dep,
  )
endif
