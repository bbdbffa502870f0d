"""What the shim adds to the driver's calls, counted, cached and gated."""

import os
from collections.abc import Sequence
from statistics import median

from report import Report
from rig import MIB, Allocator, Failed, Node, Setup, Worker

# A row's step, how often it is taken, and its size. A round is shorter than a time slice.
_ROWS = {
    "cuStreamQuery": ("query", 20_000, 0),
    "cuLaunchKernel": ("launch", 20_000, 0),
    "Allocate and free 64 MiB": ("plain", 200, 64 * MIB),
    "Allocate and free 64 KiB": ("plain", 10_000, 64 << 10),
    "The same in stream order, 64 MiB": ("ordered", 10_000, 64 * MIB),
}
_FLAGS = {"Counted": "--memory=host", "Cached": "--preload", "Gated": "--swap"}


def _start(setup: Setup, node: Node) -> dict[str, Worker]:
    """The stand-in is found by the driver's name here, as the shim must come before it."""
    (node.folder / "libcuda.so.1").symlink_to(setup.build / "tests/bench/libstandin.so")
    path = f"{node.folder}:{os.environ.get('LD_LIBRARY_PATH', '')}".rstrip(":")
    plain = ["env", "-u", "LD_PRELOAD", f"LD_LIBRARY_PATH={path}"]
    run = [*plain, str(setup.build / "client/ctl/gpucachectl"), "run"]
    launchers = {"Alone": plain} | {name: [*run, flag] for name, flag in _FLAGS.items()}
    return {
        name: node.worker(Allocator(name, ""), launcher, "bench-shim")
        for name, launcher in launchers.items()
    }


def shim(setup: Setup, _: Sequence[Allocator], report: Report) -> None:
    table = report.table(
        "shim",
        "Under gpucachectl run, in nanoseconds, with a driver whose calls return at once",
        ["Call", "Alone", *_FLAGS, "Counted: requests for each"],
    )
    with Node(setup) as node:
        node.start_daemon()
        workers = _start(setup, node)
        for row, (step, count, size) in _ROWS.items():
            # This driver has nothing that --swap could copy.
            timed = {n: one for n, one in workers.items() if n != "Gated" or not size}
            for worker in timed.values():
                worker.ask(step, count, size)
            if size and not node.stats()["leases"]:
                raise Failed("the daemon has counted nothing")
            before = node.stats()["leases"]
            workers["Counted"].ask(step, count, size)
            requests = (node.stats()["leases"] - before) / count
            rounds = [
                {name: one.time(step, count, size) for name, one in timed.items()}
                for _ in range(setup.rounds)
            ]
            times = {name: median(each[name] for each in rounds) for name in timed}
            table.add(row, times | {"Counted: requests for each": requests})
            if size:
                goal = 1 if step == "plain" and size > MIB else 0.001
                report.at_most(f"{row}, counted: requests for each", requests, goal)
            else:
                added = times["Counted"] - times["Alone"]
                report.at_most(f"{row}: nanoseconds that the shim adds", added, 10)
                added = times["Gated"] - times["Alone"]
                report.at_most(f"{row}: the same with the gate", added, 10)
