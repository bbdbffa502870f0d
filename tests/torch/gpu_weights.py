"""The cases of gpu_check.py for shared weights. They make their own files."""

import multiprocessing
import tempfile
from pathlib import Path

from gpu_features import MIB, error_of, feature


def _buffers_in_use():
    import gpucache

    return [each for each in gpucache.list_buffers() if each.users]


def check_and_write(state, results):
    """In a spawned process, whose fault must be explained."""
    import torch

    assert state["w"].cpu().unique().tolist() == [1]
    assert torch.cuda.memory_reserved() == 0, "it has a copy"
    results.put(error_of(RuntimeError, lambda: state["w"].fill_(2).cpu()))


@feature(compared=False, fresh=True, computes=True, needs="safetensors")
def shared_safetensors(ours):
    import gpucache.torch
    import torch
    from safetensors.torch import save_file

    with tempfile.TemporaryDirectory() as folder:
        path, states = Path(folder, "w.safetensors"), []
        for value in 1, 2:
            save_file({"w": torch.full((5 * MIB,), float(value))}, path)
            states += [gpucache.torch.shared_safetensors(path, "cuda") for _ in "ab"]
    assert len(_buffers_in_use()) == 2
    assert torch.cuda.max_memory_allocated() == 0

    context = multiprocessing.get_context("spawn")
    results = context.SimpleQueue()
    writer = context.Process(target=check_and_write, args=(states[0], results))
    writer.start()
    writer.join()
    assert not results.empty() and "unshare()" in results.get()
    assert [each["w"].cpu().unique().item() for each in states] == [1, 1, 2, 2]

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = states[0]["w"].clone()
    gpucache.torch.unshare(states[0])["w"].fill_(3)
    graph.replay()
    assert result.cpu().unique().item() == 3
    assert states[1]["w"].cpu().unique().item() == 1


@feature(compared=False, fresh=True, computes=True, needs="transformers")
def shared_pretrained(ours):
    """The loader's model and an attached one compute and learn as a private one does."""
    import gpucache.torch
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    def losses(model):
        tokens = torch.arange(32, device="cuda").view(2, 16)
        optimizer, found = torch.optim.SGD(model.parameters(), 0.1), []
        for _ in range(3):
            optimizer.zero_grad()
            (loss := model(tokens, labels=tokens).loss).backward()
            optimizer.step()
            found.append(loss.item())
        return torch.tensor(found)

    with tempfile.TemporaryDirectory() as folder:
        config = GPT2Config(n_embd=64, n_head=2, n_layer=2)
        GPT2LMHeadModel(config).save_pretrained(folder)
        expected = losses(GPT2LMHeadModel.from_pretrained(folder).cuda())
        models = [
            gpucache.torch.shared_pretrained(GPT2LMHeadModel, folder, "cuda")
            for _ in range(2)
        ]
    assert len(_buffers_in_use()) == 1
    views = models[1].state_dict()
    for model in models:
        torch.testing.assert_close(losses(model), expected)
    assert torch.equal(views["lm_head.weight"], models[1].lm_head.weight)
