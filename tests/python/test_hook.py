"""GPUCACHE_TORCH and gpucachectl run --torch. A stand-in for a PyTorch without CUDA shows by its
error that the hook has tried to serve it."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import gpucache
import pytest

PACKAGE = Path(gpucache.__file__).parent
TRIED = "GPUCACHE_TORCH is set, but: PyTorch 2.11.0+cpu was built without CUDA"


@pytest.fixture
def cpu_torch(tmp_path):
    (tmp_path / "torch.py").write_text(
        "__version__ = '2.11.0+cpu'\nclass version:\n    cuda = None\n"
    )
    return str(tmp_path)


@pytest.mark.parametrize("value", ["", "0"])
def test_the_hook_is_not_even_imported_unasked(python, cpu_torch, value):
    code = "import sys, torch; print('gpucache' in sys.modules)"
    assert python(code, PYTHONPATH=cpu_torch, GPUCACHE_TORCH=value).output() == "False"


@pytest.mark.parametrize(
    "action", ["import torch", "import gpucache.torch; gpucache.torch.install()"]
)
def test_the_hook_acts_when_torch_is_imported(python, cpu_torch, action):
    code = f"""
        import importlib.util, sys
        assert importlib.util.find_spec("torch") and "torch" not in sys.modules
        try:
            {action}
        except RuntimeError as error:
            print(error)
    """
    prefix = ["gpucachectl", "run", "--torch", "--"]
    output = python(code, prefix=prefix, PYTHONPATH=cpu_torch).output()
    assert re.match("GPUCACHE_TORCH is set, but.*built without CUDA", output)


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    """One that lacks the package."""
    folder = tmp_path_factory.mktemp("bare")
    subprocess.check_call([sys.executable, "-m", "venv", "--without-pip", folder])
    return str(folder / "bin/python")


@pytest.fixture(scope="module")
def bare_gpucachectl(tmp_path_factory):
    """One that comes without the package, as from a system's installation."""
    site = tmp_path_factory.mktemp("installed")
    for folder in "bin", "lib":
        shutil.copytree(PACKAGE / folder, site / "gpucache" / folder)
    for libraries in PACKAGE.parent.glob("gpucache_client.libs"):
        (site / libraries.name).symlink_to(libraries)
    return site / "gpucache/bin/gpucachectl"


def run(*command, program="gpucachectl", **environment):
    return subprocess.run(
        [program, "run", "--torch", "--", *command] if program else command,
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        check=False,
    )


def script(folder, text):
    path = folder / "launch"
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


LAUNCHERS = {
    "directly": lambda folder: [],
    "by a script": lambda folder: [script(folder, 'PYTHONPATH=/a:$PYTHONPATH "$@"')],
    "by a Python": lambda folder: [
        sys.executable,
        "-c",
        "import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:]))",
    ],
    "by another run": lambda folder: ["gpucachectl", "run", "--torch", "--"],
}


@pytest.mark.parametrize("how", LAUNCHERS)
def test_a_wheel_serves_a_python_that_lacks_it(bare_python, cpu_torch, tmp_path, how):
    command = *LAUNCHERS[how](tmp_path), bare_python, "-c", "import torch"
    result = run(*command, PYTHONPATH=cpu_torch)
    assert TRIED in result.stderr and "warning" not in result.stderr


def test_a_package_without_its_pth_file_is_found(
    bare_python, bare_gpucachectl, cpu_torch
):
    Path(cpu_torch, "gpucache").symlink_to(PACKAGE)
    command = bare_python, "-c", "import torch"
    assert TRIED in run(*command, program=bare_gpucachectl, PYTHONPATH=cpu_torch).stderr


def test_with_no_package_at_all_it_warns(bare_python, bare_gpucachectl, cpu_torch):
    Path(cpu_torch, "gpucache").mkdir()
    command = bare_python, "-Wignore", "-c", "import torch; print('runs')"
    result = run(*command, program=bare_gpucachectl, PYTHONPATH=cpu_torch)
    assert (result.returncode, result.stdout) == (0, "runs\n")
    assert result.stderr.count(f"not served, because {bare_python} lacks") == 1


@pytest.mark.parametrize("own", [None, "print('mine')", "import missing"])
@pytest.mark.parametrize("has_package", [False, True])
def test_a_program_without_torch_is_as_alone(
    bare_python, bare_gpucachectl, cpu_torch, has_package, own
):
    if own:
        Path(cpu_torch, "sitecustomize.py").write_text(own)
    code = """if True:
        import importlib.util, sys
        print(sys.path, sys.modules.get("sitecustomize"), bool(importlib.util.find_spec("torch")))
    """
    command = sys.executable if has_package else bare_python, "-c", code
    alone, ours = (
        run(*command, program=program, PYTHONPATH=cpu_torch)
        for program in (None, bare_gpucachectl)
    )
    assert (ours.returncode, ours.stdout, ours.stderr) == (
        0,
        alone.stdout,
        alone.stderr,
    )


@pytest.mark.parametrize(
    "line, fault",
    [
        ("python3 -I train.py", "starts Python with -E, -I or -S"),
        ('"$PYTHON" -u -W ignore -sE train.py', "starts Python with -E, -I or -S"),
        ("export PYTHONPATH=/src", "replaces PYTHONPATH"),
        ("unset LANG PYTHONPATH", "replaces PYTHONPATH"),
        ("env -u PYTHONPATH train", "replaces PYTHONPATH"),
        ("env -i train", "clears the environment"),
        ('export PYTHONPATH="/src:${PYTHONPATH}"', None),
        ("python3 -u train.py -I", None),
        ("# python3 -I train.py", None),
    ],
)
def test_it_warns_of_what_hides_its_folder(tmp_path, line, fault):
    path = script(tmp_path, f"exit\n{line}")
    commands = [path], ["sh", path], ["sh", "-c", f"exit\n{line}\n"], ["launch"]
    for command in commands:
        result = run(*command, PATH=f"{tmp_path}:{os.environ['PATH']}")
        assert result.returncode == 0
        assert f"{fault}, so PyTorch" in result.stderr if fault else not result.stderr
