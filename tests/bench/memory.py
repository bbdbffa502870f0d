"""How small a device a trace needs, and what a small one costs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

from report import Cell, Report
from rig import (
    MIB,
    Allocator,
    Failed,
    Full,
    Node,
    OutOfTime,
    Setup,
    Worker,
    gpucache,
    trace_name,
)

DEFAULT = gpucache("ipc", "attached")  # its column is named for its segments
VMM = gpucache("vmm", "attached", "transport=vmm")
PAGED = gpucache("paged", "attached", "policy=paged")
_OURS = (DEFAULT, PAGED)
TURNS = "All taking turns"
_TURN_COUNT = 6  # as in client/ctl/replay/turns.h
_DRIVER_CALLS = ("allocate", "free", "open", "close", "map", "unmap")
_SCALES = (0.37, 0.7, 1.6)
_PAGE_MIBS = (2, 4, 8, 16, 32)
_PERCENT_MAX = 400
_DESCRIPTORS_MAX = 1024
# In microseconds, from docs/internals/cuda-behavior.md: for a segment of 128 MiB, with its export
# under "open", and for a page of 64 MiB, with its creation under "map".
_PRICES = {
    "allocate": 135,
    "open": 108,
    "close": 49,
    "free": 200,
    "map": 140,
    "unmap": 67,
}


@dataclass(frozen=True)
class Job:
    """One trace, or several that take turns, each in its own process."""

    name: str
    traces: tuple[Path, ...]
    scale: float = 1


def jobs(setup: Setup, scale: float = 1) -> list[Job]:
    alone = [Job(trace_name(path), (path,), scale) for path in setup.traces]
    return [*alone, Job(TURNS, tuple(setup.traces), scale)]


@cache
def _peaks(setup: Setup, job: Job) -> tuple[int, int]:
    """The joint peak, and the sum of the traces' own."""
    with Node(setup) as node:
        return node.worker(Allocator("the reader", "loop")).ask(
            "peaks", job.scale, *job.traces
        )


def _is_ours(allocator: Allocator) -> bool:
    return "GPUCACHE_OPTIONS" in allocator.environment


@contextmanager
def _staged(
    setup: Setup, allocator: Allocator, job: Job, percent: int
) -> Iterator[tuple[Node, list[Worker]]]:
    """On a device of `percent` of the peak use: the daemon's capacity, or a peer's whole device."""
    capacity = _peaks(setup, job)[0] * percent // 100
    with Node(setup) as node:
        if _is_ours(allocator):
            node.start_daemon(f"cuda:0.capacity={capacity}")
        else:
            limit = {"STANDIN_BYTES": str(capacity)}
            allocator = replace(allocator, environment=allocator.environment | limit)
        workers = [node.opened(allocator) for _ in job.traces]
        for worker, path in zip(workers, job.traces, strict=True):
            worker.ask("trace", job.scale, path)
        yield node, workers


def _play(workers: Sequence[Worker]) -> tuple[int, int] | None:
    """One pass: its nanoseconds and operations, or None if it does not fit."""
    try:
        if len(workers) == 1:
            return workers[0].ask("run")
        parts = [
            one.ask("turn", turn + 1) for turn in range(_TURN_COUNT) for one in workers
        ]
    except Full:
        return None
    return sum(part[0] for part in parts), sum(part[1] for part in parts)


def fits(setup: Setup, allocator: Allocator, job: Job, percent: int) -> bool:
    with _staged(setup, allocator, job, percent) as (_, workers):
        # Turns leave blocks live, so they have only one pass.
        return all(_play(workers) for _ in range(3 if len(workers) == 1 else 1))


def _smallest(setup: Setup, allocator: Allocator, job: Job) -> float:
    """Upwards, since a job that fits one device may not fit a larger one."""
    for percent in chain(range(101, 130), range(130, _PERCENT_MAX, 5)):
        if fits(setup, allocator, job, percent):
            return percent / 100
    raise Failed(f"{job.name} does not run on {allocator.name}")


def fit(setup: Setup, peers: Sequence[Allocator], report: Report) -> None:
    allocators = [*_OURS, *peers]
    table = report.table(
        "fit",
        "The smallest device, over the peak use. Peers cannot share: theirs is the sum of five",
        ["Trace", *(allocator.name for allocator in allocators)],
        digits=2,
    )
    private = dict.fromkeys((peer.name for peer in peers), 0.0)
    for job in jobs(setup):
        peak = _peaks(setup, job)[0]
        row = {one.name: _smallest(setup, one, job) for one in _OURS}
        for name, ratio in row.items():
            goal = 1.03 if name == "paged" else 1.04 if job.name == TURNS else 1.06
            report.at_most(f"Smallest device, {name}: {job.name}", ratio, goal)
        for peer in peers:
            if job.name == TURNS:
                row[peer.name] = private[peer.name] / peak
            else:
                row[peer.name] = _smallest(setup, peer, job)
                private[peer.name] += row[peer.name] * peak
        table.add(job.name, row)


def rescaled(setup: Setup, _: Sequence[Allocator], report: Report) -> None:
    columns = {
        f"{one.name} x{scale}": (one, scale) for one in _OURS for scale in _SCALES
    }
    title = "The smallest device with all sizes scaled, as a check against fitting these traces"
    table = report.table("rescaled", title, ["Trace", *columns], digits=2)
    for job in jobs(setup):
        row = {
            column: _smallest(setup, allocator, replace(job, scale=scale))
            for column, (allocator, scale) in columns.items()
        }
        table.add(job.name, row)


@dataclass(frozen=True)
class _Pass:
    nanoseconds: float  # per operation
    calls: dict[str, float]  # per 1,000 operations

    @property
    def driver_calls(self) -> float:
        return sum(self.calls.get(call, 0) for call in _DRIVER_CALLS)


def _passes(node: Node, workers: Sequence[Worker], count: int) -> list[_Pass]:
    """Ends at the first that does not fit. Turns leave blocks live, so they have only one."""
    passes: list[_Pass] = []
    before: Counter[str] = Counter()
    while len(passes) < (count if len(workers) == 1 else 1) and (
        played := _play(workers)
    ):
        elapsed, operations = played
        after = node.calls()
        calls = {
            call: 1000 * (after[call] - before[call]) / operations for call in after
        }
        passes.append(_Pass(elapsed / operations, calls))
        before = after
    return passes


def calls(setup: Setup, peers: Sequence[Allocator], report: Report) -> None:
    allocators = [
        *_OURS,
        *(one for one in peers if one.name in ("PyTorch", "expandable")),
    ]
    table = report.table(
        "calls",
        "Driver calls per 1,000 operations, in the first pass and the tenth; - does not fit",
        [
            "Trace, device",
            *(f"{one.name} {n}" for one in allocators for n in ("1st", "10th")),
        ],
    )
    unsettled = 0
    for job in jobs(setup):
        for percent in (110, 125, 200):
            row: dict[str, Cell] = {}
            for allocator in _OURS if job.name == TURNS else allocators:
                with _staged(setup, allocator, job, percent) as (node, workers):
                    passes = _passes(node, workers, 10)
                for label, one in zip(("1st", "10th"), passes[::9], strict=False):
                    name = f"{allocator.name} {label}"
                    row[name] = one.driver_calls
                    row |= {
                        f"{name} {call}": count for call, count in one.calls.items()
                    }
            table.add(f"{job.name}, {percent / 100:.2f}", row)
            if percent == 110 and job.name != TURNS:
                unsettled += _judge_tenth_pass(job, row, report)
    report.at_most("Traces with driver calls in the tenth pass on 1.10", unsettled, 1)


def _judge_tenth_pass(job: Job, row: dict[str, Cell], report: Report) -> bool:
    """Returns whether it has any calls."""
    ours, theirs = row.get(f"{DEFAULT.name} 10th"), row.get("expandable 10th")
    if ours and isinstance(ours, float) and isinstance(theirs, float):
        report.at_most(f"Calls in the tenth pass on 1.10: {job.name}", ours, theirs)
    return ours != 0


def _driver_milliseconds(counts: Counter[str]) -> float:
    """Each page is created and mapped once; all else that is allocated is a segment."""
    segments = counts["allocate"] - counts["map"]
    priced = {**counts, "allocate": segments, "free": counts["close"] or counts["free"]}
    return sum(price * priced.get(call, 0) for call, price in _PRICES.items()) / 1000


def first(setup: Setup, peers: Sequence[Allocator], report: Report) -> None:
    allocators = [DEFAULT, *(one for one in peers if one.name == "PyTorch")]
    table = report.table(
        "first",
        "Milliseconds of driver calls in a first pass on 8 times the peak, at an H200's prices",
        ["Trace", *(one.name for one in allocators)],
    )
    sums = dict.fromkeys((one.name for one in allocators), 0.0)
    for job in jobs(setup)[:-1]:
        row: dict[str, Cell] = {}
        for one in allocators:
            with _staged(setup, one, job, 800) as (node, workers):
                if not _play(workers):
                    raise Failed(f"{job.name} does not run on {one.name}")
                row[one.name] = spent = _driver_milliseconds(node.calls())
                sums[one.name] += spent
        table.add(job.name, row)
    table.add("All", sums)
    if "PyTorch" in sums:
        ratio = sums[DEFAULT.name] / sums["PyTorch"]
        report.at_most("Driver time of a first pass, over PyTorch's", ratio, 3)


def _cold_block(setup: Setup, allocator: Allocator) -> tuple[int, int]:
    """The requests and driver calls for 1 GiB, of a memory in which that is no room."""
    with Node(setup) as node:
        node.start_daemon("cuda:0.capacity=2GiB")
        node.opened(allocator).ask("take", 1024 * MIB)
        counts = node.calls()
    if not counts["map"]:
        raise Failed(f"{allocator.name} gave no pages")
    # Each mapping also has its access set and its handle released.
    uncounted = 2 * counts["map"]
    return counts["lease"], uncounted + sum(counts[call] for call in _DRIVER_CALLS)


def _leased_over_live(setup: Setup, threads: int) -> float:
    with Node(setup) as node:
        node.start_daemon()
        node.opened(gpucache("threads", "unknown")).ask("hold", threads, MIB)
        return float(node.stats()["leased"] / (threads * MIB))


def _write_huge_trace(path: Path) -> None:
    """463 GiB in blocks too small for a large page; then the same in larger ones."""
    lines = ["Thread,Time,Action,Pointer,Size,Stream"]
    for size in (100 * MIB, 3000 * MIB):
        for action in ("allocate", "free"):
            lines += (
                f"1,00:00:00.000000,{action},{hex(256 * (i + 1))},{size},0"
                for i in range(463 * 1024 * MIB // size)
            )
    path.write_text("\n".join(lines) + "\n")


def _descriptors(setup: Setup, allocator: Allocator) -> int:
    """The daemon's, after a huge trace under a limit on them."""
    with TemporaryDirectory() as folder:
        job = Job("463 GiB", (Path(folder) / "huge.csv",))
        _write_huge_trace(job.traces[0])
        with _staged(setup, allocator, job, 103) as (node, workers):
            node.limit_descriptors(_DESCRIPTORS_MAX, workers)
            if not _play(workers):
                raise Failed(f"{job.name} does not run on {allocator.name}")
            return node.daemon_descriptors()


def extremes(setup: Setup, _: Sequence[Allocator], report: Report) -> None:
    table = report.table(
        "extremes", "Large blocks, many threads and a huge trace", ["Case", "Figure"]
    )

    def add(name: str, figure: float, goal: float) -> None:
        table.add(name, {"Figure": figure})
        report.at_most(name, figure, goal)

    for one in _OURS:
        requests, driver_calls = _cold_block(setup, one)
        add(f"Requests for a cold 1 GiB in pages, {one.name}", requests, 1)
        add(f"Driver calls for it, {one.name}", driver_calls, 100)
        add(
            f"The daemon's descriptors at 463 GiB, {one.name}",
            _descriptors(setup, one),
            _DESCRIPTORS_MAX,
        )
    add("Leased over live, 256 threads with 1 MiB", _leased_over_live(setup, 256), 3)


def pages(setup: Setup, _: Sequence[Allocator], report: Report) -> None:
    table = report.table(
        "pages",
        "Page sizes. Calls are per 1,000 operations, taking turns on 1.25 times the peak",
        [
            "page_size",
            "Worst trace",
            "Taking turns",
            "Descriptors",
            "allocate",
            "open",
            "map",
            "unmap",
        ],
        digits=2,
    )
    *alone, turns = jobs(setup)
    for mib in _PAGE_MIBS:
        allocator = gpucache("paged", "attached", "policy=paged", f"page_size={mib}MiB")
        row: dict[str, Cell] = {
            "Worst trace": max(_smallest(setup, allocator, job) for job in alone),
            "Taking turns": _smallest(setup, allocator, turns),
        }
        with _staged(setup, allocator, turns, 125) as (node, workers):
            for one in _passes(node, workers, 1):
                row |= {**one.calls, "Descriptors": node.daemon_descriptors()}
        table.add(f"{mib} MiB", row)


def replays(setup: Setup, _: Sequence[Allocator], report: Report) -> None:
    """For a real GPU, where the driver's calls take time."""
    table = report.table(
        "replays",
        "Replays (GPU): microseconds per operation, and the daemon's counts per 1,000 operations",
        [
            "Trace, device, transport",
            "1st pass",
            "2nd pass",
            "Leases",
            "then",
            "Made",
            "then ",
        ],
    )
    allocators = [DEFAULT, VMM, PAGED]
    # The smallest first, since the time may not be enough for all.
    for job in sorted(jobs(setup)[:-1], key=lambda job: _peaks(setup, job)):
        for percent in (110, 320):
            for allocator in allocators:
                name = f"{job.name}, {percent / 100:.2f}, {allocator.name}"
                try:
                    with _staged(setup, allocator, job, percent) as (node, workers):
                        workers[0].ask("take", 1)  # the daemon makes its context
                        passes = _passes(node, workers, 2)
                except OutOfTime:
                    raise
                except Failed as error:
                    report.fail(name, error)
                    continue
                row: dict[str, Cell] = {}
                for column, one in zip((1, 2), passes, strict=False):
                    cells = (
                        one.nanoseconds / 1000,
                        one.calls["lease"],
                        one.calls["allocate"],
                    )
                    row |= zip(table.columns[column::2], cells, strict=True)
                table.add(name, row)
