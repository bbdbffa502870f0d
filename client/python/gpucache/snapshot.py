"""Turns a PyTorch memory snapshot into traces for gpucachectl replay.

It needs neither PyTorch nor a GPU, and runs nothing that is in the file.
"""

import argparse
import os
import pickle
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

__all__ = ["SnapshotError", "Trace", "convert"]

_DEVICES_MAX = 256
_RECORD = "torch.cuda.memory._record_memory_history()"
_EXIT_FAILED, _EXIT_BAD_INPUT = 1, 5  # as gpucachectl's


class SnapshotError(ValueError):
    """The input is no snapshot, or has no history to convert."""


@dataclass(frozen=True)
class Trace:
    """One device's trace, as it was written."""

    device: int
    path: Path
    operations: int
    earlier_blocks: (
        int  # live before the history begins; the trace allocates them first
    )
    peak_requested: int


class _Row(NamedTuple):
    action: str
    address: int
    size: int
    stream: int
    time_us: int = 0


# ---- Reading ----


class _DataUnpickler(pickle.Unpickler):
    """A pickle can call only what it can name, and a snapshot names nothing."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise SnapshotError(
            f"it asks for Python's {f'{module}.{name}'[:80]!a}, which no snapshot does; "
            "nothing of it was run"
        )


def _load(path: Path) -> object:
    with path.open("rb") as file:
        try:
            return _DataUnpickler(file).load()
        except (SnapshotError, OSError):
            raise
        except Exception as error:  # a damaged pickle can raise almost anything
            raise SnapshotError(
                f"it is no whole pickle ({type(error).__name__}); give the file of "
                "torch.cuda.memory._dump_snapshot(), not compressed"
            ) from error


def _records(value: object, what: str) -> list[dict[str, Any]]:
    if not isinstance(value, list) or not all(isinstance(one, dict) for one in value):
        raise SnapshotError(f"{what} is not a list of dictionaries")
    return value


def _number(record: Mapping[str, Any], key: str, default: int | None = None) -> int:
    value = record.get(key, default)
    if type(value) is not int or not -(2**63) <= value < 2**64:
        raise SnapshotError(f"an entry has no 64-bit number for {key!r}")
    return value % 2**64  # PyTorch stores pointers as signed


def _histories(snapshot: Mapping[str, Any]) -> list[list[dict[str, Any]]]:
    histories = snapshot.get("device_traces", [])
    if not isinstance(histories, list) or len(histories) > _DEVICES_MAX:
        raise SnapshotError(f"device_traces is not a list of at most {_DEVICES_MAX}")
    return [_records(one, "a device's history") for one in histories]


def _blocks_at_end(snapshot: Mapping[str, Any], device: int) -> Iterator[_Row]:
    for segment in _records(snapshot.get("segments", []), "segments"):
        if _number(segment, "device", 0) != device:
            continue
        address = _number(segment, "address")
        for block in _records(segment.get("blocks"), "a segment's blocks"):
            size = _number(block, "size")
            if block.get("state") != "inactive":
                requested = _number(block, "requested_size", 0) or size
                yield _Row("allocate", address, requested, _number(segment, "stream"))
            address += size


# ---- Converting ----


def _events(history: list[dict[str, Any]]) -> Iterator[_Row]:
    # A block that another stream still uses takes up memory until its free completes.
    completes = any(entry.get("action") == "free_completed" for entry in history)
    free = "free_completed" if completes else "free_requested"
    for entry in history:
        action = entry.get("action")
        if action in ("alloc", free):
            yield _Row(
                "allocate" if action == "alloc" else "free",
                _number(entry, "addr"),
                _number(entry, "size"),
                _number(entry, "stream"),
                _number(entry, "time_us", 0),
            )


def _earlier_blocks(events: list[_Row], at_end: Iterable[_Row]) -> list[_Row]:
    """Those that the history frees without having made them, or never mentions."""
    first: dict[int, _Row] = {}
    for event in events:
        first.setdefault(event.address, event)
    blocks = [row for row in first.values() if row.action == "free"]
    blocks += (row for row in at_end if row.address not in first)
    return sorted(
        row._replace(action="allocate", time_us=events[0].time_us) for row in blocks
    )


def _peak(rows: Iterable[_Row]) -> int:
    live: dict[int, int] = {}
    used = peak = 0
    for row in rows:
        if (row.address in live) == (row.action == "allocate"):
            missing = "frees" if row.action == "allocate" else "allocations"
            raise SnapshotError(
                f"its history lacks {missing}, as at {row.address:#x}; "
                "record it without skip_actions"
            )
        if row.action == "allocate":
            used += live.setdefault(row.address, row.size)
            peak = max(peak, used)
        else:
            used -= live.pop(row.address)
    return peak


def _line(row: _Row) -> str:
    seconds, microseconds = divmod(row.time_us, 1_000_000)
    clock = f"{seconds // 3600 % 24:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return f"0,{clock}.{microseconds:06},{row.action},{row.address:#x},{row.size},{row.stream:#x}\n"


def _write(path: Path, rows: list[_Row]) -> None:
    """Whole or not at all."""
    try:
        with tempfile.TemporaryDirectory(
            dir=path.parent, prefix=".snapshot-"
        ) as folder:
            draft = Path(folder, "trace")
            with draft.open("w") as file:
                file.write("Thread,Time,Action,Pointer,Size,Stream\n")
                file.writelines(map(_line, rows))
            draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


def _plan(snapshot: object, prefix: str) -> Iterator[tuple[Trace, list[_Row]]]:
    if isinstance(snapshot, list):  # as torch.cuda.memory_snapshot() returns
        snapshot = {"segments": _records(snapshot, "it")}
    if not isinstance(snapshot, Mapping) or not (
        "segments" in snapshot or "device_traces" in snapshot
    ):
        raise SnapshotError("it is not from torch.cuda.memory._dump_snapshot()")
    for device, history in enumerate(_histories(snapshot)):
        if events := list(_events(history)):
            earlier = _earlier_blocks(events, _blocks_at_end(snapshot, device))
            rows = earlier + events
            path = Path(f"{prefix}.dev{device}.csv")
            yield Trace(device, path, len(rows), len(earlier), _peak(rows)), rows


def convert(
    snapshot: str | os.PathLike[str] | Mapping[str, Any],
    prefix: str | os.PathLike[str],
) -> list[Trace]:
    """Writes PREFIX.devN.csv for each device that has a history.

    `snapshot` is the file of torch.cuda.memory._dump_snapshot(), or what _snapshot() returns.
    After a SnapshotError no file has been written.
    """
    loaded: object = snapshot
    if isinstance(snapshot, str | os.PathLike):
        loaded = _load(Path(snapshot))
    planned = list(_plan(loaded, os.fspath(prefix)))
    if not planned:
        raise SnapshotError(
            f"it has no history of allocations; call {_RECORD} before the work, "
            "under PyTorch's own allocator, and take the snapshot while it records"
        )
    for trace, rows in planned:
        _write(trace.path, rows)
    return [trace for trace, _ in planned]


# ---- The command ----


def _main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m gpucache.snapshot",
        description=__doc__,
        epilog="Example: python -m gpucache.snapshot train.pickle && "
        "gpucachectl replay --fit train.dev0.csv",
    )
    parser.add_argument("snapshot", type=Path, help="from _dump_snapshot()")
    parser.add_argument(
        "prefix",
        nargs="?",
        help="writes PREFIX.devN.csv (default: the snapshot's name without its suffix)",
    )
    arguments = parser.parse_args()
    source = arguments.snapshot
    try:
        traces = convert(source, arguments.prefix or os.path.splitext(source)[0])
    except SnapshotError as error:
        print(f"{source}: {error}", file=sys.stderr)
        return _EXIT_BAD_INPUT
    except OSError as error:
        print(f"{error.filename or source}: {error.strerror}", file=sys.stderr)
        return _EXIT_BAD_INPUT if error.filename == str(source) else _EXIT_FAILED
    for trace in traces:
        print(
            f"{trace.path}: {trace.operations} operations, a peak of "
            f"{trace.peak_requested / 2**20:.1f} MiB; "
            f"{trace.earlier_blocks} blocks were live before the history"
        )
    return 0


if __name__ == "__main__":
    sys.exit(_main())
