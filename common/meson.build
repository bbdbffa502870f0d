common_lib = static_library(
  'common',
  'accounts.c',
  'bytes.c',
  'cli/help.c',
  'cli/parse.c',
  'cli/table.c',
  'coverage.c',
  'descriptor.c',
  'error.c',
  'log.c',
  'map.c',
  'memory_name.c',
  'near.c',
  'nvml.c',
  'options.c',
  'paths.c',
  'priority.c',
  'procfs.c',
  'text.c',
  include_directories: root_inc,
  gnu_symbol_visibility: 'hidden',
  pic: true,
)
common_dep = declare_dependency(link_with: common_lib, include_directories: root_inc, dependencies: [threads_dep, cc.find_library('dl', required: false)])

# The driver alone, which is loaded at run time; and the same for programs that use the runtime too.
driver_only_dep = declare_dependency()
if have_cuda
  driver_only_dep = declare_dependency(
    link_with: static_library(
      'driver',
      'driver.c',
      dependencies: [common_dep, cuda_headers_dep],
      gnu_symbol_visibility: 'hidden',
      pic: true,
    ),
    dependencies: [cuda_headers_dep, cc.find_library('dl', required: false)],
  )
endif
driver_dep = declare_dependency(dependencies: [driver_only_dep, cuda_dep])
