"""A shuffle that reads each block of the stored data about once.

A loader deals batches to its workers in turn, and each worker decodes for itself. If all batches
drew on the same blocks, every worker would decode every block. So the batches come in turn from
several lanes that share no blocks, and a lane's batches all go to one worker of one rank whenever
the number of workers divides the number of lanes. The order does not depend on the workers.
"""

import functools
import itertools
import math
import threading
from typing import Any

import numpy as np
from torch.utils.data import get_worker_info

from mpdata.datasets.builtin import BuiltinDataset
from mpdata.datasets.samplers.base import EpochSampler
from mpdata.datasets.samplers.batches import Batches, as_array, equal_shares, rank_count
from mpdata.datasets.wrappers import per_item
from mpdata.errors import ArgumentError, whole_number

BLOCKS_IN_A_LANE, MOST_LANES = 8, 8


class BlockSampler(EpochSampler):
    """A batch sampler that shuffles data stored in blocks, and reads each block about once.

    A block is a Parquet row group, an HDF5 chunk or a shard. A full shuffle decodes a whole block
    for every item. This sampler shuffles the blocks instead, and mixes the items of a few at a
    time. Each item comes once in an epoch, so the last batch may be smaller. In distributed
    training, all ranks get the same number of batches, from different blocks.

    The order depends only on the seed and the epoch. ``mpdata.DataLoader`` advances the epoch for
    you. With any other loader, call ``set_epoch`` before each pass.

    Args:
        dataset: A built-in dataset, or a ``Subset`` or ``ConcatDataset`` of those. For any other
            dataset, pass a sequence that gives each item's block as a number or a name.
        batch_size: The number of items in a batch, on each rank.
        blocks: How many blocks each rank reads from at a time. More blocks mix better and take
            more memory. They are split into up to 8 groups of at least 8, and each batch mixes one
            group, so ``8 * num_workers`` gives each worker a group of its own.
        seed: The seed of the shuffle. Pass the same one on every rank.
        shard: ``(rank, ranks)``, to choose this process's share of the batches yourself. By
            default, the sampler follows ``torch.distributed``.

    Attributes:
        epoch: The current epoch, which starts at 0.

    Raises:
        ArgumentError: The dataset is empty, its blocks cannot be found, or a number is invalid.

    Example:
        >>> for part in range(4):
        ...     np.savez_compressed(f"part{part}.npz", x=np.arange(10))
        >>> dataset = mpdata.ArrayDataset("part*.npz")
        >>> sampler = mpdata.BlockSampler(dataset, batch_size=16)
        >>> loader = mpdata.DataLoader(dataset, batch_sampler=sampler)
        >>> [len(batch["x"]) for batch in loader]
        [16, 16, 8]
    """

    _too_few = "only {} items."

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        *,
        blocks: int = 16,
        seed: int = 0,
        shard: tuple[int, int] | None = None,
    ) -> None:
        self.batch_size = whole_number("batch_size", batch_size)
        self.blocks = whole_number("blocks", blocks)
        super().__init__(seed, shard)
        parts: dict[int, Any] = {}

        def blocks_of(part: Any) -> np.ndarray:  # Each part numbers its own blocks from 0.
            parts[id(part)] = part
            return _blocks_of(part) + (list(parts).index(id(part)) << 40)

        owners = per_item(dataset, blocks_of)
        if not len(owners):
            raise ArgumentError("dataset is empty.")
        self._items = np.argsort(owners, kind="stable")
        _, self._starts, self._sizes = np.unique(
            owners[self._items], return_index=True, return_counts=True
        )
        lanes = min(max(1, self.blocks // BLOCKS_IN_A_LANE), MOST_LANES)
        self._lanes = lanes if len(self._sizes) > self.blocks else 1  # Few are mixed all at once.
        self._width = min(self.blocks // self._lanes, 2**31 - 1)  # numpy's ints must hold it.
        for part in parts.values():
            if isinstance(part, BuiltinDataset):
                part._mpdata_keep_blocks(functools.partial(_kept, self._lanes, self._width))

    def _count_batches(self) -> int:
        items = len(self._items)
        return equal_shares(-(-items // self.batch_size), items, rank_count(self))

    def _make_batches(self, rng: np.random.Generator) -> Batches:
        lanes, sizes = self._lanes * rank_count(self), self._batch_sizes()
        # Lay the shuffled blocks end to end, and give each lane one stretch of that.
        order = rng.permutation(len(self._sizes))
        counts = self._sizes[order]
        owners = np.repeat(np.arange(len(order)), counts)
        shifts = self._starts[order] - (np.cumsum(counts) - counts)
        items = self._items[np.arange(len(owners)) + shifts[owners]]
        starts, begin = np.empty_like(sizes), 0
        for lane in range(min(lanes, len(sizes))):
            own = sizes[lane::lanes]
            starts[lane::lanes], end = begin + np.cumsum(own) - own, begin + own.sum()
            if end < len(owners):  # The next lane takes a random part of a block that both have.
                first, last = np.searchsorted(owners, [owners[end], owners[end] + 1])
                rng.shuffle(items[max(first, begin) : last])
            _mix(items[begin:end], owners[begin:end], self._width, rng)
            begin = end
        return Batches(items, starts, sizes)

    def _batch_sizes(self) -> np.ndarray:
        """All are full, except that the last few share out what is left."""
        count, items = self._count_batches(), len(self._items)
        short = min(rank_count(self), count)
        while (left := items - (count - short) * self.batch_size) < short:
            short += 1
        rest = left // short + (np.arange(short) < left % short)
        return np.concatenate([np.full(count - short, self.batch_size), rest])


def _kept(lanes: int, width: int) -> int:
    """The blocks that this process must keep. Pickled datasets name this function."""
    worker = get_worker_info()
    if worker and threading.current_thread() is threading.main_thread():  # Threads share a cache.
        lanes //= math.gcd(lanes, worker.num_workers)
    # When a lane moves on, the blocks that it leaves were used later than those of other lanes.
    return (2 * lanes - 1) * width


def _mix(items: np.ndarray, owners: np.ndarray, width: int, rng: np.random.Generator) -> None:
    """Shuffle each run of up to ``width`` blocks in place. The runs are about equally long."""
    count = owners[-1] - owners[0] + 1
    runs = -(-count // width)
    edges = np.searchsorted(owners, owners[0] + np.arange(runs + 1) * count // runs)
    for start, stop in itertools.pairwise(edges.tolist()):
        rng.shuffle(items[start:stop])


def _blocks_of(dataset: Any) -> np.ndarray:
    """A number for each item's block, found without reading the item."""
    kind = type(dataset).__name__
    if isinstance(dataset, BuiltinDataset):
        blocks = dataset._mpdata_item_blocks()
        if len(blocks) != len(dataset):
            raise ArgumentError(
                f"This {kind} has {len(dataset):,} items, but its base class has {len(blocks):,}. "
                "Pass a Subset of the dataset, or a list of each item's block."
            )
        return blocks
    blocks = as_array(dataset)
    if blocks.ndim != 1 or (blocks.dtype.kind not in "iuU" and len(blocks)):
        raise ArgumentError(
            f"Cannot find the blocks of this {kind}. As dataset, pass one of mpdata's built-in "
            "datasets, or a list of each item's block, such as the number of its file."
        )
    return np.unique(blocks, return_inverse=True)[1]
