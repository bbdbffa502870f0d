"""CuPy's device and pinned memory from gpucache. Importing this does not import CuPy.

CuPy keeps its own pools, which know its streams. gpucache takes the place of cudaMalloc and
cudaFree under them.
"""

import contextlib
import functools
import gc
import importlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

from gpucache import _captures, _cuda
from gpucache._errors import OutOfMemoryError
from gpucache._library import text
from gpucache._pool import Block, Pool, unless_chosen

__all__ = ["install"]

_CUDA_OUT_OF_MEMORY = 2
_SMALL = 1 << 20  # blocks below this share segments, except under policy=direct
_LONE_MAX = 8  # of them have a segment each

# A segment for each block, so that no other block keeps a freed one's memory. One that the process
# makes itself can be exported, as cudaMalloc's can. Where blocks share a segment, an export had
# better fail than give the first block in place of the one that was meant.
_SHARED = ("policy=exact",)
_OWN = ("policy=exact", "transport=local")
_LONE = ("policy=direct", "transport=local")


class _UncachedPool(Pool):
    """What is freed is the driver's at once, as after cudaFree."""

    _trims_after_each_free = True


class _PinnedMemory:
    """What CuPy expects behind a PinnedMemoryPointer."""

    def __init__(self, block: Block) -> None:
        self.ptr, self.size, self._block = block.address, block.size, block


class _Allocator:
    """Serves the misses of CuPy's pools, with blocks that are for any stream."""

    def __init__(self, cupy: Any, options: str) -> None:
        self._cupy = cupy
        self._options = options
        self._pools: dict[tuple[str, str], Pool] = {}
        self._lock = threading.RLock()

    def _pool(self, memory: str, defaults: tuple[str, ...], may_wait: bool) -> Pool:
        options = [
            *map(unless_chosen, defaults),
            self._options,
            "" if may_wait else "wait_ms=0",
        ]
        key = memory, ",".join(filter(None, options))
        with self._lock:
            if key not in self._pools:
                self._pools[key] = _UncachedPool(*key)
            return self._pools[key]

    def _allocate(self, memory: str, size: int, cache: Any) -> Block:
        """Takes the steps of CuPy's pool, but here: only the last may wait for other processes."""
        defaults = _SHARED if memory == "pinned" or size < _SMALL else _OWN
        if memory != "pinned" and size < _SMALL:
            lone = self._pool(memory, _LONE, may_wait=False)
            with contextlib.suppress(OutOfMemoryError):
                if lone.stats().blocks < _LONE_MAX:
                    return lone.allocate(size)
        with contextlib.suppress(OutOfMemoryError):
            return self._pool(memory, defaults, may_wait=False).allocate(size)
        cache.free_all_blocks()
        with contextlib.suppress(OutOfMemoryError):
            return self._pool(memory, defaults, may_wait=False).allocate(size)
        gc.collect()  # Arrays in reference cycles may hold the memory,
        gc.collect()  # also behind finalizers.
        cache.free_all_blocks()
        return self._pool(memory, defaults, may_wait=True).allocate(size)

    def device(self, size: int) -> Any:
        cuda, cache = self._cupy.cuda, self._cupy.get_default_memory_pool()
        device = cuda.runtime.getDevice()
        try:
            block = self._allocate(f"cuda:{device}", size, cache)
        except OutOfMemoryError as error:
            held, limit = cache.used_bytes(), cache.get_limit()
            raise cuda.memory.OutOfMemoryError(size, held, limit) from error
        memory = cuda.UnownedMemory(block.address, size, block, device)
        return cuda.MemoryPointer(memory, 0)

    def pinned(self, size: int) -> Any:
        cuda, cache = self._cupy.cuda, self._cupy.get_default_pinned_memory_pool()
        try:
            block = self._allocate("pinned", size, cache)
        except OutOfMemoryError as error:
            # On this error CuPy's transfers go on without pinned memory.
            raise cuda.runtime.CUDARuntimeError(_CUDA_OUT_OF_MEMORY) from error
        return cuda.PinnedMemoryPointer(_PinnedMemory(block), 0)


def _tables_of(pool: Any) -> list[Any]:
    return [each for each in gc.get_referents(pool) if isinstance(each, (dict, set))]


def _replace_allocator(pool: Any, allocator: Callable[[int], Any]) -> None:
    """Changes the pool in place, since programs keep what get_default_memory_pool() gave them.

    Only __init__() sets the allocator. It also makes new tables of blocks, which get the old ones'.
    """
    before = _tables_of(pool)
    pool.__init__(allocator)
    for table, old in zip(_tables_of(pool), before):
        table.update(old)


def _device_pools_of(pool: Any) -> Iterator[Any]:
    """Those that it has made so far. Asking it would initialize CUDA."""
    for holder in gc.get_referents(pool):
        if isinstance(holder, (dict, tuple)):
            for each in gc.get_referents(holder):
                if type(each).__name__ == "SingleDeviceMemoryPool":
                    yield each


def _serve_device_memory(cuda: Any, pool: Any, allocator: Callable[[int], Any]) -> None:
    for device_pool in list(_device_pools_of(pool)):
        limit = device_pool.get_limit()
        with cuda.Device(device_pool._device_id):
            _replace_allocator(device_pool, allocator)
        device_pool.set_limit(size=limit)
    _replace_allocator(pool, allocator)
    cuda.set_allocator(pool.malloc)


_open_captures: dict[tuple[int, int], _captures.Announcement] = {}


def _key_of(stream: Any) -> tuple[int, int]:
    return stream.ptr, threading.get_ident() if stream.ptr == _cuda.PER_THREAD else 0


def _announce_captures(stream_class: Any) -> None:
    begin, end = stream_class.begin_capture, stream_class.end_capture
    if hasattr(begin, "announces"):
        return

    @functools.wraps(begin)
    def begin_capture(self: Any, *arguments: Any, **keywords: Any) -> None:
        announcement = _captures.Announcement()
        try:
            begin(self, *arguments, **keywords)
        except BaseException:
            announcement.end()
            raise
        abandoned = _open_captures.get(
            _key_of(self)
        )  # of a stream that had this handle
        _open_captures[_key_of(self)] = announcement
        if abandoned:
            abandoned.end()

    @functools.wraps(end)
    def end_capture(self: Any) -> Any:
        try:
            return end(self)
        finally:
            # A call from the wrong thread fails, and leaves the capture open.
            if _key_of(self) in _open_captures and not _cuda.is_capturing(self.ptr):
                _open_captures.pop(_key_of(self)).end()

    vars(begin_capture)["announces"] = True
    stream_class.begin_capture, stream_class.end_capture = begin_capture, end_capture


def install(options: str = "", *, pinned: bool = True) -> None:
    """Makes CuPy's default pools allocate from gpucache, on all devices.

    Existing arrays, limits and references to the pools stay valid. `options` is a list such as
    "wait_ms=30s", which overrides GPUCACHE_OPTIONS. It does not initialize CUDA, so a bad option is
    reported by the first allocation.
    """
    text(options, "options")
    cupy: Any = importlib.import_module("cupy")  # not a dependency of the package
    allocator = _Allocator(cupy, options)
    _serve_device_memory(cupy.cuda, cupy.get_default_memory_pool(), allocator.device)
    if pinned:
        pool = cupy.get_default_pinned_memory_pool()
        _replace_allocator(pool, allocator.pinned)
        cupy.cuda.set_pinned_memory_allocator(pool.malloc)
    for name in "Stream", "ExternalStream":  # CuPy means to remove the second
        stream_class = getattr(cupy.cuda, name, None)
        if hasattr(stream_class, "begin_capture"):
            _announce_captures(stream_class)
