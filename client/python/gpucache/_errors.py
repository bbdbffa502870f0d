"""The exception for each error code of the library."""

import errno


class OutOfMemoryError(MemoryError):
    """There is no memory, even after reclaiming what is idle. The text says who holds it."""


class QuotaError(OutOfMemoryError):
    """A limit of this process, or of its job, user, group or cgroup, is reached."""


class DeadlockError(OutOfMemoryError):
    """The memory is held by processes that are waiting too; free some."""


class TooLargeError(OutOfMemoryError):
    """The size is above what the memory, or this pool, allows."""


class DamageError(RuntimeError):
    """The `guard` or `poison` option has found a block damaged."""


_CLASSES: dict[int, type[Exception]] = {
    errno.ENOMEM: OutOfMemoryError,
    errno.EDQUOT: QuotaError,
    errno.EDEADLK: DeadlockError,
    errno.E2BIG: TooLargeError,
    errno.EFAULT: DamageError,
    errno.EINVAL: ValueError,
}


def exception_for(code: int, text: str) -> Exception:
    """OSError picks its own subclass, such as FileNotFoundError or TimeoutError."""
    return _CLASSES[code](text) if code in _CLASSES else OSError(code, text)
