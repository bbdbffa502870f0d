"""Two processes with distilgpt2 take turns on a GPU where their working memory fits only once.

Neither calls empty_cache(). With PyTorch's own allocator the second runs out of memory; with
gpucache both go on, and every byte that they read back is checked. scripts/torch-demo runs this on
a simulated GPU. On a real one it needs gpucache-client, torch and transformers, and takes most of
the free memory.
"""

import multiprocessing
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import Any

import gpucache.torch
import torch
from transformers import GPT2LMHeadModel, logging

MODEL = "distilbert/distilgpt2"
NAMES = ("A", "B")
ROUNDS = 2
MIB = 1 << 20
BLOCK_BYTES = 16 * MIB
WORKING_SHARE = 0.7  # of what the two models leave free


class Job:
    def __init__(self) -> None:
        self.model = GPT2LMHeadModel.from_pretrained(MODEL).eval().requires_grad_(False)
        self.weights = [each.clone() for each in self.model.parameters()]
        self.model.to("cuda")
        self.noise = torch.empty(BLOCK_BYTES // 8, dtype=torch.int64).random_()

    def contents(self, turn: int, block: int) -> Any:
        """No two blocks are alike, in this turn or any other."""
        return self.noise ^ (turn << 32 | block)

    def take_turn(self, turn: int, block_count: int) -> tuple[int, int]:
        """Returns the bytes read back, and the wrong ones among them."""
        blocks = [self.contents(turn, n).to("cuda") for n in range(block_count)]
        # The simulator launches its kernels but does no arithmetic, so the logits are not read.
        self.model(torch.arange(32).view(1, -1).to("cuda"))
        wrong = sum(
            wrong_bytes(block, self.contents(turn, n)) for n, block in enumerate(blocks)
        )
        wrong += sum(map(wrong_bytes, self.model.parameters(), self.weights))
        return sum(each.nbytes for each in blocks + self.weights), wrong


def wrong_bytes(on_gpu: Any, right: Any) -> int:
    differs = on_gpu.cpu().view(torch.uint8) != right.view(torch.uint8)
    return int(differs.count_nonzero())


def serve(connection: Connection, with_gpucache: bool) -> None:
    if with_gpucache:
        gpucache.torch.install()  # all that a program has to add
    job = Job()
    connection.send(torch.cuda.mem_get_info()[0])
    while request := connection.recv():
        try:
            connection.send(job.take_turn(*request))
        except torch.OutOfMemoryError:
            connection.send(None)


@contextmanager
def started(with_gpucache: bool) -> Iterator[tuple[Connection, int]]:
    """Gives a job that has loaded its model, and the bytes that were then free."""
    context = multiprocessing.get_context("fork")  # this process never uses the GPU
    ours, theirs = context.Pipe()
    process = context.Process(target=serve, args=(theirs, with_gpucache), daemon=True)
    process.start()
    theirs.close()
    yield ours, ours.recv()
    ours.send(None)
    process.join()
    if process.exitcode:
        sys.exit(f"A job ended with status {process.exitcode}.")


def take_turns(with_gpucache: bool, block_count: int = 0) -> tuple[bool, int]:
    """Returns whether all turns fitted, and their blocks: if not given, by what is free."""
    print("With gpucache:" if with_gpucache else "With PyTorch's own allocator:")
    with started(with_gpucache) as (first, _), started(with_gpucache) as (second, free):
        block_count = block_count or int(WORKING_SHARE * free / BLOCK_BYTES)
        print(
            f"  Both models are loaded, and {free // MIB} MiB are free. "
            f"A turn needs {block_count * BLOCK_BYTES // MIB} MiB."
        )
        for turn, (name, job) in enumerate([*zip(NAMES, (first, second))] * ROUNDS):
            job.send((turn, block_count))
            if (outcome := job.recv()) is None:
                print(f"  {name}: out of memory")
                return False, block_count
            read, wrong = outcome
            print(f"  {name}: read back {read // MIB} MiB, {wrong} bytes wrong")
            if wrong:
                sys.exit("The GPU's memory did not keep what was written to it.")
    return True, block_count


def main() -> None:
    logging.disable_progress_bar()
    logging.set_verbosity_error()
    torch.set_num_threads(1)
    has_fitted, block_count = take_turns(with_gpucache=False)
    if has_fitted:
        sys.exit("The jobs fitted without gpucache, so this shows nothing.")
    if not take_turns(with_gpucache=True, block_count=block_count)[0]:
        sys.exit("The jobs did not fit with gpucache either.")
    print("Only with gpucache did the two jobs fit, and every byte was right.")


if __name__ == "__main__":
    main()
