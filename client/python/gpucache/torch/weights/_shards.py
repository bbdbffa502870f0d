"""Finds the safetensors files that a path stands for, and says what is wrong with one."""

import json
import re
import zipfile
from pathlib import Path
from typing import Any

import safetensors

_INDEX = ".safetensors.index.json"
_NUMBERED = re.compile(r"(.*-)(\d+)(-of-(\d+).*)")
_PICKLES = (".bin", ".pt", ".pth", ".ckpt")
_AGAIN = "download or save it again"
_FOR_PICKLES = (
    "use shared_pretrained(), or shared_state_dict() with torch.load() and files="
)


def read_index(path: Path) -> dict[str, str]:
    """Returns the name of each key's file."""
    try:
        names = json.loads(path.read_bytes())["weight_map"]
        if names and all(isinstance(each, str) for each in names.values()):
            return dict(names)
    except (ValueError, LookupError, TypeError, AttributeError):
        pass
    raise ValueError(f'{path} is no index of shards with a "weight_map"; {_AGAIN}')


def require(shard: Path) -> Path:
    if not shard.exists():
        raise FileNotFoundError(f"the shard {shard} is missing; {_AGAIN}")
    return shard


def _index_in(folder: Path) -> Path | None:
    if (usual := folder / f"model{_INDEX}").exists():
        return usual
    indexes = sorted(folder.glob(f"[!.]*{_INDEX}"))
    if len(indexes) > 1:
        names = ", ".join(each.name for each in indexes)
        raise ValueError(
            f"{folder} has several indexes ({names}); give the path of one"
        )
    return indexes[0] if indexes else None


def _all_in(folder: Path) -> list[Path]:
    shards = sorted(folder.glob("[!.]*.safetensors"))
    if not shards:
        has_pickles = any(each.suffix in _PICKLES for each in folder.iterdir())
        fix = f"for its pickled weights {_FOR_PICKLES}"
        raise FileNotFoundError(
            f"{folder} has no *.safetensors file; "
            + (fix if has_pickles else "give the folder that has, or a file")
        )
    numbered = filter(None, (_NUMBERED.fullmatch(each.name) for each in shards))
    for start, width, end, count in {(m[1], len(m[2]), m[3], m[4]) for m in numbered}:
        first = 0 if (folder / f"{start}{0:0{width}}{end}").exists() else 1
        for number in range(first, first + int(count)):
            require(folder / f"{start}{number:0{width}}{end}")
    return shards


def find(path: Path) -> tuple[list[Path], Path | None]:
    """Returns the shards, and their index if they have one."""
    if not path.exists():
        raise FileNotFoundError(
            f"{path} does not exist; give a safetensors file or a folder of them. "
            "For a model on the hub, use shared_pretrained()"
        )
    if not path.is_dir():
        index = path if path.suffix == ".json" else None
    elif (index := _index_in(path)) is None:
        return _all_in(path), None
    elif (whole := path / index.name.removesuffix(".index.json")).exists():
        return [whole], None  # as from_pretrained() chooses
    if index is None:
        return [path], None
    names = sorted(set(read_index(index).values()))
    return [require(index.parent / name) for name in names], index


def _start_of(path: Path) -> bytes:
    """Raises if it shows that the file has weights in no format."""
    with path.open("rb") as file:
        start = file.read(64)
    if not start:
        raise ValueError(f"{path} is empty; {_AGAIN}") from None
    if start.startswith(b"version https://git-lfs"):
        fault = "is a Git LFS pointer, not the weights; run `git lfs pull`"
        raise ValueError(f"{path} {fault}") from None
    return start


def _fault_of(path: Path, error: Exception) -> str:
    start = _start_of(path)
    if re.search("Dtype not understood|unknown variant", str(error)):
        return f"has a type that safetensors or PyTorch lacks ({error}); upgrade them"
    if start[8:9] == b"{":
        return f"is truncated or damaged ({error}); {_AGAIN}"
    if start.startswith((b"PK\3\4", b"\x80")):
        return f"is a pickle or an archive, not a safetensors file; {_FOR_PICKLES}"
    return f"is not a safetensors file, or is truncated ({error}); {_AGAIN}"


def describe(path: Path) -> dict[str, Any]:
    """Returns meta tensors in the order of their bytes, which the library has checked."""
    try:
        # The tensors are in a mapping of the file, of which nothing is read.
        with safetensors.safe_open(path, "pt") as file:
            return {key: file.get_tensor(key).to("meta") for key in file.offset_keys()}
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} {_fault_of(path, error)}") from None


def check(path: Path) -> None:
    """Raises if it is a file of weights that is plainly broken."""
    if path.suffix == ".safetensors":
        describe(path)
    elif path.match("pytorch_model*.bin"):
        start = _start_of(path)
        if not (start.startswith(b"\x80") or zipfile.is_zipfile(path)):
            raise ValueError(f"{path} is truncated, or no file of PyTorch's; {_AGAIN}")
