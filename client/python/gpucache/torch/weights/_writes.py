"""Writes to shared weights on a GPU, where they are mapped read-only.

PyTorch has no hook for a write that does not slow down every read. So its own writers get a copy
first, and the fault of any other gets an explanation.
"""

import functools
import re
from collections.abc import Mapping
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from gpucache.torch.weights import _copies, _mapping

_FAULT = re.compile("illegal memory access|cudaErrorIllegalAddress")
_ADVICE = (
    "gpucache: this process has shared weights on a GPU, which are read-only. If it wrote to "
    "them in place, that is the cause: call gpucache.torch.unshare() on the model or the tensor "
    "first. No other process is affected."
)


def _is_any_on_a_gpu() -> bool:
    return any(each.is_read_only for each in _mapping.live())


def unshare(weights: Any) -> None:
    if isinstance(weights, torch.nn.Module):
        _copies.give([*weights.parameters(), *weights.buffers()])
    elif isinstance(weights, Mapping):
        _copies.give(weights.values())
    elif isinstance(weights, torch.Tensor):
        _copies.give([weights])
    else:
        raise TypeError(
            "unshare() takes a tensor, a module or a state dict, "
            f"not a {type(weights).__name__}"
        )


@torch._disable_dynamo  # type: ignore[untyped-decorator]
def _before_a_step(optimizer: Any, *_: object) -> None:
    if _is_any_on_a_gpu():
        _copies.give(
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
        if not local_metadata.get("assign_to_params_buffers") and _is_any_on_a_gpu():
            # Its children's too, since a search for views costs as much for one as for all.
            _copies.give(
                tensor
                for find in (
                    torch.nn.Module.named_parameters,
                    torch.nn.Module.named_buffers,
                )
                for name, tensor in find(self, remove_duplicate=False)
                if prefix + name in state_dict
            )
        return usual(self, state_dict, prefix, local_metadata, *others, **named)

    torch.nn.Module._load_from_state_dict = load


def _copy_before_broadcasts() -> None:
    """With which DistributedDataParallel and FSDP make their ranks equal."""
    usual = torch.distributed._broadcast_coalesced

    @functools.wraps(usual)
    def broadcast(process_group: Any, tensors: Any, *others: Any, **named: Any) -> Any:
        if _is_any_on_a_gpu():
            _copies.give(tensors)
        return usual(process_group, tensors, *others, **named)

    torch.distributed._broadcast_coalesced = broadcast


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
    _copies.watch_captures()
    _copies.watch_exports()
    if torch.distributed.is_available():
        _copy_before_broadcasts()
    if kind := vars(torch).get("AcceleratorError"):  # since PyTorch 2.8
        _explain_faults(kind)
