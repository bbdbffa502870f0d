"""Presses Tab in bash, zsh and fish.

Usage: test_completions.py BUILD_FOLDER
"""

import contextlib
import os
import pty
import re
import shutil
import subprocess
import unittest
from pathlib import Path

from built import MADE, PROGRAMS, commands, daemon, run

# What stands before the bar is typed, and Tab adds the rest.
CASES = [
    "gpucachectl doc|tor",
    "gpucachectl help doc|tor",
    "gpucachectl --socket stats tr|im",
    "gpucachectl --socket=tra|in.csv",
    "gpucachectl stats --plo|",
    "gpucachectl stats tra|",
    "gpucachectl stats --by l|abel",
    "gpucachectl stats --by=l|abel",
    "gpucachectl metrics --by l|",
    "gpucachectl events --kind death,ref|usal",
    "gpucachectl trim --memory h|ost",
    "gpucachectl trim --memory cuda:|0",
    "gpucachectl trim --memory a|",
    "gpucachectl run --memory a|ny",
    "gpucachectl run --memory host,cuda:|0",
    "gpucachectl run --limit tra|",
    "gpucachectl run --limit 1G -- unique-comm|and",
    "gpucachectl --socket a run unique-comm|and",
    "gpucachectl run -- unique-command tra|in.csv",
    "gpucachectl run unique-command --limi|",
    "gpucachectl limit --user roo|t",
    "gpucachectl limit --group roo|t",
    "gpucachectl put tra|",
    "gpucachectl put --mode 060|0",
    "gpucachectl put --evictable name tra|in.csv",
    "gpucachectl get wei|ghts",
    "gpucachectl get weights wei|",
    "gpucachectl get --wait 1s weights tra|in.csv",
    "gpucachectl rm other wei|ghts",
    "gpucachectl rm odd|",
    "gpucachectl inspect one two tra|in.csv",
    "gpucachectl inspect with|\\ space",
    "gpucachectl replay --options debug=on,policy=bi|ns",
    "gpucachectl replay --options split_r|atio=",
    "gpucached --config tra|in.csv",
    "gpucached tra|",
    "gpucached --check-config tra|in.csv",
    "gpucached --set users=all --set log_level=w|arning",
    "gpucached --set headr|oom=",
] + [
    f"{' '.join(words)} --{flag['name'][:-1]}|{flag['name'][-1]}"
    for words, _, flags in commands()
    for flag in flags
]
TYPED = [case.split("|")[0] for case in CASES]
# On a terminal, the programs only show their arguments.
STAND_INS = "".join(f'{name}() {{ echo "<<{name} $*>>"; }}\n' for name in PROGRAMS)


def type_into(shell: list[str], lines: list[str]) -> list[str]:
    """What each line has become after a Tab. The prompt must be "ready> "."""
    ours, theirs = pty.openpty()
    line = ["setsid", "--ctty", *shell]
    with subprocess.Popen(line, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)

        def await_text(pattern: str) -> re.Match[str]:
            screen = ""
            while not (found := re.search(pattern, screen, re.DOTALL)):
                screen += os.read(ours, 4096).decode(errors="replace")
            return found

        try:
            await_text("ready> ")
            results = []
            for typed in lines:
                os.write(ours, f"{typed}\t\n".encode())
                results.append(await_text("<<(.*)>>.*ready> ")[1])
            return results
        finally:
            process.kill()
            os.close(ours)


def complete_in_bash(lines: list[str]) -> list[str]:
    sources = "".join(f"source '{MADE / name}'\n" for name in PROGRAMS)
    Path("../bashrc").write_text(f"{sources}{STAND_INS}PS1='ready> '\n")
    return type_into(["bash", "--rcfile", "../bashrc", "-i"], lines)


def complete_in_zsh(lines: list[str]) -> list[str]:
    Path("../.zshrc").write_text(
        f"fpath=('{MADE}' $fpath)\nautoload compinit\ncompinit -u -D\nunsetopt autolist\n"
        f"{STAND_INS}PS1='ready> '\n"
    )
    return type_into(["zsh", "--no-globalrcs", "-i"], lines)


def complete_in_fish(lines: list[str]) -> list[str]:
    """It needs no terminal to say what it would offer. It also offers words that only contain
    what was typed, but a Tab takes those last."""
    sources = "".join(f"source '{MADE / name}.fish'\n" for name in PROGRAMS)
    script = sources + "for line in $argv; complete --do-complete $line; echo ---; end"
    result = run("fish", "--no-config", "-c", script, *lines)
    assert not result.stderr, result.stderr
    results = []
    for line, answer in zip(lines, result.stdout.split("---\n")):
        start, word = line.rsplit(" ", 1)
        offers = [row.split("\t")[0] for row in answer.splitlines()]
        fitting = [offer for offer in offers if offer.startswith(word)]
        results.append(f"{start} {os.path.commonprefix(fitting or [word])}")
    return results


class Completions(unittest.TestCase):
    @classmethod
    def setUpClass(cls) -> None:
        stack = contextlib.ExitStack()
        cls.addClassCleanup(stack.close)
        folder = stack.enter_context(daemon())
        os.chdir(folder)
        for name in "train.csv", "with space":
            Path(name).write_text("text")
        for name in "weights", "odd$(touch${IFS}expanded)":
            assert run("gpucachectl", "put", name, "train.csv").returncode == 0
        Path("../bin").mkdir()
        Path("../bin/unique-command").touch(0o755)
        Path("../bin/gpucachectl").symlink_to(PROGRAMS["gpucachectl"])
        os.environ.update(
            PATH=f"{folder.parent}/bin:{os.environ['PATH']}",
            HOME=str(folder.parent),
            ZDOTDIR=str(folder.parent),
            TERM="dumb",
        )

    def check(self, results: list[str]) -> None:
        for case, result in zip(CASES, results, strict=True):
            with self.subTest(case):
                # zsh ends a flag that takes a value with an equals sign.
                result = re.sub(r"( --[a-z-]+)=$", r"\1", result)
                self.assertEqual(result, case.replace("|", "").replace("\\", ""))
        self.assertFalse(Path("expanded").exists())

    def test_bash(self) -> None:
        self.check(complete_in_bash(TYPED))

    @unittest.skipUnless(shutil.which("zsh"), "needs zsh")
    def test_zsh(self) -> None:
        self.check(complete_in_zsh(TYPED))

    @unittest.skipUnless(shutil.which("fish"), "needs fish")
    def test_fish(self) -> None:
        self.check(complete_in_fish(TYPED))


if __name__ == "__main__":
    unittest.main(verbosity=2)
