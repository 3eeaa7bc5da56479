"""Batches of P identities by K images, for triplet and other metric losses."""

import bisect
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch.distributed as dist
from torch.utils.data import Sampler

from mpdata.datasets.images.ids import UNLABELLED
from mpdata.datasets.wrappers import per_item
from mpdata.errors import ArgumentError, whole_number
from mpdata.process.records.table import Records


class IdentitySampler(Sampler[list[int]]):
    """A ``batch_sampler`` whose batches hold ``instances`` images each of different identities.

    Its length is exact and the same in every epoch. Its order depends on the seed and the epoch
    alone, so call ``set_epoch`` before each pass, or let ``mpdata.DataLoader`` do it. When
    ``torch.distributed`` is initialised, ranks get equal, disjoint shares. Pid -1 is left out.

    Args:
        dataset: A dataset whose ``records`` have a ``pid`` column, one with ``targets``, a
            ``Subset`` or ``ConcatDataset`` of those, or a sequence of pids or ``(path, pid)`` rows.
        batch_size: The images in a batch on one rank: a multiple of ``instances``.
        instances: The images of each identity in a batch. One that has fewer repeats some.
        seed: The same on every rank.

    Attributes:
        epoch: What ``set_epoch`` was last given, at first 0.
    """

    def __init__(self, dataset: Any, batch_size: int, instances: int = 4, *, seed: int = 0) -> None:
        self.batch_size = whole_number("batch_size", batch_size)
        self.instances = whole_number("instances", instances)
        self.seed = whole_number("seed", seed, minimum=0)
        self.epoch = 0
        self._width, rest = divmod(self.batch_size, self.instances)
        if rest:
            raise ArgumentError(
                f"batch_size={batch_size} must be a multiple of instances={instances}."
            )
        pids = per_item(dataset, _pids)
        unlabelled = str(UNLABELLED) if pids.dtype.kind == "U" else UNLABELLED
        self._indices = np.flatnonzero(pids != unlabelled)
        _, self._identities, self._counts = np.unique(
            pids[self._indices], return_inverse=True, return_counts=True
        )
        if len(self._counts) < self._width:
            raise ArgumentError(
                f"batch_size={batch_size} with instances={instances} needs {self._width} "
                f"identities, but there are {len(self._counts)}. Lower batch_size."
            )
        # A group is one identity's images in one batch. No identity has more groups than there
        # are batches, and there are as many batches as can then be filled.
        groups = np.maximum(self._counts // self.instances, 1)
        self._batches = bisect.bisect(
            range(1, int(groups.sum()) + 1),
            False,
            key=lambda count: bool(np.minimum(groups, count).sum() < count * self._width),
        )
        self._groups = np.minimum(groups, self._batches)

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch that the next pass's order depends on."""
        self.epoch = whole_number("epoch", epoch, minimum=0)

    @property
    def sampler(self) -> "IdentitySampler":
        """Itself. Lightning and Accelerate look for ``set_epoch`` on a batch sampler's sampler."""
        return self

    def __len__(self) -> int:
        return len(self._share())

    def __iter__(self) -> Iterator[list[int]]:
        rng = np.random.default_rng([self.seed, self.epoch])
        identities, turns = self._deal(rng)
        shuffled = self._indices[np.lexsort((rng.random(len(self._indices)), self._identities))]
        starts = np.cumsum(self._counts) - self._counts
        nth = turns[..., None] * self.instances + np.arange(self.instances)
        places = starts[identities, None] + nth % self._counts[identities, None]
        batches = shuffled[places].reshape(self._batches, self.batch_size)
        return (batches[at].tolist() for at in self._share())

    def _share(self) -> range:
        """This rank's batches. Asked each time, as the process group may start after __init__."""
        joined = dist.is_available() and dist.is_initialized()
        rank, ranks = (dist.get_rank(), dist.get_world_size()) if joined else (0, 1)
        if self._batches < ranks:
            raise ArgumentError(
                f"There are {ranks} ranks, but images for only {self._batches} batches. "
                "Lower batch_size."
            )
        dealt = range(self._batches - self._batches % ranks)
        # Accelerate's wrapper takes a rank's share of what it gets, and leaves no mark on what it
        # wraps. A share of a share would drop most batches, so the caller has to be looked at.
        if ranks > 1 and sys._getframe(2).f_globals.get("__name__") == "accelerate.data_loader":
            return dealt
        return dealt[rank::ranks]

    def _deal(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """For each batch and seat in it, an identity and which of its groups sits there."""
        order = rng.permutation(len(self._groups))
        line = np.repeat(order, self._groups[order])
        turns = np.arange(len(line)) - np.repeat(
            np.cumsum(self._groups[order]) - self._groups[order], self._groups[order]
        )
        kept = np.sort(rng.permutation(len(line))[: self._batches * self._width])
        # Each stretch of the line fills one seat in all batches, so only an identity that runs
        # on into the next stretch could meet itself.
        stretches = kept.reshape(self._width, self._batches)
        seats = np.empty_like(stretches)
        for seat, stretch in enumerate(stretches):
            batches = rng.permutation(self._batches)
            if seat:
                first = line[stretch[0]]
                free = line[seats[seat - 1, batches]] != first
                own = np.flatnonzero(free)[: np.count_nonzero(line[stretch] == first)]
                batches = np.concatenate([batches[own], rng.permutation(np.delete(batches, own))])
            seats[seat, batches] = stretch
        return line[seats.T], turns[seats.T]


def _pids(dataset: Any) -> np.ndarray:
    """Each item's pid, found without reading the item."""
    records = getattr(dataset, "records", dataset)
    values: Any
    if isinstance(records, Records) and "pid" in (records.names or ()):
        values = records.column("pid")
    elif isinstance(dataset, list | tuple | Records):
        values = [row[1] if isinstance(row, list | tuple) and row[1:] else row for row in dataset]
    else:
        values = getattr(dataset, "targets", dataset if hasattr(dataset, "ndim") else None)
    pids = np.asarray(values)
    if pids.ndim != 1 or pids.dtype.kind not in "iuU":
        raise ArgumentError(
            f"Cannot find the pids of this {type(dataset).__name__}. As dataset, pass an "
            "ImageListDataset such as splits.train, or a list of each item's pid."
        )
    if len(pids) != len(dataset):
        raise ArgumentError(
            f"dataset has {len(dataset):,} items but {len(pids):,} records. "
            "Pass a list of each item's pid instead."
        )
    return pids
