"""The seam for reading a whole batch at once, with no dict, tensor or copy for each item.

A built-in dataset implements ``_mpdata_batch_draws`` and ``_mpdata_read_batch``. The loader uses
them only where none of the user's code would see the single items.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike


class OneByOne(Exception):
    """This batch must be read item by item, which also gives the right error if it has one."""


class Batch(NamedTuple):
    """What the loader asks a dataset for."""

    indices: np.ndarray  # int64, and all in range.
    bits: Mapping[str, np.ndarray]  # By purpose, each item's ``_mpdata_random`` as uint64.
    # Makes an array that will be in the batch. In a worker, the parent shares its memory.
    empty: Callable[[Sequence[int], DTypeLike], np.ndarray]
    pads: bool  # Whether items may differ in their last axis.


class Ragged(NamedTuple):
    """Stacked arrays whose last axis is filled up to each item's length. The loader pads them."""

    values: np.ndarray
    lengths: np.ndarray


# For each key of an item: the items' values stacked, or in a list that is still to be collated.
Columns: TypeAlias = "dict[str, np.ndarray | Ragged | list | Columns]"
