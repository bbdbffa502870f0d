"""What the wheel carries, and what a user without root needs of it."""

import importlib.metadata
import json
import os
import re
import signal
import socket
import struct
import subprocess
from pathlib import Path

import gpucache
import pytest
from support import IS_SIMULATED

PACKAGE = Path(gpucache.__file__).parent
GLIBC = re.compile(r"lib(c|m|dl|rt|pthread)\.so")


def test_its_files():
    assert gpucache.version() == importlib.metadata.version("gpucache-client")
    assert (gpucache.include_dir() / "gpucache.h").exists()
    assert (PACKAGE / "py.typed").exists()
    assert (PACKAGE / "torch/adapter/adapter.cpp").exists()


@pytest.mark.skipif(not IS_SIMULATED, reason="needs a wheel for CUDA")
def test_the_shim_serves_a_program(python):
    code = """
        import ctypes, json, os, subprocess, sys
        ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)
        pointer = ctypes.c_void_p()
        status = ctypes.CDLL(None).cudaMalloc(ctypes.byref(pointer), ctypes.c_size_t(1024))
        stats = json.loads(subprocess.check_output(["gpucachectl", "stats", "--json"]))
        print(status, *(c["requested"] for c in stats["clients"] if c["pid"] == os.getpid()))
    """
    runtime = next(Path(os.environ["LD_LIBRARY_PATH"]).glob("libcudart.so.*[0-9]")).name
    prefix = ["gpucachectl", "run", "--preload", "--"]
    assert python(code, runtime, prefix=prefix).output() == "0 1024"


@pytest.mark.skipif("GPUCACHE_TEST_SLOW" in os.environ, reason="only a wheel does")
def test_it_needs_only_glibc():
    for binary in [*PACKAGE.glob("bin/*"), *PACKAGE.glob("lib/*.so*")]:
        needs = subprocess.check_output(["ldd", binary], env={}, text=True)
        for library, path in re.findall(r"(\S+) => (\S+)", needs):
            assert GLIBC.match(library) or path.startswith(str(PACKAGE.parent)), needs


@pytest.mark.skipif("GPUCACHE_TEST_SLOW" in os.environ, reason="only a wheel does")
def test_each_bundled_library_has_its_licence():
    files = importlib.metadata.files("gpucache-client")
    texts = {
        file.name: file.read_binary() for file in files if "licenses" in file.parts
    }
    folders = "gpucache_client.libs", "fallback"
    bundled = [file.name for file in files if file.parent.name in folders]
    assert bundled
    for name in bundled:
        text = texts[re.sub(r"(-[0-9a-f]{8})?\.so.*", ".txt", name)]
        assert re.search(b"copyright|licen[cs]e", text, re.IGNORECASE)
    assert "LGPL-2.1" in texts  # which libsystemd's only refers to


def test_importing_loads_no_library(python):
    code = """
        import gpucache.cupy, gpucache.rmm, gpucache.torch, sys
        assert not {"cupy", "rmm", "torch"} & set(sys.modules)
        print("libgpucache" in open("/proc/self/maps").read())
    """
    assert python(code).output() == "False"


@pytest.mark.skipif(not IS_SIMULATED, reason="needs a wheel for CUDA")
def test_the_package_loads_no_runtime(python):
    code = """
        import gpucache
        gpucache.Pool("cuda:0").allocate(1)
        maps = open("/proc/self/maps").read()
        print("libcuda.so" in maps, "libcudart" in maps)
    """
    assert python(code).output() == "True False"


def test_the_main_job_with_no_daemon_and_no_driver(python, tmp_path):
    code = """
        import gpucache, numpy
        with gpucache.Buffer.acquire("host", "table") as buffer:
            is_writer = buffer.must_fill
            if is_writer:
                buffer.allocate(8000)
                numpy.frombuffer(buffer)[:] = range(1000)
                buffer.publish()
            print(is_writer, numpy.frombuffer(buffer).sum())
        input()
    """
    path = str(tmp_path / "socket")
    bare = {"GPUCACHE_OPTIONS": "", "LD_LIBRARY_PATH": "", "PATH": ""}
    children = [python(code, GPUCACHE_SOCKET=path, **bare) for _ in range(4)]
    try:
        lines = sorted(child.line() for child in children)
        assert lines == ["False 499500.0"] * 3 + ["True 499500.0"]
    finally:
        with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM) as connection:
            connection.connect(path)
            peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        os.kill(struct.unpack("3i", peer)[0], signal.SIGTERM)


def test_the_commands():
    assert json.loads(subprocess.check_output(["gpucachectl", "stats", "--json"]))
    command = ["gpucachectl", "run", "--", "grep", "SigIgn", "/proc/self/status"]
    ignored = int(subprocess.check_output(command).split()[1], 16)
    assert not ignored & 1 << signal.SIGPIPE - 1
