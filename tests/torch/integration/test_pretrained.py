"""shared_pretrained() beside from_pretrained(), with models from the hub and small ones of our own."""

import contextlib
import functools
import io
import os

import pytest
import torch
import transformers
from gpucache.torch import shared_pretrained
from gpucache.torch.weights import _skeleton
from harness import served
from support import kept, values
from transformers import (
    AutoModel,
    AutoModelForCausalLM,
    BertConfig,
    BertForMaskedLM,
    BertForSequenceClassification,
    BertModel,
    GPT2LMHeadModel,  # noqa: F401, imported once for all
    LlamaConfig,
    LlamaForCausalLM,
    T5Config,
    T5ForConditionalGeneration,
    WhisperForConditionalGeneration,
)
from transformers.models.llama import modeling_llama
from weights_support import (
    assert_equal,
    buffers,
    is_shared,
    logged_lines,
    on_both,
    private_keys,
    refused,
    tensors_of,
    without_install,
)

TOKENS = torch.arange(10, 26).view(2, 8)
SMALL = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
    "vocab_size": 64,
}
HUB = {
    "distilbert/distilgpt2": AutoModelForCausalLM,
    "sentence-transformers/all-MiniLM-L6-v2": AutoModel,
    "google/flan-t5-small": T5ForConditionalGeneration,
    "openai/whisper-tiny": WhisperForConditionalGeneration,
}


def bert(folder, kind=BertModel, **arguments):
    kind(BertConfig(**SMALL)).save_pretrained(folder, **arguments)
    return folder


def outputs_of(model):
    inputs = {"input_ids": TOKENS}
    if model.main_input_name == "input_features":
        inputs = {"input_features": torch.linspace(-1, 1, 240_000).view(1, 80, 3000)}
    if model.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = TOKENS[: len(inputs[model.main_input_name])]
    with torch.no_grad():
        outputs = model(**inputs, output_hidden_states=True)
    hidden = outputs.get("hidden_states") or outputs["decoder_hidden_states"]
    return dict(enumerate([outputs[0], *hidden]))


def facts_of(model):
    generation = getattr(model, "generation_config", None)
    return (
        [(type(each), each.training, sorted(vars(each))) for each in model.modules()],
        [(k, type(v), v.requires_grad, vars(v)) for k, v in model.named_parameters()],
        list(model.state_dict()),
        (model.name_or_path, model.config.to_dict(), model.config._attn_implementation),
        generation and generation.to_dict(),
    )


def check(cls, name, device="cpu", **arguments):
    """Returns the shared model, which is as a private load gives it."""
    arguments["output_loading_info"] = True
    torch.manual_seed(3)
    model, info = shared_pretrained(cls, name, device, **arguments)
    random_state = torch.get_rng_state()
    # First, since a private load may prepare the process for it.
    facts, outputs = facts_of(model), device == "cpu" and outputs_of(model)
    torch.manual_seed(3)
    private, private_info = cls.from_pretrained(name, **arguments)
    assert torch.equal(random_state, torch.get_rng_state())
    assert facts == facts_of(private) and info == private_info
    assert_equal(tensors_of(model), tensors_of(private), device)
    if outputs:
        assert_equal(outputs, outputs_of(private))
    return model


def check_twice(cls, name, device="cpu", private=(), **arguments):
    """As the loader, and as one that attaches."""
    before = len(buffers())
    for _ in range(2):
        model = check(cls, name, device, **arguments)
        assert private_keys(model) == list(private)
    assert len(buffers()) == before + 1
    return model


def load_on_both(cls, name):
    kept.extend(shared_pretrained(cls, name, device) for device in ("cpu", "cuda"))


@pytest.mark.parametrize("name", HUB)
@served()
def test_a_model_from_the_hub(name, outsider):
    outsider.call(load_on_both, HUB[name], name)
    for device in "cpu", "cuda":
        with logged_lines() as lines:
            model = check(HUB[name], name, device, local_files_only=device == "cuda")
        assert not private_keys(model) and not lines
    assert [each.users for each in buffers() if each.memory == "cuda:0"] == [2]
    assert len(buffers()) == 2 and torch.cuda.memory_allocated() == 0


@on_both
@without_install
def test_ties_constants_and_generation_with_no_constructor(tmp_path, device):
    original = LlamaForCausalLM(LlamaConfig(tie_word_embeddings=True, **SMALL))
    original.generation_config.max_new_tokens = 3
    original.bfloat16().save_pretrained(tmp_path, max_shard_size=2000)
    model = check_twice(AutoModelForCausalLM, tmp_path, device)
    assert model.lm_head.weight is model.model.embed_tokens.weight
    if device == "cpu":
        assert model.generate(TOKENS, eos_token_id=None).shape == (2, 11)
        model.resize_token_embeddings(80, mean_resizing=False)
        model.save_pretrained(tmp_path / "resized")
        assert check(LlamaForCausalLM, tmp_path / "resized").lm_head.out_features == 80
    LlamaForCausalLM.__init__ = None
    assert (
        shared_pretrained(AutoModelForCausalLM, tmp_path, device).dtype == model.dtype
    )


@without_install
def test_training_one_layer_on_a_gpu_leaves_the_others_shared(tmp_path):
    folder = bert(tmp_path, BertForMaskedLM)
    for _ in "loader", "attacher":
        model = shared_pretrained(BertForMaskedLM, folder, "cuda")
        torch.optim.SGD(model.cls.predictions.transform.dense.parameters()).step()
        assert private_keys(model) == [
            f"cls.predictions.transform.dense.{each}" for each in ("weight", "bias")
        ]


@without_install
def test_resizing_on_a_gpu_writes_to_nothing_shared(tmp_path):
    model = shared_pretrained(BertForMaskedLM, bert(tmp_path, BertForMaskedLM), "cuda")
    old = model.get_input_embeddings().weight.detach().cpu()
    new = model.resize_token_embeddings(80, mean_resizing=False).weight
    assert torch.equal(new.detach().cpu()[:64], old) and not is_shared(new)


@on_both
@without_install
def test_old_names_a_prefix_and_a_new_head(tmp_path, device):
    state = BertForMaskedLM.from_pretrained(
        bert(tmp_path, BertForMaskedLM)
    ).state_dict()
    state = {k.replace("Norm.weight", "Norm.gamma"): v for k, v in state.items()}
    torch.save(state, tmp_path / "pytorch_model.bin")
    (tmp_path / "model.safetensors").unlink()
    check_twice(BertModel, tmp_path, device, add_pooling_layer=False)

    constants = [f"bert.embeddings.{each}_ids" for each in ("position", "token_type")]
    new = [
        f"{m}.{p}"
        for m in ("bert.pooler.dense", "classifier")
        for p in ("weight", "bias")
    ]
    model = check_twice(
        BertForSequenceClassification, tmp_path, device, new + constants, num_labels=5
    )
    model.classifier.weight.detach().fill_(2)
    assert values(model.classifier.weight) == [2]


@without_install
def test_a_head_of_another_size_is_new(tmp_path):
    kind = BertForSequenceClassification
    how = {"num_labels": 3, "ignore_mismatched_sizes": True}
    bert(tmp_path, kind)
    for seed in 1, 2:
        torch.manual_seed(seed)
        kept.append(shared_pretrained(kind, tmp_path, **how))
    first, second = (each.classifier.weight for each in kept)
    assert not (torch.equal(first, second) or is_shared(first) or is_shared(second))
    assert is_shared(check(kind, tmp_path, **how).bert.pooler.dense.weight)


@without_install
def test_training_equals_a_private_models(tmp_path):
    bert(tmp_path, BertForMaskedLM)
    with torch.inference_mode():
        models = [shared_pretrained(BertForMaskedLM, tmp_path) for _ in range(2)]
    models.append(BertForMaskedLM.from_pretrained(tmp_path))
    for model in models:
        torch.manual_seed(1)
        model.train()(TOKENS, labels=TOKENS).loss.backward()
        torch.optim.AdamW(model.parameters()).step()
    for model in models[:2]:
        assert_equal(tensors_of(model), tensors_of(models[2]))
    check(BertForMaskedLM, tmp_path)


@without_install
def test_running_means_are_private(tmp_path):
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1])
    transformers.ResNetModel(config).save_pretrained(tmp_path)
    for _ in range(2):
        model = shared_pretrained(AutoModel, tmp_path, "cuda")
        assert private_keys(model) == [key for key, _ in model.named_buffers()] != []
        assert_equal(
            model.state_dict(), AutoModel.from_pretrained(tmp_path).state_dict()
        )


@without_install
def test_a_parameter_that_training_clamps_is_private(tmp_path):
    part = SMALL | {"image_size": 16}
    parts = {f"{each}_config": part for each in ("image", "text", "multimodal")}
    config = transformers.FlavaConfig(hidden_size=16, init_codebook=False, **parts)
    kind = transformers.FlavaForPreTraining
    kind(config).save_pretrained(tmp_path)
    for _ in range(2):
        model = shared_pretrained(kind, tmp_path, "cuda")
        assert is_shared(model.flava.text_projection.weight)
        assert values(model.flava.logit_scale.detach().fill_(2)) == [2]


def patch_a_constructor(patch, _):
    usual = modeling_llama.LlamaRotaryEmbedding.__init__

    @functools.wraps(usual)
    def scaled(self, *arguments, **named):
        usual(self, *arguments, **named)
        self.attention_scaling = 2

    patch.setattr(modeling_llama.LlamaRotaryEmbedding, "__init__", scaled)


def patch_a_table(patch, _):
    def scaled(*_, **__):
        return torch.ones(4), 2

    patch.setitem(modeling_llama.ROPE_INIT_FUNCTIONS, "linear", scaled)


def patch_the_weights(patch, _):
    usual = LlamaForCausalLM.eval

    def doubled(self):
        self.lm_head.weight.data *= 2
        return usual(self)

    patch.setattr(LlamaForCausalLM, "eval", doubled)


def register_a_class(patch, mapping):
    patch.setitem(
        mapping._extra_content, LlamaConfig, type("Mine", (LlamaForCausalLM,), {})
    )


@without_install
def test_a_patch_holds_in_its_own_process_and_in_no_other(tmp_path):
    rope = {"rope_type": "linear", "factor": 2.0, "rope_theta": 1e4}
    original = LlamaForCausalLM(LlamaConfig(rope_parameters=rope, **SMALL))
    changes = patch_a_constructor, patch_a_table, patch_the_weights, register_a_class
    for change in changes:
        for order in (True, False), (False, True):
            original.save_pretrained(tmp_path)
            for is_patched in order:
                with pytest.MonkeyPatch.context() as patch:
                    if is_patched:
                        change(patch, AutoModelForCausalLM._model_mapping)
                    check(AutoModelForCausalLM, tmp_path)


@without_install
def test_what_changes_the_weights_changes_the_buffer(tmp_path):
    config = T5Config(d_model=16, d_ff=32, d_kv=8, num_layers=2, vocab_size=64)
    kind = T5ForConditionalGeneration
    kind(config).save_pretrained(tmp_path)
    kind(config).save_pretrained(tmp_path, variant="other")
    kind(config).save_pretrained(tmp_path / "inner")
    check_twice(kind, tmp_path)
    model = check_twice(kind, tmp_path, dtype=torch.float16)
    assert {each.dtype for each in model.parameters()} == {torch.float16, torch.float32}
    for arguments in {"variant": "other"}, {"subfolder": "inner"}, {"num_layers": 1}:
        check_twice(kind, tmp_path, **arguments)
    check_twice(kind, tmp_path, config=config)
    config.num_layers = 1
    check_twice(kind, tmp_path, config=config)

    count = len(buffers())
    (tmp_path / "README.md").write_text("Of no effect")
    (tmp_path / "link").symlink_to(tmp_path)
    check(kind, tmp_path / "link")
    check(kind, tmp_path, dtype="float16", use_cache=False)
    transformers.GenerationConfig(max_new_tokens=7).save_pretrained(tmp_path)
    assert check(kind, tmp_path).generation_config.max_new_tokens == 7
    assert len(buffers()) == count
    kind(config).save_pretrained(tmp_path)
    check_twice(kind, tmp_path)


@without_install
def test_a_branch_that_moves_gives_the_new_weights(tmp_path):
    repository, commits = tmp_path / "models--some--model", ["a" * 40, "b" * 40]
    offline = {"cache_dir": tmp_path, "local_files_only": True}
    (repository / "refs").mkdir(parents=True)
    for commit in commits:
        bert(repository / "snapshots" / commit)
        (repository / "refs/main").write_text(commit)
        check_twice(AutoModel, "some/model", **offline)
    check(AutoModel, "some/model", revision=commits[0], **offline)
    assert len(buffers()) == 2
    with refused(OSError, "couldn't connect|cached files"):
        shared_pretrained(AutoModel, "some/other", **offline)


@without_install
def test_a_bad_checkpoint_is_named_and_publishes_nothing(tmp_path):
    shard = min(bert(tmp_path, max_shard_size=9000).glob("*.safetensors"))
    os.truncate(shard, shard.stat().st_size - 1)
    with refused(ValueError, f"{shard.name} is truncated"):
        shared_pretrained(AutoModel, tmp_path)
    shard.write_text("version https://git-lfs.github.com/spec/v1\n")
    with refused(ValueError, "git lfs pull"):
        shared_pretrained(AutoModel, tmp_path)
    shard.unlink()
    with refused(FileNotFoundError, f"{shard.name} is missing"):
        shared_pretrained(AutoModel, tmp_path)
    next(tmp_path.glob("*.index.json")).unlink()
    torch.save({"other": torch.ones(999)}, pickled := tmp_path / "pytorch_model.bin")
    with logged_lines() as lines:
        check(AutoModel, tmp_path)
    assert not buffers() and "no plain weight of this class" in lines[0]
    os.truncate(pickled, 2000)
    with refused(ValueError, "pytorch_model.bin is truncated"):
        shared_pretrained(AutoModel, tmp_path)
    pickled.unlink()
    with refused(OSError, "no file named model.safetensors"):
        shared_pretrained(AutoModel, tmp_path)
    with refused(TypeError, "a model's class"):
        shared_pretrained(tmp_path, "cpu")


class Packed(torch.nn.Parameter):
    """As a quantizing library's."""


class Quantized(BertModel):
    scale = 1

    @classmethod
    def from_pretrained(cls, name, **arguments):
        model = super().from_pretrained(name, **arguments)
        model.pooler.dense.weight = Packed(model.pooler.dense.weight)
        model.embeddings.LayerNorm.weight.data *= cls.scale
        return model


@on_both
@without_install
def test_what_cannot_be_shared_is_private_and_one_line_says_so(tmp_path, device):
    bert(tmp_path)
    special, scaled = "pooler.dense.weight", "embeddings.LayerNorm.weight"
    for Quantized.scale, private in (
        (1, [special]),
        (1, [special]),
        (2, [scaled, special]),
    ):
        with logged_lines() as lines, contextlib.redirect_stdout(io.StringIO()) as out:
            model = shared_pretrained(Quantized, tmp_path, device)
        expected = tensors_of(Quantized.from_pretrained(tmp_path))
        assert_equal(tensors_of(model), expected, device)
        assert [key for key in private_keys(model) if "_ids" not in key] == private
        (line,) = lines
        assert f"{len(private)} of the 23 tensors" in line and special in line
        assert "\n" not in line and not out.getvalue()


@without_install
def test_a_device_map(tmp_path):
    bert(tmp_path)
    with logged_lines() as lines:
        model = shared_pretrained(
            BertModel, tmp_path, device_map={"": 0}, use_kernels=False
        )
        assert model.device.type == "cuda" and not private_keys(model) and not lines
        places = {"embeddings": "cpu", "encoder": "cpu", "pooler": "cpu"}
        model = shared_pretrained(BertModel, tmp_path, device_map=places)
    assert lines == [
        f"gpucache: {tmp_path} is loaded privately, since device_map is given"
    ]
    assert len(private_keys(model)) == len(tensors_of(model)) and len(buffers()) == 1
    with refused(ValueError, "not both"):
        shared_pretrained(BertModel, tmp_path, "cuda", device_map="auto")
    torch.set_default_device("cuda")
    model = shared_pretrained(AutoModel, tmp_path)
    assert model.device.type == "cuda" and torch.cuda.max_memory_allocated() == 0


@without_install
def test_a_device_map_chooses_the_kernels_of_its_device(tmp_path):
    devices = []

    def choose(model, are_used, *_):
        devices.append(model.device.type)
        model._use_kernels = are_used
        if are_used and devices[-1] == "cuda":
            raise OSError("no hub")

    BertModel.set_use_kernels = choose
    with logged_lines() as lines:
        model = shared_pretrained(BertModel, bert(tmp_path), device_map="cuda")
    assert devices[-1] == "cuda" and not model.use_kernels
    assert "without the hub's kernels: no hub" in lines[0]


def describe(model):
    return private_keys(model), values(model.pooler.dense.bias)


@on_both
@without_install
def test_a_model_stays_shared_in_a_worker(tmp_path, device, outsider):
    model = shared_pretrained(AutoModel, bert(tmp_path), device)
    assert outsider.call(describe, model) == ([], [0])


@without_install
def test_what_another_user_may_have_written_is_not_unpickled(tmp_path):
    unpickled, usual = [], _skeleton.load
    _skeleton.load = lambda *arguments: unpickled.append(1) or usual(*arguments)
    for device, options, count in (
        ("cuda", "mode=0660", 0),
        ("cpu", f"owner={os.geteuid()}", 0),
        ("cpu", "mode=0660", 1),
    ):
        kept.append(
            shared_pretrained(BertModel, bert(tmp_path), device, options="mode=0660")
        )
        model = shared_pretrained(BertModel, tmp_path, device, options=options)
        assert len(unpickled) == count and not private_keys(model)


def test_a_skeleton_names_nothing_but_the_parts_of_a_model():
    assert _skeleton.dump(torch.nn.Tanh(), {})
    for thing in os.getcwd, torch.load, transformers.pipeline, Packed, torch.ones(1):
        assert _skeleton.dump(thing, {}) is None
