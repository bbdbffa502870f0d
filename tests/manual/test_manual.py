"""Holds --help and the man pages to the programs' tables, and those to the programs.

Usage: test_manual.py BUILD_FOLDER
"""

import os
import pty
import re
import subprocess
import tempfile
import unittest

from built import MADE, PROGRAMS, ROOT, commands, daemon, run

# The flags of release 0.1.0.
RELEASED = {
    "gpucachectl": "socket help version",
    "gpucachectl top": "interval memory user pid",
    "gpucachectl stats": "json by memory user pid",
    "gpucachectl events": "json follow kind since memory user pid",
    "gpucachectl doctor": "json",
    "gpucachectl metrics": "by",
    "gpucachectl trim": "json memory cache-only",
    "gpucachectl limit": "json memory user group cgroup pid each-user each-client limit reserve",
    "gpucachectl run": "memory limit reserve wait preload torch",
    "gpucachectl buffers": "json",
    "gpucachectl put": "memory mode ttl evictable metadata",
    "gpucachectl get": "memory wait owner",
    "gpucachectl rm": "memory owner",
    "gpucachectl replay": "json memory options passes plot take-turns fit",
    "gpucachectl inspect": "json",
    "gpucached": "socket config set check-config help version",
}


def in_source(path, pattern):
    found = set(re.findall(pattern, (ROOT / path).read_text()))
    assert found, f"{path} no longer has {pattern}"
    return found


def flags_in(text):
    return set(re.findall(r"--([a-z][a-z-]*)", text))


def names_of(flags):
    return {flag["name"] for flag in flags}


class Tables(unittest.TestCase):
    def test_the_released_flags_are_there(self):
        known = {" ".join(words): names_of(flags) for words, _, flags in commands()}
        for command, flags in RELEASED.items():
            self.assertLessEqual(set(flags.split()), known[command], command)

    def test_a_flag_has_a_value_in_all_commands_or_in_none(self):
        has_value = {}
        for words, _, flags in commands():
            for flag in flags:
                self.assertEqual(" " in flag["term"], flag["kind"] != "switch", flag)
                first = has_value.setdefault(
                    (words[0], flag["name"]), " " in flag["term"]
                )
                self.assertEqual(first, " " in flag["term"], flag)

    def test_each_flag_is_in_a_form_and_examples_have_no_other(self):
        for words, command, flags in commands():
            synopses = " ".join(form["synopsis"] for form in command["forms"])
            self.assertEqual(flags_in(synopses), names_of(command["flags"]))
            self.assertTrue(command["examples"])
            for _, line in command["examples"] * (words != ["gpucachectl"]):
                self.assertRegex(line, "^" + " (.* )?".join(words))
                self.assertLessEqual(flags_in(line), names_of(flags))

    def test_each_choice_is_taken_and_no_other(self):
        with daemon() as folder:
            (folder / "file").write_text("text")
            for words, command, flags in commands():
                for flag in (one for one in flags if one["kind"] == "choice"):
                    for choice in [*flag["choices"].split("|"), "other"]:
                        operands = [choice, folder / "file"] * (
                            command["name"] == "put"
                        )
                        result = run(*words, f"--{flag['name']}={choice}", *operands)
                        wanted = 2 if choice == "other" else 0
                        self.assertEqual(result.returncode, wanted, result)


class Help(unittest.TestCase):
    def test_each_program_has_a_version_and_a_status_for_wrong_usage(self):
        version = in_source("meson.build", r" version: '([\d.]+)'").pop()
        for name in PROGRAMS:
            self.assertEqual(run(name, "--version").stdout, f"{name} {version}\n")
            wrong = run(name, "--no-such-flag")
            self.assertEqual((wrong.returncode, wrong.stdout), (2, ""))

    def test_each_help_has_all_of_its_table_and_fits_a_terminal(self):
        for words, command, flags in commands():
            result = run(*words, "--help")
            self.assertEqual((result.returncode, result.stderr), (0, ""))
            self.assertEqual(run(*words, "-h").stdout, result.stdout)
            text = " ".join(result.stdout.split())
            for wanted in [
                " ".join(command["details"].split()),
                *(form["synopsis"] for form in command["forms"]),
                *(f"{flag['term']} {flag['help']}" for flag in flags),
                *(line for _, line in command["examples"]),
                "Exit status: 0 ",
            ]:
                self.assertIn(wanted, text)
            self.assertLessEqual(max(map(len, result.stdout.splitlines())), 80, words)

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
        for words, _, flags in commands():
            page = words[0] + (".1" if words[0] == "gpucachectl" else ".8")
            self.assertLessEqual(names_of(flags), flags_in(" ".join(self.terms(page))))
            for command in words[1:]:
                self.assertIn(f".SS {command}\n", (MADE / page).read_text())

    def test_each_option_has_an_entry(self):
        options = in_source("common/options.c", r"\{OPTION\((\w+)\)")
        self.assertEqual(options - self.terms("gpucache.7", "gpucached.conf.5"), set())


if __name__ == "__main__":
    unittest.main(verbosity=2)
