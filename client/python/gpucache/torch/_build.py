"""Compiles the adapter against the installed PyTorch, once, into the user's cache folder.

The allocator interface's C++ ABI changes with each release, so no one binary could serve.
"""

import contextlib
import fcntl
import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gpucache import _paths

OLDEST = (2, 9)
NEWEST = (2, 16)

_SOURCES = Path(__file__).resolve().parent / "adapter"


@dataclass(frozen=True)
class Torch:
    """An installed PyTorch."""

    folder: Path  # has include/ and lib/
    version: str
    cuda: str

    @property
    def release(self) -> tuple[int, int]:
        match = re.match(r"(\d+)\.(\d+)", self.version)
        return (int(match[1]), int(match[2])) if match else (0, 0)


def _check_release(torch: Torch) -> None:
    if not OLDEST <= torch.release <= NEWEST:
        fix = (
            "PyTorch"
            if torch.release < OLDEST
            else "gpucache-client, or use an older PyTorch"
        )
        raise RuntimeError(
            f"gpucache supports PyTorch {OLDEST[0]}.{OLDEST[1]} to {NEWEST[0]}.{NEWEST[1]}, "
            f"and this is {torch.version}; upgrade {fix}"
        )


def _compiler() -> list[str]:
    chosen = shlex.split(os.environ.get("CXX", ""))
    for command in [chosen] if chosen else [["c++"], ["g++"], ["clang++"]]:
        if shutil.which(command[0]):
            return command
    problem = (
        f'CXX names "{chosen[0]}", which was not found' if chosen else "none is on PATH"
    )
    raise RuntimeError(
        f"gpucache needs a C++ compiler once for each version of PyTorch, and {problem}; "
        "install g++ or set CXX"
    )


def _cuda_headers(torch: Torch) -> Path:
    """Prefers those of the wheels that PyTorch depends on, then a toolkit of its major version."""
    major = int(torch.cuda.split(".")[0])
    wheels = torch.folder.parent / "nvidia"
    roots = [wheels / f"cu{major}", wheels / "cuda_runtime"]
    roots += [
        Path(os.environ[name])
        for name in ("CUDA_HOME", "CUDA_PATH")
        if name in os.environ
    ]
    if nvcc := shutil.which("nvcc"):
        roots.append(Path(nvcc).resolve().parent.parent)
    if conda := os.environ.get("CONDA_PREFIX"):
        roots += sorted(Path(conda).glob("targets/*"))
    for root in [*roots, Path("/usr/local/cuda"), Path("/usr")]:
        with contextlib.suppress(OSError):
            header = (root / "include" / "cuda_runtime_api.h").read_bytes()
            found = re.search(rb"#define\s+CUDART_VERSION\s+(\d+)", header)
            if found and int(found[1]) // 1000 == major:
                return root / "include"
    raise RuntimeError(
        f"gpucache needs the headers of CUDA {major}, as PyTorch {torch.version} uses it, and "
        "found none; set CUDA_HOME to such a toolkit"
    )


def compile_flags(torch: Torch) -> list[str]:
    """Returns what a source file needs to use c10 and gpucache."""
    major, minor = torch.release
    cuda = _cuda_headers(torch)
    # These come before the compiler's own folders, which may have another CUDA's headers.
    folders = [torch.folder / "include"]
    if cuda != Path("/usr/include"):  # naming that one breaks libstdc++'s #include_next
        folders.append(cuda)
    if not (cuda / "crt").exists():
        folders.append(_SOURCES / "fallback")
    return [
        "-std=c++20" if torch.release >= (2, 12) else "-std=c++17",
        f"-DGPUCACHE_TORCH_VERSION={100 * major + minor}",
        f"-I{_paths.include_dir()}",
        *(f"-isystem{folder}" for folder in folders),
    ]


def link_flags(torch: Torch) -> list[str]:
    libraries = ["-lc10_cuda", "-lc10", str(_paths.library()), "-pthread"]
    return [f"-L{torch.folder / 'lib'}", *libraries]


def _compile(torch: Torch, target: Path) -> None:
    # Renamed into place, so that nobody loads half of it.
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        output = Path(scratch) / target.name
        command = [
            *_compiler(),
            "-O2",
            "-DNDEBUG",
            "-shared",
            "-fPIC",
            "-fvisibility=hidden",
        ]
        command += [str(_SOURCES / "adapter.cpp"), "-o", str(output)]
        command += compile_flags(torch) + link_flags(torch)
        result = subprocess.run(
            command, capture_output=True, text=True, errors="replace", check=False
        )
        if result.returncode != 0:
            raise RuntimeError(
                f"gpucache could not compile its allocator for PyTorch {torch.version}; "
                f"CXX chooses another compiler\n{shlex.join(command)}\n{result.stderr[:4000]}"
            )
        output.replace(target)


def _file_name(torch: Torch) -> str:
    """Names all that the binary depends on: nodes that differ may share one home folder."""
    facts = (torch.cuda, platform.machine(), os.confstr("CS_GNU_LIBC_VERSION"))
    digest = hashlib.sha256(repr(facts).encode())
    sources = sorted(path for path in _SOURCES.rglob("*") if path.is_file())
    interface = torch.folder / "include" / "c10" / "cuda" / "CUDACachingAllocator.h"
    for path in [
        *sources,
        Path(__file__),
        _paths.include_dir() / "gpucache.h",
        interface,
    ]:
        digest.update(path.read_bytes())
    version = re.sub(r"[^\w.+]", "_", torch.version)
    return f"torch-{version}-{digest.hexdigest()[:16]}.so"


def _cache_folder() -> Path:
    chosen = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (chosen if chosen.is_absolute() else Path.home() / ".cache") / "gpucache"


@contextlib.contextmanager
def _turn(path: Path) -> Iterator[None]:
    """Spares the others a compilation. Where files cannot be locked, each does its own."""
    with path.open("a") as lock:
        with contextlib.suppress(OSError):
            fcntl.lockf(lock, fcntl.LOCK_EX)
        yield


def adapter(torch: Torch) -> Path:
    """Returns the path of the compiled adapter."""
    _check_release(torch)
    target = _cache_folder() / _file_name(torch)
    if target.exists():
        return target
    try:
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _turn(target.with_suffix(".lock")):
            if not target.exists():
                _compile(torch, target)
    except OSError as error:
        raise RuntimeError(
            f"gpucache cannot build its PyTorch allocator in {target.parent}: {error}; "
            "set XDG_CACHE_HOME to a folder that you can write to"
        ) from error
    return target
