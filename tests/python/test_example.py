"""examples/shared_weights.py, which downloads distilgpt2."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "shared_weights.py"
WEIGHTS_MIB = 312


@pytest.mark.skipif("GPUCACHE_TEST_SLOW" not in os.environ, reason="needs --slow")
def test_four_processes_share_distilgpt2():
    output = subprocess.check_output([sys.executable, EXAMPLE], text=True)
    print(output)
    assert re.findall(r"(\d) processes give the logits", output) == ["4", "3"]
    private, shared = map(int, re.findall(r"(\d+) MiB in all", output))
    assert private - shared > 2.5 * WEIGHTS_MIB
