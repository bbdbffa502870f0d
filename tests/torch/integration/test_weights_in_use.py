"""Shared weights that are sent to other processes, copied and saved."""

import copy
import io
import multiprocessing
import pickle
import sys

import gpucache
import pytest
import torch
from gpucache.torch import shared_state_dict
from harness import served
from support import TIMEOUT_S, kept, values
from weights_support import (
    assert_equal,
    buffers,
    is_shared,
    network,
    on_both,
    private_keys,
    shared_network,
    tensors_of,
    without_install,
)

Pickler = multiprocessing.reduction.ForkingPickler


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
