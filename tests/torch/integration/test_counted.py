"""PyTorch on its own allocator: alone, counted, cached, and put to sleep between its calls."""

import json
import os
import subprocess
import sys
import traceback

MIB = 1 << 20
LIMIT = 256 * MIB
ALLOCATORS = "expandable_segments:False", "expandable_segments:True"


def live_bytes():
    stats = json.loads(subprocess.check_output(["gpucachectl", "stats", "--json"]))
    return sum(
        c["live"] + c["asleep"] for c in stats["clients"] if c["pid"] == os.getpid()
    )


def work(torch):
    """Returns the results, and what shows of the limit."""
    sums = []
    for size in (3, 40, 1, 90, 40):
        with torch.cuda.stream(torch.cuda.Stream()):
            tensor = torch.full((size * MIB,), size, dtype=torch.uint8, device="cuda")
            sums.append(int(tensor[-MIB:].clone().cpu().sum()))
        del tensor
        torch.cuda.empty_cache()

    kept = torch.zeros(100 * MIB, dtype=torch.uint8, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        copy = kept[:MIB].clone()
    kept[:MIB].fill_(5)
    graph.replay()
    sums.append(int(copy.cpu().sum()))

    results = {"sums": sums, "reserved": torch.cuda.memory_reserved()}
    results["is_expandable"] = torch.cuda.memory_snapshot()[0]["is_expandable"]
    sizes = {
        "live": live_bytes(),
        "total": torch.cuda.mem_get_info()[1],
        "property": torch.cuda.get_device_properties(0).total_memory,
        "is_refused": False,
    }
    try:
        torch.empty(200 * MIB, dtype=torch.uint8, device="cuda")
    except torch.OutOfMemoryError:
        sizes["is_refused"] = True
    del kept
    torch.empty(200 * MIB, dtype=torch.uint8, device="cuda")
    torch.cuda.synchronize()
    return results, sizes


def main():
    """One import serves each allocator, in a child of its own."""
    import torch

    for allocator in ALLOCATORS:
        if os.fork() == 0:
            try:
                os.environ["PYTORCH_CUDA_ALLOC_CONF"] = allocator
                torch._C._accelerator_setAllocatorSettings(allocator)
                print(json.dumps(work(torch)), flush=True)
            except Exception:  # noqa: BLE001
                traceback.print_exc()
            os._exit(0)
        os.wait()
    os._exit(0)


def test_the_same_results_alone_counted_and_cached_and_within_a_limit():
    run = "gpucachectl", "run", f"--limit={LIMIT}"
    tortured = "env", "GPUCACHE_TORTURE=23", *run, "--swap"
    processes = [
        subprocess.Popen([*prefix, sys.executable, __file__], stdout=subprocess.PIPE)
        for prefix in ((), run, (*run, "--preload"), tortured)
    ]
    alone, *served = (list(map(json.loads, each.stdout)) for each in processes)
    assert [each.wait() for each in processes] == [0, 0, 0, 0]
    assert [results["is_expandable"] for results, _ in alone] == [False, True]
    assert not any(sizes["is_refused"] or sizes["live"] for _, sizes in alone)
    for outputs in served:
        for (results, sizes), (expected, _) in zip(outputs, alone, strict=True):
            assert results == expected
            assert sizes == {
                "live": results["reserved"],
                "total": LIMIT,
                "property": LIMIT,
                "is_refused": True,
            }


if __name__ == "__main__":
    main()
