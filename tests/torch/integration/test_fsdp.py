"""FSDP allocates gradients on a stream of its own, and frees them while the optimizer reads them."""

import pytest
import torch
import torch.distributed as dist
from harness import compared
from support import MINE, THEIRS, delay, held, keep_filled, values
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.testing._internal.distributed.fake_pg import FakeStore

WIDTH = 4096
versions = pytest.mark.parametrize("version", ["fsdp1", "fsdp2"])


def sharded(version, layer_count, width=WIDTH):
    """One rank's half of a model. The other rank is imagined."""
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
    layers = [
        torch.nn.Linear(width, width, bias=False, device="cuda")
        for _ in range(layer_count)
    ]
    if version == "fsdp1":
        layers = [FullyShardedDataParallel(each) for each in layers]
        return FullyShardedDataParallel(torch.nn.Sequential(*layers))
    mesh = dist.init_device_mesh("cuda", (2,))
    layers = [fully_shard(each, mesh=mesh) for each in layers]
    return fully_shard(torch.nn.Sequential(*layers), mesh=mesh)


def local(tensor):
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor


def backward(model, gradient, width=WIDTH):
    model(torch.ones(8, width, device="cuda")).sum().backward()
    for parameter in model.parameters():
        local(parameter.grad).fill_(gradient)  # the simulator has computed none


def step(model):
    """An optimizer that the simulator can run exactly: each weight becomes its gradient."""
    weights = [local(each.detach()) for each in model.parameters()]
    for weight, parameter in zip(weights, model.parameters()):
        weight.copy_(local(parameter.grad))
    model.zero_grad()
    return weights


@versions
@compared()
def test_a_prefetched_batch_does_not_become_the_gradient(version):
    batch = torch.full((WIDTH // 2, WIDTH), float(THEIRS)).pin_memory()
    loader, model = torch.cuda.Stream(), sharded(version, 1)
    backward(model, MINE)
    torch.cuda.synchronize()
    with held(torch.cuda.current_stream()):
        [weight] = step(model)
        with torch.cuda.stream(loader):
            batches = [batch.to("cuda", non_blocking=True) for _ in range(8)]
        loader.synchronize()
    assert values(weight) == [MINE]
    assert all(values(each) == [THEIRS] for each in batches)


@versions
@compared()
def test_after_empty_cache_a_neighbour_does_not_write_the_gradient(version, neighbour):
    neighbour.call(keep_filled, 0, 0)
    model = sharded(version, 1)
    backward(model, MINE)
    torch.cuda.synchronize()
    delay(1500)
    [weight] = step(model)
    torch.cuda.empty_cache()
    neighbour.call(keep_filled, 8, weight.nbytes)
    assert values(weight) == [MINE]


@versions
@compared()
def test_training_with_the_gpu_behind(version):
    width = 1024
    model, history = sharded(version, 3, width), []
    optimizer = torch.optim.AdamW(model.parameters(), foreach=False)
    for number in range(1, 5):
        delay(100)
        backward(model, number, width)
        optimizer.step()
        history.append([each.clone() for each in step(model)])
    for number, weights in enumerate(history, 1):
        assert [values(each) for each in weights] == [[number]] * 3
