"""shared_safetensors(): streams files into a buffer, a chunk at a time."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from gpucache.torch.weights import FilePath, _files, _layout, _record, _shards


class _StoredTensor:
    """A span that is read, not mapped: a file that shrinks under a mapping kills the process."""

    def __init__(
        self, path: Path, offset: int, stored: Any, dtype: Any, chunk: bytearray
    ) -> None:
        self.path, self._offset, self._stored, self._chunk = path, offset, stored, chunk
        is_converted = dtype and stored.is_floating_point() and stored.itemsize > 1
        self.result = stored.to(dtype) if is_converted else stored
        self.size: int = self.result.nbytes

    def chunks(self) -> Iterator[Any]:
        staged = torch.frombuffer(self._chunk, dtype=torch.uint8)
        with self.path.open("rb") as file:
            file.seek(self._offset)
            for done in range(0, self._stored.nbytes, len(self._chunk)):
                size = min(self._stored.nbytes - done, len(self._chunk))
                if file.readinto(memoryview(self._chunk)[:size]) != size:
                    raise OSError(f"{self.path} ends too early; try again")
                elements = staged[:size].view(self._stored.dtype)
                yield elements.to(self.result.dtype).view(torch.uint8)


def _locate(shards: list[Path], dtype: Any) -> dict[str, _StoredTensor]:
    found: dict[str, _StoredTensor] = {}
    chunk = bytearray(_layout.CHUNK_BYTES)
    for path in shards:
        tensors = _shards.describe(path)
        # The format has no gaps, and ends with the last tensor.
        offset = path.stat().st_size - sum(each.nbytes for each in tensors.values())
        for key, tensor in tensors.items():
            if key in found:
                raise ValueError(
                    f"{key!r} is in both {found[key].path} and {path}; "
                    "give the path of one file, or a folder with one model's shards"
                )
            found[key] = _StoredTensor(path, offset, tensor, dtype, chunk)
            offset += tensor.nbytes
    return found


def _plan(shards: list[Path], index: Path | None, dtype: Any) -> _layout.Plan:
    found = _locate(shards, dtype)
    for key, name in _shards.read_index(index).items() if index else ():
        if key not in found:
            raise ValueError(
                f"{index} says that {key!r} is in {name}, and it is not; "
                "download or save the index and its shards again"
            )
    spans: list[_layout.Span] = []
    entries = []
    for key, tensor in found.items():
        if tensor.size:
            entries.append(_layout.entry(key, tensor.result, span=len(spans), offset=0))
            spans.append(tensor)
        else:
            entries.append(_layout.entry(key, tensor.result))
    return spans, entries


def share(path: FilePath, device: object, dtype: Any, options: str) -> dict[str, Any]:
    is_floating = isinstance(dtype, torch.dtype) and dtype.is_floating_point
    if not (dtype is None or is_floating):
        raise TypeError(
            f"dtype must be a floating-point type such as torch.float16, not {dtype!r}"
        )
    place, source = _record.resolve_device(device), os.path.abspath(path)
    shards, index = _shards.find(Path(path))

    def fill(writer: _record.Writer) -> None:
        with torch.device("cpu"):
            writer.write(_plan(shards, index, dtype))

    version = _files.Version([*shards, index] if index else shards)
    record = version.acquire("safetensors", str(dtype), place, options, fill, source)
    return record.state_dict()
