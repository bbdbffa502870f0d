"""Holds --help, the man pages and the completions to the tables in the programs' sources.

Usage: test_manual.py BUILD_FOLDER
"""

import os
import pty
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(sys.argv.pop(1)).resolve()
MADE = BUILD / "man"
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


def in_source(path, pattern):
    found = set(re.findall(pattern, (ROOT / path).read_text()))
    assert found, f"{path} no longer has {pattern}"
    return found


def flags_of(name):
    is_ctl = name == "gpucachectl"
    pattern = r'\] = \{"([a-z-]+)",' if is_ctl else r'\{"([a-z-]+)", \w+_argument'
    return {f"--{flag}" for flag in in_source(f"{FOLDERS[name]}/main.c", pattern)}


COMMANDS = in_source("client/ctl/main.c", r'\{"(\w+)", command_')


def run(*words):
    return subprocess.run(words, capture_output=True, text=True, check=False)


def words_in(text):
    return set(re.findall(r"[\w-]+", text))


def complete_in_bash(name, rest):
    script = """source "$1"; COMP_LINE=$2 COMP_POINT=${#2}; "_${3//-/_}"
        printf '%s\\n' "${COMPREPLY[@]}" """
    return run("bash", "-c", script, "-", MADE / name, f"{name} {rest}", name)


def complete_in_fish(name, rest):
    script = "source $argv[1]; complete --do-complete $argv[2] | cut -f 1"
    return run(
        "fish", "--no-config", "-c", script, MADE / f"{name}.fish", f"{name} {rest}"
    )


class Help(unittest.TestCase):
    def test_each_program_has_help_a_version_and_a_status_for_wrong_usage(self):
        version = in_source("meson.build", r" version: '([\d.]+)'").pop()
        for name, path in PROGRAMS.items():
            text = run(path, "--help")
            self.assertEqual((text.returncode, text.stderr), (0, ""))
            self.assertLessEqual(flags_of(name), words_in(text.stdout))
            self.assertRegex(text.stdout, rf"Examples?:\s+{name} ")
            self.assertIn("Exit status:", text.stdout)
            self.assertEqual(run(path, "--version").stdout, f"{name} {version}\n")
            wrong = run(path, "--no-such-flag")
            self.assertEqual((wrong.returncode, wrong.stdout), (2, ""))

    def test_each_command_has_an_example(self):
        for command in COMMANDS:
            text = run(PROGRAMS["gpucachectl"], command, "--help").stdout
            self.assertRegex(text, rf"Examples:\s+gpucachectl {command}\b")

    def test_no_color_is_heeded_on_a_terminal(self):
        def on_terminal(no_color):
            ours, theirs = pty.openpty()
            with tempfile.TemporaryFile() as trace, open(ours, "rb", 0) as screen:
                trace.write(b"Thread,Time,Action,Pointer,Size,Stream\n")
                trace.write(b"1,0,allocate,0x1,8,0\n")
                trace.seek(0)
                environment = os.environ | {"TERM": "xterm", "NO_COLOR": no_color}
                words = [PROGRAMS["gpucachectl"], "inspect", "-"]
                subprocess.run(
                    words, stdin=trace, stdout=theirs, env=environment, check=True
                )
                os.close(theirs)
                return screen.read(4096)

        self.assertIn(b"\033[", on_terminal(""))
        self.assertNotIn(b"\033[", on_terminal("1"))


@unittest.skipUnless((MADE / "gpucache.7").exists(), "needs scdoc")
class Pages(unittest.TestCase):
    def terms(self, *pages):
        """What the pages' entries are headed with; examples and prose do not count."""
        text = "".join((MADE / page).read_text() for page in pages).replace("\\-", "-")
        return set(re.findall(r"^\\fB([\w-]+)\\fR.*\n\.RS", text, re.MULTILINE))

    def test_each_flag_and_command_has_an_entry(self):
        for name in PROGRAMS:
            is_ctl = name == "gpucachectl"
            wanted = flags_of(name) | (COMMANDS if is_ctl else set())
            self.assertEqual(wanted - self.terms(f"{name}.{1 if is_ctl else 8}"), set())

    def test_each_option_has_an_entry(self):
        options = in_source("common/options.c", r"\{OPTION\((\w+)\)")
        self.assertEqual(options - self.terms("gpucache.7", "gpucached.conf.5"), set())


class Completions(unittest.TestCase):
    def check(self, complete):
        def offered(rest, name="gpucachectl"):
            result = complete(name, rest)
            self.assertEqual(result.stderr, "")
            return set(result.stdout.split())

        self.assertEqual(offered(""), COMMANDS)
        self.assertEqual(offered("--socket stats t"), {"top", "trim"})
        flags = {command: offered(f"{command} --") for command in COMMANDS}
        self.assertEqual(set().union(*flags.values()), flags_of("gpucachectl"))
        self.assertNotIn("--plot", flags["stats"])
        self.assertEqual(offered("trim --memory h"), {"host"})
        self.assertEqual(offered(f"inspect {ROOT}/READ"), {f"{ROOT}/README.md"})
        self.assertIn("uname", offered("run --limit 1G -- unam"))
        for name in PROGRAMS.keys() - {"gpucachectl"}:
            self.assertEqual(offered("--", name), flags_of(name))

    def test_bash(self):
        self.check(complete_in_bash)

    @unittest.skipUnless(shutil.which("fish"), "needs fish")
    def test_fish(self):
        self.check(complete_in_fish)

    def test_zsh(self):
        """It completes only on a terminal, so this one is read, not run."""
        for name in PROGRAMS:
            text = (MADE / f"_{name}").read_text()
            self.assertLessEqual(flags_of(name), words_in(text))
            if shutil.which("zsh"):
                self.assertEqual(run("zsh", "-n", MADE / f"_{name}").returncode, 0)
        text = (MADE / "_gpucachectl").read_text()
        self.assertEqual(
            set(re.findall(r"^(\w+)\) _arguments", text, re.MULTILINE)), COMMANDS
        )


if __name__ == "__main__":
    unittest.main(verbosity=2)
