"""Gives shared weights on a GPU memory of their own, so that all who read them see a write.

Tensors move to a copy, and their views with them. A CUDA graph, another library or a view that
Python does not list cannot follow, so for those the whole buffer is copied, and keeps its address.
"""

import functools
import gc
import itertools
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch

from gpucache.torch.weights import _mapping, _notices

_CAPTURE_WAIT_S = 30
_IN_A_CAPTURE = (
    "shared weights cannot be copied for writing during a graph capture; "
    "call gpucache.torch.unshare() on them before it"
)

# The tensors on each storage. Both go by PyTorch's own object, which several of Python's may have.
_Groups = dict[int, dict[int, Any]]

_capturing: "weakref.WeakSet[Any]" = weakref.WeakSet()


def _storage_of(group: dict[int, Any]) -> Any:
    return next(iter(group.values())).untyped_storage()


def _has_other_views(group: dict[int, Any]) -> bool:
    storage = _storage_of(group)  # which is a user too
    return bool(torch._C._storage_Use_Count(storage._cdata) > len(group) + 1)


def _add_other_views(groups: _Groups) -> None:
    """PyTorch counts a storage's tensors, but does not list them."""
    if not any(map(_has_other_views, groups.values())):
        return
    for each in gc.get_objects():
        if issubclass(type(each), torch.Tensor) and each.is_cuda:
            for tensor in each, each._base:
                if tensor is not None and torch._C._has_storage(tensor):
                    group = groups.get(torch._C._storage_address(tensor), {})
                    group[tensor._cdata] = tensor


def _same_view_of(storage: Any, tensor: Any) -> Any:
    with torch.inference_mode(tensor.is_inference()):
        place = tensor.storage_offset(), tensor.shape, tensor.stride()
        view = _mapping.view(storage, tensor.dtype, *place)
    torch._C._set_conj(view, tensor.is_conj())
    torch._C._set_neg(view, tensor.is_neg())
    return view


def _move(group: dict[int, Any], stream: Any) -> None:
    # The program knows nothing of the copy, so it takes it to be the load's stream's, and done.
    with torch.cuda.stream(stream):
        copy = _storage_of(group).clone()
    stream.synchronize()
    views = [_same_view_of(copy, tensor) for tensor in group.values()]
    # A loop in C, so that Ctrl-C cannot part the views.
    list(map(setattr, group.values(), itertools.repeat("data"), views))


def _copy_in_place(mapping: _mapping.Mapping, reason: str) -> None:
    if not _mapping.copying.wait_for(lambda: not _capturing, _CAPTURE_WAIT_S):
        raise RuntimeError(_IN_A_CAPTURE)
    if mapping.is_read_only:  # or another thread was first
        _notices.say(
            f"all of {mapping.buffer.info.name!r} is copied for a write, since {reason}; to copy "
            "only what is written, call gpucache.torch.unshare() on that beforehand"
        )
        mapping.copy_in_place()


def _why_they_cannot_move(mapping: _mapping.Mapping, groups: _Groups) -> str | None:
    """If they can, this has added their views to the groups."""
    if mapping.graphs:
        return "a CUDA graph may read it"
    if any(
        _storage_of(each).data_ptr() in mapping.exported for each in groups.values()
    ):
        return "another library has its address"
    _add_other_views(groups)
    if any(map(_has_other_views, groups.values())):
        return "a view of it is out of reach, as in a graph of autograd or after gc.freeze()"
    return None


def give(tensors: Iterable[Any]) -> None:
    """Leaves alone those that can be written already."""
    shared: dict[_mapping.Mapping, _Groups] = {}
    with _mapping.copying, torch._C.DisableTorchFunctionSubclass():
        for tensor in tensors:
            mapping = isinstance(tensor, torch.Tensor) and _mapping.find(tensor)
            if mapping and mapping.is_read_only:
                groups = shared.setdefault(mapping, {})
                group = groups.setdefault(torch._C._storage_address(tensor), {})
                group[tensor._cdata] = tensor
        if shared and torch.cuda.is_current_stream_capturing():
            raise RuntimeError(_IN_A_CAPTURE)
        for mapping, groups in shared.items():
            if reason := _why_they_cannot_move(mapping, groups):
                _copy_in_place(mapping, reason)
            else:
                for group in groups.values():
                    _move(group, mapping.stream)


def _noting_exports(usual: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(usual)
    def export(data: Any, *others: Any, **named: Any) -> Any:
        with _mapping.copying:  # or it could move in between
            result = usual(data, *others, **named)
            if mapping := _mapping.find(data):
                mapping.exported.add(data.untyped_storage().data_ptr())
            return result

    return export


def watch_exports() -> None:
    """By DLPack and the CUDA array interface."""
    for module, name in (
        (torch._C, "_to_dlpack"),
        (torch._C, "_to_dlpack_versioned"),
        (torch, "to_dlpack"),
        (torch.utils.dlpack, "to_dlpack"),
    ):
        if usual := getattr(module, name, None):
            setattr(module, name, _noting_exports(usual))
    describe = torch.Tensor.__cuda_array_interface__.fget
    torch.Tensor.__cuda_array_interface__ = property(_noting_exports(describe))


def watch_captures() -> None:
    kind = torch.cuda.CUDAGraph
    usual_begin, usual_end = kind.capture_begin, kind.capture_end

    @functools.wraps(usual_begin)
    def begin(graph: Any, *others: Any, **named: Any) -> None:
        with _mapping.copying:
            usual_begin(graph, *others, **named)
            _capturing.add(graph)
            for each in _mapping.live():
                each.graphs.add(graph)

    @functools.wraps(usual_end)
    def end(graph: Any) -> None:
        try:
            usual_end(graph)
        finally:
            with _mapping.copying:
                _capturing.discard(graph)
                _mapping.copying.notify_all()

    kind.capture_begin, kind.capture_end = begin, end
