"""Whether a model's code is that of PyTorch and transformers, which their versions stand for.

Only then may one process trust what another has built. Programs often replace a method or a
function of transformers, as to scale a rotary embedding.
"""

import os
import sys
from collections.abc import Iterator
from types import FunctionType
from typing import Any

import transformers

_LIBRARIES = ("torch", "transformers")
# The libraries import functions and decorators from these.
_HELPERS = ("huggingface_hub", "kernels", "safetensors", "typing_extensions")
_AUTHORS = {"gpucache", *_LIBRARIES, *_HELPERS, *sys.stdlib_module_names}


def is_stock(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in _LIBRARIES


def _functions_of(owner: object) -> Iterator[FunctionType]:
    for value in list(vars(owner).values()):
        for each in list(value.values()) if type(value) is dict else [value]:
            if type(each) in (classmethod, staticmethod):
                each = each.__func__
            if type(each) is FunctionType:
                yield each


def is_unmodified(cls: type, model: Any) -> bool:
    """Whether all classes are stock, and they and their files have no function from elsewhere."""
    kinds = {cls, *map(type, model.modules())}
    bases = {base for kind in kinds for base in kind.__mro__}
    homes = {base.__module__ for base in bases}
    files = [sys.modules[k] for k in homes if k.startswith("transformers.models.")]
    return all(map(is_stock, kinds)) and all(
        # Unlike __module__, which functools.wraps() copies.
        function.__globals__.get("__name__", "").partition(".")[0] in _AUTHORS
        for owner in (*bases, *files)
        for function in _functions_of(owner)
    )


def surroundings(cls: type) -> list[object]:
    """What from_pretrained() may go by, besides its arguments."""
    patching = sys.modules.get("transformers.monkey_patching")
    patches = sorted(patching.get_patch_mapping()) if patching else []
    registered = [
        repr(getattr(mapping, "_extra_content", None))
        for mapping in (
            transformers.CONFIG_MAPPING,
            getattr(cls, "_model_mapping", None),
        )
    ]
    kernels = os.environ.get("USE_HUB_KERNELS")
    return [sys.prefix, transformers.__file__, patches, registered, kernels]
