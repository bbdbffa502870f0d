"""Checks gpucache.torch with the whole of PyTorch, on a real GPU that nothing else uses.

    GPUCACHE_BUILD_DIR=BUILD PYTHONPATH=client/python python3 tests/torch/gpu_check.py [CASE...]

It starts its own daemons on private sockets, and needs about 20 GiB of GPU memory. Cases that can
share processes, and so contexts, do. With --list it names the cases. On the simulator, which does
no arithmetic, it is only a rehearsal: no results are compared.
"""

import contextlib
import faulthandler
import functools
import importlib.util
import json
import math
import os
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import textwrap
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gpu_features
import gpu_weights  # noqa: F401, it adds to FEATURES
from gpu_features import FEATURES, GIB

LIMIT_S = int(os.environ.get("GPU_CHECK_LIMIT_S", "90"))  # for each answer
IS_SIMULATED = "CUDASIM_DIR" in os.environ
ANSWER = "answer: "
PROCESSES = min(len(os.sched_getaffinity(0)), 14)


class Sandbox:
    """A case's folder and processes. If the case fails, all that they wrote is shown."""

    def __init__(self, scratch, name):
        self.folder = scratch / name
        self.folder.mkdir()
        self.processes = []
        self.workers = {}  # by allocator, for the cases that share them
        self.environment = {
            **os.environ,
            "GPUCACHE_SOCKET": str(self.folder / "socket"),
            "GPUCACHE_OPTIONS": os.environ.get("GPUCACHE_OPTIONS", "")
            + ",daemon=require",
            "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(scratch)),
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


def request(worker, words):
    print(words, file=worker.stdin, flush=True)


def answer_of(worker):
    lines = []
    while line := worker.stdout.readline():
        if line.startswith(ANSWER):
            return json.loads(line.removeprefix(ANSWER))
        lines.append(line)
    raise AssertionError(f"{worker.args[-1]} ended with {worker.wait()}: {lines[-9:]}")


def ask(worker, words):
    request(worker, words)
    return answer_of(worker)


def are_equal(ours, native, tolerance=0):
    if IS_SIMULATED:
        return True
    if not tolerance:
        # In lists, JSON's one NaN equals itself. A result that has it proves nothing.
        return ours == native and "NaN" not in json.dumps(ours)
    pairs = zip(ours, native, strict=True)
    return all(math.isclose(a, b, rel_tol=tolerance) for a, b in pairs)


def check_feature(sandbox, name, is_last):
    """It uses the daemon and the workers that an earlier case has left in the sandbox."""
    feature, workers = FEATURES[name], sandbox.workers
    if not workers:
        sandbox.environment |= feature.environment
        sandbox.start_daemon(feature.capacity)
    allocators = ["gpucache", "native"] if feature.compared else ["gpucache"]
    for allocator in allocators:
        if allocator not in workers:
            workers[allocator] = sandbox.start_worker("features", allocator)
        request(workers[allocator], name)
    results = [answer_of(workers[allocator]) for allocator in allocators]
    ours, native = results[0], results[-1]
    assert are_equal(ours, native, feature.tolerance), (
        f"gpucache gave {ours}\nnative gave {native}"
    )
    for allocator, worker in workers.items() if is_last else ():
        worker.communicate(timeout=LIMIT_S + 5)
        assert worker.returncode == 0, f"{allocator} ended with {worker.returncode}"
    complaints = [
        line for line in sandbox.logs().splitlines() if line.startswith("gpucache:")
    ]
    assert not complaints, "the library complained"
    return f"losses {ours}" if name == "training" and not IS_SIMULATED else ""


def take_turns(sandbox):
    """Two jobs train in turn where there is room for one and a half of them."""
    sandbox.start_daemon()
    native, ours = (
        [sandbox.start_worker("trainer", allocator) for _ in range(2)]
        for allocator in ("native", "gpucache")
    )

    def tell(jobs, words):
        with ThreadPoolExecutor() as executor:
            list(
                executor.map(
                    lambda seed: ask(jobs[seed], words.format(seed % 2)),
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
    assert are_equal(first, expected[0]) and "out of memory" in second, (
        f"native gave {first}, {second}"
    )
    tell(native, "empty_cache")

    found = losses(ours, 3)
    assert all(isinstance(turn, list) for turn in found), found
    assert are_equal(found, expected), f"gpucache gave {found}\nnative gave {expected}"
    if IS_SIMULATED:
        return ""
    return (
        f"two jobs that cache {cache / GIB:.1f} GiB each, in {room / GIB:.1f} GiB: the native "
        f"allocator runs out; under gpucache all {2 * len(found)} losses equal those with room"
    )


def speed(sandbox):
    """The median of 9 rounds, in which the allocators alternate. It asserts no time."""
    sandbox.start_daemon()
    jobs = [
        sandbox.start_worker("trainer", allocator)
        for allocator in ("gpucache", "native")
    ]
    for job in jobs:
        ask(job, "reset 0")
    figures = []
    for label, words in (
        ("a training step", "time_step"),
        ("torch.empty", "time_empty"),
    ):
        rounds = [[ask(job, words) for job in jobs] for _ in range(9)]
        ours, native = (
            1e6 * statistics.median(times) for times in zip(*rounds, strict=True)
        )
        figures.append(f"{label} {ours:.2f} us, native {native:.2f} us")
    return "" if IS_SIMULATED else "; ".join(figures)


JOBS = {"take_turns": take_turns, "speed": speed}  # which need the whole GPU


def report(verdict, name, note):
    print(f"{verdict} {name}: {note}\n", end="", flush=True)


def check(scratch, names):
    """Runs cases in turn in one sandbox, and after a failure in a new one. Counts the failures."""
    sandbox, failures = None, 0
    for name in names:
        sandbox, start = sandbox or Sandbox(scratch, name), time.monotonic()
        try:
            if name in JOBS:
                note = JOBS[name](sandbox)
            else:
                note = check_feature(sandbox, name, is_last=name == names[-1])
            report("PASS", name, f"{time.monotonic() - start:.0f} s {note}".rstrip())
        except Exception:  # noqa: BLE001
            details = f"{traceback.format_exc(limit=-1)}{sandbox.logs()}"
            report("FAIL", name, f"\n{textwrap.indent(details, '  ')}")
            sandbox.close()
            sandbox, failures = None, failures + 1
    if sandbox:
        sandbox.close()
    return failures


def work(role, allocator):
    """Answers each line of input."""
    faulthandler.enable()
    faulthandler.dump_traceback_later(LIMIT_S, exit=True)
    ours = allocator == "gpucache"
    if role == "trainer":
        import gpu_trainer

        answer = gpu_trainer.start(ours)
    else:
        answer = functools.partial(gpu_features.run, ours=ours)
    faulthandler.cancel_dump_traceback_later()
    for line in sys.stdin:
        faulthandler.dump_traceback_later(LIMIT_S, exit=True)
        print(f"\n{ANSWER}{json.dumps(answer(*line.split()))}", flush=True)
        faulthandler.cancel_dump_traceback_later()


def main(names):
    known = [*FEATURES, *JOBS]
    if names == ["--list"]:
        return print(*known, sep="\n")
    if set(names) - set(known) or "GPUCACHE_BUILD_DIR" not in os.environ:
        sys.exit(f"{__doc__}\nCases: {' '.join(known)}")
    start, shared, apart, alone = time.monotonic(), [], [], []
    for name in dict.fromkeys(names or known):
        if name in JOBS or FEATURES[name].alone:
            alone.append(name)
        elif not importlib.util.find_spec(FEATURES[name].needs):
            report("SKIP", name, f"it needs {FEATURES[name].needs}")
        elif IS_SIMULATED and FEATURES[name].computes:
            report("SKIP", name, "the simulator does no arithmetic")
        else:
            (shared if FEATURES[name].shares_processes else apart).append(name)
    with tempfile.TemporaryDirectory(prefix="gpucache-torch.") as folder:
        run = functools.partial(check, Path(folder))
        # The first cases all find the adapter missing, and one of them compiles it.
        with ThreadPoolExecutor(max(2 * PROCESSES // 3, 1)) as executor:
            failures = sum(executor.map(run, [shared, *([name] for name in apart)]))
        failures += sum(run([name]) for name in alone)
    count = len(shared + apart + alone)
    print(f"{count - failures} of {count} passed in {time.monotonic() - start:.0f} s")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(
        work(*sys.argv[2:]) if sys.argv[1:2] == ["--worker"] else main(sys.argv[1:])
    )
