"""PyTorch's CUDA memory from gpucache. Importing this does not import PyTorch."""

from gpucache.torch._install import bypass, install
from gpucache.torch._sleep import asleep, mark, sleep, wake
from gpucache.torch.weights import (
    shared_pretrained,
    shared_safetensors,
    shared_state_dict,
    unshare,
)

__all__ = [
    "asleep",
    "bypass",
    "install",
    "mark",
    "shared_pretrained",
    "shared_safetensors",
    "shared_state_dict",
    "sleep",
    "unshare",
    "wake",
]
