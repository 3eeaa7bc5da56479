"""Batches of items of like length, so that little of a padded batch is padding."""

import math
import numbers
from typing import Any

import numpy as np

from mpdata.datasets.samplers.base import EpochSampler
from mpdata.datasets.samplers.batches import Batches, as_array, equal_shares, rank_count
from mpdata.datasets.wrappers import per_item
from mpdata.errors import ArgumentError, Problem, RecordError, listing

# Items in a bucket change places in every epoch. A bucket reaches down to NEAR times its longest
# item. Where lengths are sparse it reaches down to FAR times that, until it has FEW items.
NEAR, FAR, FEW = 0.97, 0.8, 4


class LengthSampler(EpochSampler):
    """A batch sampler that groups items of similar length, so that batches need little padding.

    Use it with ``pad_collate``. The batch size varies, so that the number of items times the
    longest item stays within your limit. Each item comes once in an epoch. The batches differ from
    epoch to epoch, but their number does not. In distributed training, all ranks get the same
    number of batches.

    The order depends only on the seed and the epoch. ``mpdata.DataLoader`` advances the epoch for
    you. With any other loader, call ``set_epoch`` before each pass.

    Args:
        data: An ``AudioChunkDataset``, a ``Subset`` or ``ConcatDataset`` of those, or a sequence
            of each item's length. No item is read.
        max_seconds: The most seconds of audio in a batch, padding included. If ``data`` is a
            sequence of lengths, they are taken as seconds.
        max_total: The same limit in samples, or in the unit of the lengths that you pass. Give
            either this or ``max_seconds``.
        seed: The seed of the shuffle. Pass the same one on every rank.
        shard: ``(rank, ranks)``, to choose this process's share of the batches yourself. By
            default, the sampler follows ``torch.distributed``.

    Attributes:
        epoch: The current epoch, which starts at 0.

    Raises:
        ArgumentError: You gave both limits or neither, or the lengths cannot be found.
        RecordError: Some items are longer than the limit. Its ``problems`` name them all.

    Example:
        >>> clips = [torch.ones(length) for length in (100, 400, 100, 400, 100, 100)]
        >>> sampler = mpdata.LengthSampler([len(clip) for clip in clips], max_total=800)
        >>> loader = mpdata.DataLoader(clips, batch_sampler=sampler, collate_fn=mpdata.pad_collate)
        >>> sorted(tuple(batch.shape) for batch in loader)
        [(2, 400), (4, 100)]
    """

    _too_few = "only {} items."

    def __init__(
        self,
        data: Any,
        *,
        max_seconds: float | None = None,
        max_total: float | None = None,
        seed: int = 0,
        shard: tuple[int, int] | None = None,
    ) -> None:
        super().__init__(seed, shard)
        self.max_seconds, self.max_total = max_seconds, max_total
        argument, limit = _limit(max_seconds, max_total)
        lengths = per_item(data, lambda part: _lengths(part, max_seconds is not None))
        if not len(lengths):
            raise ArgumentError("data is empty.")
        _require_within(data, lengths, argument, limit)
        self._order = np.argsort(-lengths, kind="stable")
        lengths = lengths[self._order]
        self._buckets = _bucket_edges(lengths)
        longest = lengths[self._buckets[:-1]]
        with np.errstate(divide="ignore", over="ignore"):
            room = np.minimum(np.floor(limit / longest), len(lengths))
        room -= room * longest > limit  # The division may have rounded up.
        # Where a batch that starts at each place of the order must end at the latest.
        self._reach = np.arange(len(lengths)) + np.repeat(room.astype(int), np.diff(self._buckets))
        # The earliest place from which the rest fits in no batch, one batch, two, and so on.
        earliest = np.searchsorted(self._reach, np.arange(len(lengths) + 1)).item
        places = [len(lengths)]
        while places[-1]:
            places.append(earliest(places[-1]))
        self._earliest = np.array(places)

    def _count_batches(self) -> int:
        return equal_shares(len(self._earliest) - 1, len(self._order), rank_count(self))

    def _make_batches(self, rng: np.random.Generator) -> Batches:
        items, count = self._order.copy(), self._count_batches()
        for start, stop in zip(self._buckets, self._buckets[1:], strict=False):
            rng.shuffle(items[start:stop])
        # Each cut falls at random among the places that leave the later batches enough and not
        # too much. That varies the batches even where no two items can change places.
        later = np.arange(count)[::-1]
        lows = self._earliest[np.minimum(later, len(self._earliest) - 1)].tolist()
        highs, draws = (len(items) - later).tolist(), rng.random(count).tolist()
        cuts, reach = [0], self._reach.item
        for low, high, draw in zip(lows, highs, draws, strict=True):
            low, high = max(low, cuts[-1] + 1), min(high, reach(cuts[-1]))
            cuts.append(low + int(draw * (high - low + 1)))
        order = rng.permutation(count)
        return Batches(items, np.array(cuts)[order], np.diff(cuts)[order])


def _limit(max_seconds: object, max_total: object) -> tuple[str, float]:
    if (max_seconds is None) == (max_total is None):
        raise ArgumentError("Pass one limit for a padded batch: max_seconds or max_total.")
    name, limit = ("max_total", max_total) if max_seconds is None else ("max_seconds", max_seconds)
    is_number = isinstance(limit, numbers.Real) and not isinstance(limit, bool)
    if not is_number or not 0 < limit < math.inf:  # type: ignore[operator]
        raise ArgumentError(f"{name} must be a positive number, not {limit!r}.")
    return name, float(min(limit, 2**63))  # type: ignore[call-overload]


def _lengths(data: Any, in_seconds: bool) -> np.ndarray:
    """Each item's length, found without reading the item."""
    kind = type(data).__name__
    if hasattr(type(data), "_mpdata_item_lengths"):
        lengths, rate = data._mpdata_item_lengths()
        if len(lengths) != len(data):
            raise ArgumentError(
                f"This {kind} has {len(data):,} items, but its base class has {len(lengths):,}. "
                "Pass a list of each item's length instead."
            )
        if in_seconds and not rate:
            raise ArgumentError(
                f"max_seconds needs a sample rate, and this {kind} has none. "
                "Give it sample_rate=, or pass max_total in samples."
            )
        return lengths / (rate if in_seconds else 1)
    lengths = as_array(data)
    if lengths.ndim != 1 or lengths.dtype.kind not in "iuf":
        raise ArgumentError(
            f"Cannot find the lengths of the items of this {kind}. As data, pass an "
            "AudioChunkDataset, or a list with one number for each item."
        )
    if len(bad := np.flatnonzero(~(lengths >= 0))):
        raise ArgumentError(f"Lengths must be 0 or more, but item {bad[0]} has {lengths[bad[0]]}.")
    return lengths.astype(float)


def _require_within(data: Any, lengths: np.ndarray, argument: str, limit: float) -> None:
    if not len(long := np.flatnonzero(lengths > limit)):
        return
    names, unit = per_item(data, _names)[long], " s" * (argument == "max_seconds")
    problems = [
        Problem(name or f"item {item}", f"it has a length of {lengths[item]:.10g}{unit}")
        for item, name in zip(long.tolist(), names, strict=True)
    ]
    headline = f"{len(long):,} of {len(lengths):,} items are longer than {argument}={limit:.10g}."
    fix = f"Raise it to {math.ceil(min(lengths.max(), 1e18))}, or leave them out of the dataset."
    sentences = [f"{path}{cause.removeprefix('it')}" for path, cause, _ in problems]
    raise RecordError(listing(headline, sentences, fix), problems)


def _names(data: Any) -> np.ndarray:
    if not hasattr(type(data), "_mpdata_item_lengths"):
        return np.full(len(data), "", object)
    return data._mpdata_by_item(np.array(list(data.records.column("path")), object))


def _bucket_edges(lengths: np.ndarray) -> list[int]:
    """Where each bucket begins among lengths that descend, and then where the last one ends."""
    edges, negated = [0], -lengths
    while (start := edges[-1]) < len(lengths):
        near, far = np.searchsorted(negated, negated[start] * np.array([NEAR, FAR]), "right")
        edges.append(int(max(near, min(far, start + FEW))))
    return edges
