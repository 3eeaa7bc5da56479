"""Keep Accelerate from sharding a sampler that shards itself.

``Accelerator.prepare`` wraps a batch sampler in a ``BatchSamplerShard``, which takes one rank's
share of all that it is given. A share of a share would drop most batches, and Accelerate has no
way to opt out. So that wrapper is given a view of the sampler that yields every rank's batches.
"""

import gc
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")


class AllRanks:
    """The batches of all ranks, from the sampler as it is at each pass."""

    def __init__(self, sampler: Any) -> None:
        self.sampler = sampler  # Accelerate sets the epoch on a batch sampler's ``sampler``.

    def _ask(self, question: Callable[[Any], T]) -> T:
        own, self.sampler.shard = self.sampler.shard, (0, 1)
        try:
            return question(self.sampler)
        finally:
            self.sampler.shard = own

    def __iter__(self) -> Iterator[list[int]]:
        return iter(self._ask(list))

    def __len__(self) -> int:
        return self._ask(len)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "sampler"), name)


def give_all_ranks_to_wrappers(sampler: object) -> None:
    """Put the view in place of the sampler, in each of Accelerate's wrappers that holds it."""
    wrapper = getattr(sys.modules.get("accelerate.data_loader"), "BatchSamplerShard", None)
    for each in gc.get_objects() if wrapper else ():
        if issubclass(type(each), wrapper) and getattr(each, "batch_sampler", None) is sampler:  # type: ignore[arg-type]
            each.batch_sampler = AllRanks(sampler)
