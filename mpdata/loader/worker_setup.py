"""Everything that a loader gives its workers, as one protected object."""

import contextlib
import ctypes
import gc
import inspect
import multiprocessing
import os
import sys
import threading
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset, default_collate

from mpdata.datasets.read_ahead import ReadAhead
from mpdata.datasets.wrappers import batch_source
from mpdata.loader.receiving import Channel
from mpdata.loader.reseeding import Reseeder
from mpdata.loader.sending import Sender
from mpdata.loader.stacking import Stacker
from mpdata.loader.watch import Watch
from mpdata.loader.whole import WholeBatches
from mpdata.process import private
from mpdata.process.epoch import PinnedEpochs
from mpdata.process.registry import protect
from mpdata.process.transfer import LoadFailure

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


class WorkerSetup:
    """Torch calls it as ``worker_init_fn``, and its ``collate`` method as ``collate_fn``."""

    _mpdata_name = "loader"  # how an attribute path in an error begins
    reads_ahead = False  # Whether some of the data is remote.

    def __init__(self, loader: DataLoader[Any], epochs: PinnedEpochs) -> None:
        self.dataset = loader.dataset
        self.collate_fn = loader.collate_fn
        self.worker_init_fn = loader.worker_init_fn
        self.epochs = epochs
        self._channels = [Channel(loader.prefetch_factor or 2) for _ in range(loader.num_workers)]
        self._files = [(channel.file, channel.number) for channel in self._channels]
        self._sender: Sender | None = None
        self._watch = Watch(loader)
        self._worker_watch = self._watch.in_workers
        # The workers of a stream may need equal generators, to shuffle alike before they split it.
        reseeds = getattr(loader, "reseed", False) and not isinstance(self.dataset, IterableDataset)
        self._reseeder = Reseeder() if reseeds else None
        protect(self)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_channels": [], "_watch": None}

    def begin_pass(self, epoch: int) -> None:
        """Runs in the parent before workers start, and before persistent ones start again."""
        if self._reseeder is not None:
            self._reseeder.announce(epoch)

    def next_batch(self, batches: Any) -> Any:
        """Runs in the parent, in place of ``next`` on torch's iterator."""
        return self._watch.next_batch(batches)

    def __call__(self, worker: int) -> None:
        """Set up a worker. The global changes made here affect no other process."""
        self._worker_watch.start(worker)
        self.epochs.hold()
        steps = private.collate_steps()
        if steps is not None:
            self._sender = Sender(*self._files[worker])
            if steps[torch.Tensor].__module__.startswith("torch."):  # else it is the user's own
                stacker = Stacker(self._sender, steps[torch.Tensor])
                steps[torch.Tensor] = stacker.stack
                if self.collate_fn is default_collate and _gives_single_items(self.dataset):
                    private.fetch_with(self.dataset, stacker.fetch)
        if self.reads_ahead:
            private.around_fetch(self.dataset, ReadAhead(self.dataset))
        threading.Thread(target=_end_with_parent, daemon=True).start()
        _keep_freed_memory()
        # Collections would visit, and so copy, every object that a fork inherited.
        gc.freeze()
        if self.worker_init_fn is not None:
            self.worker_init_fn(worker)
        if self._sender is not None and not self.reads_ahead:
            whole = WholeBatches(self.dataset, self.collate_fn, self._sender.take, self._send_whole)
            if whole.is_possible:
                private.around_fetch(self.dataset, whole)
        private.before_each_pass(self._begin_pass_in_worker)

    def _begin_pass_in_worker(self) -> None:
        roots: dict[str, object] = {"dataset": self.dataset, "loader.collate_fn": self.collate_fn}
        if self._reseeder is not None:
            self._reseeder.reseed(roots)
        self._worker_watch.begin_pass(roots)

    def collate(self, items: Any) -> object:
        return self._worker_watch.message(items, self._collate_and_pack)

    def _send_whole(self, batch: object) -> object:
        assert self._sender is not None
        return self._worker_watch.message(batch, self._sender.pack)

    def _collate_and_pack(self, items: Any) -> object:
        batch = self.collate_fn(items)
        return batch if self._sender is None else self._sender.pack(batch)


def _gives_single_items(dataset: object) -> bool:
    """Whether torch would ask for a batch's items one by one."""
    source = batch_source(dataset)
    has_batch_read = inspect.getattr_static(source, "__getitems__", None) is not None
    return not has_batch_read and not hasattr(type(source), "__getattr__")


class SetupAttribute:
    """Arrives in a spawned worker as one attribute of the setup."""

    def __init__(self, setup: WorkerSetup, name: str) -> None:
        self.setup, self.name = setup, name

    def __reduce__(self) -> tuple[Any, ...]:
        return _attribute_of, (self.setup, self.name)

    def __repr__(self) -> str:
        return repr(getattr(self.setup, self.name))


def _attribute_of(setup: WorkerSetup | LoadFailure, name: str) -> object:
    return setup if type(setup) is LoadFailure else getattr(setup, name)


def _end_with_parent() -> None:
    """Torch misses a parent's death under forkserver, and whenever the pipe to it is full."""
    parent = multiprocessing.parent_process()
    if parent is not None:
        parent.join()
        os._exit(1)


def _keep_freed_memory() -> None:
    """Stop glibc from giving each batch's items back to the system, only to fault them in again."""
    if sys.platform == "linux" and not any(name.startswith("MALLOC_") for name in os.environ):
        with contextlib.suppress(AttributeError, OSError):  # another C library
            mallopt = ctypes.CDLL(None).mallopt
            mallopt(M_MMAP_THRESHOLD, 32 << 20)
            mallopt(M_TRIM_THRESHOLD, 256 << 20)
