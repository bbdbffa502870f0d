"""What the tests of the help and the completions share. Their first argument is a build folder."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "man"))
import tables

BUILD = Path(sys.argv.pop(1)).resolve()
MADE = BUILD / "man"
TABLES = tables.read(MADE / "tables.json")
FOLDERS = {
    "gpucachectl": "client/ctl",
    "gpucached": "daemon",
    "gpucache-exporter": "client/exporter",
}
PROGRAMS = {
    name: BUILD / folder / name
    for name, folder in FOLDERS.items()
    if (BUILD / folder / name).exists()
}


def commands() -> Iterator[tuple[list[str], tables.Command, list[tables.Flag]]]:
    """Each program and each command: the words that name it, its table, and all its flags."""
    for name in PROGRAMS:
        program = tables.program_named(TABLES, name)
        common = tables.common_flags(TABLES, program)
        yield [name], program["main"], common
        for command in program["commands"]:
            yield [name, command["name"]], command, command["flags"] + common


def run(program: str, *words: str | Path) -> subprocess.CompletedProcess[str]:
    line = [PROGRAMS.get(program, program), *words]
    return subprocess.run(line, capture_output=True, text=True, check=False)


@contextlib.contextmanager
def daemon() -> Iterator[Path]:
    """One for host memory, which the environment names. Gives an empty folder."""
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.pop("XDG_STATE_HOME", None)
        os.environ.update(GPUCACHE_SOCKET=f"{scratch}/socket", CUDA_VISIBLE_DEVICES="")
        line = [PROGRAMS["gpucached"], "--config=/dev/null", "--set=log_level=error"]
        with subprocess.Popen(line) as process:
            try:
                while run("gpucachectl", "stats").returncode != 0:
                    assert process.poll() is None, "the daemon has ended"
                    time.sleep(0.01)
                Path(scratch, "work").mkdir()
                yield Path(scratch, "work")
            finally:
                process.terminate()
