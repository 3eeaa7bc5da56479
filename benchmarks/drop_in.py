"""What changing to mpdata's loader costs: the wait for a pass's first batch, and memory.

Run it as ``python -m benchmarks.drop_in``. Each side has a process of its own, so that torch's
side never meets mpdata's fork hooks. It needs fork.
"""

import collections
import functools
import sys
import time
from collections.abc import Callable

import psutil
import torch
from torch.utils import data

from benchmarks import apart, command
from benchmarks.report import Table, spread

WORKERS = {"num_workers": 2, "multiprocessing_context": "fork"}
WORK = {
    "dicts": ("First batch, {:,} annotation dicts", 1_000_000),
    "plain": ("First batch, {:,} plain datasets concatenated", 3000),
    "ours": ("First batch, where mpdata's side has {:,} `LazyFileDataset`s", 3000),
    "memory": ("Memory, well after one batch of {:,} MB", 400),
}


class Annotated(data.Dataset):
    """Annotations as COCO's are kept: many small dicts, grouped by image."""

    def __init__(self, count: int) -> None:
        self.by_image = collections.defaultdict(list)
        for n in range(count):
            self.by_image[n // 5].append({"id": n, "box": [n, 1.0, 2.0, 3.0], "area": n / 2})

    def __len__(self) -> int:
        return len(self.by_image)

    def __getitem__(self, index: int) -> int:
        return self.by_image[index][0]["id"]


def concatenated(count: int, base: type) -> data.Dataset:
    class Part(base):
        def __len__(self) -> int:
            return 4

        def __getitem__(self, index: int) -> int:
            return index

    return data.ConcatDataset([Part() for _ in range(count)])


class OneHuge(data.Dataset):
    def __init__(self, megabytes: int) -> None:
        self.megabytes = megabytes

    def __len__(self) -> int:
        return 500

    def __getitem__(self, index: int) -> torch.Tensor:
        return torch.ones(self.megabytes << 20 if index == 0 else 64 << 10, dtype=torch.uint8)


def first_batch_ms(loader: data.DataLoader) -> float:
    start = time.perf_counter()
    batches = iter(loader)
    next(batches)
    return 1000 * (time.perf_counter() - start)


def megabytes_at_the_end(loader: data.DataLoader) -> float:
    for number, _ in enumerate(loader):
        if number == len(loader) - 20:
            processes = [psutil.Process(), *psutil.Process().children()]
            size = sum(process.memory_full_info().pss for process in processes)
    return size / 2**20


def side(library: str, row: str, size: int) -> Callable[[], float]:
    cls, base = data.DataLoader, data.Dataset
    if library == "mpdata":
        import mpdata

        cls, base = mpdata.DataLoader, mpdata.LazyFileDataset if row == "ours" else base
    if row == "memory":
        return lambda: megabytes_at_the_end(cls(OneHuge(size), **WORKERS))
    dataset = Annotated(size) if row == "dicts" else concatenated(size, base)
    return functools.partial(first_batch_ms, cls(dataset, 16, **WORKERS))


def run(row: str, settings: command.Settings) -> list[Table]:
    size = 5 if settings.is_tiny else WORK[row][1]
    unit, passes = (" MB", 1) if row == "memory" else (" ms", 5)
    sides = {name: ["benchmarks.drop_in:side", name, row, size] for name in ("torch", "mpdata")}
    with apart.started(sides) as ask:
        figures = ask(passes * settings.repeats)
    line = [WORK[row][0].format(size), *(spread(each, unit) for each in figures.values())]
    return [Table("drop-in", ["Cost", "torch's loader", "mpdata's loader"], [line], is_shared=True)]


ROWS = {row: functools.partial(run, row) for row in WORK}

if __name__ == "__main__":
    sys.exit(command.main(__doc__, ROWS))
