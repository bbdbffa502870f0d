"""shared_state_dict() on the CPU, where PyTorch is installed."""

import errno
import gc
import io
import threading
from pathlib import Path

import gpucache
import pytest
import weights_checks
from gpucache.torch import shared_state_dict

torch = pytest.importorskip("torch")


def test_all_kinds_of_tensors(name):
    weights_checks.all_kinds_of_tensors(torch, "cpu", name)


def test_a_model_across_processes(python, name):
    weights_checks.a_model_across_processes(python, "cpu", name)


def check_that_writes_stay_private(name):
    weights = {"small": torch.ones(3), "large": torch.ones(1 << 20)}
    results = []
    for _ in range(3):  # The first is the writer's.
        results.append(shared_state_dict(name, lambda: weights))
        for tensor in results[-1].values():
            assert (tensor == 1).all()
            tensor += len(results)
    for number, state in enumerate(results, 1):
        assert all((tensor == 1 + number).all() for tensor in state.values())


def test_a_write_shows_in_no_other_result(name):
    check_that_writes_stay_private(name)


def test_an_old_kernel_gives_copies(name, monkeypatch):
    def refuse(address, size):
        raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr("gpucache._remap._map_again", refuse)
    with pytest.warns(RuntimeWarning, match="Linux 5.13"):
        check_that_writes_stay_private(name)


def test_the_buffer_is_open_as_long_as_a_tensor_lives(name):
    def mappings():
        return Path("/proc/self/maps").read_text().count("memfd:")

    def users():
        return next(each.users for each in gpucache.list_buffers() if each.name == name)

    gc.collect()
    before = mappings()
    tensor = shared_state_dict(name, lambda: {"a": torch.ones(1)})["a"]
    assert users() == 1 and mappings() > before
    del tensor
    assert (users(), mappings()) == (0, before)


def test_a_waiter_takes_over_from_a_failed_load(name):
    results = []
    waiter = threading.Thread(
        target=lambda: results.append(
            shared_state_dict(name, lambda: {"a": torch.ones(2)})
        ),
        daemon=True,
    )

    def fail():
        waiter.start()
        raise KeyError("no such file")

    with pytest.raises(KeyError) as kept_traceback:
        shared_state_dict(name, fail)
    waiter.join(60)
    assert results[0]["a"].tolist() == [1, 1] and kept_traceback


def test_a_tensor_outlives_the_name_and_the_dictionary(name):
    tensor = shared_state_dict(name, lambda: {"a": torch.arange(4)})["a"]
    gpucache.remove_buffer("host", name)
    gc.collect()
    assert tensor.tolist() == [0, 1, 2, 3]


def test_versions_are_kept_and_the_result_can_be_saved(name):
    original = torch.nn.BatchNorm1d(3).state_dict()
    state = shared_state_dict(name, lambda: original)
    assert state._metadata == original._metadata
    torch.save(state, io.BytesIO())


def test_no_tensors(name):
    assert shared_state_dict(name, dict) == {}


@pytest.mark.parametrize(
    "state, reason",
    [
        ([], "must return a state_dict"),
        ({1: torch.ones(1)}, "must be strings"),
        ({"a": 3}, "only plain tensors"),
        ({"a": torch.ones(1).to_sparse()}, "only dense"),
        ({"a": torch.ones(1, device="meta")}, "only dense"),
    ],
)
def test_what_cannot_be_shared(name, state, reason):
    with pytest.raises(TypeError, match=reason):
        shared_state_dict(name, lambda: state)
    assert name not in [info.name for info in gpucache.list_buffers()]


def test_a_buffer_of_another_kind(name):
    with gpucache.Buffer.create("host", name, 64) as buffer:
        buffer.publish("other")
    with pytest.raises(ValueError, match="not made by"):
        shared_state_dict(name, dict)


def test_views_keep_a_block():
    pool = gpucache.Pool("host")
    for view_of in torch.from_dlpack, lambda b: torch.frombuffer(b, dtype=torch.uint8):
        with pool.allocate(64) as block:
            view = view_of(block)
            assert view.data_ptr() == block.address
        del block
        assert pool.stats().blocks == 1
        del view
        assert pool.stats().blocks == 0
