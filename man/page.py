"""Usage: page.py SCDOC TEMPLATE OUTPUT TABLES PROGRAM

Makes a man page. A line such as @OPTIONS@ in the template is filled from the program's table.
"""

import re
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

import tables
from tables import Command, Flag, Option, Pair, Program, Section, Tables


def escape(text: str) -> str:
    return re.sub(r"([\\*_])", r"\\\1", text)


def bold(text: str) -> str:
    return f"*{escape(text)}*"


def mark_up(synopsis: str) -> str:
    """What is typed as it stands is bold, and what stands for something is underlined."""

    def mark(word: re.Match[str]) -> str:
        return f"_{word[0]}_" if word[0][0].isupper() else f"*{word[0]}*"

    return re.sub(r"[A-Za-z-][A-Za-z-]*", mark, synopsis)


def paragraphs(texts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, texts))


def definitions(entries: Iterable[Pair]) -> str:
    return paragraphs(f"{term}\n\t{escape(text)}" for term, text in entries)


def terms(entries: list[Pair]) -> str:
    return definitions((bold(term), text) for term, text in entries)


def flags(entries: list[Flag]) -> str:
    return definitions((mark_up(flag["term"]), flag["help"]) for flag in entries)


def options(entries: list[Option]) -> str:
    def term(option: Option) -> str:
        default = escape(option["default"]) or "none"
        return (
            f"{bold(option['name'])} = {mark_up(option['value'])} (default: {default})"
        )

    return definitions((term(option), option["help"]) for option in entries)


def lists_of(section: Section) -> str:
    return paragraphs([terms(section["terms"]), options(section["options"])])


def synopses(command: Command) -> str:
    return paragraphs(mark_up(form["synopsis"]) for form in command["forms"])


def details(command: Command) -> str:
    return paragraphs(map(escape, command["details"].splitlines()))


def examples(command: Command) -> str:
    lines = paragraphs(f"# {purpose}\n{line}" for purpose, line in command["examples"])
    return "```\n" + lines.replace("\\", "\\\\") + "\n```"


def subsection(command: Command) -> str:
    return paragraphs(
        [
            f"## {command['name']}",
            synopses(command),
            f"{escape(command['summary'])}. {details(command)}",
            flags(command["flags"]),
            *(f"{one['title']}:\n\n{lists_of(one)}" for one in command["sections"]),
            "For example:",
            examples(command),
        ]
    )


def parts_of(all_tables: Tables, program: Program) -> dict[str, str]:
    main = program["main"]
    return {
        "NAME": f"{main['name']} - {main['summary'][0].lower()}{main['summary'][1:]}",
        "SYNOPSIS": synopses(main),
        "DESCRIPTION": details(main),
        "COMMANDS": paragraphs(map(subsection, program["commands"])),
        "OPTIONS": flags(tables.common_flags(all_tables, program)),
        "SECTIONS": paragraphs(
            f"# {one['title'].upper()}\n\n{lists_of(one)}" for one in main["sections"]
        ),
        "EXAMPLES": examples(main),
        "EXIT_STATUS": terms(program["exit_statuses"]),
        "POOL_OPTIONS": options(all_tables["pool_options"]),
        "BUFFER_OPTIONS": options(all_tables["buffer_options"]),
    }


def main() -> None:
    scdoc, template, output, source, name = sys.argv[1:]
    all_tables = tables.read(source)
    parts = parts_of(all_tables, tables.program_named(all_tables, name))

    def fill(mark: re.Match[str]) -> str:
        if not parts.get(mark[1]):
            sys.exit(f"{template}: {name} has nothing for {mark[0]}")
        return parts[mark[1]]

    text = Path(template).read_text(encoding="utf-8")
    text = re.sub(r"^@(\w+)@$", fill, text, flags=re.MULTILINE)
    Path(output).write_bytes(subprocess.check_output([scdoc], input=text.encode()))


if __name__ == "__main__":
    main()
