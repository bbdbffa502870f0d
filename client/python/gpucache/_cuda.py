"""Streams, and the few calls of the CUDA driver that handing memory to a framework needs."""

import contextlib
import ctypes
import errno
import functools
import sys
from collections.abc import Iterator
from ctypes import byref, c_char_p, c_int, c_void_p

LEGACY = 1
PER_THREAD = 2
OF_ALLOC = -1
ANY = -2

_EVENT_WITHOUT_TIMING = 2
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


@functools.cache
def _driver() -> ctypes.CDLL:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise OSError(errno.ENODEV, "the NVIDIA driver is missing") from error
    _check(driver, "cuInit", driver.cuInit(0))
    return driver


def _check(driver: ctypes.CDLL, name: str, status: int) -> None:
    if status != 0:
        reason = c_char_p()
        driver.cuGetErrorString(status, byref(reason))
        text = reason.value.decode() if reason.value else f"error {status}"
        raise OSError(errno.EIO, f"{name} failed: {text}")


def _call(name: str, *arguments: object) -> None:
    _check(_driver(), name, getattr(_driver(), name)(*arguments))


def _has_current_context() -> bool:
    return bool(_driver().cuCtxGetId(None, byref(ctypes.c_ulonglong())) == 0)


def current_device() -> int:
    """As the runtime would say: 0 for a thread that has no context."""
    context, device = c_void_p(), c_int()
    _call("cuCtxGetCurrent", byref(context))
    if context:
        _call("cuCtxGetDevice", byref(device))
    return device.value


def has_context(device: int) -> bool:
    """Whether its primary context exists. This makes none."""
    is_active = c_int()
    _call("cuDevicePrimaryCtxGetState", device, byref(c_int()), byref(is_active))
    return bool(is_active)


@contextlib.contextmanager
def _on(device: int) -> Iterator[None]:
    """Has a context of the device current, and then leaves the thread as it was."""
    if _has_current_context() and current_device() == device:
        yield
        return
    context, was_active = c_void_p(), has_context(device)
    _call("cuDevicePrimaryCtxRetain", byref(context), device)
    if was_active:  # Otherwise this is the reference that keeps it.
        _call("cuDevicePrimaryCtxRelease_v2", device)
    _call("cuCtxPushCurrent_v2", context)
    try:
        yield
    finally:
        _call("cuCtxPopCurrent_v2", byref(context))


def synchronize_all() -> None:
    """Waits for each device that has a primary context."""
    count = c_int()
    _call("cuDeviceGetCount", byref(count))
    for device in filter(has_context, range(count.value)):
        with _on(device):
            _call("cuCtxSynchronize")


def create_blocking_stream() -> int:
    stream = c_void_p()
    with _on(current_device()):
        _call("cuStreamCreate", byref(stream), 0)
    return stream.value or 0


@contextlib.contextmanager
def _in_context_of(stream: int) -> Iterator[None]:
    context = c_void_p()
    _call("cuStreamGetCtx", c_void_p(stream), byref(context))
    _call("cuCtxPushCurrent_v2", context)
    try:
        yield
    finally:
        _call("cuCtxPopCurrent_v2", byref(context))


def destroy_stream(stream: int) -> None:
    with _in_context_of(stream):
        _call("cuStreamDestroy_v2", c_void_p(stream))


def is_capturing(stream: int) -> bool:
    """For the legacy stream, whether any blocking stream of the current context is."""
    state = c_int()
    with contextlib.ExitStack() as stack:
        if stream > PER_THREAD and not _has_current_context():
            stack.enter_context(_in_context_of(stream))
        status = _driver().cuStreamIsCapturing(c_void_p(stream), byref(state))
    return bool(status == _ERROR_CAPTURE_IMPLICIT or (status == 0 and state.value))


def make_wait(device: int, waiter: int, stream: int) -> None:
    """Orders the work that `waiter` gets from now on after what `stream` has now."""
    event = c_void_p()
    with _on(device):
        _call("cuEventCreate", byref(event), _EVENT_WITHOUT_TIMING)
        try:
            _call("cuEventRecord", event, c_void_p(stream))
            _call("cuStreamWaitEvent", c_void_p(waiter), event, 0)
        finally:
            _call("cuEventDestroy_v2", event)
