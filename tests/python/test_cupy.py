"""The real CuPy's pools, streams and graphs on the simulator. The daemon's capacity is 256 MiB."""

import importlib.util
import textwrap

import gpucache
import pytest
from support import MIB, simulated

pytestmark = [
    simulated,
    pytest.mark.skipif(not importlib.util.find_spec("cupy"), reason="needs CuPy"),
]

PRELUDE = """
import gc, sys, threading
import gpucache, gpucache.cupy, pytest
from simulated_cupy import cupy
from support import MIB, Runtime

runtime, pool = Runtime(), cupy.get_default_memory_pool()
Stream, alloc = cupy.cuda.Stream, cupy.cuda.alloc

def fill(memory, byte, stream):
    memory.memset_async(byte, memory.mem.size, stream)

def first_bytes(memory, stream):
    return set(runtime.read(memory.ptr, 4096, stream.ptr))

def served(memory="cuda:0"):
    return gpucache.memory_stats(memory).requested
"""
SLOW_KERNELS = {"CUDASIM_DELAY_US": "200000"}


@pytest.fixture
def run(python):
    def start(code, *arguments, **environment):
        return python(PRELUDE + textwrap.dedent(code), *arguments, **environment)

    return start


def succeeds(child):
    child.output()
    assert child.stderr() == ""


def test_the_default_pool_does_what_it_does_alone(run):
    code = """
        def show():
            print(pool.used_bytes(), pool.total_bytes(), pool.n_free_blocks(), pool.get_limit())

        is_ours = sys.argv[1] != "alone"
        if sys.argv[1] == "at first":
            gpucache.cupy.install()
        pool.set_limit(size=64 * MIB)
        earlier, cached = alloc(3 * MIB), alloc(5 * MIB)
        del cached
        if sys.argv[1] == "later":
            gpucache.cupy.install()
        assert cupy.get_default_memory_pool() is pool
        show()
        array = cupy.empty(40 * MIB, "uint8")
        assert (served() >= 40 * MIB) == is_ours
        show()
        with pytest.raises(cupy.cuda.memory.OutOfMemoryError, match="limit set to"):
            alloc(30 * MIB)
        del array, earlier
        show()
        pool.free_all_blocks()
        show()
        assert served() == pool.total_bytes() == 0
    """
    alone, *ours = (run(code, when) for when in ("alone", "at first", "later"))
    assert [child.output() for child in ours] == [alone.output()] * 2


def test_installing_and_hits_make_no_call(run):
    child = run("""
        gpucache.cupy.install()
        gpucache.cupy.install()
        assert runtime.calls("any") == 0
        alloc(MIB), cupy.cuda.alloc_pinned_memory(MIB)
        files = set()
        sys.setprofile(lambda frame, *event: files.add(frame.f_code.co_filename))
        alloc(MIB), cupy.cuda.alloc_pinned_memory(MIB)
        sys.setprofile(None)
        assert served() == served("pinned") == MIB
        assert not [file for file in files if "/gpucache/" in file], files
    """)
    succeeds(child)


@pytest.mark.parametrize("gives_up", ["pass", "pool.free_all_blocks()"])
def test_no_other_stream_gets_a_block_early(run, gives_up):
    child = run(
        f"""
        gpucache.cupy.install()
        own, side, other = (Stream(non_blocking=True) for _ in range(3))
        with own:
            neighbour, first = alloc(4096), alloc(4096)
        fill(first, 1, side)
        del first
        {gives_up}
        with other:
            second = alloc(4096)
        fill(second, 2, other)
        runtime.call("cudaDeviceSynchronize")
        assert first_bytes(second, other) == {{2}}
        """,
        **SLOW_KERNELS,
    )
    succeeds(child)


def test_no_other_process_gets_a_block_early(run):
    waiter = """
        gpucache.cupy.install("wait_ms=forever")
        print("asking")
        memory = alloc(200 * MIB)
        fill(memory, 2, Stream.null)
        assert first_bytes(memory, Stream.null) == {2}
    """
    holder = """
        gpucache.cupy.install()
        memory, side = alloc(200 * MIB), Stream(non_blocking=True)
        print("holding")
        input()
        fill(memory, 1, side)
        del memory
        pool.free_all_blocks()
        assert runtime.library.cudaStreamQuery(runtime.pointer(side.ptr)) == 0
    """
    holder = run(holder, **SLOW_KERNELS)
    assert holder.line() == "holding"
    waiter = run(waiter)
    assert waiter.line() == "asking"
    holder.proceed()
    succeeds(holder)
    succeeds(waiter)


def test_what_is_given_up_is_the_drivers(run):
    child = run("""
        gpucache.cupy.install()
        kept, *given_up = (alloc(size * MIB) for size in (4, 4, 4, 100))
        before = cupy.cuda.runtime.memGetInfo()[0]
        del given_up
        pool.free_all_blocks()
        assert cupy.cuda.runtime.memGetInfo()[0] >= before + 108 * MIB
        assert gpucache.memory_stats("cuda:0").leased == 4 * MIB
    """)
    succeeds(child)


@pytest.mark.parametrize("options", ["", "wait_ms=forever"])
def test_running_out_frees_the_cache_and_collects_garbage(run, options):
    code = """
        gpucache.cupy.install(sys.argv[1])
        gc.disable()
        with Stream():
            alloc(160 * MIB)
        cycle = [alloc(170 * MIB)]
        cycle.append(cycle)
        del cycle
        memory = alloc(180 * MIB)
        assert pool.total_bytes() == served() == 180 * MIB
    """
    succeeds(run(code, options))


def test_out_of_memory_says_who_holds_it(run):
    code = """
        gpucache.cupy.install()
        with pytest.raises(cupy.cuda.memory.OutOfMemoryError) as caught:
            alloc(160 * MIB)
        assert isinstance(caught.value.__cause__, gpucache.OutOfMemoryError)
        assert pool.total_bytes() == 0
    """
    with gpucache.Pool("cuda:0") as pool, pool.allocate(160 * MIB):
        succeeds(run(code))


def test_each_device_has_its_own_memory(run):
    child = run("""
        gpucache.cupy.install()
        with cupy.cuda.Device(1):
            memory = alloc(MIB)
        assert (memory.device_id, served("cuda:1"), served("cuda:0")) == (1, MIB, 0)
    """)
    succeeds(child)


def test_an_array_can_be_exported_as_cuda_mallocs_memory_can(run):
    code = """
        import ctypes
        gpucache.cupy.install()
        arrays = [alloc(size) for size in (4096, 4096, MIB, 3 * MIB, 3 * MIB)]
        handles = [ctypes.create_string_buffer(64) for _ in arrays]
        for array, handle in zip(arrays, handles):
            runtime.call("cudaIpcGetMemHandle", handle, runtime.pointer(array.ptr))
        assert len({handle.raw for handle in handles}) == len(arrays)
    """
    succeeds(run(code, CUDASIM_PEERS="0"))


def test_pinned_memory(run):
    child = run(
        """
        pinned = cupy.get_default_pinned_memory_pool()
        earlier = cupy.cuda.alloc_pinned_memory(100)
        gpucache.cupy.install("max_alloc=200MiB")
        del earlier
        host, device = cupy.cuda.alloc_pinned_memory(MIB), alloc(MIB)
        assert served("pinned") == MIB
        side = Stream(non_blocking=True)
        device.copy_to_host_async(host.ptr, MIB, side)
        del host
        assert pinned.n_free_blocks() == 2
        pinned.free_all_blocks()
        assert runtime.library.cudaStreamQuery(runtime.pointer(side.ptr)) == 0
        assert gpucache.memory_stats("pinned").leased == 0
        with pytest.raises(cupy.cuda.runtime.CUDARuntimeError) as caught:
            cupy.cuda.alloc_pinned_memory(201 * MIB)
        assert caught.value.status == 2
        """,
        **SLOW_KERNELS,
    )
    succeeds(child)


@pytest.mark.parametrize("mode", ["Relaxed", "Global"])
@pytest.mark.parametrize("kind", ["blocking", "non-blocking"])
def test_nothing_spoils_a_capture(run, kind, mode):
    code = """
        gpucache.cupy.install()
        stream = Stream(non_blocking=sys.argv[1] != "blocking")
        blocks = [gpucache.Pool("cuda:0").allocate(MIB, each) for each in (None, Stream.null)]
        blocks.append(gpucache.Buffer.create("cuda:0", "unpublished", MIB))
        alloc(100 * MIB), cupy.cuda.alloc_pinned_memory(MIB)

        def give_up():
            pool.free_all_blocks()
            cupy.get_default_pinned_memory_pool().free_all_blocks()
            blocks.clear()

        with stream:
            stream.begin_capture(getattr(cupy.cuda.runtime, "streamCaptureMode" + sys.argv[2]))
            result, host = alloc(2 * MIB), cupy.cuda.alloc_pinned_memory(2 * MIB)
            fill(result, 7, stream)
            other_thread = threading.Thread(target=give_up)
            other_thread.start()
            other_thread.join()
            with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
                alloc(300 * MIB)
            graph = stream.end_capture()
        assert served() == served("pinned") == 2 * MIB
        assert gpucache.memory_stats("cuda:0").leased == 2 * MIB
        graph.launch(stream)
        assert first_bytes(result, stream) == {7}
    """
    succeeds(run(code, kind, mode))


def test_a_capture_that_goes_round_cupys_streams(run):
    child = run("""
        gpucache.cupy.install()
        alloc(100 * MIB)
        with Stream(non_blocking=True) as stream, runtime.capturing(stream.ptr):
            pool.free_all_blocks()
        memory = alloc(MIB)
        assert served() == MIB
    """)
    succeeds(child)


def test_a_capture_that_cannot_begin_holds_nothing_back(run):
    child = run("""
        gpucache.cupy.install()
        alloc(MIB)
        with pytest.raises(RuntimeError, match="legacy"):
            Stream.null.begin_capture()
        pool.free_all_blocks()
        assert served() == 0
    """)
    succeeds(child)
