"""The stored format of shared weights.

A buffer holds the length of the index in 8 bytes, the index in JSON, and then the spans. A tensor
is a view of one of these, so ties and strides are kept.
"""

import contextlib
import json
import os
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

import torch

from gpucache._buffer import Buffer
from gpucache.torch.weights import _layout, _mapping, _notices, _writes
from gpucache.torch.weights._mapping import Mapping

_FORMAT = "gpucache.torch state_dict 1"
_LENGTH_BYTES = 8
_LOADS_MAX = 3
_SOURCE_CHARACTERS_MAX = 500  # so that they fit in the metadata


def _aligned(size: int) -> int:
    return -(-size // _layout.ALIGNMENT) * _layout.ALIGNMENT


def resolve_device(device: object) -> Any:
    # An empty tensor resolves the default device, and gives "cuda" its ordinal.
    place = torch.empty(0, device=device).device
    if place.type not in ("cpu", "cuda"):
        raise ValueError(
            f'weights can be shared on "cpu" or "cuda", not on "{place}"; pass device='
        )
    return place


class _Lost(FileNotFoundError):
    """An unpublished buffer went with its daemon, or was removed."""


@contextlib.contextmanager
def _noticing_a_loss() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise _Lost(*error.args) from None


class Writer:
    """Fills an acquired buffer."""

    def __init__(self, buffer: Buffer, device: Any, source: str) -> None:
        self._buffer, self._device, self._source = buffer, device, source

    def write(self, plan: _layout.Plan, **extras: object) -> None:
        spans, entries = plan
        places, end = [], 0
        for span in spans:
            places.append((end, span.size))
            end += _aligned(span.size)
        index = {"spans": places, "tensors": entries, "versions": None, **extras}
        text = json.dumps(index | {"publication": os.urandom(16).hex()}).encode()
        head = bytearray(len(text).to_bytes(_LENGTH_BYTES, "little") + text)
        base = _aligned(len(head))

        with _noticing_a_loss():
            _mapping.making_room(lambda: self._buffer.allocate(base + end))
        whole = Mapping(self._buffer, self._device, "").bytes_at(0, base + end)
        whole[: len(head)].copy_(torch.frombuffer(head, dtype=torch.uint8))
        with _notices.progress(
            self._source, sum(size for _, size in places)
        ) as advance:
            for span, (offset, _) in zip(spans, places):
                for chunk in span.chunks():
                    whole.narrow(0, base + offset, len(chunk)).copy_(chunk)
                    offset += len(chunk)
                    advance(len(chunk))


class Record:
    """A published buffer."""

    def __init__(self, buffer: Buffer, device: Any, options: str) -> None:
        from gpucache.torch.weights import _sending  # which opens records itself

        if buffer.metadata.partition(" of ")[0] != _FORMAT:
            raise ValueError(
                f"the buffer {buffer.info.name!r} was not made by this version of "
                "gpucache.torch; choose another name, or remove it"
            )
        self.mapping = mapping = Mapping(buffer, device, options)
        length = int.from_bytes(mapping.read(0, _LENGTH_BYTES), "little")
        self.index = json.loads(mapping.read(_LENGTH_BYTES, length))
        self._base = _aligned(_LENGTH_BYTES + length)
        mapping.publication = self.index.get("publication")
        mapping.register()
        _sending.install()
        if device.type == "cuda":
            _writes.install()

    def is_ours_alone(self) -> bool:
        """Whether no other user can have written it. Only host memory is sealed."""
        mapping = self.mapping
        is_writable = mapping.device.type == "cuda" and mapping.buffer.info.mode & 0o022
        return not (is_writable or "owner" in mapping.options)

    def state_dict(self) -> dict[str, Any]:
        storages = [
            self.mapping.storage(self._base + offset, size)
            for offset, size in self.index["spans"]
        ]
        state: Any = OrderedDict()
        tied: dict[object, Any] = {}
        for entry in self.index["tensors"]:
            key, dtype, shape = entry["key"], _dtype_of(entry), entry["shape"]
            if "span" not in entry:
                state[key] = torch.empty(shape, dtype=dtype, device=self.mapping.device)
                continue
            view = dtype, entry["offset"], tuple(shape), tuple(entry["strides"])
            tensor = _mapping.view(storages[entry["span"]], *view)
            state[key] = tied.setdefault((entry["span"], view), tensor)
        if self.index["versions"] is not None:
            state._metadata = self.index["versions"]  # which load_state_dict() reads
        result: dict[str, Any] = state
        return result


def _dtype_of(entry: dict[str, Any]) -> Any:
    dtype = vars(torch).get(entry["dtype"])
    if not isinstance(dtype, torch.dtype):
        raise TypeError(
            f"{entry['key']!r} has the type {entry['dtype']!r}, which this PyTorch lacks"
        )
    return dtype


def acquire(
    name: str,
    device: Any,
    options: str,
    fill: Callable[[Writer], None],
    source: str = "",
) -> Record:
    """Opens the buffer, after `fill` if nobody has published it. If that raises, nothing is.

    `source` says what it holds, to those who list the buffers or watch the load.
    """
    metadata = _FORMAT + (f" of {source[-_SOURCE_CHARACTERS_MAX:]}" if source else "")
    loads_left = _LOADS_MAX
    while True:
        buffer = _mapping.open_for_one(Buffer.acquire, name, device, options)
        try:
            if buffer.must_fill:
                loads_left -= 1
                fill(Writer(buffer, device, source or name))
                with _noticing_a_loss():
                    buffer.publish(metadata)
            return Record(buffer, device, options)
        except BaseException as error:
            if not (isinstance(error, _Lost) and loads_left):
                buffer.close()
                raise
        # Once the traceback has let go of it, or this would remove the next loader's.
        buffer.close()
