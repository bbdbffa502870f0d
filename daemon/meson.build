state_generated = custom_target(
  'state.pb-c',
  input: 'state.proto',
  output: ['state.pb-c.c', 'state.pb-c.h'],
  command: protoc_command,
)

# The parts that need no loop and no driver, which tests drive directly.
broker_sources = files(
  'broker/account.c',
  'broker/broker.c',
  'broker/buffer.c',
  'broker/cache.c',
  'broker/check.c',
  'broker/client.c',
  'broker/deadlock.c',
  'broker/identity.c',
  'broker/kept.c',
  'broker/limit.c',
  'broker/naming.c',
  'broker/queue.c',
  'broker/quota.c',
  'broker/reclaim.c',
  'broker/reconfigure.c',
  'broker/report.c',
  'broker/request.c',
  'broker/segment.c',
  'broker/slot.c',
  'broker/stats.c',
  'broker/trim.c',
  'broker/upkeep.c',
  'broker/waiter.c',
  'config.c',
)
broker_lib = static_library('broker', broker_sources, state_generated, dependencies: [proto_dep, dependency('inih')])
broker_dep = declare_dependency(link_with: broker_lib, sources: state_generated[1], dependencies: proto_dep)

gpucached_exe = executable(
  'gpucached',
  have_cuda ? 'backend_cuda.c' : 'backend_no_cuda.c',
  'backend_memfd.c',
  'connection.c',
  'credentials.c',
  'handover.c',
  'listener.c',
  'main.c',
  'peers.c',
  'reload.c',
  'restart.c',
  'server.c',
  'settings.c',
  'store.c',
  'watchdog.c',
  'worker.c',
  dependencies: [broker_dep, driver_dep, dependency('libuv'), dependency('libsystemd')],
  install: true,
  install_rpath: cuda_rpath,
)
