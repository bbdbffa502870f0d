"""Runs the tutorial, and each other snippet of the manual that does not say why it cannot run."""

import configparser
import contextlib
import json
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import gpucache
import pytest
from manual import ROOT, Shell, blocks_of, shows
from support import PATIENCE_S, simulated

TUTORIAL = ROOT / "docs/tutorial.md"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BUILD = os.environ.get("GPUCACHE_TEST_SIMULATOR", "")
ON_SIM = [str(ROOT / "scripts/on-sim"), "--build", BUILD, "--bare"]

# What the manual starts as a user's program. Each allocates a block and ends.
PROGRAMS = "solver llama-server vllm jupyter check.py main.py serve.py train.py"
STAND_IN = "import gpucache\ngpucache.Pool('cuda:0').allocate(1 << 20).close()\n"

# For a snippet's shell: a daemon, which takes what the snippet has started with it.
WITH_DAEMON = """
    trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT
    gpucached --config /dev/null --set host.capacity=21GiB &
    until gpucachectl stats &>/dev/null; do kill -0 $!; sleep 0.02; done
"""


def write_program(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


@pytest.fixture
def folder(tmp_path):
    """What a reader has at hand, outside the checkout."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for program in PROGRAMS.split():
        write_program(tmp_path / program, f"#!{sys.executable}\n{STAND_IN}")
    (tmp_path / "model.bin").write_bytes(os.urandom(5000))
    shutil.copy(Path(__file__).with_name("snapshot.pickle"), tmp_path / "train.pickle")
    return tmp_path


def environment(folder):
    ours = ("GPUCACHE_", "CUDASIM_")
    kept = {
        name: text for name, text in os.environ.items() if not name.startswith(ours)
    }
    return kept | {"PATH": f"{kept['PATH']}:{folder}"}


def run(folder, script):
    """On a GPU of its own, of 80 GiB."""
    result = subprocess.run(
        [*ON_SIM, "bash", "-ec", script],
        cwd=folder,
        env=environment(folder) | {"CUDASIM_DEVICES": "81920"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=PATIENCE_S,
        check=False,
    )
    assert result.returncode == 0, result.stdout
    return result.stdout


def run_commands(folder, text):
    """A daemon in the background must come to listen, and any other such command succeed."""
    script = WITH_DAEMON + "started=()\n"
    for line in text.splitlines():
        script += line + "\n"
        if line.startswith("gpucached") and line.endswith("&"):
            socket = [word for word in line.split() if word.endswith(".sock")][-1]
            script += f"until [ -S {socket} ]; do kill -0 $!; sleep 0.02; done\n"
        elif line.endswith("&"):
            script += "started+=($!)\n"
    run(folder, script + 'for pid in "${started[@]}"; do wait "$pid"; done')


def run_transcript(folder, text):
    with contextlib.closing(Shell(folder, environment(folder), ON_SIM)) as shell:
        shell.follow("$ gpucached --config /dev/null &\ngpucached: listening ...\n")
        shell.follow(text)


def run_python(folder, text):
    if "torch" in text and "TORCH_PYTHON" not in os.environ:
        pytest.skip("needs PyTorch")
    (folder / "snippet.py").write_text(text)
    run(folder, f"{WITH_DAEMON} {sys.executable} snippet.py")


def builder(compiler):
    def build_and_run(folder, text):
        (folder / "snippet").write_text(text)
        headers = Path(gpucache.include_dir())
        library = next(headers.parent.glob("lib/libgpucache.so*"))
        ours = f"-I{headers} -x none {library} -Wl,-rpath,{library.parent}"
        build = f"{compiler} -Wall -Werror snippet {ours} @{BUILD}/tests/cudasim/flags"
        assert "gpucache: " not in run(folder, f"{build} {WITH_DAEMON} ./a.out")

    return build_and_run


def reader(command):
    def read(folder, text):
        (folder / "snippet").write_text(text)
        run(folder, f"{command} snippet")

    return read


RUNNERS = {
    "c": builder("cc -std=c11 -x c"),
    "console": run_transcript,
    "cpp": builder("c++ -std=c++17 -x c++"),
    "csv": reader("gpucachectl inspect"),
    "ini": reader("gpucached --check-config"),
    "json": lambda _, text: json.loads(text),
    "python": run_python,
    "sh": run_commands,
    "systemd": lambda _, text: configparser.ConfigParser(strict=False).read_string(
        text
    ),
}
SNIPPETS = [
    block
    for page in PAGES
    for block in blocks_of(page)
    if page != TUTORIAL and block.language != "text" and not block.why_not_run
]


@simulated
@pytest.mark.parametrize("block", SNIPPETS, ids=str)
def test_a_snippet_runs(folder, block):
    RUNNERS[block.language](folder, block.text)


@simulated
def test_the_tutorial_goes_as_it_says(folder):
    write_program(
        folder / "scripts/on-sim", f'#!/bin/sh\nexec {shlex.join(ON_SIM[:3])} "$@"'
    )
    variables = environment(folder) | {"HOME": str(folder)}
    del variables["LD_LIBRARY_PATH"]
    blocks = blocks_of(TUTORIAL)
    if wheel := os.environ.get("GPUCACHE_TEST_WHEEL"):
        # That script has just made it. Only what the tutorial installs may be found.
        write_program(folder / "scripts/wheel", f"#!/bin/sh\ninstall -Dt dist {wheel}")
        folders = variables["PATH"].split(":")
        folders.remove(sysconfig.get_path("scripts"))
        variables["PATH"] = ":".join(folders)
    else:
        assert "pip install" in blocks.pop(0).text, (
            "the git URL stands in for this step"
        )
    with contextlib.closing(Shell(folder, variables)) as shell:
        for block in blocks:
            assert block.language == "console"
            shell.follow(block.text)


def test_each_page_is_read_to_its_end():
    for page in PAGES:
        assert page.read_text().count("```") == 2 * len(blocks_of(page)), page


def test_only_what_varies_may_differ():
    wanted = ["4001 you 100 MiB idle 7 s ...", "...", "end"]
    assert shows("x\n  97  root  100 MiB  busy  job\ny\nend", wanted)
    assert not shows("97 root 300 MiB busy job\nend", wanted)
    assert not shows("end\n97 root 100 MiB busy job", wanted)


@pytest.mark.parametrize("transcript", ["$ false", "$ true # fails", "$ echo a\nb"])
def test_a_wrong_transcript_fails(tmp_path, transcript):
    shell = Shell(tmp_path, None, patience_s=0.3)
    with contextlib.closing(shell), pytest.raises(AssertionError):
        shell.follow(transcript)
