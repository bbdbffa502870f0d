"""The commands that pip puts on PATH. Each becomes the program that the package carries."""

import os
import signal
import sys
from typing import NoReturn

from gpucache import _paths


def _become(name: str) -> NoReturn:
    # Python ignores these, and the program and all that it runs would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    path = str(_paths.program(name))
    os.execv(path, [path, *sys.argv[1:]])


def gpucached() -> NoReturn:
    _become("gpucached")


def gpucachectl() -> NoReturn:
    _become("gpucachectl")
