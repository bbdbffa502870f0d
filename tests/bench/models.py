"""Four processes load one model: privately, and with each call that shares it.

It needs PyTorch, transformers and the package, and downloads the models. With no GPU:

    scripts/on-sim PYTHON tests/bench/models.py
"""

import argparse
import contextlib
import gc
import importlib
import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

import gpucache
import gpucache.torch
import torch
import transformers
from huggingface_hub import hf_hub_download
from report import Report
from safetensors.torch import load_file

MODELS = {
    "distilbert/distilgpt2": "GPT2LMHeadModel",
    "sentence-transformers/all-MiniLM-L6-v2": "BertModel",
    "google/flan-t5-small": "T5ForConditionalGeneration",
    "openai/whisper-tiny": "WhisperForConditionalGeneration",
}
PROCESSES, MIB = 4, 1 << 20
COLUMNS = (
    *("", "copy, MiB", "4 private", "4 shared"),
    *("private, ms", "first, ms", "second, ms", "ratio"),
)
Load = Callable[[], Any]


def bytes_in_use() -> int:
    torch.cuda.synchronize()
    free, total = torch.cuda.mem_get_info()
    return int(total - free)


def bytes_of(weights: Any) -> int:
    state = weights if isinstance(weights, dict) else weights.state_dict()
    return sum({each.data_ptr(): each.nbytes for each in state.values()}.values())


def names_of_buffers() -> set[tuple[str, str]]:
    return {(each.memory, each.name) for each in gpucache.list_buffers()}


def serve(connection: Connection, load: Load) -> None:
    torch.ones(1).cuda().cpu()  # The context is in neither the times nor the bytes.
    torch.cuda.empty_cache()
    weights, others = None, names_of_buffers()
    while request := connection.recv():
        if request == "load":
            start = time.perf_counter()
            weights = load()
            torch.cuda.synchronize()
            connection.send((1000 * (time.perf_counter() - start), bytes_of(weights)))
        elif request == "bytes":
            connection.send(bytes_in_use())
        else:
            for memory, name in names_of_buffers() - others:
                gpucache.remove_buffer(memory, name)
            connection.send(None)


@contextlib.contextmanager
def worker(load: Load) -> Iterator[Callable[[str], Any]]:
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    process = context.Process(target=serve, args=(theirs, load))
    process.start()
    theirs.close()

    def ask(request: str) -> Any:
        ours.send(request)
        return ours.recv()

    try:
        yield ask
    finally:
        process.kill()
        process.join()


def run(load: Load) -> tuple[float, float, int, float]:
    """Returns the first two times, the bytes of one copy, and the copies that the GPU holds."""
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(worker(load)) for _ in range(PROCESSES)]
        before = [ask("bytes") for ask in workers][-1]
        (first, copy), (second, _), *_ = [ask("load") for ask in workers]
        held = workers[0]("bytes") - before
        workers[0]("remove")
        return first, second, copy, held / copy


def calls_for(name: str, is_online: bool) -> dict[str, tuple[Load, Load]]:
    """For each call of ours, the private load and the shared one."""
    cls, file = getattr(transformers, MODELS[name]), ""
    for each in "config.json", "model.safetensors":
        file = hf_hub_download(name, each)
    cls.from_pretrained(name)  # for its other files, and the modules that it imports
    how = {"local_files_only": not is_online}
    return {
        "shared_safetensors": (
            lambda: {key: value.cuda() for key, value in load_file(file).items()},
            lambda: gpucache.torch.shared_safetensors(file, "cuda"),
        ),
        "shared_pretrained": (
            lambda: cls.from_pretrained(name, **how).cuda(),
            lambda: gpucache.torch.shared_pretrained(cls, name, "cuda", **how),
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rounds", type=int, default=3, help="the median is shown")
    parser.add_argument("--online", action="store_true", help="each load asks the hub")
    arguments = parser.parse_args()
    torch.set_num_threads(1)  # A forked process has none of its parent's threads.
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for module in "_pretrained", "_safetensors", "_sending":
        importlib.import_module(f"gpucache.torch.weights.{module}")
    calls = {name: calls_for(name, arguments.online) for name in MODELS}
    gc.freeze()

    report = Report()
    for call in "shared_safetensors", "shared_pretrained":
        table = report.table(call, f"{call}(), and the copies that 4 hold", COLUMNS)
        for name in MODELS:
            private, shared = calls[name][call]
            rounds = [run(private) + run(shared) for _ in range(arguments.rounds)]
            medians = map(statistics.median, zip(*rounds))
            alone, _, _, copies, first, second, copy, held = medians
            cells = copy / MIB, copies, held, alone, first, second, first / second
            table.add(name, dict(zip(COLUMNS[1:], cells)))
            report.at_most(f"copies of {name} under {call}()", held, 1.05)
            report.at_least("a load over an attach, likewise", first / second, 10)
    report.print_targets()


if __name__ == "__main__":
    main()
