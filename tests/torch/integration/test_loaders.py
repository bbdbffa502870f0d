"""Data loaders fork workers from a process that uses the GPU, and pin batches on a thread."""

import pytest
import torch
from harness import compared
from support import MIB, MINE, delay, filled, keep_filled, values
from torch.utils.data import DataLoader

BATCHES = 8


class Numbered(torch.utils.data.Dataset):
    def __len__(self):
        return 2 * BATCHES

    def __getitem__(self, index):
        return torch.full((MIB,), index // 2, dtype=torch.uint8)


@pytest.mark.parametrize("persistent", [False, True])
@compared(options="idle_ms=20")
def test_workers_and_pinned_batches_feed_a_side_stream(persistent):
    weights, side, seen = filled(MIB, MINE), torch.cuda.Stream(), []
    loader = DataLoader(
        Numbered(), 2, num_workers=2, pin_memory=True, persistent_workers=persistent
    )
    for _ in range(2):
        for batch in loader:
            assert batch.is_pinned()
            with torch.cuda.stream(side):
                on_gpu = batch.to("cuda", non_blocking=True)
            torch.cuda.current_stream().wait_stream(side)
            on_gpu.record_stream(torch.cuda.current_stream())
            delay(30)
            seen.append(on_gpu.clone())
    assert [values(each) for each in seen] == [[n] for n in range(BATCHES)] * 2
    assert values(weights) == [MINE]


class DropsATensor(Numbered):
    def __init__(self):
        self.tensor = filled(32 * MIB, MINE)

    def __getitem__(self, index):
        self.tensor = None
        return super().__getitem__(index)


@compared()
def test_a_worker_that_drops_an_inherited_tensor_frees_nothing(neighbour):
    dataset = DropsATensor()
    torch.cuda.synchronize()
    assert len(list(DataLoader(dataset, 2, num_workers=2))) == BATCHES
    neighbour.call(keep_filled, 3, 32 * MIB)
    keep_filled(3, 32 * MIB)
    assert values(dataset.tensor) == [MINE]
