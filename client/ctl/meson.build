jansson_dep = dependency('jansson')

subdir('replay')

gpucachectl_exe = executable(
  'gpucachectl',
  '../src/jobs.c',
  'adopt.c',
  'buffers.c',
  'command.c',
  'control.c',
  'get.c',
  have_cuda ? 'gpu_cuda.c' : 'gpu_none.c',
  'json_output.c',
  'limit.c',
  'linkage.c',
  'main.c',
  'output_file.c',
  'put.c',
  'reservation.c',
  'run.c',
  'stats.c',
  'terminal.c',
  'trim.c',
  replay_sources,
  c_args: '-DCUDA_MAJOR=@0@'.format(have_cuda ? cuda_version / 1000 : 0),
  dependencies: [dl_dep, driver_dep, gpucache_dep, jansson_dep, proto_dep, trace_dep],
  install: true,
  install_rpath: install_rpath,
)
