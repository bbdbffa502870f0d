"""A mapping of a published host buffer whose writes nobody else sees, even in this process.

The library maps a buffer once for all handles, copied on write, and keeps no descriptor of it.
"""

import ctypes
import mmap
import os
import warnings
from ctypes import c_int, c_size_t, c_void_p

from gpucache import _cuda, _export
from gpucache._hold import Hold

_MAY_MOVE, _DONT_UNMAP = 1, 4
_FAILED = c_void_p(-1).value

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mremap.restype = c_void_p
_libc.mremap.argtypes = [c_void_p, c_size_t, c_size_t, c_int, c_void_p]
_libc.munmap.argtypes = [c_void_p, c_size_t]


def _map_again(address: int, size: int) -> int:
    """Duplicates the mapping of the first page, and lets the duplicate grow over the file."""
    page = _libc.mremap(
        address, mmap.PAGESIZE, mmap.PAGESIZE, _MAY_MOVE | _DONT_UNMAP, None
    )
    if page == _FAILED:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    whole: int = _libc.mremap(page, mmap.PAGESIZE, size, _MAY_MOVE, None)
    if whole == _FAILED:
        cause = ctypes.get_errno()
        _libc.munmap(page, mmap.PAGESIZE)
        raise OSError(cause, os.strerror(cause))
    return whole


class _Unmap:
    """Until it is called the buffer stays open, so that the daemon counts its memory."""

    def __init__(self, buffer: Hold, size: int) -> None:
        self._buffer, self._size = buffer, size

    def __call__(self, pointer: c_void_p) -> None:
        _libc.munmap(pointer, self._size)


def private_view(buffer: _export.Bytes) -> _export.Bytes:
    size = buffer.size
    hold = Hold(_Unmap(buffer._held(), size))
    try:
        address = hold.pointer.value = _map_again(buffer.address, size)
    except OSError as error:
        warnings.warn(
            f"{buffer!r} cannot be mapped again ({error.strerror}), so this process takes a "
            "copy; sharing weights on the CPU needs Linux 5.13 or later",
            RuntimeWarning,
            stacklevel=4,
        )
        copy = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        address = ctypes.addressof(ctypes.c_char.from_buffer(copy))
        ctypes.memmove(address, buffer.address, size)
        hold = Hold(lambda _: copy.close())
    view = _export.Bytes(hold, (_export.CPU, 0), _cuda.ANY)
    view._address, view._size = address, size
    return view
