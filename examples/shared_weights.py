"""Four processes run distilgpt2 from one copy of its weights, and go on when the loader is killed.

    python shared_weights.py [DEVICE]

It needs gpucache-client[models], but no GPU: the default device is "cpu".
"""

import multiprocessing
import sys
import time
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import gpucache
import gpucache.torch
import torch
from transformers import AutoTokenizer, GPT2LMHeadModel

MODEL = "distilbert/distilgpt2"
PROCESSES = 4


def serve(connection: Connection, device: str, is_shared: bool) -> None:
    torch.set_num_threads(1)
    start = time.perf_counter()
    if is_shared:
        model = gpucache.torch.shared_pretrained(GPT2LMHeadModel, MODEL, device)
    else:
        model = GPT2LMHeadModel.from_pretrained(MODEL).to(device)
    connection.send(time.perf_counter() - start)

    while True:
        tokens = torch.tensor([connection.recv()], device=device)
        with torch.no_grad():
            connection.send(model(tokens).logits[0, -1].tolist())


@dataclass
class Worker:
    process: Any
    connection: Connection

    def logits(self, tokens: list[int]) -> Any:
        self.connection.send(tokens)
        return self.connection.recv()

    def kill(self) -> None:
        self.process.kill()
        self.process.join()


def start(title: str, device: str, is_shared: bool) -> Worker:
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    arguments = theirs, device, is_shared
    process = context.Process(target=serve, args=arguments, daemon=True)
    process.start()
    theirs.close()
    print(f"{title} is ready after {ours.recv():.2f} s.", flush=True)
    return Worker(process, ours)


def require_equal(workers: list[Worker], tokens: list[int], expected: Any) -> None:
    if any(worker.logits(tokens) != expected for worker in workers):
        raise SystemExit("The logits differ.")
    print(f"{len(workers)} processes give the logits of a private copy.")


def main(device: str = "cpu") -> None:
    tokens = AutoTokenizer.from_pretrained(MODEL).encode("One copy is enough for")
    private = start("A private copy", device, is_shared=False)
    expected = private.logits(tokens)
    private.kill()

    workers = [start(f"Process {n + 1}", device, True) for n in range(PROCESSES)]
    require_equal(workers, tokens, expected)
    for each in gpucache.list_buffers():
        if each.name.startswith(MODEL) and each.users:
            print(
                f"{each.users} processes share {each.size >> 20} MiB of {each.memory}."
            )
    workers.pop(0).kill()
    print("The first is killed.")
    require_equal(workers, tokens, expected)


if __name__ == "__main__":
    main(*sys.argv[1:2])
