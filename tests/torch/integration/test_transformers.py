"""device_map="auto" fills each GPU by what PyTorch says is free, and offloads the rest."""

import os

import pytest
import torch
from harness import compared, fork
from support import MIB, empty, kept, leave_idle
from transformers import LlamaConfig, LlamaForCausalLM
from transformers.integrations.accelerate import _get_device_map

GPU_MIB = 2048
# transformers reads what is free and then what is reserved. Idle memory that leaves in between is in
# neither, and the plan is more cautious than the one that it is compared with.
STAYS_IDLE = {"options": "idle_ms=never", "DAEMON_SETTING": "headroom=0"}


def llama(width, layers):
    config = LlamaConfig(
        hidden_size=width,
        intermediate_size=4 * width,
        num_hidden_layers=layers,
        num_attention_heads=16,
        vocab_size=1000,
    )
    return LlamaForCausalLM(config)


@pytest.mark.parametrize("idle_blocks", [0, 8])
@compared(gpus="4096")
def test_what_is_placed_on_the_gpu_fits(idle_blocks):
    with torch.device("meta"):
        model = llama(2048, 18)  # 4.5 GiB
    leave_idle(idle_blocks, 256 * MIB)
    places = _get_device_map(model, "auto", None, None)
    assert set(places.values()) == {0, "cpu"}
    on_gpu = [model.get_submodule(name) for name in places if places[name] == 0]
    weights = [empty(each.nbytes) for part in on_gpu for each in part.parameters()]
    return places, len(weights)


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """A model of 260 MiB. A child makes it, since saving starts threads."""
    folder = tmp_path_factory.mktemp("llama")
    _, status = os.waitpid(fork(lambda: llama(1024, 4).save_pretrained(folder)), 0)
    assert status == 0
    yield folder
    (folder / "model.safetensors").unlink()


def load_and_check(checkpoint):
    # transformers cannot load onto a GPU below 1.2 GiB, so larger ones are nearly filled.
    for device in range(torch.cuda.device_count()):
        kept.append(empty(GPU_MIB * MIB - 256 * MIB, f"cuda:{device}"))
    leave_idle(3, 32 * MIB)
    model = LlamaForCausalLM.from_pretrained(
        checkpoint, device_map="auto", use_kernels=False
    )
    kept.clear()  # the plan leaves no room for activations
    right = LlamaForCausalLM.from_pretrained(checkpoint).state_dict()
    model(
        torch.tensor([[1, 2, 3]], device="cuda")
    )  # brings offloaded layers in and out
    for name, weight in model.named_parameters():
        assert weight.is_meta or torch.equal(weight.cpu(), right[name]), name
    return model.hf_device_map


@compared(gpus=f"{GPU_MIB}", **STAYS_IDLE)
def test_a_model_that_is_too_large_is_offloaded(checkpoint):
    places = load_and_check(checkpoint)
    assert set(places.values()) == {0, "cpu"}
    return places


@compared(gpus=f"{GPU_MIB},{GPU_MIB}", **STAYS_IDLE)
def test_a_model_is_spread_over_two_gpus(checkpoint):
    places = load_and_check(checkpoint)
    assert {0, 1} <= set(places.values())
    return places
