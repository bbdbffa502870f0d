"""Sends a shared tensor to another process as a place in its buffer.

Only multiprocessing's pickler does so. torch.save(), pickle and deepcopy get the data.
"""

import contextlib
import functools
import os
import weakref
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch

from gpucache._buffer import Buffer
from gpucache.torch.weights import _mapping, _record
from gpucache.torch.weights._mapping import Mapping

# A message keeps its tickets alive while it is pickled, so it asks the daemon once for each.
_tickets: "weakref.WeakValueDictionary[bytes, _Ticket]" = weakref.WeakValueDictionary()
# And its copies, so that the views of one storage arrive as views of one.
_copies: "weakref.WeakValueDictionary[int, _Copy]" = weakref.WeakValueDictionary()
# By the sender's token and process: what is one memory there is one here.
_received: "weakref.WeakValueDictionary[bytes, Mapping]" = weakref.WeakValueDictionary()


def _open(memory: str, name: str, options: str) -> Buffer:
    return Buffer.open(memory, name, f"{options},wait_ms=0")


class _Ticket:
    """Stands for a Mapping in a message, and arrives as an _Arrival."""

    def __init__(self, mapping: Mapping) -> None:
        self._name = mapping.buffer.info.name, mapping.device, mapping.options
        # Forked processes have one token, and each its own memory.
        self._identity = mapping.publication, b"%b%d" % (mapping.token, os.getpid())

    def __reduce__(self) -> tuple[Any, ...]:
        return _Arrival, (*self._name, *self._identity)


def _has_its_name(mapping: Mapping) -> bool:
    try:
        info = mapping.buffer.info
        named = _open(info.memory, info.name, mapping.options)
        # A process maps a buffer once, except for a mapping that is inherited or a handle's own.
        if named.address == mapping.buffer.address:
            return True
        found = _record.Record(named, mapping.device, mapping.options).mapping
    except (OSError, ValueError):
        return False
    return found.publication is not None and found.publication == mapping.publication


def _ticket_for(mapping: Mapping) -> _Ticket | None:
    if ticket := _tickets.get(mapping.token):
        return ticket
    # A second handle on a GPU's buffer would keep it from being copied in place.
    is_on_a_gpu = mapping.device.type == "cuda"
    with _mapping.copying if is_on_a_gpu else contextlib.nullcontext():
        if mapping.buffer.must_fill or not _has_its_name(mapping):
            return None
    return _tickets.setdefault(mapping.token, _Ticket(mapping))


class _Arrival:
    def __init__(
        self, name: str, device: Any, options: str, publication: str, token: bytes
    ) -> None:
        mapping = _received.get(token)
        if mapping is None:
            try:
                buffer = _mapping.open_for_one(_open, name, device, options)
                mapping = _record.Record(buffer, device, options).mapping
            except (FileNotFoundError, ValueError):
                pass
        if mapping is None or mapping.publication != publication:
            raise FileNotFoundError(
                f"the shared weights {name!r} were removed on their way to this process; "
                "the sender must keep them until they have arrived"
            )
        _received[token] = mapping
        self.storage = mapping.storage


class _Copy:
    """Arrives as a tensor on a copy. PyTorch cannot export a buffer's memory on a GPU."""

    def __init__(self, storage: Any) -> None:
        self._storage = storage

    def __reduce__(self) -> tuple[Any, ...]:
        copy = self._storage.clone()  # which PyTorch keeps for its receiver
        return torch.as_tensor, (_mapping.view(copy, torch.uint8, 0, [len(copy)], [1]),)


def _rebuild(
    source: Any, span: tuple[int, int], view: Any, kind: type, requires_grad: bool
) -> Any:
    is_shared = isinstance(source, _Arrival)
    storage = source.storage(*span) if is_shared else source.untyped_storage()
    tensor = _mapping.view(storage, *view)
    if kind is torch.nn.Parameter:
        return torch.nn.Parameter(tensor, requires_grad)
    return tensor.requires_grad_(requires_grad)


def _reduce(usual: Callable[[Any], Any], tensor: Any) -> Any:
    mapping = _mapping.find(tensor)
    if mapping is None or not tensor.is_leaf:
        return usual(tensor)
    if tensor.is_conj() or tensor.is_neg():
        copy = tensor.detach().clone()
        if type(tensor) is torch.nn.Parameter:
            return usual(torch.nn.Parameter(copy, tensor.requires_grad))
        return usual(copy.requires_grad_(tensor.requires_grad))
    storage = tensor.untyped_storage()
    span = storage.data_ptr() - mapping.address, storage.nbytes()
    source: _Ticket | _Copy
    if not mapping.is_written(*span) and (ticket := _ticket_for(mapping)):
        source = ticket
    elif tensor.is_cpu:
        return usual(tensor)
    else:
        source = _copies.setdefault(storage._cdata, _Copy(storage))
    view = tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride()
    return _rebuild, (source, span, view, type(tensor), tensor.requires_grad)


@functools.cache
def install() -> None:
    for kind in torch.Tensor, torch.nn.Parameter:
        usual = vars(ForkingPickler)["_extra_reducers"][kind]  # from `import torch`
        ForkingPickler.register(kind, functools.partial(_reduce, usual))
