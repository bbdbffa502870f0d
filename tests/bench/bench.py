"""Runs gpucache beside the other allocators that are installed, and judges it by its targets."""

import argparse
import dataclasses
import json
import resource
import signal
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import chart
import hits
import memory
import paths
import peers
import queues
import shim
import sleep
from report import Report
from rig import Allocator, Failed, OutOfTime, Setup


@dataclasses.dataclass(frozen=True)
class Part:
    run: Callable[[Setup, Sequence[Allocator], Report], None]
    help: str
    on_gpu: bool = False
    weight: float = 1  # its share of --seconds


PARTS = {
    "hits": Part(hits.hits, "time per hit", weight=18),
    "instructions": Part(hits.instructions, "instructions per hit", weight=30),
    "paths": Part(
        paths.paths, "a miss, and a hand-over from a sleeping client", weight=3
    ),
    "users": Part(paths.users, "a hand-over between two users; needs root"),
    "crowd": Part(paths.crowd, "a miss beside 1,000 idle clients", weight=4),
    "shim": Part(shim.shim, "what gpucachectl run adds to a call", weight=2),
    "sleep": Part(
        sleep.sleep, "four programs that do not fit, under --swap", weight=30
    ),
    "sleep-calls": Part(sleep.calls, "driver calls of a swap; needs 5 GiB", weight=10),
    "queue": Part(queues.queue, "a miss beside 500 holders and 500 waiters", weight=12),
    "deadlock": Part(queues.deadlock, "forty ranks that wait for each other"),
    "fit": Part(memory.fit, "the smallest device", weight=30),
    "rescaled": Part(memory.rescaled, "the same with other sizes", weight=30),
    "calls": Part(memory.calls, "driver calls on a tight device", weight=30),
    "first": Part(memory.first, "driver time of a first pass with room", weight=3),
    "extremes": Part(memory.extremes, "a cold 1 GiB, 256 threads, 463 GiB", weight=5),
    "pages": Part(memory.pages, "page sizes of policy=paged", weight=30),
    "gpu-paths": Part(paths.paths, "paths, on a real GPU", True, 8),
    "gpu-users": Part(paths.users, "users, on a real GPU", True, 4),
    "gpu-sleep": Part(sleep.sleep, "sleep, with its latency, on a real GPU", True, 70),
    "gpu-hits": Part(
        hits.hits, "hits, with cudaMalloc and cudaMallocAsync too", True, 30
    ),
    "gpu-replays": Part(memory.replays, "traces on a tight and a roomy GPU", True, 36),
}


def parse_arguments() -> argparse.Namespace:
    parts = "".join(f"\n  {name:14}{part.help}" for name, part in PARTS.items())
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description=__doc__,
        epilog=f"parts; the default is all that need no GPU, and `gpu` is the others:{parts}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART")
    add("--build", type=Path, required=True, help="the build folder; by default build/")
    add(
        "--traces",
        type=Path,
        required=True,
        help="a folder; by default examples/traces",
    )
    add(
        "--peers",
        type=Path,
        help="where peers are kept; by default in the build folder",
    )
    add(
        "--fetch",
        action="store_true",
        help="gets PyTorch with pip and RMM with micromamba",
    )
    add("--rounds", type=int, default=7, help="how often each time is taken")
    add("--seconds", type=float, default=86400, help="a limit, shared among the parts")
    add("--json", type=Path, help="by default bench.json in the build folder")
    add("--chart", type=Path, help="draws this SVG file from the parts hits and fit")
    arguments = parser.parse_intermixed_args()

    named = arguments.parts or [name for name, part in PARTS.items() if not part.on_gpu]
    on_gpu = [name for name, part in PARTS.items() if part.on_gpu]
    arguments.parts = [
        one for name in named for one in (on_gpu if name == "gpu" else [name])
    ]
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f'no part "{min(unknown)}"; see --help')
    if arguments.chart and not {"hits", "fit"} <= set(arguments.parts):
        parser.error("--chart needs the parts hits and fit")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not any(arguments.traces.glob("*.csv*")):
        parser.error(f"{arguments.traces} has no *.csv or *.csv.xz")
    return arguments


def run_parts(
    arguments: argparse.Namespace, others: Sequence[Allocator], end: float
) -> Report:
    report = Report()
    build = arguments.build.resolve()
    traces = tuple(sorted(arguments.traces.resolve().glob("*.csv*")))
    for index, name in enumerate(arguments.parts):
        part, start = PARTS[name], time.monotonic()
        share = part.weight / sum(PARTS[one].weight for one in arguments.parts[index:])
        setup = Setup(
            build, traces, part.on_gpu, arguments.rounds, start + (end - start) * share
        )
        try:
            part.run(setup, others, report)
        except OutOfTime:
            print(f"The rest of {name} is left out, for want of --seconds.")
        except (Failed, OSError) as error:
            report.fail(name, error)
        print(f"({name}: {time.monotonic() - start:.0f} s)", flush=True)
    return report


def main() -> int:
    arguments = parse_arguments()
    # As an exception, so that the daemons and workers are ended too.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    end = time.monotonic() + arguments.seconds
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    folder = (arguments.peers or arguments.build / "tests/bench/adapters").resolve()
    if arguments.fetch:
        peers.fetch(folder)

    has_peers = any(
        PARTS[name].run in (hits.hits, memory.fit, memory.calls, memory.first)
        for name in arguments.parts
    )
    report = run_parts(arguments, peers.find(folder) if has_peers else [], end)
    report.print_targets()
    output = arguments.json or arguments.build / "bench.json"
    output.write_text(json.dumps(dataclasses.asdict(report), indent=1) + "\n")
    if arguments.chart and not report.failures:
        arguments.chart.write_text(
            chart.draw(report.tables["hits"], report.tables["fit"])
        )
    return 1 if report.failures else 0


if __name__ == "__main__":
    sys.exit(main())
