"""A write to shared weights shows wherever it would in private ones, and nowhere else.

The simulator does no arithmetic, so the writes are fills and copies.
"""

import os

import gpucache
import pytest
import torch
import torch.distributed as dist
from gpucache.torch import shared_state_dict, unshare
from harness import served
from support import MIB, bytes_in_use, delay, empty, kept, values
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.testing._internal.distributed.fake_pg import FakeStore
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


def is_untouched(device):
    assert_equal(tensors_of(shared_network(device)), tensors_of(network()))
    return True


def by_an_optimizer(layer, value):
    class Setter(torch.optim.Optimizer):
        def step(self):
            layer.weight.detach().fill_(value)

    Setter([layer.weight], {}).step()


def by_loading(layer, value):
    state = {"weight": torch.full_like(layer.weight, value, device="cpu")}
    layer.load_state_dict(state, strict=False)


def by_hand(layer, value):
    unshare(layer.weight).detach().fill_(value)


writers = pytest.mark.parametrize("write", [by_an_optimizer, by_loading, by_hand])


@writers
@on_both
@served()
def test_only_what_is_written_is_copied(device, write, neighbour):
    model = shared_network(device)
    write(model[0], 2)
    assert values(model[0].weight) == values(model[2].weight) == [2]
    assert is_shared(model[1].weight) and is_shared(model[0].bias)
    assert neighbour.call(is_untouched, device)


@served()
def test_unshare_takes_a_state_dict_or_a_module():
    model = shared_network("cuda")
    state = unshare(shared_state_dict("network", None, "cuda"))
    state["0.weight"].fill_(4)
    assert values(state["2.weight"]) == [4] and not private_keys(model)
    assert len(private_keys(unshare(model))) == len(tensors_of(model))


@writers
@on_both
@without_install
def test_earlier_views_see_a_write_and_another_model_does_not(device, write, outsider):
    models = [shared_network(device) for _ in range(3)]
    for value, model in enumerate(models[:2]):
        state, row = model.state_dict(), model[1].weight.detach()[3]
        write(model[1], value)
        assert values(state["1.weight"]) == values(row) == [value]
        assert torch.equal(model[0].weight.cpu(), network()[0].weight)
    assert values(models[0][1].weight) == [0]
    assert_equal(tensors_of(models[2]), tensors_of(network()))
    assert is_untouched(device) and outsider.call(is_untouched, device)
    assert outsider.call(values, models[1][1].weight) == [1]


@writers
@pytest.mark.parametrize("run", [served(), without_install], ids=["served", "native"])
def test_an_earlier_graph_reads_what_is_written(run, write):
    def program():
        model, graph = shared_network("cuda"), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = model[1].weight.detach().clone()
        for value in 2, 3:
            write(model[1], value)
            graph.replay()
            assert values(result) == [value]

    run(program)()


@without_install
def test_work_that_was_queued_reads_the_old_weights():
    model = shared_network("cuda")
    view = model[1].weight.detach()
    delay(100)
    before = view.clone()
    by_loading(model[1], 2)
    assert torch.equal(before.cpu(), network()[1].weight) and values(view) == [2]


@without_install
def test_a_copy_in_place_is_counted_and_leaves_nothing_behind():
    weights = {"w": torch.ones(64 * MIB, dtype=torch.uint8)}
    shared = shared_state_dict("w", lambda: weights, "cuda")["w"]
    with_one_copy = bytes_in_use()
    unshare(shared[:1])
    assert [each.users for each in buffers()] == [0] and not is_shared(shared)
    assert len(gpucache.list_buffers()) == 2 and bytes_in_use() > with_one_copy
    del shared
    assert len(gpucache.list_buffers()) == 1 and bytes_in_use() == with_one_copy


@served(gpus="256")
def test_with_no_room_for_a_copy_the_weights_stay_as_they_were():
    weights = {"w": torch.ones(64 * MIB, dtype=torch.uint8)}
    shared = shared_state_dict("w", lambda: weights, "cuda")["w"]
    filler = empty(torch.cuda.mem_get_info()[0] - 32 * MIB)
    with pytest.raises(gpucache.OutOfMemoryError) as failure:
        unshare(shared[:1])
    kept.append(failure)
    assert values(shared) == [1] and is_shared(shared)
    del filler
    unshare(shared[:1]).fill_(2)
    assert values(shared) == [1, 2]


@without_install
def test_a_first_write_in_a_capture_is_refused():
    model, graph = shared_network("cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = model[1].weight.detach().clone()
        with pytest.raises(RuntimeError, match=r"unshare\(\) on them before"):
            by_an_optimizer(model[1], 2)
    graph.replay()
    assert torch.equal(result.cpu(), network()[1].weight)


def with_fsdp1(model):
    return FullyShardedDataParallel(model, sync_module_states=True)


def with_fsdp2(model):
    return fully_shard(model, mesh=dist.init_device_mesh("cuda", (2,)))


@pytest.mark.parametrize(
    "wrap", [torch.nn.parallel.DistributedDataParallel, with_fsdp1, with_fsdp2]
)
@without_install
def test_a_model_can_be_wrapped_for_several_ranks(wrap, outsider):
    dist.init_process_group("fake", store=FakeStore(), rank=1, world_size=2)
    dist._verify_params_across_processes = lambda *_: None  # The other is imagined.
    for each in wrap(shared_network("cuda")).parameters():
        each.detach().fill_(2)
    torch.cuda.synchronize()
    assert outsider.call(is_untouched, "cuda")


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
