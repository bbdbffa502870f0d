"""CuPy's device and pinned memory from gpucache. Importing this does not import CuPy."""

import gc
import importlib
import threading
from typing import Any

from gpucache._errors import OutOfMemoryError
from gpucache._pool import Block, Pool

__all__ = ["install"]

_CUDA_OUT_OF_MEMORY = 2


class _PinnedMemory:
    """What CuPy expects behind a PinnedMemoryPointer."""

    def __init__(self, block: Block) -> None:
        self.ptr, self.size, self._block = block.address, block.size, block


class _Allocator:
    def __init__(self, cupy: Any, options: str) -> None:
        self._cupy = cupy
        self._cuda = cupy.cuda
        self._options = options
        self._pools: dict[str, Pool] = {}
        self._lock = threading.RLock()

    def _pool(self, memory: str) -> Pool:
        with self._lock:
            if memory not in self._pools:
                self._pools[memory] = Pool(memory, self._options)
                # What CuPy cached before would never be used again. Not in install(), because
                # this initializes CUDA.
                if memory == "pinned":
                    self._cupy.get_default_pinned_memory_pool().free_all_blocks()
                else:
                    self._cupy.get_default_memory_pool().free_all_blocks()
            return self._pools[memory]

    def _allocate(self, pool: Pool, size: int) -> Block:
        stream = self._cuda.get_current_stream()
        # The block keeps its stream alive, which it cannot do for one that CuPy does not own.
        if type(stream).__name__ == "ExternalStream":
            stream = None
        try:
            return pool.allocate(size, stream)
        except OutOfMemoryError:
            # As CuPy's own pool does: arrays in reference cycles may hold the memory.
            if gc.collect() == 0:
                raise
        return pool.allocate(size, stream)

    def device(self, size: int) -> Any:
        device = self._cuda.runtime.getDevice()
        pool = self._pool(f"cuda:{device}")
        try:
            block = self._allocate(pool, size)
        except OutOfMemoryError as error:
            held = pool.stats().leased
            raise self._cuda.memory.OutOfMemoryError(size, held) from error
        memory = self._cuda.UnownedMemory(block.address, size, block, device)
        return self._cuda.MemoryPointer(memory, 0)

    def pinned(self, size: int) -> Any:
        try:
            block = self._allocate(self._pool("pinned"), size)
        except OutOfMemoryError as error:
            # On this error CuPy's transfers go on without pinned memory.
            raise self._cuda.runtime.CUDARuntimeError(_CUDA_OUT_OF_MEMORY) from error
        return self._cuda.PinnedMemoryPointer(_PinnedMemory(block), 0)


def install(options: str = "", *, pinned: bool = True) -> None:
    """Makes CuPy allocate from gpucache, on all devices. Existing arrays stay as they are.

    `options` is a list such as "wait_ms=30s", which overrides GPUCACHE_OPTIONS. It does not
    initialize CUDA, so a bad option is reported by the first allocation. As with CuPy's own pool,
    an array is freed in the order of the stream that was current when it was made.
    """
    cupy: Any = importlib.import_module("cupy")  # not a dependency of the package
    allocator = _Allocator(cupy, options)
    cupy.cuda.set_allocator(allocator.device)
    if pinned:
        cupy.cuda.set_pinned_memory_allocator(allocator.pinned)
