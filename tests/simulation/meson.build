# The library's own objects, with guest/ in place of CUDA and of the parts of libc that reach outside.
simulated_module = shared_module(
  'simulated',
  'guest/cuda_device.c',
  'guest/cuda_memory.c',
  'guest/cuda_streams.c',
  'guest/cuda_swap.c',
  'guest/files.c',
  'guest/heap.c',
  'guest/mappings.c',
  'guest/program.c',
  'guest/program_blocks.c',
  'guest/program_buffers.c',
  'guest/program_pools.c',
  'guest/system.c',
  'guest/threads.c',
  state_generated[1],
  objects: gpucache_lib.extract_objects(client_sources),
  c_args: '-fno-builtin',
  dependencies: [proto_dep, dl_dep, cunit_dep.partial_dependency(compile_args: true, includes: true)],
  gnu_symbol_visibility: 'hidden',
  link_args: '-Wl,-Bsymbolic',
)

test_simulation = executable(
  'test_simulation',
  'audit.c',
  'daemon.c',
  'driver.c',
  'fiber.c',
  'holdings.c',
  'journals.c',
  'ledger.c',
  'module.c',
  'names.c',
  'operator.c',
  'process.c',
  'returns.c',
  'shares.c',
  'socket.c',
  'space.c',
  'test_simulation.c',
  'turns.c',
  'uses.c',
  'world.c',
  c_args: '-DMODULE_PATH="@0@"'.format(simulated_module.full_path()),
  dependencies: [broker_dep, test_support_dep, dl_dep],
  export_dynamic: true,
  link_depends: simulated_module,
)
# It has one thread, and TSan cannot follow that from stack to stack.
if not get_option('b_sanitize').contains('thread')
  test('simulation', test_simulation, suite: 'unit', timeout: 300)
endif
