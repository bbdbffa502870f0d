"""Where the C library and its header are: in the package, or in a checkout and its build."""

import os
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent


def _existing(path: Path) -> Path:
    if not path.exists():
        raise FileNotFoundError(
            f"{path} is missing: install the gpucache-client package, or in a checkout "
            "set GPUCACHE_BUILD_DIR to a Meson build folder in which the library is built"
        )
    return path


def library() -> Path:
    """Returns the path of libgpucache.so."""
    build = os.environ.get("GPUCACHE_BUILD_DIR")
    folder = Path(build).resolve() / "client" if build else _PACKAGE / "lib"
    return _existing(folder / "libgpucache.so.0")


def program(name: str) -> Path:
    """Returns the path of gpucached or gpucachectl in the package."""
    return _existing(_PACKAGE / "bin" / name)


def include_dir() -> Path:
    """Returns the folder that holds gpucache.h."""
    in_checkout = _PACKAGE.parent.parent / "include" / "gpucache.h"
    packaged = _PACKAGE / "include" / "gpucache.h"
    if not packaged.exists() and in_checkout.exists():
        return in_checkout.parent
    return _existing(packaged).parent
