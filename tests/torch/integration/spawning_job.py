"""A whole program: it sends a tensor to a process that it spawns, and exits with memory in use."""

import sys

import gpucache.torch
import torch
from support import MIB, MINE, TIMEOUT_S, delay, filled, leave_idle, values


def receive(queue):
    assert values(queue.get(timeout=TIMEOUT_S)) == [MINE]


if __name__ == "__main__":
    if sys.argv[1] == "gpucache":
        gpucache.torch.install()
    context = torch.multiprocessing.get_context("spawn")
    queue = context.Queue()
    receiver = context.Process(target=receive, args=(queue,))
    receiver.start()
    queue.put(tensor := filled(1000, MINE))
    receiver.join()
    leave_idle(4, 128 * MIB)
    delay(1000)
    live = filled(32 * MIB, MINE)
    sys.exit(receiver.exitcode)
