"""Usage: page.py SCDOC TEMPLATE OUTPUT SOURCE

Makes a man page. A line such as @OPTIONS@ in the template is filled from the source: a program's
--help, or the table in docs/options.md, which a test holds to the library's own.
"""

import re
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

import usage


def escape(text: str) -> str:
    return re.sub(r"([\\*_])", r"\\\1", text)


def mark_up(synopsis: str) -> str:
    """What is typed as it stands is bold, and what stands for something is underlined."""

    def mark(word: re.Match[str]) -> str:
        return f"_{word[0]}_" if word[0][0].isupper() else f"*{word[0]}*"

    return re.sub(r"[A-Za-z-][A-Za-z-]*", mark, synopsis)


def definitions(entries: Iterable[tuple[str, str]]) -> str:
    return "\n\n".join(f"{term}\n\t{escape(text)}" for term, text in entries)


def lines_of(section: str) -> list[str]:
    return [line.strip() for line in section.splitlines()]


def settings(entries: Iterable[tuple[str, str]]) -> str:
    """Each term is NAME=DEFAULT."""
    split = ((*term.split("=", 1), text) for term, text in entries)
    return definitions(
        (f"*{escape(name)}* = {escape(default) or '(none)'}", text)
        for name, default, text in split
    )


def parts_of_program(program: usage.Usage) -> dict[str, str]:
    examples = "\n".join(lines_of(program.section("Example")))
    limits = program.entries("Limits and reservations")
    return {
        "SYNOPSIS": "\n\n".join(map(mark_up, lines_of(program.section("Usage")))),
        "COMMANDS": definitions(
            (mark_up(one.synopsis), one.help) for one in program.commands()
        ),
        "OPTIONS": definitions(
            (mark_up(f"--{flag.name} {flag.value}".strip()), flag.help)
            for flag in program.flags()
        ),
        "EXAMPLES": "```\n" + examples.replace("\\", "\\\\") + "\n```"
        if examples
        else "",
        "EXIT_STATUS": escape(" ".join(program.section("Exit status").split())),
        "SETTINGS": settings(program.entries("Settings")),
        "LIMITS": definitions((f"*{escape(term)}*", text) for term, text in limits),
    }


def parts_of_table(markdown: str) -> dict[str, str]:
    rows = re.findall(
        r"^\| `(\w+)` \| (.*?) \| (.*?) \| (.*) \|$", markdown, re.MULTILINE
    )
    return {
        f"{scope.upper()}_OPTIONS": settings(
            (f"{name}={default}", text)
            for name, scopes, default, text in rows
            if scope in scopes
        )
        for scope in ("pool", "buffer")
    }


def main() -> None:
    scdoc, template, output, source = map(Path, sys.argv[1:])
    if source.suffix == ".md":
        parts = parts_of_table(source.read_text(encoding="utf-8"))
    else:
        parts = parts_of_program(usage.read(source))

    def fill(mark: re.Match[str]) -> str:
        if not parts.get(mark[1]):
            sys.exit(f"{template}: {source} has nothing for {mark[0]}")
        return parts[mark[1]]

    text = re.sub(
        r"^@(\w+)@$", fill, template.read_text(encoding="utf-8"), flags=re.MULTILINE
    )
    output.write_bytes(subprocess.check_output([scdoc], input=text.encode()))


if __name__ == "__main__":
    main()
