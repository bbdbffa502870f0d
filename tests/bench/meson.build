bench_standin = shared_library(
  'standin',
  'standin/driver.c',
  'standin/runtime.c',
  c_args: ['-Wno-unused-parameter'],
  include_directories: root_inc,
  link_args: '-Wl,-soname,libcuda.so.1', # Preloaded, it is then what a dlopen() of the driver finds.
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

executable(
  'bench-shim',
  'shim_worker.c',
  include_directories: root_inc,
  dependencies: [cuda_headers_dep, dl_dep],
)

python = find_program('python3', required: false)
if python.found() and get_option('b_sanitize') == 'none'
  # Instruction counts belong to one compiler and its settings.
  has_counts = (
    cc.get_id() == 'gcc'
    and cc.version().startswith('12.')
    and host_machine.cpu_family() == 'x86_64'
    and get_option('optimization') == '2'
    and not get_option('b_coverage')
  )
  foreach guard : has_counts ? ['instructions', 'memory'] : ['memory']
    test(
      'bench-' + guard,
      python,
      args: ['-B', files('guard.py'), meson.project_build_root(), guard],
      depends: [bench_standin, bench_worker, gpucached_exe, gpucachectl_exe],
      suite: 'bench',
      timeout: 180,
    )
  endforeach
endif
