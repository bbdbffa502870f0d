"""Starts gpucache's hook for frameworks, and then makes way for the user's own sitecustomize.

`gpucachectl run` puts this folder first in PYTHONPATH. Any Python may find it there, so
this file is also valid Python 2.
"""

import os
import sys

_OLDEST_PYTHON = (3, 7)  # that can read the hook
if sys.version_info >= _OLDEST_PYTHON:
    __import__("_gpucache_hook")

_folder = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [each for each in sys.path if os.path.abspath(each) != _folder]

# If there is no other, Python takes the error as it would have without this one.
_this = sys.modules.pop("sitecustomize")
__import__("sitecustomize")
