"""Usage: frameworks.py NAME

Takes the steps of tests/shim/ordinary.c in a framework, on its own allocator: one for each line of
input, and each answered with a number. It knows nothing of gpucache.

Inputs are small whole numbers, so results are exact whichever kernels a library chooses.
"""

import ctypes
import gc
import os
import sys
import zlib
from typing import Any

import numpy as np

MIB = 1 << 20
OUT_OF_MEMORY = 2
SIDE = 256
IS_SIMULATED = "CUDASIM_DIR" in os.environ


def matrix(seed: int) -> Any:
    return np.random.default_rng(seed).integers(-3, 4, (SIDE, SIDE)).astype(np.float32)


def library_calls(xp: Any, a: Any, b: Any) -> list[Any]:
    """cuBLAS, cuFFT and the framework's own kernels."""
    convolved = xp.fft.irfft(xp.fft.rfft(a) * xp.fft.rfft(b))
    return [a @ b, xp.round(convolved), xp.cumsum(a, 1)]


class Torch:
    def __init__(self) -> None:
        import torch

        self.torch = torch
        torch.zeros(1, device="cuda")

    def compute(self) -> list[Any]:
        torch = self.torch
        a, b = (torch.from_numpy(matrix(seed)).cuda() for seed in (1, 2))
        graph, copied = torch.cuda.CUDAGraph(), torch.zeros_like(b)
        with torch.cuda.graph(graph):
            copied.copy_(b)
        graph.replay()
        results = [copied]
        if not IS_SIMULATED:
            a.requires_grad_()
            results += library_calls(torch, a, b)
            image = torch.nn.functional.conv2d(a[None, None], b[None, None, :3, :3])
            image.sum().backward()
            results += [image.round(), a.grad.round()]
        return [each.detach().cpu().numpy() for each in results]

    def fill(self, size: int) -> Any:
        block = self.torch.empty(size, dtype=self.torch.uint8, device="cuda")
        block[-MIB:].fill_(7)
        return block

    def last(self, block: Any) -> int:
        return int(block[-1:].cpu())


class Jax:
    def __init__(self) -> None:
        import jax

        self.jax = jax
        jax.devices("cuda")

    def compute(self) -> list[Any]:
        program = self.jax.jit(lambda a, b: library_calls(self.jax.numpy, a, b))
        return [np.asarray(each) for each in program(matrix(1), matrix(2))]

    def fill(self, size: int) -> Any:
        return self.jax.numpy.full(size // 4, 7, np.int32).block_until_ready()

    def last(self, block: Any) -> int:
        return int(block[-1])


class Cupy:
    def __init__(self) -> None:
        import cupy

        self.cupy = cupy
        cupy.zeros(1)

    def compute(self) -> list[Any]:
        a, b = (self.cupy.asarray(matrix(seed)) for seed in (1, 2))
        return [each.get() for each in library_calls(self.cupy, a, b)]

    def fill(self, size: int) -> Any:
        return self.cupy.full(size, 7, np.uint8)

    def last(self, block: Any) -> int:
        return int(block[-1])


class Numba:
    def __init__(self) -> None:
        os.environ["NUMBA_CUDA_MAX_PENDING_DEALLOCS_COUNT"] = "0"
        from numba import cuda

        def multiply(a: Any, b: Any, product: Any) -> None:
            row, column = cuda.blockIdx.x, cuda.threadIdx.x
            total = 0.0
            for k in range(SIDE):
                total += a[row, k] * b[k, column]
            product[row, column] = total

        self.cuda = cuda
        self.multiply = cuda.jit("void(f4[:, :], f4[:, :], f4[:, :])")(multiply)

    def compute(self) -> list[Any]:
        a, b, product = (self.cuda.to_device(matrix(seed)) for seed in (1, 2, 3))
        self.multiply[SIDE, SIDE](a, b, product)
        return [product.copy_to_host()]

    def fill(self, size: int) -> Any:
        block = self.cuda.device_array(size, np.uint8)
        block[size - 1 :].copy_to_device(np.full(1, 7, np.uint8))
        return block

    def last(self, block: Any) -> int:
        return int(block[block.size - 1 :].copy_to_host()[0])


FRAMEWORKS = {"torch": Torch, "jax": Jax, "cupy": Cupy, "numba": Numba}


class Steps:
    def __init__(self, name: str) -> None:
        self.name = name
        self.held = None

    def start(self) -> int:
        self.framework = FRAMEWORKS[self.name]()
        return 0

    def compute(self) -> int:
        results = [each.astype(np.int64) for each in self.framework.compute()]
        assert all(each.any() for each in results)
        return zlib.crc32(b"".join(each.tobytes() for each in results))

    def hold(self, mib: int) -> int:
        try:
            self.held = self.framework.fill(mib * MIB)
        except Exception as error:
            words = f"{type(error).__name__} {error}".lower().replace("_", "")
            if "outofmemory" not in words.replace(" ", ""):
                raise
            return OUT_OF_MEMORY
        return 0

    def let_go(self) -> int:
        last, self.held = self.framework.last(self.held), None
        gc.collect()
        return last - 7

    def total_mib(self) -> int:
        total = ctypes.c_size_t()
        driver = ctypes.CDLL("libcuda.so.1")
        assert driver.cuDeviceTotalMem_v2(ctypes.byref(total), 0) == 0
        return total.value // MIB


def main(name: str) -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # for whatever a framework prints
    steps = Steps(name)
    for line in sys.stdin:
        step, *numbers = line.split()
        print(getattr(steps, step)(*map(int, numbers)), file=answers, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
