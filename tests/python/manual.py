"""Reads the manual's code blocks, and types its transcripts into a shell."""

import contextlib
import dataclasses
import os
import re
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from support import PATIENCE_S

ROOT = Path(__file__).resolve().parents[2]

# What a transcript shows, and what may stand in its place.
VARYING = {
    r"\.\.\.": r".*",
    r"\b400\d\b": r"\d+",
    r"\d\d:\d\d:\d\d": r"\d\d:\d\d:\d\d",
    r"\byou\b": r"\S+",
    r"\b(?:busy|idle \d+ s)\b": r"(?:busy|idle \d+ \w+)",
}


@dataclasses.dataclass
class Block:
    page: Path
    line: int
    language: str
    text: str
    why_not_run: str

    def __str__(self):
        return f"{self.page.name}:{self.line}"


def blocks_of(page):
    text = page.read_text(encoding="utf-8")
    fence = r"(?ms)^(?:<!-- not run: ([^\n]+) -->\n)?```(\w*)\n(.*?)^```$"
    return [
        Block(page, text.count("\n", 0, found.start()) + 1, *found.group(2, 3, 1))
        for found in re.finditer(fence, text)
    ]


def pattern_of(line):
    parts = re.split(f"({'|'.join(VARYING)})", " ".join(line.split()))
    parts[::2] = map(re.escape, parts[::2])
    parts[1::2] = [
        next(stand_in for shown, stand_in in VARYING.items() if re.match(shown, part))
        for part in parts[1::2]
    ]
    return "".join(parts)


def shows(output, wanted):
    """Whether it has the wanted lines, in order."""
    lines = (" ".join(line.split()) for line in output.splitlines())
    patterns = [pattern_of(line) for line in wanted if line != "..."]
    return all(any(re.fullmatch(each, line) for line in lines) for each in patterns)


class Shell:
    """Reads from a pipe, so that a shell which is started in it gets the next commands."""

    def __init__(self, folder, environment, prefix=(), patience_s=PATIENCE_S):
        self.patience_s = patience_s
        self.screen = tempfile.TemporaryFile("a+b")  # noqa: SIM115 (closed by close())
        self.process = subprocess.Popen(
            [*prefix, "bash"],
            stdin=subprocess.PIPE,
            stdout=self.screen,
            stderr=self.screen,
            bufsize=0,
            cwd=folder,
            env=environment,
            start_new_session=True,
        )

    def since(self, start):
        data = os.pread(self.screen.fileno(), 1 << 24, start)
        return data.decode(errors="replace")

    def check(self, condition, problem):
        assert condition, f"{problem}\n{self.since(0)[-6000:]}"

    def enter(self, command, deadline):
        """Waits for the command to end, and returns where its output starts."""
        self.screen.write(f"$ {command}\n".encode())
        self.screen.flush()
        start = os.fstat(self.screen.fileno()).st_size
        self.process.stdin.write(f'{command}\necho "[status $?]"\n'.encode())
        while not (ended := re.search(r"\[status (\d+)\]", self.since(start))):
            self.check(self.process.poll() is None, f"the shell ended at: {command}")
            self.check(time.monotonic() < deadline, f"this does not end: {command}")
            time.sleep(0.01)
        must_fail = command.endswith("# fails")
        self.check((ended[1] != "0") == must_fail, f"{ended[0]} from: {command}")
        return start

    def step(self, command, wanted):
        deadline = time.monotonic() + self.patience_s
        start = self.enter(command, deadline)
        while not shows(self.since(start), wanted):
            self.check(time.monotonic() < deadline, f"{command} lacks: {wanted}")
            time.sleep(0.1)
            # A reader is slower than the daemon's figures; this test may not be.
            if command.startswith(("gpucachectl stats", "gpucachectl events")):
                start = self.enter(command, deadline + self.patience_s)

    def follow(self, transcript):
        for step in re.split(r"(?m)^\$ ", transcript)[1:]:
            command, *wanted = step.splitlines()
            self.step(command, wanted)

    def close(self):
        with self.process, contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGTERM)
        self.screen.close()
