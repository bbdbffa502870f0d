"""Pools, blocks, statistics and their exceptions."""

import copy
import ctypes
import errno

import gpucache
import pytest
from support import IS_SIMULATED, MIB, simulated

MEMORIES = ["host"] + ["cuda:1", "cuda", "pinned", "managed:0"] * IS_SIMULATED


@pytest.mark.parametrize("memory", MEMORIES)
def test_blocks_are_counted(memory):
    with gpucache.Pool(memory) as pool:
        with pool.allocate(1000, alignment=4096, label="näme") as block:
            assert (block.size, block.address % 4096) == (1000, 0)
            stats = pool.stats()
            assert (stats.requested, stats.blocks, stats.allocations) == (1000, 1, 1)
            assert (
                stats.efficiency
                == stats.efficiency_at_peak
                == stats.live / stats.leased
            )
            assert gpucache.memory_stats(memory).requested >= 1000
        pool.allocate(500)  # freed when it is collected
        assert (pool.stats().frees, pool.stats().peak_requested) == (2, 1000)
        pool.reset_peaks()
        pool.trim()
        assert (pool.stats().peak_requested, pool.stats().leased) == (0, 0)
    assert block.closed and pool.closed


def test_available_memory():
    before, total = gpucache.memory_available("host")
    with gpucache.Pool("host").allocate(64 * MIB):
        assert gpucache.memory_available("host") == (before - 64 * MIB, total)
    assert total == 512 * MIB


def test_out_of_memory():
    with gpucache.Pool("host", "max_alloc=400MiB") as pool, pool.allocate(320 * MIB):
        with pytest.raises(gpucache.OutOfMemoryError, match="320"):
            pool.allocate(320 * MIB)
        for size in 401 * MIB, 2**64 + 1:
            with pytest.raises(gpucache.TooLargeError):
                pool.allocate(size)
        assert pool.stats().blocks == 1
    assert issubclass(gpucache.TooLargeError, MemoryError)


def test_damage():
    with gpucache.Pool("host", "guard=on") as pool, pool.allocate(8) as block:
        beyond = ctypes.c_ubyte.from_address(block.address + 8)
        beyond.value ^= 1
        with pytest.raises(gpucache.DamageError):
            pool.verify()
        beyond.value ^= 1


@pytest.mark.parametrize(
    "call, error, reason",
    [
        (lambda pool: gpucache.Pool("host", "polcy=bins"), ValueError, "polcy"),
        (lambda pool: gpucache.Pool("host\0"), ValueError, "null character"),
        (lambda pool: gpucache.Pool(0), TypeError, "memory must be a string"),
        (lambda pool: gpucache.Pool("disk"), (ValueError, OSError), "disk"),
        (lambda pool: pool.allocate(-1), ValueError, "negative"),
        (lambda pool: pool.allocate(1.5), TypeError, "integer"),
        (lambda pool: pool.allocate(1, alignment=3), ValueError, "alignment"),
        (lambda pool: pool.allocate(1, "default"), TypeError, "stream"),
        (lambda pool: pool.allocate(1, -1), ValueError, "stream"),
        (lambda pool: copy.copy(pool.allocate(1)), TypeError, "cannot be pickled"),
        (lambda pool: pool.close() or pool.allocate(1), ValueError, "closed"),
    ],
)
def test_bad_input(call, error, reason):
    with pytest.raises(error, match=reason):
        call(gpucache.Pool("host"))


@simulated
def test_no_such_device():
    with pytest.raises(OSError) as caught:
        gpucache.Pool("cuda:7")
    assert caught.value.errno == errno.ENODEV


@simulated
def test_a_pool_sleeps_and_wakes():
    with gpucache.Pool("cuda:0", "swap=on") as pool, pool.allocate(MIB) as block:
        block.mark("constant")
        with pytest.raises(ValueError, match="no tag"):
            block.mark("fixed")
        pool.sleep()
        with pytest.raises(OSError, match="asleep") as raised:
            pool.allocate(MIB)
        assert raised.value.errno == errno.EBUSY
        pool.wake()
        assert pool.allocate(MIB).address
    with pytest.raises(ValueError, match="swap=on"):
        gpucache.Pool("cuda:0").sleep()
