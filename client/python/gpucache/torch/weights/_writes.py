"""Writes to shared weights on a GPU, where they are mapped read-only.

PyTorch has no hook for a write that does not slow down every read. So its own writers get a copy
first, and the fault of any other gets an explanation.
"""

import functools
import re
from collections.abc import Callable, Iterable, Mapping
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


def _tensors_of(weights: Any) -> Iterable[Any]:
    if isinstance(weights, torch.nn.Module):
        return [*weights.parameters(), *weights.buffers()]
    if isinstance(weights, Mapping):
        return weights.values()
    if isinstance(weights, torch.Tensor):
        return [weights]
    raise TypeError(
        "unshare() takes a tensor, a module or a state dict, "
        f"not a {type(weights).__name__}"
    )


def unshare(weights: Any) -> None:
    _copies.give(_tensors_of(weights))


_give_untraced = torch._disable_dynamo(_copies.give)


def _give(*tensors: Any) -> None:
    _give_untraced(tensors)


# torch.compile() calls it while it traces, which it does anew for other parameters. This is
# torch.compiler.assume_constant_result(), without the seconds that its imports take.
vars(_give)["_dynamo_marked_constant"] = True


def _before_a_step(optimizer: Any, *_: object) -> None:
    if torch.compiler.is_compiling() or _is_any_on_a_gpu():
        written = [
            each
            for group in optimizer.param_groups
            for each in group["params"]
            if each.is_cuda and (each.requires_grad or each.grad is not None)
        ]
        _give(*written)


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
            may_rename = bool(self._load_state_dict_pre_hooks)
            # Its children's too, since a search for views costs as much for one as for all.
            _copies.give(
                tensor
                for find in (
                    torch.nn.Module.named_parameters,
                    torch.nn.Module.named_buffers,
                )
                for name, tensor in find(self, remove_duplicate=False)
                if prefix + name in state_dict or (may_rename and "." not in name)
            )
        return usual(self, state_dict, prefix, local_metadata, *others, **named)

    torch.nn.Module._load_from_state_dict = load


def _copy_before(owner: Any, name: str, written: Callable[..., Iterable[Any]]) -> None:
    """`written` takes the arguments of the owner's function."""
    usual = getattr(owner, name)

    @functools.wraps(usual)
    def call(*arguments: Any, **named: Any) -> Any:
        if _is_any_on_a_gpu():
            _copies.give(written(*arguments, **named))
        return usual(*arguments, **named)

    setattr(owner, name, call)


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
    # A program calls these so that its workers can write to the same memory.
    _copy_before(torch.nn.Module, "share_memory", _tensors_of)
    _copy_before(torch.Tensor, "share_memory_", _tensors_of)
    if torch.distributed.is_available():
        # With this, DistributedDataParallel and FSDP make their ranks equal.
        _copy_before(
            torch.distributed,
            "_broadcast_coalesced",
            lambda process_group, tensors, *_, **__: tensors,
        )
    if kind := vars(torch).get("AcceleratorError"):  # since PyTorch 2.8
        _explain_faults(kind)
