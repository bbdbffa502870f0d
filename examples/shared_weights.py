"""Four processes run distilgpt2 from one copy of its weights, and go on when the loader is killed.

It needs gpucache-client, torch and transformers, but no GPU. Four processes with private copies
run first, for comparison.
"""

import multiprocessing
import os
import time
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import gpucache.torch
import numpy as np
import torch
from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel, logging

MODEL = "distilbert/distilgpt2"
PROCESSES = 4


def load() -> Any:
    """With the buffers that a state_dict leaves out, which would stay on the meta device."""
    model = GPT2LMHeadModel.from_pretrained(MODEL)
    return model.state_dict() | dict(model.named_buffers(remove_duplicate=False))


def assign(model: Any, state: Any) -> None:
    parameters: dict[Any, Any] = {}  # Tied keys have one tensor, and get one Parameter.
    for key, tensor in state.items():
        path, _, attribute = key.rpartition(".")
        module = model.get_submodule(path)
        if isinstance(old := getattr(module, attribute), torch.nn.Parameter):
            new = torch.nn.Parameter(tensor, old.requires_grad)
            tensor = parameters.setdefault(tensor, new)
        setattr(module, attribute, tensor)


def load_a_private_copy() -> Any:
    """from_pretrained() may leave the tensors in the file's mapping, which Linux shares."""
    copies: dict[int, Any] = {}
    return {
        key: copies.setdefault(tensor.data_ptr(), tensor.clone())
        for key, tensor in load().items()
    }


def serve(connection: Connection, name: str | None) -> None:
    torch.set_num_threads(1)
    logging.disable_progress_bar()
    with torch.device("meta"):  # so that the model has no weights of its own
        model = GPT2LMHeadModel(GPT2Config.from_pretrained(MODEL)).eval()
    connection.recv()

    wall, cpu = time.perf_counter(), time.process_time()
    if name:
        state = gpucache.torch.shared_state_dict(name, load)
    else:
        state = load_a_private_copy()
    assign(model, state)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    connection.send(
        f"ready after {1000 * wall:.0f} ms, {1000 * cpu:.0f} ms of it on the CPU"
    )

    while True:
        with torch.no_grad():
            tokens = torch.from_numpy(connection.recv())
            connection.send(model(tokens).logits.numpy())


@dataclass
class Worker:
    process: Any
    connection: Connection

    def ask(self, question: object) -> Any:
        self.connection.send(question)
        return self.connection.recv()

    def memory_mib(self) -> float:
        """The proportional set size, in which a shared page counts once over all its users."""
        report = Path(f"/proc/{self.process.pid}/smaps_rollup").read_text()
        return int(report.split("\nPss:")[1].split()[0]) / 1024

    def kill(self) -> None:
        self.process.kill()
        self.process.join()


def start_worker(name: str | None) -> Worker:
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    process = context.Process(target=serve, args=(theirs, name), daemon=True)
    process.start()
    return Worker(process, ours)


def run(title: str, name: str | None, tokens: Any) -> tuple[list[Worker], list[Any]]:
    workers = [start_worker(name) for _ in range(PROCESSES)]
    for number, worker in enumerate(workers, 1):
        print(f"{title}, process {number}: {worker.ask('begin')}", flush=True)
    logits = [worker.ask(tokens) for worker in workers]
    total = sum(worker.memory_mib() for worker in workers)
    print(f"{title}: {total:.0f} MiB in all")
    return workers, logits


def require_equal(answers: list[Any], expected: Any) -> None:
    if not all(np.array_equal(answer, expected) for answer in answers):
        raise SystemExit("The logits differ.")
    print(f"{len(answers)} processes give the logits of a private copy.")


def main() -> None:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokens = np.array([tokenizer.encode("One copy of the weights is enough for")])
    workers, (expected, *_) = run("Private copies", None, tokens)
    for worker in workers:
        worker.kill()

    name = f"distilgpt2-example-{os.getpid()}"
    (loader, *others), logits = run("One shared copy", name, tokens)
    try:
        require_equal(logits, expected)
        loader.kill()
        print("The loader is killed.")
        require_equal([worker.ask(tokens) for worker in others], expected)
    finally:
        gpucache.remove_buffer("host", name)


if __name__ == "__main__":
    main()
