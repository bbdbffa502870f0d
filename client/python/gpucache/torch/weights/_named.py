"""shared_state_dict(): weights that a function loads, under a name of the caller's."""

import contextlib
import functools
import inspect
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from gpucache.torch.weights import (
    FilePath,
    _files,
    _layout,
    _mapping,
    _notices,
    _record,
)

_SUFFIXES = (".bin", ".ckpt", ".npy", ".npz", ".pt", ".pth", ".safetensors")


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


def _values_in(load: object) -> list[object]:
    """What a function has at hand without running."""
    if isinstance(load, functools.partial):
        return [*load.args, *load.keywords.values()]
    if not inspect.isfunction(load):
        return []
    values = [*load.__code__.co_consts, *(load.__defaults__ or ())]
    with contextlib.suppress(ValueError):  # a variable that is not set yet
        variables = inspect.getclosurevars(load)
        values += [*variables.nonlocals.values(), *variables.globals.values()]
    return values


def _likely_contents(load: object) -> list[str]:
    """Samples of the files of weights that it names. This is a guess, and good for a warning."""
    found = set()
    for value in _values_in(load):
        if isinstance(value, str | Path) and value:
            with contextlib.suppress(OSError, ValueError):
                path = Path(value)
                paths = path.iterdir() if path.is_dir() else [path]
                weights = (each for each in paths if each.suffix in _SUFFIXES)
                found |= {_files.identify(each).samples for each in weights}
    return sorted(found)


def share(
    name: str,
    load: Callable[[], Mapping[str, Any]],
    device: object,
    options: str,
    files: FilePath | Iterable[FilePath] | None,
) -> dict[str, Any]:
    place = _record.resolve_device(device)
    contents = _likely_contents(load) if files is None else []

    def copy(writer: _record.Writer) -> None:
        state = load()
        _check(state, place if device is None else None)
        versions = getattr(state, "_metadata", None)
        writer.write(_layout.plan(state), versions=versions, contents=contents)

    def fill(writer: _record.Writer) -> None:
        copy(writer)
        _mapping.release_cache()

    if files is None:
        record = _record.acquire(name, place, options, fill)
    else:
        version = _files.Version(_files_in(files))
        record = version.acquire(name, name, place, options, fill, name)
    published = record.index.get("contents")
    if contents and published and not set(published) <= set(contents):
        _notices.say(
            f"{name!r} was published from other weights than the files that load() names now "
            "hold, and the old ones are used; pass files=, or use another name"
        )
    return record.state_dict()
