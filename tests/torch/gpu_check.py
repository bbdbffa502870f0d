"""Checks gpucache.torch with the whole of PyTorch, on a real GPU that nothing else uses.

    GPUCACHE_BUILD_DIR=BUILD PYTHONPATH=client/python python3 tests/torch/gpu_check.py [CASE...]

It starts its own daemons on private sockets, and needs about 20 GiB of GPU memory.
"""

import contextlib
import faulthandler
import json
import math
import os
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gpu_features
from gpu_features import FEATURES, GIB

LIMIT_S = int(os.environ.get("GPU_CHECK_LIMIT_S", "90"))  # for each process
PROCESSES = min(len(os.sched_getaffinity(0)), 14)


class Sandbox:
    """A case's folder and processes. If the case fails, all that they wrote is shown."""

    def __init__(self, scratch, name):
        self.folder = scratch / name
        self.folder.mkdir()
        self.processes = []
        self.environment = {
            **os.environ,
            "GPUCACHE_SOCKET": str(self.folder / "socket"),
            "GPUCACHE_OPTIONS": os.environ.get("GPUCACHE_OPTIONS", "")
            + ",daemon=require",
            "XDG_CACHE_HOME": str(scratch),
            "TORCHINDUCTOR_CACHE_DIR": str(self.folder / "inductor"),
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
            "TRITON_CACHE_DIR": str(self.folder / "triton"),
            "OMP_NUM_THREADS": "1",
        }

    def start(self, name, *command):
        with open(self.folder / f"{len(self.processes)}-{name}.log", "w") as log:
            process = subprocess.Popen(
                command,
                env=self.environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                start_new_session=True,
            )
        self.processes.append(process)
        return process

    def start_daemon(self, capacity=""):
        program = Path(os.environ["GPUCACHE_BUILD_DIR"]) / "daemon" / "gpucached"
        settings = ["--set", f"cuda:0.capacity={capacity}"] if capacity else []
        daemon = self.start("daemon", program, "--config", os.devnull, *settings)
        while daemon.poll() is None:
            with socket.socket(socket.AF_UNIX) as probe:
                try:
                    return probe.connect(self.environment["GPUCACHE_SOCKET"])
                except OSError:
                    time.sleep(0.05)
        raise AssertionError("the daemon did not start")

    def start_worker(self, role, allocator):
        return self.start(
            allocator, sys.executable, __file__, "--worker", role, allocator
        )

    def close(self):
        for process in reversed(self.processes):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def logs(self):
        texts = {
            path.name: path.read_text(errors="replace")
            for path in self.folder.glob("*.log")
        }
        return "".join(
            f"-- {name}\n{text[-4000:]}" for name, text in sorted(texts.items()) if text
        )


def result_of(worker):
    lines = worker.communicate(timeout=LIMIT_S + 5)[0].splitlines()
    assert worker.returncode == 0, (
        f"{worker.args[-1]} ended with {worker.returncode}: {lines[-9:]}"
    )
    return json.loads(lines[-1])


def ask(worker, request):
    print(request, file=worker.stdin, flush=True)
    line = worker.stdout.readline()
    assert line, f"{worker.args[-1]} ended with {worker.wait()} at: {request}"
    return json.loads(line)


def check_feature(sandbox, name):
    feature = FEATURES[name]
    sandbox.environment |= feature.environment
    sandbox.start_daemon(feature.capacity)
    allocators = ["gpucache", "native"] if feature.compared else ["gpucache"]
    workers = [sandbox.start_worker(name, allocator) for allocator in allocators]
    results = [result_of(worker) for worker in workers]
    ours, native = results[0], results[-1]
    if feature.tolerance:
        pairs = zip(ours, native, strict=True)
        is_same = all(math.isclose(a, b, rel_tol=feature.tolerance) for a, b in pairs)
    else:
        is_same = ours == native
    assert is_same, f"gpucache gave {ours}\nnative gave {native}"
    complaints = [
        line for line in sandbox.logs().splitlines() if line.startswith("gpucache:")
    ]
    assert not complaints, "the library complained"
    return ""


def take_turns(sandbox, name):
    """Two jobs train in turn where there is room for one and a half of them."""
    sandbox.start_daemon()
    native, ours = (
        [sandbox.start_worker("trainer", allocator) for _ in range(2)]
        for allocator in ("native", "gpucache")
    )

    def tell(jobs, request):
        with ThreadPoolExecutor() as executor:
            list(
                executor.map(
                    lambda seed: ask(jobs[seed], request.format(seed % 2)),
                    range(len(jobs)),
                )
            )

    def losses(jobs, rounds):
        return [ask(job, "turn") for _ in range(rounds) for job in jobs]

    tell(native + ours, "reset {}")
    expected = losses(native, 3)
    assert all(isinstance(turn, list) for turn in expected), expected
    cache = ask(native[0], "peak_reserved")
    tell(native, "reset {}")
    tell(native, "empty_cache")

    room = 3 * cache // 2
    ask(native[0], f"leave_free {room}")
    first, second = losses(native, 1)
    assert first == expected[0] and "out of memory" in second, (
        f"native gave {first}, {second}"
    )
    tell(native, "empty_cache")

    found = losses(ours, 3)
    assert found == expected, f"gpucache gave {found}\nnative gave {expected}"
    return (
        f"two jobs that cache {cache / GIB:.1f} GiB each, in {room / GIB:.1f} GiB: the native "
        f"allocator runs out; under gpucache all {2 * len(found)} losses equal those with room"
    )


def speed(sandbox, name):
    """The median of 9 rounds, in which the allocators alternate. It asserts no time."""
    sandbox.start_daemon()
    jobs = [
        sandbox.start_worker("trainer", allocator)
        for allocator in ("gpucache", "native")
    ]
    for job in jobs:
        ask(job, "reset 0")
    figures = []
    for label, request in (
        ("a training step", "time_step"),
        ("torch.empty", "time_empty"),
    ):
        rounds = [[ask(job, request) for job in jobs] for _ in range(9)]
        ours, native = (
            1e6 * statistics.median(times) for times in zip(*rounds, strict=True)
        )
        figures.append(f"{label} {ours:.2f} us, native {native:.2f} us")
    return "; ".join(figures)


ALONE = {"speed": speed, "take_turns": take_turns}


def check(scratch, name):
    sandbox, start = Sandbox(scratch, name), time.monotonic()
    try:
        is_passed, note = True, ALONE.get(name, check_feature)(sandbox, name)
    except Exception:  # noqa: BLE001
        is_passed, note = False, f"\n{traceback.format_exc(limit=-1)}{sandbox.logs()}"
    finally:
        sandbox.close()
    verdict = "PASS" if is_passed else "FAIL"
    print(
        f"{verdict} {name} ({time.monotonic() - start:.0f} s) {note}\n",
        end="",
        flush=True,
    )
    return is_passed


def work(role, allocator):
    faulthandler.enable()
    faulthandler.dump_traceback_later(LIMIT_S, exit=True)
    if role == "trainer":
        import gpu_trainer

        gpu_trainer.serve(allocator == "gpucache")
    else:
        print(json.dumps(gpu_features.run(role, allocator == "gpucache")), flush=True)


def main(names):
    known = [*FEATURES, *ALONE]
    if set(names) - set(known) or "GPUCACHE_BUILD_DIR" not in os.environ:
        sys.exit(f"{__doc__}\nCases: {' '.join(known)}")
    names, start = (
        [name for name in known if name in names or not names],
        time.monotonic(),
    )
    with tempfile.TemporaryDirectory(prefix="gpucache-torch.") as folder:
        scratch = Path(folder)
        # The first cases all find the shim missing, and one of them compiles it.
        with ThreadPoolExecutor(max(2 * PROCESSES // 3, 1)) as executor:
            together = [name for name in names if name not in ALONE]
            passed = list(executor.map(lambda name: check(scratch, name), together))
        passed += [check(scratch, name) for name in names if name in ALONE]
    print(f"{sum(passed)} of {len(passed)} passed in {time.monotonic() - start:.0f} s")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(
        work(*sys.argv[2:]) if sys.argv[1:2] == ["--worker"] else main(sys.argv[1:])
    )
