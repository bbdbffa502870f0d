"""Shared weights that are sent to other processes, copied, saved and written."""

import copy
import io
import multiprocessing
import os
import pickle
import sys

import gpucache
import pytest
import torch
from gpucache.torch import shared_state_dict, unshare
from harness import served
from support import TIMEOUT_S, kept, values
from weights_support import (
    assert_equal,
    buffers,
    is_shared,
    on_both,
    private_keys,
    tensors_of,
    without_install,
)

Pickler = multiprocessing.reduction.ForkingPickler


def network():
    torch.manual_seed(1)
    model = torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(3)))
    model[2].weight = model[0].weight
    return model


def shared_network(device):
    model = network()
    state = shared_state_dict("network", model.state_dict, device)
    model.load_state_dict(state, assign=True)
    model[2].weight = model[0].weight
    return model


def is_untouched(device):
    assert_equal(tensors_of(shared_network(device)), tensors_of(network()))
    return True


def examine(model, view):
    assert_equal(tensors_of(model), tensors_of(network()))
    assert torch.equal(view.cpu(), network()[1].weight[3:].t())
    assert view.data_ptr() == model[1].weight.data_ptr() + 3 * 64 * 4
    assert model[2].weight is model[0].weight and model[0].weight.requires_grad
    assert not private_keys(model) and not view.requires_grad
    return model[0].bias


@on_both
@served()
def test_a_model_and_a_view_stay_shared_there_and_back(device, neighbour, outsider):
    model = shared_network(device)
    for peer in neighbour, outsider:
        bias = peer.call(examine, model, model[1].weight.detach()[3:].t())
        assert is_shared(bias) and type(bias) is torch.nn.Parameter
    assert not private_keys(model) and len(buffers()) == 1


def examine_all(cases, results):
    results.put([is_shared(examine(*each)) for each in cases])


@without_install
def test_a_spawned_worker_that_has_imported_nothing():
    models = [shared_network(device) for device in ("cpu", "cuda")]
    cases = [(each, each[1].weight.detach()[3:].t()) for each in models]
    context = multiprocessing.get_context("spawn")
    results = context.Queue()
    sys.modules["__main__"] = type(sys)(
        "__main__"
    )  # or the worker would import pytest's
    context.Process(target=examine_all, args=(cases, results)).start()
    assert results.get(timeout=TIMEOUT_S) == [True, True]


@without_install
def test_a_data_loader_sends_rows_back():
    table = shared_network("cpu")[1].weight.detach()
    loader = torch.utils.data.DataLoader(table, batch_size=None, num_workers=1)
    for _ in range(2):  # An epoch does not see what was done to the rows of the last.
        rows = list(loader)
        assert torch.equal(torch.stack(rows), table) and all(map(is_shared, rows))
        kept.append(rows[0].zero_())


def describe(*tensors):
    return [(values(each), is_shared(each)) for each in tensors]


@without_install
def test_what_was_written_on_the_cpu_is_sent_as_written(outsider):
    ones = {"small": torch.ones(3), "next": torch.ones(3), "large": torch.ones(1 << 20)}
    state = shared_state_dict("ones", lambda: ones)
    state["small"][1] = 2
    state["large"][700_000] = 3
    found = outsider.call(describe, *state.values())
    assert found == [([1, 2], False), ([1], True), ([1, 3], False)]


@on_both
@without_install
def test_weights_that_have_lost_their_name_are_sent_as_a_copy(device, outsider):
    old = shared_state_dict("w", lambda: {"w": torch.ones(9)}, device)["w"]
    message = Pickler.dumps(old)
    gpucache.remove_buffer(buffers()[0].memory, "w")
    for _ in range(2):  # The second time, the name is another's.
        with pytest.raises(FileNotFoundError, match="removed on their way"):
            pickle.loads(message)
        assert outsider.call(describe, old) == [([1], False)]
        kept.append(shared_state_dict("w", lambda: {"w": torch.zeros(9)}, device))


@on_both
@without_install
def test_copies_and_files_have_the_data(device):
    model, file = shared_network(device), io.BytesIO()
    torch.save(model.state_dict(), file)
    copies, pickled = [copy.deepcopy(model)], pickle.dumps(model)
    gpucache.remove_buffer(buffers()[0].memory, "network")
    file.seek(0)
    assert_equal(torch.load(file, weights_only=True), network().state_dict())
    for each in *copies, pickle.loads(pickled):
        assert_equal(tensors_of(each), tensors_of(network()))
        each[1].weight.detach().fill_(2)
        assert values(each[1].weight) == [2]


@on_both
@served()
def test_the_usual_writes_work_and_nobody_else_sees_them(device, neighbour):
    model = shared_network(device)
    model[1].load_state_dict({"weight": torch.ones(64, 64)}, strict=False)
    assert values(model[1].weight) == [1]

    class Setter(torch.optim.Optimizer):  # The simulator does no arithmetic.
        def step(self):
            model[0].weight.detach().fill_(2)

    model.requires_grad_(False)[0].weight.requires_grad_()
    Setter(model.parameters(), {}).step()
    assert values(model[2].weight) == [2]
    unshare(model[0].bias).fill_(3)
    assert values(model[0].bias) == [3]
    assert is_shared(model[1].bias) and is_shared(model[2].bias)

    state = unshare(shared_state_dict("network", None, device))
    state["0.weight"].fill_(4)
    assert values(state["2.weight"]) == [4]
    assert len(private_keys(unshare(model))) == len(tensors_of(model))
    assert neighbour.call(is_untouched, device)


def write_in_place():
    weight = shared_network("cuda")[0].weight
    with pytest.raises(RuntimeError, match=r"read-only.*gpucache.torch.unshare\(\)"):
        weight.detach().fill_(2).cpu()


@without_install
def test_another_write_on_a_gpu_is_explained_and_harms_nobody(outsider):
    kept.append(shared_network("cuda"))
    outsider.call(write_in_place)
    os.unlink(os.path.join(os.environ["CUDASIM_DIR"], "violations"))
    assert is_untouched("cuda")
