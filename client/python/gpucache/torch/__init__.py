"""PyTorch's CUDA memory from gpucache. Importing this does not import PyTorch."""

from gpucache.torch._install import bypass, install

__all__ = ["bypass", "install"]
