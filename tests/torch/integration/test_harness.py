"""That the other tests can fail, and that PyTorch's kernels do what they rely on."""

import os

import pytest
import torch
from harness import compared
from support import MIB, empty, filled, held, is_served, values


def fails_when_served():
    assert not is_served()


def dies_when_served():
    if is_served():
        os._exit(3)


def fails_in_a_neighbour(neighbour, outsider):
    outsider.call(fails_when_served)
    neighbour.call(fails_when_served)


def races():
    first, second, side = filled(MIB, 1), empty(MIB), torch.cuda.Stream()
    torch.cuda.synchronize()
    with held(torch.cuda.current_stream()):
        torch.add(first, first, out=second)
        with torch.cuda.stream(side):
            first.fill_(2)


@pytest.mark.parametrize(
    ("program", "complaint"),
    [
        (is_served, "True under gpucache, but False without"),
        (fails_when_served, "under gpucache: Traceback"),
        (dies_when_served, "under gpucache: the process ended with status or signal 3"),
        (fails_in_a_neighbour, "(?s)under gpucache: .* in another process"),
        (races, "CUDA was misused: .* unordered with an unfinished kernel"),
    ],
    ids=["result", "assertion", "death", "neighbour", "violation"],
)
def test_a_fault_is_noticed(program, complaint):
    with pytest.raises(pytest.fail.Exception, match=complaint):
        compared()(program)()


@compared()
def test_fills_and_copies_are_exact():
    types = (
        "bool uint8 int8 int16 int32 int64 half bfloat16 float double cfloat cdouble"
    )
    for dtype in [getattr(torch, name) for name in types.split()]:
        expected = torch.zeros(5000, dtype=dtype)
        tensor = torch.zeros(5000, dtype=dtype, device="cuda")
        for each in expected, tensor:
            each[1:1000].fill_(3)  # not aligned, which takes another kernel
            each[2048:4096].fill_(5)
        assert torch.equal(tensor.clone().cpu(), expected), dtype
    assert values(torch.arange(3).cuda()) == [0, 1, 2]
