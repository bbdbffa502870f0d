"""A program gets as much of a GPU as it would alone, and is told the truth about it."""

import gpucache.torch
import pytest
import torch
from harness import compared
from support import (
    GIB,
    MIB,
    MINE,
    bytes_in_use,
    cuda_malloc_and_free,
    delay,
    empty,
    filled,
    fits,
    kept,
    leave_idle,
    offer_idle_memory,
    values,
)

DAEMON_PATIENCE_MS = 5000  # the default lease_timeout_ms


def leave_most_idle():
    leave_idle(9, 256 * MIB)


@pytest.mark.parametrize(
    "options", ["", "transport=vmm", "transport=local", "policy=paged"]
)
@compared(gpus="4096", options="{options}")
def test_empty_cache_makes_room_for_cuda_malloc(options, outsider):
    leave_most_idle()
    torch.cuda.empty_cache()
    assert bytes_in_use() == 0
    cuda_malloc_and_free(4 * GIB)
    outsider.call(cuda_malloc_and_free, 4 * GIB)


@compared(gpus="4096")
def test_empty_cache_waits_for_a_long_kernel():
    tensor = empty(3 * GIB)
    delay(DAEMON_PATIENCE_MS + 2000)
    tensor[:MIB].fill_(MINE)
    del tensor
    torch.cuda.empty_cache()
    cuda_malloc_and_free(4 * GIB)


@compared(gpus="4096")
def test_idle_memory_behind_a_long_kernel_is_waited_for():
    tensors = [empty(256 * MIB) for _ in range(9)]
    delay(2 * DAEMON_PATIENCE_MS + 2000)
    tensors.clear()
    assert values(empty(2 * GIB)[:MIB].fill_(MINE)) == [MINE]


@compared(gpus="4096")
def test_bypass_gets_idle_memory():
    leave_most_idle()
    with gpucache.torch.bypass():
        empty(2 * GIB)


@compared(gpus="4096")
def test_ordinary_tensors_get_what_bypass_left_idle():
    with gpucache.torch.bypass():
        leave_most_idle()
    empty(2 * GIB)


@pytest.mark.parametrize("percent", [80, 99])
@pytest.mark.parametrize("pieces", [1, 16])
@compared(gpus="4096")
def test_nearly_all_of_the_gpu(percent, pieces):
    total = torch.cuda.get_device_properties(0).total_memory
    leave_idle(pieces, total * percent // 100 // pieces)


def believed_free():
    """As transformers and vLLM work it out."""
    idle = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
    return torch.cuda.mem_get_info()[0] + idle


@compared(gpus="4096")
def test_mem_get_info_counts_each_byte_once():
    assert torch.cuda.mem_get_info() == (4 * GIB, 4 * GIB)
    live = empty(GIB)
    assert torch.cuda.mem_get_info() == (3 * GIB, 4 * GIB)
    leave_idle(4, 256 * MIB)
    assert believed_free() == 4 * GIB - live.nbytes
    assert torch.accelerator.get_memory_info() == torch.cuda.mem_get_info()
    assert fits(believed_free())


@compared(gpus="4096")
def test_mem_get_info_allows_for_other_processes(neighbour, outsider):
    for peer in neighbour, outsider:
        peer.call(keep_empty, GIB)
    assert torch.cuda.mem_get_info() == (2 * GIB, 4 * GIB)
    assert fits(2 * GIB)


def keep_empty(size):
    kept.append(empty(size))


@compared(gpus="4096")
def test_neighbours_take_turns(neighbour):
    for _ in range(2):
        leave_most_idle()
        offer_idle_memory()
        neighbour.call(leave_most_idle)
        neighbour.call(offer_idle_memory)


@compared()
def test_a_program_goes_on_after_running_out():
    live = filled(64 * MIB, MINE)
    with pytest.raises(torch.OutOfMemoryError, match="^CUDA out of memory"):
        empty(GIB)
    assert fits(512 * MIB)
    assert values(live) == [MINE]
    return torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()
