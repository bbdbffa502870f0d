"""The RMM adapter on the simulator. The package is a stand-in with its signatures."""

import ctypes
import sys
from types import SimpleNamespace

import gpucache.rmm
import pytest
from support import MIB, Runtime, simulated

pytestmark = simulated


class Stream:
    def __init__(self):
        self.ptr = Runtime().stream()

    def __cuda_stream__(self):
        return 0, self.ptr


@pytest.fixture(autouse=True)
def rmm(monkeypatch):
    mr = SimpleNamespace(CallbackMemoryResource=lambda *callbacks: callbacks)
    monkeypatch.setitem(sys.modules, "rmm.mr", mr)


@pytest.mark.parametrize("is_stream_first", [False, True])
def test_frees_are_in_stream_order(is_stream_first):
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


def test_the_memory_can_be_exported():
    allocate, free = gpucache.rmm.resource("cuda:0")
    runtime, stream, handle = Runtime(), Stream(), ctypes.create_string_buffer(64)
    address = allocate(64 * MIB, stream)
    runtime.call("cudaIpcGetMemHandle", handle, runtime.pointer(address))
    free(address, 64 * MIB, stream)


def test_a_dropped_resource_waits_for_all_streams():
    runtime, stream = Runtime(), Stream()
    callbacks = gpucache.rmm.resource("cuda:0")
    callbacks[0](MIB, stream)
    runtime.call("cudaStreamDestroy", runtime.pointer(stream.ptr))
    before = runtime.calls("cudaDeviceSynchronize")
    del callbacks
    assert runtime.calls("cudaDeviceSynchronize") > before
    assert gpucache.memory_stats("cuda:0").blocks == 0
