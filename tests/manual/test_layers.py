"""The picture of the layers in docs/internals/architecture.md matches the tree, and nothing points upward.

Usage: test_layers.py BUILD_FOLDER
"""

import functools
import json
import os
import re
import subprocess
import sys
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(sys.argv.pop(1)).resolve()
TREES = ("client/src", "daemon")
# What the broker's users see of it. Its parts define these functions, so all may include it.
INTERFACES = {"daemon/broker/broker.h"}
MODULE_FILES_MAX = 5


def read_layers():
    """Each tree's folders, from the bottom."""
    picture = (
        (ROOT / "docs/internals/architecture.md")
        .read_text()
        .split("## Layers")[1]
        .split("```")[1]
    )
    layers = {}
    for line in picture.splitlines():
        if line.strip() in TREES:
            tree = line.strip()
            layers[tree] = []
        elif match := re.match(r"  (\S+)  ", line):
            layers[tree].insert(0, str(Path(tree, match[1])))
    return layers


LAYERS = read_layers()


@functools.cache
def place(path):
    """The tree and the height of a file, or None outside the trees."""
    for tree, folders in LAYERS.items():
        for name in (path, str(Path(path).parent)):
            if name in folders:
                return tree, folders.index(name)
    return None


def sources():
    return [
        str(p.relative_to(ROOT))
        for tree in TREES
        for p in (ROOT / tree).rglob("*.[ch]")
    ]


def includes():
    for source in sources():
        for header in re.findall(
            r'^#include "(.*)"', (ROOT / source).read_text(), re.MULTILINE
        ):
            if header not in INTERFACES and source not in INTERFACES:
                yield source, header


@functools.cache
def calls():
    """Pairs of files of which the first uses a symbol that the second defines."""
    objects = {
        entry["output"]: os.path.relpath(BUILD / entry["file"], ROOT)
        for entry in json.loads((BUILD / "compile_commands.json").read_text())
        if re.match(
            r"client/libgpucache\.so|daemon/(gpucached|libbroker)", entry["output"]
        )
    }
    defined, used = {}, set()
    symbols = subprocess.check_output(["nm", "-gPA", *objects], cwd=BUILD, text=True)
    for output, name, kind, *_ in map(str.split, symbols.splitlines()):
        source = objects[output.rstrip(":")]
        if place(source) and kind == "U":
            used.add((source, (place(source)[0], name)))
        elif place(source) and kind in "BDRT":
            defined[place(source)[0], name] = source
    return {(source, defined[symbol]) for source, symbol in used if symbol in defined}


def upward(pairs):
    placed = ((a, b, place(a), place(b)) for a, b in pairs)
    return sorted(
        f"{a} -> {b}" for a, b, p, q in placed if p and q and (p[0] != q[0] or p < q)
    )


def cycles(pairs):
    reach = {}
    for a, b in pairs:
        reach.setdefault(a, set()).add(b)
    for middle, beyond in reach.items():
        for reached in reach.values():
            if middle in reached:
                reached |= beyond
    return {
        tuple(sorted(b for b in reach[a] if a in reach.get(b, ()))) for a in reach
    } - {()}


class Layers(unittest.TestCase):
    maxDiff = None

    def test_the_picture_has_every_file_and_no_empty_layer(self):
        self.assertEqual([s for s in sources() if not place(s)], [])
        drawn = {
            (tree, i) for tree, folders in LAYERS.items() for i in range(len(folders))
        }
        self.assertEqual({place(s) for s in sources()}, drawn)

    def test_no_include_points_upward(self):
        self.assertEqual(upward(includes()), [])

    def test_no_call_points_upward(self):
        self.assertGreater(len(calls()), 100)
        self.assertEqual(upward(calls()), [])

    def test_a_cycle_stays_within_a_module(self):
        self.assertEqual([c for c in cycles(calls()) if len(c) > MODULE_FILES_MAX], [])

    def test_the_public_functions_are_in_one_place(self):
        public = re.compile(r"^\w[\w ]* \*?gpucache_\w+\(", re.MULTILINE)
        found = {
            Path(s).parent for s in sources() if public.search((ROOT / s).read_text())
        }
        self.assertEqual(found, {Path("client/src/api")})


if __name__ == "__main__":
    unittest.main()
