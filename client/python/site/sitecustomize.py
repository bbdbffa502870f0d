"""Starts gpucache's hook for PyTorch, and then makes way for the user's own sitecustomize.

`gpucachectl run --torch` puts this folder first in PYTHONPATH. Any Python may find it there, so
this file is also valid Python 2.
"""

import os
import sys

_OLDEST_PYTHON = (3, 7)  # that can read the hook
_is_asked = os.environ.get("GPUCACHE_TORCH", "").lower() not in (
    "",
    "0",
    "off",
    "false",
    "no",
)
_has_hook = "gpucache.torch._hook" in sys.modules  # from the package's .pth file
if _is_asked and not _has_hook and sys.version_info >= _OLDEST_PYTHON:
    __import__("_gpucache_torch_hook")

_folder = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [each for each in sys.path if os.path.abspath(each) != _folder]

# If there is no other, Python takes the error as it would have without this one.
_this = sys.modules.pop("sitecustomize")
__import__("sitecustomize")
