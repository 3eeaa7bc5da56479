"""What the samplers that give every item once have in common."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mpdata.datasets.samplers.base import EpochSampler, distributed_shard
from mpdata.errors import warn


class Batches(Sequence[Any]):
    """Batches of different sizes, as runs of one array. A list would take long to make."""

    def __init__(self, items: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> None:
        self._items, self._starts, self._sizes = items, starts, sizes

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, at: Any) -> Any:
        start = self._starts[at]
        return self._items[start : start + self._sizes[at]]


def as_array(values: Any) -> np.ndarray:
    """A sequence of values as an array. Anything else gives an array with no axis."""
    is_sequence = isinstance(values, list | tuple | range) or hasattr(values, "__array__")
    try:
        return np.asarray(values if is_sequence else None)
    except ValueError:  # Its members are sequences of different lengths.
        return np.asarray(None)


def rank_count(sampler: EpochSampler) -> int:
    return (sampler.shard or distributed_shard())[1]


def equal_shares(least: int, items: int, ranks: int) -> int:
    """The fewest batches, from ``least`` up, that all ranks can have equally many of."""
    count = -(-least // ranks) * ranks
    if count > items >= ranks:
        warn(
            f"{items:,} items cannot give {ranks} ranks equally many of these batches, so each "
            f"epoch leaves out {items % ranks} at random. Allow larger batches to avoid that.",
            stacklevel=2,
        )
    return min(count, items)
