"""GPU memory from a cache that every process on the node shares.

The C library is loaded by the first call that needs it, and starts a daemon if there is none.
"""

import importlib
import os
from typing import TYPE_CHECKING

if _build := os.environ.get(
    "GPUCACHE_BUILD_DIR"
):  # which has a checkout's compiled module
    __path__.append(os.path.abspath(os.path.join(_build, "client/python/native")))

# On first use, so that the commands and GPUCACHE_TORCH start quickly, and so that
# gpucache.torch.install() works in a checkout that was built without Python's headers.
if TYPE_CHECKING:
    from gpucache._api import *
else:

    def __getattr__(name: str) -> object:
        if name == "__all__" or not name.startswith("_"):
            api = importlib.import_module("gpucache._api")
            if name == "__all__" or name in api.__all__:
                return globals().setdefault(name, getattr(api, name))
        raise AttributeError(f"module 'gpucache' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__getattr__("__all__")})
