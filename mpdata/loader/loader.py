"""``mpdata.DataLoader``."""

import contextlib
import multiprocessing
from collections.abc import Iterator
from typing import Any, TypeVar

import torch.utils.data

from mpdata.loader import epochs
from mpdata.loader.job import Job, Part
from mpdata.loader.starting import starting
from mpdata.process.locks import process_lock

T = TypeVar("T", covariant=True)
DATA_PIPES = tuple(
    getattr(torch.utils.data, name)
    for name in ("IterDataPipe", "MapDataPipe")
    if hasattr(torch.utils.data, name)
)


class DataLoader(torch.utils.data.DataLoader[T]):
    """torch's ``DataLoader``, with the same arguments and batches, whose workers just work.

    Any dataset gets the guarantees of ``worker_safe``, and so do ``collate_fn`` and
    ``worker_init_fn``. A script needs no main guard. Batches travel in shared buffers that are
    used again, but never while you hold the batch or any view of it.

    Pass ``n`` of a loader runs as epoch ``n`` of its mpdata datasets and its samplers. Once you
    call ``set_epoch`` on one of them yourself, they all follow that instead.
    """

    _passes = 0
    _job: Job | None = None  # of persistent workers

    def __iter__(self) -> Any:
        chosen = epochs.chosen_by_user(self, self._passes == 0)
        epochs.advance(self, next(iter(chosen.values()), self._passes), chosen)
        self._passes += 1
        if self.num_workers == 0:
            return Pass(super().__iter__(), epochs.Pinned(self.dataset))
        job = self._job or Job(self, epochs.Pinned(self.dataset))
        job.epochs.update()
        method = (self.multiprocessing_context or multiprocessing).get_start_method()
        with process_lock("loader"), starting(method), self._working_on(job, method):
            batches = super().__iter__()
        if self.persistent_workers:
            self._job = job
        return Pass(batches)

    @contextlib.contextmanager
    def _working_on(self, job: Job, method: str) -> Iterator[None]:
        """Torch reads these as it starts workers. At any other time they are the user's own."""
        parts: dict[str, Any] = {"worker_init_fn": job, "collate_fn": job.collate}
        if method != "fork":
            parts["collate_fn"] = Part(job, "collate")
            if not isinstance(self.dataset, DATA_PIPES):  # torch looks at those
                parts["dataset"] = Part(job, "dataset")
        own = {name: vars(self)[name] for name in parts}
        vars(self).update(parts)
        try:
            yield
        finally:
            vars(self).update(own)


class Pass:
    """One pass over the data: torch's iterator, in the epoch that it began with."""

    def __init__(self, batches: Any, pinned: epochs.Pinned | None = None) -> None:
        self._batches, self._pinned = batches, pinned

    def __iter__(self) -> "Pass":
        return self

    def __next__(self) -> Any:
        with self._pinned.held() if self._pinned else contextlib.nullcontext():
            return next(self._batches)

    def __len__(self) -> int:
        return len(self._batches)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_batches"), name)
