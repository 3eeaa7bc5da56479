"""Give each pass its epoch, and keep it while the pass runs."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from mpdata.datasets.base import LazyFileDataset
from mpdata.datasets.wrappers import reachable
from mpdata.process import shared
from mpdata.process.epoch import Automatic, Epoch
from mpdata.process.walk import attributes


def datasets_in(dataset: Any) -> list[LazyFileDataset]:
    """The mpdata datasets under any wrappers, such as ``Subset`` and ``ConcatDataset``."""
    return [found for found in reachable(dataset) if issubclass(type(found), LazyFileDataset)]


def samplers_in(loader: Any) -> list[Any]:
    """The loader's samplers, and those that they wrap."""
    queue = [loader.batch_sampler, loader.sampler]
    for sampler in queue:
        inner = map(attributes(sampler).get, ("sampler", "batch_sampler"))
        queue.extend(s for s in inner if s is not None and all(s is not other for other in queue))
    return [sampler for sampler in queue if sampler is not None]


def chosen_by_user(loader: Any) -> dict[int, int]:
    """The epochs that the user has set, by the id of the dataset or sampler."""
    chosen = {
        id(d): d._mpdata_epoch.get()
        for d in datasets_in(loader.dataset)
        if d._mpdata_epoch.is_chosen
    }
    for sampler in _with_epoch(loader):
        if type(sampler.epoch) is not Automatic:
            chosen[id(sampler)] = sampler.epoch
    return chosen


def mark(loader: Any, marked: Sequence[Any]) -> list[Any]:
    """Mark the 0 that a new sampler starts with, to tell it from a later ``set_epoch(0)``."""
    samplers = _with_epoch(loader)
    for sampler in samplers:
        if sampler.epoch == 0 and all(sampler is not other for other in marked):
            sampler.epoch = Automatic(0)
    return samplers


def advance(loader: Any, epoch: int, chosen: dict[int, int]) -> None:
    for dataset in datasets_in(loader.dataset):
        if id(dataset) not in chosen:
            dataset.set_epoch(Automatic(epoch))
    for sampler in _with_epoch(loader):
        if id(sampler) not in chosen:
            sampler.set_epoch(epoch)
            sampler.epoch = Automatic(sampler.epoch)  # the user's next call takes this mark off


def _with_epoch(loader: Any) -> list[Any]:
    return [
        sampler
        for sampler in samplers_in(loader)
        if hasattr(sampler, "set_epoch") and isinstance(attributes(sampler).get("epoch"), int)
    ]


class Pinned:
    """The datasets' epochs as they were when a pass began."""

    def __init__(self, dataset: Any) -> None:
        self._epochs: list[Epoch] = [found._mpdata_epoch for found in datasets_in(dataset)]
        self._block = shared.share(bytes(8 * len(self._epochs))) if self._epochs else None
        self.update()

    def update(self) -> None:
        """Take the epochs anew, here and in persistent workers."""
        for epoch, cell in self._cells():
            cell[0] = epoch.get()

    def hold(self) -> None:
        for epoch, cell in self._cells():
            epoch.pin = cell

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        before = [epoch.pin for epoch in self._epochs]
        self.hold()
        try:
            yield
        finally:
            for epoch, pin in zip(self._epochs, before, strict=True):
                epoch.pin = pin

    def _cells(self) -> Iterator[tuple[Epoch, Any]]:
        if self._block is not None:
            cells = self._block.view.cast("q")
            yield from ((epoch, cells[n : n + 1]) for n, epoch in enumerate(self._epochs))
