"""Named buffers: memory that one process fills, and any number open without a copy."""

import contextlib
import ctypes
import dataclasses
import errno
import os
import threading
import weakref
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p

from gpucache import _captures, _cuda, _export, _library, _native
from gpucache._hold import Hold
from gpucache._library import check, text, unsigned


@dataclasses.dataclass(frozen=True)
class BufferInfo:
    name: str
    memory: str
    metadata: str
    size: int
    owner: int
    group: int
    mode: int
    users: int  # processes that have it open
    is_published: bool
    is_evictable: bool
    age_ms: int
    expires_in_ms: int  # 0 for never


class _Struct(ctypes.Structure):
    """struct gpucache_buffer_info."""

    _fields_ = (
        ("size", c_size_t),
        ("ptr", c_void_p),
        ("bytes", c_size_t),
        *((name, c_char_p) for name in ("name", "memory", "metadata")),
        *((name, c_uint32) for name in ("owner", "group", "mode", "users")),
        *((name, c_int) for name in ("is_published", "is_evictable")),
        *((name, c_uint64) for name in ("age_ms", "expires_in_ms")),
    )


def _info(struct: _Struct, *texts: bytes | None) -> BufferInfo:
    name, memory, metadata = (
        (each or b"").decode(errors="surrogateescape") for each in texts
    )
    return BufferInfo(
        name,
        memory,
        metadata,
        struct.bytes,
        struct.owner,
        struct.group,
        struct.mode,
        struct.users,
        bool(struct.is_published),
        bool(struct.is_evictable),
        struct.age_ms,
        struct.expires_in_ms,
    )


def _close_buffer(pointer: c_void_p) -> None:
    check(_library.load().gpucache_buffer_close(pointer))


class _Handle(Hold):
    """Closing a GPU's buffer synchronizes the device."""

    __slots__ = ("_successor", "guard")

    def __init__(self) -> None:
        self.guard = _captures.Guard()
        super().__init__(self.guard.guarded(_close_buffer))

    def give_way_to(self, successor: Hold) -> None:
        self._successor = successor
        pointer, self.pointer.value = c_void_p(self.pointer.value), None
        _close_buffer(pointer)


class Buffer(_export.Bytes):
    """An open named buffer, from create(), open() or acquire().

    `memory` is "host" or "cuda:N". `options` is a list such as "wait_ms=1min,mode=0644".
    """

    info: BufferInfo  # as of the opening, or of the last allocate() or publish()

    def __init__(self, hold: _Handle) -> None:
        super().__init__(hold, (_export.CPU, 0), _cuda.ANY)
        self._lock = threading.Lock()  # A handle is for one thread at a time.
        self._describe(hold)
        self._device = _export.dlpack_device(self.info.memory)
        if self._device[0] == _export.CUDA:
            hold.guard.watch()

    @classmethod
    def create(cls, memory: str, name: str, size: int, options: str = "") -> "Buffer":
        """Makes a zeroed buffer to fill and publish. Raises FileExistsError if there is one."""
        hold = _Handle()
        check(
            _library.load().gpucache_buffer_create(
                byref(hold.pointer),
                text(memory, "memory"),
                text(name, "name"),
                unsigned(size, "size"),
                text(options, "options"),
            )
        )
        return cls(hold)

    @classmethod
    def open(cls, memory: str, name: str, options: str = "") -> "Buffer":
        """Opens a published buffer. Raises FileNotFoundError or PermissionError."""
        hold = _Handle()
        wish = _wish(memory, name, options)
        check(_library.load().gpucache_buffer_open(byref(hold.pointer), *wish))
        return cls(hold)

    @classmethod
    def acquire(cls, memory: str, name: str, options: str = "") -> "Buffer":
        """Opens the buffer, or returns one with `must_fill`: allocate, fill and publish that.

        Of many callers one fills it and the others wait, until `wait_ms` raises TimeoutError. If
        that one closes it unpublished or dies, the next takes over.
        """
        hold = _Handle()
        check(
            _library.load().gpucache_buffer_acquire(
                byref(hold.pointer), byref(c_int()), *_wish(memory, name, options)
            )
        )
        return cls(hold)

    @property
    def must_fill(self) -> bool:
        return not self.info.is_published

    @property
    def metadata(self) -> str:
        return self.info.metadata

    def allocate(self, size: int) -> None:
        """Gives an acquired buffer its zeroed memory."""
        hold, size = self._held(), unsigned(size, "size")
        with self._lock:
            check(_library.load().gpucache_buffer_allocate(hold.pointer, size))
            self._describe(hold)

    def publish(self, metadata: str = "", stream: object = None) -> None:
        """Waits for the stream, or else the device, and lets others open the buffer.

        Views that were made before stay valid, but must not be written to any more.
        """
        hold = self._held()
        arguments = text(metadata, "metadata"), _cuda.stream_handle(stream)
        with self._lock:
            check(_library.load().gpucache_buffer_publish(hold.pointer, *arguments))
            self._describe(hold)

    def close(self) -> None:
        """Unmaps it once no view needs it. An unpublished buffer loses its name at once."""
        if self._hold is None:
            return
        hold = weakref.ref(self._hold)
        super().close()
        if self.must_fill and hold() is not None and self._pid == os.getpid():
            # A view or a traceback keeps the handle open, and must not keep others waiting.
            with contextlib.suppress(OSError):
                remove_buffer(self.info.memory, self.info.name)

    def _replace(self, copy: "Buffer") -> None:
        """As gpucache_buffer_replace(), for a `copy` that has no views. This one's keep that open.

        If the copy has taken the address this is closed, even if a signal's handler raises.
        """
        hold, successor = self._held(), copy._held()
        assert isinstance(hold, _Handle)
        if hold.guard.must_wait():
            raise OSError(
                errno.EBUSY, "a buffer cannot be replaced during a graph capture"
            )
        _cuda.synchronize_all()  # here, since what it waits for may need the GIL
        # So that Python's other threads launch nothing meanwhile.
        library = _library.load_keeping_the_gil()
        try:
            check(library.gpucache_buffer_replace(hold.pointer, successor.pointer))
        finally:
            copy._describe(successor)
            if copy._address == self._address:
                hold.give_way_to(successor)
                self.close()

    def _describe(self, hold: Hold) -> None:
        struct = _Struct(size=ctypes.sizeof(_Struct))
        check(_library.load().gpucache_buffer_describe(hold.pointer, byref(struct)))
        self.info = _info(struct, struct.name, struct.memory, struct.metadata)
        self._address, self._size = struct.ptr or 0, struct.bytes
        self._is_read_only = self.info.is_published

    def _export(self) -> Hold:
        hold = self._held()
        if not self._address:
            raise BufferError("the buffer has no memory yet; call allocate() first")
        return hold

    def __repr__(self) -> str:
        state = "closed" if self.closed else f"{self._size} bytes"
        return f"<gpucache.Buffer {self.info.name!r} in {self.info.memory}, {state}>"


def _wish(memory: str, name: str, options: str) -> tuple[bytes, bytes, bytes]:
    return text(memory, "memory"), text(name, "name"), text(options, "options")


def remove_buffer(memory: str, name: str, options: str = "") -> None:
    """Frees the name now, and the memory when the last process has closed the buffer."""
    check(_library.load().gpucache_buffer_remove(*_wish(memory, name, options)))


def list_buffers() -> list[BufferInfo]:
    """Returns this user's buffers, and those of others that it may open."""
    function = ctypes.cast(_library.load().gpucache_buffer_list, c_void_p).value or 0
    found: list[tuple[bytes, bytes, bytes, bytes]] = []
    check(_native.list_buffers(function, found))
    return [_info(_Struct.from_buffer_copy(raw), *texts) for raw, *texts in found]
