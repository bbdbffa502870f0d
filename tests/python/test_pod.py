"""deploy/kubernetes/any-image.yaml: the wheel's files, copied to where nothing else of ours is."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import gpucache
import pytest
from support import simulated

MANIFEST = Path(__file__).parents[2] / "deploy/kubernetes/any-image.yaml"
SITE = Path(gpucache.__file__).parents[1]
pytestmark = simulated

ALLOCATE = """
from ctypes import CDLL, byref, c_size_t, c_void_p
cuda, context, block, total = CDLL("libcuda.so.1"), c_void_p(), c_void_p(), c_size_t()
cuda.cuInit(0)
cuda.cuDevicePrimaryCtxRetain(byref(context), 0)
cuda.cuCtxSetCurrent(context)
cuda.cuDeviceTotalMem_v2(byref(total), 0)
print(total.value >> 20, *(cuda.cuMemAlloc_v2(byref(block), 40 << 20) for _ in "12"))
"""

ORPHAN = """
import os, subprocess, sys, time
orphan = int(subprocess.check_output("sleep 0.01 & echo $!", shell=True))
while os.path.exists(f"/proc/{orphan}"):
    time.sleep(0.01)
sys.exit(7)
"""


@pytest.fixture
def pod(tmp_path):
    """Runs Python code as the pod's args. The image has the driver, but no CUDA runtime."""
    for folder in SITE / "gpucache", *SITE.glob("gpucache_client.libs"):
        shutil.copytree(folder, tmp_path / folder.name)
    driver = tmp_path / "driver"
    driver.mkdir()
    shutil.copy(Path(os.environ["LD_LIBRARY_PATH"]) / "libcuda.so.1", driver)
    [words] = re.findall(r"command: \[/opt/gpucache/(.*)\]", MANIFEST.read_text())
    command = [*f"{tmp_path}/{words}".split(", "), sys.executable, "-IS", "-c"]
    kept = "CUDASIM_DIR", "GPUCACHE_OPTIONS", "GPUCACHE_SOCKET", "PATH"
    environment = {name: os.environ[name] for name in kept}

    def run(code, launcher=()):
        return subprocess.run(
            [*launcher, *command, code],
            env={**environment, "LD_LIBRARY_PATH": str(driver)},
            stdout=subprocess.PIPE,
            text=True,
            timeout=60,
            check=False,
        )

    return run


def test_its_program_is_held_to_the_limit(pod):
    assert pod(ALLOCATE).stdout == "64 0 2\n"


def test_as_the_first_process_run_reaps_orphans(pod):
    launcher = "unshare", "--pid", "--fork", "--kill-child", "--mount-proc"
    if subprocess.run([*launcher, "true"], check=False).returncode:
        pytest.skip("it needs a PID namespace")
    assert pod(ORPHAN, launcher).returncode == 7
