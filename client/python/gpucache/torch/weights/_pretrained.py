"""shared_pretrained(): from_pretrained() loads, and its tensors are exchanged for shared ones.

So all that transformers does to a checkpoint is done by transformers.
"""

import os
from typing import Any

import torch
import transformers

from gpucache.torch.weights import (
    _files,
    _keys,
    _layout,
    _mapping,
    _notices,
    _record,
    _shards,
    _skeleton,
    _stock,
)
from gpucache.torch.weights._checkpoint import Checkpoint, Unshareable
from gpucache.torch.weights._loaded import Loaded, from_pretrained

# With these the weights come from elsewhere, or differ from rank to rank.
_PRIVATE_ARGUMENTS = (
    "device_mesh",
    "distributed_config",
    "gguf_file",
    "state_dict",
    "tp_plan",
    "tp_size",
)
_REWRITE_THEIR_WEIGHTS = ("rwkv",)  # in a forward pass


class _Request:
    def __init__(
        self, cls: Any, name: str, device: Any, arguments: dict[str, Any]
    ) -> None:
        _check_shareable(arguments)
        self._cls, self._name, self._device = cls, name, device
        self._checkpoint = checkpoint = Checkpoint(name, arguments)
        self._arguments = checkpoint.arguments()
        self._key = _keys.of_weights(cls, checkpoint.commit, arguments)
        self._behavior = _keys.of_behavior(arguments)
        self._loaded: Loaded | None = None

        given = arguments.get("config")
        settings = (vars(given) if given else checkpoint.config) | arguments
        kind = settings.get("model_type")
        if device.type == "cuda" and kind in _REWRITE_THEIR_WEIGHTS:
            raise Unshareable("it writes to its weights as it runs")
        self._is_quantized = bool(settings.get("quantization_config"))
        if self._is_quantized:
            # Quantizers work on the device, and cannot move afterwards.
            self._arguments["device_map"] = device

    def _skeleton_key(self) -> str:
        """A skeleton also has what the weights do not depend on."""
        path = self._checkpoint.folder / "generation_config.json"
        generation = _files.identify(path) if path.is_file() else None
        facts = (
            self._name,
            self._behavior,
            generation or self._checkpoint.may_lack_files(),
        )
        return _files.digest([facts, _stock.surroundings(self._cls)])

    def _load(self) -> Loaded:
        if not self._loaded:
            self._loaded = Loaded(self._cls, self._name, self._arguments)
        return self._loaded

    def _fill(self, writer: _record.Writer) -> None:
        key = self._skeleton_key()  # first, in case a file changes meanwhile
        try:
            loaded = self._load()
        except Exception:
            for path in self._checkpoint.files:  # for an error that names the file
                _shards.check(path)
            raise
        if not (weights := loaded.weights()):
            raise Unshareable("its files have no plain weight of this class")
        extras: dict[str, Any] = {"is_as_keyed": loaded.is_as_keyed}
        skeleton = loaded.is_reproducible() and _skeleton.dump(
            (loaded.model, loaded.info), loaded.tensors
        )
        if skeleton:
            if self._checkpoint.commit:  # The load has fetched more of its files.
                key = self._skeleton_key()
            extras["model"] = {"key": key, "state": loaded.state}
            extras["skeleton"], weights = skeleton, loaded.tensors
        writer.write(_layout.plan(weights), **extras)

    def _from_skeleton(self, record: _record.Record, shared: dict[str, Any]) -> Any:
        index = record.index
        if self._loaded or index.get("model", {}).get("key") != self._skeleton_key():
            return None
        if not record.is_ours_alone():  # A pickle can run code.
            return None
        private = {key: shared[key].clone() for key in index["model"]["state"]}
        return _skeleton.load(index["skeleton"], shared | private, self._cls)

    def _moved(self, loaded: Loaded) -> tuple[Any, Any]:
        if self._is_quantized:
            _mapping.release_cache()
            return loaded.model, loaded.info
        return loaded.model.to(self._device), loaded.info

    def serve(self, options: str) -> tuple[Any, Any]:
        version = _files.Version(self._checkpoint.files)
        source = f"{self._cls.__name__} {self._name}"
        # A folder has many paths, and they must all give one name.
        title = self._name if self._checkpoint.commit else self._cls.__name__
        try:
            record = version.acquire(
                title, self._key, self._device, options, self._fill, source
            )
        except Unshareable as refusal:
            _say_it_is_private(self._name, str(refusal))
            return self._moved(self._load())
        shared = record.state_dict()
        if result := self._from_skeleton(record, shared):
            model, info = result
            return model, info
        is_loader, loaded = bool(self._loaded), self._load()
        if not is_loader:
            version.check()
        if left := loaded.exchange(shared, bool(record.index.get("is_as_keyed"))):
            _notices.say(
                f"{len(left)} of the {len(loaded.saved)} tensors of {self._name} are loaded "
                f"privately, such as {left[0]}: they are quantized, of a special kind, or "
                "not the same in every process"
            )
        return self._moved(loaded)


def _say_it_is_private(name: str, reason: str) -> None:
    _notices.say(f"{name} is loaded privately, since {reason}")


def _check_shareable(arguments: dict[str, Any]) -> None:
    for name in "device_map", *_PRIVATE_ARGUMENTS:
        if arguments.get(name) is not None:
            raise Unshareable(f"{name} is given")
    if isinstance(arguments.get("config"), str | os.PathLike):
        raise Unshareable("config is a name; pass the object")
    if _is_sharded_by_a_trainer():
        raise Unshareable("DeepSpeed or FSDP gives each rank a part")


def _is_sharded_by_a_trainer() -> bool:
    loading = transformers.modeling_utils
    return bool(loading.is_deepspeed_zero3_enabled() or loading.is_fsdp_enabled())


def _one_device(device_map: Any) -> Any:
    """Returns None for a map that may name several."""
    if isinstance(device_map, dict) and set(device_map) == {""}:
        device_map = device_map[""]
    try:
        return torch.device(device_map)
    except (RuntimeError, TypeError):
        return None


def _choose_kernels(model: Any, name: str) -> None:
    """For its device, as from_pretrained() does for a device map. They come from the hub."""
    try:
        if getattr(model, "use_kernels", False):
            model.set_use_kernels(True)
    except (OSError, ValueError) as error:
        model.set_use_kernels(False)
        _notices.say(f"{name} runs without the hub's kernels: {error}")


def share(
    cls: Any, name: str, device: object, options: str, arguments: dict[str, Any]
) -> Any:
    is_model = isinstance(cls, type) and (
        issubclass(cls, torch.nn.Module) or hasattr(cls, "from_config")
    )
    if not (is_model and hasattr(cls, "from_pretrained")):
        raise TypeError(
            f"the first argument must be a model's class, such as AutoModel, not {cls!r}"
        )
    device_map = arguments.get("device_map")
    if device_map is not None and device is not None:
        raise ValueError("pass device= or device_map=, not both")
    if device_map is not None and (device := _one_device(device_map)):
        del arguments["device_map"]
    place = _record.resolve_device(device)
    try:
        request = _Request(cls, name, place, arguments)
    except Unshareable as refusal:
        request, reason = None, str(refusal)
    if request:
        with torch.inference_mode(False):  # or the weights could never be trained
            model, info = request.serve(options)
        if device_map is not None:
            _choose_kernels(model, name)
    else:
        model, info = from_pretrained(cls, name, arguments)
        if arguments.get("device_map") is None:
            model.to(place)
        _say_it_is_private(name, reason)
    return (model, info) if arguments.get("output_loading_info") else model
