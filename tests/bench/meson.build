bench_standin = shared_library(
  'standin',
  'standin/driver.c',
  'standin/runtime.c',
  c_args: ['-Wno-unused-parameter'],
  include_directories: root_inc,
  dependencies: [cuda_headers_dep, threads_dep],
)

bench_worker = executable(
  'bench-worker',
  'allocator.c',
  'latency.c',
  'team.c',
  'worker.c',
  'workloads.c',
  dependencies: [cuda_dep, gpucache_dep, trace_dep, cc.find_library('m'), cc.find_library('dl', required: false)],
)
