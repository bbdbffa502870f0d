"""The cases of gpu_check.py that need one process. Each takes whether gpucache is installed.

A case that is compared also runs under PyTorch's own allocator, and must return the same.
"""

import ctypes
import gc
import json
import os
import subprocess
import sys
import threading
import time
from dataclasses import dataclass, field

MIB = 1 << 20
GIB = 1 << 30
CYCLES_100_MS = 200_000_000

torch = None  # set by run(), so that the list of cases can be read without PyTorch


@dataclass
class Feature:
    function: object
    compared: bool = True
    tolerance: float = 0  # where kernels are chosen by timing them
    options: str = ""
    capacity: str = ""  # of a daemon of its own
    environment: dict = field(default_factory=dict)
    fresh: bool = False  # needs a process in which no other case has run
    alone: bool = False  # needs the whole GPU
    needs: str = "torch"  # a module, without which it is skipped
    computes: bool = (
        False  # asserts on arithmetic, or needs kernels that the simulator lacks
    )

    @property
    def shares_processes(self):
        own = self.options or self.capacity or self.environment
        return not (own or self.fresh or self.alone)


FEATURES = {}


def feature(**settings):
    def add(function):
        FEATURES[function.__name__] = Feature(function, **settings)
        return function

    return add


def run(name, ours):
    global torch
    import gpucache.torch
    import torch

    if ours:
        gpucache.torch.install(FEATURES[name].options)
    result = FEATURES[name].function(ours)
    torch.cuda.synchronize()
    assert torch.cuda.get_allocator_backend() == ("gpucache" if ours else "native")
    gc.collect()
    torch.cuda.empty_cache()
    return result


def empty(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def error_of(kind, function):
    try:
        function()
    except kind as error:
        return str(error)
    raise AssertionError(f"no {kind.__name__} was raised")


def gpucachectl(*arguments):
    tool = os.path.join(os.environ["GPUCACHE_BUILD_DIR"], "client/ctl/gpucachectl")
    return subprocess.run(
        [tool, *arguments], check=False, capture_output=True, timeout=20
    )


def network(width=256):
    torch.manual_seed(1)
    nn = torch.nn
    layers = [nn.Linear(width, 4 * width), nn.GELU(), nn.LayerNorm(4 * width)]
    return nn.Sequential(*layers, nn.Linear(4 * width, width)).cuda()


def batch(step, rows=512):
    return torch.randn(rows, 256, generator=torch.Generator().manual_seed(step)).cuda()


def train(model, forward, rows=(512,) * 6):
    optimizer = torch.optim.AdamW(model.parameters())
    losses = []
    for step, count in enumerate(rows):
        optimizer.zero_grad()
        loss = forward(batch(step, count)).float().square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


# ---- The slowest first ----


@feature(tolerance=1e-3, fresh=True, computes=True)
def compiled(ours):
    model = network()
    return train(model, torch.compile(model))


@feature(tolerance=1e-3, fresh=True, computes=True)
def reduce_overhead(ours):
    from torch._inductor.cudagraph_trees import get_manager

    model = network()
    losses = train(model, torch.compile(model, mode="reduce-overhead"))
    assert any(get_manager(0, False).roots.values()), "nothing was captured"
    return losses


@feature(tolerance=1e-3, fresh=True, computes=True)
def checkpoints(ours):
    """A new branch after a replay makes torch.compile restore a pool's earlier state."""
    from torch._inductor import config
    from torch._inductor.cudagraph_trees import get_manager

    config.triton.slow_path_cudagraph_asserts = True
    first, left, right = (
        torch.compile(function, mode="reduce-overhead")
        for function in (lambda x: (x + 1, x * 2), lambda x: x.sin(), lambda x: x * x)
    )
    sums = []
    for step, branch in enumerate([left] * 4 + [right] * 4 + [left]):
        torch.compiler.cudagraph_mark_step_begin()
        kept, dropped = first(batch(step))
        del dropped
        sums.append((branch(kept).abs() + kept.abs()).sum().item())
        del kept
    assert get_manager(0, False).debug_checkpointing_counter > 0
    return sums


@feature(tolerance=1e-2, fresh=True, computes=True)
def cudnn_benchmark(ours):
    torch.backends.cudnn.benchmark = True
    torch.manual_seed(1)
    model = torch.nn.Sequential(
        torch.nn.Conv2d(16, 64, 3), torch.nn.Conv2d(64, 8, 3)
    ).cuda()
    return train(model, lambda x: model(x.view(8, 16, 32, 32)))


@feature(environment={"WORLD_SIZE": "2"}, computes=True)
def nccl(ours):
    """One rank, in the environment that a launcher gives a job of several."""
    distributed = torch.distributed
    distributed.init_process_group(
        "nccl", store=distributed.HashStore(), rank=0, world_size=1
    )
    model = network()
    losses = train(model, torch.nn.parallel.DistributedDataParallel(model))
    distributed.destroy_process_group()
    return losses


def is_all(tensor, value):
    """On the CPU, so that it holds on the simulator too."""
    return bool((tensor.cpu() == value).all())


def receive_and_overwrite(queue, ours):
    import gpucache.torch
    import torch

    if ours:
        gpucache.torch.install()
    tensor = queue.get(timeout=20)
    assert is_all(tensor, 1)
    tensor.fill_(2)
    torch.cuda.synchronize()


@feature(compared=False, fresh=True)
def send_tensor(ours):
    """To a receiver with gpucache, and to one without."""
    context = torch.multiprocessing.get_context("spawn")
    sent = []
    for is_ours in True, False:
        queue, tensor = context.Queue(), empty(1000).fill_(1)
        receiver = context.Process(
            target=receive_and_overwrite, args=(queue, is_ours), daemon=True
        )
        receiver.start()
        queue.put(tensor)
        sent.append((receiver, tensor, queue))
    for receiver, tensor, _ in sent:
        receiver.join()
        assert receiver.exitcode == 0 and is_all(tensor, 2)


@feature(fresh=True)
def profiler(ours):
    empty(1)
    with torch.profiler.profile(profile_memory=True) as profile:
        tensor = torch.ones(MIB, device="cuda")
        del tensor
    usage = {
        event.key: event.self_device_memory_usage for event in profile.key_averages()
    }
    assert usage["aten::empty"] == 4 * MIB, usage
    return usage["aten::empty"], usage["[memory]"]


# ---- Ordinary use ----


@feature()
def training(ours):
    model = network()
    forward = torch.autocast("cuda", dtype=torch.bfloat16)(model.forward)
    return train(model, forward, rows=(512, 4096, 100, 30000, 512, 7))


@feature(fresh=True)
def statistics(ours):
    cuda = torch.cuda
    small, large, nothing = empty(1000), empty(64 * MIB), empty(0)
    placed = [small.data_ptr() % 512, large.data_ptr() % 512, nothing.data_ptr()]
    assert cuda.memory_reserved() >= cuda.memory_allocated()
    assert "Allocated memory" in cuda.memory_summary()
    seen = [cuda.memory_allocated(), torch.accelerator.memory_allocated()]
    seen.append(sum(segment["allocated_size"] for segment in cuda.memory_snapshot()))
    del large
    seen += [cuda.memory_allocated(), cuda.max_memory_allocated()]
    cuda.empty_cache()
    assert cuda.memory_reserved() < 64 * MIB <= cuda.max_memory_reserved()
    cuda.reset_peak_memory_stats()
    assert cuda.max_memory_reserved() == cuda.memory_reserved()
    stats = cuda.memory_stats()
    kinds = ("allocation", "allocated_bytes", "requested_bytes")
    seen += [value for key, value in stats.items() if key.split(".")[0] in kinds]
    raw = cuda.caching_allocator_alloc(4096, stream=cuda.Stream())
    seen.append(cuda.memory_allocated())
    cuda.caching_allocator_delete(raw)
    return [*placed, *seen, cuda.max_memory_allocated()]


@feature(compared=False, capacity="2GiB")
def out_of_memory(ours):
    observed = []
    kept = empty(GIB)
    torch._C._cuda_attach_out_of_memory_observer(lambda *facts: observed.append(facts))
    for size in (3 * GIB // 2, 1 << 40, 1 << 62):
        assert "CUDA out of memory." in error_of(
            torch.OutOfMemoryError, lambda n=size: empty(n)
        )
    assert torch.cuda.memory_stats()["num_ooms"] == len(observed) == 3
    del kept
    empty(3 * GIB // 2).fill_(1)

    torch.cuda.set_per_process_memory_fraction(
        GIB / torch.cuda.get_device_properties().total_memory
    )
    empty(GIB // 2)
    assert "fraction" in error_of(torch.OutOfMemoryError, lambda: empty(GIB + MIB))


@feature(compared=False, capacity="4GiB")
def mem_get_info(ours):
    """Callers add what is reserved but not allocated, so it must not count as free already."""
    before = torch.cuda.mem_get_info()[0]
    tensor = empty(2 * GIB)
    during = torch.cuda.mem_get_info()[0]
    del tensor
    after = torch.cuda.mem_get_info()[0]
    assert torch.cuda.memory_reserved() == 2 * GIB, "the memory was to stay cached"
    assert before - 2 * GIB == during == after, (before, during, after)
    assert torch.accelerator.get_memory_info()[0] == after


@feature()
def total_memory(ours):
    return torch.cuda.mem_get_info()[1]


def free_at_the_driver():
    runtime = ctypes.CDLL(f"libcudart.so.{torch.version.cuda.split('.')[0]}")
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    assert runtime.cudaMemGetInfo(ctypes.byref(free), ctypes.byref(total)) == 0
    return free.value


@feature(compared=False, alone=True)
def whole_gpu(ours):
    """Nearly all of it can be had, and empty_cache() gives that to the driver."""
    empty(1).fill_(1)  # Both contexts exist now.
    size = free_at_the_driver() - 256 * MIB
    empty(size)[-MIB:].fill_(1)
    assert free_at_the_driver() < GIB
    torch.cuda.empty_cache()
    assert free_at_the_driver() >= size


@feature(compared=False, fresh=True)
def default_transport(ours):
    """However many GPUs are visible."""
    kept = empty(MIB)
    clients = json.loads(gpucachectl("stats", "--json").stdout)["clients"]
    transports = [each["transport"] for each in clients if each["pid"] == os.getpid()]
    assert transports == ["ipc"] and kept.is_cuda, transports


@feature(compared=False, capacity="1GiB")
def wait_after_free(ours):
    """As FSDP2 does, it frees what another stream still reads, and only then waits for that."""
    reader, other = torch.cuda.Stream(), torch.cuda.Stream()
    tensor, seen = empty(600 * MIB), empty(MIB)
    tensor[:MIB].fill_(1)
    reader.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(reader):
        torch.cuda._sleep(3 * CYCLES_100_MS)
        seen.copy_(tensor[:MIB])
    del tensor
    torch.cuda.current_stream().wait_stream(reader)
    with torch.cuda.stream(other):
        empty(600 * MIB)[:MIB].fill_(2)  # There is no other memory.
    torch.cuda.synchronize()
    assert is_all(seen, 1)


@feature(compared=False, capacity="2GiB", options="wait_ms=20s")
def waiting(ours):
    """Python's other threads run, and allocate, while one waits for another process."""
    program = (
        "import torch, gpucache.torch; gpucache.torch.install()\n"
        "x = torch.empty(3 << 29, dtype=torch.uint8, device='cuda'); print(flush=True); input()\n"
        "del x; input()"
    )
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [sys.executable, "-c", program], stdin=pipe, stdout=pipe
    ) as holder:
        kept = empty(1000)
        assert holder.stdout.readline()
        got = []
        waiter = threading.Thread(target=lambda: got.append(empty(GIB)))
        waiter.start()
        waiter.join(1)
        kept = empty(1000), kept
        assert waiter.is_alive(), "it did not wait"
        holder.stdin.write(b"\n")
        holder.stdin.flush()
        waiter.join()
        holder.communicate(b"\n")
    assert got


@feature(computes=True)
def record_stream(ours):
    side = torch.cuda.Stream()
    sums = []
    for value in range(1, 5):
        tensor = torch.full((4 * MIB,), value, device="cuda")
        side.wait_stream(torch.cuda.current_stream())
        tensor.record_stream(side)  # this covers the work that follows, too
        with torch.cuda.stream(side):
            torch.cuda._sleep(CYCLES_100_MS)
            sums.append(tensor.sum())
        del tensor
        torch.full((4 * MIB,), -1, device="cuda")
    side.synchronize()
    assert [each.item() for each in sums] == [4 * MIB * value for value in range(1, 5)]


@feature()
def threads(ours):
    def work(number):
        with torch.cuda.stream(torch.cuda.Stream()):
            total = torch.zeros((), dtype=torch.int64, device="cuda")
            for step in range(300):
                total += torch.full((1 + 7919 * step,), number, device="cuda").sum()
            return total.item()

    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(6) as executor:
        return list(executor.map(work, range(6)))


@feature()
def external_stream(ours):
    empty(1)
    handle = ctypes.c_void_p()
    torch.cuda.check_error(
        torch.cuda.cudart().cudaStreamCreate(ctypes.addressof(handle))
    )
    with torch.cuda.stream(torch.cuda.ExternalStream(handle.value)):
        outliving = torch.ones(MIB, device="cuda") * 2 + 1
        total = outliving.sum().item()
    torch.cuda.check_error(torch.cuda.cudart().cudaStreamDestroy(handle.value))
    del outliving
    return total


@feature(fresh=True)
def mem_pool(ours):
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        tensor = torch.ones(16 * MIB, device="cuda")
    seen = [pool.use_count(), len(pool.snapshot()), torch.cuda.memory_allocated()]
    del tensor, pool
    torch.cuda.empty_cache()
    return [*seen, torch.cuda.memory_reserved()]


@feature(compared=False, fresh=True, computes=True)
def fork_and_exit(ours):
    assert not torch.cuda.is_initialized()
    for is_initialized in (False, True):
        kept = torch.ones(1000, device="cuda") if is_initialized else None
        if (child := os.fork()) == 0:
            status = 1
            try:
                del kept
                status = (
                    0
                    if is_initialized
                    else int(torch.ones(9, device="cuda").sum() != 9)
                )
            finally:
                os._exit(status)
        assert os.waitpid(child, 0)[1] == 0
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = kept * 2
    sys.freed_at_exit = (graph, output, kept)


# ---- CUDA graphs ----


def warm_up(function):
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            function()
    torch.cuda.current_stream().wait_stream(side)


def replayed(graph, source, output):
    """Between replays, other tensors overwrite all that the graph has let go of."""
    results = []
    for step in range(3):
        source.copy_(batch(step))
        others = [
            torch.full((size,), 7, device="cuda") for size in (100, 65536, 262144) * 8
        ]
        graph.replay()
        results.append(output.sum().item())
        assert all(is_all(other, 7) for other in others), "the replay wrote to a tensor"
        del others
        torch.cuda.empty_cache()
    return results


@feature()
def graph_training(ours):
    """The backward pass allocates on autograd's thread."""
    model, source, graph = network(), batch(0), torch.cuda.CUDAGraph()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def step():
        optimizer.zero_grad()
        loss = model(source).square().mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    warm_up(step)
    with torch.cuda.graph(graph):
        loss = step()
    return replayed(graph, source, loss)


@feature(environment={"PYTORCH_ALLOC_CONF": "expandable_segments:True"})
def graph_side_stream(ours):
    source, graph, side = batch(0), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.graph(graph):
        shared = source + 1
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            branch = (shared * 2).sin()
        shared.record_stream(side)
        del shared
        trunk = (source * 3).cos()
        torch.cuda.current_stream().wait_stream(side)
        output = branch + trunk
    del branch, trunk
    return replayed(graph, source, output)


@feature(fresh=True)
def graph_shared_pool(ours):
    source, first, second = batch(0), torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(first):
        (source + empty(256 * MIB).fill_(1)[:256]).sum()
    reserved = torch.cuda.memory_reserved()
    with torch.cuda.graph(second, pool=first.pool()):
        output = source * empty(256 * MIB).fill_(2)[:256]
    assert torch.cuda.memory_reserved() < reserved + 256 * MIB
    del first
    results = replayed(second, source, output)
    del second, output
    gc.collect()
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() < 256 * MIB
    return results


@feature()
def graphed_callables(ours):
    model = network()
    return train(model, torch.cuda.make_graphed_callables(model, (batch(0),)))


@feature(compared=False, capacity="4GiB", options="idle_ms=50", computes=True)
def graph_under_reclaim(ours):
    """Memory is asked back during a capture, and another thread allocates."""
    source, graph = batch(0), torch.cuda.CUDAGraph()
    freed_in_capture = empty(128 * MIB).fill_(1)
    with torch.cuda.graph(graph):
        output = source * 2
        del freed_in_capture
        other = threading.Thread(target=lambda: empty(512 * MIB))
        other.start()
        other.join()
        gpucachectl("trim")
        time.sleep(0.3)
        output = output + empty(64 * MIB).fill_(1)[:256]
    expected = [(batch(step) * 2 + 1).sum().item() for step in range(3)]
    assert replayed(graph, source, output) == expected


@feature(compared=False, capacity="1GiB")
def graph_failures(ours):
    source = batch(0)

    def capture(work):
        with (
            torch.cuda.stream(torch.cuda.Stream()),
            torch.cuda.graph(torch.cuda.CUDAGraph()),
        ):
            work(source + 1)

    assert "gpucache" in error_of(
        torch.OutOfMemoryError, lambda: capture(lambda _: empty(2 * GIB))
    )
    error_of(RuntimeError, lambda: capture(lambda tensor: tensor.sum().item()))
    # Each needs the segment of the last one closed, which a capture that lingered would prevent.
    for size in (600 * MIB, 700 * MIB, 800 * MIB):
        empty(size).fill_(1)
