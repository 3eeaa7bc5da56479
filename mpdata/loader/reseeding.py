"""What ``DataLoader(..., reseed=True)`` does."""

import collections

import torch.utils.data

from mpdata.datasets import held_generators, seeds
from mpdata.process import shared
from mpdata.process.generators import held_by


class Reseeder:
    """Seeds the generators that a worker's objects hold, from the worker's seed and the epoch."""

    def __init__(self) -> None:
        self._pass = shared.share(bytearray(8))  # Persistent workers read it at each pass.
        self._passes: collections.Counter[int] = collections.Counter()

    def announce(self, epoch: int) -> None:
        """In the parent, before each pass."""
        # Persistent workers keep their seed, so an epoch that comes again must count as a new one.
        self._pass.view.cast("Q")[0] = seeds.mix("pass", 0, epoch, self._passes[epoch])
        self._passes[epoch] += 1

    def reseed(self, roots: dict[str, object]) -> None:
        """In a worker, before each pass."""
        info = torch.utils.data.get_worker_info()
        assert info is not None
        bits = seeds.mix("reseed", info.seed, info.id, self._pass.view.cast("Q")[0])
        held_generators.reseed(held_by(roots), bits)
