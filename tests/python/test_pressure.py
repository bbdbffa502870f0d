"""Pressure callbacks, and CuPy's own pool under gpucachectl run. cuda:0 has 256 MiB, and host 512."""

import importlib.util
import subprocess
import textwrap
import threading

import gpucache
import pytest
from support import MIB, simulated

RUN = ["gpucachectl", "run", "--"]
needs_cupy = pytest.mark.skipif(
    not importlib.util.find_spec("cupy"), reason="needs CuPy"
)


def gets(memory, size):
    with gpucache.Pool(memory) as pool:
        try:
            pool.allocate(size)
        except gpucache.OutOfMemoryError:
            return False
    return True


def test_a_callback_frees_for_a_request_of_its_own_process():
    pool = gpucache.Pool("host", "policy=exact")
    cache, calls = [pool.allocate(100 * MIB) for _ in range(4)], set()

    def give_back(pressure):
        calls.add(
            (pressure.memory, pressure.device, pressure.is_own, threading.get_ident())
        )
        del cache[: -(-pressure.wanted // (100 * MIB))]
        return len(cache) * 100 * MIB

    with pool:
        with gpucache.on_pressure(give_back):
            assert gets("host", 200 * MIB)
        assert len(cache) == 3
        assert not gets("host", 300 * MIB)
    [(memory, device, is_own, thread)] = calls
    assert (memory, device, is_own) == ("host", -1, True)
    assert thread != threading.get_ident()


def test_an_exception_is_printed_and_a_callback_that_hangs_lets_python_exit(python):
    child = python("""
        import gpucache, subprocess, threading
        block = gpucache.Pool("host").allocate(1 << 20)
        with gpucache.on_pressure(lambda pressure: 1 / 0):
            subprocess.run(["gpucachectl", "trim"], capture_output=True)
        has_begun = threading.Event()
        gpucache.on_pressure(lambda pressure: has_begun.set() or threading.Event().wait())
        subprocess.Popen(["gpucachectl", "trim"], stdout=subprocess.DEVNULL)
        has_begun.wait()
    """)
    child.output()
    assert "ZeroDivisionError" in child.stderr()


@simulated
def test_run_imports_nothing_but_its_hook(python):
    code = "import sys; print(*set(sys.modules) - {'sitecustomize'})"
    alone, served = python(code), python(code, prefix=RUN)
    added = set(served.output().split()) - set(alone.output().split())
    assert added == {"_gpucache_hook"}


def with_cupy(python, code, **environment):
    prelude = """
        from simulated_cupy import cupy
        from support import MIB, Runtime
        pool, alloc = cupy.get_default_memory_pool(), cupy.cuda.alloc
    """
    code = textwrap.dedent(prelude) + textwrap.dedent(code)
    child = python(
        code + "\nprint(); input(); print(pool.total_bytes() // MIB)",
        prefix=RUN,
        **environment,
    )
    child.line()
    return child


def kept_mib(child):
    child.proceed()
    kept = int(child.output())
    assert child.stderr() == ""
    return kept


@simulated
@needs_cupy
def test_cupy_gives_back_its_pool(python):
    child = with_cupy(python, "live = alloc(10 * MIB); alloc(200 * MIB)")
    assert gets("cuda:0", 200 * MIB)
    assert kept_mib(child) == 10


@simulated
@needs_cupy
def test_a_trim_reaches_cupy_on_the_second_gpu(python):
    child = with_cupy(python, "cupy.cuda.runtime.setDevice(1); alloc(20 * MIB)")
    subprocess.check_call(["gpucachectl", "trim"])
    assert kept_mib(child) == 0


@simulated
@needs_cupy
def test_cupy_keeps_what_a_graph_may_use(python):
    code = """
        with cupy.cuda.Stream(non_blocking=True) as stream:
            alloc(200 * MIB)
            stream.begin_capture()
            alloc(200 * MIB).memset_async(1, MIB, stream)
            graph = stream.end_capture()
    """
    child = with_cupy(python, code)
    assert not gets("cuda:0", 200 * MIB)
    assert kept_mib(child) == 200


@simulated
@needs_cupy
def test_it_can_be_turned_off(python):
    child = with_cupy(python, "alloc(200 * MIB)", GPUCACHE_FRAMEWORKS="off")
    assert not gets("cuda:0", 200 * MIB)
    assert kept_mib(child) == 200
