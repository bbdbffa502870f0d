trace_libraries = [common_dep, dependency('liblzma'), cc.find_library('csv', has_headers: 'csv.h')]

# Reading and cutting traces needs neither the library nor a daemon, so tests link it alone.
trace_dep = declare_dependency(
  link_with: static_library('trace', 'lines.c', 'rmm_log.c', 'trace.c', 'turns.c', dependencies: trace_libraries),
  dependencies: trace_libraries,
)

replay_sources = files(
  'inspect.c',
  'player.c',
  'replay.c',
  'take_turns.c',
  'worker.c',
  'workload.c',
)
