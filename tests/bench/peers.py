"""Finds the other allocators, and compiles an adapter for each."""

import importlib.util
import os
import shutil
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rig import Allocator

_SOURCES = Path(__file__).resolve().parent / "peers"
_COMPILER = os.environ.get("CXX", "c++")
_TORCH = "torch==2.11.0"
_RMM = ("librmm=22.06.01", "spdlog=1.10.0", "thrust=1.16.0", "cub=1.16.0")


def _toolkit() -> Path:
    nvcc = shutil.which("nvcc")
    usual = Path(nvcc).resolve().parent.parent if nvcc else Path("/usr/local/cuda")
    return Path(os.environ.get("CUDA_HOME", usual))


def _torch_folder(folder: Path) -> Path | None:
    spec = importlib.util.find_spec("torch")
    installed = [Path(spec.origin).parent] if spec and spec.origin else []
    places = [*installed, folder / "wheel/torch"]
    return next((one for one in places if (one / "lib/libc10_cuda.so").exists()), None)


def _rmm_headers(folder: Path) -> Path | None:
    places = [folder / "rmm/include"]
    return next((one for one in places if (one / "rmm").is_dir()), None)


def fetch(folder: Path) -> None:
    """Installs the missing peers in `folder`. RMM is all headers."""
    if not _torch_folder(folder):
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
        subprocess.run([*pip, f"--target={folder / 'wheel'}", _TORCH], check=True)
    if not _rmm_headers(folder):
        create = ["micromamba", "create", "-qy", "--no-deps", "-c", "conda-forge"]
        subprocess.run([*create, "-p", str(folder / "rmm"), *_RMM], check=True)


def _flags(name: str, folder: Path) -> list[str] | None:
    if name == "cub":
        return ["-isystem", str(_toolkit() / "include/cccl")]
    if name == "rmm" and (headers := _rmm_headers(folder)):
        return ["-isystem", str(headers), "-DSPDLOG_ACTIVE_LEVEL=SPDLOG_LEVEL_OFF"]
    if name == "torch" and (torch := _torch_folder(folder)):
        libraries = [f"-L{torch}/lib", f"-Wl,-rpath,{torch}/lib", "-lc10_cuda", "-lc10"]
        return ["-std=c++20", "-isystem", str(torch / "include"), *libraries]
    return None


def adapter(name: str, folder: Path) -> Path | None:
    """Compiles it unless it is there already. It takes its CUDA runtime from the worker."""
    source = _SOURCES / f"{name}.cpp"
    text = source.read_bytes() + (_SOURCES.parent / "allocator.h").read_bytes()
    target = folder / f"{name}-{zlib.crc32(text):08x}.so"
    if target.exists():
        return target
    flags = _flags(name, folder)
    if flags is None or not shutil.which(_COMPILER):
        print(
            f"Leaving out {name}, which is not installed; see --fetch.", file=sys.stderr
        )
        return None
    folder.mkdir(parents=True, exist_ok=True)
    command = [
        _COMPILER,
        "-std=c++17",
        "-O3",
        "-DNDEBUG",
        "-shared",
        "-fPIC",
        "-Wl,-Bsymbolic",
    ]
    command += [
        "-fno-semantic-interposition",
        "-fvisibility-inlines-hidden",
        str(source),
    ]
    command += ["-o", str(target), *flags, "-idirafter", str(_toolkit() / "include")]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(f"Leaving out {name}, which does not compile:", file=sys.stderr)
        print(result.stderr[:2000], file=sys.stderr)
        return None
    return target


def _own_library() -> dict[str, str]:
    """A bundle brings a C++ library that may be older than this machine's compiler."""
    if not shutil.which(_COMPILER):
        return {}
    path = subprocess.check_output(
        [_COMPILER, "-print-file-name=libstdc++.so"], text=True
    )
    return {"LD_PRELOAD": path.strip()}


def find(folder: Path) -> list[Allocator]:
    with ThreadPoolExecutor() as threads:
        cub, rmm, torch = threads.map(
            lambda name: adapter(name, folder), ("cub", "rmm", "torch")
        )
    library = _own_library()
    expandable = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
    candidates = [
        ("cub", cub, {}),
        ("RMM", rmm, library),
        ("PyTorch", torch, library),
        ("expandable", torch, library | expandable),
    ]
    return [
        Allocator(name, str(path), extra) for name, path, extra in candidates if path
    ]
