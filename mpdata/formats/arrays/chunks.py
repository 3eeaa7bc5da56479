"""Decode each chunk of an array once, and say so when the order of reads defeats that."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from mpdata.errors import warn
from mpdata.storage.blocks import MOST_BYTES, BlockCache

CHUNKS = BlockCache(spare=256 << 20)
# Each time that it has decoded this many times the cache's size, a process compares that with what
# it has served, and warns if it decoded over MOST_WASTE times as much.
WINDOW, MOST_WASTE = 2, 8


def rows_in_a_chunk(data: Any) -> int:
    """For what an ``ArrayDecoder`` opens. It is 0 for an array that is not stored in chunks."""
    return (getattr(data, "chunks", None) or (0,))[0]


def keeping_chunks(data: Any, path: str, name: Hashable, keep: int) -> Any:
    """The array, with a cache in front of it if that helps.

    Args:
        keep: How many runs of rows a ``BlockSampler`` goes back and forth between, or 0.
    """
    if (rows := rows_in_a_chunk(data)) < 2 or data.dtype.hasobject:
        return data
    size = rows * math.prod(data.shape[1:]) * data.dtype.itemsize
    if keep and size * keep <= MOST_BYTES:
        return KeptChunks(data, path, name, keep)
    # HDF5 can read a single row of a chunk that has no filter.
    is_worth_it = size <= CHUNKS.spare and data.id.get_create_plist().get_nfilters()
    return KeptChunks(data, path, name, 0) if is_worth_it else data


class _Waste:
    decoded = served = 0  # In bytes, for all arrays.
    has_warned = False


_waste = _Waste()


class KeptChunks:
    """Slices as the array does. Whole rows come from a cache of all the rows of their chunks."""

    def __init__(self, data: Any, path: str, name: Hashable, keep: int) -> None:
        self._data, self._path, self._name, self._keep = data, path, (path, name), keep
        self.shape, self._step = data.shape, rows_in_a_chunk(data)

    def __getitem__(self, index: Any) -> Any:
        step = self._step
        if isinstance(index, int) and 0 <= index < self.shape[0]:
            values = self._run(index // step)[index % step].copy()
        elif isinstance(index, slice) and (rows := range(self.shape[0])[index]) and rows.step == 1:
            runs = range(rows[0] // step, rows[-1] // step + 1)
            cuts = (slice(max(0, rows.start - n * step), rows.stop - n * step) for n in runs)
            values = np.concatenate([self._run(n)[cut] for n, cut in zip(runs, cuts, strict=True)])
        else:
            return self._data[index]
        _waste.served += values.nbytes
        return values

    def _run(self, number: int) -> np.ndarray:
        def load() -> tuple[np.ndarray, int]:
            values = self._data[number * self._step : (number + 1) * self._step]
            self._count(values.nbytes)
            return values, values.nbytes

        return CHUNKS.get((self._name, number), lambda: self._keep, load)

    def _count(self, size: int) -> None:
        _waste.decoded += 0 if self._keep else size
        if _waste.decoded < WINDOW * CHUNKS.spare:
            return
        times = _waste.decoded // max(1, _waste.served)
        _waste.decoded = _waste.served = 0
        if times > MOST_WASTE and not _waste.has_warned:
            _waste.has_warned = True
            warn(
                f"Reading {self._path} in this order inflates {times:,} times as much data as it "
                f"serves, because the chunks do not fit in the cache of {CHUNKS.spare >> 20} MB. "
                "In place of shuffle=True, pass the loader "
                "batch_sampler=mpdata.BlockSampler(dataset, batch_size)."
            )
