# To add a file test_TOPIC.c, list its topic: here if it needs no CUDA header, else below.
api_topics = ['contract', 'placement', 'system_calls', 'threads']
api_topics += ['model', 'paged', 'policies']
api_topics += ['custom', 'damage', 'reports', 'stats', 'trace']
api_topics += ['buffers', 'callbacks', 'descriptors', 'waiting']
api_deps = [proto_dep, gpucache_dep, sandbox_dep, cc.find_library('dl', required: false)]
api_sources = ['fixture.c', 'node.c', 'output.c']
api_env = environment()
# Each test is a process or two, and TSan would sleep for a second at each exit.
api_env.prepend('TSAN_OPTIONS', 'atexit_sleep_ms=0', separator: ':')
api_needs = [gpucached_exe, gpucachectl_exe]
if have_cuda
  api_topics += ['calls', 'devices', 'graphs', 'pending', 'per_thread', 'random', 'streams']
  api_topics += ['fences', 'kinds', 'transports', 'unknown']
  api_topics += ['own_contexts', 'owner', 'resets', 'sleep', 'sleep_peers']
  api_topics += ['blocking', 'context', 'export', 'neighbours', 'reach', 'room']
  api_deps += [driver_dep, kernels_dep]
  api_sources += ['contents.c', 'contexts.c', 'device.c']
  api_env.set('LD_LIBRARY_PATH', cudasim_dir)
  api_needs += cudasim_lib
endif

api_deps += declare_dependency(compile_args: '-DWITH_CUDA=@0@'.format(have_cuda.to_int()))
api_fixture = static_library('api-fixture', api_sources, dependencies: api_deps)
foreach topic : api_topics
  test(
    'api-' + topic,
    executable('test-api-' + topic, 'test_@0@.c'.format(topic), link_with: api_fixture, dependencies: api_deps),
    env: api_env,
    depends: api_needs,
    suite: 'api',
    timeout: 300,
  )
endforeach

if have_cuda
  test(
    'api-swap_engine',
    executable(
      'test-api-swap_engine',
      'test_swap_engine.c',
      objects: gpucache_lib.extract_all_objects(recursive: false),
      link_with: api_fixture,
      dependencies: api_deps,
    ),
    env: api_env,
    depends: api_needs,
    suite: 'api',
    timeout: 300,
  )
endif

test(
  'api-linkage',
  find_program('check-linkage'),
  args: [gpucache_lib, files('../../client/include/gpucache.h', '../../client/src/api/shim.h')],
  suite: 'api',
)
