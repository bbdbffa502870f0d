"""Ray actors share one table: the first on each node fills it, and the others map it.

It needs gpucache-client, ray and numpy, but no GPU. It starts a local Ray unless RAY_ADDRESS names
a cluster. The table outlives the actor that filled it.
"""

import os
from typing import NamedTuple

import gpucache
import numpy as np

# Ray reads these when it is imported: report nothing, and keep a local cluster on loopback.
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
if "RAY_ADDRESS" not in os.environ:
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"

import ray

ACTORS = 4
ROWS = 32 << 20


class Report(NamedTuple):
    pid: int
    has_filled: bool
    total: int
    own_mib: float  # the process's share of all shared memory that it has touched


class Reader:
    def __init__(self, name: str) -> None:
        # The time to live clears the nodes that the driver cannot reach with remove_buffer().
        self.buffer = gpucache.Buffer.acquire("host", name, "wait_ms=2min,ttl_ms=10min")
        self.has_filled = self.buffer.must_fill
        if self.has_filled:
            self.buffer.allocate(8 * ROWS)
            np.frombuffer(self.buffer, np.int64)[:] = np.arange(ROWS)
            self.buffer.publish()
        self.table = np.frombuffer(self.buffer, np.int64)

    def report(self) -> Report:
        total = int(self.table.sum())
        with open("/proc/self/smaps_rollup") as file:
            kib = next(line.split()[1] for line in file if line.startswith("Pss_Shmem"))
        return Report(os.getpid(), self.has_filled, total, int(kib) / 1024)


def show(report: Report) -> None:
    assert report.total == ROWS * (ROWS - 1) // 2
    verb = "filled" if report.has_filled else "mapped"
    print(
        f"pid {report.pid} {verb} {8 * ROWS >> 20} MiB; its share is {report.own_mib:.0f} MiB"
    )


def main() -> None:
    ray.init(os.environ.get("RAY_ADDRESS", "local"), include_dashboard=False)
    name = f"ray-table-{os.getpid()}"
    actor = ray.remote(num_cpus=0)(Reader)
    readers = [actor.remote(name) for _ in range(ACTORS)]
    ray.get([reader.report.remote() for reader in readers])  # all touch it first

    for reader in readers:
        show(ray.get(reader.report.remote()))
    print("All are killed, and a new actor starts:")
    for reader in readers:
        ray.kill(reader)
    successor = actor.remote(name)
    show(ray.get(successor.report.remote()))

    if any(buffer.name == name for buffer in gpucache.list_buffers()):
        gpucache.remove_buffer("host", name)


if __name__ == "__main__":
    main()
