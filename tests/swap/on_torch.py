"""The tenant of tenant.h on PyTorch, whose requests replay a graph."""

import ctypes
import sys
import zlib

import torch

MIB = 1 << 20
SLICE = 4096


class Tenant:
    def __init__(self, mib: int) -> None:
        """The small blocks and the graph's pool take 2 MiB each."""
        self.weights = torch.empty(
            (mib - 4) * MIB // 4, dtype=torch.int32, device="cuda"
        )
        for number, part in enumerate(self.weights.split(MIB // 4)):
            part.fill_(number * 7919 + 1)
        self.state = torch.zeros(MIB // 4, dtype=torch.int32, device="cuda")
        self.given = torch.zeros(SLICE, dtype=torch.int32, device="cuda")
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.result = self.given.clone()
        self.graph.replay()
        torch.cuda.synchronize()

    def serve(self, number: int) -> None:
        slices, places = self.weights.view(-1, SLICE), self.state.view(-1, SLICE)
        places[number % len(places)].copy_(self.result)
        self.given.copy_(slices[number * 7919 % len(slices)])
        self.given[:16].fill_(number)
        self.graph.replay()
        torch.cuda.synchronize()

    def sum(self) -> int:
        total = 0
        for tensor in (self.weights, self.state, self.given, self.result):
            for part in tensor.split(16 * MIB):
                host = part.cpu()
                total = zlib.crc32(
                    ctypes.string_at(host.data_ptr(), host.nbytes), total
                )
        return total


def main() -> None:
    for line in sys.stdin:
        step, argument = line.split()
        answer = 0
        if step == "start":
            torch.cuda.init()
        elif step == "load":
            tenant = Tenant(int(argument))
        elif step == "serve":
            tenant.serve(int(argument))
        else:
            answer = tenant.sum()
        print(answer, flush=True)


if __name__ == "__main__":
    main()
