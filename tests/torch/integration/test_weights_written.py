"""A write to shared weights shows wherever it would in private ones, and nowhere else.

The simulator does no arithmetic, so the writes are fills and copies.
"""

import ctypes
import gc
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from multiprocessing.reduction import ForkingPickler
from types import SimpleNamespace

import gpucache
import pytest
import torch
import torch.distributed as dist
from gpucache.torch import shared_state_dict, unshare
from harness import served
from support import (
    MIB,
    bytes_in_use,
    cuda,
    delay,
    empty,
    held,
    kept,
    kept_values,
    values,
)
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.testing._internal.distributed.fake_pg import FakeStore
from weights_support import (
    assert_equal,
    buffers,
    is_shared,
    logged_lines,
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
        negated = torch._neg_view(row)
        write(model[1], value)
        assert values(state["1.weight"]) == values(row) == [value]
        assert negated.is_neg() and negated.data_ptr() == row.data_ptr()
        assert is_shared(model[1].bias)
        assert torch.equal(model[0].weight.cpu(), network()[0].weight)
    assert values(models[0][1].weight) == [0]
    assert_equal(tensors_of(models[2]), tensors_of(network()))
    assert is_untouched(device) and outsider.call(is_untouched, device)
    assert outsider.call(values, models[1][1].weight) == [1]


def keep(*things):
    kept.extend(things)


@without_install
def test_a_worker_sees_later_writes_to_what_was_unshared(outsider):
    model = shared_network("cuda")
    kept.append(model.state_dict())
    outsider.call(keep, unshare(model)[1].weight)
    by_loading(model[1], 2)
    torch.cuda.synchronize()
    assert outsider.call(kept_values) == [[2]]


@without_install
def test_a_view_that_the_collector_does_not_list():
    model = shared_network("cuda")
    view = model[1].weight.detach()
    gc.freeze()
    by_loading(model[1], 2)
    assert values(view) == [2]


@without_install
def test_a_view_that_autograd_has_saved():
    gc.unfreeze()  # what the harness has frozen
    layer = shared_network("cuda")[1]
    result = layer(torch.ones(2, 64, device="cuda", requires_grad=True))
    unshare(layer).weight.data.fill_(2)
    assert values(result.grad_fn._saved_mat2.t()) == [2]


@writers
@without_install
def test_a_pass_that_has_ended_is_no_reason_to_copy_all(write):
    model = shared_network("cuda")
    kept.append(model(torch.ones(2, 64, device="cuda")).sum())
    kept[-1].backward()
    write(model[1], 2)
    assert is_shared(model[1].bias)


@writers
@without_install
def test_a_subclass_of_parameter(write):
    class Special(torch.nn.Parameter):
        pass

    layer = shared_network("cuda")[1]
    layer.weight = Special(layer.weight.data)
    write(layer, 2)
    assert values(layer.weight) == [2] and type(layer.weight) is Special


@without_install
def test_a_key_that_a_hook_renames():
    def rename(_, state, prefix, *__):
        state[prefix + "weight"] = state.pop(prefix + "gamma")

    layer = shared_network("cuda")[1]
    layer.register_load_state_dict_pre_hook(rename)
    layer.load_state_dict({"gamma": torch.full((64, 64), 2.0)}, strict=False)
    assert values(layer.weight) == [2]


@without_install
def test_a_step_that_is_compiled_whole():
    class Setter(torch.optim.Optimizer):
        @torch.no_grad()
        def step(self):
            self.param_groups[0]["params"][0].fill_(2)

    step = torch.compile(lambda each: each.step(), backend="eager", fullgraph=True)
    for model in network(), *[shared_network("cuda") for _ in range(2)]:
        step(Setter([model[1].weight], {}))
        assert values(model[1].weight) == [2]


@pytest.mark.parametrize("run", [served(), without_install], ids=["served", "native"])
def test_a_copy_belongs_to_the_stream_of_the_load(run):
    def program():
        model, side = shared_network("cuda"), torch.cuda.Stream()
        result = torch.empty(64, 64, device="cuda")
        with torch.cuda.stream(side):
            by_loading(model[1], 2)
        torch.cuda.synchronize()
        kept.append(model[0])
        with held(torch.cuda.current_stream()):
            result.copy_(model[1].weight.detach())
            del model
            with torch.cuda.stream(side):
                kept.extend(torch.empty_like(result).fill_(9) for _ in range(4))
            side.synchronize()
        assert values(result) == [2]

    run(program)()


@without_install
def test_ctrl_c_does_not_part_the_views():
    layer = shared_network("cuda")[1]
    views, before = list(layer.weight.detach()), layer.weight.untyped_storage()

    def interrupt_once_it_has_moved(*_):
        if layer.weight.data_ptr() != before.data_ptr():
            raise KeyboardInterrupt
        return interrupt_once_it_has_moved

    sys.settrace(interrupt_once_it_has_moved)  # at each line, where a signal may come
    with pytest.raises(KeyboardInterrupt):
        unshare(layer.weight)
    by_loading(layer, 2)
    assert all(values(each) == [2] for each in views)


def write_what_is_kept():
    layer, state = kept
    by_loading(layer, 2)
    return values(state["weight"])


@without_install
def test_a_worker_keeps_views_that_came_in_two_messages(outsider):
    layer = shared_network("cuda")[1]
    outsider.call(keep, layer)
    outsider.call(keep, layer.state_dict())
    assert outsider.call(write_what_is_kept) == [2]


@without_install
def test_a_worker_keeps_views_that_came_as_a_copy(outsider):
    model = shared_network("cuda")
    kept.append(graph_that_reads(model[0].weight))
    for value in 3, 4:
        by_loading(model[1], value)
        assert outsider.call(values, model[1].weight) == [value]
    outsider.call(keep, model[1], model[1].state_dict())
    assert outsider.call(write_what_is_kept) == [2]


def train(layer):
    by_an_optimizer(layer, 2)
    torch.cuda.synchronize()


@on_both
@pytest.mark.parametrize("whole", [True, False], ids=["module", "tensor"])
@without_install
def test_a_workers_write_shows_after_share_memory(device, whole, outsider):
    layer = shared_network(device)[1]
    kept.append(layer.share_memory() if whole else layer.weight.share_memory_())
    outsider.call(train, layer)
    assert values(layer.weight) == [2] and is_untouched(device)


def graph_that_reads(tensor):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = tensor.detach().clone()

    def replay():
        graph.replay()
        return values(result)

    return replay


@writers
@pytest.mark.parametrize("run", [served(), without_install], ids=["served", "native"])
def test_an_earlier_graph_reads_what_is_written(run, write):
    def program(outsider):
        models = [shared_network("cuda") for _ in range(3)]
        replays = [graph_that_reads(each[1].weight) for each in models]
        with logged_lines() as lines:
            for model, value in (0, 2), (0, 3), (1, 4):
                write(models[model][1], value)
                assert replays[model]() == [value]
        assert len(lines) == 2 and "a CUDA graph may read it" in lines[0]
        assert replays[0]() == [3] and replays[2]() == values(network()[1].weight)
        assert outsider.call(values, models[1][1].weight) == [4]
        assert is_untouched("cuda")

    run(program)()


@without_install
def test_a_graph_that_is_gone_does_not_count():
    model = shared_network("cuda")
    graph_that_reads(model[1].weight)
    by_loading(model[1], 2)
    assert is_shared(model[1].bias)


def by_the_array_interface(tensor):
    return torch.as_tensor(
        SimpleNamespace(__cuda_array_interface__=tensor.__cuda_array_interface__)
    )


@pytest.mark.parametrize(
    "export",
    [
        torch.from_dlpack,
        lambda tensor: torch.from_dlpack(tensor.__dlpack__()),
        lambda tensor: torch.from_dlpack(torch.to_dlpack(tensor)),
        lambda tensor: torch.from_dlpack(torch.utils.dlpack.to_dlpack(tensor)),
        by_the_array_interface,
    ],
    ids=["dlpack", "unversioned", "to_dlpack", "utils", "array_interface"],
)
def test_another_library_reads_what_is_written(export):
    @without_install
    def program():
        model = shared_network("cuda")
        theirs = export(model[1].weight.detach()[3])
        by_loading(model[0], 1)
        assert is_shared(model[1].weight)
        with logged_lines() as lines:
            by_loading(model[1], 2)
        assert values(theirs) == [2] and "another library" in lines[0]
        assert is_untouched("cuda")

    program()


def ones_in_a_graph():
    weights = {"w": torch.ones(64 * MIB, dtype=torch.uint8)}
    shared = shared_state_dict("w", lambda: weights, "cuda")["w"]
    kept.append(graph_that_reads(shared[:1]))
    return shared


@served(allocator="native", gpus="1024,1024")
def test_a_copy_in_place_waits_for_queued_work_that_needs_python():
    shared = ones_in_a_graph()
    delay(100)
    before = shared.clone()
    host_function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: None)
    with torch.cuda.device(1):
        delay(300)
        cuda("LaunchHostFunc", None, host_function, None)
    unshare(shared).fill_(2)
    assert values(before) == [1] and values(shared) == [2]


@without_install
def test_a_copy_in_place_is_counted_and_leaves_nothing_behind():
    shared = ones_in_a_graph()
    with_one_copy = bytes_in_use()
    unshare(shared)
    assert [each.users for each in buffers()] == [0] and not is_shared(shared)
    assert len(gpucache.list_buffers()) == 2 and bytes_in_use() > with_one_copy
    del shared
    assert len(gpucache.list_buffers()) == 1 and bytes_in_use() == with_one_copy


@served(gpus="256")
def test_with_no_room_for_a_copy_the_weights_stay_as_they_were():
    shared = ones_in_a_graph()
    filler = empty(torch.cuda.mem_get_info()[0] - 32 * MIB)
    with pytest.raises(gpucache.OutOfMemoryError) as failure:
        unshare(shared)
    kept.append(failure)
    assert values(shared) == [1] and is_shared(shared)
    del filler
    assert values(unshare(shared).fill_(2)) == [2]


@without_install
def test_an_interrupted_copy_leaves_the_weights_mapped():
    shared, library = ones_in_a_graph(), gpucache._library.load_keeping_the_gil()

    def interrupt(*_):
        signal.raise_signal(signal.SIGINT)

    library.gpucache_buffer_replace.errcheck = interrupt
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        unshare(shared)
    gc.collect()
    assert values(shared) == [1] and values(unshare(shared).fill_(2)) == [2]


@without_install
def test_a_write_while_another_thread_sends():
    def send(tensor, stop):
        while not stop.is_set():
            ForkingPickler.dumps(tensor)

    for _ in range(10):
        model, stop = shared_network("cuda"), threading.Event()
        replay = graph_that_reads(model[1].weight)
        with ThreadPoolExecutor() as pool:
            sending = pool.submit(send, model[0].bias, stop)
            try:
                by_loading(model[1], 2)
            finally:
                stop.set()
        assert sending.result() is None and replay() == [2]
        del model, replay, sending
        gc.collect()


@without_install
def test_a_write_waits_for_another_threads_capture():
    model, graph = shared_network("cuda"), torch.cuda.CUDAGraph()
    with (
        ThreadPoolExecutor() as pool,
        torch.cuda.graph(graph, capture_error_mode="thread_local"),
    ):
        result = model[1].weight.detach().clone()
        writing = pool.submit(unshare, model[1].weight)
        assert not wait([writing], timeout=0.2).done
    writing.result().detach().fill_(2)
    graph.replay()
    assert values(result) == [2]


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
