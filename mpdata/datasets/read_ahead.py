"""Read the remote items of a batch together, while torch still asks for them one by one.

The loader says which indices are coming. When a built-in dataset is asked for the first, threads
run ``_read_item`` for the rest. That is only a guess: a result is used if the dataset is really
asked for that item, is unchanged, and draws the same random numbers. Users' code runs as ever, in
order and in the calling thread.
"""

import bisect
import contextlib
import operator
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Subset

from mpdata.datasets import seeds
from mpdata.datasets.wrappers import reachable
from mpdata.errors import ReadError
from mpdata.storage.network import AT_ONCE, in_background
from mpdata.storage.paths import is_url

LONGEST_GAP = 2**18
Item = dict[str, Any]
Draw = tuple[int, str, int]  # The arguments of ``_mpdata_random``, and its result.

batches: dict[int, "Batch"] = {}  # By thread. It stays empty for local data.


def is_remote(dataset: Any) -> bool:
    """Whether it is a built-in dataset that reads over the network."""
    if not _is_built_in(dataset):
        return False
    stores, paths = dataset._mpdata_storage.stores, dataset.paths
    # The store of a URL is made on first use, which may be still to come.
    return any(store.is_remote for store in stores) or (len(paths) > 0 and is_url(str(paths[0])))


def read(dataset: Any, index: int) -> Item:
    """``dataset._read_item(index)``, which may have been run already."""
    batch = batches.get(threading.get_ident())
    return dataset._read_item(index) if batch is None else batch.read(dataset, index)


class ReadAhead:
    """Serves the batches of one loader in one process.

    An unseeded crop comes from torch's generator, which a transform may draw from too. So crops
    are guessed only while the ``gaps``, the counts of numbers drawn between items, are all equal.
    """

    def __init__(self, dataset: object) -> None:
        self.dataset = dataset
        self.gaps: set[int | None] = set()
        self.has_unseeded = False
        self._held: dict[int, list[Any]] = {}

    def __call__(self, fetch: Callable[[Any], Any], indices: Any) -> Any:
        """``fetch(indices)``, where ``fetch`` is torch's way of making a batch."""
        jobs = []
        with contextlib.suppress(TypeError, LookupError):  # The dataset will say what is wrong.
            if isinstance(indices, Sequence | np.ndarray | torch.Tensor) and len(indices) > 1:
                jobs = [job for n in indices for job in self._jobs(self.dataset, operator.index(n))]
        thread, batch = threading.get_ident(), Batch(self, jobs)
        batches[thread] = batch
        try:
            return fetch(indices)
        finally:
            batches.pop(thread, None)
            _forget(batch.jobs)

    def _jobs(self, dataset: Any, index: int) -> Iterable["Job"]:
        if _is_built_in(dataset):
            return [Job(dataset, range(dataset._item_count)[index])]
        if isinstance(dataset, Subset):
            return self._jobs(dataset.dataset, operator.index(dataset.indices[index]))
        if isinstance(dataset, ConcatDataset):
            ends = dataset.cumulative_sizes
            part = bisect.bisect_right(ends, index := range(ends[-1])[index])
            return self._jobs(dataset.datasets[part], index - (part and ends[part - 1]))
        if id(dataset) not in self._held:  # A user's wrapper most likely passes the index on.
            self._held[id(dataset)] = reachable(dataset)[1:2]
        return [job for inner in self._held[id(dataset)] for job in self._jobs(inner, index)]


@dataclass
class Job:
    dataset: Any
    index: int
    draws: list[Draw] | None = None  # None until they have been guessed.
    is_unseeded: bool = False
    attributes: dict[str, Any] | None = None  # The dataset's, when its thread was started.
    future: "Future[Item] | None" = None

    def guess(self) -> None:
        """Make the item's draws, by reading it up to where it first needs a file."""
        self.draws = draws = []

        def draw(index: int, purpose: str) -> int:
            draws.append((index, purpose, self.dataset._mpdata_random(index, purpose)))
            return draws[-1][2]

        absent = dict.fromkeys(("_mpdata_storage", "_mpdata_handles"), _Absent())
        with contextlib.suppress(_Stop, Exception):
            _twin(self.dataset, _mpdata_random=draw, **absent)._read_item(self.index)
        self.is_unseeded = bool(draws) and self.dataset._mpdata_seed is None

    def start(self) -> None:
        draws = list(self.draws or ())

        def draw(index: int, purpose: str) -> int:
            if not draws or draws[0][:2] != (index, purpose):
                raise _Stop
            return draws.pop(0)[2]

        # A subclass may count its calls in a number, which no read depends on.
        found = vars(self.dataset).items()
        self.attributes = {name: value for name, value in found if type(value) not in (int, float)}
        twin = _twin(self.dataset, _mpdata_random=draw)
        self.future = in_background(twin._read_item, self.index)

    def result(self) -> Item:
        """What the thread read if the guess was right, and otherwise what is read now."""
        dataset, before = self.dataset, seeds.source().get_state() if self.is_unseeded else None
        if self.future is not None:
            now, then = vars(dataset), self.attributes or {}
            if all(now.get(name) is value for name, value in then.items()) and all(
                dataset._mpdata_random(*asked) == bits for *asked, bits in self.draws or ()
            ):
                with contextlib.suppress(_Stop):
                    return self.future.result()
            self.future.cancel()
            if before is not None:
                seeds.source().set_state(before)
        return dataset._read_item(self.index)


class Batch:
    """The items that torch has still to ask for."""

    def __init__(self, owner: ReadAhead, jobs: list[Job]) -> None:
        self.jobs, self._owner = jobs, owner
        self._state: torch.Tensor | None = None  # Of torch's generator, after the last item.

    def read(self, dataset: Any, index: int) -> Item:
        jobs, owner = self.jobs, self._owner
        if not jobs or jobs[0].dataset is not dataset or jobs[0].index != index:
            return dataset._read_item(index)
        if self._state is not None and len(owner.gaps) < 2:
            owner.gaps.add(_drawn_since(self._state, next(iter(owner.gaps), None)))
        gap = next(iter(owner.gaps)) if len(owner.gaps) == 1 else None
        if jobs[0].draws is None and (gap is not None or not jobs[0].is_unseeded):
            self._guess(gap)
        for job in jobs[:AT_ONCE]:
            if job.draws is not None and job.attributes is None:
                job.attributes = {}
                if is_remote(job.dataset):
                    job.start()
        self._state = None
        try:
            item = jobs.pop(0).result()
        except ReadError:  # Choosing another item draws numbers.
            _forget(job for job in jobs if job.is_unseeded)
            raise
        if owner.has_unseeded:
            self._state = seeds.source().get_state()
        return item

    def _guess(self, gap: int | None) -> None:
        with seeds.draws_undone():
            for job in self.jobs:
                if job.draws is None:
                    job.guess()
                if job.is_unseeded:
                    self._owner.has_unseeded = True
                    job.draws = None if gap is None else job.draws
                _words(gap or 0)


def _forget(jobs: Iterable[Job]) -> None:
    for job in jobs:
        if job.future is not None:
            job.future.cancel()
        job.draws = job.attributes = job.future = None


def _words(count: int) -> bytes:
    """Each of these numbers takes one step of torch's generator."""
    words = torch.empty(count, dtype=torch.int32, device="cpu")
    return words.random_(generator=seeds.source()).numpy().tobytes()


def _drawn_since(state: torch.Tensor, likely: int | None) -> int | None:
    """How many steps torch's generator has taken since it had this state, unless too many."""
    with seeds.draws_undone():
        coming = _words(4)
        for most in (likely or 0, LONGEST_GAP):
            seeds.source().set_state(state)
            if (found := _words(most + 4).find(coming)) >= 0:
                return found // 4
    return None


class _Stop(BaseException):
    """Ends a read that is only a guess. No handler of errors catches it."""


class _Absent:
    def __getattr__(self, name: str) -> Any:
        raise _Stop


def _is_built_in(dataset: object) -> bool:
    return hasattr(type(dataset), "_mpdata_display")


def _twin(dataset: Any, **changed: object) -> Any:
    """A shallow copy of the built-in class, so that no method of a subclass runs in a thread."""
    cls = next(each for each in type(dataset).__mro__ if each.__module__.startswith("mpdata."))
    twin: Any = object.__new__(cls)
    vars(twin).update(vars(dataset), **changed)
    return twin
