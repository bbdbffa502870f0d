"""PyTorch's CUDA memory from gpucache. Importing this does not import PyTorch."""

from gpucache.torch._install import bypass, install
from gpucache.torch._sleep import asleep, mark, sleep, wake
from gpucache.torch.weights import shared_state_dict

__all__ = ["asleep", "bypass", "install", "mark", "shared_state_dict", "sleep", "wake"]
