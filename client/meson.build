# The heap needs no CUDA and no daemon, so unit tests drive it directly.
heap_sources = files(
  'src/fence/fence.c',
  'src/heap/arena.c',
  'src/heap/hole.c',
  'src/heap/lock.c',
  'src/heap/park.c',
  'src/heap/run.c',
  'src/heap/segment.c',
  'src/heap/shape.c',
)
client_sources = heap_sources + files(
  'src/allocate.c',
  'src/buffer/handle.c',
  'src/buffer/list.c',
  'src/buffer/request.c',
  'src/buffer/table.c',
  'src/buffer/view.c',
  'src/claim.c',
  'src/defaults.c',
  'src/deferred.c',
  'src/export.c',
  'src/fence/context.c',
  'src/fence/gate.c',
  'src/fence/registry.c',
  'src/fence/stream.c',
  'src/free.c',
  have_cuda ? 'src/gpu_cuda.c' : 'src/gpu_none.c',
  'src/graph.c',
  'src/idle.c',
  'src/jobs.c',
  'src/keeper.c',
  'src/lifetime.c',
  'src/miss.c',
  'src/note.c',
  'src/paging.c',
  'src/pool.c',
  'src/process.c',
  'src/reach.c',
  'src/record.c',
  'src/source/admission.c',
  'src/source/command.c',
  'src/source/detach.c',
  'src/source/giveback.c',
  'src/source/handback.c',
  'src/source/kept.c',
  'src/source/lease.c',
  'src/source/mapping.c',
  'src/source/memory.c',
  'src/source/name.c',
  'src/source/obtain.c',
  'src/source/patience.c',
  'src/source/peers.c',
  'src/source/range.c',
  'src/source/reader.c',
  'src/source/room.c',
  'src/source/session.c',
  'src/source/spawn.c',
  'src/source/state.c',
  'src/thrash.c',
  'src/thread.c',
  'src/use.c',
  'src/watch/available.c',
  'src/watch/blocks.c',
  'src/watch/census.c',
  'src/watch/damage.c',
  'src/watch/failure.c',
  'src/watch/labels.c',
  'src/watch/observe.c',
  'src/watch/report.c',
  'src/watch/trace.c',
)

dl_dep = cc.find_library('dl', required: false) # part of libc from glibc 2.34
gpucache_inc = include_directories('include')
gpucache_lib = shared_library(
  'gpucache',
  client_sources,
  # Pairing the counters into vectors makes a hit wait for its own earlier stores.
  c_args: cc.get_supported_arguments('-fno-plt', '-fno-tree-slp-vectorize')
  + ['-DGPUCACHE_BINDIR="@0@"'.format(get_option('prefix') / get_option('bindir'))],
  dependencies: [proto_dep, driver_dep, dl_dep],
  gnu_symbol_visibility: 'hidden',
  include_directories: gpucache_inc,
  # Its threads and handlers outlive a dlclose(), so it is never unloaded.
  link_args: ['-Wl,-z,nodelete', '-Wl,--version-script=' + meson.current_source_dir() / 'src/exports.map'],
  link_depends: 'src/exports.map',
  version: meson.project_version(),
  install: true,
  install_rpath: cuda_rpath,
)
gpucache_dep = declare_dependency(link_with: gpucache_lib, include_directories: gpucache_inc)

install_headers('include/gpucache.h', 'include/gpucache.hpp')
import('pkgconfig').generate(
  gpucache_lib,
  description: 'GPU memory from a cache that every process on the node shares',
)
subdir('cmake')

subdir('python/site')
subdir('ctl')
subdir('exporter')
if have_cuda
  subdir('preload')
endif
