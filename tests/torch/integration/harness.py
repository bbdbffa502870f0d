"""Runs a program under each allocator, in a process with GPUs and a daemon of its own."""

import contextlib
import faulthandler
import functools
import inspect
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

import gpucache.torch
import pytest
import torch
from support import TIMEOUT_S, wait_until

ALLOCATORS = ("native", "gpucache")
PEERS = ("neighbour", "outsider")


def fork(function, *arguments):
    """Returns the pid of a child that calls the function, and runs no exit handler."""
    if pid := os.fork():
        return pid
    try:
        function(*arguments)
        os._exit(0)
    except BaseException:  # noqa: BLE001, the child must not return into pytest
        traceback.print_exc(file=sys.__stderr__)
        os._exit(1)


class Peer:
    """Another PyTorch process. Its arguments and results go through torch.multiprocessing."""

    def __init__(self, allocator):
        self._calls = torch.multiprocessing.get_context("fork").Queue()
        self._results = torch.multiprocessing.get_context("fork").Queue()
        self.pid = fork(self._serve, allocator)
        self._calls._on_queue_feeder_error = self._report

    def _report(self, error, _message):
        """put() pickles on a thread, which would only print its errors."""
        self._results.put((None, f"put() delivered nothing: {error}"))

    def _serve(self, allocator):
        self._results._on_queue_feeder_error = self._report
        if allocator == "gpucache":
            gpucache.torch.install()
        while True:
            try:
                self._results.put((self._answer(*self._calls.get()), None))
            except Exception:  # noqa: BLE001, the caller raises it
                self._results.put((None, traceback.format_exc()))

    @staticmethod
    def _answer(function, arguments):
        return function(*arguments)

    def end(self):
        os.kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)

    def call(self, function, *arguments):
        self._calls.put((function, arguments))
        result, error = self._results.get()
        assert not error, f"in another process: {error}"
        return result


class Run:
    """One program under one allocator."""

    def __init__(self, allocator, folder, environment, has_daemon=False):
        self.allocator = allocator
        self._has_daemon = has_daemon or allocator == "gpucache"
        self._folder = folder
        self._environment = {
            **environment,
            "CUDASIM_DIR": str(folder / "gpus"),
            "GPUCACHE_SOCKET": str(folder / "socket"),
        }

    @contextlib.contextmanager
    def started(self, program, arguments):
        self._folder.mkdir()
        with contextlib.ExitStack() as stack:
            if self._has_daemon:
                stack.enter_context(self._daemon())
            pid = self._pid = fork(self._run, program, arguments)
            os.setpgid(pid, pid)
            stack.callback(os.waitpid, pid, 0)
            stack.callback(os.killpg, pid, signal.SIGKILL)
            yield self

    @contextlib.contextmanager
    def _daemon(self):
        log = self._folder / "daemon.log"
        command = ["gpucached", "--config", "/dev/null"]
        if setting := self._environment.get("DAEMON_SETTING"):
            command += ["--set", setting]
        with log.open("w") as output:
            daemon = subprocess.Popen(
                command, env=os.environ | self._environment, stderr=output
            )
        try:
            wait_until(lambda: "listening" in log.read_text() or daemon.poll())
            yield
        finally:
            daemon.terminate()
            status = daemon.wait()
            print(log.read_text())
        assert status == 0, "the daemon failed"

    def _run(self, program, arguments):
        os.setpgid(0, 0)
        os.environ.update(self._environment)
        # Before CUDA starts, which a fork does not survive.
        peers = {
            name: Peer(self.allocator if name == "neighbour" else "native")
            for name in PEERS
            if name in inspect.signature(program).parameters
        }
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        faulthandler.register(signal.SIGALRM, sys.__stderr__, chain=True)
        signal.alarm(2 * TIMEOUT_S)
        if self.allocator == "gpucache":
            gpucache.torch.install()
        assert torch.cuda.get_allocator_backend() == self.allocator
        try:
            outcome = program(**arguments, **peers), None
        except (Exception, pytest.fail.Exception):  # noqa: BLE001, the parent reports it
            outcome = None, traceback.format_exc()
        for (
            peer
        ) in peers.values():  # PyTorch requires a sender to outlive its receivers
            peer.end()
        (self._folder / "outcome").write_bytes(pickle.dumps(outcome))

    def finish(self):
        """Returns the program's result, and what went wrong."""
        # Unreaped, it keeps its group's id from being reused.
        end = os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOWAIT)
        result, error = None, f"the process ended with status or signal {end.si_status}"
        if end.si_status == 0:
            result, error = pickle.loads((self._folder / "outcome").read_bytes())
        violations = self._folder / "gpus" / "violations"
        if violations.exists():
            error = f"CUDA was misused: {violations.read_text()[:1000]}{error or ''}"
        return result, error


def _scratch():
    """Not under TMPDIR, which may be too long for a socket's path."""
    return tempfile.TemporaryDirectory(prefix="gpucache-torch.", dir="/tmp")


def _without_peers(test, program):
    parameters = inspect.signature(program).parameters.values()
    test.__signature__ = inspect.Signature(
        [each for each in parameters if each.name not in PEERS]
    )
    return test


def compare(program, arguments, environment):
    with _scratch() as folder, contextlib.ExitStack() as stack:
        runs = [Run(each, Path(folder, each), environment) for each in ALLOCATORS]
        for run in runs:
            stack.enter_context(run.started(program, arguments))
        outcomes = [run.finish() for run in runs]
    for allocator, (_, error) in zip(ALLOCATORS, outcomes):
        if error:
            pytest.fail(f"under {allocator}: {error}", pytrace=False)
    (alone, _), (served, _) = outcomes
    if served != alone:
        pytest.fail(f"{served!r} under gpucache, but {alone!r} without", pytrace=False)


def compared(gpus="1024", options="", **environment):
    """Makes a test of a program, which must pass its own assertions, misuse CUDA nowhere and return
    the same under both allocators. `gpus` are sizes in MiB. `options` are gpucache's, and may name
    the test's parameters in braces.

    A parameter `neighbour` gets a Peer under the same allocator, and `outsider` one that never uses
    gpucache. The others are pytest's.
    """

    def decorate(program):
        @functools.wraps(program)
        def test(**arguments):
            settings = {
                "CUDASIM_DEVICES": gpus,
                "GPUCACHE_OPTIONS": "daemon=require," + options.format(**arguments),
            }
            compare(program, arguments, settings | environment)

        return _without_peers(test, program)

    return decorate


def served(allocator="gpucache", gpus="1024", **environment):
    """Makes a test of a program that itself calls gpucache, and so runs once, with a daemon."""

    def decorate(program):
        @functools.wraps(program)
        def test(**arguments):
            settings = {"CUDASIM_DEVICES": gpus, **environment}
            with _scratch() as folder:
                run = Run(allocator, Path(folder, "run"), settings, has_daemon=True)
                with run.started(program, arguments):
                    _, error = run.finish()
            if error:
                pytest.fail(error, pytrace=False)

        return _without_peers(test, program)

    return decorate
