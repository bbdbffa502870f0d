"""What the programs share. The simulator fills and copies but does no arithmetic, so they write with
fill_() and copy_(), and compare on the CPU."""

import contextlib
import ctypes
import json
import os
import subprocess
import time

import torch

MIB, GIB = 1 << 20, 1 << 30
TIMEOUT_S = 30
CYCLES_PER_MS = 2_000_000
MINE, THEIRS = 1, 7  # what a program writes, and what must not get into it

process = ctypes.CDLL(None)  # with the simulator's CUDA runtime
kept = []  # by a Peer, between calls
_semaphores = []  # which a stream may reach at any time


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_S
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)


def is_served():
    return torch.cuda.get_allocator_backend() == "gpucache"


def empty(size, device="cuda"):
    return torch.empty(size, dtype=torch.uint8, device=device)


def filled(size, value, device="cuda"):
    return empty(size, device).fill_(value)


def values(tensor):
    """The distinct elements, in order."""
    copy = tensor.detach().cpu()
    low, high = copy.aminmax()
    return [low.item()] if low == high else copy.unique().tolist()


def leave_idle(count, size):
    blocks = [empty(size) for _ in range(count)]
    blocks.clear()


def offer_idle_memory():
    """What a program must do for its neighbours under PyTorch's allocator alone."""
    if not is_served():
        torch.cuda.empty_cache()


def keep_filled(count, size):
    kept.extend(filled(size, THEIRS) for _ in range(count))
    torch.cuda.current_stream().synchronize()


def kept_values():
    return [values(each) for each in kept]


def fits(size):
    """Whether such a tensor can be had. It is the driver's again afterwards."""
    try:
        empty(size)
    except torch.OutOfMemoryError:
        return False
    torch.cuda.empty_cache()
    return True


def delay(ms):
    """Puts the current stream behind the CPU, for a program that goes on to wait for it."""
    torch.cuda._sleep(ms * CYCLES_PER_MS)


@contextlib.contextmanager
def held(stream):
    """Within it, the stream runs nothing new. Whatever waits for the stream hangs."""
    semaphore = (ctypes.c_long * 8)()
    _semaphores.append(semaphore)
    process.sem_init(semaphore, 0, 0)
    cuda("LaunchHostFunc", handle(stream), process.sem_wait, semaphore)
    try:
        yield
    finally:
        process.sem_post(semaphore)


def cuda(name, *arguments):
    """Calls the runtime, as another library in the process would."""
    status = process[f"cuda{name}"](*arguments)
    assert status == 0, f"cuda{name} gave error {status}"


def handle(stream):
    return ctypes.c_void_p(stream.cuda_stream)


def cuda_malloc_and_free(size):
    pointer = ctypes.c_void_p()
    cuda("Malloc", ctypes.byref(pointer), ctypes.c_size_t(size))
    cuda("Free", pointer)


class _Extras(ctypes.Structure):
    """As struct cudasim."""

    _fields_ = (
        ("calls", ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_char_p)),
        ("node_calls", ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_char_p)),
        ("bytes_in_use", ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_int)),
        ("unused", ctypes.c_void_p * 7),
        ("thread_calls", ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_char_p)),
    )


def calls(function):
    """How often this process has called it."""
    return _Extras.in_dll(process, "cudasim_extras").calls(function.encode())


def thread_calls(function):
    """The same for this thread, without the library's background threads."""
    return _Extras.in_dll(process, "cudasim_extras").thread_calls(function.encode())


def bytes_in_use():
    """Of the first GPU, by all processes."""
    return _Extras.in_dll(process, "cudasim_extras").bytes_in_use(0)


def daemon_view():
    """This process's row for the first GPU in `gpucachectl stats`."""
    stats = json.loads(subprocess.check_output(["gpucachectl", "stats", "--json"]))
    [row] = [
        each
        for each in stats["clients"]
        if (each["pid"], each["memory"]) == (os.getpid(), "cuda:0")
    ]
    return row
