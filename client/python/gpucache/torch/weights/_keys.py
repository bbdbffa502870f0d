"""What decides a pretrained model besides its files, in terms that every process has alike."""

import contextlib
import dataclasses
import enum
import inspect
import os
from collections.abc import Mapping
from typing import Any

import torch
import transformers

from gpucache.torch.weights._checkpoint import Unshareable
from gpucache.torch.weights._stock import is_stock

# These say how to get the files, or what to return.
_OF_NO_EFFECT = {
    "cache_dir",
    "force_download",
    "local_files_only",
    "low_cpu_mem_usage",
    "output_loading_info",
    "proxies",
    "revision",
    "token",
    "tqdm_class",
}
# These change the model, and never its weights.
_OF_BEHAVIOR = {
    "attn_implementation",
    "generation_config",
    "output_attentions",
    "output_hidden_states",
    "return_dict",
    "use_cache",
}


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, torch.dtype | torch.device | enum.Enum):
        return str(value).removeprefix("torch.")
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, Mapping):  # in order, which a key_mapping goes by
        return [_plain(each) for each in value.items()]
    is_settings = is_stock(type(value)) and hasattr(value, "to_dict")
    if is_settings or dataclasses.is_dataclass(type(value)):
        return [type(value).__qualname__, _plain(vars(value))]
    if isinstance(value, transformers.PretrainedConfig):
        return [_code_of(type(value)), _plain(vars(value))]
    raise Unshareable(f"an argument of type {type(value).__name__} cannot be compared")


def _code_of(cls: type) -> list[str]:
    """An edited class may load other weights, which need a buffer of their own."""
    texts = [cls.__qualname__]
    for base in cls.__mro__:
        if base.__module__ not in ("abc", "builtins", "typing") and not is_stock(base):
            with contextlib.suppress(OSError, TypeError):  # typed at a prompt
                texts.append(inspect.getsource(base))
    return texts


def of_weights(cls: type, commit: str | None, arguments: dict[str, Any]) -> list[Any]:
    chosen = {
        name: _plain(value)
        for name, value in arguments.items()
        if name not in _OF_NO_EFFECT | _OF_BEHAVIOR
    }
    older = chosen.pop("torch_dtype", None)
    chosen["dtype"] = chosen.get("dtype") or older
    libraries = str(torch.__version__), transformers.__version__
    return [_code_of(cls), commit, chosen, _plain(torch.get_default_dtype()), libraries]


def of_behavior(arguments: dict[str, Any]) -> dict[str, Any]:
    return {k: _plain(v) for k, v in arguments.items() if k in _OF_BEHAVIOR}
