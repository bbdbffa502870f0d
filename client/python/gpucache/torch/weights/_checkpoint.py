"""The files that from_pretrained() will read, in a folder or in the hub's cache."""

import importlib.util
import json
import os
from pathlib import Path
from typing import Any

from huggingface_hub import constants, errors, hf_hub_download

from gpucache.torch.weights import _shards

_CONFIG = "config.json"
_HUB_ARGUMENTS = ("cache_dir", "force_download", "local_files_only", "token")


class Unshareable(Exception):
    """Its text ends the sentence "It is loaded privately, since"."""


class Checkpoint:
    def __init__(self, name: str, arguments: dict[str, Any]) -> None:
        self._name, self._arguments = name, arguments
        self._subfolder = arguments.get("subfolder") or ""
        self._is_local = os.path.isdir(name)
        self.commit: str | None = None  # that the revision is now, on the hub
        config = self._fetch(_CONFIG)
        if config is None and (arguments.get("config") is None or not self._is_local):
            raise Unshareable(f"no {_CONFIG} was found for it")
        self.folder = config.parent if config else Path(name, self._subfolder)
        if not self._is_local:
            self.commit = self.folder.parts[-1 - len(Path(self._subfolder).parts)]
        self.config = _read_config(config) if config else {}
        if importlib.util.find_spec("peft") and self._fetch("adapter_config.json"):
            raise Unshareable(
                "it is an adapter; share its base model, and add it to that"
            )
        self.files = [*([config] if config else []), *self._weights(), *self._extras()]

    def _fetch(self, file: str) -> Path | None:
        if self._is_local:
            path = Path(self._name, self._subfolder, file)
            return path if path.is_file() else None
        chosen = {k: v for k, v in self._arguments.items() if k in _HUB_ARGUMENTS}
        chosen["revision"] = self.commit or self._arguments.get("revision")
        try:
            return Path(
                hf_hub_download(self._name, file, subfolder=self._subfolder, **chosen)
            )
        except errors.EntryNotFoundError:
            return None
        except (errors.HfHubHTTPError, errors.HFValidationError) as error:
            # from_pretrained() has its own words for it, or its own way around.
            raise Unshareable(f"the hub refused ({type(error).__name__})") from error

    def _candidates(self) -> list[str]:
        """In the order in which from_pretrained() tries them."""
        config = self._arguments.get("config")
        explicit = vars(config) if config is not None else self.config
        if file := (explicit | self._arguments).get("transformers_weights"):
            return [file]
        use_safetensors = self._arguments.get("use_safetensors")
        names = []
        if use_safetensors is not False:
            names += ["model.safetensors", "model.safetensors.index.json"]
        if not use_safetensors:
            names += ["pytorch_model.bin", "pytorch_model.bin.index.json"]
        if variant := self._arguments.get("variant"):
            return [f".{variant}.".join(name.rsplit(".", 1)) for name in names]
        return names

    def _weights(self) -> list[Path]:
        path = next(filter(None, map(self._fetch, self._candidates())), None)
        if path is None:
            raise Unshareable("its weights are in no file that gpucache knows")
        if path.suffix != ".json":
            return [path]
        names = sorted(set(_shards.read_index(path).values()))
        return [
            path,
            *(
                self._fetch(each) or _shards.require(self.folder / each)
                for each in names
            ),
        ]

    def _extras(self) -> list[Path]:
        """What a model's own code may read. On the hub the commit stands for these."""
        if not self._is_local:
            return []
        code = ["*.py"] if "auto_map" in self.config else []
        patterns = ["*.safetensors", "*.bin", *code]
        found = (path for each in patterns for path in self.folder.glob(each))
        return sorted(path for path in found if path.is_file())

    def may_lack_files(self) -> bool:
        """Whether from_pretrained() must do with what is in the hub's cache."""
        is_offline = self._arguments.get("local_files_only") or constants.HF_HUB_OFFLINE
        return not self._is_local and bool(is_offline)

    def arguments(self) -> dict[str, Any]:
        """With which from_pretrained() reads these very files."""
        pinned = {"revision": self.commit, "force_download": False}
        return self._arguments | (pinned if self.commit else {})


def _read_config(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise Unshareable(f"its {_CONFIG} is not valid") from error
