traces_arg = '-DTRACES_DIR="@0@"'.format(meson.project_source_root() / 'examples/traces')

foreach name : ['rmm_log', 'turns']
  test(
    'ctl-' + name,
    executable('test-' + name, 'test_' + name + '.c', c_args: traces_arg, dependencies: [test_support_dep, trace_dep]),
    suite: 'ctl',
    timeout: 120,
  )
endforeach

ctl_fixture = static_library(
  'ctl-fixture',
  'fixture.c',
  dependencies: [common_dep, ctl_json_dep],
)
foreach name : ['commands', 'replay', 'shipped_traces', 'sizing']
  test(
    'ctl-' + name,
    executable(
      'test-' + name,
      'test_' + name + '.c',
      c_args: traces_arg,
      link_with: ctl_fixture,
      dependencies: [common_dep, gpucache_dep, ctl_json_dep],
    ),
    depends: [gpucached_exe, gpucachectl_exe],
    suite: 'ctl',
    timeout: 300,
  )
endforeach

# These use two simulated GPUs too, whose state is in the sandbox.
ctl_env = environment(have_cuda ? {'LD_LIBRARY_PATH': cudasim_dir, 'CUDASIM_DEVICES': '64,64', 'CUDASIM_DIR': '.'} : {})
ctl_env.prepend('TSAN_OPTIONS', 'atexit_sleep_ms=0', separator: ':')
foreach name : ['buffers', 'jobs']
  test(
    'ctl-' + name,
    executable(
      'test-' + name,
      'test_' + name + '.c',
      '../../client/ctl/output_file.c',
      '../../proto/jobs.c',
      c_args: '-DWITH_CUDA=@0@'.format(have_cuda.to_int()),
      link_with: ctl_fixture,
      dependencies: [ctl_json_dep, proto_dep],
    ),
    env: ctl_env,
    depends: [gpucached_exe, gpucachectl_exe] + (have_cuda ? [cudasim_lib] : []),
    suite: 'ctl',
    timeout: 120,
  )
endforeach

test(
  'ctl-doctor_paths',
  executable(
    'test-doctor_paths',
    'test_doctor_paths.c',
    '../../client/ctl/child.c',
    '../../client/ctl/doctor/findings.c',
    '../../client/ctl/doctor/sockets.c',
    dependencies: [control_dep, sandbox_dep],
  ),
  depends: gpucached_exe,
  suite: 'ctl',
)

test(
  'ctl-frame',
  executable('test-frame', 'test_frame.c', dependencies: [frame_dep, test_support_dep]),
  suite: 'ctl',
)
