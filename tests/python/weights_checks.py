"""Checks of shared_state_dict() that hold on the CPU and on a GPU."""

import ctypes

import gpucache.torch

MODEL = """
import sys, torch, gpucache.torch
device, name = sys.argv[1:]

def build():
    torch.manual_seed(1)
    model = torch.nn.Sequential(
        torch.nn.Embedding(500, 64),
        torch.nn.TransformerEncoderLayer(64, 4, 128, batch_first=True),
        torch.nn.Linear(64, 500),
    )
    model[2].weight = model[0].weight
    return model.eval()

def load():
    print("loading")
    return build().to(device).state_dict()

print("ready")
input()
state = gpucache.torch.shared_state_dict(name, load, device)
model = build()
for parameter in model.parameters():
    parameter.data.zero_()
model.load_state_dict(state, assign=True)
assert model[0].weight.data_ptr() == model[2].weight.data_ptr() == state["0.weight"].data_ptr()
tokens = torch.arange(32, device=device).view(2, 16)
with torch.no_grad():
    expected = build().to(device)(tokens)
    while True:
        torch.testing.assert_close(model(tokens), expected)
        print("equal")
        if input() == "write":
            try:
                state["0.weight"].zero_().sum().item()
                print("written")
            except RuntimeError:
                print("faulted")
"""


def a_model_across_processes(python, device, name):
    loader, reader, writer = (python(MODEL, device, name) for _ in range(3))
    assert [child.line() for child in (loader, reader, writer)] == ["ready"] * 3
    loader.proceed()
    assert [loader.line(), loader.line()] == ["loading", "equal"]
    reader.proceed()
    assert reader.line() == "equal"
    loader.end()
    writer.proceed()
    assert writer.line() == "equal"
    writer.process.stdin.write(b"write\n")
    assert writer.line() == ("written" if device == "cpu" else "faulted")
    reader.proceed()
    assert reader.line() == "equal"


def samples(torch):
    torch.manual_seed(2)
    matrix = torch.randn(300, 7)
    kinds = "float64 float16 bfloat16 complex64 int8 uint8 int16 int32 int64 bool float8_e4m3fn"
    state = {k: (matrix.abs() * 3).to(getattr(torch, k)) for k in kinds.split()}
    return state | {
        "matrix": matrix,
        "tied": matrix,
        "transposed": matrix.t(),
        "strided": matrix[101::2, 3:],
        "reinterpreted": matrix.view(torch.int16),
        "tail": torch.randn(4 << 20)[-5:],
        "expanded": torch.randn(3).expand(4, 3),
        "conjugate": torch.randn(3, dtype=torch.complex64).conj(),
        "parameter": torch.nn.Parameter(torch.randn(3)),
        "scalar": torch.tensor(5),
        "empty": torch.empty(0, 3, dtype=torch.bfloat16),
        'odd "näme"\0': torch.ones(1),
    }


def place_on_a_gpu(address):
    driver, pointer = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint64(address)
    access, start, size = (ctypes.c_uint64() for _ in range(3))
    first_gpu, read_only = (ctypes.c_int * 2)(1, 0), 1
    status = driver.cuMemGetAccess(ctypes.byref(access), first_gpu, pointer)
    assert (status, access.value) == (0, read_only), "it is a private copy"
    results = ctypes.byref(start), ctypes.byref(size)
    assert driver.cuMemGetAddressRange_v2(*results, pointer) == 0
    return size.value, address - start.value


def place_of(tensor):
    """Each call maps the buffer anew, so a place is what is mapped and an offset."""
    address = tensor.data_ptr()
    if not address:
        return None
    if tensor.is_cuda:
        return place_on_a_gpu(address)
    with open("/proc/self/maps") as maps:
        for span, _, offset, device, inode, *_ in map(str.split, maps):
            start, end = (int(edge, 16) for edge in span.split("-"))
            if start <= address < end:
                assert inode != "0", "it is a private copy"
                return device, inode, int(offset, 16) + address - start
    raise AssertionError("it is not mapped")


def all_kinds_of_tensors(torch, device, name):
    original = samples(torch)
    first = gpucache.torch.shared_state_dict(name, lambda: original, device)
    second = gpucache.torch.shared_state_dict(name, None, device)
    assert list(first) == list(second) == list(original)
    for key, expected in original.items():
        tensor = second[key]
        facts = tensor.dtype, tensor.shape, tensor.stride(), tensor.device.type
        assert facts == (expected.dtype, expected.shape, expected.stride(), device), key
        wide = torch.complex128 if expected.is_complex() else torch.float64
        assert torch.equal(tensor.cpu().to(wide), expected.to(wide)), key
        assert place_of(tensor) == place_of(first[key]), key
    start = second["matrix"].data_ptr()
    assert second["tied"] is second["matrix"]
    assert second["transposed"].data_ptr() == start
    assert second["strided"].data_ptr() == start + 4 * (101 * 7 + 3)
    (info,) = (each for each in gpucache.list_buffers() if each.name == name)
    assert info.size < 1 << 20, "more than the tail of its storage was copied"
