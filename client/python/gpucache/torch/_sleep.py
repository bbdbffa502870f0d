"""Letting PyTorch's tensors leave the GPU while the program does not use them."""

import contextlib
from collections.abc import Iterator
from typing import Any

from gpucache._sleep import Tag, tag_number
from gpucache.torch._install import installed_adapter


def sleep() -> None:
    """Waits for all work, and promises that no CUDA tensor or graph is used until wake().

    Nothing moves unless another process needs the room. It needs install("swap=on").
    """
    installed_adapter().sleep()


def wake() -> None:
    """Returns when all tensors are back at their addresses, so that graphs replay as before."""
    installed_adapter().wake()


@contextlib.contextmanager
def asleep() -> Iterator[None]:
    """sleep() before, and wake() after."""
    sleep()
    try:
        yield
    finally:
        wake()


def mark(tensor: Any, tag: Tag) -> None:
    """Says how the whole storage of a CUDA tensor sleeps, as gpucache.Block.mark() does."""
    number = tag_number(tag)
    if not tensor.is_cuda:
        raise ValueError(
            f"only a CUDA tensor can be marked, and not one on {tensor.device}"
        )
    installed_adapter().mark(tensor.untyped_storage().data_ptr(), number)
