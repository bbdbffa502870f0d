"""Loads libgpucache, and carries arguments and errors across. ctypes releases the GIL in calls."""

import ctypes
import errno
import functools
import importlib
import operator
import sys
from ctypes import c_char_p, c_int, c_size_t, c_uint64, c_void_p

from gpucache import _errors, _paths

_ARGUMENTS: dict[str, list[type]] = {
    "buffer_acquire": [c_void_p, c_void_p, c_char_p, c_char_p, c_char_p],
    "buffer_allocate": [c_void_p, c_size_t],
    "buffer_close": [c_void_p],
    "buffer_create": [c_void_p, c_char_p, c_char_p, c_size_t, c_char_p],
    "buffer_describe": [c_void_p, c_void_p],
    "buffer_open": [c_void_p, c_char_p, c_char_p, c_char_p],
    "buffer_publish": [c_void_p, c_char_p, c_void_p],
    "buffer_remove": [c_char_p, c_char_p, c_char_p],
    "capture_begin": [c_void_p, c_void_p],
    "capture_end": [c_void_p],
    "graph_release": [c_uint64, c_void_p],
    "mark": [c_void_p, c_int],
    "memory_available": [c_char_p, c_void_p, c_void_p],
    "memory_stats": [c_char_p, c_void_p],
    "pool_alloc_ex": [c_void_p, c_void_p, c_size_t, c_void_p, c_size_t, c_char_p],
    "pool_close": [c_void_p],
    "pool_free": [c_void_p, c_void_p, c_void_p],
    "pool_open": [c_void_p, c_char_p, c_char_p],
    "pool_reset_peaks": [c_void_p],
    "pool_sleep": [c_void_p],
    "pool_stats": [c_void_p, c_void_p],
    "pool_trim": [c_void_p],
    "pool_verify": [c_void_p],
    "pool_wake": [c_void_p],
    "record_stream": [c_void_p, c_void_p],
    "set_interrupt": [c_void_p, c_void_p],
}


def interrupt_function() -> c_void_p:
    """Returns the C function that runs Python's signal handlers during a wait."""
    try:
        native = importlib.import_module("gpucache._native")
    except ModuleNotFoundError:  # a checkout that was built without Python's headers
        return c_void_p()
    return c_void_p(native.interrupt_function())


@functools.cache
def load() -> ctypes.CDLL:
    library = ctypes.CDLL(str(_paths.library()))
    for name, arguments in _ARGUMENTS.items():
        getattr(library, f"gpucache_{name}").argtypes = arguments
    library.gpucache_last_error.restype = c_char_p
    library.gpucache_version.restype = c_char_p
    library.gpucache_set_default_options(b"daemon=spawn")
    library.gpucache_set_interrupt(interrupt_function(), None)
    return library


@functools.cache
def load_keeping_the_gil() -> ctypes.PyDLL:
    load()
    return ctypes.PyDLL(str(_paths.library()))


def check(result: int) -> None:
    if result >= 0:
        return
    reason = load().gpucache_last_error().decode(errors="replace")
    if result == -errno.EINTR:
        importlib.import_module("gpucache._native").raise_interruption()
    raise _errors.exception_for(-result, reason)


def text(value: str, what: str) -> bytes:
    if not isinstance(value, str):
        raise TypeError(f"{what} must be a string, not {type(value).__name__}")
    if "\0" in value:
        raise ValueError(f"{what} must not contain a null character")
    return value.encode(errors="surrogateescape")


def unsigned(value: int, what: str) -> int:
    """ctypes would silently wrap a number that does not fit. The library refuses the largest."""
    number = operator.index(value)
    if number < 0:
        raise ValueError(f"{what} must not be negative, and is {number}")
    return min(number, sys.maxsize)


def version() -> str:
    """Returns the library's version, such as "0.1.0"."""
    return str(load().gpucache_version().decode())
