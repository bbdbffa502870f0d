test_support_dep = declare_dependency(
  link_with: static_library('test-support', 'runner.c', 'text.c', dependencies: cunit_dep, include_directories: root_inc),
  dependencies: [cunit_dep, threads_dep],
  include_directories: root_inc,
)

# For programs in tests/*/ that start the daemon; their test() must depend on gpucached_exe.
sandbox_dep = declare_dependency(
  link_with: static_library('test-sandbox', 'role.c', 'sandbox.c', dependencies: test_support_dep),
  dependencies: test_support_dep,
)

# For those that read gpucachectl's JSON too.
ctl_json_dep = declare_dependency(
  link_with: static_library('test-ctl-json', 'ctl_json.c', dependencies: [jansson_dep, sandbox_dep]),
  dependencies: [jansson_dep, sandbox_dep],
)
