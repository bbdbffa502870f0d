"""What it costs to get memory from the daemon, or through it from another process."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from statistics import median

from report import Report
from rig import CALLS, MIB, Allocator, Failed, Node, Setup, Worker, gpucache

_SEGMENT = 64 * MIB
_TRIES = 200
_NOBODY = 65534
_HOST = gpucache("gpucache", "host")
_ECHO = Allocator("the echo", "loop")


def _on_device(transport: str) -> Allocator:
    return gpucache(f"gpucache over {transport}", "attached", f"transport={transport}")


def _in_turns(setup: Setup, trials: dict[str, Callable[[], float]]) -> dict[str, float]:
    """In microseconds. Each trial gives a median, and the first round is a warm-up."""
    rounds = [
        {name: trial() for name, trial in trials.items()}
        for _ in range(setup.rounds + 1)
    ]
    return {name: median(each[name] for each in rounds[1:]) / 1000 for name in trials}


def _miss(worker: Worker) -> Callable[[], float]:
    return lambda: worker.time("miss", _TRIES, _SEGMENT)


def _hand_over(workers: Sequence[Worker], tries: int) -> Callable[[], float]:
    return lambda: median(
        one.time("take", _SEGMENT) for _ in range(tries // 2) for one in workers
    )


def _expect(node: Node, memory: str, counter: str, least: int) -> None:
    """A path that was not taken would look fast."""
    if (count := node.stats(memory)[counter]) < least:
        raise Failed(
            f"the daemon counts {count} {counter} on {memory}, and not {least}"
        )


def _time_paths(setup: Setup, processors: set[int] | None) -> dict[str, float]:
    with Node(setup, processors) as cached, Node(setup, processors) as tight:
        cached.start_daemon("warm_cache=on")
        tight.start_daemon(f"host.capacity={_SEGMENT}", f"cuda:0.capacity={_SEGMENT}")
        echo = cached.worker(_ECHO)
        trials = {
            "Bare round trip": lambda: echo.time("echo", _TRIES),
            "Miss, host": _miss(cached.opened(_HOST)),
            "Hand-over, host": _hand_over([tight.opened(_HOST) for _ in "ab"], _TRIES),
        }
        for transport in ("ipc", "vmm"):
            allocator = _on_device(transport)
            trials[f"Miss, {transport}"] = _miss(cached.opened(allocator))
            pair = [tight.opened(allocator) for _ in "ab"]
            trials[f"Hand-over, {transport}"] = _hand_over(pair, _TRIES)
        times = _in_turns(setup, trials)
        for memory in ("host", "cuda:0"):
            _expect(cached, memory, "cache_hits", setup.rounds * _TRIES)
            _expect(tight, memory, "reclaims", setup.rounds * _TRIES)
        return times


def paths(setup: Setup, _: Sequence[Allocator], report: Report) -> None:
    free = _time_paths(setup, None)
    # On one processor the time is the work done, with no waking of an idle one.
    pinned = {} if setup.on_gpu else _time_paths(setup, {max(os.sched_getaffinity(0))})
    place = " (GPU)" if setup.on_gpu else ""
    table = report.table(
        "paths on the GPU" if setup.on_gpu else "paths",
        f"The daemon's paths{place}, for a segment of 64 MiB that is mapped already",
        [
            "Path",
            "Microseconds",
            "Round trips",
            "On one processor",
            "Round trips there",
        ],
    )
    for name, time in free.items():
        trips = time / free["Bare round trip"]
        row = {"Microseconds": time, "Round trips": trips}
        if pinned:
            row["On one processor"] = pinned[name]
            row["Round trips there"] = pinned[name] / pinned["Bare round trip"]
        table.add(name, row)
        if name.startswith("Miss") or name == "Hand-over, host":
            goal = 3 if name.startswith("Miss") else 10
            report.at_most(f"{name} / a bare round trip{place}", trips, goal)


def users(setup: Setup, _: Sequence[Allocator], report: Report) -> None:
    if os.geteuid() != 0:
        print("\nThe hand-over between users is left out: it needs root.")
        return
    tries = 20
    with Node(setup) as node:
        # The stand-in has no device nodes to show.
        node.start_daemon(
            f"cuda:0.capacity={_SEGMENT}", "users=all", "check_access=off"
        )
        pair = [node.worker(_on_device("vmm")) for _ in "ab"]
        pair[1].ask("become", _NOBODY)
        for worker in pair:
            worker.ask("open")
        trial = _hand_over(pair, tries)
        trial()
        before = node.calls()
        time = _in_turns(setup, {"time": trial})["time"]
        calls: Counter[str] = node.calls() - before
    each = {call: count / (tries * (setup.rounds + 1)) for call, count in calls.items()}
    each.pop("lease")
    place = " (GPU)" if setup.on_gpu else ""
    report.table(
        "users on the GPU" if setup.on_gpu else "users",
        f"Hand-over between two users{place}: its time, and driver calls per segment",
        ["Segment", "Microseconds", *(call for call in CALLS if call in each)],
    ).add("64 MiB", {"Microseconds": time, **each})
    # To zero a segment the daemon maps it too.
    each["map"] = each.get("map", 0) - each.get("zero", 0)
    most = max(each.get(call, 0) for call in ("free", "allocate", "zero", "map"))
    report.at_most(
        f"Between users, most calls of one kind, with zeroing as one{place}", most, 1
    )


def crowd(setup: Setup, _: Sequence[Allocator], report: Report) -> None:
    processors = {max(os.sched_getaffinity(0))}
    with Node(setup, processors) as small, Node(setup, processors) as large:
        trials = {}
        for node, count in ((small, 10), (large, 1000)):
            node.start_daemon("host.capacity=8GiB")
            parent = node.worker(_HOST)
            parent.ask("crowd", count)
            node.callback(parent.finish)
            _expect(node, "host", "leases", count)
            trials[f"{count:,}"] = _miss(node.opened(_HOST))
        times = _in_turns(setup, trials)
    table = report.table(
        "crowd",
        "A miss on host beside idle clients, each with a live block, on one processor",
        ["Idle clients", "Microseconds"],
    )
    for name, time in times.items():
        table.add(name, {"Microseconds": time})
    report.at_most("Miss, 1,000 / 10 idle clients", times["1,000"] / times["10"], 1.2)
