"""DLPack, the CUDA array interface and the buffer protocol, and how long their memory lives."""

import ctypes
import gc
import importlib.util
import os
import threading

import gpucache
import numpy as np
import pytest
from support import IS_SIMULATED, MIB, Runtime, simulated


class LegacyProducer:
    def __init__(self, block):
        self.capsule = block.__dlpack__()

    def __dlpack__(self, stream=None):
        return self.capsule


VIEWS = {
    "dlpack": np.from_dlpack,
    "legacy dlpack": lambda block: np.from_dlpack(LegacyProducer(block)),
    "frombuffer": lambda block: np.frombuffer(block, np.uint8),
    "memoryview": lambda block: np.asarray(memoryview(block)),
    "ndarray": lambda block: np.ndarray(block.size, np.uint8, block),
}


def live_blocks(memory):
    gc.collect()
    return gpucache.memory_stats(memory).blocks


@pytest.mark.parametrize("memory", ["host"] + ["pinned", "managed:0"] * IS_SIMULATED)
@pytest.mark.parametrize("kind", VIEWS)
def test_a_view_outlives_block_and_pool(memory, kind):
    before = live_blocks(memory)
    with gpucache.Pool(memory) as pool, pool.allocate(4 * MIB) as block:
        view = VIEWS[kind](block)
        assert (view.ctypes.data, view.shape) == (block.address, (4 * MIB,))
        ctypes.memset(block.address, 7, block.size)
    with pytest.raises(ValueError, match="closed"):
        block.__dlpack__()
    del block, pool
    assert live_blocks(memory) == before + 1
    assert (view == 7).all()
    del view
    assert live_blocks(memory) == before


@pytest.mark.parametrize("kind", VIEWS)
def test_an_empty_block(kind):
    assert VIEWS[kind](gpucache.Pool("host").allocate(0)).size == 0


@pytest.mark.parametrize("version", [None, (1, 0)])
def test_an_unused_capsule_lets_go(version):
    pool = gpucache.Pool("host")
    capsule = pool.allocate(1).__dlpack__(max_version=version)
    assert ("versioned" in repr(capsule)) == bool(version)
    assert pool.stats().blocks == 1
    del capsule
    assert pool.stats().blocks == 0


def test_the_deleter_needs_no_gil():
    pool = gpucache.Pool("host")
    capsule = pool.allocate(1).__dlpack__(max_version=(1, 0))
    api = ctypes.PyDLL(None)
    api.PyCapsule_GetPointer.restype = ctypes.c_void_p
    tensor = api.PyCapsule_GetPointer(ctypes.py_object(capsule), b"dltensor_versioned")
    api.PyCapsule_SetName(ctypes.py_object(capsule), b"used_dltensor_versioned")
    address = ctypes.c_void_p.from_address(tensor + 16).value
    thread = threading.Thread(
        target=ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address), args=[tensor]
    )
    thread.start()
    thread.join()
    assert pool.stats().blocks == 0


def test_what_host_memory_refuses():
    block = gpucache.Pool("host").allocate(1)
    assert not hasattr(block, "__cuda_array_interface__")
    for wish in {"copy": True}, {"dl_device": (2, 0)}:
        with pytest.raises(BufferError):
            block.__dlpack__(**wish)
    with pytest.raises(ValueError, match="stream"):
        block.__dlpack__(stream=1)


@simulated
def test_the_cuda_array_interface():
    pool = gpucache.Pool("cuda:1")
    with pool.allocate(100, 0) as block:
        assert block.__dlpack_device__() == (2, 1)
        assert block.__cuda_array_interface__ == {
            "version": 3,
            "shape": (100,),
            "typestr": "|u1",
            "strides": None,
            "data": (block.address, False),
            "stream": 1,
        }
        with pytest.raises(BufferError, match="DLPack"):
            memoryview(block)
    assert pool.stats().blocks == 1, "the consumer holds only the object"
    del block
    assert pool.stats().blocks == 0
    assert pool.allocate(1).__cuda_array_interface__["stream"] is None


@simulated
def test_the_consumers_stream_waits(python):
    child = python(
        """
        import gpucache, support
        cuda = support.Runtime()
        producer, consumer = cuda.stream(), cuda.stream()
        block = gpucache.Pool("cuda:0").allocate(64, producer)
        cuda.fill(block.address, 5, 64, producer)
        block.__dlpack__(stream=consumer)
        print(set(cuda.read(block.address, 64, consumer)))
        """,
        CUDASIM_DELAY_US="100000",
    )
    assert child.output() == "{5}"


@simulated
def test_only_a_view_or_no_stream_makes_a_free_synchronize():
    cuda = Runtime()
    pool, stream = gpucache.Pool("cuda:0"), cuda.stream()

    def synchronizes(block):
        before = cuda.calls("cudaDeviceSynchronize")
        block.close()
        return cuda.calls("cudaDeviceSynchronize") > before

    assert not synchronizes(pool.allocate(1, stream))
    assert synchronizes(pool.allocate(1))
    viewed = pool.allocate(1, stream)
    viewed.__dlpack__(stream=-1)
    assert synchronizes(viewed)


@simulated
def test_looking_for_captures_makes_no_context(python):
    code = """
        import gpucache, support, threading
        from gpucache import _cuda
        support.Runtime().call("cudaSetDevice", 1)
        pool = gpucache.Pool("cuda:1")
        thread = threading.Thread(target=pool._guard.must_wait)
        thread.start()
        thread.join()
        print(_cuda.has_context(0), _cuda.has_context(1))
    """
    assert python(code).output() == "False True"


@simulated
@pytest.mark.parametrize("memory", ["cuda:0", "cuda:1"])
def test_a_finalizer_spoils_no_capture(name, memory):
    cuda, before = Runtime(), live_blocks(memory)
    pool = gpucache.Pool(memory)
    garbage = [pool.allocate(1), pool.allocate(1, 0).__dlpack__(stream=-1)]
    garbage += [gpucache.Buffer.create(memory, name, 1), gpucache.Pool(memory)]
    with cuda.capturing(cuda.stream(is_blocking=True)):
        garbage.clear()
    pool.trim()
    assert live_blocks(memory) == before
    assert name not in [info.name for info in gpucache.list_buffers()]


@simulated
@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
def test_a_view_that_dies_in_pytorchs_capture(python):
    code = """
        import gpucache, torch
        pool, graph = gpucache.Pool("cuda:0"), torch.cuda.CUDAGraph()
        view = torch.from_dlpack(pool.allocate(4096))
        output = torch.empty(8, device="cuda").fill_(1)
        with torch.cuda.graph(graph):
            del view
            output.fill_(2)
        graph.replay()
        pool.trim()
        print(output.cpu()[0].item(), pool.stats().blocks)
    """
    stand_in = f"{os.environ['LD_LIBRARY_PATH']}/libnoblas.so"
    child = python(code, LD_PRELOAD=stand_in, CUDASIM_STRICT="0")
    assert child.output() == "2.0 0"
