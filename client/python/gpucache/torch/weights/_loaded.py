"""A model as from_pretrained() gave it: which of its tensors can be shared, and their exchange."""

import contextlib
import re
import sys
from collections.abc import Iterator
from typing import Any

import torch
import transformers

from gpucache.torch.weights import _layout, _notices, _stock

# The parameters that a forward pass clamps in training: FLAVA's and Gemma 3n's.
_CLAMPED = ("flava.logit_scale", "altup.prediction_coefs.weight")


@contextlib.contextmanager
def _bars_only_on_a_terminal() -> Iterator[None]:
    set_hook = getattr(transformers.logging, "set_tqdm_hook", None)
    if _notices.has_terminal() or not set_hook:
        yield
        return

    def hide(make: Any, arguments: Any, named: Any) -> Any:
        named = named | {"disable": True}
        return usual(make, arguments, named) if usual else make(*arguments, **named)

    usual = set_hook(hide)
    try:
        yield
    finally:
        set_hook(usual)


def from_pretrained(cls: Any, name: str, arguments: dict[str, Any]) -> tuple[Any, Any]:
    """Returns the model, and its loading info or None."""
    with _bars_only_on_a_terminal():
        result = cls.from_pretrained(name, **arguments)
    model, info = result if isinstance(result, tuple) else (result, None)
    return model, info


def _may_load_kernels(model: Any) -> bool:
    """A few constructors put a kernel in a global variable."""
    sources = {sys.modules[type(each).__module__] for each in model.modules()}
    return any(
        re.search("load_.*kernel", name) for each in sources for name in vars(each)
    )


def _are_alike(ours: Any, theirs: Any) -> bool:
    if theirs is None or not _layout.is_plain(ours):
        return False
    return bool(ours.dtype == theirs.dtype and ours.shape == theirs.shape)


def _are_equal(ours: Any, theirs: Any) -> bool:
    def bits(tensor: Any) -> Any:
        return tensor.detach().cpu().contiguous().view(-1).view(torch.uint8)

    return _are_alike(ours, theirs) and torch.equal(bits(ours), bits(theirs))


class Loaded:
    """It is loaded on the CPU, where transformers maps the files and copies what it converts."""

    def __init__(self, cls: Any, name: str, arguments: dict[str, Any]) -> None:
        # Other code may not expect a tuple from the from_pretrained() that it wraps.
        if _stock.is_stock(cls) and not arguments.get("trust_remote_code"):
            arguments = arguments | {"output_loading_info": True}
        before = torch.get_rng_state()
        with torch.device("cpu"):
            self.model, self.info = from_pretrained(cls, name, arguments)
        self._is_random = not torch.equal(before, torch.get_rng_state())
        self._is_quantized = getattr(self.model, "is_quantized", False)
        # Other code may go by more than the key has.
        self.is_as_keyed = (
            _stock.is_unmodified(cls, self.model) and not self._is_quantized
        )

        self._parameters = dict(self.model.named_parameters(remove_duplicate=False))
        buffers = dict(self.model.named_buffers(remove_duplicate=False))
        self.tensors = self._parameters | buffers
        self.saved = self.model.state_dict(keep_vars=True)
        # A forward pass may write the buffers that are saved, such as running means.
        self.state = [key for key in buffers if key in self.saved]
        self.state += [key for key in self._parameters if key.endswith(_CLAMPED)]
        self._new = self._newly_initialized()

    def _newly_initialized(self) -> set[int]:
        parameters = self._parameters
        if self.info is None:
            read = {
                k for k, v in parameters.items() if hasattr(v, "_is_hf_initialized")
            }
            missing = set(parameters) - read if read and self._is_random else set()
        else:
            # Since transformers 5, a mismatched key comes with its shapes.
            keys = *self.info["missing_keys"], *self.info["mismatched_keys"]
            missing = {each if isinstance(each, str) else each[0] for each in keys}
        new = {id(parameters[key]) for key in missing if key in parameters}
        ignored = getattr(self.model, "_keys_to_ignore_on_load_missing", None)
        if self._is_random and ignored:  # which may be missing, and are not reported
            pattern = re.compile("|".join(ignored))
            found = {id(v) for k, v in parameters.items() if not pattern.search(k)}
            new |= set(map(id, parameters.values())) - found
        return new

    def weights(self) -> dict[str, Any]:
        """The parameters that are the same in every process."""
        return {
            key: tensor
            for key, tensor in self._parameters.items()
            if _layout.is_plain(tensor)
            and not (id(tensor) in self._new or key.endswith(_CLAMPED))
        }

    def _special(self) -> list[str]:
        """Tensors of a subclass, and what a quantizer keeps outside of parameters."""
        return [
            key
            for key, value in self.saved.items()
            if isinstance(value, torch.Tensor | tuple)
            and not key.endswith("_extra_state")
            and (
                not _layout.is_plain(value) or self._is_quantized and key in self.state
            )
        ]

    def is_reproducible(self) -> bool:
        """Whether a skeleton would give another process all that its own load would."""
        configs = (vars(each).get("config") for each in self.model.modules())
        attentions = {getattr(each, "_attn_implementation", None) for each in configs}
        return (
            self.is_as_keyed
            and self.info is not None
            and not (self._new or self._is_random)
            and all(map(_layout.is_plain, self.tensors.values()))
            and attentions <= {None, "eager", "sdpa"}  # Others load kernels.
            and not _may_load_kernels(self.model)
        )

    def exchange(self, shared: dict[str, Any], are_as_keyed: bool) -> list[str]:
        """Returns the keys of the weights that stay private."""
        fits = _are_alike if self.is_as_keyed and are_as_keyed else _are_equal
        left = self._special()
        for key, tensor in self.weights().items():
            if fits(tensor, shared.get(key)):
                tensor.data = shared[key]
            else:
                left.append(key)
        for key, tensor in self.tensors.items():
            if key not in self.saved and _are_equal(tensor, shared.get(key)):
                tensor.data = shared[key]
            elif key in self.state and _layout.is_plain(tensor) and tensor.is_cpu:
                # Out of the mapping of a file that may change.
                tensor.data = tensor.clone()
        return left
