"""Ties something of the library's to the life of a Python object."""

import weakref
from collections.abc import Callable
from ctypes import c_void_p


class Hold:
    """Calls `release` with the pointer when the last reference goes, except at shutdown.

    It is made before the call that sets the pointer, so a KeyboardInterrupt cannot come between.
    """

    __slots__ = ("__weakref__", "pointer")

    def __init__(self, release: Callable[[c_void_p], None]) -> None:
        self.pointer = c_void_p()
        # At exit other threads and handlers may still use the memory. The library cleans up then.
        weakref.finalize(self, _release, release, self.pointer).atexit = False


def _release(release: Callable[[c_void_p], None], pointer: c_void_p) -> None:
    if pointer:
        release(pointer)
