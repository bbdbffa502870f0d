"""Usage: guard.py BUILD_FOLDER instructions|memory

Fails if a figure of the benchmark that does not vary from run to run has got worse.
"""

import math
import shutil
import sys
from pathlib import Path

import hits
import memory
from report import Report
from rig import MIB, Setup

SKIPPED = 77
TOLERANCE = 1.05
# Per operation. After a change that is worth more, or one that saves some, set them anew.
INSTRUCTIONS = [
    (hits.ATTACHED, ("hot", 2000, 1, "own"), 50),
    (hits.ATTACHED, ("mix", 5000, 1000, MIB), 172),
    (hits.UNKNOWN, ("hot", 2000, 1, "own"), 185),
]


def check_instructions(setup: Setup) -> int:
    if not shutil.which("valgrind"):
        print("Skipped: valgrind is not installed.")
        return SKIPPED
    status = 0
    for allocator, command, usual in INSTRUCTIONS:
        count = hits.count_instructions(setup, allocator, command)
        print(
            f"{allocator.name}, {command[0]}: {count:.1f} instructions; it was {usual}"
        )
        status |= count > usual * TOLERANCE
    return status


def check_memory(setup: Setup) -> int:
    report = Report()
    for part in (memory.fit, memory.extremes):
        part(setup, [], report)
    report.print_targets()
    return not all(target.is_met for target in report.targets)


def main() -> int:
    checks = {"instructions": check_instructions, "memory": check_memory}
    if len(sys.argv) != 3 or sys.argv[2] not in checks:
        sys.exit(__doc__)
    folder = Path(__file__).resolve().parents[2] / "examples/traces"
    traces = tuple(sorted(folder.glob("*.csv.xz")))
    return checks[sys.argv[2]](
        Setup(Path(sys.argv[1]).resolve(), traces, False, 1, math.inf)
    )


if __name__ == "__main__":
    sys.exit(main())
