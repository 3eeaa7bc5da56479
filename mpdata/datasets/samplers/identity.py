"""Batches of P identities by K images, for triplet and other metric losses."""

import bisect
from typing import Any

import numpy as np

from mpdata.datasets.builtin import BuiltinDataset
from mpdata.datasets.images.dataset import ImageListDataset
from mpdata.datasets.images.ids import UNLABELLED
from mpdata.datasets.samplers.base import EpochSampler
from mpdata.datasets.wrappers import leaves, per_item
from mpdata.errors import ArgumentError, whole_number
from mpdata.process.records.table import Records

LARGEST_BATCH = 2**31


class IdentitySampler(EpochSampler):
    """A batch sampler that gives P identities with K images each, for triplet and similar losses.

    K is ``instances``, and P is ``batch_size / instances``. Images with pid -1 are left out. The
    number of batches is exact and the same in every epoch. In distributed training, the ranks get
    equal shares that do not overlap.

    The order depends only on the seed and the epoch. ``mpdata.DataLoader`` advances the epoch for
    you. With any other loader, call ``set_epoch`` before each pass.

    Args:
        dataset: A dataset whose ``records`` have a ``pid`` column, a dataset with ``targets``, or
            a ``Subset`` or ``ConcatDataset`` of those. A sequence of pids, or of ``(path, pid)``
            rows, works too.
        batch_size: The number of images in a batch, on each rank. It must be a multiple of
            ``instances``.
        instances: The number of images of each identity in a batch. If an identity has fewer, some
            of its images are repeated.
        seed: The seed of the shuffle. Pass the same one on every rank.
        shard: ``(rank, ranks)``, to choose this process's share of the batches yourself. By
            default, the sampler follows ``torch.distributed``.

    Attributes:
        epoch: The current epoch, which starts at 0.

    Raises:
        ArgumentError: ``batch_size`` is not a multiple of ``instances``, there are too few
            identities to fill a batch, or the pids cannot be found.

    Example:
        >>> pids = torch.tensor([0, 0, 1, 1, 2, 2, 3, 3])
        >>> sampler = mpdata.IdentitySampler(pids, batch_size=4, instances=2)
        >>> len(sampler)
        2
        >>> batch = next(iter(mpdata.DataLoader(pids, batch_sampler=sampler)))
        >>> batch.unique(return_counts=True)[1]  # two identities, with two items each
        tensor([2, 2])
    """

    _too_few = "images for only {} batches. Lower batch_size."

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        instances: int = 4,
        *,
        seed: int = 0,
        shard: tuple[int, int] | None = None,
    ) -> None:
        self.batch_size = whole_number("batch_size", batch_size)
        self.instances = whole_number("instances", instances)
        super().__init__(seed, shard)
        self._width, rest = divmod(self.batch_size, self.instances)
        if rest:
            raise ArgumentError(
                f"batch_size={batch_size} must be a multiple of instances={instances}."
            )
        if self.batch_size > LARGEST_BATCH:
            raise ArgumentError(
                f"batch_size={batch_size} with instances={instances} is too large. Lower both."
            )
        _require_one_numbering(leaves(dataset))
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

    def _count_batches(self) -> int:
        return self._batches

    def _make_batches(self, rng: np.random.Generator) -> np.ndarray:
        identities, group_numbers = self._assign_groups(rng)
        shuffled = self._indices[np.lexsort((rng.random(len(self._indices)), self._identities))]
        starts = np.cumsum(self._counts) - self._counts
        nth = group_numbers[..., None] * self.instances + np.arange(self.instances)
        places = starts[identities, None] + nth % self._counts[identities, None]
        return shuffled[places].reshape(self._batches, self.batch_size)

    def _assign_groups(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Two ``[batches, width]`` tables: an identity, and which of its groups goes there."""
        order = rng.permutation(len(self._groups))
        counts = self._groups[order]
        owners = np.repeat(order, counts)  # the identity of each group
        group_numbers = np.arange(len(owners)) - np.repeat(np.cumsum(counts) - counts, counts)
        kept = np.sort(rng.permutation(len(owners))[: self._batches * self._width])
        # Each run of groups fills one column of all batches. Only an identity that continues
        # into the next run could appear twice in a batch, so it gets batches that lack it.
        runs = kept.reshape(self._width, self._batches)
        columns = np.empty_like(runs)
        for column, run in enumerate(runs):
            batches = rng.permutation(self._batches)
            if column:
                first = owners[run[0]]
                free = owners[columns[column - 1, batches]] != first
                own = np.flatnonzero(free)[: np.count_nonzero(owners[run] == first)]
                batches = np.concatenate([batches[own], rng.permutation(np.delete(batches, own))])
            columns[column, batches] = run
        return owners[columns.T], group_numbers[columns.T]


def _require_one_numbering(parts: list[Any]) -> None:
    """Refuse joined datasets in which one pid stands for two identities."""
    images = {id(part): part for part in parts if isinstance(part, ImageListDataset)}.values()
    columns = (part._mpdata_columns for part in parts if isinstance(part, BuiltinDataset))
    if len({tuple(one.classes) for one in columns if one and one.classes}) > 1:
        raise ArgumentError(
            "In this ConcatDataset, each part numbered its own classes, so one label stands for "
            "several. Make all parts with the same classes=."
        )
    owners: dict[int, tuple[int, str]] = {}
    for number, part in enumerate(images if len(images) > 1 else ()):
        for given, pid in part.pid_map.items():
            name = str(given).lstrip("0") or "0"
            first, other = owners.setdefault(pid, (number, name))
            if first != number and other != name:
                raise ArgumentError(
                    f"In this ConcatDataset, pid {pid} stands for both {other} and {name}, since "
                    "each part numbered its own identities (relabel or coerce). Make one "
                    "ImageListDataset of all the rows, or add two ReidSplits with +."
                )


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
