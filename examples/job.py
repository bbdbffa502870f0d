"""A stand-in for a model server, for the tutorial. It knows nothing of gpucache.

It keeps its weights on the GPU. Each request borrows scratch memory from CUDA's pool, which holds
on to it afterwards, as a framework's cache does. The job serves one request at its start and one
more at each SIGUSR1, and checks every byte of its weights each time.
"""

import argparse
import ctypes
import signal
import sys
import zlib
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p

MIB = 1 << 20
RELEASE_THRESHOLD = 4  # CU_MEMPOOL_ATTR_RELEASE_THRESHOLD

try:
    driver = ctypes.CDLL("libcuda.so.1")
except OSError as error:
    sys.exit(f"{error}\nWith no GPU, run this in the tutorial's scripts/on-sim shell.")


class CudaError(Exception):
    pass


def cuda(function: str, *arguments: object) -> None:
    if status := getattr(driver, function)(*arguments):
        reason = c_char_p()
        driver.cuGetErrorString(status, byref(reason))
        raise CudaError((reason.value or b"unknown error").decode())


def start_cuda() -> None:
    device, context, pool = c_int(), c_void_p(), c_void_p()
    cuda("cuInit", 0)
    cuda("cuDeviceGet", byref(device), 0)
    cuda("cuDevicePrimaryCtxRetain", byref(context), device)
    cuda("cuCtxSetCurrent", context)
    cuda("cuDeviceGetDefaultMemPool", byref(pool), device)
    cuda("cuMemPoolSetAttribute", pool, RELEASE_THRESHOLD, byref(c_uint64(2**64 - 1)))


class Model:
    def __init__(self, name: str, mib: int) -> None:
        self.seed, self.mib, self.weights = zlib.crc32(name.encode()), mib, c_uint64()
        cuda("cuMemAlloc_v2", byref(self.weights), c_size_t(mib * MIB))
        for i in range(mib):
            cuda("cuMemcpyHtoD_v2", self.address(i), self.contents(i), c_size_t(MIB))

    def address(self, i: int) -> c_uint64:
        return c_uint64(self.weights.value + i * MIB)

    def contents(self, i: int) -> bytes:
        return (self.seed + i).to_bytes(8, "little") * (MIB // 8)

    def serve(self, scratch_mib: int) -> None:
        scratch, read = c_uint64(), ctypes.create_string_buffer(MIB)
        cuda("cuMemAllocAsync", byref(scratch), c_size_t(scratch_mib * MIB), None)
        for i in range(self.mib):
            cuda("cuMemcpyDtoH_v2", read, self.address(i), c_size_t(MIB))
            if read.raw != self.contents(i):
                raise CudaError(f"MiB {i} of the weights has changed")
        cuda("cuMemFreeAsync", scratch, None)
        cuda("cuCtxSynchronize")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("--weights", type=int, default=100, metavar="MIB")
    parser.add_argument("--scratch", type=int, default=200, metavar="MIB")
    arguments = parser.parse_args()

    awaited = [signal.SIGUSR1, signal.SIGTERM, signal.SIGINT]
    signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    try:
        start_cuda()
        model = Model(arguments.name, arguments.weights)
        while True:
            model.serve(arguments.scratch)
            print(f"{arguments.name}: served a request; the weights are intact")
            sys.stdout.flush()
            if signal.sigwait(awaited) != signal.SIGUSR1:
                return
    except CudaError as error:
        sys.exit(f"{arguments.name}: {error}")


if __name__ == "__main__":
    main()
