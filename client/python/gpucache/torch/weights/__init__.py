"""One copy of a model's weights for all processes. Importing this does not import PyTorch."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor

FilePath = str | os.PathLike[str]


def _require(caller: str, *modules: str) -> None:
    missing = [
        each
        for each in modules
        if not (sys.modules.get(each) or importlib.util.find_spec(each))
    ]
    if missing:
        raise ModuleNotFoundError(
            f"{caller}() needs {' and '.join(missing)}; "
            "run: pip install 'gpucache-client[models]'",
            name=missing[0],
        )


def shared_safetensors(
    path: FilePath, device: object = None, *, dtype: object = None, options: str = ""
) -> dict[str, Tensor]:
    """Returns the tensors of a safetensors file, or of a folder or an index of shards.

    The first process streams them into a named buffer on `device`, and all get tensors on that
    memory. Changed files get a new buffer, and one that nobody uses goes when memory is short.

    `dtype` converts the floating-point tensors of 16 bits or more. `options` are a Buffer's.
    Before writing to the tensors on a GPU, see unshare().
    """
    _require("shared_safetensors", "torch", "safetensors")
    from gpucache.torch.weights import _safetensors

    return _safetensors.share(path, device, dtype, options)


def shared_pretrained(
    cls: Any,
    name: FilePath,
    device: object = None,
    *,
    options: str = "",
    **arguments: Any,
) -> Any:
    """Returns `cls.from_pretrained(name, **arguments).to(device)`, on shared weights.

    `cls` is a model class of transformers or an Auto class, and `name` a repository on the hub or
    a folder. Changed files, another revision or other arguments get a new buffer, and one that
    nobody uses goes when memory is short. What cannot be shared is loaded privately, and a line in
    the log "gpucache" says so. Newly initialized parameters are private too.

    `options` are a Buffer's. Before writing to the weights on a GPU, see unshare().
    """
    _require(
        "shared_pretrained", "torch", "safetensors", "huggingface_hub", "transformers"
    )
    from gpucache.torch.weights import _pretrained

    return _pretrained.share(cls, os.fspath(name), device, options, arguments)


def shared_state_dict(
    name: str,
    load: Callable[[], Mapping[str, Tensor]],
    device: object = None,
    options: str = "",
    *,
    files: FilePath | Iterable[FilePath] | None = None,
) -> dict[str, Tensor]:
    """Returns the tensors that are published under `name`, calling `load` if nobody has yet.

    One process loads while the others wait; if it fails or dies, the next takes over. All get
    tensors on the same memory, and tied keys get one tensor.

    `files` are the files or folders that `load` reads. With them, changed files get a new buffer,
    and one that nobody uses goes when memory is short. Without them only the name identifies the
    weights, which stay published until gpucache.remove_buffer().

    `device` is where the shared copy is, wherever `load` puts its own. Without it, that is the
    default device, and `load` must use it too. `options` are a Buffer's, such as "ttl_ms=1h".
    Before writing to the tensors on a GPU, see unshare().
    """
    _require("shared_state_dict", "torch")
    from gpucache.torch.weights import _named

    return _named.share(name, load, device, options, files)


def unshare(weights: Any) -> Any:
    """Gives a tensor, or those of a module or a state dict, memory of their own, and returns it.

    Shared memory on a GPU is read-only, so a write in place needs this first. An optimizer's step,
    load_state_dict(), share_memory() and DistributedDataParallel do it by themselves. Their views
    move with them. Call it before a forward pass, a graph capture or an export, or all that was
    shared with them is copied. On the CPU any write is private already, and this does nothing.
    """
    from gpucache.torch.weights import _writes

    _writes.unshare(weights)
    return weights
