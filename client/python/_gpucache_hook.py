"""Acts just after a framework is imported: installs PyTorch's allocator if GPUCACHE_TORCH asks for
it, and under `gpucachectl run` lets the daemon ask PyTorch and CuPy for their own caches.

The package's .pth file imports this. For a Python that has no such file, `gpucachectl run` brings a
copy. So it works outside the package too, and imports nothing before a framework is.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_OLDEST_PYTHON = (3, 10)


def _is_on(variable: str, default: str = "") -> bool:
    value = os.environ.get(variable, default).lower()
    return value not in ("", "0", "off", "false", "no")


_MUST_INSTALL = _is_on("GPUCACHE_TORCH")
_MUST_WATCH = _is_on("GPUCACHE_SHIM") and _is_on("GPUCACHE_FRAMEWORKS", "on")
_NAMES = ("torch", "cupy") if _MUST_WATCH else ("torch",) if _MUST_INSTALL else ()


def _find_package() -> bool:
    """Finds this Python's own package, or else the one that gpucachectl came in."""
    import importlib.util

    own = importlib.util.find_spec("gpucache")
    if own and own.origin:  # and not a mere folder of that name
        return True
    # In a wheel this copy is in gpucache/lib/gpucache/site.
    folder = os.path.abspath(os.path.join(__file__, *[os.pardir] * 4))
    if sys.version_info < _OLDEST_PYTHON or not os.path.exists(
        os.path.join(folder, "torch", "_install.py")
    ):
        return False
    spec: Any = importlib.util.spec_from_file_location(
        "gpucache", os.path.join(folder, "__init__.py")
    )
    sys.modules["gpucache"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["gpucache"])
    return True


def _install() -> None:
    if not _find_package():
        # Not a warning of Python's, which a filter could hide or make an error.
        print(
            f"gpucache: warning: PyTorch is not served, because {sys.executable} lacks the "
            "package gpucache-client; install it there with pip (it needs Python 3.10 or later)",
            file=sys.stderr,
        )
        return
    from gpucache.torch import install

    try:
        install()
    except RuntimeError as error:
        raise RuntimeError(f"GPUCACHE_TORCH is set, but: {error}") from None


def _watch(name: str) -> None:
    """The program has not asked for this, so no failure of it is the program's."""
    try:
        if _find_package():
            from gpucache._frameworks import watch

            watch(name, sys.modules[name])
    except Exception as error:  # noqa: BLE001
        print(
            f"gpucache: warning: {name} will not give back its cache: {error}; upgrade the "
            "package gpucache-client, or set GPUCACHE_FRAMEWORKS=off",
            file=sys.stderr,
        )


def _serve(name: str) -> None:
    if name == "torch" and _MUST_INSTALL:
        _install()
    elif _MUST_WATCH:
        _watch(name)


class _Loader:
    def __init__(self, loader: "Any") -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "ModuleType") -> None:
        if module.__spec__ is not None:
            module.__spec__.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        _serve(module.__name__)


class _Finder:
    """Stays in place, since programs often look for a framework before they import it."""

    _is_searching = False

    def find_spec(self, name: str, *where: object) -> "ModuleSpec | None":
        if name not in _NAMES or self._is_searching or name in sys.modules:
            return None
        import importlib.util

        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec is not None and spec.loader is not None and spec.origin is not None:
            loader: Any = _Loader(spec.loader)
            spec.loader = loader
        return spec


for _name in _NAMES:
    if _name in sys.modules:  # by another .pth file
        _serve(_name)
if _NAMES:
    sys.meta_path.insert(0, _Finder())
