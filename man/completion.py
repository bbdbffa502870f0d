"""Usage: completion.py bash|zsh|fish TABLES PROGRAM

Prints a shell's completion for a program. The shell's template finds where the cursor is, and the
lines that are made here say what belongs there.
"""

import re
import shlex
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import tables
from tables import Command, Flag, Option, Program, Tables

# Other users name buffers too, and bash would expand what it is offered, so only plain names are.
LIST_BUFFERS = (
    "command gpucachectl buffers --json 2>/dev/null"
    r""" | sed -n 's|^ *"name": "\([A-Za-z0-9_./:@+-]*\)",*$|\1|p'"""
)


@dataclass(frozen=True)
class Offer:
    """What belongs at a place: some words, or else what the shell knows of this kind."""

    kind: str
    words: tuple[str, ...] = ()
    is_list: bool = False


@dataclass(frozen=True)
class Place:
    """An operand, counted from 0."""

    index: int
    repeats: bool
    offer: Offer
    only_with: str  # a flag, or ""


def split(choices: str) -> list[str]:
    return choices.split("|") if choices else []


def assignments(options: list[Option]) -> list[str]:
    return [
        f"{option['name']}={choice}"
        for option in options
        for choice in split(option["choices"]) or [""]
    ]


def places_of(command: Command) -> Iterator[Place]:
    """Those of the form that takes most."""
    form = max(
        command["forms"], key=lambda one: sum(1 + o["repeats"] for o in one["operands"])
    )
    only_with = "" if command["forms"][0]["operands"] else form["selector"]
    for index, operand in enumerate(form["operands"]):
        yield Place(index, operand["repeats"], Offer(operand["kind"]), only_with)


def runs_another(command: Command) -> bool:
    return any(place.offer.kind == "command" for place in places_of(command))


def first_sentence(text: str) -> str:
    return text.split(". ")[0].rstrip(".")


class Shell:
    """Each subclass gives the `body` of its template."""

    def __init__(self, all_tables: Tables, program: Program) -> None:
        self.tables = all_tables
        self.main = program["main"]
        self.commands = program["commands"]
        self.common_flags = tables.common_flags(all_tables, program)
        self.function = "_" + self.main["name"].replace("-", "_")

    def flags_of(self, command: Command) -> list[Flag]:
        return ([] if command is self.main else command["flags"]) + self.common_flags

    def key_of(self, command: Command) -> str:
        """What the template has in $command."""
        return "" if command is self.main and self.commands else command["name"]

    def offer_of(self, flag: Flag) -> Offer:
        options = {
            "pool_option": self.tables["pool_options"],
            "setting": self.tables["settings"],
        }
        words = split(flag["choices"]) + assignments(options.get(flag["kind"], []))
        return Offer(flag["kind"], tuple(words), flag["is_list"])

    def body(self) -> Iterator[str]:
        raise NotImplementedError

    def fill(self, template: str) -> str:
        everything = [self.main, *self.commands]
        flags = [flag for one in everything for flag in one["flags"]]
        valued = {f"--{flag['name']}" for flag in flags if flag["kind"] != "switch"}
        parts = {
            "PROGRAM": self.main["name"],
            "FUNCTION": self.function,
            "FIRST_COMMAND": self.key_of(self.main),
            "RUNNERS": " ".join(one["name"] for one in everything if runs_another(one)),
            "VALUE_FLAGS": " ".join(sorted(valued)),
            "LIST_BUFFERS": LIST_BUFFERS,
            "BODY": "\n".join(self.body()),
        }
        return re.sub(r"@([A-Z_]+)@", lambda mark: parts[mark[1]], template)


class Bash(Shell):
    def how(self, offer: Offer) -> str:
        if offer.words:
            words = shlex.quote(" ".join(offer.words))
            return f"how=(-W {words})" + " is_list=1" * offer.is_list
        arguments = {
            "file": "-f",
            "user": "-u",
            "group": "-g",
            "pid": '-W "$(command ps -A -o pid=)"',
            "buffer": f'-W "$({self.function}_buffers)"',
            "command": "-c",
        }
        return f"how=({arguments.get(offer.kind, '')})"

    def cases(self, command: Command) -> Iterator[tuple[str, str]]:
        flags = self.flags_of(command)
        yield "-", self.how(Offer("flag", tuple(f"--{one['name']}" for one in flags)))
        for flag in flags:
            if flag["kind"] != "switch":
                yield f"--{flag['name']}", self.how(self.offer_of(flag))
        for place in places_of(command):
            unless = f"[[ $line != *--{place.only_with}* ]] || " * bool(place.only_with)
            yield str(place.index), unless + self.how(place.offer)
            if place.repeats:
                rest = Offer("file") if runs_another(command) else place.offer
                yield "[0-9]*", unless + self.how(rest)
        if command is self.main and self.commands:
            names = tuple(one["name"] for one in self.commands)
            yield "0", self.how(Offer("name", names))

    def body(self) -> Iterator[str]:
        for command in [self.main, *self.commands]:
            for place, action in self.cases(command):
                yield f"    {self.key_of(command)}/{place}) {action} ;;"


class Zsh(Shell):
    def action(self, offer: Offer) -> str:
        if offer.words:
            words = shlex.join(offer.words).replace(":", r"\:")
            last_item = "compset -P '*,'; " * offer.is_list
            return f"{{{last_item}{self.function}_words {words}}}"
        return {
            "file": "_files",
            "user": "_users",
            "group": "_groups",
            "pid": "_pids",
            "buffer": f"{{compadd -- $({self.function}_buffers)}}",
            "command": f"{self.function}_command",
        }.get(offer.kind, "( )")

    def specs(self, command: Command) -> Iterator[str]:
        for flag in self.flags_of(command):
            text = re.sub(r"([][:\\])", r"\\\1", first_sentence(flag["help"]))
            spec = "*" * flag["repeats"] + f"--{flag['name']}"
            if flag["kind"] == "switch":
                yield shlex.quote(f"{spec}[{text}]")
            else:
                value = flag["term"].split()[1].replace(":", r"\:")
                action = self.action(self.offer_of(flag))
                yield shlex.quote(f"{spec}=[{text}]:{value}:{action}")
        for place in places_of(command):
            position = "*" if place.repeats else str(place.index + 1)
            if place.offer.kind == "command":
                position = "(-)*::"
            spec = shlex.quote(
                f"{position}:{place.offer.kind}:{self.action(place.offer)}"
            )
            yield (
                f"${{words[(r)--{place.only_with}]:+{spec}}}"
                if place.only_with
                else spec
            )

    def arguments(self, command: Command, *more: str) -> str:
        start = "_arguments -S" + " -A '-*'" * runs_another(command)
        return " \\\n    ".join([start, *self.specs(command), *more])

    def body(self) -> Iterator[str]:
        if not self.commands:
            yield self.arguments(self.main)
            return
        states = "'1: :->command'", "'*:: :->arguments'"
        yield self.arguments(self.main, *states) + " && return"
        yield "local -a described=("
        for one in self.commands:
            yield "    " + shlex.quote(f"{one['name']}:{one['summary']}")
        yield ")"
        yield "case $state/$words[1] in"
        yield "command/* | arguments/help) _describe command described ;;"
        for one in self.commands:
            yield f"arguments/{one['name']}) {self.arguments(one)} ;;"
        yield "esac"


class Fish(Shell):
    def quote(self, text: str) -> str:
        return "'" + re.sub(r"(['\\])", r"\\\1", text) + "'"

    def candidates(self, offer: Offer) -> str:
        words = " ".join(offer.words)
        if words:
            listed = f"(_{self.function}_list {words})" if offer.is_list else words
            return f"-fa '{listed}'"
        return {
            "file": "-F",
            "user": "-fa '(__fish_complete_users)'",
            "group": "-fa '(__fish_complete_groups)'",
            "pid": "-fa '(__fish_complete_pids)'",
            "buffer": f"-fa '(_{self.function}_buffers)'",
            "command": f"-fa '(_{self.function}_command)'",
        }.get(offer.kind, "-f")

    def at(self, command: Command, operands: str) -> str:
        """The condition that the cursor is in this command, after so many operands."""
        return f"-n '_{self.function}_at \"{self.key_of(command)}/{operands}\"'"

    def rules(self, command: Command) -> Iterator[str]:
        where = self.at(command, "0" if runs_another(command) else "*")
        for flag in self.flags_of(command):
            value = f" -r {self.candidates(self.offer_of(flag))}"
            yield (
                f"{where} -l {flag['name']}{value * (flag['kind'] != 'switch')}"
                f" -d {self.quote(first_sentence(flag['help']))}"
            )
        for place in places_of(command):
            where = self.at(command, "*" if place.repeats else str(place.index))
            if place.only_with:
                where = f"{where[:-1]}; and __fish_contains_opt {place.only_with}'"
            yield f"{where} {self.candidates(place.offer)}"
        if command is not self.main:
            summary = self.quote(command["summary"])
            yield f"{self.at(self.main, '0')} -a {command['name']} -d {summary}"

    def body(self) -> Iterator[str]:
        for command in [self.main, *self.commands]:
            for rule in self.rules(command):
                yield f"complete -c {self.main['name']} {rule}"


def main() -> None:
    name, source, program = sys.argv[1:]
    all_tables = tables.read(source)
    shell = {"bash": Bash, "zsh": Zsh, "fish": Fish}[name]
    template = Path(__file__).with_name(f"{name}.in").read_text(encoding="utf-8")
    made = shell(all_tables, tables.program_named(all_tables, program)).fill(template)
    print(made, end="")


if __name__ == "__main__":
    main()
