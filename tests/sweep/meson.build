# The sweep preloads an allocator and a leak checker of its own, which no sanitizer allows.
leak_checker = run_command(cc.cmd_array(), '-print-file-name=liblsan.so', check: false).stdout().strip()
if get_option('b_sanitize') != 'none' or not fs.is_file(leak_checker)
  subdir_done()
endif

shortage_lib = shared_module(
  'shortage',
  'shortage.c',
  dependencies: [threads_dep, cc.find_library('dl', required: false)],
  include_directories: root_inc,
)
sweep_client_exe = executable('sweep-client', 'client.c', dependencies: [gpucache_dep, kernels_dep, peer_dep])
test(
  'sweep',
  executable(
    'test-sweep',
    'test_sweep.c',
    'trial.c',
    c_args: '-DLEAK_CHECKER="@0@"'.format(leak_checker),
    dependencies: [proto_dep, sandbox_dep],
  ),
  env: {'LD_LIBRARY_PATH': cudasim_dir},
  depends: [cudasim_lib, gpucached_exe, shortage_lib, sweep_client_exe],
  suite: 'sweep',
  timeout: 300,
)
