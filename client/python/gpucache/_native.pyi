class Exporter:
    """Gives a subclass the buffer protocol, over what its _host_range() returns."""

    def __buffer__(self, flags: int, /) -> memoryview: ...

def dlpack_capsule(
    owner: object,
    address: int,
    size: int,
    device: tuple[int, int],
    is_versioned: bool,
    is_read_only: bool,
    /,
) -> object:
    """Returns a tensor of bytes that keeps `owner` alive."""

def interrupt_function() -> int:
    """Returns the address to give to gpucache_set_interrupt()."""

def raise_interruption() -> None:
    """Raises what ended a wait, unless the interpreter has raised it already."""

def list_buffers(
    function: int, into: list[tuple[bytes, bytes, bytes, bytes]], /
) -> int:
    """Calls gpucache_buffer_list(), and appends each struct and its three texts."""
