"""Under gpucachectl run, PyTorch's own allocator gives back its cache when others need the memory.

One process, which `gpucachectl run` starts, imports PyTorch once. Each program is a fork of it, with
GPUs and a daemon of its own.
"""

import contextlib
import ctypes
import json
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest
import torch
from gpucache._pressure import on_pressure  # a checkout lacks the rest of the package
from harness import Run
from support import (
    MIB,
    MINE,
    THEIRS,
    calls,
    delay,
    empty,
    filled,
    fits,
    held,
    keep_filled,
    kept,
    leave_idle,
    values,
    wait_until,
)
from test_fsdp import backward, sharded, step

PLAIN, EXPANDABLE = "expandable_segments:False", "expandable_segments:True"
GPU_MIB = 256
PAGE = 20 * MIB  # of an expandable segment
PART = 40 * MIB  # four of them fit on the GPU once, and not twice


def configure(allocator):
    torch._C._accelerator_setAllocatorSettings(allocator)


def turn(number):
    """Its tensors stay in the cache, but for a small one."""
    tensors = [empty(PART)[-MIB:].fill_(number + i) for i in range(4)]
    kept.append(tensors[1][-100:].clone())
    return [values(each) for each in tensors + kept]


def three_turns_each(outsider):
    results = []
    for number in range(0, 30, 10):
        results += turn(number), outsider.call(turn, number + 5)
    return results


def take_turns(outsider, allocator):
    configure(allocator)
    outsider.call(configure, allocator)
    return three_turns_each(outsider), torch.cuda.memory_snapshot()[0]["is_expandable"]


def async_pools_take_turns(outsider):
    assert torch.cuda.get_allocator_backend() == "cudaMallocAsync"
    results = three_turns_each(outsider)
    assert [each[:4] for each in results] == [
        [[first + i] for i in range(4)] for first in range(0, 30, 5)
    ]
    assert results[-2][4:] == [[1], [11], [21]]


def async_frees_behind_a_kernel_are_waited_for(outsider):
    outsider.call(keep_filled, 0, 0)
    tensors = [empty(PART) for _ in range(4)]
    delay(200)
    tensors.clear()
    assert outsider.call(fits, 4 * PART)


def free_bytes():
    return torch.cuda.mem_get_info()[0]


def reported_memory_can_be_had(outsider, allocator):
    """Though live blocks split the cache, and a graph holds on to its pool."""
    configure(allocator)
    outsider.call(free_bytes)
    graph, small = torch.cuda.CUDAGraph(), filled(100, MINE)
    with torch.cuda.graph(graph):
        empty(PART)[:100].copy_(small)
    leave_idle(3, PART)
    part = filled(12 * MIB, MINE)
    own, reserved = free_bytes(), torch.cuda.memory_reserved()
    assert own <= GPU_MIB * MIB - reserved
    wait_until(lambda: outsider.call(free_bytes) >= own + 2 * PART)
    reported = outsider.call(free_bytes)

    if os.environ["GPUCACHE_SHIM"] != "swap":  # where live memory makes room too
        assert not outsider.call(fits, GPU_MIB * MIB - 20 * MIB)
        assert torch.cuda.memory_reserved() == reserved, "it was emptied in vain"
    assert outsider.call(fits, reported // (2 * MIB) * (2 * MIB))
    graph.replay()
    assert values(part) == [MINE]


def fsdp2_gradients_outlast_the_unmap(outsider):
    """The step comes after the shim's first wait, as it can on another thread."""
    configure(EXPANDABLE)
    outsider.call(keep_filled, 0, 0)
    model, weights = sharded("fsdp2", 1), []
    backward(model, MINE)
    torch.cuda.synchronize()
    torch.cuda.empty_cache()  # or PyTorch would wait for the optimizer's stream by chance
    with torch.cuda.stream(torch.cuda.Stream()):
        leave_idle(1, PART)
    empty_cache = torch.cuda.empty_cache

    def step_and_empty_cache():
        delay(500)
        weights.extend(step(model))
        empty_cache()

    torch.cuda.empty_cache = step_and_empty_cache
    outsider.call(keep, free_bytes() // PAGE * PAGE - PAGE)
    outsider.call(keep_filled, 1, 2 * PAGE)
    assert [values(each) for each in weights] == [[MINE]]


def a_capture_keeps_its_cache_until_it_ends(outsider):
    outsider.call(keep_filled, 0, 0)
    graph, source = torch.cuda.CUDAGraph(), filled(100, MINE)
    with torch.cuda.stream(torch.cuda.Stream()):
        leave_idle(4, PART)
        graph.capture_begin()
        copy = source.clone()
        assert not outsider.call(fits, 4 * PART)
        graph.capture_end()
    assert outsider.call(fits, 4 * PART)
    source.fill_(THEIRS)
    graph.replay()
    assert values(copy) == [THEIRS]


def a_kernel_that_waits_for_the_program_does_not_stop_it(outsider):
    leave_idle(4, PART)
    with held(torch.cuda.Stream()):
        assert not outsider.call(fits, 4 * PART)
        leave_idle(4, PART)  # which takes the allocator's lock
        with torch.cuda.stream(torch.cuda.Stream()):
            graph, source = torch.cuda.CUDAGraph(), empty(100)
            graph.capture_begin()
            source.fill_(MINE)
            graph.capture_end()
    wait_until(lambda: outsider.call(fits, 4 * PART))


def node():
    return json.loads(subprocess.check_output(["gpucachectl", "stats", "--json"]))


def a_thread_that_waits_under_the_lock_stops_no_other(outsider):
    """Each count that the daemon asks for meanwhile would wait for the lock, with the GIL."""
    configure(EXPANDABLE)
    outsider.call(keep, 4 * PART)
    mine, counts = empty(PART)[-MIB:].fill_(MINE), []

    def make_room():
        wait_until(lambda: len(counts) >= 3 and node()["waiters"])
        outsider.call(drop_kept)

    with on_pressure(counts.append):
        threading.Thread(target=make_room).start()
        empty(3 * PART)[-MIB:].fill_(THEIRS)
    assert values(mine) == [MINE]


def keep(size):
    kept.append(empty(size))


def drop_kept():
    kept.clear()


def another_library_of_the_process_gets_the_cache():
    leave_idle(4, PART)
    size = ctypes.c_size_t(4 * PART)
    assert ctypes.CDLL(None).cudaMalloc(ctypes.byref(ctypes.c_void_p()), size) == 0


def has_context(device):
    return torch._C._cuda_hasPrimaryContext(device)


def a_trim_reaches_the_second_gpu_and_leaves_the_first_alone(allocator):
    configure(allocator)
    torch.cuda.set_device(1)
    leave_idle(2, PART)
    subprocess.check_call(["gpucachectl", "trim"], stdout=subprocess.DEVNULL)
    assert torch.cuda.memory_reserved() == 0
    assert has_context(1) and not has_context(0)


def importing_starts_nothing():
    assert len(os.listdir("/proc/self/task")) == 1
    assert calls("cuInit") == 0 and "cupy" not in sys.modules


BOTH = [{"allocator": PLAIN}, {"allocator": EXPANDABLE}]
PROGRAMS = {
    f"{program.__name__}{arguments.get('allocator', '')}": (
        program,
        arguments,
        settings,
    )
    for program, variants, settings in (
        (take_turns, BOTH, {}),
        (reported_memory_can_be_had, BOTH, {}),
        (fsdp2_gradients_outlast_the_unmap, [{}], {"CUDASIM_DEVICES": "512"}),
        (a_capture_keeps_its_cache_until_it_ends, [{}], {}),
        (a_kernel_that_waits_for_the_program_does_not_stop_it, [{}], {}),
        (
            a_thread_that_waits_under_the_lock_stops_no_other,
            [{}],
            {"GPUCACHE_OPTIONS": "wait_ms=forever"},
        ),
        (another_library_of_the_process_gets_the_cache, [{}], {}),
        (
            a_trim_reaches_the_second_gpu_and_leaves_the_first_alone,
            BOTH,
            {"CUDASIM_DEVICES": "256,256"},
        ),
        (importing_starts_nothing, [{}], {}),
        (async_pools_take_turns, [{}], {}),
        (async_frees_behind_a_kernel_are_waited_for, [{}], {}),
    )
    for arguments in variants
}


def run(name, has_daemon, **environment):
    program, arguments, settings = PROGRAMS[name]
    settings = {"CUDASIM_DEVICES": str(GPU_MIB), **settings, **environment}
    with tempfile.TemporaryDirectory(prefix="gpucache-torch.", dir="/tmp") as folder:
        backend = torch.cuda.get_allocator_backend()
        each = Run(backend, Path(folder, "run"), settings, has_daemon)
        with each.started(program, arguments):
            return each.finish()


def serve():
    """Runs each program that a line names, and answers with its outcome."""
    os.environ.pop("GPUCACHE_JOB", None)  # of another daemon
    for line in sys.stdin:
        with contextlib.redirect_stdout(sys.stderr):
            outcome = run(line.strip(), has_daemon=True)
        print(json.dumps(outcome), flush=True)
    os._exit(0)


@contextlib.contextmanager
def server_with(backend, *flags):
    command = ["gpucachectl", "run", *flags, "--", sys.executable, __file__]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = os.environ | {"PYTORCH_CUDA_ALLOC_CONF": f"backend:{backend}"}
    with subprocess.Popen(command, env=environment, **pipes) as server:

        def ask(name):
            print(name, file=server.stdin, flush=True)
            result, error = json.loads(server.stdout.readline())
            assert not error, error
            return result

        yield ask


@pytest.fixture(scope="module")
def counted():
    with server_with("native") as ask:
        yield ask


def test_the_backend_on_cuda_malloc_async():
    with server_with("cudaMallocAsync") as ask:
        for name in PROGRAMS:
            if name.startswith("async"):
                ask(name)


@pytest.mark.parametrize("name", [n for n in PROGRAMS if n.startswith("take_turns")])
def test_two_take_turns_with_the_same_results_as_alone_on_a_larger_gpu(counted, name):
    alone, error = run(name, has_daemon=False, CUDASIM_DEVICES=str(2 * GPU_MIB))
    assert not error, error
    assert alone[1] == name.endswith(EXPANDABLE)
    assert counted(name) == list(alone)
    assert "OutOfMemoryError" in run(name, has_daemon=False)[1]


@pytest.mark.parametrize(
    "name", [n for n in PROGRAMS if not n.startswith(("take_turns", "async"))]
)
def test_program(counted, name):
    counted(name)


@pytest.mark.parametrize("backend", ["native", "cudaMallocAsync"])
def test_under_swap(backend):
    """Without TEST_SCALE, only those that go another way than when counted, and do not wait."""
    is_whole = "TEST_SCALE" in os.environ
    with server_with(backend, "--swap") as ask:
        for name in PROGRAMS:
            is_chosen = is_whole or name.startswith(("another_library", "async_frees"))
            if is_chosen and name.startswith("async") == (backend != "native"):
                ask(name)


if __name__ == "__main__":
    serve()
