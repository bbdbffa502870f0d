"""Each relative link in the Markdown files leads to a file, and to a heading if it names one."""

import os
import re
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def pages_in(top):
    for folder, folders, files in os.walk(top):
        if {"build.ninja", "pyvenv.cfg"} & set(files):
            folders.clear()
            continue
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (Path(folder, name) for name in files if name.endswith(".md"))


def prose_of(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text(encoding="utf-8"))


def anchors_of(page):
    """As GitHub makes them: a repeated heading gets a number."""
    seen = []
    for heading in re.findall(r"(?m)^#+ (.*)", prose_of(page)):
        anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        yield f"{anchor}-{seen.count(anchor)}" if anchor in seen else anchor
        seen.append(anchor)


def broken_links(page):
    text = re.sub(r"`[^`\n]*`", "", prose_of(page))
    for link in re.findall(r"\]\((?![a-z]+:)([^)\s]+)\)", text):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            yield link


class Links(unittest.TestCase):
    def test_all_resolve(self):
        pages = list(pages_in(ROOT))
        self.assertIn(ROOT / "docs/daemon.md", pages)
        broken = [f"{page}: {link}" for page in pages for link in broken_links(page)]
        self.assertFalse(broken, "\n".join(broken))

    def test_broken_ones_are_found(self):
        with tempfile.TemporaryDirectory() as folder:
            page = Path(folder, "a.md")
            page.write_text(
                "# A `b`, c\n```\n# code\n```\n"
                "[1](a.md#a-b-c) [2](#code) ![3](b.svg) [4](https://host/) `x[5](y)`\n"
            )
            self.assertEqual(list(broken_links(page)), ["#code", "b.svg"])


if __name__ == "__main__":
    unittest.main(verbosity=2)
