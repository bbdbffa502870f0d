"""Named buffers."""

import os
import threading

import gpucache
import numpy as np
import pytest
from gpucache import Buffer
from support import Runtime, simulated


def listed(name):
    return [info for info in gpucache.list_buffers() if info.name == name]


def test_a_buffers_life(name, python):
    with pytest.raises(FileNotFoundError):
        Buffer.open("host", name)
    with Buffer.create("host", name, 5, "mode=0640,evictable=on,ttl_ms=1h") as buffer:
        memoryview(buffer)[:] = b"hello"
        buffer.publish("grüße")
    with pytest.raises(FileExistsError):
        Buffer.create("host", name, 5)
    code = (
        "import gpucache, sys; print(bytes(gpucache.Buffer.open('host', sys.argv[1])))"
    )
    assert python(code, name).output() == "b'hello'"

    (info,) = listed(name)
    assert (info.memory, info.size, info.metadata) == ("host", 5, "grüße")
    assert (info.owner, info.mode, info.is_evictable) == (os.getuid(), 0o640, True)
    assert info.is_published and 0 < info.expires_in_ms <= 3_600_000

    with Buffer.open("host", name) as buffer:
        view = np.from_dlpack(buffer)
        assert not view.flags.writeable and memoryview(buffer).readonly
        with pytest.raises(BufferError, match="read-only"):
            buffer.__dlpack__()
        with pytest.raises(ValueError, match="published"):
            buffer.publish()
    del buffer
    gpucache.remove_buffer("host", name)
    assert view.tobytes() == b"hello" and not listed(name)
    with pytest.raises(FileNotFoundError):
        gpucache.remove_buffer("host", name)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to become another user")
def test_another_user_needs_permission(name, python):
    code = """
        import gpucache, os, sys
        gpucache.version()  # The package may be in a folder that only root can read.
        os.setgroups([])
        os.setgid(61001)
        os.setuid(61001)
        print(bytes(gpucache.Buffer.open("host", sys.argv[1] + "open", "owner=root")))
        for call in gpucache.Buffer.open, gpucache.remove_buffer:
            try:
                call("host", sys.argv[1] + "closed", "owner=root")
            except PermissionError:
                print("refused")
    """
    for suffix, options in ("open", "mode=0644"), ("closed", ""):
        with Buffer.create("host", name + suffix, 1, options) as buffer:
            buffer.publish()
    assert python(code, name).output().split() == [r"b'\x00'", "refused", "refused"]


@pytest.mark.parametrize("keeps_a_view", [False, True])
def test_a_waiter_takes_over(name, keeps_a_view):
    taken = []
    waiter = threading.Thread(
        target=lambda: taken.append(Buffer.acquire("host", name, "wait_ms=1min"))
    )
    with Buffer.acquire("host", name) as first:
        assert first.must_fill
        with pytest.raises(BufferError, match="allocate"):
            memoryview(first)
        first.allocate(8)
        view = np.from_dlpack(first) if keeps_a_view else None
        waiter.start()
        with pytest.raises(TimeoutError):
            Buffer.acquire("host", name, "wait_ms=100")
    waiter.join()
    (second,) = taken
    del view, first
    second.allocate(3)
    second.publish()
    with Buffer.acquire("host", name) as third:
        assert (third.must_fill, bytes(third)) == (False, bytes(3))


def test_a_name_is_any_bytes():
    name = os.fsdecode(b"\xff\n")
    with Buffer.create("host", name, 1):
        assert listed(name)
    with pytest.raises(ValueError, match="255"):
        Buffer.open("host", "n" * 256)


@simulated
def test_on_a_device(name):
    cuda = Runtime()
    stream = cuda.stream()
    with Buffer.create("cuda:0", name, 64) as buffer:
        assert buffer.__cuda_array_interface__["data"] == (buffer.address, False)
        cuda.fill(buffer.address, 3, 64, stream)
        buffer.publish(stream=stream)
    with Buffer.open("cuda:0", name) as buffer:
        assert buffer.__dlpack_device__() == (2, 0)
        assert buffer.__cuda_array_interface__["data"] == (buffer.address, True)
        assert cuda.read(buffer.address, 64, cuda.stream()) == bytes([3] * 64)
