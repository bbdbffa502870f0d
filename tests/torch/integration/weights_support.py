"""What the tests of shared weights have in common."""

import contextlib
import logging

import gpucache
import pytest
import torch
from harness import served

on_both = pytest.mark.parametrize("device", ["cpu", "cuda"])
without_install = served(allocator="native")


def bits(tensor):
    return tensor.detach().cpu().contiguous().view(-1).view(torch.uint8)


def tensors_of(model):
    parameters = dict(model.named_parameters(remove_duplicate=False))
    return parameters | dict(model.named_buffers(remove_duplicate=False))


def assert_equal(state, expected, device=None):
    assert list(state) == list(expected)
    for key, tensor in state.items():
        assert (tensor.dtype, tensor.shape) == (
            expected[key].dtype,
            expected[key].shape,
        )
        assert torch.equal(bits(tensor), bits(expected[key])), key
        assert device is None or tensor.device == torch.empty(0, device=device).device


def buffers():
    return [each for each in gpucache.list_buffers() if each.is_published]


def is_shared(tensor):
    """By what Linux and the library say, and not by the package's own records."""
    address = tensor.data_ptr()
    if tensor.is_cuda:
        return any(start <= address < start + size for start, size in _open_ranges())
    with open("/proc/self/maps") as maps:
        for line in maps:
            start, end = (int(edge, 16) for edge in line.split()[0].split("-"))
            if start <= address < end:
                return "memfd:" in line
    raise AssertionError("it is not mapped")


def _open_ranges():
    for each in buffers():
        if each.memory != "host" and each.users:
            with gpucache.Buffer.open(each.memory, each.name) as buffer:
                yield buffer.address, buffer.size


def private_keys(model):
    return [key for key, each in tensors_of(model).items() if not is_shared(each)]


@contextlib.contextmanager
def logged_lines():
    lines, handler = [], logging.Handler()
    handler.emit = lambda record: lines.append(record.getMessage())
    logging.getLogger("gpucache").addHandler(handler)
    try:
        yield lines
    finally:
        logging.getLogger("gpucache").removeHandler(handler)


@contextlib.contextmanager
def refused(kind, reason):
    """It raises so, and leaves no buffer, published or not."""
    before = len(gpucache.list_buffers())
    with pytest.raises(kind, match=reason):
        yield
    assert len(gpucache.list_buffers()) == before
