"""A memory resource for RMM, and so for cuDF and cuML. Importing this does not import RMM."""

import importlib
from typing import Any

from gpucache._pool import Block, Pool, unless_chosen

__all__ = ["resource"]


def _separate(arguments: tuple[Any, ...]) -> tuple[object, list[int]]:
    """RMM passes the stream last, and has proposed to pass it first and an alignment last."""
    if isinstance(arguments[0], int):
        return arguments[-1], list(arguments[:-1])
    return arguments[0], list(arguments[1:])


class _Callbacks:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._blocks: dict[int, Block] = {}

    def allocate(self, *arguments: Any) -> int:
        stream, (size, *alignment) = _separate(arguments)
        block = self._pool.allocate(size, stream, alignment=max(alignment, default=0))
        # If the resource is dropped first, the allocation's stream may be gone, or not the last.
        block._free_for_any_stream()
        if block.address:
            self._blocks[block.address] = block
        return block.address

    def free(self, *arguments: Any) -> None:
        stream, (address, *_) = _separate(arguments)
        if address:
            self._blocks.pop(address).close(stream)


def resource(memory: str = "cuda", options: str = "") -> Any:
    """Returns a resource for rmm.mr.set_current_device_resource().

    `memory` and `options` are a Pool's; by default it is on the current device. RMM's streams are
    heeded, and running out of memory raises MemoryError.
    """
    mr: Any = importlib.import_module("rmm.mr")  # not a dependency of the package
    # As from RMM's own resources, the memory can be exported, and reached by peers.
    own = unless_chosen("transport=local") if memory.lower().startswith("cuda") else ""
    callbacks = _Callbacks(Pool(memory, ",".join(filter(None, (own, options)))))
    return mr.CallbackMemoryResource(callbacks.allocate, callbacks.free)
