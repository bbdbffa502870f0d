"""scripts/on-sim, with a Python that has no PyTorch."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ON_SIM = Path(__file__).parents[3] / "scripts" / "on-sim"
MISUSE = "import ctypes; ctypes.CDLL(None).cudaStreamDestroy(ctypes.c_void_p(1234))"
PYTHON = sys.executable, "-S", "-c"


def start(*command, **environment):
    return subprocess.Popen(
        [ON_SIM, "--build", os.environ["GPUCACHE_BUILD_DIR"], *command],
        env=os.environ | environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A shell's "&" would leave it ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # noqa: PLW1509
    )


def run(*command, text="", **environment):
    process = start(*command, **environment)
    output, errors = process.communicate(text)
    return process.returncode, output, errors


def test_input_output_and_status_pass_through():
    assert run("sh", "-c", "cat; exit 7", text="a b") == (7, "a b", "")


def test_the_gpus_are_the_callers_choice_and_all_is_cleaned_up():
    script = 'echo "$CUDASIM_DIR"; gpucachectl stats --json'
    _, output, _ = run("sh", "-c", script, CUDASIM_DEVICES="64,64,64")
    folder, text = output.split("\n", 1)
    stats = json.loads(text)
    assert "cuda:2" in [each["name"] for each in stats["memories"]]
    assert not Path(folder).parent.exists()
    assert not Path(f"/proc/{stats['pid']}").exists()


def test_the_checkouts_package_is_there():
    assert (
        run(*PYTHON, "import gpucache._library as l; l.load()", PYTHONPATH="")[0] == 0
    )


def test_the_shim_is_not_hidden():
    program = """if True:
        import ctypes, os
        assert not ctypes.CDLL(None).cudaMalloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(9))
        os.system("gpucachectl stats --json")"""
    _, output, errors = run("gpucachectl", "run", "--preload", "--", *PYTHON, program)
    assert json.loads(output)["memories"][0]["leased"] > 0, errors


def test_a_violation_fails_only_the_command_that_made_it(tmp_path):
    status, _, errors = run(*PYTHON, MISUSE, CUDASIM_DIR=str(tmp_path))
    assert status == 1
    assert "CUDA was misused 1 time(s)" in errors
    assert run("true", CUDASIM_DIR=str(tmp_path))[0] == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_reaches_the_command_which_still_has_its_daemon(number):
    program = f"""if True:
        import os, signal, sys
        signal.pthread_sigmask(signal.SIG_BLOCK, [{number:d}])
        print(flush=True)
        assert signal.sigtimedwait([{number:d}], 30)
        sys.exit(9 if os.system("gpucachectl stats") == 0 else 1)"""
    process = start(*PYTHON, program)
    process.stdout.readline()
    process.send_signal(number)
    process.communicate()
    assert process.returncode == 9


@pytest.mark.parametrize("arguments", [[], ["--build"], ["--nonsense", "true"]])
def test_bad_usage_is_explained(arguments):
    done = subprocess.run([ON_SIM, *arguments], capture_output=True, check=False)
    assert done.returncode == 1
    assert b"usage:" in done.stderr
