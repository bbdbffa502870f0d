"""What a long queue costs the daemon, and how soon it ends a deadlock."""

import os
import subprocess
import time
from collections.abc import Callable, Sequence
from statistics import median

from report import Report
from rig import MIB, Allocator, Failed, Node, Setup, Worker, gpucache

_FEW, _MANY, _RANKS = 50, 500, 40
_SECONDS = 0.25
_HOLDER = gpucache("holders", "host")
_WAITER = gpucache("waiters", "host", "wait_ms=1h")


def _await_waiters(setup: Setup, node: Node, count: int) -> None:
    while node.stats("host")["waiters"] < count:
        time.sleep(min(0.05, setup.seconds_left()))


def _job(setup: Setup, *flags: str) -> list[str]:
    ctl = str(setup.build / "client/ctl/gpucachectl")
    return [ctl, "run", "--memory=host", *flags, "--"]


# Each fills a node of 16 GiB, of which 8 are taken, with so many holders and waiters.


def _for_memory(_: Setup, node: Node, count: int) -> None:
    node.worker(_HOLDER).ask("crowd", count)
    node.worker(_WAITER).ask("queue", count, 9000)


def _beside_idle(_: Setup, node: Node, count: int) -> None:
    node.worker(_HOLDER).ask("crowd", count, 4)
    node.worker(_WAITER).ask("queue", count, 9000)


def _under_limit(setup: Setup, node: Node, count: int) -> None:
    job = node.worker(_WAITER, _job(setup, "--limit=2GiB"))
    job.ask("crowd", count)
    job.ask("queue", count, 2000)


def _behind_reservation(setup: Setup, node: Node, count: int) -> None:
    node.worker(_HOLDER, _job(setup, "--reserve=4GiB")).ask("open")
    node.worker(_HOLDER).ask("crowd", count)
    node.worker(_WAITER).ask("queue", count, 5000)


def _behind_large(setup: Setup, node: Node, count: int) -> None:
    node.worker(_HOLDER).ask("crowd", count)
    node.worker(_WAITER).ask("queue", 1, 16000)
    _await_waiters(setup, node, 1)
    node.worker(_WAITER).ask("queue", count - 1, 500)


def _as_jobs(setup: Setup, node: Node, count: int) -> None:
    node.worker(_HOLDER).ask("crowd", count)
    for _ in range(count):
        node.worker(
            _HOLDER, _job(setup, "--reserve=9000MiB"), errors=subprocess.DEVNULL
        )


_Crowd = Callable[[Setup, Node, int], None]
# With whether the process that misses holds a block throughout.
_CASES: dict[str, tuple[_Crowd, bool]] = {
    "For live memory": (_for_memory, True),
    "The same; the asker holds nothing": (_for_memory, False),
    "The same; holders have idle memory": (_beside_idle, True),
    "Under a limit": (_under_limit, True),
    "Behind a reservation": (_behind_reservation, True),
    "Behind one large request": (_behind_large, True),
    "Jobs, to reserve": (_as_jobs, True),
}


def _cpu_per_miss(node: Node, asker: Worker) -> float:
    """In microseconds, with its release and all that the daemon does meanwhile."""
    misses, before, end = 0, node.daemon_seconds(), time.monotonic() + _SECONDS
    while time.monotonic() < end:
        asker.ask("cycle", 100, 34 * MIB)
        misses += 100
    return (node.daemon_seconds() - before) / misses * 1e6


def _measure(setup: Setup, crowd: _Crowd, holds: bool, count: int) -> float:
    with Node(setup, {max(os.sched_getaffinity(0))}) as node:
        node.start_daemon("host.capacity=16GiB")
        node.opened(_HOLDER).ask("hold", 4, 2048 * MIB)
        asker = node.opened(gpucache("the asker", "host", "caching=off"))
        if holds:
            asker.ask("hold", 1, MIB)
        crowd(setup, node, count)
        _await_waiters(setup, node, count)
        cost = median(_cpu_per_miss(node, asker) for _ in range(setup.rounds))
        stats = node.stats("host")
        if stats["waiters"] != count or stats["leases"] < count + 100 * setup.rounds:
            raise Failed(f"{stats['waiters']} waited, beside {stats['leases']} leases")
        return cost


def queue(setup: Setup, _: Sequence[Allocator], report: Report) -> None:
    columns = [f"{count} and {count}" for count in (_FEW, _MANY)]
    table = report.table(
        "queue",
        "The daemon's CPU time for a miss beside so many holders and waiters, in microseconds",
        ["They wait", *columns],
    )
    for name, case in _CASES.items():
        few, many = (_measure(setup, *case, count) for count in (_FEW, _MANY))
        table.add(name, dict(zip(columns, (few, many))))
        report.at_most(
            f"Miss beside {columns[1]} / {columns[0]}: {name}", many / few, 15
        )
        report.at_most(f"Microseconds for that: {name}", many, 200)


def deadlock(setup: Setup, _: Sequence[Allocator], report: Report) -> None:
    with Node(setup) as node:
        node.start_daemon(f"host.capacity={_RANKS * 100}MiB")
        elapsed_ns, refused = node.worker(_WAITER).ask("ranks", _RANKS, 100, 2000)
    if not 0 < refused < _RANKS:
        raise Failed(f"{refused} of {_RANKS} ranks were refused")
    report.table(
        "deadlock",
        "Ranks that fill the memory and each wait for half of it, until all have ended",
        ["Ranks", "Seconds", "Refused"],
    ).add(str(_RANKS), {"Seconds": elapsed_ns / 1e9, "Refused": refused})
    report.at_most(f"Seconds to resolve {_RANKS} deadlocked ranks", elapsed_ns / 1e9, 3)
