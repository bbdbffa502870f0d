"""torch.multiprocessing shares a CUDA tensor's memory, until the last receiver lets go."""

import gpucache.torch
import pytest
import torch
from harness import compared
from support import (
    MIB,
    MINE,
    THEIRS,
    bytes_in_use,
    delay,
    filled,
    fits,
    keep_filled,
    kept,
    kept_values,
    values,
    wait_until,
)

SIZE = 20 * MIB
POLICIES = ["pool", "bins", "exact", "linear", "direct"]
SETTINGS = [
    *(
        f"transport={transport},policy={policy}"
        for transport in ("ipc", "vmm", "local")
        for policy in POLICIES
    ),
    "transport=vmm,policy=paged",
    "transport=local,policy=paged",
    "daemon=off",
]


def receive(*tensors):
    kept.extend(tensors)


def fill_kept(value):
    for tensor in kept:
        tensor.fill_(value)
    torch.cuda.synchronize()


def let_go():
    kept.clear()


@pytest.mark.parametrize("options", SETTINGS)
@compared(gpus="2048", options="{options}")
def test_put_delivers_and_writes_show_both_ways(options, neighbour, outsider):
    # Each size twice, so that one of them does not begin its segment.
    whole = [filled(size, THEIRS) for size in (1000, 1000, 3 * MIB, 3 * MIB, SIZE)]
    sent = [each[300:] for each in whole]
    for receiver in outsider, neighbour:
        expected = [[number] for number in range(len(sent))]
        for number, tensor in enumerate(sent):
            tensor.fill_(number)
        receiver.call(receive, *sent)
        assert receiver.call(kept_values) == expected
        receiver.call(fill_kept, 20)
        assert [values(each) for each in sent] == [[20]] * len(sent)
        for tensor in sent:
            tensor.fill_(30)
        torch.cuda.synchronize()
        assert receiver.call(kept_values) == [[30]] * len(sent)
    assert [values(each[:300]) for each in whole] == [[THEIRS]] * len(whole)


@pytest.mark.parametrize("options", SETTINGS)
@compared(gpus="2048", options="{options},idle_ms=20,initial_size=0,grow_size=128MiB")
def test_held_memory_is_neither_reused_nor_freed(options, neighbour, outsider):
    outsider.call(receive, filled(SIZE, MINE), filled(1000, MINE))
    for size in SIZE, 1000:
        torch.cuda.ipc_collect()
        keep_filled(2, size)
        torch.cuda.empty_cache()
        neighbour.call(keep_filled, 2, size)
    let_go()
    torch.cuda.empty_cache()
    assert not neighbour.call(fits, 2048 * MIB)
    assert outsider.call(kept_values) == [[MINE], [MINE]]

    for peer in outsider, neighbour:
        peer.call(let_go)
    neighbour.call(torch.cuda.empty_cache)
    wait_until(is_all_given_back)


def is_all_given_back():
    torch.cuda.ipc_collect()
    torch.cuda.empty_cache()
    return torch.cuda.memory_allocated() == 0 and bytes_in_use() == 0


@compared()
def test_a_receiver_waits_for_the_senders_kernels(outsider):
    outsider.call(keep_filled, 0, 0)
    tensor = filled(SIZE, THEIRS)
    delay(500)
    assert outsider.call(values, tensor.fill_(MINE)) == [MINE]


@pytest.mark.parametrize("options", ["", "transport=vmm", "policy=paged"])
@compared(options="{options}")
def test_a_stream_of_batches(options, outsider):
    for number in range(12):
        size = (1 + number % 4) * 3 * MIB
        assert outsider.call(values, filled(size, number)) == [number]


def make_and_keep(size):
    kept.append(filled(size, MINE))
    return kept[-1]


def use_expandable_segments():
    torch._C._accelerator_setAllocatorSettings("expandable_segments:True")


def is_expandable():
    return {each["is_expandable"] for each in torch.cuda.memory_snapshot()}


@pytest.mark.parametrize("expandable", [False, True])
@compared()
def test_a_tensor_arrives_from_a_sender_without_gpucache(expandable, outsider):
    if expandable:
        outsider.call(use_expandable_segments)
    tensor = outsider.call(make_and_keep, 3 * SIZE)
    assert outsider.call(is_expandable) == {expandable}
    assert values(tensor) == [MINE]
    tensor.fill_(THEIRS)
    torch.cuda.synchronize()
    assert outsider.call(kept_values) == [[THEIRS]]


@compared()
def test_expandable_segments_may_be_asked_for(outsider):
    use_expandable_segments()
    assert outsider.call(values, filled(3 * SIZE, MINE)) == [MINE]


@compared()
def test_a_tensor_made_under_bypass_is_sent(outsider):
    with gpucache.torch.bypass():
        tensor = filled(SIZE, MINE)
    assert outsider.call(values, tensor) == [MINE]


@compared()
def test_a_graphs_result_is_sent(outsider):
    graph, source = torch.cuda.CUDAGraph(), filled(SIZE, MINE)
    with torch.cuda.graph(graph):
        result = source.clone()
    graph.replay()
    assert outsider.call(values, result) == [MINE]
