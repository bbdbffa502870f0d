"""Writes to shared weights on a GPU, where they are mapped read-only.

PyTorch has no hook for a write that does not slow down every read. So its own writers get a copy
first, and the fault of any other gets an explanation.
"""

import functools
import re
import threading
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from gpucache.torch.weights import _mapping

_FAULT = re.compile("illegal memory access|cudaErrorIllegalAddress")
_ADVICE = (
    "gpucache: this process has shared weights on a GPU, which are read-only. If it wrote to "
    "them in place, that is the cause: call gpucache.torch.unshare() on the model or the tensor "
    "first. No other process is affected."
)

_copying = threading.RLock()


def _is_any_on_a_gpu() -> bool:
    return any(each.is_read_only for each in _mapping.live())


def _move(tensors: Collection[Any]) -> None:
    """To a copy of the storage that they have in common."""
    copy = None
    for tensor in tensors:
        with torch.inference_mode(tensor.is_inference()):
            if copy is None:
                copy = tensor.untyped_storage().clone()
                _finish(copy.device)
            view = tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride()
            tensor.data = _mapping.view(copy, *view)


def _finish(device: Any) -> None:
    """The program does not know of the copy, and so would order no other stream after it."""
    torch.cuda.current_stream(device).synchronize()


def _can_move(mapping: _mapping.Mapping, tensors: Collection[Any]) -> bool:
    """Whether nothing else can have the address, and would miss the writes."""
    storage = next(iter(tensors)).untyped_storage()  # which is a user too
    users: int = torch._C._storage_Use_Count(storage._cdata)
    return users == len(tensors) + 1 and not mapping.has_hidden_users


def _give_copies(tensors: Iterable[Any]) -> None:
    shared: dict[_mapping.Mapping, dict[int, dict[int, Any]]] = {}
    for tensor in tensors:
        if (mapping := _mapping.find(tensor)) and mapping.is_read_only:
            storages = shared.setdefault(mapping, {})
            users = storages.setdefault(tensor.untyped_storage()._cdata, {})
            users[tensor._cdata] = tensor
    if shared and torch.cuda.is_current_stream_capturing():
        raise RuntimeError(
            "shared weights cannot be copied for writing during a graph capture; "
            "call gpucache.torch.unshare() on them before it"
        )
    for mapping, storages in shared.items():
        with _copying:
            groups = [users.values() for users in storages.values()]
            if not mapping.is_read_only:  # Another thread was first.
                continue
            if all(_can_move(mapping, each) for each in groups):
                for each in groups:
                    _move(each)
            else:
                mapping.copy_in_place()


def unshare(weights: Any) -> None:
    if isinstance(weights, torch.nn.Module):
        _give_copies([*weights.parameters(), *weights.buffers()])
    elif isinstance(weights, Mapping):
        _give_copies(weights.values())
    elif isinstance(weights, torch.Tensor):
        _give_copies([weights])
    else:
        raise TypeError(
            "unshare() takes a tensor, a module or a state dict, "
            f"not a {type(weights).__name__}"
        )


@torch._disable_dynamo  # type: ignore[untyped-decorator]
def _before_a_step(optimizer: Any, *_: object) -> None:
    if _is_any_on_a_gpu():
        _give_copies(
            each
            for group in optimizer.param_groups
            for each in group["params"]
            if each.is_cuda and (each.requires_grad or each.grad is not None)
        )


def _copy_before_loading() -> None:
    usual = torch.nn.Module._load_from_state_dict

    @functools.wraps(usual)
    def load(
        self: Any,
        state_dict: Any,
        prefix: str,
        local_metadata: Any,
        *others: Any,
        **named: Any,
    ) -> Any:
        if not local_metadata.get("assign_to_params_buffers"):
            _give_copies(
                tensor
                for name, tensor in (*self._parameters.items(), *self._buffers.items())
                if tensor is not None and tensor.is_cuda and prefix + name in state_dict
            )
        return usual(self, state_dict, prefix, local_metadata, *others, **named)

    torch.nn.Module._load_from_state_dict = load


def _copy_before_broadcasts() -> None:
    """With which DistributedDataParallel and FSDP make their ranks equal."""
    usual = torch.distributed._broadcast_coalesced

    @functools.wraps(usual)
    def broadcast(process_group: Any, tensors: Any, *others: Any, **named: Any) -> Any:
        _give_copies(tensors)
        return usual(process_group, tensors, *others, **named)

    torch.distributed._broadcast_coalesced = broadcast


def _watch_captures() -> None:
    usual = torch.cuda.CUDAGraph.capture_begin

    @functools.wraps(usual)
    def begin(*arguments: Any, **named: Any) -> Any:
        for each in _mapping.live():
            each.has_hidden_users = True
        return usual(*arguments, **named)

    torch.cuda.CUDAGraph.capture_begin = begin


def _explain_faults(kind: Any) -> None:
    usual = kind.__str__

    def explained(error: Exception) -> str:
        text: str = usual(error)
        is_likely = bool(_FAULT.search(text)) and _is_any_on_a_gpu()
        return f"{text.rstrip()}\n{_ADVICE}" if is_likely else text

    kind.__str__ = explained


@functools.cache
def install() -> None:
    register_optimizer_step_pre_hook(_before_a_step)
    _copy_before_loading()
    _watch_captures()
    if torch.distributed.is_available():
        _copy_before_broadcasts()
    if kind := vars(torch).get("AcceleratorError"):  # since PyTorch 2.8
        _explain_faults(kind)
