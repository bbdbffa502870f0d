"""What describe.c prints: the programs' tables, whose fields common/cli/table.h explains."""

import json
from pathlib import Path
from typing import TypedDict

Pair = tuple[str, str]


class Option(TypedDict):
    name: str
    default: str
    help: str
    value: str  # its choices, or a word such as SIZE
    choices: str


class Flag(TypedDict):
    name: str
    term: str  # with its dashes, and what stands for its value
    kind: str
    help: str
    choices: str
    is_list: bool
    repeats: bool


class Operand(TypedDict):
    kind: str
    repeats: bool


class Form(TypedDict):
    synopsis: str
    selector: str
    operands: list[Operand]


class Section(TypedDict):
    title: str
    terms: list[Pair]
    options: list[Option]


class Command(TypedDict):
    name: str
    summary: str
    details: str
    flags: list[Flag]
    forms: list[Form]
    sections: list[Section]
    examples: list[Pair]


class Program(TypedDict):
    main: Command
    commands: list[Command]
    exit_statuses: list[Pair]


class Tables(TypedDict):
    programs: list[Program]
    standard_flags: list[Flag]
    pool_options: list[Option]
    buffer_options: list[Option]
    settings: list[Option]


def read(path: str | Path) -> Tables:
    tables: Tables = json.loads(Path(path).read_text(encoding="utf-8"))
    return tables


def program_named(tables: Tables, name: str) -> Program:
    return next(one for one in tables["programs"] if one["main"]["name"] == name)


def common_flags(tables: Tables, program: Program) -> list[Flag]:
    """Those that need no command."""
    return program["main"]["flags"] + tables["standard_flags"]
