"""Installs the allocator just after PyTorch is imported. GPUCACHE_TORCH=1 has this imported."""

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from gpucache.torch._install import install


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        if module.__spec__ is not None:
            module.__spec__.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        try:
            install()
        except RuntimeError as error:
            raise RuntimeError(f"GPUCACHE_TORCH is set, but: {error}") from None


class _Finder:
    """Stays in place, since programs often look for PyTorch before they import it."""

    _is_searching = False

    def find_spec(self, name: str, *where: object) -> ModuleSpec | None:
        if name != "torch" or self._is_searching or name in sys.modules:
            return None
        self._is_searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader)
        return spec if isinstance(spec, ModuleSpec) else None


sys.meta_path.insert(0, _Finder())
