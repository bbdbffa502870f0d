"""PyTorch's memory snapshots as traces, checked by gpucachectl's reader."""

import json
import os
import pickle
import random
import subprocess
import sys
from pathlib import Path

import pytest
from gpucache.snapshot import SnapshotError, convert

# From PyTorch 2.11's own allocator on the simulator: two streams, record_stream, and max_entries=25.
# Its memory_stats() then had this for requested_bytes.all.peak.
REAL, REAL_PEAK = Path(__file__).with_name("snapshot.pickle"), 251660277


def entry(action, address, size, stream=0):
    return {"action": action, "addr": address, "size": size, "stream": stream}


def segment(address, *blocks, device=0):
    listed = [
        {"size": size, "requested_size": size - 1, "state": state}
        for size, state in blocks
    ]
    return {"device": device, "address": address, "stream": 0, "blocks": listed}


def rows(trace):
    return [line.split(",", 2)[2] for line in trace.path.read_text().splitlines()[1:]]


def command(*arguments):
    words = [sys.executable, "-m", "gpucache.snapshot", *arguments]
    return subprocess.run(words, capture_output=True, text=True, check=False)


def test_a_real_snapshot_keeps_pytorchs_peak(tmp_path):
    assert command(REAL, tmp_path / "real").returncode == 0
    words = ["gpucachectl", "inspect", "--json", tmp_path / "real.dev0.csv"]
    run = subprocess.run(words, capture_output=True, check=True)
    assert run.stderr == b""
    [trace] = json.loads(run.stdout)["traces"]
    assert (trace["peak_requested"], trace["streams"]) == (REAL_PEAK, 2)


def test_earlier_blocks_come_first_on_their_own_device(tmp_path):
    history = [
        entry("free_completed", 0x100, 7, -2),  # its allocation was cut off
        entry("segment_alloc", 0x100, 4096),
        entry("alloc", 0x100, 9),
        {"action": "oom", "size": 1 << 40, "stream": 0, "device_free": 5},
        entry("free_requested", 0x100, 9),
    ]
    segments = [
        segment(0x100, (16, "active_pending_free"), (16, "inactive"), device=2),
        segment(0x200, (16, "inactive"), (32, "active_allocated"), device=2),
        segment(0x300, (64, "active_allocated"), device=0),
    ]
    snapshot = {
        "segments": segments,
        "device_traces": [[entry("alloc", 0x300, 63)], [], history],
    }
    first, last = convert(snapshot, tmp_path / "a")
    assert (first.device, first.earlier_blocks, last.path.name) == (0, 0, "a.dev2.csv")
    assert rows(last) == [
        "allocate,0x100,7,0xfffffffffffffffe",
        "allocate,0x210,31,0x0",
        "free,0x100,7,0xfffffffffffffffe",
        "allocate,0x100,9,0x0",
    ]
    assert (last.earlier_blocks, last.peak_requested) == (2, 40)


def test_requested_frees_serve_where_completed_ones_were_skipped(tmp_path):
    history = [entry("alloc", 1, 8), entry("free_requested", 1, 8)] * 2
    [trace] = convert({"device_traces": [history]}, tmp_path / "a")
    assert (trace.operations, trace.peak_requested) == (4, 8)


@pytest.mark.parametrize(
    ("snapshot", "words"),
    [
        ({"segments": [segment(1)], "device_traces": [[]]}, "_record_memory_history"),
        ([segment(1)], "_record_memory_history"),
        ({"weight": 1}, "not from torch"),
        ({"device_traces": [[entry("alloc", 1, 8)], [1]]}, "not a list"),
        ({"device_traces": [[entry("alloc", 1, "8\n")]]}, "'size'"),
        ({"device_traces": [[entry("alloc", 1, 8)] * 2]}, "lacks frees"),
        ({"device_traces": [[entry("free_completed", 1, 8)] * 2]}, "lacks allocations"),
    ],
)
def test_a_bad_snapshot_is_explained_and_writes_nothing(tmp_path, snapshot, words):
    with pytest.raises(SnapshotError, match=words):
        convert(snapshot, tmp_path / "a")
    assert not list(tmp_path.iterdir())


def test_nothing_in_the_file_is_run(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "a.pickle").write_bytes(pickle.dumps({"segments": MakesAFolder()}))
    run = command(tmp_path / "a.pickle")
    assert (run.returncode, "nothing of it was run" in run.stderr) == (5, True)
    assert not (tmp_path / "made").exists()


def test_each_failure_of_the_command_has_its_status(tmp_path):
    assert command(tmp_path / "absent").returncode == 5
    assert command(REAL, tmp_path / "absent/a").returncode == 1


def test_a_cut_file_is_refused(tmp_path):
    seed = int(os.environ.get("TEST_SEED", "1"))
    print("seed", seed)
    whole = REAL.read_bytes()
    for length in [0, *random.Random(seed).sample(range(len(whole)), 50)]:
        (tmp_path / "cut").write_bytes(whole[:length])
        with pytest.raises(SnapshotError, match="no whole pickle"):
            convert(tmp_path / "cut", tmp_path / "a")
