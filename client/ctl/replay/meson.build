trace_libraries = [common_dep, dependency('liblzma'), cc.find_library('csv', has_headers: 'csv.h')]

# Reading and cutting traces needs neither the library nor a daemon, so tests link it alone.
trace_dep = declare_dependency(
  link_with: static_library('trace', 'lines.c', 'rmm_log.c', 'trace.c', 'turns.c', dependencies: trace_libraries),
  dependencies: trace_libraries,
)

replay_sources = files(
  'fit.c',
  'gauge.c',
  'inspect.c',
  'player.c',
  'plot.c',
  'private_daemon.c',
  'replay.c',
  'search.c',
  'searchers.c',
  'take_turns.c',
  'timeline.c',
  'worker.c',
  'workload.c',
)
