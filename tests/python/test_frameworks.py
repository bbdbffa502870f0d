"""The CuPy and RMM adapters on the simulator. The packages are stand-ins with their signatures."""

import sys
import weakref
from types import SimpleNamespace

import gpucache.cupy
import gpucache.rmm
import pytest
from support import MIB, Runtime, simulated

pytestmark = simulated


class Stream:
    def __init__(self):
        self.ptr = Runtime().stream()

    def __cuda_stream__(self):
        return 0, self.ptr


class CupyOutOfMemoryError(MemoryError):
    pass


@pytest.fixture
def cuda(monkeypatch):
    cuda = SimpleNamespace(
        stream=Stream(),
        get_current_stream=lambda: cuda.stream,
        runtime=SimpleNamespace(getDevice=lambda: 0, CUDARuntimeError=RuntimeError),
        memory=SimpleNamespace(OutOfMemoryError=CupyOutOfMemoryError),
        UnownedMemory=lambda ptr, size, owner, device_id: SimpleNamespace(**locals()),
        MemoryPointer=lambda memory, offset: memory,
        PinnedMemoryPointer=lambda memory, offset: memory,
        set_allocator=lambda function: setattr(cuda, "alloc", function),
        set_pinned_memory_allocator=lambda function: setattr(cuda, "pin", function),
    )
    pool = SimpleNamespace(free_all_blocks=lambda: None)
    cupy = SimpleNamespace(
        cuda=cuda,
        get_default_memory_pool=lambda: pool,
        get_default_pinned_memory_pool=lambda: pool,
    )
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    gpucache.cupy.install("max_alloc=200MiB")
    return cuda


def test_cupy_memory_keeps_its_stream_and_is_freed_on_it(cuda):
    runtime, stream = Runtime(), weakref.ref(cuda.stream)
    before = runtime.calls("cudaDeviceSynchronize")
    memory = cuda.alloc(MIB)
    runtime.fill(memory.ptr, 1, MIB, cuda.stream.ptr)
    cuda.stream = Stream()
    assert stream() is not None
    del memory
    assert stream() is None
    # The simulator reports it if this overlaps the first fill.
    memory = cuda.alloc(MIB)
    runtime.fill(memory.ptr, 2, MIB, cuda.stream.ptr)
    assert runtime.read(memory.ptr, 1, cuda.stream.ptr) == b"\2"
    assert runtime.calls("cudaDeviceSynchronize") == before


def test_cupy_out_of_memory(cuda):
    cycle = [cuda.alloc(160 * MIB)]
    cycle.append(cycle)
    with pytest.raises(CupyOutOfMemoryError):
        cuda.alloc(160 * MIB)
    del cycle
    assert cuda.alloc(160 * MIB).size == 160 * MIB


def test_cupy_pinned(cuda):
    memory = cuda.pin(100)
    assert memory.ptr and gpucache.memory_stats("pinned").requested == memory.size
    with pytest.raises(RuntimeError, match="^2$"):
        cuda.pin(201 * MIB)


@pytest.mark.parametrize("is_stream_first", [False, True])
def test_rmm(monkeypatch, is_stream_first):
    mr = SimpleNamespace(CallbackMemoryResource=lambda *callbacks: callbacks)
    monkeypatch.setitem(sys.modules, "rmm.mr", mr)
    allocate, free = gpucache.rmm.resource("cuda:1")

    def call(function, stream, *numbers):
        if is_stream_first:
            return function(stream, *numbers, 256)
        return function(*numbers, stream)

    runtime = Runtime()
    runtime.call("cudaSetDevice", 1)
    first, second = Stream(), Stream()
    address = call(allocate, first, MIB)
    runtime.fill(address, 1, MIB, second.ptr)
    call(free, second, address, MIB)
    assert call(allocate, second, MIB) == address
    call(free, second, address, MIB)
    call(free, first, call(allocate, first, 0), 0)
    assert gpucache.memory_stats("cuda:1").blocks == 0
    with pytest.raises(MemoryError):
        call(allocate, first, 1 << 40)
    runtime.call("cudaSetDevice", 0)
