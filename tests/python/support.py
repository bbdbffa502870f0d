"""What the tests share."""

import contextlib
import ctypes
import os
import select
import subprocess
import sys
import tempfile
import textwrap
import time

import pytest

MIB = 1 << 20
PATIENCE_S = 300

IS_SIMULATED = "GPUCACHE_TEST_SIMULATOR" in os.environ
HAS_GPU = not IS_SIMULATED and os.path.exists("/dev/nvidiactl")

simulated = pytest.mark.skipif(not IS_SIMULATED, reason="needs the simulator")


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)


class Child:
    def __init__(self, code, arguments, prefix, environment):
        self.errors = tempfile.TemporaryFile()  # noqa: SIM115 (closed by end())
        self.process = subprocess.Popen(
            [*prefix, sys.executable, "-u", "-c", textwrap.dedent(code), *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.errors,
            bufsize=0,
            env={**os.environ, "PYTHONPATH": os.path.dirname(__file__), **environment},
        )
        self.pid = self.process.pid

    def stderr(self):
        return os.pread(self.errors.fileno(), MIB, 0).decode(errors="replace")

    def line(self):
        is_ready = select.select([self.process.stdout], [], [], PATIENCE_S)[0]
        line = self.process.stdout.readline() if is_ready else b""
        assert line, f"no line; status {self.process.poll()}\n{self.stderr()}"
        return line.decode().strip()

    def proceed(self):
        self.process.stdin.write(b"\n")

    def output(self):
        """Waits for a successful exit."""
        output = self.process.communicate(timeout=PATIENCE_S)[0].decode()
        assert self.process.returncode == 0, f"{output}\n{self.stderr()}"
        return output.strip()

    def end(self):
        with self.process:
            self.process.kill()
        self.errors.close()


class Children:
    def __init__(self):
        self.started = []

    def start(self, code, *arguments, prefix=(), **environment):
        self.started.append(Child(code, arguments, prefix, environment))
        return self.started[-1]

    def end(self):
        for child in self.started:
            child.end()


class Runtime:
    """The simulated CUDA runtime, with its counters."""

    pointer = ctypes.c_void_p

    def __init__(self):
        self.library = ctypes.CDLL("libcudart.so")

    def call(self, name, *arguments):
        assert getattr(self.library, name)(*arguments) == 0, name

    def stream(self, is_blocking=False):
        stream = ctypes.c_void_p()
        self.call("cudaStreamCreateWithFlags", ctypes.byref(stream), not is_blocking)
        return stream.value

    @contextlib.contextmanager
    def capturing(self, stream):
        """Fails if the capture is spoiled."""
        graph = ctypes.c_void_p()
        self.call("cudaStreamBeginCapture", ctypes.c_void_p(stream), 0)
        yield
        self.call("cudaStreamEndCapture", ctypes.c_void_p(stream), ctypes.byref(graph))
        self.call("cudaGraphDestroy", graph)

    def fill(self, address, byte, size, stream):
        arguments = ctypes.c_void_p(address), byte, ctypes.c_size_t(size)
        self.call("cudaMemsetAsync", *arguments, ctypes.c_void_p(stream))

    def read(self, address, size, stream):
        host = ctypes.create_string_buffer(size)
        arguments = host, ctypes.c_void_p(address), ctypes.c_size_t(size), 2
        self.call("cudaMemcpyAsync", *arguments, ctypes.c_void_p(stream))
        self.call("cudaStreamSynchronize", ctypes.c_void_p(stream))
        return host.raw

    def calls(self, function):
        counter = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_char_p)
        return counter.in_dll(self.library, "cudasim_extras")(function.encode())
