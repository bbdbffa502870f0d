"""What a job leaves is the driver's once it has ended."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import torch
from harness import compared
from support import (
    GIB,
    MIB,
    bytes_in_use,
    cuda_malloc_and_free,
    keep_filled,
    wait_until,
)


@compared()
def test_a_job_spawns_a_receiver_and_exits():
    job = Path(__file__).with_name("spawning_job.py")
    subprocess.run(
        [sys.executable, job, torch.cuda.get_allocator_backend()], check=True
    )
    cuda_malloc_and_free(GIB)


@compared()
def test_a_job_is_killed(neighbour):
    neighbour.call(keep_filled, 3, 32 * MIB)
    os.kill(neighbour.pid, signal.SIGKILL)
    wait_until(lambda: bytes_in_use() == 0)
