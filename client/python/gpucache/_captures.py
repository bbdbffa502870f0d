"""Keeps calls that synchronize the device, which would spoil a graph capture, out of captures.

The garbage collector makes such calls at any moment, and the library knows only of the captures
that are announced to it.
"""

import collections
import contextlib
import errno
import os
import sys
import threading
from collections.abc import Callable
from ctypes import byref, c_uint64, c_void_p

from gpucache import _cuda, _library
from gpucache._library import check

_announced: set["Announcement"] = set()
_put_off: collections.deque["_Call"] = collections.deque()
_catching_up = threading.Lock()


def _forget_the_parents() -> None:
    global _catching_up
    _catching_up = threading.Lock()
    _announced.clear()


os.register_at_fork(after_in_child=_forget_the_parents)


def _this_thread_sees_a_capture(device: int) -> bool:
    """CUDA can be asked about all blocking streams, but about any other only by name."""
    cupy, torch = sys.modules.get("cupy"), sys.modules.get("torch")
    streams: list[object] = [_cuda.LEGACY]
    # Either may be half imported, or unable to use the GPU.
    with contextlib.suppress(AttributeError, RuntimeError):
        if torch and torch.cuda.is_initialized():
            # gpucache's allocator announces its captures, and the graph keeps what they free.
            if torch.cuda.get_allocator_backend() != "gpucache":
                streams.append(torch.cuda.current_stream(device))
            elif torch.cuda.is_current_stream_capturing():
                return False
    with contextlib.suppress(AttributeError, RuntimeError):
        if cupy:
            streams.append(cupy.cuda.get_current_stream())
    return any(_cuda.is_capturing(_cuda.stream_handle(each)) for each in streams)


class Guard:
    """Makes the calls of one pool or buffer. Until watch() it takes them for host memory's."""

    _pid = 0

    def watch(self) -> None:
        self._pid = os.getpid()

    def must_wait(self) -> bool:
        if self._pid != os.getpid():  # or a forked child, where CUDA does not work
            return False
        if _announced:
            return True
        # The library synchronizes each device that is in use, and not only the memory's.
        try:
            device = _cuda.current_device()
            return _cuda.has_context(device) and _this_thread_sees_a_capture(device)
        except OSError:  # The call itself will say what is wrong.
            return False

    def outside_captures(self, action: Callable[[], None]) -> None:
        if self.must_wait():
            _put_off.append(_Call(self, action))
        else:
            catch_up()
            action()

    def guarded(
        self, release: Callable[[c_void_p], None]
    ) -> Callable[[c_void_p], None]:
        return lambda pointer: self.outside_captures(lambda: release(pointer))


class _Call:
    """One that was put off."""

    def __init__(self, guard: Guard, action: Callable[[], None]) -> None:
        self.guard, self.action = guard, action
        # Only the thread that saw a capture can see its end.
        self.witness = None if _announced else threading.current_thread()

    def is_due(self) -> bool:
        witness = self.witness
        if witness and witness is not threading.current_thread() and witness.is_alive():
            return False
        return not self.guard.must_wait()


def catch_up() -> None:
    """Makes the calls that were put off, if their capture has ended."""
    if not _put_off or not _catching_up.acquire(blocking=False):
        return
    try:
        for _ in range(len(_put_off)):
            call = _put_off.popleft()
            if call.is_due():
                call.action()
            else:
                _put_off.append(call)
    finally:
        _catching_up.release()


class Announcement:
    """Tells the library of a framework's capture, so that no thread of it spoils that.

    It names a stream of its own: the graph's end cannot be learned, so the memory that the real
    capture allocates must stay with the graphs that were not announced. That stream is
    blocking, as any stream that joins the capture may be.
    """

    def __init__(self) -> None:
        self._guard = Guard()
        self._guard.watch()
        self._stream, self._graph = _cuda.create_blocking_stream(), c_uint64()
        try:
            check(
                _library.load().gpucache_capture_begin(self._stream, byref(self._graph))
            )
        except BaseException:
            _cuda.destroy_stream(self._stream)
            raise
        _announced.add(self)

    def end(self) -> None:
        check(_library.load().gpucache_capture_end(self._stream))
        _announced.discard(self)
        self._guard.outside_captures(self._release)

    def _release(self) -> None:
        result = _library.load().gpucache_graph_release(self._graph, self._stream)
        if (
            result == -errno.EBUSY
        ):  # Another framework has announced a capture meanwhile.
            _put_off.append(_Call(self._guard, self._release))
            return
        _cuda.destroy_stream(self._stream)
        check(result)
