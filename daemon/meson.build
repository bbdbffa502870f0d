# The parts that need no loop and no driver, which unit tests drive directly.
broker_lib = static_library(
  'broker',
  'broker/account.c',
  'broker/broker.c',
  'broker/cache.c',
  'broker/client.c',
  'broker/lease.c',
  'broker/reclaim.c',
  'broker/report.c',
  'broker/segment.c',
  'broker/slot.c',
  'broker/trim.c',
  'config.c',
  dependencies: [proto_dep, dependency('inih')],
)
broker_dep = declare_dependency(link_with: broker_lib, dependencies: proto_dep)

gpucached_exe = executable(
  'gpucached',
  have_cuda ? 'backend_ipc.c' : 'backend_no_cuda.c',
  'backend_memfd.c',
  'connection.c',
  'listener.c',
  'main.c',
  'peers.c',
  'server.c',
  'worker.c',
  dependencies: [broker_dep, cuda_dep, dependency('libuv'), dependency('libsystemd')],
  install: true,
  install_rpath: cuda_rpath,
)
