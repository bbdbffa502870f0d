"""What an allocation costs when the allocator has the memory already."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass

from report import Cell, Report
from rig import (
    MIB,
    Allocator,
    Failed,
    Node,
    OutOfTime,
    Setup,
    Worker,
    gpucache,
    trace_name,
)

ATTACHED = gpucache("attached", "attached", "daemon=off")
UNKNOWN = gpucache("unknown", "unknown", "daemon=off")
# The targets are set against these.
RIVALS = ("cub", "RMM", "PyTorch", "expandable")
HOT, THREADS = "One size in a loop", "The same on two threads"
_WARM_UPS = 3
_PAIRS = 30_000
# cudaMalloc is a thousand times slower than the rest.
_FEW_PAIRS = 200


@dataclass(frozen=True)
class Workload:
    name: str
    command: tuple[object, ...]
    lead: float | None = None  # the target: how many times as fast as the fastest rival


def _workloads(setup: Setup) -> list[Workload]:
    threads = min(4, len(os.sched_getaffinity(0)))
    return [
        Workload(HOT, ("hot", _PAIRS, 1, "own"), 5),
        Workload(THREADS, ("hot", _PAIRS, 2, "own")),
        Workload("The same on the default stream", ("hot", _PAIRS, 1, "default"), 5),
        Workload("Random sizes, 1,000 live", ("mix", _PAIRS, 1000, 16 * MIB), 5),
        Workload("Random sizes, 10,000 live", ("mix", _PAIRS, 10_000, MIB), 5),
        Workload(
            f"Events, {threads} threads of 4 streams", ("events", _PAIRS, threads)
        ),
        Workload("Mesh, 20,000 tiny blocks", ("mesh", _PAIRS, 20_000)),
        *(Workload(trace_name(path), ("trace", 1, path), 3.5) for path in setup.traces),
    ]


def _warm(worker: Worker, command: Sequence[object]) -> None:
    worker.ask(*command)
    for _ in range(1 if command[0] == "trace" else _WARM_UPS):
        worker.ask("run")


def _time_in_turns(
    setup: Setup, allocators: Sequence[Allocator], workload: Workload
) -> dict[str, float]:
    """Each round visits all the allocators, so that a drift in speed meets them all."""
    with Node(setup) as node:
        workers = {allocator.name: node.opened(allocator) for allocator in allocators}
        times: dict[str, list[float]] = {name: [] for name in workers}
        for worker in workers.values():
            _warm(worker, workload.command)
        # Two threads are at their best only when both cores are, which takes more tries.
        for _ in range(setup.rounds * (4 if workload.command[0] == "hot" else 1)):
            for name, worker in workers.items():
                # A second run finds the processor's caches warm. Nothing so slow needs one.
                times[name].append(worker.time("run"))
                if times[name][-1] < 1000:
                    times[name].append(worker.time("run"))
        return {name: min(each) for name, each in times.items()}


def _time_in_sequence(
    setup: Setup, allocators: Sequence[Allocator], workload: Workload, report: Report
) -> dict[str, float]:
    """A real GPU has no room for all their caches at once. Only the contexts are made together."""
    times = {}
    with Node(setup) as node:
        workers = {allocator.name: node.worker(allocator) for allocator in allocators}
        for worker in workers.values():
            worker.send("context")
        for worker in workers.values():
            worker.receive()
        for name, worker in workers.items():
            kind, pairs, *rest = workload.command
            try:
                worker.ask("open")
                _warm(
                    worker, (kind, _FEW_PAIRS if name == "cudaMalloc" else pairs, *rest)
                )
                times[name] = min(worker.time("run") for _ in range(setup.rounds))
            except OutOfTime:
                raise
            except Failed as error:
                report.fail(workload.name, error)
            worker.finish()
    return times


def _records_per_free(setup: Setup, workload: Workload) -> float:
    with Node(setup) as node:
        worker = node.opened(UNKNOWN)
        _warm(worker, workload.command)
        before = node.calls()["record"]
        _, operations = worker.ask("run")
        return (node.calls()["record"] - before) / (operations / 2)


def _judge(
    report: Report, place: str, workload: Workload, times: dict[str, float]
) -> Cell:
    rivals = [times[name] for name in RIVALS if name in times]
    if not rivals or "attached" not in times:
        return None
    lead = min(rivals) / times["attached"]
    present = ", ".join(name for name in RIVALS if name in times)
    against = "fastest peer" if len(rivals) == len(RIVALS) else f"only {present}"
    for kind, goal in ("attached", workload.lead), ("unknown", 1):
        if goal and kind in times:
            name = f"Hit, {against} / {kind}{place}: {workload.name}"
            report.at_least(name, min(rivals) / times[kind], goal)
    return lead


def hits(setup: Setup, peers: Sequence[Allocator], report: Report) -> None:
    names = ("cudaMallocAsync", "cudaMalloc") if setup.on_gpu else ("loop",)
    allocators = [ATTACHED, UNKNOWN, *peers, *(Allocator(name, name) for name in names)]
    place = " (GPU)" if setup.on_gpu else ""
    table = report.table(
        "hits on the GPU" if setup.on_gpu else "hits",
        f"Hits{place}: nanoseconds per allocation or free; with threads, over all their operations",
        ["Workload", *(one.name for one in allocators), "Lead", "Records per free"],
    )
    measured, records = {}, []
    for workload in _workloads(setup):
        row: dict[str, Cell] = {}
        if setup.on_gpu:
            chosen = allocators if workload.name == HOT else allocators[:-1]
            times = _time_in_sequence(setup, chosen, workload, report)
        else:
            times = _time_in_turns(setup, allocators, workload)
            row["Records per free"] = count = _records_per_free(setup, workload)
            records.append(round(count, 2))
        table.add(
            workload.name,
            {**times, **row, "Lead": _judge(report, place, workload, times)},
        )
        measured[workload.name] = times.get("attached")
        if (
            workload.name == THREADS
            and (one := measured[HOT])
            and (two := measured[THREADS])
        ):
            report.at_least(f"Throughput of two threads / one{place}", one / two, 1.8)
    if records:
        report.at_most("Event records per free, unknown stream", max(records), 1)


def count_instructions(
    setup: Setup, allocator: Allocator, command: Sequence[object]
) -> float:
    """Per operation of the last run, inside gpucache_malloc() and gpucache_free()."""
    if not shutil.which("valgrind"):
        raise Failed("valgrind is not installed")
    with Node(setup) as node:
        output = node.folder / "callgrind"
        callgrind = [
            "valgrind",
            "-q",
            "--tool=callgrind",
            f"--callgrind-out-file={output}",
        ]
        callgrind += [
            "--toggle-collect=gpucache_malloc",
            "--toggle-collect=gpucache_free",
        ]
        worker = node.worker(allocator, [*callgrind, "--zero-before=command_run"])
        worker.ask("open")
        _warm(worker, command)
        _, operations = worker.ask("run")
        worker.finish()
        total = re.search(r"^totals: (\d+)", output.read_text(), re.MULTILINE)
        if not total or total[1] == "0":
            raise Failed("callgrind counted nothing")
        return int(total[1]) / operations


def instructions(setup: Setup, _: Sequence[Allocator], report: Report) -> None:
    table = report.table(
        "instructions",
        "Instructions in the library per allocation or free, by callgrind",
        ["Workload", "attached", "unknown"],
        digits=0,
    )
    commands: dict[str, tuple[object, ...]] = {HOT: ("hot", 10_000, 1, "own")}
    for live in (1000, 10_000, 100_000):
        commands[f"Random sizes, {live:,} live"] = ("mix", max(live, _PAIRS), live, MIB)
    commands["Events"] = ("events", _PAIRS, 1)
    commands["Mesh"] = ("mesh", _PAIRS, 20_000)
    commands |= {trace_name(path): ("trace", 1, path) for path in setup.traces}
    attached = {}
    for name, command in commands.items():
        row = {
            one.name: count_instructions(setup, one, command)
            for one in (ATTACHED, UNKNOWN)
        }
        table.add(name, row)
        attached[name] = row["attached"]
    growth = (
        attached["Random sizes, 100,000 live"] / attached["Random sizes, 1,000 live"]
    )
    report.at_most("Instructions, 100,000 / 1,000 live blocks", growth, 1.5)
