"""What blocks and buffers share: closing, and the three protocols that hand out their bytes."""

import os
from typing import Any, NoReturn, TypeVar

from gpucache import _cuda, _native
from gpucache._hold import Hold

# DLPack's device types. Pinned memory passes as the CPU's, which every consumer accepts.
CPU, CUDA, MANAGED = 1, 2, 13

_Self = TypeVar("_Self", bound="Bytes")


def dlpack_device(memory: str) -> tuple[int, int]:
    """Takes a name that the library has accepted."""
    kind, _, ordinal = memory.partition(":")
    if kind not in ("cuda", "managed"):
        return CPU, 0
    device = int(ordinal) if ordinal else _cuda.current_device()
    return CUDA if kind == "cuda" else MANAGED, device


class Bytes(_native.Exporter):
    """A range of memory, which frameworks see as a one-dimensional array of uint8."""

    def __init__(self, hold: Hold, device: tuple[int, int], stream: int) -> None:
        self._hold: Hold | None = hold
        self._lent: Hold | None = None
        self._device = device
        self._stream = stream
        self._address = 0
        self._size = 0
        self._is_read_only = False
        self._pid = os.getpid()

    @property
    def address(self) -> int:
        """The address of the first byte. It keeps nothing alive."""
        self._held()
        return self._address

    @property
    def size(self) -> int:
        return self._size

    @property
    def closed(self) -> bool:
        return self._hold is None

    def close(self) -> None:
        """Gives the memory up, once no view needs it. Closing twice does nothing."""
        self._hold = None

    def __enter__(self: _Self) -> _Self:  # noqa: PYI019 (typing.Self needs Python 3.11)
        self._held()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"a {type(self).__name__} cannot be pickled or copied; "
            "another process can open a Buffer by its name"
        )

    def _held(self) -> Hold:
        hold = self._hold
        if hold is None:
            raise ValueError(f"the {type(self).__name__} is closed")
        # A child inherits the mapping only of a published buffer of host memory.
        is_inherited = self._is_read_only and self._device[0] == CPU
        if self._pid != os.getpid() and not is_inherited:
            raise ValueError(
                f"the {type(self).__name__} belongs to the process that this one was forked from"
            )
        return hold

    def _export(self) -> Hold:
        return self._held()

    def _host_range(self) -> tuple[int, int, bool]:
        if self._device[0] == CUDA:
            raise BufferError(
                "the CPU cannot read a GPU's memory; use DLPack, as in torch.from_dlpack()"
            )
        # Some consumers keep only this object, and never say when they are done.
        self._lent = self._export()
        return self._address, self._size, self._is_read_only

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self._device[0] == CPU:
            raise AttributeError("host memory has no __cuda_array_interface__")
        self._lent = self._export()
        return {
            "version": 3,
            "shape": (self._size,),
            "typestr": "|u1",
            "strides": None,
            "data": (self._address, self._is_read_only),
            "stream": None if self._stream == _cuda.ANY else self._stream,
        }

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        device = self._device if dl_device is None else (dl_device[0], dl_device[1])
        possible = [self._device]
        if self._device[0] == MANAGED:
            possible += [(CPU, 0), (CUDA, self._device[1])]
        if copy or device not in possible:
            raise BufferError("gpucache makes no copies; take a view, and copy that")
        is_versioned = max_version is not None and max_version[0] >= 1
        if self._is_read_only and not is_versioned:
            raise BufferError(
                "a published buffer is read-only, which needs a consumer of DLPack 1.0 or later"
            )
        hold = self._export()
        if device[0] == CPU:
            if stream not in (None, -1):
                raise ValueError("stream must be None for host memory")
        elif stream != -1:
            waiter = _cuda.LEGACY if stream is None else _cuda.stream_handle(stream)
            if self._stream not in (_cuda.ANY, waiter):
                _cuda.make_wait(device[1], waiter, self._stream)
        return _native.dlpack_capsule(
            hold, self._address, self._size, device, is_versioned, self._is_read_only
        )
