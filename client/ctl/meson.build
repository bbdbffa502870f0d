jansson_dep = dependency('jansson')

subdir('replay')

# What the exporter shares with gpucachectl.
control_dep = declare_dependency(
  link_with: static_library(
    'control',
    'control.c',
    'status.c',
    'watch/exposition.c',
    'watch/holdings.c',
    'watch/shares.c',
    dependencies: proto_dep,
  ),
  dependencies: proto_dep,
)

# What draws top, which a test does without a terminal.
frame_dep = declare_dependency(
  link_with: static_library(
    'frame',
    'command.c',
    'json_output.c',
    'terminal.c',
    'watch/feed.c',
    'watch/filter.c',
    'watch/frame.c',
    'watch/keys.c',
    'watch/rows.c',
    'watch/view.c',
    dependencies: [control_dep, gpucache_dep, jansson_dep],
  ),
  dependencies: [control_dep, gpucache_dep, jansson_dep],
)

gpucachectl_exe = executable(
  'gpucachectl',
  'buffers/buffers.c',
  'buffers/get.c',
  'buffers/put.c',
  'buffers/remove_cgroup.c',
  'child.c',
  'doctor/doctor.c',
  have_cuda ? 'doctor/driver_cuda.c' : 'doctor/driver_none.c',
  'doctor/findings.c',
  'doctor/jobs.c',
  'doctor/memories.c',
  'doctor/setup.c',
  'doctor/sockets.c',
  have_cuda ? 'gpu_cuda.c' : 'gpu_none.c',
  'limit.c',
  'main.c',
  'output_file.c',
  'probe.c',
  'run/adopt.c',
  'run/placement.c',
  'run/python_path.c',
  'run/reservation.c',
  'run/run.c',
  'run/shim_links.c',
  'run/uncounted.c',
  'service.c',
  'sleep.c',
  'trim.c',
  'usage.c',
  'watch/events.c',
  'watch/metrics.c',
  'watch/screen.c',
  'watch/stats.c',
  'watch/top.c',
  replay_sources,
  dependencies: [dl_dep, driver_dep, frame_dep, proto_dep, trace_dep],
  c_args: '-DHAVE_SHIM=@0@'.format(have_shim.to_int()),
  link_depends: shim_libraries, # which run needs
  install: true,
  install_rpath: install_rpath,
)
