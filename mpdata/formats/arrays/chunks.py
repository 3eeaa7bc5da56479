"""Decode each chunk of an array once, when its rows are read block by block."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from mpdata.storage.blocks import MOST_BYTES, BlockCache

CHUNKS = BlockCache(spare=8 << 20)


def rows_in_a_chunk(data: Any) -> int:
    """For what an ``ArrayDecoder`` opens. It is 0 for an array that is not stored in chunks."""
    return (getattr(data, "chunks", None) or (0,))[0]


def keeping_chunks(data: Any, name: Hashable, keep: int) -> Any:
    """The array, with a cache in front of it if that helps and ``keep`` runs of rows fit in it."""
    if (rows := rows_in_a_chunk(data)) < 2 or data.dtype.hasobject:
        return data
    size = rows * math.prod(data.shape[1:]) * data.dtype.itemsize
    return KeptChunks(data, name, keep) if size * keep <= MOST_BYTES else data


class KeptChunks:
    """Slices as the array does. Whole rows come from a cache of all the rows of their chunks."""

    def __init__(self, data: Any, name: Hashable, keep: int) -> None:
        self._data, self._name, self._keep = data, name, keep
        self.shape, self._step = data.shape, rows_in_a_chunk(data)

    def __getitem__(self, index: Any) -> Any:
        step = self._step
        if isinstance(index, int) and 0 <= index < self.shape[0]:
            return self._run(index // step)[index % step].copy()
        if isinstance(index, slice) and (rows := range(self.shape[0])[index]) and rows.step == 1:
            runs = range(rows[0] // step, rows[-1] // step + 1)
            cuts = (slice(max(0, rows.start - n * step), rows.stop - n * step) for n in runs)
            return np.concatenate([self._run(n)[cut] for n, cut in zip(runs, cuts, strict=True)])
        return self._data[index]

    def _run(self, number: int) -> np.ndarray:
        def load() -> tuple[np.ndarray, int]:
            values = self._data[number * self._step : (number + 1) * self._step]
            return values, values.nbytes

        return CHUNKS.get((self._name, number), lambda: self._keep, load)
