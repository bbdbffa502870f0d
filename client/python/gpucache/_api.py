"""The public names of the package."""

from gpucache._buffer import Buffer, BufferInfo, list_buffers, remove_buffer
from gpucache._errors import (
    DamageError,
    DeadlockError,
    OutOfMemoryError,
    QuotaError,
    TooLargeError,
)
from gpucache._library import version
from gpucache._paths import include_dir
from gpucache._pool import Block, Pool
from gpucache._pressure import Pressure, PressureCallback, on_pressure
from gpucache._stats import Stats, memory_available, memory_stats

__all__ = [
    "Block",
    "Buffer",
    "BufferInfo",
    "DamageError",
    "DeadlockError",
    "OutOfMemoryError",
    "Pool",
    "Pressure",
    "PressureCallback",
    "QuotaError",
    "Stats",
    "TooLargeError",
    "include_dir",
    "list_buffers",
    "memory_available",
    "memory_stats",
    "on_pressure",
    "remove_buffer",
    "version",
]
