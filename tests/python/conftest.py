"""One private daemon for all tests of the installed package. tests/python/run runs them."""

import os
import signal
import subprocess
import sysconfig
import tempfile
from pathlib import Path

import pytest
from support import HAS_GPU, IS_SIMULATED, Children, wait_until


def pytest_configure():
    """What nohup or a shell's "&" ignores or blocks would pass to every child."""
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)


@pytest.fixture(scope="session", autouse=True)
def daemon():
    with tempfile.TemporaryDirectory(prefix="gpucache-py.") as name:
        folder = Path(name)
        folder.chmod(0o711)  # for a test that becomes another user
        for variable in "GPUCACHE_TORCH", "GPUCACHE_JOB":
            os.environ.pop(variable, None)
        os.environ.update(
            GPUCACHE_SOCKET=str(folder / "socket"),
            GPUCACHE_OPTIONS="daemon=require",
            CUDASIM_DIR=str(folder / "simulator"),
            CUDASIM_DEVICES="512,512",
            PATH=f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}",
        )
        command = ["gpucached", "--set", "host.capacity=512MiB"]
        if IS_SIMULATED or HAS_GPU:
            command += ["--set", f"cuda:0.capacity={'2GiB' if HAS_GPU else '256MiB'}"]
        with subprocess.Popen(command) as process:
            try:
                wait_until(lambda: process.poll() is not None or answers())
                assert process.poll() is None, "gpucached has exited"
                yield
            finally:
                process.terminate()
        assert not (folder / "simulator" / "violations").exists()


def answers():
    command = ["gpucachectl", "stats"]
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


@pytest.fixture
def name(request):
    """A buffer's name that no other test uses."""
    return request.node.name


@pytest.fixture
def python():
    """Starts Python programs, and ends those that are left."""
    children = Children()
    yield children.start
    children.end()
