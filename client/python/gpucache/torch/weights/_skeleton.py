"""A loaded model without its weights, from which another process makes it with no constructor.

For a small model, building the modules takes longer than all else. A skeleton is a pickle that may
name only the modules, activations and settings of PyTorch and transformers. Any other model has
none, and each process builds it with from_pretrained().
"""

import base64
import enum
import functools
import importlib
import io
import pickle
import re
from collections import OrderedDict, defaultdict
from collections.abc import Mapping
from typing import Any

import torch
import transformers

from gpucache.torch.weights import _stock

_ACTIVATIONS = ("torch._C._nn", "torch.nn.functional")
_CONVERSIONS = "transformers.core_model_loading"  # which save_pretrained() undoes
# Of the library kernels, for a rotary embedding.
_FUNCTION_WRAPPER = "_rebuild_kernel_func"
_OTHERS = {
    ("collections", "OrderedDict"): OrderedDict,
    ("collections", "defaultdict"): defaultdict,
    ("builtins", "list"): list,
    ("builtins", "set"): set,
    ("re", "_compile"): re.compile,
    ("torch", "Size"): torch.Size,
}


def _is_allowed(thing: object, module: str) -> bool:
    if not isinstance(thing, type):
        is_activation = getattr(thing, "__module__", None) in _ACTIVATIONS
        return is_activation or isinstance(thing, torch.dtype)
    settings = transformers.PretrainedConfig, transformers.GenerationConfig
    is_part = issubclass(thing, (torch.nn.Module, *settings)) or module == _CONVERSIONS
    return issubclass(thing, enum.Enum) or (is_part and _stock.is_stock(thing))


def _wrap_a_function(wrap: Any, module: str, name: str) -> Any:
    if not module.startswith("transformers.models."):
        raise pickle.UnpicklingError(f"{module}.{name} is no part of a model")
    return wrap(module, name)


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, tensors: Mapping[str, Any]) -> None:
        super().__init__(file)
        self._keys = {id(tensor): key for key, tensor in tensors.items()}

    def persistent_id(self, thing: Any) -> Any:
        if not isinstance(thing, torch.Tensor):
            return None
        if id(thing) not in self._keys:
            raise pickle.PicklingError("a tensor is neither a parameter nor a buffer")
        is_parameter = type(thing) is torch.nn.Parameter
        return self._keys[id(thing)], is_parameter, thing.requires_grad, vars(thing)


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, tensors: Mapping[str, Any]) -> None:
        super().__init__(file)
        self._tensors = tensors
        self._made: dict[str, Any] = {}

    def persistent_load(self, reference: Any) -> Any:
        key, is_parameter, requires_grad, attributes = reference
        if key not in self._made:
            tensor = self._tensors[key].detach()
            if is_parameter:
                tensor = torch.nn.Parameter(tensor, requires_grad)
            vars(tensor).update(attributes)
            self._made[key] = tensor
        return self._made[key]

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in _OTHERS:
            return _OTHERS[module, name]
        if module.partition(".")[0] in ("torch", "transformers", "kernels"):
            thing = vars(importlib.import_module(module)).get(name)
            if name == _FUNCTION_WRAPPER and thing:
                return functools.partial(_wrap_a_function, thing)
            is_replaced = isinstance(thing, type) and thing.__name__ != name
            if _is_allowed(thing, module) and not is_replaced:
                return thing
        raise pickle.UnpicklingError(f"{module}.{name} is no part of a model")


def _unpickle(text: str, tensors: Mapping[str, Any]) -> Any:
    return _Unpickler(io.BytesIO(base64.b64decode(text)), tensors).load()


def dump(result: object, tensors: Mapping[str, Any]) -> str | None:
    """`tensors` are all that the result may have."""
    file = io.BytesIO()
    try:
        _Pickler(file, tensors).dump(result)
        text = base64.b64encode(file.getvalue()).decode()
        _unpickle(text, tensors)
    except Exception:  # noqa: BLE001, an object may refuse in any way
        return None
    return text


def load(text: str, tensors: Mapping[str, Any], cls: type) -> Any:
    """Returns None if this process has replaced a class or a function."""
    try:
        model, loading_info = _unpickle(text, tensors)
    except pickle.UnpicklingError:
        return None
    if not _stock.is_unmodified(cls, model):
        return None
    base = transformers.PreTrainedModel
    parts = {type(each): each for each in model.modules() if isinstance(each, base)}
    for kind, part in parts.items():
        # It registers the class, without which output_hidden_states gives nothing.
        base.__init__(object.__new__(kind), part.config)
    return model, loading_info
