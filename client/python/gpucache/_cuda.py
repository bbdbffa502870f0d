"""Streams, and the few calls of the CUDA runtime that handing memory to a framework needs."""

import ctypes
import errno
import functools
import sys
from collections.abc import Callable
from ctypes import byref, c_int, c_void_p

from gpucache import _library

LEGACY = 1
PER_THREAD = 2
OF_ALLOC = -1
ANY = -2

_EVENT_WITHOUT_TIMING = 2
_DRIVER_API_VERSION = 12000
_ERROR_CAPTURE_IMPLICIT = 906


def stream_handle(stream: object) -> int:
    """Takes None for any stream, a handle, or a stream of PyTorch, CuPy or cuda.core."""
    if stream is None:
        return ANY
    if hasattr(stream, "__cuda_stream__"):
        stream = stream.__cuda_stream__()[1]
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(handle, int) or isinstance(handle, bool):
        raise TypeError(
            f"a stream must be None, a handle or a framework's stream, not {stream!r}"
        )
    if not 0 <= handle <= sys.maxsize:
        raise ValueError(f"{handle} is not the handle of a stream")
    return handle or LEGACY


def _call(name: str, *arguments: object) -> None:
    # Looked up through libgpucache, so that it is the runtime which that uses.
    library = _library.load()
    status = getattr(library, name)(*arguments)
    if status != 0:
        library.cudaGetLastError()
        library.cudaGetErrorString.restype = ctypes.c_char_p
        reason = library.cudaGetErrorString(status).decode()
        raise OSError(errno.EIO, f"{name} failed: {reason}")


def current_device() -> int:
    device = c_int()
    _call("cudaGetDevice", byref(device))
    return device.value


@functools.cache
def _driver_function(name: str) -> Callable[..., int]:
    address, flags = c_void_p(), ctypes.c_uint64(0)
    wanted = name.encode(), byref(address)
    if hasattr(_library.load(), "cudaGetDriverEntryPointByVersion"):
        _call(
            "cudaGetDriverEntryPointByVersion",
            *wanted,
            _DRIVER_API_VERSION,
            flags,
            None,
        )
    else:
        _call("cudaGetDriverEntryPoint", *wanted, flags, None)
    if not address.value:
        raise OSError(errno.EIO, f"the driver lacks {name}")
    return ctypes.CFUNCTYPE(c_int)(address.value)


def has_context(device: int) -> bool:
    """Unlike most calls of the runtime, this makes none."""
    flags, is_active = c_int(), c_int()
    get_state = _driver_function("cuDevicePrimaryCtxGetState")
    return get_state(device, byref(flags), byref(is_active)) == 0 and bool(is_active)


def create_blocking_stream() -> int:
    stream = c_void_p()
    _call("cudaStreamCreate", byref(stream))
    return stream.value or 0


def destroy_stream(stream: int) -> None:
    _call("cudaStreamDestroy", c_void_p(stream))


def is_capturing(stream: int) -> bool:
    """For the legacy stream, whether any blocking stream of the current device is."""
    library, state = _library.load(), c_int()
    status = library.cudaStreamIsCapturing(c_void_p(stream), byref(state))
    if status != 0:
        library.cudaGetLastError()
    return status == _ERROR_CAPTURE_IMPLICIT or (status == 0 and state.value != 0)


def make_wait(device: int, waiter: int, stream: int) -> None:
    """Orders the work that `waiter` gets from now on after what `stream` has now."""
    before = current_device()
    event = c_void_p()
    if before != device:
        _call("cudaSetDevice", device)
    try:
        _call("cudaEventCreateWithFlags", byref(event), _EVENT_WITHOUT_TIMING)
        _call("cudaEventRecord", event, c_void_p(stream))
        _call("cudaStreamWaitEvent", c_void_p(waiter), event, 0)
    finally:
        if event:
            _call("cudaEventDestroy", event)
        if before != device:
            _call("cudaSetDevice", before)
