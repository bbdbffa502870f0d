"""Runs the digest kernel's PTX, which no simulator looks at, and compares it with the C.

Usage: test_digest_ptx.py COMPILER...
"""

import ctypes
import random
import re
import shutil
import struct
import subprocess
import sys
import tempfile
import unittest
from collections.abc import Callable, Generator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
COMPILER = sys.argv[1:]
HEADER = (ROOT / "client/src/gpu/digest_ptx.h").read_text()
PTX = "".join(re.findall(r'^\s*"(.*)";?$', HEADER, re.MULTILINE)).replace("\\n", "\n")
CHUNK_BYTES, LANES, DATA, OUT = 64 << 10, 32, 1 << 40, 1 << 41

ARITHMETIC: dict[str, Callable[..., int]] = {
    "mov": lambda a: a,
    "cvt": lambda a: a,
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "and": lambda a, b: a & b,
    "or": lambda a, b: a | b,
    "xor": lambda a, b: a ^ b,
    "shr": lambda a, b: a >> b,
    "mul.lo": lambda a, b: a * b,
    "mul.hi": lambda a, b: a * b >> 64,
    "mad.lo": lambda a, b, c: a * b + c,
    "setp.ge": lambda a, b: a >= b,
    "setp.ne": lambda a, b: a != b,
}
PROGRAM = [
    re.findall(r"[\w.%@+:]+", line) for line in PTX.split(") {\n")[1].splitlines()[:-1]
]


def run_lane(
    values: dict[str, int], memory: dict[int, int]
) -> Generator[tuple[int, int], int, None]:
    """Yields a value and a mask at each shuffle, and is sent its partner's value."""

    def read(word: str) -> int:
        base, _, offset = word.partition("+")
        return (int(base, 0) if base[0].isdigit() else values[base]) + int(offset or 0)

    at = carry = 0
    while (name := PROGRAM[at][0]) != "ret":
        words, kind = PROGRAM[at][1:], re.sub(r"(\.[ub]\d\d)+$", "", name)
        at += 1
        if name == "@p":
            at = PROGRAM.index([words[1] + ":"]) if values["p"] else at
        elif kind == "ld.param":
            values[words[0]] = values[words[1]]
        elif kind == "ld.v2":
            values[words[0]], values[words[1]] = (
                memory[read(words[2]) + i] for i in (0, 8)
            )
        elif kind in ("st", "st.v2"):
            memory.update(
                {read(words[0]) + 8 * i: read(w) for i, w in enumerate(words[1:])}
            )
        elif kind == "shfl.sync.bfly":
            values[words[0]] = yield read(words[1]), read(words[2])
        elif name == "mov.b64" and words[0] == "w0":
            values[words[1]], values[words[0]] = divmod(read(words[2]), 1 << 32)
        elif name == "mov.b64":
            values[words[0]] = read(words[1]) | read(words[2]) << 32
        elif kind in ("add.cc", "addc"):
            total = read(words[1]) + read(words[2]) + (kind == "addc" and carry)
            carry, values[words[0]] = divmod(total, 1 << 64)
        elif name != ".reg" and not name.endswith(":"):
            values[words[0]] = ARITHMETIC[kind](*map(read, words[1:])) % (1 << 64)


def run_warp(chunk: int, count: int, keys: list[int], memory: dict[int, int]) -> None:
    given = {"p_data": DATA, "p_out": OUT, "p_count": count, "%ctaid.x": chunk}
    given |= {"p_first": keys[0], "p_second": keys[1]}
    lanes = [run_lane(given | {"%tid.x": i}, memory) for i in range(LANES)]
    offers = [offer for lane in lanes if (offer := next(lane, None))]
    while offers:
        answers, offers = (
            [offers[i ^ mask][0] for i, (_, mask) in enumerate(offers)],
            [],
        )
        for lane, answer in zip(lanes, answers):
            try:
                offers.append(lane.send(answer))
            except StopIteration:
                pass


def digest_in_c(data: bytes, chunk: int, keys: list[int]) -> list[int]:
    source = """#include "client/src/gpu/digest.h"
        void take(struct digest *out, const uint64_t *words, const uint64_t *given) {
            *out = digest_of_chunk(words, given[0], (struct digest_key){given[1], given[2]});
        }"""
    with tempfile.TemporaryDirectory() as folder:
        flags = [
            "-shared",
            "-fPIC",
            f"-I{ROOT}",
            "-xc",
            "-",
            "-o",
            f"{folder}/digest.so",
        ]
        subprocess.run([*COMPILER, *flags], input=source, text=True, check=True)
        out = (ctypes.c_uint64 * 4)()
        ctypes.CDLL(f"{folder}/digest.so").take(
            out, data, struct.pack("3Q", chunk, *keys)
        )
    return list(out)[:3]


class Kernel(unittest.TestCase):
    def test_a_warp_gives_its_chunks_digest_and_touches_nothing_else(self) -> None:
        dice, chunk = random.Random(1), 37
        keys = [dice.getrandbits(64) for _ in range(2)]
        # One lane alone has each high bit, so that none can be left out of the OR.
        words = [dice.getrandbits(32) for _ in range(CHUNK_BYTES // 8)]
        for lane in range(LANES):
            words[64 * lane + 2 * lane + lane % 2] |= 1 << 32 + lane
        memory = {DATA + chunk * CHUNK_BYTES + 8 * i: w for i, w in enumerate(words)}
        expected = digest_in_c(struct.pack(f"{len(words)}Q", *words), chunk, keys)
        after = memory | {OUT + 32 * chunk + 8 * i: w for i, w in enumerate(expected)}
        run_warp(chunk, chunk + 1, keys, memory)
        run_warp(chunk + 1, chunk + 1, keys, memory)
        self.assertTrue(memory == after)

    def test_it_assembles(self) -> None:
        ptxas = shutil.which("ptxas") or shutil.which("/usr/local/cuda/bin/ptxas")
        if not ptxas:
            self.skipTest("there is no ptxas")
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "digest.ptx").write_text(PTX)
            subprocess.run([ptxas, "-arch=sm_80", "digest.ptx"], cwd=folder, check=True)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
