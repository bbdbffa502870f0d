"""shared_state_dict(): weights that a function loads, under a name of the caller's."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from gpucache.torch.weights import FilePath, _files, _layout, _record


def _check(state: object, only_from: Any) -> None:
    if not isinstance(state, Mapping):
        raise TypeError(
            f"load() must return a state_dict, not a {type(state).__name__}"
        )
    for key, value in state.items():
        if not isinstance(key, str):
            raise TypeError(f"the keys from load() must be strings, and {key!r} is not")
        if type(value) not in (torch.Tensor, torch.nn.Parameter):
            raise TypeError(
                f"{key!r} is a {type(value).__name__}; only plain tensors can be shared"
            )
        if not _layout.is_dense(value):
            raise TypeError(
                f"{key!r} is sparse, nested, quantized or on the meta device; "
                "only dense tensors with data can be shared"
            )
        if only_from is not None and value.device != only_from:
            raise ValueError(
                f"{key!r} is on {value.device}, and the default device is {only_from}; "
                "say with device= where the shared copy is to be"
            )


def _files_in(paths: FilePath | Iterable[FilePath]) -> Iterator[Path]:
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        if path.is_dir():
            yield from sorted(each for each in path.rglob("*") if each.is_file())
        else:
            yield path


def share(
    name: str,
    load: Callable[[], Mapping[str, Any]],
    device: object,
    options: str,
    files: FilePath | Iterable[FilePath] | None,
) -> dict[str, Any]:
    place = _record.resolve_device(device)

    def copy(writer: _record.Writer) -> None:
        state = load()
        _check(state, place if device is None else None)
        writer.write(_layout.plan(state), versions=getattr(state, "_metadata", None))

    def fill(writer: _record.Writer) -> None:
        copy(writer)
        _record.release_cache()

    if files is None:
        return _record.acquire(name, place, options, fill).state_dict()
    version = _files.Version(_files_in(files))
    return version.acquire(name, name, place, options, fill, name).state_dict()
