"""Pressure callbacks for PyTorch's own allocator and CuPy's own pool, under gpucachectl run.

They are called only for a GPU on which the process has memory, with its context there current.
"""

import contextlib
import ctypes
import functools
import os
import time
from collections.abc import Callable
from typing import Any

from gpucache import _paths
from gpucache._pressure import Pressure, PressureCallback

_EXIT_WAIT_MS = 10_000  # a thread that is ended inside a framework aborts the process
_TRIES_FOR_LOCK = 20  # a millisecond apart
_SNAPSHOT_SHARE = 50  # of the time, one part in so many may go to PyTorch's snapshots
_PAGE_BYTES = {"small": 2 << 20, "large": 20 << 20}  # of its expandable segments


@functools.cache
def _library_name() -> str:
    """The copy that the shim uses: one that is loaded, or else the first to be."""
    with contextlib.suppress(OSError):
        return str(ctypes.CDLL("libgpucache.so.0", os.RTLD_NOLOAD)._name)
    return str(_paths.library())


@functools.cache
def _library_with_gil() -> ctypes.PyDLL:
    """While the GIL is kept, no other thread of Python's can enter a framework."""
    return ctypes.PyDLL(_library_name())


def _may_lock(library: bytes, pressure: Pressure) -> bool:
    """Another thread's request is usually over in a moment, unless this call is for it."""
    for _ in range(1 if pressure.is_own else _TRIES_FOR_LOCK):
        if _library_with_gil().gpucache_pressure_may_lock(library):
            return True
        time.sleep(0 if pressure.is_own else 0.001)
    return False


def _freeable(segment: dict[str, Any]) -> int:
    """A segment goes only whole; an expandable one by the page."""
    page = segment["total_size"]
    if segment.get("is_expandable"):
        page = _PAGE_BYTES[segment["segment_type"]]
    offset, taken = 0, set[int]()
    for block in segment["blocks"]:
        if block["state"] == "active_allocated":
            taken.update(range(offset // page, -(-(offset + block["size"]) // page)))
        offset += block["size"]
    return max(offset - len(taken) * int(page), 0)


class _Torch:
    """Its calls wait for the allocator's lock with the GIL held, and a thread that waits for memory
    has that lock. So each is made only if there is no such thread."""

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._exact: dict[int, tuple[object, int, int]] = {}
        self._next_snapshot = 0.0

    def __call__(self, pressure: Pressure) -> int:
        cuda = self._torch.cuda
        # The pools of cudaMallocAsync are the shim's to trim, and gpucache's need no callback.
        backend = getattr(cuda, "get_allocator_backend", lambda: "native")
        if not cuda.is_initialized() or backend() != "native":
            return 0
        if pressure.wanted and self._may_lock(pressure):
            cuda.empty_cache()
        return self._count(pressure) if self._may_lock(pressure) else 0

    @staticmethod
    def _may_lock(pressure: Pressure) -> bool:
        return _may_lock(b"libc10_cuda", pressure)

    def _count(self, pressure: Pressure) -> int:
        """The statistics give a bound. Only a snapshot shows what live blocks and graphs hold on to."""
        stats = self._torch.cuda.memory_stats_as_nested_dict(pressure.device)
        reserved = stats["reserved_bytes"]["all"]["current"]
        unused: int = reserved - stats["allocated_bytes"]["all"]["current"]
        state = reserved, stats["allocation"]["all"]
        if unused and self._exact.get(pressure.device, (None,))[0] != state:
            self._take_snapshot(pressure, state)
        known, cached, doubtful = self._exact.get(pressure.device, (None, 0, 0))
        if known != state:
            cached = doubtful = unused
        pressure.doubtful = doubtful
        return cached

    def _take_snapshot(self, pressure: Pressure, state: object) -> None:
        has_history = getattr(self._torch._C, "_cuda_isHistoryEnabled", bool)
        if time.monotonic() < self._next_snapshot or has_history():
            return
        if not self._may_lock(pressure):
            return
        started = time.thread_time()
        cached = doubtful = 0
        for segment in self._torch.cuda.memory_snapshot():
            if segment["device"] == pressure.device:
                cached += (freeable := _freeable(segment))
                # A private pool is given up only once its graph is.
                doubtful += freeable if any(segment.get("segment_pool_id", ())) else 0
        self._exact[pressure.device] = state, cached, doubtful
        spent = time.thread_time() - started
        self._next_snapshot = time.monotonic() + spent * _SNAPSHOT_SHARE


class _CuPy:
    """Its pool has no lock while it asks for memory."""

    def __init__(self, cupy: Any) -> None:
        self._cupy = cupy

    def __call__(self, pressure: Pressure) -> int:
        # A graph goes on using the temporaries of its capture, which the pool takes for free.
        if pressure.has_captured:
            return 0
        runtime, pool = self._cupy.cuda.runtime, self._cupy.get_default_memory_pool()
        # It is never set back, which would make a context on the first GPU.
        if runtime.getDevice() != pressure.device:
            runtime.setDevice(pressure.device)
        if pressure.wanted and _may_lock(b"/", pressure):  # no library has that name
            pool.free_all_blocks()
        cached: int = pool.free_bytes()
        # The pool does not tell which free blocks share an allocation with a live one.
        pressure.doubtful = cached if pool.used_bytes() else 0
        return cached


def _quietly(framework: Callable[[Pressure], int], pressure: Pressure) -> int:
    """A framework refuses as a capture begins, or after a fault that the program will hear of."""
    with contextlib.suppress(Exception):
        return framework(pressure) if pressure.is_counted else 0
    return 0


def watch(name: str, module: Any) -> None:
    """Adds the callback for "torch" or "cupy", here and in each forked child."""
    library = ctypes.CDLL(_library_name())

    def add() -> None:
        framework = _Torch(module) if name == "torch" else _CuPy(module)
        PressureCallback(functools.partial(_quietly, framework), library, _EXIT_WAIT_MS)

    add()
    os.register_at_fork(after_in_child=add)
