"""Tells one version of some files from every other, without reading them whole."""

import hashlib
import json
import os
import stat
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from gpucache.torch.weights import _record

_SAMPLES, _SAMPLE_BYTES = 16, 4096
_TITLE_CHARACTERS_MAX = 55  # so that a name fits in 255 bytes
_SECOND_NS = 1_000_000_000
# Within one tick of a file system's clock, a second write leaves a file's times as they were.
_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2 * _SECOND_NS


class Identity(NamedTuple):
    device: int
    inode: int
    size: int
    modified_ns: int
    changed_ns: int  # which no program can set back
    samples: str  # for file systems that make up the rest


def identify(path: Path) -> Identity:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # or a pipe would hang it
    try:
        facts = os.fstat(descriptor)
        if not stat.S_ISREG(facts.st_mode):
            raise ValueError(f"{path} is not a regular file; save the weights in one")
        last = max(facts.st_size - _SAMPLE_BYTES, 0)
        samples = hashlib.sha256()
        for offset in sorted({last * i // _SAMPLES for i in range(_SAMPLES + 1)}):
            samples.update(os.pread(descriptor, _SAMPLE_BYTES, offset))
    finally:
        os.close(descriptor)
    times = facts.st_mtime_ns, facts.st_ctime_ns
    return Identity(
        facts.st_dev, facts.st_ino, facts.st_size, *times, samples.hexdigest()
    )


def digest(facts: object) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:32]


class Version:
    """Some files, as they are now."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._identities = [(path, identify(path)) for path in paths]

    def check(self) -> None:
        for path, identity in self._identities:
            if not path.exists() or identify(path) != identity:
                raise OSError(
                    f"{path} changed while it was being loaded; "
                    "try again once it is completely written"
                )

    def _settle(self) -> None:
        """Waits until any further write is sure to change an identity."""
        wait_ns = 0
        for _, identity in self._identities:
            tick = _TICK_NS if identity.changed_ns % _SECOND_NS else _COARSE_TICK_NS
            age = max(time.time_ns() - identity.changed_ns, 0)
            wait_ns = max(wait_ns, tick - age)
        time.sleep(wait_ns / _SECOND_NS)

    def acquire(
        self,
        title: str,
        facts: object,
        device: Any,
        options: str,
        fill: Callable[[_record.Writer], None],
        source: str,
    ) -> _record.Record:
        """The record of these files. `facts` are all else that decides its bytes."""

        def fill_from_this_version(writer: _record.Writer) -> None:
            self._settle()
            try:
                fill(writer)
            except Exception:
                self.check()  # which would be the true cause
                raise
            self.check()

        identities = [each for _, each in self._identities]
        name = f"{title[:_TITLE_CHARACTERS_MAX]} {digest([identities, facts])}"
        options = f"evictable=on,{options}"
        return _record.acquire(name, device, options, fill_from_this_version, source)
