"""Pools and their blocks."""

import os
import re
from ctypes import byref, c_void_p

from gpucache import _captures, _cuda, _export, _library, _stats
from gpucache._hold import Hold
from gpucache._library import check, text, unsigned
from gpucache._sleep import Tag, tag_number


class _Free:
    """Frees a block. Until then it keeps the pool open and the stream's object alive."""

    def __init__(self, pool: "Pool", stream: object) -> None:
        self.pool = pool._held()
        self.guard = pool._guard
        self.must_trim = pool._trims_after_each_free
        self.stream = stream
        self.handle = _cuda.ANY if stream is None else _cuda.OF_ALLOC

    def __call__(self, pointer: c_void_p) -> None:
        if self.handle == _cuda.ANY:
            self.guard.outside_captures(lambda: self._free(pointer))
        else:
            self._free(pointer)

    def _free(self, pointer: c_void_p) -> None:
        library = _library.load()
        check(library.gpucache_pool_free(self.pool.pointer, pointer, self.handle))
        if self.must_trim:
            check(library.gpucache_pool_trim(self.pool.pointer))


def unless_chosen(option: str) -> str:
    """A front's own default, such as "policy=exact", or "" if GPUCACHE_OPTIONS sets that option."""
    name, chosen = option.partition("=")[0], os.environ.get("GPUCACHE_OPTIONS", "")
    return "" if re.search(rf"(^|[,;])\s*{name}\s*=", chosen, re.IGNORECASE) else option


class Block(_export.Bytes):
    """Memory from Pool.allocate(), which is freed when it is closed or collected."""

    _was_exported = False

    def __init__(
        self, pool: "Pool", size: int, stream: object, alignment: int, label: str
    ) -> None:
        self._free = free = _Free(pool, stream)
        hold = Hold(free)
        super().__init__(hold, pool._device, _cuda.stream_handle(stream))
        self._size = unsigned(size, "size")
        check(
            _library.load().gpucache_pool_alloc_ex(
                free.pool.pointer,
                byref(hold.pointer),
                self._size,
                self._stream,
                unsigned(alignment, "alignment"),
                text(label, "label") or None,
            )
        )
        self._address = hold.pointer.value or 0

    def record_stream(self, stream: object) -> None:
        """Says that the work now queued on another stream uses the block too."""
        handle = _cuda.stream_handle(stream)
        hold = self._held()
        if hold.pointer:
            check(_library.load().gpucache_record_stream(hold.pointer, handle))

    def mark(self, tag: Tag) -> None:
        """Says how the block sleeps: "keep", "constant" (it is not written after its next sleep),
        "discardable" (it may wake with any contents) or "resident" (it stays on the GPU)."""
        hold = self._held()
        check(_library.load().gpucache_mark(hold.pointer, tag_number(tag)))

    def close(self, stream: object = None) -> None:
        """Frees the block, once no view needs it. Closing twice does nothing.

        With a stream, a block that never had a view is freed in that stream's order.
        """
        if stream is not None and not self.closed and not self._was_exported:
            self._free.stream, self._free.handle = stream, _cuda.stream_handle(stream)
        super().close()
        self.__dict__.pop("_free", None)  # It would keep a closed pool open.

    def _export(self) -> Hold:
        hold = self._held()
        self._was_exported = True
        self._free_for_any_stream()  # A framework may use its view anywhere.
        return hold

    def _free_for_any_stream(self) -> None:
        self._free.handle = _cuda.ANY

    def __repr__(self) -> str:
        place = "closed" if self.closed else f"at {self._address:#x}"
        return f"<gpucache.Block of {self._size} bytes, {place}>"


def _close_pool(pointer: c_void_p) -> None:
    check(_library.load().gpucache_pool_close(pointer))


def _trim(pool: Hold) -> None:
    check(_library.load().gpucache_pool_trim(pool.pointer))


class Pool:
    """A heap over "cuda:N", "managed:N", "pinned" or "host". Threads may share it.

    `options` is a list such as "policy=bins,wait_ms=30s", which overrides GPUCACHE_OPTIONS.
    """

    _trims_after_each_free = False

    def __init__(self, memory: str, options: str = "") -> None:
        self._guard = guard = _captures.Guard()
        hold = Hold(guard.guarded(_close_pool))
        check(
            _library.load().gpucache_pool_open(
                byref(hold.pointer), text(memory, "memory"), text(options, "options")
            )
        )
        self._hold: Hold | None = hold
        self._device = _export.dlpack_device(memory)
        self.memory = memory
        if memory.lower() != "host":
            guard.watch()

    def allocate(
        self, size: int, stream: object = None, *, alignment: int = 0, label: str = ""
    ) -> Block:
        """Returns a block, which is not zeroed.

        With a stream, the block is for work on that stream, and is freed in its order. Without
        one it is for any stream, and freeing it synchronizes the device, as cudaFree() does. So
        does freeing any block of which a view was made. During a graph capture such a free is
        put off.
        """
        _captures.catch_up()
        return Block(self, size, stream, alignment, label)

    def stats(self) -> _stats.Stats:
        hold = self._held()
        return _stats.read(_library.load().gpucache_pool_stats, hold.pointer)

    def reset_peaks(self) -> None:
        hold = self._held()
        check(_library.load().gpucache_pool_reset_peaks(hold.pointer))

    def trim(self) -> None:
        """Gives every segment that has no live block back to the driver."""
        hold = self._held()
        self._guard.outside_captures(lambda: _trim(hold))

    def sleep(self) -> None:
        """Waits for all work, and promises that no block or view is used until wake().

        Nothing moves unless another process needs the room. It needs the option swap=on.
        """
        hold = self._held()
        _captures.catch_up()
        check(_library.load().gpucache_pool_sleep(hold.pointer))

    def wake(self) -> None:
        """Returns when all blocks are back at their addresses."""
        hold = self._held()
        check(_library.load().gpucache_pool_wake(hold.pointer))

    def verify(self) -> None:
        """Raises DamageError if the option `guard` or `poison` shows a stray write."""
        hold = self._held()
        check(_library.load().gpucache_pool_verify(hold.pointer))

    @property
    def closed(self) -> bool:
        return self._hold is None

    def close(self) -> None:
        """Gives up the idle memory now, and the rest with the last block, which stay valid."""
        hold, self._hold = self._hold, None
        if hold is not None:
            self._guard.outside_captures(lambda: _trim(hold))

    def __enter__(self) -> "Pool":  # noqa: PYI034 (typing.Self needs Python 3.11)
        self._held()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<gpucache.Pool of {self.memory}{', closed' if self.closed else ''}>"

    def _held(self) -> Hold:
        hold = self._hold
        if hold is None:
            raise ValueError("the Pool is closed")
        return hold
