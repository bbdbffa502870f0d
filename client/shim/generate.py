#!/usr/bin/env python3
"""Lists the driver's entry points for the shim, from the headers of a CUDA toolkit.

Usage: generate.py INCLUDE_FOLDER OUTPUT    writes the lists, as C macros
       generate.py INCLUDE_FOLDER           fails if the headers have a name that calls.txt lacks
"""

import re
import sys
from pathlib import Path

PARTS = ("cuda", "cudaEGL", "cudaGL", "cudaProfiler", "cudaVDPAU")
# Every driver has these, but conda keeps their header in a package of its own.
PROFILER = {"cuProfilerInitialize", "cuProfilerStart", "cuProfilerStop"}
SUFFIXES = re.compile(r"(_v\d+)?(_ptsz|_ptds)?$")


def read_classes() -> dict[str, str]:
    classes, current = {}, ""
    text = Path(__file__).with_name("calls.txt").read_text()
    for word in re.sub(r"#.*", "", text).split():
        if word.startswith("["):
            current = word.strip("[]")
        else:
            classes[word] = current
    return classes


def read_headers(folder: Path, ending: str) -> str:
    """Not every toolkit has those for graphics."""
    paths = [folder / f"{part}{ending}" for part in PARTS]
    text = "\n".join(
        path.read_text(errors="replace") for path in paths if path.exists()
    )
    return re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)


def find_symbols(folder: Path) -> list[str]:
    """What a program can link against: each form, old ones too, and its per-thread twin."""
    text = read_headers(folder, ".h")
    symbols = set(re.findall(r"CUDAAPI\s+(cu\w+)\s*\(", text))
    renamed = r"#\s*define\s+cu\w+\s+(?:__CUDA_API_(PTSZ|PTDS)\()?(cu\w+)"
    for twin, symbol in re.findall(renamed, text):
        symbols |= {symbol, f"{symbol}_{twin.lower()}"} if twin else {symbol}
    return sorted(symbols | PROFILER if symbols else symbols)


def find_forms(folder: Path) -> list[tuple[str, int, bool]]:
    """What cuGetProcAddress knows: a name, a version, and whether it is the per-thread form."""
    found = re.findall(
        r"\*\s*PFN_(cu\w+?)_v(\d{4,})(_pt..)?\s*\)", read_headers(folder, "Typedefs.h")
    )
    return sorted({(name, int(version), bool(twin)) for name, version, twin in found})


def macro(name: str, rows: list[str]) -> str:
    return (
        " \\\n    ".join([f"#define {name}(X)", *(f"X({row})" for row in rows)]) + "\n"
    )


def main(folder: Path, output: Path | None = None) -> int:
    classes, symbols, forms = read_classes(), find_symbols(folder), find_forms(folder)
    names = sorted(
        {SUFFIXES.sub("", symbol) for symbol in symbols} | {form[0] for form in forms}
    )
    if output is None:
        missing = [name for name in names if name not in classes]
        for name in missing:
            print(f"{name} has no class; add it to calls.txt", file=sys.stderr)
        return 1 if missing or not names else 0
    output.write_text(
        "#pragma once\n"
        + macro(
            "SHIM_SYMBOLS",
            [f"{index}, {symbol}" for index, symbol in enumerate(symbols)],
        )
        + macro(
            "SHIM_NAMES",
            [f"{name}, CLASS_{classes.get(name, 'other').upper()}" for name in names],
        )
        + macro(
            "SHIM_FORMS",
            [f"{name}, {version}, {twin:d}" for name, version, twin in forms],
        )
        + f"#define SHIM_SYMBOL_COUNT {len(symbols)}\n"
    )
    return 0


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])))
