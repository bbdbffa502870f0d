common_lib = static_library(
  'common',
  'bytes.c',
  'error.c',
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
