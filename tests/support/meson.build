test_support_dep = declare_dependency(
  link_with: static_library('test-support', 'runner.c', dependencies: cunit_dep, include_directories: root_inc),
  dependencies: [cunit_dep, threads_dep],
  include_directories: root_inc,
)
