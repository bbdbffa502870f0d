test_support_dep = declare_dependency(
  link_with: static_library('test-support', 'runner.c', dependencies: cunit_dep, include_directories: root_inc),
  dependencies: [cunit_dep, threads_dep],
  include_directories: root_inc,
)

# For programs in tests/*/ that start the daemon; their test() must depend on gpucached_exe.
sandbox_dep = declare_dependency(
  link_with: static_library('test-sandbox', 'role.c', 'sandbox.c', dependencies: test_support_dep),
  dependencies: test_support_dep,
)
