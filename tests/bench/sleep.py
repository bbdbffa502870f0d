"""Four unchanged programs, each with 70% of a GPU, serve requests under gpucachectl run --swap.

As a program, with a build folder for its argument, it is the short form that scripts/demo shows."""

import random
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from report import Report
from rig import MIB, Allocator, Failed, Setup
from tenants import IDLE_MS, Gpu, Tenant, names, torch_python

SEED = 1
REQUESTS = 200
SUM_EVERY = (
    10  # of a program's requests; so many are followed by a checksum of all its bytes
)
# A tenant changes 4 MiB of its memory, which must be well under the 5% that it may write out.
SIMULATED_MIB, LARGE_MIB = 160, 2048


@dataclass
class Program:
    """Its requests, and the checksums on the way."""

    name: str
    numbers: list[int]
    sums: list[int] = field(default_factory=list)

    def serve(self, tenant: Tenant, number: int) -> float:
        """Returns the seconds that it took."""
        start = time.monotonic()
        tenant.do("serve", number)
        seconds = time.monotonic() - start
        if self.numbers[::-1].index(number) % SUM_EVERY == 0:
            self.sums.append(tenant.do("sum"))
        return seconds

    def serve_all(self, tenant: Tenant, mib: int) -> list[float]:
        tenant.load(mib)
        return [self.serve(tenant, number) for number in self.numbers]


@dataclass
class Moves:
    missing: list[int] = field(default_factory=list)  # of each request's program
    seconds: list[float] = field(default_factory=list)
    lacking: int = 0  # beyond what was free
    slept: int = 0
    copied_in: int = 0
    written_share: float = (
        0  # the most, of a program's bytes at each sleep after its first round
    )


class Trial:
    def __init__(self, setup: Setup, mib: int, requests: int, with_torch: bool) -> None:
        dice = random.Random(SEED)
        self.setup, self.mib, self.names = setup, mib, names(with_torch)
        self.turns = [dice.choice(self.names) for _ in range(requests)]
        self.alone, self.usual = self._programs(), {}
        for program in self.alone.values():
            with Gpu(setup, mib) as gpu:
                tenant = gpu.tenant(program.name, swaps=False)
                seconds = program.serve_all(tenant, gpu.load_mib)
                self.usual |= dict(zip(program.numbers, seconds, strict=True))

    def _programs(self) -> dict[str, Program]:
        return {
            name: Program(name, [i for i, one in enumerate(self.turns) if one == name])
            for name in self.names
        }

    def _check(self, gpu: Gpu, programs: dict[str, Program]) -> None:
        gpu.check_conduct()
        for name, program in programs.items():
            if program != self.alone[name]:
                raise Failed(f"{name} has other bytes than alone, with the seed {SEED}")

    def _first_round(self, gpu: Gpu) -> dict[str, Tenant]:
        """After it, each has slept whole, and so has written its weights out."""
        tenants = {name: gpu.tenant(name) for name in self.names}
        for tenant in tenants.values():
            tenant.load(gpu.load_mib)
            time.sleep(2 * IDLE_MS / 1000)
        for tenant in list(tenants.values())[:-1]:
            tenant.do("sum")
            time.sleep(2 * IDLE_MS / 1000)
        return tenants

    def with_pauses(self) -> Moves:
        programs, moves = self._programs(), Moves()
        with Gpu(self.setup, self.mib) as gpu:
            gpu.share()
            tenants = self._first_round(gpu)
            first = {name: gpu.figures(one)[1] for name, one in tenants.items()}
            woken = dict.fromkeys(self.names, 0)
            for number, name in enumerate(self.turns):
                before, own = gpu.figures(tenants[name])
                moves.seconds.append(programs[name].serve(tenants[name], number))
                time.sleep(2 * IDLE_MS / 1000)
                after, _ = gpu.figures(tenants[name])
                moves.missing.append(own["asleep"])
                woken[name] += own["asleep"] > 0
                moves.lacking += max(
                    own["asleep"] + before["leased"] - before["capacity"], 0
                )
                moves.slept += after["asleep"] - before["asleep"] + own["asleep"]
                moves.copied_in += after["copied_in"] - before["copied_in"]
            for name, tenant in tenants.items():
                written = (
                    gpu.figures(tenant)[1]["copied_out"] - first[name]["copied_out"]
                )
                share = written / max(woken[name], 1) / (gpu.load_mib * MIB)
                moves.written_share = max(moves.written_share, share)
            self._check(gpu, programs)
        return moves

    def without_pauses(self) -> int:
        """Returns how often one was woken."""
        programs = self._programs()
        with (
            ThreadPoolExecutor(len(programs)) as threads,
            Gpu(self.setup, self.mib) as gpu,
        ):
            gpu.share(f"sleep_turn_ms={IDLE_MS}")
            tenants = {name: gpu.tenant(name) for name in self.names}
            list(
                threads.map(
                    lambda n: programs[n].serve_all(tenants[n], gpu.load_mib), programs
                )
            )
            self._check(gpu, programs)
            return int(gpu.stats()["wakes"])


def _moved_by_two_that_fit(setup: Setup) -> int:
    with Gpu(setup, SIMULATED_MIB) as gpu:
        gpu.share()
        tenants = [gpu.tenant("Driver API"), gpu.tenant("Own VMM")]
        for tenant in tenants:
            tenant.load(gpu.mib // 2)
        for number in range(4):
            time.sleep(2 * IDLE_MS / 1000)
            tenants[number % 2].do("serve", number)
        stats = gpu.stats()
        return int(stats["copied_in"] + stats["copied_out"] + stats["asleep"])


def _calls_per_gib(setup: Setup) -> float:
    """All of the driver's calls, in all processes, for each GiB that leaves or arrives."""
    with Gpu(setup, LARGE_MIB) as gpu:
        gpu.share("answer_timeout_ms=1min")
        tenants = [gpu.tenant("Driver API") for _ in range(2)]
        for tenant in tenants:
            tenant.load(gpu.load_mib)
        calls = moved = 0
        for number in range(4):
            time.sleep(1)
            asleep = gpu.figures(tenants[number % 2])[1]["asleep"]
            before = tenants[0].do("driver_calls")
            tenants[number % 2].do("serve", number)
            if number >= 2:
                calls += tenants[0].do("driver_calls") - before
                moved += 2 * asleep
        return calls * 1024 * MIB / moved


def _latencies(trial: Trial, moves: Moves, report: Report) -> dict[str, float]:
    with Gpu(trial.setup, trial.mib) as gpu:
        tenant = gpu.tenant("Driver API", swaps=False)
        tenant.load(gpu.load_mib + 4)
        plain = min(tenant.do("copy_plainly", gpu.load_mib) for _ in range(3)) / 1e9
    rate = 2 * gpu.load_mib * MIB / plain
    added = [seconds - trial.usual[i] for i, seconds in enumerate(moves.seconds)]
    allowed = [1.15 * missing / rate + 0.05 for missing in moves.missing]
    place = len(added) * 95 // 100
    share = sorted(a / b for a, b in zip(added, allowed, strict=True))[place]
    report.at_most(
        "Added latency over 1.15 times the copy plus 50 ms, 95th percentile", share, 1
    )
    return {
        "Added latency in ms, 95th percentile": 1000 * sorted(added)[place],
        "A plain copy out and in, in ms": 1000 * plain,
    }


def sleep(setup: Setup, _: Sequence[Allocator], report: Report) -> None:
    requests = max(min(REQUESTS, int(setup.seconds_left() / 1.5)), 8)
    mib = LARGE_MIB if setup.on_gpu else SIMULATED_MIB
    trial = Trial(setup, mib, requests, torch_python() is not None)
    title = f"{requests} requests to four programs, each with 70% of {mib} MiB: "
    table = report.table("sleep", title + ", ".join(trial.names), ["Figure", "Value"])
    moves = trial.with_pauses()
    targets = {
        "Bytes copied in, over those missing": (
            moves.copied_in / sum(moves.missing),
            1.1,
        ),
        "Bytes put to sleep, over those lacking": (moves.slept / moves.lacking, 1.1),
        "Percent written out at a later sleep": (100 * moves.written_share, 5),
        "Bytes moved by two that fit": (_moved_by_two_that_fit(setup), 0),
    }
    for name, (value, goal) in targets.items():
        table.add(name, {"Value": value})
        report.at_most(name, value, goal)
    for name, value in (
        _latencies(trial, moves, report) if setup.on_gpu else {}
    ).items():
        table.add(name, {"Value": value})
    table.add("Wakes with no pauses", {"Value": trial.without_pauses()})


def calls(setup: Setup, _: Sequence[Allocator], report: Report) -> None:
    name = "Driver calls for each GiB moved"
    table = report.table(
        "sleep-calls", "Two programs swap on 2 GiB", ["Figure", "Value"]
    )
    table.add(name, {"Value": (value := _calls_per_gib(setup))})
    report.at_most(name, value, 100)


def demo(build: Path) -> None:
    setup = Setup(build, (), False, 1, time.monotonic() + 600)
    trial = Trial(setup, 40, 12, with_torch=False)
    print(
        "\nFour unchanged programs, each with 70% of a simulated GPU, under `run --swap`:\n"
    )
    moves = trial.with_pauses()
    for number, (name, missing) in enumerate(
        zip(trial.turns, moves.missing, strict=True)
    ):
        what = f"woke, and got {missing // MIB} MiB back" if missing else "was awake"
        print(f"  request {number + 1:2}  {name:16}{what}")
    print(
        "\nThey held 280% of the GPU. No allocation failed, and every byte was as it is alone."
    )


if __name__ == "__main__":
    try:
        demo(Path(sys.argv[1]).resolve())
    except Failed as error:
        sys.exit(f"demo: {error}")
