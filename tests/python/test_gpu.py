"""CuPy and PyTorch on a real GPU. The daemon's capacity there is 2 GiB."""

import gc
import sys

import gpucache
import gpucache.cupy
import gpucache.torch
import numpy as np
import pytest
import weights_checks
from support import HAS_GPU, MIB

pytestmark = pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")

SPIN = """
extern "C" __global__ void fill_late(int *data, int count, int value) {
    for (long long start = clock64(); clock64() - start < 200000000;) {}
    for (int i = threadIdx.x; i < count; i += blockDim.x) data[i] = value;
}
"""


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def cupy():
    cupy = pytest.importorskip("cupy")
    gpucache.cupy.install()
    return cupy


@pytest.fixture(scope="module")
def fill_late(cupy):
    """Fills an array of int32 on the current stream, about 0.1 s from now."""
    kernel = cupy.RawKernel(SPIN, "fill_late")
    kernel.compile()
    return lambda a, value: kernel((1,), (256,), (a, np.int32(a.size), np.int32(value)))


def requested(memory="cuda:0"):
    gc.collect()
    if "cupy" in sys.modules:
        sys.modules["cupy"].get_default_memory_pool().free_all_blocks()
    return gpucache.memory_stats(memory).requested


def test_one_runtime_in_the_process(torch):
    gpucache.Pool("cuda:0").allocate(1)
    with open("/proc/self/maps") as maps:
        assert len({line.split()[-1] for line in maps if "libcudart.so" in line}) == 1


def test_cupy_computes_in_the_daemons_memory(cupy):
    before = requested()
    array = cupy.asarray(np.arange(MIB, dtype=np.int64))
    stats = gpucache.memory_stats("cuda:0")
    assert (stats.requested - before, stats.local) == (8 * MIB, 0), stats
    assert int((array * 2).sum()) == MIB * (MIB - 1)
    assert cupy.empty(0).size == 0
    assert cupy.get_default_memory_pool().used_bytes() == 8 * MIB
    del array
    assert requested() == before


def test_cupy_pinned(cupy):
    import cupyx

    host = cupyx.empty_pinned(MIB, np.float32)
    assert requested("pinned") >= 4 * MIB
    assert cupy.cuda.runtime.pointerGetAttributes(host.ctypes.data).type == 1
    host[:] = 3
    (cupy.asarray(host) + 1).get(out=host)
    assert (host == 4).all()


def test_cupy_frees_in_stream_order(cupy, fill_late):
    slow, quick = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
    cupy.empty(1, np.int32).fill(0)  # compiled now, and not while the kernel spins
    with slow:
        first = cupy.empty(MIB, np.int32)
        fill_late(first, 1)
    del first
    with quick:
        second = cupy.empty(MIB, np.int32)
        second.fill(2)
    del slow
    cupy.cuda.Device().synchronize()
    assert (second.get() == 2).all()


def test_cupy_gives_up_only_what_the_gpu_is_done_with(cupy, fill_late):
    side = cupy.cuda.Stream(non_blocking=True)
    array = cupy.empty(64 * MIB, np.int32)
    with side:
        fill_late(array[:MIB], 1)
    before = cupy.cuda.runtime.memGetInfo()[0]
    del array
    cupy.get_default_memory_pool().free_all_blocks()
    assert side.done
    assert cupy.cuda.runtime.memGetInfo()[0] >= before + 256 * MIB


def test_cupy_captures_a_graph(cupy):
    source = cupy.ones(MIB, np.int32)
    for non_blocking in False, True:
        (source + 1).sum()  # compiled now, and cached for another stream
        cupy.cuda.Device().synchronize()
        with cupy.cuda.Stream(non_blocking=non_blocking) as stream:
            stream.begin_capture()
            result = source + 1
            cupy.get_default_memory_pool().free_all_blocks()
            graph = stream.end_capture()
            graph.launch(stream)
            assert int(result.sum()) == 2 * MIB


def test_cupy_out_of_memory(cupy):
    held = cupy.empty(1200 * MIB, np.uint8)
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError) as caught:
        cupy.empty(1200 * MIB, np.uint8)
    assert isinstance(caught.value.__cause__, gpucache.OutOfMemoryError)
    cycle = [held]
    cycle.append(cycle)
    del held, cycle, caught
    assert cupy.empty(1200 * MIB, np.uint8).size
    cupy.get_default_memory_pool().free_all_blocks()


def test_views_share_and_keep_a_block(torch, cupy):
    before = requested()
    with gpucache.Pool("cuda:0") as pool, pool.allocate(MIB) as block:
        address = block.address
        tensors = [torch.from_dlpack(block), torch.as_tensor(block, device="cuda")]
        arrays = [cupy.from_dlpack(block), cupy.asarray(block)]
    del block, pool
    pointers = [t.data_ptr() for t in tensors] + [a.data.ptr for a in arrays]
    assert pointers == [address] * 4
    tensors[0].fill_(7)
    torch.cuda.synchronize()
    assert int(tensors[1].sum()) == 7 * MIB
    assert [(a.get() == 7).all() for a in arrays] == [True, True]
    assert requested() == before + MIB
    del tensors, arrays
    assert requested() == before


def test_dlpack_makes_the_consumer_wait(torch, cupy, fill_late):
    producer, consumer = cupy.cuda.Stream(non_blocking=True), torch.cuda.Stream()
    with gpucache.Pool("cuda:0").allocate(MIB, producer) as block:
        with producer:
            fill_late(cupy.asarray(block).view(np.int32), 5)
        with torch.cuda.stream(consumer):
            seen = torch.from_dlpack(block).view(torch.int32).cpu()
    assert (seen == 5).all()


def test_managed_and_pinned_blocks(torch, cupy):
    with gpucache.Pool("managed:0").allocate(MIB) as block:
        np.frombuffer(block, np.uint8)[:] = 1
        assert int(cupy.from_dlpack(block).sum()) == MIB
    with gpucache.Pool("pinned").allocate(MIB) as block:
        assert int(torch.from_dlpack(block).fill_(2).cuda().sum()) == 2 * MIB


def test_a_published_buffer(torch, cupy, name):
    with gpucache.Buffer.create("cuda:0", name, MIB) as buffer:
        torch.from_dlpack(buffer).fill_(9)
        buffer.publish()
    with gpucache.Buffer.open("cuda:0", name) as buffer:
        views = torch.from_dlpack(buffer), cupy.from_dlpack(buffer)
        views += (cupy.asarray(buffer),)
    assert [int(view.sum()) for view in views] == [9 * MIB] * 3


def test_all_kinds_of_tensors(torch, name):
    weights_checks.all_kinds_of_tensors(torch, "cuda", name)


def test_a_model_across_processes(torch, python, name):
    weights_checks.a_model_across_processes(python, "cuda", name)


def test_the_variable_installs_the_allocator(torch, python):
    child = python(
        """
        import torch
        tensor = torch.ones(1 << 20, device="cuda")
        import gpucache.torch
        stats = gpucache.memory_stats("cuda:0")
        assert stats.requested >= 4 << 20 and stats.local == 0, stats
        load = lambda: {"a": tensor}
        print(int(gpucache.torch.shared_state_dict("hooked", load, "cuda")["a"].sum()))
        """,
        GPUCACHE_TORCH="1",
    )
    assert child.output() == str(MIB)
