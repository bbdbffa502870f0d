"""The processes of one experiment: workers, and a daemon on a private socket."""

import array
import ctypes
import json
import os
import resource
import select
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

MIB = 1 << 20
# As in standin/standin.h and standin/runtime.c.
CALLS = ("allocate", "free", "open", "close", "map", "unmap", "zero", "record")
_ROWS, _ROW_WORDS = 1024, 16
_FOREIGN = ("GPUCACHE_", "PYTORCH_", "STANDIN_", "NOTIFY_SOCKET")


class Failed(Exception):
    """An experiment that gave no figure."""


class Full(Failed):
    """The allocator has run out of memory."""


class OutOfTime(Failed):
    """The part has used its share of --seconds."""


@dataclass(frozen=True)
class Allocator:
    name: str
    program: str  # a name in allocator.c, or the path of a peer
    environment: dict[str, str] = field(default_factory=dict)


def gpucache(name: str, program: str, *options: str) -> Allocator:
    """Without decay, so that a slow machine gives the same counts."""
    text = ",".join(("daemon=require", "idle_ms=never", *options))
    return Allocator(name, program, {"GPUCACHE_OPTIONS": text})


@dataclass(frozen=True)
class Setup:
    build: Path
    traces: Sequence[Path]
    on_gpu: bool
    rounds: int
    deadline: float  # on the monotonic clock

    def seconds_left(self) -> float:
        left = self.deadline - time.monotonic()
        if left <= 0:
            raise OutOfTime("its time is up")
        return min(left, 3600)


def trace_name(path: Path) -> str:
    return path.name.removesuffix(".xz").removesuffix(".csv")


class Worker:
    """A bench-worker; worker.c lists its commands."""

    def __init__(
        self, setup: Setup, name: str, process: "subprocess.Popen[bytes]"
    ) -> None:
        self._setup = setup
        self._name = name
        self.process = process

    def send(self, *words: object) -> None:
        assert self.process.stdin
        try:
            self.process.stdin.write("\t".join(map(str, words)).encode() + b"\n")
        except BrokenPipeError:
            pass  # receive() has its last words

    def read_line(self) -> str:
        assert self.process.stdout
        while not select.select(
            [self.process.stdout], [], [], self._setup.seconds_left()
        )[0]:
            pass
        line = self.process.stdout.readline().decode(errors="replace").strip()
        if not line:
            raise Failed(f"{self._name} ended with status {self.process.wait()}")
        return line

    def receive(self) -> tuple[int, int]:
        first, _, second = self.read_line().partition(" ")
        if not first.isdigit():
            raise (Full if first == "full" else Failed)(f"{self._name}: {second}")
        return int(first), int(second)

    def ask(self, *words: object) -> tuple[int, int]:
        self.send(*words)
        return self.receive()

    def time(self, *words: object) -> float:
        """Returns nanoseconds per operation."""
        elapsed, operations = self.ask(*words)
        return elapsed / operations

    def finish(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()
        self.process.wait()


class Node(ExitStack):
    """Ends its processes when the `with` block does."""

    def __init__(self, setup: Setup, processors: set[int] | None = None) -> None:
        super().__init__()
        setup.seconds_left()
        self._setup = setup
        self._processors = processors
        self._daemon: subprocess.Popen[bytes] | None = None
        # Not under TMPDIR, which may be too long for a socket's path.
        folder = tempfile.TemporaryDirectory(prefix="gpucache-bench.", dir="/tmp")
        self.folder = Path(self.enter_context(folder))
        self.folder.chmod(0o755)
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(_FOREIGN)
        }
        self.environment["GPUCACHE_SOCKET"] = str(self.folder / "socket")
        if not setup.on_gpu:
            (self.folder / "counts").write_bytes(bytes(8 * _ROWS * _ROW_WORDS))
            self.environment |= {
                "LD_PRELOAD": str(setup.build / "tests/bench/libstandin.so"),
                "STANDIN_COUNTS": str(self.folder / "counts"),
                "CUDA_VISIBLE_DEVICES": "",
            }

    def start(
        self, command: Sequence[object], environment: dict[str, str], errors: int | None
    ) -> "subprocess.Popen[bytes]":
        merged = self.environment | environment
        if "LD_PRELOAD" in environment:
            merged["LD_PRELOAD"] += " " + self.environment.get("LD_PRELOAD", "")
        own = os.sched_getaffinity(0)
        os.sched_setaffinity(0, self._processors or own)
        try:
            process = subprocess.Popen(
                [str(word) for word in command],
                bufsize=0,
                env=merged,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
            )
        finally:
            os.sched_setaffinity(0, own)
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def start_daemon(self, *settings: str) -> None:
        log = self.folder / "daemon.log"
        command = [self._setup.build / "daemon/gpucached", "--config=/dev/null"]
        command += [
            f"--set={one}"
            for one in ("idle_ms=never", "cache_idle_ms=never", *settings)
        ]
        with log.open("wb") as file:
            self._daemon = self.start(command, {}, file.fileno())
        while "listening" not in log.read_text(errors="replace"):
            if self._daemon.poll() is not None:
                raise Failed(
                    f"the daemon does not start: {log.read_text(errors='replace')}"
                )
            time.sleep(min(0.002, self._setup.seconds_left()))

    def worker(
        self,
        allocator: Allocator,
        under: Sequence[str] = (),
        file: str = "bench-worker",
        errors: int | None = None,
    ) -> Worker:
        program = self._setup.build / "tests/bench" / file
        process = self.start(
            [*under, program, allocator.program], allocator.environment, errors
        )
        return Worker(self._setup, allocator.name, process)

    def opened(self, allocator: Allocator) -> Worker:
        worker = self.worker(allocator)
        worker.ask("open")
        return worker

    def stats(self, memory: str = "cuda:0") -> dict[str, Any]:
        result = subprocess.run(
            [self._setup.build / "client/ctl/gpucachectl", "stats", "--json"],
            env=self.environment,
            capture_output=True,
            check=False,
        )
        if result.returncode != 0:
            raise Failed(result.stderr.decode(errors="replace").strip())
        for entry in json.loads(result.stdout)["memories"]:
            if entry["name"] == memory:
                return dict(entry)
        raise Failed(f"the daemon does not serve {memory}")

    def calls(self) -> Counter[str]:
        """So far, in all the processes. On a GPU there are only the daemon's own counts."""
        counts: dict[str, int] = {}
        if not self._setup.on_gpu:
            words = array.array("Q", (self.folder / "counts").read_bytes())
            counts = {
                call: sum(words[_ROW_WORDS + i :: _ROW_WORDS])
                for i, call in enumerate(CALLS)
            }
        if self._daemon:
            stats = self.stats()
            counts |= {"free": stats["driver_frees"], "lease": stats["leases"]}
            counts.setdefault("allocate", stats["driver_allocations"])
        return Counter(counts)

    def limit_descriptors(self, most: int, workers: Sequence[Worker]) -> None:
        assert self._daemon
        for process in (self._daemon, *(worker.process for worker in workers)):
            resource.prlimit(process.pid, resource.RLIMIT_NOFILE, (most, most))

    def daemon_seconds(self) -> float:
        """Of CPU time, in all its threads."""
        assert self._daemon
        clock = ctypes.c_int()
        ctypes.CDLL(None).clock_getcpuclockid(self._daemon.pid, ctypes.byref(clock))
        return time.clock_gettime(clock.value)

    def daemon_descriptors(self) -> int:
        assert self._daemon
        return len(os.listdir(f"/proc/{self._daemon.pid}/fd"))
