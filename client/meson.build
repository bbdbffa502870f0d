# The heap needs no CUDA and no daemon, so unit tests drive it directly.
heap_sources = files(
  'src/base/fence.c',
  'src/base/lock.c',
  'src/heap/arena.c',
  'src/heap/range.c',
  'src/heap/fast_bin.c',
  'src/heap/run.c',
  'src/heap/segment.c',
  'src/heap/shelf.c',
  'src/heap/sizing.c',
  'src/heap/take.c',
)
client_sources = heap_sources + files(
  'src/api/allocate.c',
  'src/api/available.c',
  'src/api/buffer.c',
  'src/api/buffer_list.c',
  'src/api/call.c',
  'src/api/diagnostics.c',
  'src/api/export.c',
  'src/api/free.c',
  'src/api/graphs.c',
  'src/api/pools.c',
  'src/api/process.c',
  'src/api/record.c',
  'src/api/shim.c',
  'src/api/shim_swap.c',
  'src/api/sleep.c',
  'src/api/stats.c',
  'src/api/streams.c',
  'src/backing/backing.c',
  'src/backing/custom.c',
  'src/backing/descriptor.c',
  'src/backing/device.c',
  'src/backing/host.c',
  'src/backing/ipc.c',
  'src/backing/mapping.c',
  'src/backing/memory.c',
  'src/backing/open.c',
  'src/backing/range.c',
  'src/backing/vmm.c',
  'src/base/background.c',
  'src/base/generation.c',
  'src/base/host_room.c',
  'src/base/jobs.c',
  'src/base/name.c',
  'src/base/deadline.c',
  'src/base/state.c',
  'src/buffer/request.c',
  'src/buffer/table.c',
  'src/buffer/view.c',
  'src/diagnostics/blocks.c',
  'src/diagnostics/checks.c',
  'src/diagnostics/failure.c',
  'src/diagnostics/labels.c',
  'src/diagnostics/observe.c',
  'src/diagnostics/report.c',
  'src/diagnostics/trace.c',
  'src/gpu/failure.c',
  'src/pool/stats.c',
  'src/pool/lookup.c',
  'src/pool/context.c',
  'src/pool/decay.c',
  'src/pool/defaults.c',
  'src/pool/deferred.c',
  'src/pool/graph.c',
  'src/pool/idle.c',
  'src/pool/miss.c',
  'src/pool/extras.c',
  'src/pool/grow.c',
  'src/pool/pages.c',
  'src/pool/pool.c',
  'src/pool/sleep.c',
  'src/pool/tcache.c',
  'src/pool/thrash.c',
  'src/pool/usage.c',
  'src/pool/use.c',
  'src/remote/activity.c',
  'src/remote/admission.c',
  'src/remote/call.c',
  'src/remote/command.c',
  'src/remote/connection.c',
  'src/remote/counters.c',
  'src/remote/credit.c',
  'src/remote/detach.c',
  'src/remote/memories.c',
  'src/remote/reader.c',
  'src/remote/session.c',
  'src/remote/sleep.c',
  'src/remote/spawn.c',
  'src/runtime/closer.c',
  'src/runtime/reset.c',
  'src/runtime/sweeper.c',
  'src/runtime/tab.c',
  'src/runtime/kept.c',
  'src/runtime/process.c',
  'src/source/asleep.c',
  'src/source/closing.c',
  'src/source/giveback.c',
  'src/source/handback.c',
  'src/source/lease.c',
  'src/source/obtain.c',
  'src/source/pages.c',
  'src/source/reach.c',
  'src/source/room.c',
  'src/source/slot.c',
  'src/stream/context.c',
  'src/stream/gate.c',
  'src/stream/registry.c',
  'src/stream/stream.c',
  'src/swap/choice.c',
  'src/swap/claim.c',
  'src/swap/copy.c',
  'src/swap/digests.c',
  'src/swap/mover.c',
  'src/swap/piece.c',
  'src/swap/set.c',
  'src/swap/sleep.c',
  'src/swap/swapper.c',
  'src/swap/table.c',
  'src/swap/tags.c',
  'src/swap/transfer.c',
  'src/swap/upkeep.c',
  'src/swap/views.c',
  'src/swap/wake.c',
)

gpu_without_swap = files('src/gpu/swap_none.c')

dl_dep = cc.find_library('dl', required: false) # part of libc from glibc 2.34
gpucache_inc = include_directories('include')
gpucache_lib = shared_library(
  'gpucache',
  client_sources,
  have_cuda ? ['src/gpu/context.c', 'src/gpu/cuda.c', 'src/gpu/swap.c'] : ['src/gpu/none.c', gpu_without_swap],
  # Pairing the counters into vectors makes a hit wait for its own earlier stores.
  c_args: cc.get_supported_arguments('-fno-plt', '-fno-tree-slp-vectorize')
  + ['-DGPUCACHE_BINDIR="@0@"'.format(get_option('prefix') / get_option('bindir'))],
  dependencies: [proto_dep, driver_only_dep, dl_dep],
  gnu_symbol_visibility: 'hidden',
  include_directories: gpucache_inc,
  # Its threads and handlers outlive a dlclose(), so it is never unloaded.
  link_args: ['-Wl,-z,nodelete', '-Wl,--version-script=' + meson.current_source_dir() / 'src/api/exports.map'],
  link_depends: 'src/api/exports.map',
  version: meson.project_version(),
  install: true,
)
gpucache_dep = declare_dependency(link_with: gpucache_lib, include_directories: gpucache_inc)

install_headers('include/gpucache.h', 'include/gpucache.hpp')
import('pkgconfig').generate(
  gpucache_lib,
  description: 'GPU memory from a cache that every process on the node shares',
)
subdir('cmake')

# Its entry points are in assembly.
have_shim = have_cuda and host_machine.cpu_family() in ['aarch64', 'x86_64']
shim_parts = []
shim_libraries = []
if have_shim
  subdir('shim')
endif

subdir('python/site')
subdir('ctl')
subdir('exporter')
