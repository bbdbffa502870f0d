"""An open buffer as PyTorch's storages, and the way back from a tensor to its buffer."""

import array
import ctypes
import gc
import mmap
import os
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch

from gpucache import _native, _remap
from gpucache._buffer import Buffer
from gpucache._errors import OutOfMemoryError
from gpucache.torch.weights import _layout

# Of an entry of /proc/self/pagemap.
_PRESENT, _SWAPPED, _OF_A_FILE = 1 << 63, 1 << 62, 1 << 61


class _Claim:
    """To the mapping that the library gives all ordinary handles of a name."""


_T = TypeVar("_T")

# Held while weights on a GPU are copied, and for what must not overlap that.
copying = threading.Condition()
_claims: "weakref.WeakValueDictionary[object, _Claim]" = weakref.WeakValueDictionary()
_claim_of: "weakref.WeakKeyDictionary[Buffer, _Claim]" = weakref.WeakKeyDictionary()
_live: "weakref.WeakValueDictionary[bytes, Mapping]" = weakref.WeakValueDictionary()


def _unlock_in_a_child() -> None:
    global copying
    copying = threading.Condition()


os.register_at_fork(after_in_child=_unlock_in_a_child)


class Mapping:
    """It lives, and keeps the buffer open, as long as any of its storages.

    On the CPU each Mapping of a published buffer is copied on write by itself.
    """

    def __init__(self, buffer: Buffer, device: Any, options: str) -> None:
        self.buffer, self.device, self.options = buffer, device, options
        is_private = device.type == "cpu" and not buffer.must_fill
        self._bytes = _remap.private_view(buffer) if is_private else buffer
        self._hold = self._bytes._export()
        self.address = self._bytes.address
        self.token = os.urandom(16)
        self.publication: str | None = None  # tells apart buffers that had one name
        self.graphs: weakref.WeakSet[Any] = weakref.WeakSet()  # that may read it
        self.exported: set[int] = set()  # the addresses of storages that others know
        # To which private weights would belong.
        self.stream = (
            torch.cuda.current_stream(device) if device.type == "cuda" else None
        )
        self._storages: weakref.WeakValueDictionary[object, Any] = (
            weakref.WeakValueDictionary()
        )

    @property
    def is_read_only(self) -> bool:
        """A copy in place is a buffer that is never published."""
        return self.device.type == "cuda" and not self.buffer.must_fill

    def register(self) -> None:
        """Lets find() see it."""
        _live[self.token] = self

    def bytes_at(self, offset: int, size: int) -> Any:
        if not 0 <= offset <= offset + size <= self.buffer.size:
            raise ValueError(f"{size} bytes at {offset} lie outside of {self.buffer!r}")
        # Without the read-only flag, which an older PyTorch does not know.
        capsule = _native.dlpack_capsule(
            self, self.address + offset, size, self._bytes._device, False, False
        )
        return torch.from_dlpack(capsule)

    def storage(self, offset: int, size: int) -> Any:
        """The same while it lives, since tensors that move are found by their storage."""
        new = self.bytes_at(offset, size).untyped_storage()
        return self._storages.setdefault((offset, size), new)

    def read(self, offset: int, size: int) -> bytearray:
        source, data = self.bytes_at(offset, size), bytearray(size)
        torch.frombuffer(data, dtype=torch.uint8).copy_(source)
        return data

    def copy_in_place(self) -> None:
        """Makes all of a GPU's buffer private and writable, at the same address."""
        name = f"private weights of pid {os.getpid()} {self.token.hex()}"
        memory, size = self.buffer.info.memory, self.buffer.size
        copy = making_room(lambda: Buffer.create(memory, name, size))
        try:
            self.buffer._replace(copy)
        finally:
            if self.buffer.closed:
                self.buffer = self._bytes = copy
            else:
                copy.close()  # or a traceback would keep it, and its name

    def is_written(self, offset: int, size: int) -> bool:
        """Whether these bytes differ from the published ones."""
        if self.device.type != "cpu":
            return not self.is_read_only
        for page in _copied_pages(self.address + offset, size):
            start = max(page - self.address, offset)
            length = min(page - self.address + mmap.PAGESIZE, offset + size) - start
            ours = ctypes.string_at(self.address + start, length)
            if ours != ctypes.string_at(self.buffer.address + start, length):
                return True
        return False


def memory_of(device: Any) -> str:
    return "host" if device.type == "cpu" else f"cuda:{device.index}"


def release_cache() -> None:
    """Or PyTorch would keep the memory of a private copy."""
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()


def making_room(allocate: Callable[[], _T]) -> _T:
    try:
        return allocate()
    except OutOfMemoryError:
        gc.collect()  # An earlier model may be garbage, with its buffer open.
        release_cache()
        return allocate()


def open_for_one(
    opener: Callable[[str, str, str], Buffer], name: str, device: Any, options: str
) -> Buffer:
    """On a GPU no two Mappings have one address, or one could not be copied in place."""
    claim = _Claim()
    if device.type == "cuda" and _claims.setdefault((device, name), claim) is not claim:
        options += ",own_mapping=on"
    buffer = opener(memory_of(device), name, options)
    _claim_of[buffer] = claim
    return buffer


def _copied_pages(address: int, size: int) -> Iterable[int]:
    """The addresses of the pages that a write has copied, or of all if Linux does not say."""
    pages = range(address - address % mmap.PAGESIZE, address + size, mmap.PAGESIZE)
    entries = array.array("Q")
    try:
        with open("/proc/self/pagemap", "rb") as file:
            file.seek(pages.start // mmap.PAGESIZE * entries.itemsize)
            entries.fromfile(file, len(pages))
    except (OSError, EOFError):
        return pages
    return (
        page
        for page, flags in zip(pages, entries)
        if flags & (_PRESENT | _SWAPPED) and not flags & _OF_A_FILE
    )


def live() -> list[Mapping]:
    """Safe while other threads attach."""
    return [mapping for each in _live.valuerefs() if (mapping := each())]


def find(tensor: Any) -> Mapping | None:
    is_a_wrapper = (
        type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    )
    if is_a_wrapper or not _layout.is_dense(tensor):
        return None
    address, device = tensor.untyped_storage().data_ptr(), tensor.device
    for each in live():
        if 0 <= address - each.address < each.buffer.size and device == each.device:
            return each
    return None


def view(storage: Any, dtype: Any, offset: int, shape: Any, strides: Any) -> Any:
    tensor = torch.empty(0, dtype=dtype, device=storage.device)
    return tensor.set_(storage, offset, shape, strides)
