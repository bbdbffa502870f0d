"""Loads the adapter, and makes it PyTorch's CUDA allocator."""

import contextlib
import ctypes
import importlib
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gpucache import _library
from gpucache.torch import _build


class _Adapter:
    """The functions of adapter/adapter.cpp. ctypes releases the GIL around each."""

    def __init__(self, path: Path) -> None:
        # The adapter has no search path. It finds PyTorch's libraries and ours already loaded.
        _library.load()
        self._library = ctypes.CDLL(str(path))
        self._library.gpucache_torch_install.restype = ctypes.c_char_p
        self._library.gpucache_torch_available.restype = ctypes.c_char_p
        self._library.gpucache_torch_note_stream.restype = ctypes.c_char_p
        self._library.gpucache_torch_sleep.restype = ctypes.c_char_p
        self._library.gpucache_torch_wake.restype = ctypes.c_char_p
        self._library.gpucache_torch_mark.restype = ctypes.c_char_p
        self._library.gpucache_torch_bypass.restype = ctypes.c_bool

    @staticmethod
    def _check(reason: bytes | None) -> None:
        if reason is not None:
            raise RuntimeError(reason.decode(errors="replace"))

    def install(self, options: str) -> None:
        arguments = options.encode(), _library.interrupt_function()
        self._check(self._library.gpucache_torch_install(*arguments))

    def available(self, device: int) -> tuple[int, int]:
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        self._check(
            self._library.gpucache_torch_available(
                ctypes.c_int(device), ctypes.byref(free), ctypes.byref(total)
            )
        )
        return free.value, total.value

    def note_stream(self, device: int, handle: int) -> None:
        arguments = ctypes.c_int(device), ctypes.c_void_p(handle)
        self._check(self._library.gpucache_torch_note_stream(*arguments))

    def sleep(self) -> None:
        self._check(self._library.gpucache_torch_sleep())

    def wake(self) -> None:
        result = ctypes.c_int()
        self._check(self._library.gpucache_torch_wake(ctypes.byref(result)))
        _library.check(result.value)

    def mark(self, address: int, tag: int) -> None:
        self._check(self._library.gpucache_torch_mark(ctypes.c_void_p(address), tag))

    def bypass(self, is_on: bool) -> bool:
        return bool(self._library.gpucache_torch_bypass(ctypes.c_bool(is_on)))


_lock = threading.Lock()
_adapter: _Adapter | None = None
_options = ""


def installed_adapter() -> _Adapter:
    if _adapter is None:
        raise RuntimeError('call gpucache.torch.install("swap=on") first')
    return _adapter


def _watch_streams(torch: Any, adapter: _Adapter) -> None:
    """Another library may capture on a stream that has never allocated, and must not be spoilt."""

    def note(stream: Any, *_: object, **arguments: object) -> None:
        is_new = not arguments.keys() & {"stream_id", "stream_ptr"}
        if is_new and not isinstance(stream, torch.cuda.ExternalStream):
            torch.cuda.init()
            adapter.note_stream(stream.device_index, stream.cuda_stream)

    torch.cuda.Stream.__init__ = note


def _watch_process_groups(torch: Any) -> None:
    """Ranks that meet at an address which their program gives have no variable to tell by."""
    if not torch.distributed.is_available():
        return
    groups = torch.distributed.distributed_c10d
    update = groups._update_default_pg

    def note(group: Any) -> None:
        if group is not None and group.size() > 1:
            _library.load().gpucache_expect_ranks()
        update(group)

    groups._update_default_pg = note
    note(groups._world.default_pg)


def _install(options: str) -> _Adapter:
    torch: Any = importlib.import_module("torch")  # not a dependency of the package

    if torch.version.cuda is None:
        raise RuntimeError(
            f"PyTorch {torch.__version__} was built without CUDA, so it has no CUDA allocator "
            "for gpucache to replace; install a CUDA build"
        )
    if torch.cuda.is_initialized():
        raise RuntimeError(
            "PyTorch has already initialized CUDA; "
            "call gpucache.torch.install() before anything uses the GPU"
        )
    folder = Path(torch.__file__).parent
    adapter = _Adapter(
        _build.adapter(_build.Torch(folder, str(torch.__version__), torch.version.cuda))
    )
    adapter.install(options)
    # mem_get_info() does not ask the allocator. This reaches it under every name that it has.
    torch._C._cudart.cudaMemGetInfo = adapter.available
    _watch_streams(torch, adapter)
    _watch_process_groups(torch)
    return adapter


def install(options: str | None = None) -> None:
    """Makes PyTorch allocate CUDA memory from gpucache. Call it before anything uses the GPU.

    `options` is a list such as "wait_ms=30s,transport=local", which overrides GPUCACHE_OPTIONS.
    It does not initialize CUDA, so a bad option is reported by the first allocation. The first
    call with each version of PyTorch compiles an adapter, which takes some seconds. A later call in
    the same process does nothing.

    Raises RuntimeError if it is too late, if PyTorch is not supported or there is no compiler,
    or if it is already installed with other options.
    """
    global _adapter, _options
    if options is not None and not isinstance(options, str):
        raise TypeError(
            f'options must be a string such as "wait_ms=30s", not {options!r}'
        )
    if options and "\0" in options:
        raise ValueError("options must not contain a null character")
    # Before the lock, because under GPUCACHE_TORCH the import calls this function.
    importlib.import_module("torch")
    with _lock:
        if _adapter is None:
            _adapter, _options = _install(options or ""), options or ""
        elif options is not None and options != _options:
            raise RuntimeError(
                f"gpucache is already installed with the options {_options!r}; "
                "give the options to the first call, or in GPUCACHE_OPTIONS"
            )


@contextlib.contextmanager
def bypass() -> Iterator[None]:
    """Within it, this thread's new CUDA tensors come from PyTorch's own allocator.

    The daemon neither counts nor reclaims them. Without install() it changes nothing.
    """
    if _adapter is None:
        yield
        return
    before = _adapter.bypass(True)
    try:
        yield
    finally:
        _adapter.bypass(before)
