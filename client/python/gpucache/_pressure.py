"""Pressure callbacks: the daemon asks, and the program frees what it can."""

import atexit
import ctypes
import dataclasses
import errno
import itertools
import operator
import os
import sys
import traceback
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_size_t, c_uint64, c_void_p
from typing import Any

from gpucache import _library

_EXIT_WAIT_MS = 1000


@dataclasses.dataclass
class Pressure:
    """What a callback is asked, as struct gpucache_pressure. It may set `doubtful`."""

    memory: str
    wanted: int
    doubtful: int
    device: int
    is_own: bool
    is_counted: bool
    has_captured: bool


class _Asked(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("memory", c_char_p),
        ("wanted", c_size_t),
        ("doubtful", c_size_t),
        ("device", c_int),
        ("is_own", c_int),
        ("is_counted", c_int),
        ("has_captured", c_int),
    )


_added: dict[int, "PressureCallback"] = {}
_numbers = itertools.count(1)


def _bytes(value: int) -> int:
    return min(max(operator.index(value), 0), sys.maxsize)


def _answer(pointer: Any, number: int) -> int:
    asked, callback = pointer.contents, _added.get(number)
    flags = map(bool, (asked.is_own, asked.is_counted, asked.has_captured))
    pressure = Pressure(asked.memory.decode(), asked.wanted, 0, asked.device, *flags)
    try:
        cached = _bytes(callback.function(pressure) or 0) if callback else 0
        asked.doubtful = _bytes(pressure.doubtful)
    except BaseException:  # noqa: BLE001, there is no caller to raise it in
        traceback.print_exc()
        return 0
    return cached


_call = ctypes.CFUNCTYPE(c_size_t, ctypes.POINTER(_Asked), c_void_p)(_answer)


class PressureCallback:
    """A callback that has been added. As a context manager it is removed at the end."""

    def __init__(
        self,
        function: Callable[[Pressure], int | None],
        library: ctypes.CDLL,
        exit_wait_ms: int = _EXIT_WAIT_MS,
    ) -> None:
        self.function = function
        self._library, self._exit_wait_ms = library, exit_wait_ms
        self._number = next(_numbers)
        _added[self._number] = self
        if library.gpucache_pressure_add(_call, c_void_p(self._number)) < 0:
            del _added[self._number]
            raise MemoryError("there is no host memory for a pressure callback")

    def _remove(self, wait_ms: int) -> bool:
        _added.pop(self._number, None)
        arguments = _call, c_void_p(self._number), c_uint64(wait_ms)
        return bool(self._library.gpucache_pressure_remove(*arguments) != -errno.EBUSY)

    def remove(self) -> None:
        """It is not called again. If it runs on another thread, this waits for it."""
        while not self._remove(50):  # in slices, for the sake of Ctrl-C
            pass

    def __enter__(self) -> "PressureCallback":  # noqa: PYI034, Python 3.10 has no Self
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def on_pressure(function: Callable[[Pressure], int | None]) -> PressureCallback:
    """Has `function` called on a thread of the library's when memory is short.

    It frees `pressure.wanted` bytes of what the program has cached in `pressure.memory`, which may
    be none, and returns how much more it could free.
    """
    if not callable(function):
        raise TypeError(f"function must be callable, not {type(function).__name__}")
    return PressureCallback(function, _library.load())


@atexit.register
def _remove_all() -> None:
    """A thread that asks for the GIL after this is ended, wherever it is."""
    for callback in list(_added.values()):
        callback._remove(callback._exit_wait_ms)


os.register_at_fork(after_in_child=_added.clear)
