"""What changing to mpdata's loader costs: the wait for a pass's first batch, and memory.

Run it as ``python benchmarks/drop_in.py``. Each side has a process of its own, so that torch's
side never meets mpdata's fork hooks. It needs fork and psutil.
"""

import argparse
import collections
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import torch
from torch.utils import data

ROOT = Path(__file__).resolve().parents[1]
MOST_RATIO, MOST_EXTRA_MS, MOST_EXTRA_MB = 1.2, 20, 100
WORKERS = {"num_workers": 2, "multiprocessing_context": "fork"}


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
    import psutil

    for number, _ in enumerate(loader):
        if number == len(loader) - 20:
            processes = [psutil.Process(), *psutil.Process().children()]
            size = sum(process.memory_full_info().pss for process in processes)
    return size / 2**20


def measure(side: str, row: str, size: int, passes: int) -> list[float]:
    cls, base = data.DataLoader, data.Dataset
    if side == "mpdata":
        import mpdata

        cls, base = mpdata.DataLoader, mpdata.LazyFileDataset if row == "ours" else base
    if row == "memory":
        return [megabytes_at_the_end(cls(OneHuge(size), **WORKERS))]
    dataset = Annotated(size) if row == "dicts" else concatenated(size, base)
    loader = cls(dataset, 16, **WORKERS)
    return [first_batch_ms(loader) for _ in range(passes)]


ROWS = {
    "dicts": ("First batch, {:,} annotation dicts", 1_000_000),
    "plain": ("First batch, {:,} plain datasets concatenated", 3000),
    "ours": ("The same, where mpdata's side has {:,} `LazyFileDataset`s", 3000),
    "memory": ("Memory, well after one batch of {:,} MB", 400),
}


def in_a_process(*arguments: object) -> list[float]:
    command = [sys.executable, __file__, "--side", json.dumps(arguments)]
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    return json.loads(subprocess.check_output(command, env=environment))


def table_row(row: str, size: int, figures: dict[str, list[float]]) -> str:
    stock, ours = median(figures["torch"]), median(figures["mpdata"])
    if row == "memory":
        unit, is_met = "MB", ours <= stock + MOST_EXTRA_MB
    else:
        unit, is_met = "ms", ours <= max(MOST_RATIO * stock, stock + MOST_EXTRA_MS)
    cells = [f"{stock:,.0f} {unit}", f"{ours:,.0f} {unit}", "met" if is_met else "missed"]
    return f"| {ROWS[row][0].format(size)} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=ROWS)
    parser.add_argument("--repeats", type=int, default=2, help="processes for each side")
    parser.add_argument("--passes", type=int, default=9, help="passes in each process")
    parser.add_argument("--side", type=json.loads, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.side:
        return print(measure(*args.side))
    print("| Work | torch | mpdata | Target |\n|---|---|---|---|")
    for row in args.only or ROWS:
        size, figures = ROWS[row][1], {"torch": [], "mpdata": []}
        for repeat in range(args.repeats):
            for side in sorted(figures, reverse=bool(repeat % 2)):
                figures[side] += in_a_process(side, row, size, args.passes)
        print(table_row(row, size, figures), flush=True)


if __name__ == "__main__":
    main()
