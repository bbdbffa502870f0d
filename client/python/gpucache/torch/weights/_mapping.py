"""An open buffer as PyTorch's storages, and the way back from a tensor to its buffer."""

import array
import ctypes
import mmap
import os
import weakref
from collections.abc import Iterable
from typing import Any

import torch

from gpucache import _native, _remap
from gpucache._buffer import Buffer
from gpucache.torch.weights import _layout

# Of an entry of /proc/self/pagemap.
_PRESENT, _SWAPPED, _OF_A_FILE = 1 << 63, 1 << 62, 1 << 61

_live: "weakref.WeakValueDictionary[bytes, Mapping]" = weakref.WeakValueDictionary()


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
        return self.bytes_at(offset, size).untyped_storage()

    def read(self, offset: int, size: int) -> bytearray:
        source, data = self.bytes_at(offset, size), bytearray(size)
        torch.frombuffer(data, dtype=torch.uint8).copy_(source)
        return data

    def is_written(self, offset: int, size: int) -> bool:
        """Whether these bytes differ from the published ones."""
        if self.device.type != "cpu":
            return False
        for page in _copied_pages(self.address + offset, size):
            start = max(page - self.address, offset)
            length = min(page - self.address + mmap.PAGESIZE, offset + size) - start
            ours = ctypes.string_at(self.address + start, length)
            if ours != ctypes.string_at(self.buffer.address + start, length):
                return True
        return False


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
    if not _layout.is_plain(tensor):
        return None
    address, device = tensor.untyped_storage().data_ptr(), tensor.device
    for each in live():
        if 0 <= address - each.address < each.buffer.size and device == each.device:
            return each
    return None


def view(storage: Any, dtype: Any, offset: int, shape: Any, strides: Any) -> Any:
    tensor = torch.empty(0, dtype=dtype, device=storage.device)
    return tensor.set_(storage, offset, shape, strides)
