"""PyTorch reuses a block only on its own stream, so other streams may go on using it after the free."""

import ctypes
import threading

import pytest
import torch
from harness import compared
from support import (
    MIB,
    MINE,
    THEIRS,
    cuda,
    delay,
    empty,
    filled,
    handle,
    held,
    keep_filled,
    leave_idle,
    offer_idle_memory,
    thread_calls,
    values,
    wait_until,
)

SIZE = 32 * MIB


def external_stream():
    pointer, non_blocking = ctypes.c_void_p(), 1
    cuda("StreamCreateWithFlags", ctypes.byref(pointer), non_blocking)
    return torch.cuda.ExternalStream(pointer.value)


STREAMS = {
    "default": torch.cuda.default_stream,
    "side": torch.cuda.Stream,
    "external": external_stream,
}
owners_and_readers = pytest.mark.parametrize(
    ("owner", "reader"),
    [
        ("default", "side"),
        ("side", "default"),
        ("side", "side"),
        ("external", "default"),
        ("default", "external"),
    ],
)


def source_and_copy(owner, size=SIZE):
    copy = empty(size)
    with torch.cuda.stream(owner):
        source = filled(size, MINE)
    torch.cuda.synchronize()
    return source, copy


def scribble_on(stream, size=SIZE):
    with torch.cuda.stream(stream):
        keep_filled(3, size)


@owners_and_readers
@compared()
def test_record_stream_keeps_a_block_from_its_own_stream(owner, reader):
    owner, reader = STREAMS[owner](), STREAMS[reader]()
    source, copy = source_and_copy(owner)
    with torch.cuda.stream(reader), held(reader):
        copy.copy_(source)
        source.record_stream(reader)
        del source
        with torch.cuda.stream(owner):
            later = [filled(SIZE, THEIRS) for _ in range(3)]
    torch.cuda.synchronize()
    assert values(copy) == [MINE]
    assert values(later[0]) == [THEIRS]


@pytest.mark.parametrize("size", [1000, SIZE])
@owners_and_readers
@compared()
def test_without_record_stream_no_third_stream_gets_the_block(owner, reader, size):
    owner, reader = STREAMS[owner](), STREAMS[reader]()
    source, copy = source_and_copy(owner, size)
    with torch.cuda.stream(reader), held(reader):
        copy.copy_(source)
        with torch.cuda.stream(owner):
            del source
        scribble_on(torch.cuda.Stream(), size)
    torch.cuda.synchronize()
    assert values(copy) == [MINE]


@owners_and_readers
@compared()
def test_the_owner_may_wait_after_the_free(owner, reader):
    owner, reader = STREAMS[owner](), STREAMS[reader]()
    source, copy = source_and_copy(owner)
    with torch.cuda.stream(reader), held(reader):
        copy.copy_(source)
        with torch.cuda.stream(owner):
            del source
            scribble_on(torch.cuda.Stream())
            owner.wait_stream(reader)
            later = filled(SIZE, THEIRS)
    torch.cuda.synchronize()
    assert (values(copy), values(later)) == ([MINE], [THEIRS])


@compared()
def test_no_other_thread_gets_the_block():
    source, copy = source_and_copy(torch.cuda.Stream())
    with held(torch.cuda.current_stream()):
        copy.copy_(source)
        del source
        thread = threading.Thread(target=scribble_on, args=(torch.cuda.Stream(),))
        thread.start()
        thread.join()
    assert values(copy) == [MINE]


def free_while_read(size, ms=1000):
    """Returns a copy that is yet to be made, from a block that another stream has freed."""
    source, copy = source_and_copy(torch.cuda.Stream(), size)
    delay(ms)
    return copy.copy_(source)


@pytest.mark.parametrize("policy", ["pool", "paged", "direct"])
@compared(gpus="256", options="policy={policy}")
def test_on_a_full_gpu_another_stream_waits_for_the_block(policy):
    copy = free_while_read(96 * MIB)
    with torch.cuda.stream(torch.cuda.Stream()):
        keep_filled(1, 96 * MIB)
    assert values(copy) == [MINE]


@pytest.mark.parametrize("transport", ["ipc", "vmm", "local"])
@compared(gpus="256", options="transport={transport}")
def test_a_neighbours_reclaim_waits_for_the_reader(neighbour, transport):
    neighbour.call(keep_filled, 0, 0)
    # Longer than the daemon waits for an answer, and shorter than it waits for kernels.
    copy = free_while_read(96 * MIB, ms=2000)
    offer_idle_memory()
    neighbour.call(keep_filled, 1, 96 * MIB)
    assert values(copy) == [MINE]


@compared(options="idle_ms=20")
def test_decay_waits_for_the_reader(neighbour):
    neighbour.call(keep_filled, 0, 0)
    copy = free_while_read(SIZE)
    offer_idle_memory()
    wait_until(lambda: torch.cuda.memory_reserved() <= SIZE)
    neighbour.call(keep_filled, 3, SIZE)
    assert values(copy) == [MINE]


@compared()
def test_a_tensor_outlives_its_external_stream():
    stream = external_stream()
    with torch.cuda.stream(stream):
        tensor = filled(SIZE, MINE)
    stream.synchronize()
    cuda("StreamDestroy", handle(stream))
    assert values(tensor) == [MINE]
    del tensor
    scribble_on(torch.cuda.Stream())
    torch.cuda.empty_cache()


@compared(gpus="4096")
def test_with_room_no_stream_waits_for_another():
    slow = torch.cuda.Stream()
    with held(slow):
        with torch.cuda.stream(slow):
            leave_idle(6, 256 * MIB)
        assert values(empty(256 * MIB)[:MIB].fill_(MINE)) == [MINE]


@pytest.mark.parametrize("stream", ["default", "side"])
@compared(options="idle_ms=never")
def test_reuse_on_one_stream_adds_no_cuda_call(stream):
    def count():
        return thread_calls("any") - thread_calls("cudaGetDevice")

    with torch.cuda.stream(STREAMS[stream]()):
        leave_idle(3, SIZE)
        before = count()
        for _ in range(100):
            leave_idle(3, SIZE)
        return count() - before  # those that PyTorch makes around its allocator
