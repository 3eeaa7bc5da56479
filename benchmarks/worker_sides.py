"""The sides that measure how workers start and what memory they hold. See ``apart``.

Only the sides that use mpdata import it.
"""

import gc
import os
import time
import zlib
from collections.abc import Sequence
from typing import Any

import psutil
import torch
from torch.utils.data import DataLoader, TensorDataset

WORKERS = 2


class SecondEpoch:
    """The wait for the first batch of a loader's second epoch."""

    def __init__(self, library: str) -> None:
        self.loader_class = DataLoader
        if library == "mpdata":
            import mpdata

            self.loader_class = mpdata.DataLoader

    def __call__(self, method: str) -> dict[str, Any]:
        dataset = TensorDataset(torch.arange(64.0 * 256).view(64, 256))
        loader = self.loader_class(
            dataset, 16, num_workers=WORKERS, multiprocessing_context=method, timeout=120
        )
        list(loader)
        start = time.perf_counter()
        epoch = iter(loader)
        first = next(epoch)
        seconds = time.perf_counter() - start
        output = [zlib.crc32(x.numpy().tobytes()) for (x,) in (first, *epoch)]
        return {"seconds": seconds, "output": output}


class Reader(torch.utils.data.Dataset):
    """Item ``n`` reads the first ``n`` records, and gives the worker's pid and a checksum."""

    def __init__(self, records: Sequence[tuple[str, int, int]]) -> None:
        self.records = records

    def __getitem__(self, count: int) -> tuple[int, int]:
        checksum = 0
        for index in range(count):
            path, pid, camid = self.records[index]
            checksum = zlib.crc32(path.encode(), checksum + 8 * pid + camid)
        return os.getpid(), checksum


class Memory:
    """The start time of workers, and their private memory once each has read every record."""

    def __init__(self, library: str, count: int) -> None:
        rows = (
            (f"/datasets/people/train/{i // 20:06}_c{i % 6}_{i:08}.jpg", i // 20, i % 6)
            for i in range(count)
        )
        if library == "mpdata":
            import mpdata

            self.dataset = Reader(mpdata.Records(rows))
        else:
            self.dataset = Reader(list(rows))

    def __call__(self, method: str) -> dict[str, Any]:
        # Otherwise a full collection may be due in the workers, and touch every inherited page.
        gc.collect()
        counts = [1] * WORKERS  # torch deals these out, one to each worker
        loader = DataLoader(
            self.dataset,
            batch_size=None,
            sampler=counts,
            num_workers=WORKERS,
            multiprocessing_context=method,
            persistent_workers=True,
            timeout=120,
        )
        start = time.perf_counter()
        list(loader)
        seconds = time.perf_counter() - start
        counts[:] = [len(self.dataset.records)] * WORKERS
        pids, checksums = zip(*loader, strict=True)
        private = max(psutil.Process(pid).memory_full_info().uss for pid in pids)
        return {"seconds": seconds, "bytes": private, "output": checksums}
