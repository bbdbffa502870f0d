"""What a process does decides how it gets its memory, and not what it has loaded or can see."""

import ctypes

import pytest
import torch
from harness import compared
from support import (
    MIB,
    MINE,
    THEIRS,
    calls,
    cuda,
    cuda_malloc_and_free,
    daemon_view,
    delay,
    empty,
    filled,
    handle,
    is_served,
    keep_filled,
    kept_values,
    leave_idle,
    offer_idle_memory,
    values,
)

SIZE = 32 * MIB


def one_gpu_job(neighbour):
    neighbour.call(keep_filled, 0, 0)
    source, copy = filled(96 * MIB, MINE), empty(96 * MIB)
    if is_served():
        assert daemon_view()["transport"] == "ipc"
    delay(1500)
    copy.copy_(source)
    del source
    offer_idle_memory()
    neighbour.call(keep_filled, 1, 96 * MIB)
    assert values(copy) == [MINE]
    if is_served():
        assert calls("cudaIpcOpenMemHandle") >= 2
        assert calls("cudaMalloc") == calls("cuMemMap") == 0
        assert calls("cudaIpcOpenEventHandle") >= 1


test_one_gpu_gets_ipc_segments_and_events = compared(gpus="256")(one_gpu_job)
test_so_does_one_gpu_of_two = compared(gpus="256,256")(one_gpu_job)


def fill_from(device, tensor, value):
    """Runs a kernel on one GPU, whichever has the tensor. PyTorch's strided copies do so too."""
    torch.cuda.synchronize(tensor.device)
    with torch.cuda.device(device):
        stream = torch.cuda.current_stream()
        pointer, size = (
            ctypes.c_void_p(tensor.data_ptr()),
            ctypes.c_size_t(tensor.nbytes),
        )
        cuda("MemsetAsync", pointer, value, size, handle(stream))
        stream.synchronize()


def enable_by_copying(first, second):
    first.copy_(second)
    second.copy_(first)


def enable_as_another_library(first, second):
    for tensor, peer in (first, second), (second, first):
        with torch.cuda.device(tensor.device):
            cuda("DeviceEnablePeerAccess", peer.device.index, 0)


@pytest.mark.parametrize("enable", [enable_by_copying, enable_as_another_library])
@pytest.mark.parametrize("options", ["", "transport=vmm", "policy=paged"])
@compared(gpus="512,512", options="{options}")
def test_peer_access_reaches_earlier_and_later_tensors(enable, options):
    earlier = [filled(SIZE, MINE, "cuda:0"), filled(SIZE, MINE, "cuda:1")]
    enable(*earlier)
    later = [filled(3 * SIZE, MINE, "cuda:0"), filled(3 * SIZE, MINE, "cuda:1")]
    for tensor in earlier + later:
        fill_from(1 - tensor.device.index, tensor, THEIRS)
        assert values(tensor) == [THEIRS]
    del tensor, earlier, later
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved(0) == torch.cuda.memory_reserved(1) == 0


@compared(gpus="512,512", options="transport=local")
def test_another_librarys_peer_kernel_needs_no_tensor_on_its_gpu():
    tensor = filled(SIZE, MINE, "cuda:0")
    torch.cuda.synchronize()
    cuda("SetDevice", 1)
    cuda("DeviceEnablePeerAccess", 0, 0)
    cuda("Memset", ctypes.c_void_p(tensor.data_ptr()), THEIRS, ctypes.c_size_t(SIZE))
    cuda("DeviceSynchronize")
    cuda("SetDevice", 0)
    assert values(tensor) == [THEIRS]


@compared(gpus="512,512")
def test_peer_access_reaches_a_block_that_is_reused():
    empty(SIZE, "cuda:0")
    other = empty(SIZE, "cuda:1")
    reused = empty(SIZE, "cuda:0")
    enable_by_copying(reused, other)
    fill_from(1, reused, MINE)
    assert values(reused) == [MINE]


@compared(gpus="512,512")
def test_a_block_that_another_gpu_uses_stays_from_a_neighbour(neighbour):
    neighbour.call(keep_filled, 0, 0)
    tensor, other = empty(SIZE, "cuda:0"), empty(SIZE, "cuda:1")
    enable_by_copying(tensor, other)
    torch.cuda.synchronize(0)
    with torch.cuda.device(1):
        delay(1000)
        pointer, stream = (
            ctypes.c_void_p(tensor.data_ptr()),
            torch.cuda.current_stream(),
        )
        cuda("MemsetAsync", pointer, MINE, ctypes.c_size_t(SIZE), handle(stream))
    del tensor
    torch.cuda.empty_cache()
    neighbour.call(keep_filled, 3, SIZE)
    torch.cuda.synchronize(1)
    assert neighbour.call(kept_values) == [[THEIRS]] * 3


@compared(gpus="512,512", CUDASIM_PEERS="0")
def test_tensors_move_between_gpus_with_no_peer_path():
    assert values(filled(SIZE, MINE, "cuda:0").to("cuda:1").to("cuda:0")) == [MINE]


@compared(WORLD_SIZE="2", RANK="0")
def test_a_rank_of_a_job_can_export_its_memory():
    """As NCCL and MPI do."""
    tensor = empty(SIZE)
    cuda("IpcGetMemHandle", (ctypes.c_char * 64)(), ctypes.c_void_p(tensor.data_ptr()))


@compared()
def test_so_can_a_rank_that_no_variable_names():
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group(
        "fake", store=FakeStore(), rank=0, world_size=2
    )
    tensor = empty(SIZE)
    cuda("IpcGetMemHandle", (ctypes.c_char * 64)(), ctypes.c_void_p(tensor.data_ptr()))


@compared(gpus="512,512", options="trim_wait_ms=100")
def test_empty_cache_frees_while_another_gpu_is_busy():
    other = empty(1, "cuda:1")
    leave_idle(3, 128 * MIB)
    with torch.cuda.device(other.device):
        delay(1500)
    torch.cuda.empty_cache()
    cuda_malloc_and_free(384 * MIB)
