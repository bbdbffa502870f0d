"""Imports PyTorch once, for every test to fork from. tests/torch/integration/run runs the tests."""

import gc
import os

import pytest

# A forked child has none of its parent's threads, and two allocators share the processors.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
for variable in list(os.environ):
    if variable.startswith(("CUDA_VISIBLE", "PYTORCH_", "WORLD_SIZE", "GPUCACHE_OPT")):
        del os.environ[variable]
os.environ.pop("GPUCACHE_TORCH", None)
pytest.register_assert_rewrite("support", "weights_support")


@pytest.fixture(scope="session", autouse=True)
def ready_to_fork():
    import gpucache.torch
    from harness import fork

    if "libnoblas" not in os.environ.get("LD_PRELOAD", ""):
        pytest.exit("these tests need scripts/on-sim: use tests/torch/integration/run")
    gc.freeze()  # or each child's first collection would copy the whole heap
    _, status = os.waitpid(fork(gpucache.torch.install), 0)
    assert status == 0, "the adapter does not compile"
