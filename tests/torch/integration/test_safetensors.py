"""shared_safetensors(), and the keys and the stored format that all shared weights have."""

import contextlib
import io
import json
import os
import pty
import re
import signal
import subprocess
import sys
import termios
from pathlib import Path

import gpucache
import pytest
import torch
from gpucache.torch import shared_safetensors, shared_state_dict
from gpucache.torch.weights import _layout, _notices
from harness import fork, served
from safetensors.torch import load_file, save, save_file
from support import MIB, bytes_in_use, kept, values, wait_until
from weights_support import (
    assert_equal,
    buffers,
    is_shared,
    logged_lines,
    on_both,
    refused,
    without_install,
)


def samples():
    torch.manual_seed(1)
    matrix = torch.randn(30, 7)
    kinds = "float64 float16 bfloat16 complex64 int8 int16 int64 bool float8_e4m3fn"
    return {k: (matrix.abs() * 3).to(getattr(torch, k)) for k in kinds.split()} | {
        "several chunks": torch.randn(_layout.CHUNK_BYTES // 4 + 3),
        "scalar": torch.tensor(5.0),
        "empty": torch.empty(0, 3),
        'odd "näme"': torch.ones(3, dtype=torch.uint8),
    }


def saved(path, value=1, size=MIB):
    save_file({"w": torch.full((size,), value, dtype=torch.uint8)}, path)
    return path


def saved_in_shards(folder, has_index):
    state = {key: torch.randn(5) for key in "abc"}
    names = {k: f"model-0000{n}-of-00003.safetensors" for n, k in enumerate(state, 1)}
    for key, name in names.items():
        save_file({key: state[key]}, folder / name)
    if has_index:
        index = json.dumps({"weight_map": names})
        (folder / "model.safetensors.index.json").write_text(index)
    return state


@contextlib.contextmanager
def between_chunks(action):
    usual = _notices.progress
    _notices.progress = lambda *_: contextlib.nullcontext(lambda _: action())
    try:
        yield
    finally:
        _notices.progress = usual


def check_every_device(path):
    save_file(samples(), path)
    for device in "cpu", "cuda", "cuda:1", torch.device("cuda", 0):
        state = shared_safetensors(path, device)
        assert_equal(state, load_file(path), device)
        assert all(is_shared(each) for each in state.values() if each.numel())
    assert sorted(each.memory for each in buffers()) == ["cuda:0", "cuda:1", "host"]
    torch.set_default_device("cuda:1")
    state = shared_safetensors(path, dtype=torch.float16)
    assert state["scalar"].device == torch.device("cuda:1")
    assert state["scalar"].cpu().item() == 5


@served(gpus="256,256")
def test_every_type_on_every_device(tmp_path):
    check_every_device(tmp_path / "w.safetensors")


@served("native", gpus="256,256")
def test_the_same_without_install(tmp_path):
    check_every_device(tmp_path / "w.safetensors")


@without_install
def test_each_dtype_has_a_buffer(tmp_path):
    save_file(samples(), path := tmp_path / "w.safetensors")
    stored = load_file(path)
    for dtype in torch.bfloat16, torch.float64:
        wide = "float64", "float16", "bfloat16", "several chunks", "scalar", "empty"
        expected = stored | {key: stored[key].to(dtype) for key in wide}
        assert_equal(shared_safetensors(path, "cuda", dtype=dtype), expected)
    assert len(buffers()) == 2
    with refused(TypeError, "floating-point"):
        shared_safetensors(path, dtype=torch.int8)
    with refused(ValueError, "pass device="):
        shared_safetensors(path, "meta")


@pytest.mark.parametrize("has_index", [False, True])
@without_install
def test_shards(tmp_path, has_index):
    state = saved_in_shards(tmp_path, has_index)
    if has_index:
        saved(tmp_path / "optimizer.safetensors")
        assert_equal(shared_safetensors(next(tmp_path.glob("*.json"))), state)
    assert_equal(shared_safetensors(str(tmp_path)), state)
    assert len(buffers()) == 1

    second = tmp_path / "model-00002-of-00003.safetensors"
    save_file({"b": torch.ones(5)}, second)
    assert_equal(shared_safetensors(tmp_path), state | {"b": torch.ones(5)})
    save_file({"a": torch.ones(5), "b": torch.ones(5)}, second)
    with refused(ValueError, "'a' is in both .*00001.* and .*00002"):
        shared_safetensors(tmp_path)
    if has_index:
        save_file({"other": torch.ones(5)}, second)
        with refused(ValueError, "says that 'b' is in model-00002"):
            shared_safetensors(tmp_path)
    second.unlink()
    with refused(FileNotFoundError, "00002-of-00003.safetensors is missing"):
        shared_safetensors(tmp_path)


@without_install
def test_a_bad_file_is_named_and_publishes_nothing(tmp_path):
    good, pickled = save({"w": torch.ones(1000)}), io.BytesIO()
    torch.save({"w": torch.ones(1)}, pickled)
    path = tmp_path / "w.safetensors"
    for data, reason in (
        (good[:-1], "is truncated or damaged"),
        (good[:20], "is truncated or damaged"),
        (good + b"more", "is truncated or damaged"),
        (b"", "is empty"),
        (good.replace(b"F32", b"Q32"), "has a type that .* upgrade"),
        (b"<html>Not found</html>", "is not a safetensors file"),
        (
            b"version https://git-lfs.github.com/spec/v1\n",
            "is a Git LFS .*git lfs pull",
        ),
        (pickled.getvalue(), "is a pickle .*shared_state_dict"),
    ):
        path.write_bytes(data)
        with refused(ValueError, f"w.safetensors {reason}"):
            shared_safetensors(path, "cuda")
    path.write_bytes(good)
    assert values(shared_safetensors(path, "cuda")["w"]) == [1]

    path.rename(tmp_path / "pytorch_model.bin")
    with refused(FileNotFoundError, "does not exist"):
        shared_safetensors(path)
    with refused(FileNotFoundError, "pickled weights"):
        shared_safetensors(tmp_path)
    os.mkfifo(path)
    with refused(ValueError, "not a regular file"):
        shared_safetensors(path)
    (tmp_path / "model.safetensors.index.json").write_text("[]")
    with refused(ValueError, "no index of shards"):
        shared_safetensors(tmp_path)


def change_a_byte(path, value):
    """One that no sample covers, with the file's times put back."""
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(-10_000, os.SEEK_END)
        file.write(bytes([value]))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@on_both
@without_install
def test_changed_weights_are_never_taken_for_the_old(tmp_path, device):
    path = saved(tmp_path / "w.safetensors")
    first = shared_safetensors(path, device)["w"]
    (tmp_path / "link").symlink_to(path)
    os.chdir(tmp_path)
    for other in "link", "w.safetensors", tmp_path:
        shared_safetensors(other, device)
    assert len(buffers()) == 1

    for value in range(2, 6):
        change_a_byte(path, value)
        assert values(shared_safetensors(path, device)["w"]) == [1, value]
    saved(tmp_path / "next", 9).rename(path)
    assert values(shared_safetensors(path, device)["w"]) == [9]
    assert values(first) == [1]


@without_install
def test_a_file_that_changes_while_it_is_read_publishes_nothing(tmp_path):
    path = tmp_path / "w.safetensors"
    for change in (
        lambda: change_a_byte(path, 2),
        lambda: os.truncate(path, 1000),
        lambda: path.unlink(missing_ok=True),
    ):
        saved(path, size=_layout.CHUNK_BYTES + MIB)
        with refused(OSError, "changed while"), between_chunks(change):
            shared_safetensors(path)


@without_install
def test_a_load_that_loses_its_buffer_starts_again(tmp_path):
    path, losses = saved(tmp_path / "w.safetensors"), [1] * 5

    def lose():  # as when the daemon restarts
        if losses and losses.pop():
            gpucache.remove_buffer("host", gpucache.list_buffers()[0].name)

    with between_chunks(lose):
        with refused(FileNotFoundError, "removed while"):
            shared_safetensors(path)
        assert values(shared_safetensors(path)["w"]) == [1]
    assert not losses and len(buffers()) == 1


@without_install
def test_named_weights_follow_their_files(tmp_path):
    path, loads = tmp_path / "w.pt", []

    def load():
        loads.append(path)
        return torch.load(path)

    for value in 1, 2:
        torch.save({"w": torch.tensor([value])}, path)
        for files in path, [str(path)], tmp_path:
            assert values(shared_state_dict("w", load, files=files)["w"]) == [value]
    assert len(loads) == 2 and all(each.is_evictable for each in buffers())


@without_install
def test_a_name_alone_gives_the_old_weights_and_says_so(tmp_path):
    path = tmp_path / "w.pt"
    for value, count in (1, 0), (1, 0), (2, 1):
        torch.save({"w": torch.tensor([value])}, path)
        with logged_lines() as lines:
            assert values(shared_state_dict("w", lambda: torch.load(path))["w"]) == [1]
        assert len(lines) == count
    assert "the old ones are used; pass files=" in lines[0]


@served("native", gpus="64")
def test_unused_versions_go_under_pressure_and_used_ones_stay(tmp_path):
    path = tmp_path / "w.safetensors"
    used = shared_safetensors(saved(path, 1, 17 * MIB), "cuda")["w"]
    for value in range(2, 7):
        last = shared_safetensors(saved(path, value, 17 * MIB), "cuda")["w"]
        assert values(last) == [value]
    assert values(used) == [1] and len(buffers()) == 3

    with pytest.raises(gpucache.OutOfMemoryError):
        shared_safetensors(saved(path, 7, 40 * MIB), "cuda")
    del used, last
    assert values(shared_safetensors(path, "cuda")["w"]) == [7]


@served("native", gpus="64")
def test_pytorchs_cache_makes_room(tmp_path):
    torch.empty(40 * MIB, dtype=torch.uint8, device="cuda")
    path = saved(tmp_path / "w.safetensors", 1, 40 * MIB)
    assert values(shared_safetensors(path, "cuda")["w"]) == [1]


def resident_mib(field):
    status = Path("/proc/self/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", status)[1]) / 1024


def measure_a_load(path, device):
    shared_safetensors(saved(path.with_name("warm"), size=1), device)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = resident_mib("VmRSS")
    kept.append(shared_safetensors(path, device))
    return resident_mib("VmHWM") - before


@without_install
def test_there_is_no_private_copy(tmp_path, outsider):
    path = saved(tmp_path / "w.safetensors", size=96 * MIB)
    # The simulator's GPU memory is in the process too.
    for device in "cpu", "cuda":
        assert outsider.call(measure_a_load, path, device) < 96 + 32
    assert outsider.call(torch.cuda.max_memory_reserved) == 0
    held = bytes_in_use()
    kept.append(shared_safetensors(path, "cuda"))
    assert bytes_in_use() == held <= 100 * MIB
    path.unlink()


@without_install
def test_many_load_once_and_take_over_from_one_that_is_killed(tmp_path):
    path, log = saved(tmp_path / "w.safetensors"), tmp_path / "loaders"

    def load(afterwards):
        def note():
            with log.open("a") as file:
                file.write("x")
            afterwards()

        with between_chunks(note):
            assert values(shared_safetensors(path, "cuda")["w"]) == [1]

    def waiters():
        stats = json.loads(subprocess.check_output(["gpucachectl", "stats", "--json"]))
        return sum(each["waiters"] for each in stats["memories"])

    first = fork(load, signal.pause)
    wait_until(log.exists)
    others = [fork(load, int) for _ in range(3)]
    wait_until(lambda: waiters() == 3)
    os.kill(first, signal.SIGKILL)
    assert [os.waitpid(each, 0)[1] for each in others] == [0, 0, 0]
    assert log.read_text() == "xx"


@without_install
def test_only_a_terminal_gets_a_bar(tmp_path):
    path = saved(tmp_path / "w.safetensors")
    sys.stdout = sys.stderr = output = io.StringIO()
    shared_safetensors(path)
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 120))
    with open(terminal, "w") as sys.stderr:
        shared_safetensors(path, "cuda")
    shown = b""
    with contextlib.suppress(OSError):  # at its end
        while True:
            shown += os.read(screen, 4096)
    assert b"w.safetensors: 100%" in shown and not output.getvalue()


@without_install
def test_a_missing_library_is_named():
    sys.modules["safetensors"] = None
    with refused(ImportError, r"needs safetensors; .*gpucache-client\[models\]"):
        shared_safetensors("w.safetensors")


@without_install
def test_weights_that_the_first_release_stored():
    index = (
        b'{"spans": [[0, 8]], "tensors": [{"key": "w", "dtype": "int32", "shape": [2], '
        b'"strides": [1], "span": 0, "offset": 0}], "versions": null}'
    )
    head = (len(index).to_bytes(8, "little") + index).ljust(256, b"\0")
    with gpucache.Buffer.create("host", "old", 512) as buffer:
        memoryview(buffer)[:264] = head + b"\3\0\0\0\4\0\0\0"
        buffer.publish("gpucache.torch state_dict 1")
    assert shared_state_dict("old", None)["w"].tolist() == [3, 4]
