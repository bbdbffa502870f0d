"""Reads a program's --help, from which its man page and its completions are made."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Flag:
    name: str  # without the dashes
    value: str  # what stands for it in the help, or ""
    help: str


@dataclass(frozen=True)
class Command:
    """One form of a command; replay has several."""

    name: str
    synopsis: str
    help: str


@dataclass(frozen=True)
class Usage:
    program: str
    text: str

    def section(self, title: str) -> str:
        """What follows the line that starts with `title`, up to a blank one."""
        found = re.search(
            rf"^{title}[^:\n]*:(.*?)(\n\n|\Z)", self.text, re.MULTILINE | re.DOTALL
        )
        return found[1].strip("\n") if found else ""

    def flags(self) -> list[Flag]:
        entries = r"^  --([a-z-]+)(?: ([A-Z]\S*))? +(.*(?:\n {10,}\S.*)*)"
        return [
            Flag(name, value, " ".join(text.split()))
            for name, value, text in re.findall(entries, self.text, re.MULTILINE)
        ]

    def entries(self, title: str) -> list[tuple[str, str]]:
        """A section's terms, which may wrap, each with the line that explains it."""
        pattern = r"^  (\S.*(?:\n {7,}\S.*)*)\n {6}(\S.*)"
        found = re.findall(pattern, self.section(title), re.MULTILINE)
        return [(" ".join(term.split()), text) for term, text in found]

    def commands(self) -> list[Command]:
        return [
            Command(term.split()[0], term, text)
            for term, text in self.entries("Commands")
        ]

    def command_names(self) -> list[str]:
        return list(dict.fromkeys(command.name for command in self.commands()))

    def synopsis_of(self, name: str) -> str:
        return " ".join(one.synopsis for one in self.commands() if one.name == name)

    def flags_of(self, name: str) -> list[Flag]:
        """Those of a command; for "", those that belong to none."""

        forms = [one for one in self.commands() if name in ("", one.name)]
        named = {
            word for one in forms for word in re.findall(r"--([a-z-]+)", one.synopsis)
        }
        return [flag for flag in self.flags() if (flag.name in named) == bool(name)]


def read(program: Path) -> Usage:
    text = subprocess.check_output([program.absolute(), "--help"], text=True)
    return Usage(program.name, text)
