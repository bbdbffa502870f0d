"""The programs of tests/swap, on a GPU that is too small for any two of them."""

import dataclasses
import json
import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rig import Failed, Node, Setup, Worker

IDLE_MS = 100
# A way of using CUDA, and the argument of its step `start`.
_DRIVER_KINDS = {"Driver API": 0, "Own VMM": 1, "Stream-ordered": 2}


class Tenant(Worker):
    def tell(self, step: str, argument: int = 0) -> None:
        self.send(f"{step} {argument}")

    def answer(self) -> int:
        return int(self.read_line())

    def do(self, step: str, argument: int = 0) -> int:
        self.tell(step, argument)
        return self.answer()

    def load(self, mib: int) -> None:
        if result := self.do("load", mib):
            raise Failed(f"an allocation has failed with CUDA's error {result}")


def torch_python() -> str | None:
    """TORCH_PYTHON, or the Python on the path if that has PyTorch."""
    python = os.environ.get("TORCH_PYTHON") or shutil.which("python3")
    code = "import importlib.util as u; exit(not u.find_spec('torch'))"
    has_torch = python and subprocess.call([python, "-c", code]) == 0
    return python if has_torch else None


def names(with_torch: bool) -> list[str]:
    first = "PyTorch with a graph" if with_torch else "Stream-ordered"
    return [first, "Static runtime", "Driver API", "Own VMM"]


class Gpu(Node):
    """Simulated at that size, or a real one of which the daemon hands out that much."""

    def __init__(self, setup: Setup, mib: int) -> None:
        super().__init__(dataclasses.replace(setup, on_gpu=True))
        self.setup, self.mib = setup, mib
        self.load_mib = mib * 7 // 10 // 2 * 2
        if not setup.on_gpu:
            simulator = setup.build / "tests/cudasim/lib"
            self.environment |= {
                "CUDASIM_DIR": str(self.folder / "gpus"),
                "CUDASIM_DEVICES": str(mib),
                "CUDASIM_STRICT": "0",
                "LD_LIBRARY_PATH": str(simulator),
                "LD_PRELOAD": str(simulator / "libnoblas.so"),
            }

    def share(self, *settings: str) -> None:
        self.start_daemon(
            f"cuda:0.capacity={self.mib}MiB",
            "headroom=0",
            f"sleep_idle_ms={IDLE_MS}",
            *settings,
        )

    def _command(self, name: str) -> Sequence[object]:
        folder = self.setup.build / "tests/swap"
        if name in _DRIVER_KINDS:
            return [folder / "tenant-driver"]
        if name == "Static runtime":
            return [
                folder / ("tenant-static" if self.setup.on_gpu else "tenant-simulated")
            ]
        return [torch_python(), Path(__file__).parents[1] / "swap/on_torch.py"]

    def tenant(self, name: str, swaps: bool = True) -> Tenant:
        run = [self.setup.build / "client/ctl/gpucachectl", "run", "--swap", "--"]
        command = [*(run if swaps else []), *self._command(name)]
        tenant = Tenant(self.setup, name, self.start(command, {}, None))
        tenant.do("start", _DRIVER_KINDS.get(name, 0))
        return tenant

    def figures(self, tenant: Tenant) -> tuple[dict[str, Any], dict[str, Any]]:
        """The GPU's and the tenant's, at one moment."""
        command = [self.setup.build / "client/ctl/gpucachectl", "stats", "--json"]
        stats = json.loads(subprocess.check_output(command, env=self.environment))
        return (
            next(one for one in stats["memories"] if one["name"] == "cuda:0"),
            next(one for one in stats["clients"] if one["pid"] == tenant.process.pid),
        )

    def check_conduct(self) -> None:
        violations = self.folder / "gpus/violations"
        if violations.exists() and (text := violations.read_text()):
            raise Failed(f"CUDA was misused: {text}")
