"""The rows that read HDF5."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

import mpdata
from benchmarks import baselines, data, floors
from benchmarks.command import Settings
from benchmarks.compare import LOADER_OPTIONS, MODES, Passes, Row, Side, floor, loading

BATCH = 64


class ByHandle(mpdata.LazyFileDataset):
    """Looks the array up by name for each item, as the README does."""

    def __getitem__(self, index: int) -> baselines.Item:
        return {"x": torch.from_numpy(self.handle(0)["x"][index])}


def files(settings: Settings, name: str) -> tuple[Path, Side, Callable[[list[int], Any], Any]]:
    """The file that mpdata reads, the usual side, and the truth: the array that was written."""
    folder, written = settings.files(data.tables), torch.from_numpy(data.table_rows(settings.sizes))
    kept = loading(lambda: baselines.KeptHdf5(folder / f"{name}-for-h5py.h5"), BATCH)
    usual = Side("usual", "The usual dataset: a kept `h5py.Dataset`", kept)
    return folder / f"{name}.h5", usual, lambda indices, batch: {"x": written[indices]}


def hdf5(settings: Settings) -> Row:
    path, usual, truth = files(settings, "plain")
    make = functools.partial(mpdata.ArrayDataset, path)
    sides = [
        usual,
        Side("mpdata", "mpdata", loading(make, BATCH, mpdata.DataLoader), [*MODES], truth),
        Side("stock", "mpdata's dataset, torch's loader", loading(make, BATCH), ["none"], truth),
        floor("read the bytes", functools.partial(floors.row_bytes, path), BATCH),
    ]
    work, summaries = "1 KB rows of HDF5", ("summary", "headline")
    return Row("hdf5", work, sides, settings.sizes.rows, BATCH, summaries=summaries)


def first_epoch(loader: Callable[[list[int]], Any], truth: Any, order: list[int]) -> Side:
    """A whole epoch of a new dataset, which has inflated nothing yet."""

    def one_pass(order: list[int]) -> Iterator[Any]:
        batches = loader(order)
        with batches.dataset:
            yield from batches

    name = "mpdata, the first epoch"
    return Side("first-epoch", name, lambda mode: one_pass, ["none"], truth, order=order)


def gzip(settings: Settings) -> Row:
    path, usual, truth = files(settings, "gzip")
    start = loading(lambda: mpdata.ArrayDataset(path), BATCH, mpdata.DataLoader)
    sides = [usual, Side("mpdata", "mpdata", start, [*MODES], truth)]
    row = Row("gzip", "Rows of gzip HDF5, shuffled", sides, settings.sizes.rows, BATCH)
    epoch = row.order(row.length // BATCH)
    sides.append(first_epoch(lambda order: start("none")(order), truth, epoch))
    return row


def gzip_blocks(settings: Settings) -> Row:
    path, usual, truth = files(settings, "gzip")

    def loader(mode: str) -> Any:
        sampler = mpdata.BlockSampler(dataset := mpdata.ArrayDataset(path), BATCH)
        return mpdata.DataLoader(dataset, batch_sampler=sampler, **LOADER_OPTIONS[mode])

    def start(mode: str) -> Passes:
        kept = loader(mode)
        return lambda order: kept

    epoch = [index for batch in loader("none").batch_sampler for index in batch]
    sides = [
        usual,
        Side("mpdata", "mpdata", start, [*MODES], truth, order=epoch),
        first_epoch(lambda order: loader("none"), truth, epoch),
    ]
    work = "Rows of gzip HDF5, with `BlockSampler`"
    return Row("gzip-blocks", work, sides, settings.sizes.rows, BATCH)


def gzip_handle(settings: Settings) -> Row:
    path, usual, truth = files(settings, "gzip")
    start = loading(lambda: ByHandle([path]), BATCH, mpdata.DataLoader)
    sides = [usual, Side("mpdata", 'mpdata: `handle(i)["x"][j]`', start, [*MODES], truth)]
    work = "Rows of gzip HDF5 in order, through `handle`"
    return Row("gzip-handle", work, sides, settings.sizes.rows, BATCH, is_shuffled=False)
