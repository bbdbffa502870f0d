"""Writes to shared weights on a GPU, where they are mapped read-only.

PyTorch has no hook for a write that does not slow down every read. So the usual writers, an
optimizer and load_state_dict(), get a copy first, and the fault of any other gets an explanation.
"""

import functools
import re
from collections.abc import Iterable, Mapping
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


def _is_any_on_a_gpu() -> bool:
    return any(each.device.type == "cuda" for each in _mapping.live())


def _give_copies(tensors: Iterable[Any]) -> None:
    copies: dict[object, Any] = {}  # so that ties are kept
    for tensor in tensors:
        if not _mapping.find(tensor):
            continue
        storage = tensor.untyped_storage()
        span = storage.data_ptr(), storage.nbytes()
        with torch.inference_mode(tensor.is_inference()):
            if span not in copies:
                copies[span] = storage.clone()
            view = tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride()
            tensor.data = _mapping.view(copies[span], *view)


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
    if kind := vars(torch).get("AcceleratorError"):  # since PyTorch 2.8
        _explain_faults(kind)
