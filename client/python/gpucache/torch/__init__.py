"""PyTorch's CUDA memory from gpucache. Importing this does not import PyTorch."""

from gpucache.torch._install import bypass, install
from gpucache.torch.weights import shared_state_dict

__all__ = ["bypass", "install", "shared_state_dict"]
