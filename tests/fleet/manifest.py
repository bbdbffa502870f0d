"""Prints a value from a Kubernetes manifest, an item on each line.

Usage: manifest.py FILE KIND KEY...
"""

import sys
from pathlib import Path

import yaml

path, kind, *keys = sys.argv[1:]
[value] = (
    one for one in yaml.safe_load_all(Path(path).read_text()) if one["kind"] == kind
)
for key in keys:
    value = value[int(key) if key.isdigit() else key]
print(*value if isinstance(value, list) else [value], sep="\n")
