"""A program that sleeps between requests gives what it gives alone."""

import contextlib
import os
import subprocess

import gpucache.torch
import pytest
import torch
from harness import compared
from support import MIB, daemon_view, empty, filled, fits, is_served, values

SIZE = 16 * MIB


def asleep():
    return gpucache.torch.asleep() if is_served() else contextlib.nullcontext()


def mark(tensor, tag):
    if is_served():
        gpucache.torch.mark(tensor, tag)


def take_all():
    if is_served():
        subprocess.run(["gpucachectl", "sleep", "--pid", str(os.getpid())], check=True)
        assert daemon_view()["leased"] == 0


@compared(gpus="256", options="swap=on")
def test_tensors_and_a_graph_outlast_a_neighbours_turn(neighbour):
    weights = torch.arange(10 * SIZE // 4, dtype=torch.int32).cuda()
    small, source = filled(1000, 5), empty(SIZE)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = source.clone()
    seen = []
    for value in 2, 3:
        source.fill_(value)
        with asleep():
            assert neighbour.call(fits, 8 * SIZE) == is_served()
            take_all()
        graph.replay()
        seen += values(result) + values(small)
    assert torch.equal(weights.cpu(), torch.arange(len(weights), dtype=torch.int32))
    return seen


@compared(gpus="256", options="swap=on,swap_digests=off")
def test_marks_spare_copies_and_never_reach_another_tensor():
    weights, cache = filled(SIZE, 1), filled(SIZE, 2)
    mark(weights[1:], "constant")
    mark(cache, "discardable")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        first, second = filled(2 * MIB, 3), filled(2 * MIB, 4)  # in one segment
    graph.replay()
    mark(first, "discardable")
    written = []
    for _ in range(2):
        with asleep():
            take_all()
        written.append(daemon_view()["copied_out"] if is_served() else 0)
    assert not is_served() or 2 * written[0] - written[1] == SIZE
    return values(weights), values(second)


@pytest.mark.parametrize("swap", ["on", "off"])
@compared(options="swap={swap}")
def test_misuse_is_explained(swap):
    tensor = filled(MIB, 1)
    if is_served() and swap == "off":
        with pytest.raises(RuntimeError, match="swap=on"):
            gpucache.torch.sleep()
    elif is_served():
        with pytest.raises(ValueError, match="no tag"):
            mark(tensor, "fixed")
        with pytest.raises(ValueError, match="CUDA tensor"):
            mark(torch.zeros(1), "constant")
        with asleep(), pytest.raises(RuntimeError, match="asleep"):
            empty(MIB)
    return values(tensor)
