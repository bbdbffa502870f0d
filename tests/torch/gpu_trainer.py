"""A training job of gpu_check.py, whose requests are the names of its methods."""

import time

import gpucache.torch
import torch

WIDTH = 1024
LARGE_ROWS = 1 << 17  # each activation has 512 MiB


class Trainer:
    def reset(self, seed):
        torch.manual_seed(int(seed))
        layers = [(torch.nn.Linear(WIDTH, WIDTH), torch.nn.GELU()) for _ in range(6)]
        self.model = torch.nn.Sequential(*sum(layers, ())).cuda()
        self.optimizer = torch.optim.AdamW(self.model.parameters())
        self.step(64).item()  # the libraries and kernels take their own memory now

    def step(self, rows):
        self.optimizer.zero_grad()
        data = torch.randn(rows, WIDTH, device="cuda")
        loss = (self.model(data) - data).square().mean()
        loss.backward()
        self.optimizer.step()
        return loss.detach()

    def turn(self):
        try:
            return [self.step(LARGE_ROWS).item() for _ in range(2)]
        except torch.OutOfMemoryError as error:
            return str(error)

    def peak_reserved(self):
        return torch.cuda.max_memory_reserved()

    def empty_cache(self):
        torch.cuda.empty_cache()

    def leave_free(self, size):
        ballast = torch.cuda.mem_get_info()[0] - int(size)
        self.ballast = torch.empty(ballast, dtype=torch.uint8, device="cuda")

    def time_step(self):
        return self.seconds_each(50, lambda: self.step(256))

    def time_empty(self):
        device = torch.device("cuda", 0)
        return self.seconds_each(20000, lambda: torch.empty(1024, device=device))

    @staticmethod
    def seconds_each(count, function):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(count):
            function()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / count


def start(ours):
    if ours:
        gpucache.torch.install()
    trainer = Trainer()
    return lambda name, *arguments: getattr(trainer, name)(*arguments)
