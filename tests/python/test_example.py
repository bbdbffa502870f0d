"""examples/shared_weights.py, which downloads distilgpt2."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "shared_weights.py"


@pytest.mark.skipif("GPUCACHE_TEST_SLOW" not in os.environ, reason="needs --slow")
def test_four_processes_share_distilgpt2():
    output = subprocess.check_output([sys.executable, EXAMPLE], text=True)
    print(output)
    assert re.findall(r"(\d) processes give the logits", output) == ["4", "3"]
    assert "4 processes share 312 MiB of host" in output
