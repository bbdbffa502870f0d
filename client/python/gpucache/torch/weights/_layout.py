"""Plans what a buffer holds: spans of bytes, and tensors as views of them."""

from collections.abc import Iterator, Mapping
from typing import Any, Protocol

import torch

ALIGNMENT = 256
CHUNK_BYTES = 8 << 20


class Span(Protocol):
    @property
    def size(self) -> int: ...

    def chunks(self) -> Iterator[Any]:
        """Its bytes in order, as tensors that are valid until the next."""


Plan = tuple[list[Span], list[dict[str, Any]]]


def is_dense(tensor: Any) -> bool:
    is_strided = tensor.layout == torch.strided and not tensor.is_nested
    return is_strided and not (tensor.is_quantized or tensor.is_meta)


def is_plain(value: object) -> bool:
    """Whether its storage, type, shape and strides describe it in full."""
    return type(value) in (torch.Tensor, torch.nn.Parameter) and is_dense(value)


def entry(key: str, tensor: Any, **place: int) -> dict[str, Any]:
    """`place` is a span's number and an offset in elements, which an empty tensor lacks."""
    return {
        "key": key,
        "dtype": str(tensor.dtype).removeprefix("torch."),
        "shape": list(tensor.shape),
        "strides": list(tensor.stride()),
        **place,
    }


class _UsedPart:
    """The part of one storage that tensors use."""

    def __init__(self, number: int, storage: Any) -> None:
        self.number, self.storage = number, storage
        self.start: int = storage.nbytes()
        self.end = 0

    def cover(self, tensor: Any) -> None:
        first = tensor.storage_offset()
        last = first + sum((n - 1) * s for n, s in zip(tensor.shape, tensor.stride()))
        start = first * tensor.element_size()
        self.start = min(self.start, start - start % ALIGNMENT)
        self.end = max(self.end, (last + 1) * tensor.element_size())

    @property
    def size(self) -> int:
        return self.end - self.start

    def chunks(self) -> Iterator[Any]:
        view = torch.empty(0, dtype=torch.uint8, device=self.storage.device)
        yield from view.set_(self.storage, self.start, (self.size,)).split(CHUNK_BYTES)


def plan(state: Mapping[str, Any]) -> Plan:
    """Keeps the ties and strides of plain tensors."""
    tensors = {
        key: value.detach().resolve_conj().resolve_neg() for key, value in state.items()
    }
    parts: dict[object, _UsedPart] = {}
    part_of: dict[str, _UsedPart] = {}
    for key, tensor in tensors.items():
        if tensor.numel() > 0:
            storage = tensor.untyped_storage()
            identity = storage.device, storage.data_ptr(), storage.nbytes()
            part_of[key] = parts.setdefault(identity, _UsedPart(len(parts), storage))
            part_of[key].cover(tensor)
    entries = []
    for key, tensor in tensors.items():
        place = {}
        if part := part_of.get(key):
            offset = tensor.storage_offset() - part.start // tensor.element_size()
            place = {"span": part.number, "offset": offset}
        entries.append(entry(key, tensor, **place))
    return list(parts.values()), entries
