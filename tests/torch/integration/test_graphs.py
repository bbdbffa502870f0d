"""A graph keeps its addresses, and nothing that gpucache does unasked may spoil a capture."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from harness import compared
from support import (
    MIB,
    MINE,
    THEIRS,
    calls,
    delay,
    empty,
    filled,
    fits,
    keep_filled,
    kept_values,
    leave_idle,
    offer_idle_memory,
    values,
    wait_until,
)

SIZE = 32 * MIB
modes = pytest.mark.parametrize("mode", ["global", "thread_local", "relaxed"])


@contextlib.contextmanager
def capturing(mode):
    """Unlike torch.cuda.graph, it neither synchronizes nor empties the cache first."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin(capture_error_mode=mode)
        yield graph
        graph.capture_end()


def check_replays(graph, source, result):
    for value in 2, 3:
        source.fill_(value)
        graph.replay()
        assert values(result) == [value]


@compared()
def test_a_replay_and_later_tensors_leave_each_other_alone(neighbour):
    graph, source = torch.cuda.CUDAGraph(), empty(SIZE)
    with torch.cuda.graph(graph):
        result = source.clone().clone()  # the first copy is freed in the capture
    torch.cuda.empty_cache()
    keep_filled(3, SIZE)
    neighbour.call(keep_filled, 3, SIZE)
    check_replays(graph, source, result)
    assert kept_values() == neighbour.call(kept_values) == [[THEIRS]] * 3


@compared()
def test_graphs_share_a_pool_and_give_it_back():
    first, second, source = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph(), empty(SIZE)
    with torch.cuda.graph(first):
        middle = source.clone().clone()
    with torch.cuda.graph(second, pool=first.pool()):
        result = middle.clone()
    source.fill_(MINE)
    first.replay()
    second.replay()
    assert values(result) == [MINE]
    del first, second, source, middle, result
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == 0


@modes
@compared(options="idle_ms=100")
def test_decay_during_a_capture(mode):
    source = empty(SIZE)
    earlier = [filled(SIZE, MINE) for _ in range(8)]
    del earlier[4:]
    with capturing(mode) as graph:
        earlier.clear()
        time.sleep(0.6)  # nothing need happen, so there is no condition to wait for
        result = source.clone()
    check_replays(graph, source, result)
    offer_idle_memory()
    wait_until(lambda: torch.cuda.memory_reserved() <= 6 * SIZE)


@modes
@compared()
def test_a_neighbours_reclaim_during_a_capture(mode, neighbour):
    source = empty(SIZE)
    leave_idle(6, 100 * MIB)
    with capturing(mode) as graph:
        middle = source.clone()
        neighbour.call(
            fits, 600 * MIB
        )  # without gpucache it does not, so either is right
        result = middle.clone()
    check_replays(graph, source, result)
    offer_idle_memory()
    assert neighbour.call(fits, 600 * MIB)


def fill_if_it_fits(size):
    with contextlib.suppress(torch.OutOfMemoryError):
        keep_filled(1, size)


@compared(gpus="256")
def test_a_capture_is_no_excuse_to_give_up_a_block_that_is_read(neighbour):
    neighbour.call(keep_filled, 0, 0)
    source, result, copy = empty(MIB), empty(MIB), empty(96 * MIB)
    with torch.cuda.stream(torch.cuda.Stream()):
        read = filled(96 * MIB, MINE)
    torch.cuda.synchronize()
    delay(1500)
    copy.copy_(read)
    del read
    with capturing("global") as graph:
        result.copy_(source)
        neighbour.call(fill_if_it_fits, 96 * MIB)
    assert values(copy) == [MINE]
    check_replays(graph, source, result)


@pytest.mark.parametrize("mode", ["thread_local", "relaxed"])
@compared()
def test_another_thread_changes_streams_during_a_capture(mode):
    def work():
        for stream in streams:
            with torch.cuda.stream(stream):
                assert values(filled(SIZE, MINE)) == [MINE]

    source, streams = empty(SIZE), [torch.cuda.Stream() for _ in range(4)]
    with capturing(mode) as graph, ThreadPoolExecutor() as threads:
        threads.submit(work).result()
        result = source.clone()
    check_replays(graph, source, result)


@compared()
def test_a_capture_forks_and_joins():
    graph, source, side = torch.cuda.CUDAGraph(), empty(SIZE), torch.cuda.Stream()
    with torch.cuda.graph(graph):
        middle = source.clone()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            result = middle.clone()
        middle.record_stream(side)
        del middle
        other = filled(SIZE, THEIRS)
        torch.cuda.current_stream().wait_stream(side)
    check_replays(graph, source, result)
    assert values(other) == [THEIRS]


@compared()
def test_compiled_graph_trees_keep_their_results():
    # It takes no input, which would be copied by a kernel that the simulator lacks.
    compiled = torch.compile(
        lambda: torch.full((MIB,), MINE, device="cuda"), backend="cudagraphs"
    )
    for _ in range(4):  # it warms up, records, and then replays
        result = compiled()
        keep_filled(1, result.nbytes)
        assert values(result) == [MINE]
        result.fill_(0)
        del result
    assert kept_values() == [[THEIRS]] * 4
    assert calls("cudaGraphLaunch") > 0


class Copy(torch.nn.Module):
    def forward(self, tensor):
        return tensor.clone()


@compared()
def test_graphed_callables_run_forward_and_backward():
    def batch(value):
        return torch.full((MIB,), float(value), device="cuda", requires_grad=True)

    graphed = torch.cuda.make_graphed_callables(Copy(), (batch(0),))
    for value in 2, 3:
        tensor = batch(value)
        result = graphed(tensor)
        result.backward(batch(-value).detach())
        assert (values(result), values(tensor.grad)) == ([value], [-value])
