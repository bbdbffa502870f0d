"""One copy of a model's weights for all processes, in a named buffer.

The buffer holds the length of the index in 8 bytes, the index in JSON, and then the used part of
each storage. A tensor is a view of one of these, so ties and strides are kept.
"""

from __future__ import annotations

import importlib
import json
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import gpucache

if TYPE_CHECKING:
    from torch import Tensor

    from gpucache import Buffer
    from gpucache._export import Bytes

_FORMAT = "gpucache.torch state_dict 1"
_LENGTH_BYTES = 8
_ALIGNMENT = 256


def _torch() -> Any:
    return importlib.import_module("torch")  # not a dependency of the package


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def _bytes_at(buffer: Bytes, offset: int, size: int) -> Any:
    return _torch().from_dlpack(buffer._unguarded_capsule(offset, size))


def _plain(key: object, value: Any) -> Any:
    """Returns a tensor that its storage, type, shape and strides describe in full."""
    torch = _torch()
    if not isinstance(key, str):
        raise TypeError(f"the keys from load() must be strings, and {key!r} is not")
    if type(value) not in (torch.Tensor, torch.nn.Parameter):
        raise TypeError(
            f"{key!r} is a {type(value).__name__}; only plain tensors can be shared"
        )
    is_dense = value.layout == torch.strided and not value.is_nested
    if not is_dense or value.is_quantized or value.is_meta:
        raise TypeError(
            f"{key!r} is sparse, nested, quantized or on the meta device; "
            "only dense tensors with data can be shared"
        )
    return value.detach().resolve_conj().resolve_neg()


class _Span:
    """The part of one storage that tensors use."""

    def __init__(self, number: int, storage: Any) -> None:
        self.number, self.storage = number, storage
        self.start, self.end = storage.nbytes(), 0

    def cover(self, tensor: Any) -> None:
        first = tensor.storage_offset()
        last = first + sum((n - 1) * s for n, s in zip(tensor.shape, tensor.stride()))
        start = first * tensor.element_size()
        self.start = min(self.start, start - start % _ALIGNMENT)
        self.end = max(self.end, (last + 1) * tensor.element_size())

    def data(self) -> Any:
        torch = _torch()
        view = torch.empty(0, dtype=torch.uint8, device=self.storage.device)
        return view.set_(self.storage, self.start, (self.end - self.start,))


def _plan(tensors: Mapping[str, Any]) -> tuple[list[_Span], list[dict[str, Any]]]:
    spans: dict[object, _Span] = {}
    span_of: dict[str, _Span] = {}
    for key, tensor in tensors.items():
        if tensor.numel() > 0:
            storage = tensor.untyped_storage()
            identity = storage.device, storage.data_ptr(), storage.nbytes()
            span_of[key] = spans.setdefault(identity, _Span(len(spans), storage))
            span_of[key].cover(tensor)
    entries = []
    for key, tensor in tensors.items():
        entry: dict[str, Any] = {
            "key": key,
            "dtype": str(tensor.dtype).removeprefix("torch."),
            "shape": list(tensor.shape),
            "strides": list(tensor.stride()),
        }
        if span := span_of.get(key):
            skipped = span.start // tensor.element_size()
            entry |= {"span": span.number, "offset": tensor.storage_offset() - skipped}
        entries.append(entry)
    return list(spans.values()), entries


def _fill(buffer: Buffer, state: Mapping[str, Any], only_from: Any) -> None:
    torch = _torch()
    if not isinstance(state, Mapping):
        raise TypeError(
            f"load() must return a state_dict, not a {type(state).__name__}"
        )
    tensors = {key: _plain(key, value) for key, value in state.items()}
    for key, tensor in tensors.items():
        if only_from is not None and tensor.device != only_from:
            raise ValueError(
                f"{key!r} is on {tensor.device}, and the default device is {only_from}; "
                "say with device= where the shared copy is to be"
            )
    spans, entries = _plan(tensors)
    places, end = [], 0
    for span in spans:
        places.append((end, span.end - span.start))
        end += _aligned(span.end - span.start)
    versions = getattr(state, "_metadata", None)  # which load_state_dict() reads
    index = json.dumps({"spans": places, "tensors": entries, "versions": versions})
    head = bytearray(len(index).to_bytes(_LENGTH_BYTES, "little") + index.encode())
    base = _aligned(len(head))

    buffer.allocate(base + end)
    _bytes_at(buffer, 0, len(head)).copy_(torch.frombuffer(head, dtype=torch.uint8))
    for span, (offset, size) in zip(spans, places):
        _bytes_at(buffer, base + offset, size).copy_(span.data())
    buffer.publish(_FORMAT)


def _attach(buffer: Buffer, device: Any) -> dict[str, Tensor]:
    from gpucache import _remap  # needs the compiled module, which a checkout lacks

    torch = _torch()
    if buffer.metadata != _FORMAT:
        raise ValueError(
            f"the buffer {buffer.info.name!r} was not made by this version of "
            "shared_state_dict(); choose another name, or remove it"
        )
    data = _remap.private_view(buffer) if device.type == "cpu" else buffer

    def read(offset: int, size: int) -> bytes:
        return bytes(_bytes_at(data, offset, size).tolist())

    length = int.from_bytes(read(0, _LENGTH_BYTES), "little")
    index = json.loads(read(_LENGTH_BYTES, length))
    base = _aligned(_LENGTH_BYTES + length)
    storages = [
        _bytes_at(data, base + offset, size).untyped_storage()
        for offset, size in index["spans"]
    ]
    state: Any = OrderedDict()
    tied: dict[object, Any] = {}
    for entry in index["tensors"]:
        dtype = vars(torch).get(entry["dtype"])
        if not isinstance(dtype, torch.dtype):
            raise TypeError(
                f"{entry['key']!r} has the type {entry['dtype']!r}, which this PyTorch lacks"
            )
        layout = entry["shape"], entry["strides"]
        if "span" in entry:
            tensor = torch.empty(0, dtype=dtype, device=device)
            tensor.set_(storages[entry["span"]], entry["offset"], *layout)
            view = entry["span"], entry["offset"], dtype, tensor.shape, tensor.stride()
            tensor = tied.setdefault(view, tensor)
        else:
            tensor = torch.empty(entry["shape"], dtype=dtype, device=device)
        state[entry["key"]] = tensor
    if index["versions"] is not None:
        state._metadata = index["versions"]
    result: dict[str, Tensor] = state
    return result


def shared_state_dict(
    name: str,
    load: Callable[[], Mapping[str, Tensor]],
    device: object = None,
    options: str = "",
) -> dict[str, Tensor]:
    """Returns the tensors that are published under `name`, calling `load` if nobody has yet.

    One process loads while the others wait; if it fails or dies, the next takes over. All get
    tensors on the same memory, and tied keys get one tensor. They stay published until
    gpucache.remove_buffer(), so put the version of the weights in the name.

    For a model that is built on the meta device, `load` must return its buffers too: a state_dict
    leaves out those that are not persistent. The manual has the pattern.

    `device` is where the shared copy is, wherever `load` puts its own. Without it, that is the
    default device, and `load` must use it too. `options` are a Buffer's, such as "ttl_ms=1h".

    On the CPU a write makes a copy of the page, which only this call's tensors see. On a GPU it
    faults, which ends all CUDA work in this process.
    """
    torch = _torch()
    # An empty tensor resolves the default device, and gives "cuda" its ordinal.
    place = torch.empty(0, device=device).device
    if place.type not in ("cpu", "cuda"):
        raise ValueError(
            f'weights can be shared on "cpu" or "cuda", not on "{place}"; pass device='
        )
    memory = "host" if place.type == "cpu" else f"cuda:{place.index}"
    with gpucache.Buffer.acquire(memory, name, options) as buffer:
        if buffer.must_fill:
            _fill(buffer, load(), place if device is None else None)
            if torch.cuda.is_initialized():
                torch.cuda.empty_cache()  # or it would keep the memory of the private copy
        return _attach(buffer, place)
