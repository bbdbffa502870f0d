"""Statistics of pools and memories."""

import ctypes
import dataclasses
from collections.abc import Callable
from ctypes import byref, c_size_t

from gpucache import _library


@dataclasses.dataclass(frozen=True)
class Stats:
    """The fields of struct gpucache_stats, in its order. Sizes are in bytes."""

    requested: int  # what the live blocks were asked with
    live: int  # the same, rounded
    leased: int  # in the pool's segments
    idle: int  # in segments with no live block
    peak_leased: int
    blocks: int
    segments: int
    leases: int  # segments obtained so far
    local: int  # the part of `leased` that did not come from a daemon
    free: int  # leased - live
    peak_live: int
    peak_requested: int
    allocations: int
    frees: int
    allocate_ns: int  # spent while the option `timing` was on
    free_ns: int
    capacity: int
    efficiency: float  # live / leased
    efficiency_at_peak: float


class _Struct(ctypes.Structure):
    _fields_ = [("size", c_size_t)] + [
        (field.name, ctypes.c_double if field.type is float else ctypes.c_uint64)
        for field in dataclasses.fields(Stats)
    ]


def read(function: Callable[..., int], subject: object) -> Stats:
    struct = _Struct(size=ctypes.sizeof(_Struct))
    _library.check(function(subject, byref(struct)))
    return Stats(*(getattr(struct, field.name) for field in dataclasses.fields(Stats)))


def memory_stats(memory: str) -> Stats:
    """Returns the sums over this process's pools of one memory, such as "cuda:0"."""
    return read(_library.load().gpucache_memory_stats, _library.text(memory, "memory"))


def memory_available(memory: str) -> tuple[int, int]:
    """Returns the available and the total bytes. Idle memory of any process is available."""
    available, total = c_size_t(), c_size_t()
    _library.check(
        _library.load().gpucache_memory_available(
            _library.text(memory, "memory"), byref(available), byref(total)
        )
    )
    return available.value, total.value
