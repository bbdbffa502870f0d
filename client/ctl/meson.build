jansson_dep = dependency('jansson')
trace_libraries = [common_dep, dependency('liblzma'), cc.find_library('csv', has_headers: 'csv.h')]

# Reading and cutting traces needs neither the library nor a daemon, so tests link it alone.
trace_dep = declare_dependency(
  link_with: static_library('trace', 'lines.c', 'rmm_log.c', 'trace.c', 'turns.c', dependencies: trace_libraries),
  dependencies: trace_libraries,
)

gpucachectl_exe = executable(
  'gpucachectl',
  '../src/jobs.c',
  'adopt.c',
  'buffers.c',
  'command.c',
  'control.c',
  'get.c',
  have_cuda ? 'gpu_cuda.c' : 'gpu_none.c',
  'inspect.c',
  'json_output.c',
  'limit.c',
  'linkage.c',
  'main.c',
  'player.c',
  'put.c',
  'replay.c',
  'reservation.c',
  'run.c',
  'stats.c',
  'take_turns.c',
  'terminal.c',
  'trim.c',
  'worker.c',
  'workload.c',
  c_args: '-DCUDA_MAJOR=@0@'.format(have_cuda ? cuda_version / 1000 : 0),
  dependencies: [dl_dep, driver_dep, gpucache_dep, jansson_dep, proto_dep, trace_dep],
  install: true,
  install_rpath: install_rpath,
)
