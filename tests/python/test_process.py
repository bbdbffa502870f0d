"""Waits, signals, fork and shutdown."""

import signal

import gpucache
import pytest
from support import IS_SIMULATED, MIB

WAITS = {
    "buffer": "gpucache.Buffer.acquire('host', sys.argv[1])",
    "memory": "gpucache.Pool('host', 'wait_ms=forever').allocate(320 << 20)",
}

# A handler that returns shows that the wait has begun, and must not end it.
WAITER = """
import gpucache, signal, sys, threading, time

def on_alarm(number, frame):
    is_in_library = "/gpucache/" in frame.f_code.co_filename
    on_alarm.calls = on_alarm.calls + 1 if is_in_library else 0
    if on_alarm.calls == 5:
        is_waiting.set()

def report():
    is_waiting.wait()
    print("another thread runs")

on_alarm.calls, is_waiting = 0, threading.Event()
gpucache.Pool("host")
threading.Thread(target=report).start()
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGALRM, on_alarm)
signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
try:
    {wait}
except KeyboardInterrupt as error:
    print("interrupted", error.__context__)
signal.setitimer(signal.ITIMER_REAL, 0)
print(gpucache.Pool("host").allocate(1).size)
"""


@pytest.mark.parametrize("wait", WAITS)
def test_a_wait_releases_the_gil_and_ctrl_c_ends_it(python, name, wait):
    with (
        gpucache.Buffer.acquire("host", name),
        gpucache.Pool("host").allocate(320 * MIB),
    ):
        child = python(WAITER.format(wait=WAITS[wait]), name)
        assert child.line() == "another thread runs"
        child.process.send_signal(signal.SIGINT)
        assert child.output() == "interrupted None\n1"


@pytest.mark.parametrize("memory", ["host"] + ["cuda:0"] * IS_SIMULATED)
def test_shutdown_with_everything_open(python, name, memory):
    child = python(
        """
        import atexit, sys, threading
        atexit.register(lambda: print(len(bytes(host)), block.close()))
        import gpucache
        memory, name = sys.argv[1:]
        pool = gpucache.Pool(memory)
        host, block = gpucache.Pool("host").allocate(9), pool.allocate(1)
        buffer = gpucache.Buffer.create(memory, name, 1)
        cycle = [pool.allocate(1).__dlpack__(), buffer.__dlpack__(), memoryview(host)]
        cycle.append(cycle)

        def churn():
            while True:
                pool.allocate(1).__dlpack__()

        threading.Thread(target=churn, daemon=True).start()
        wish = memory, name
        threading.Thread(target=gpucache.Buffer.acquire, args=wish, daemon=True).start()
        """,
        memory,
        name,
    )
    assert (child.output(), child.stderr()) == ("9 None", "")


def test_a_forked_child(python, name):
    child = python(
        """
        import gpucache, os, sys
        pool = gpucache.Pool("host")
        inherited = pool.allocate(4 << 20)
        memoryview(inherited)[0] = 1
        published = gpucache.Buffer.create("host", sys.argv[1], 2)
        published.publish()
        unpublished = gpucache.Buffer.create("host", sys.argv[1] + "2", 2)
        view = memoryview(unpublished)
        if os.fork() == 0:
            own = pool.allocate(4 << 20)
            try:
                memoryview(inherited)
            except ValueError as error:
                print("forked" in str(error))
            unpublished.close()
            del inherited, unpublished, view
            print(pool.stats().blocks, bytes(published))
            sys.exit()
        print(os.wait()[1], memoryview(inherited)[0], unpublished.publish())
        """,
        name,
        PYTHONWARNINGS="ignore::DeprecationWarning",
    )
    assert child.output().splitlines() == ["True", r"1 b'\x00\x00'", "0 1 None"]
    assert child.stderr() == ""
