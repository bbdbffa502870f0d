"""What the tests of shared weights have in common."""

import contextlib
import ctypes
import logging

import gpucache
import pytest
import torch
from gpucache.torch import shared_state_dict
from harness import served

_ON_A_DEVICE = _READ_ACCESS = 1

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


def network():
    torch.manual_seed(1)
    model = torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(3)))
    model[2].weight = model[0].weight
    return model


def shared_network(device):
    model = network()
    state = shared_state_dict("network", model.state_dict, device)
    model.load_state_dict(state, assign=True)
    model[2].weight = model[0].weight
    return model


def buffers():
    return [each for each in gpucache.list_buffers() if each.is_published]


def is_shared(tensor):
    """By what Linux and CUDA say, and not by the package's own records."""
    address = tensor.data_ptr()
    if tensor.is_cuda:
        return _is_read_only(address, tensor.device.index)
    with open("/proc/self/maps") as maps:
        for line in maps:
            start, end = (int(edge, 16) for edge in line.split()[0].split("-"))
            if start <= address < end:
                return "memfd:" in line
    raise AssertionError("it is not mapped")


def _is_read_only(address, device):
    flags, location = ctypes.c_ulonglong(), (ctypes.c_int * 2)(_ON_A_DEVICE, device)
    status = ctypes.CDLL("libcuda.so.1").cuMemGetAccess(
        ctypes.byref(flags), location, ctypes.c_uint64(address)
    )
    return status == 0 and flags.value == _READ_ACCESS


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
