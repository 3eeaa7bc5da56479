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
    """A ``batch_sampler`` for data that is stored in blocks: row groups, HDF5 chunks or shards.

    It shuffles the blocks, and mixes the items of ``blocks`` of them at a time. Each item comes
    once in an epoch, so the last batch may be smaller. The order depends on the seed and the epoch,
    so call ``set_epoch`` before each pass, or let ``mpdata.DataLoader`` do it. When
    ``torch.distributed`` is initialised, ranks get equally many batches, from different blocks.

    Args:
        dataset: A built-in dataset, a ``Subset`` or ``ConcatDataset`` of those, or a sequence
            that gives each item's block as a number or a name.
        batch_size: The items in a batch on one rank.
        blocks: How many blocks a rank draws on at a time. They are dealt into up to 8 lanes of
            at least 8, and a batch mixes one lane. ``8 * num_workers`` gives each worker a lane.
        seed: The same on every rank.
        shard: ``(rank, ranks)``, to take that share whatever ``torch.distributed`` says.

    Example:
        >>> clips = AudioChunkDataset("train-*.parquet", 16000)
        >>> loader = DataLoader(clips, batch_sampler=BlockSampler(clips, 32), num_workers=2)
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
