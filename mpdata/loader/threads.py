"""What ``DataLoader(..., worker_method="thread")`` does."""

import contextlib
import math
import os
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Iterator
from concurrent import futures
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

import torch
from torch.utils.data import IterableDataset

from mpdata.datasets import seeds
from mpdata.datasets.base import datasets_in
from mpdata.datasets.builtin import BuiltinDataset
from mpdata.errors import ArgumentError, one_of
from mpdata.loader.shared_handles import BUDGET, HANDLE_FIX, shared_handles
from mpdata.process.epoch import PinnedEpochs
from mpdata.process.walk import walk

STEP = 0.2  # Windows notices Ctrl-C only between waits.
LONGEST_JOIN = 5.0  # A thread cannot be killed, so one that is stuck in a read is left behind.

Task = tuple["Future[Any]", Any]  # Where a batch goes, and its indices.


def uses_threads(loader: Any) -> bool:
    """Whether the loader's workers are threads. It raises if they cannot honour its arguments."""
    method = one_of("worker_method", loader.worker_method, "process", "thread")
    if method == "process" or loader.num_workers == 0:
        return False
    if isinstance(loader.dataset, IterableDataset):
        problem = "an iterable dataset, since get_worker_info() cannot tell threads their shares"
    elif loader.worker_init_fn is not None:
        problem = "worker_init_fn, which would change the main process's dataset and generators"
    elif loader.multiprocessing_context is not None:
        problem = "multiprocessing_context, since it starts no process"
    elif loader.reseed:
        problem = "reseed=True, since threads share one generator and so never repeat its draws"
    else:
        return True
    raise ArgumentError(
        f'worker_method="thread" does not take {problem}. Leave one of the two out.'
    )


def _seeds_globals(dataset: object) -> bool:
    """Whether reading an item seeds the global generators, which all threads share."""
    held: list[Any] = [*datasets_in(dataset), *(one for _, one in walk(dataset, budget=BUDGET))]
    return any(
        issubclass(type(one), BuiltinDataset)
        and one._mpdata_seed is not None
        and one.transform is not None
        for one in held
    )


class ThreadPass:
    """One pass. It draws indices and hands them to workers just as torch does for processes.

    Args:
        order: The sampler of the pass.
        start: Makes torch's iterator with no workers over the given indices.
        kept: The workers' generators, which persistent workers take from one pass to the next.
    """

    def __init__(
        self,
        loader: Any,
        order: Any,
        start: Callable[[Any], Any],
        epochs: PinnedEpochs,
        kept: list[torch.Generator],
    ) -> None:
        self._parts, self._order, self._kept = (loader.dataset, loader.collate_fn), order, kept
        self._timeout = loader.timeout
        self._refuse_shared_handles()
        self._has_read = self._is_finished = False
        self._on_demand = _seeds_globals(loader.dataset)
        if self._on_demand:
            warnings.warn(
                "A dataset with both seed and transform needs the global random generators to "
                "itself, so threads read one batch at a time, and none ahead. For speed, use "
                'worker_method="process".',
                stacklevel=3,
            )
        self._in_order = self._on_demand or getattr(loader, "in_order", True)
        count, pins = loader.num_workers, loader.pin_memory
        if len(kept) != count:
            iter(order)  # Torch asks twice, and a sampler may draw each time.
            seed = int(torch.empty((), dtype=torch.int64).random_(generator=loader.generator))
            kept[:] = [torch.Generator().manual_seed(seed + worker) for worker in range(count)]
        self._generators = kept[:]
        # A pass that is dropped leaves its generators wherever its threads happened to be.
        again = (seeds.mix("again", 0, 0, each.initial_seed()) for each in self._generators)
        kept[:] = [torch.Generator().manual_seed(bits) for bits in again]

        self._indices = iter(order)
        self._pending: dict[Future[Any], int] = {}  # The worker of each batch, oldest first.
        self._held_back: dict[Future[Any], Any] = {}
        self._workers: list[_Worker] = []
        self._close = weakref.finalize(self, _stop, self._workers, os.getpid())
        try:
            with _one_core_each():
                for generator in self._generators:
                    self._workers.append(
                        _Worker(start, epochs, generator, pins, not self._on_demand)
                    )
                    self._workers[-1].start()
                    self._workers[-1].is_ready.wait()
            for n in range((loader.prefetch_factor or 2) * count):
                self._request(n % count)
        except BaseException:
            self._close()
            raise

    def __len__(self) -> int:
        return len(self._order)

    def __next__(self) -> Any:
        if self._is_finished:
            raise StopIteration
        if not self._close.alive:
            raise RuntimeError("This pass was stopped. Call iter(loader) to start another.")
        if not self._pending:
            self._is_finished, self._kept[:] = True, self._generators
            self._close()
            raise StopIteration
        try:
            done = self._wait()
            if done is not None and not self._has_read:  # A dataset may open files on first use.
                self._has_read = True
                self._refuse_shared_handles()
        except BaseException:
            self._close()
            raise
        if done is None:
            raise RuntimeError(f"DataLoader timed out after {self._timeout} seconds")
        try:
            self._request(self._pending.pop(done))
            return done.result()
        finally:
            del done  # A cycle through its error would keep the threads of a dropped pass alive.

    def _request(self, worker: int) -> None:
        with contextlib.suppress(StopIteration):
            indices, future = next(self._indices), Future[Any]()
            self._pending[future] = worker
            if self._on_demand:
                self._held_back[future] = indices
            else:
                seeds.note_reading(future)
                self._workers[worker].tasks.put((future, indices))

    def _wait(self) -> "Future[Any] | None":
        """The next batch to give out, or None if the time is up."""
        first = next(iter(self._pending))
        if first in self._held_back:
            self._workers[self._pending[first]].tasks.put((first, self._held_back.pop(first)))
        wanted = [first] if self._in_order else list(self._pending)
        end = time.monotonic() + (self._timeout or math.inf)
        while (done := next(filter(Future.done, wanted), None)) is None:
            if (left := end - time.monotonic()) <= 0:
                break
            futures.wait(wanted, min(left, STEP), futures.FIRST_COMPLETED)
        return done

    def _refuse_shared_handles(self) -> None:
        for _, problem in shared_handles(*self._parts):
            raise ArgumentError(f'{problem}. {HANDLE_FIX} Or use worker_method="process".')


class _Worker(threading.Thread):
    """Reads through an iterator of torch's with no workers, which also collates and pins."""

    def __init__(
        self,
        start: Callable[[Any], Any],
        epochs: PinnedEpochs,
        generator: torch.Generator,
        pins: bool,
        is_ahead: bool,
    ) -> None:
        super().__init__(name="mpdata-worker", daemon=True)
        self.tasks: SimpleQueue[Task | None] = SimpleQueue()
        self.is_ready, self.is_stopped = threading.Event(), False
        self._epochs, self._generator, self._is_ahead = epochs, generator, is_ahead
        # A new thread would pin through the first GPU, whichever this rank uses.
        self._device = torch.cuda.current_device() if pins and torch.cuda.is_available() else None
        self._next_indices: list[Any] = []
        self._batches = start(_popped(self._next_indices))

    def run(self) -> None:
        try:
            seeds.draw_from(self._generator, self._is_ahead)
            if torch.backends.openmp.is_available():
                torch.get_num_threads()  # A thread's first call would undo the next line.
                torch.set_num_threads(1)
            if self._device is not None:
                torch.cuda.set_device(self._device)
        finally:
            self.is_ready.set()
            while self._serve():
                pass

    def _serve(self) -> bool:
        task = self.tasks.get()
        if task is None:
            return False
        future, indices = task
        try:
            self._next_indices.append(indices)
            with self._epochs:
                future.set_result(None if self.is_stopped else next(self._batches))
        except BaseException as error:
            future.set_exception(error)
        del task, future  # The error's traceback holds this frame.
        return True


def _popped(values: list[Any]) -> Iterator[Any]:
    while True:
        yield values.pop()


@contextlib.contextmanager
def _one_core_each() -> Iterator[None]:
    """A worker's ``set_num_threads`` also sets the default of later threads, so put that back."""
    before = torch.get_num_threads()
    try:
        yield
    finally:
        if before != 1 and torch.backends.openmp.is_available():
            torch.set_num_threads(before)


def _stop(workers: list[_Worker], owner: int) -> None:
    if os.getpid() != owner:  # A forked child has none of these threads.
        return
    for worker in workers:
        worker.is_stopped = True
        worker.tasks.put(None)
    end = time.monotonic() + LONGEST_JOIN
    for worker in workers:
        if worker.is_alive() and worker is not threading.current_thread():
            worker.join(max(0, end - time.monotonic()))
    workers.clear()
