"""The base of batch samplers whose order depends only on a seed and the epoch."""

import abc
from collections.abc import Iterator, Sequence

import numpy as np
import torch.distributed as dist
from torch.utils.data import Sampler

from mpdata.datasets.samplers.accelerate import give_all_ranks_to_wrappers
from mpdata.errors import ArgumentError, whole_number


class EpochSampler(Sampler[list[int]], abc.ABC):
    """Gives each rank an equal, disjoint share of an epoch's batches, with an exact ``len``.

    Subclasses must implement ``_make_batches``. One that knows the number of batches without
    making them can also override ``_count_batches``.

    Args:
        seed: The same on every rank.
        shard: ``(rank, ranks)``, or None to follow ``torch.distributed``.
    """

    shard: tuple[int, int] | None = None  # Samplers pickled by release 0.1 have no such attribute.
    _counted: tuple[tuple[int, int], int] | None = None  # (seed, epoch) and its number of batches
    _is_chosen = False  # Whether the user has set the epoch, and not a loader.
    _too_few = "data for only {} batches. Use smaller batches."

    def __init__(self, seed: int = 0, shard: tuple[int, int] | None = None) -> None:
        self.seed = whole_number("seed", seed, minimum=0)
        self.epoch = 0
        self.shard = None if shard is None else _checked_shard(shard)

    @abc.abstractmethod
    def _make_batches(self, rng: np.random.Generator) -> Sequence[Sequence[int]] | np.ndarray:
        """The batches of all ranks for one epoch. All randomness must come from ``rng``."""

    def _count_batches(self) -> int:
        """The number of batches of all ranks. Trainers ask often, so it is counted once."""
        key = self.seed, self.epoch
        if self._counted is None or self._counted[0] != key:
            self._counted = key, len(self._make_batches(np.random.default_rng(key)))
        return self._counted[1]

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch, which chooses the order of the next pass.

        Once you call this, ``mpdata.DataLoader`` stops counting epochs and follows your calls.

        Args:
            epoch: The number of the epoch, from 0.

        Raises:
            ArgumentError: ``epoch`` is negative or not an int.

        Example:
            >>> sampler = mpdata.LengthSampler([1] * 100, max_total=10)
            >>> first = list(sampler)
            >>> sampler.set_epoch(1)
            >>> list(sampler) == first
            False
        """
        self.epoch = whole_number("epoch", epoch, minimum=0)
        self._is_chosen = True

    @property
    def sampler(self) -> "EpochSampler":
        """Itself. Lightning and Accelerate look for ``set_epoch`` on a batch sampler's sampler."""
        return self

    @property
    def drop_last(self) -> bool:
        """Only a subclass sets it. Accelerate reads it, which is the only sign of being wrapped."""
        if self.shard is None:
            give_all_ranks_to_wrappers(self)
        if "drop_last" not in vars(self):
            raise AttributeError(f"{type(self).__name__} has no attribute 'drop_last'")
        return vars(self)["drop_last"]

    @drop_last.setter
    def drop_last(self, value: bool) -> None:
        vars(self)["drop_last"] = value

    def __len__(self) -> int:
        return len(self._share(self._count_batches()))

    def __iter__(self) -> Iterator[list[int]]:
        batches = self._make_batches(np.random.default_rng([self.seed, self.epoch]))
        return (np.asarray(batches[at]).tolist() for at in self._share(len(batches)))

    def _share(self, count: int) -> range:
        """The positions of this rank's batches. The process group may start after ``__init__``."""
        rank, ranks = self.shard or distributed_shard()
        if count < ranks:
            raise ArgumentError(f"There are {ranks} ranks, but {self._too_few.format(count)}")
        return range(rank, count - count % ranks, ranks)


def distributed_shard() -> tuple[int, int]:
    """This process's ``(rank, ranks)``, which is ``(0, 1)`` outside a process group."""
    joined = dist.is_available() and dist.is_initialized()
    return (dist.get_rank(), dist.get_world_size()) if joined else (0, 1)


def _checked_shard(shard: object) -> tuple[int, int]:
    if not isinstance(shard, tuple | list) or len(shard) != 2:
        raise ArgumentError(f"shard must be (rank, ranks), such as (0, 4), or None, not {shard!r}.")
    rank, ranks = whole_number("shard's rank", shard[0], 0), whole_number("shard's ranks", shard[1])
    if rank >= ranks:
        raise ArgumentError(f"shard={shard!r} needs a rank from 0 to {ranks - 1}.")
    return rank, ranks
