"""What is being checked: a dataset, and the settings of its loader."""

import itertools
import multiprocessing
import types
from collections.abc import Iterator, Sequence
from multiprocessing.context import BaseContext
from typing import Any

import torch.utils.data

from mpdata.errors import ArgumentError, one_of
from mpdata.loader import starting
from mpdata.loader.loader import DataLoader
from mpdata.loader.threads import uses_threads
from mpdata.process.walk import is_users, walk

BATCHES, BATCH_SIZE = 4, 8
BUDGET = 10_000


class CheckTarget:
    """A dataset and its loader's settings. Constructing one runs none of the dataset's code."""

    _mpdata_name = "loader"
    _mpdata_isolated = True  # A spawned copy shares no small tensor with the caller.

    def __init__(self, dataset_or_loader: Any, start_methods: Sequence[str] | str | None) -> None:
        self.has_loader = issubclass(type(dataset_or_loader), torch.utils.data.DataLoader)
        loader = dataset_or_loader if self.has_loader else None
        self.dataset = dataset_or_loader.dataset if self.has_loader else dataset_or_loader
        cls = type(self.dataset)
        self.is_iterable = issubclass(cls, torch.utils.data.IterableDataset)
        needs = ["__getitem__"] if self.has_loader else ["__getitem__", "__len__"]
        is_indexed = all(hasattr(cls, name) for name in needs) and cls not in (str, bytes)
        if not (self.is_iterable or is_indexed):
            raise ArgumentError(
                "check takes a DataLoader, an IterableDataset, or an object with __getitem__ and "
                f"__len__, not a {cls.__name__}. For source files, run: mpdata check PATH"
            )
        self.uses_mpdata_loader = isinstance(loader, DataLoader)
        self.uses_threads = self.uses_mpdata_loader and uses_threads(loader)
        self.collate_fn = getattr(loader, "collate_fn", None)
        self.worker_init_fn = getattr(loader, "worker_init_fn", None)
        self.sampler: Any = getattr(loader, "sampler", None)
        self.batch_sampler: Any = getattr(loader, "batch_sampler", None)
        self.batch_size = getattr(loader, "batch_size", None)
        self.workers: int = getattr(loader, "num_workers", 2)
        self.prefetch: int = getattr(loader, "prefetch_factor", None) or 2
        self.is_persistent = bool(getattr(loader, "persistent_workers", False))
        self.reseeds = self.uses_mpdata_loader and bool(getattr(loader, "reseed", False))
        self.is_batched = self.batch_sampler is not None
        self.methods = _methods(start_methods, getattr(loader, "multiprocessing_context", None))
        self.pickling = tuple(method for method in self.methods if method != "fork")
        self.unguarded_at = starting.unguarded_at()

    def parts(self) -> dict[str, Any]:
        """What goes to a worker, by the name that its attribute paths begin with."""
        return {
            "dataset": self.dataset,
            "loader.collate_fn": self.collate_fn,
            "loader.worker_init_fn": self.worker_init_fn,
        }

    def held(self) -> Iterator[tuple[str, Any]]:
        seen: set[int] = set()
        for name, part in self.parts().items():
            yield from contents(part, name, seen)

    def names_used(self) -> set[str]:
        """The global and attribute names in the program's own code that a worker runs."""
        return {
            name
            for _, value in self.held()
            if type(value) is types.FunctionType and is_users(value)
            for name in value.__code__.co_names
        }

    def keys(self) -> list[Any]:
        """What to ask a map-style dataset for in each step of a trial."""
        if not self.has_loader:
            size, count = len(self.dataset), BATCHES * BATCH_SIZE
            keys: list[Any] = sorted({n * (size - 1) // (count - 1) for n in range(count)})
            keys = keys if size else []
        elif not self.is_batched:
            keys = list(itertools.islice(self.sampler, BATCHES * BATCH_SIZE))
        else:
            keys = [list(batch) for batch in itertools.islice(self.batch_sampler, BATCHES)]
            self.batch_size = self.batch_size or max(map(len, keys), default=0)
            # A collate_fn of the user's may count on a whole batch.
            if self.collate_fn is torch.utils.data.default_collate:
                keys = [batch[:BATCH_SIZE] for batch in keys]
        return keys * BATCHES if len(keys) < BATCHES else keys

    def place(self) -> tuple[str, int] | None:
        """Where the program's own dataset class, under any wrappers, makes an item."""
        for _, value in contents(self.dataset, "dataset", set()):
            for name in ("__getitem__", "__iter__"):
                method = getattr(type(value), name, None)
                if type(method) is types.FunctionType and is_users(method):
                    return method.__code__.co_filename, method.__code__.co_firstlineno
        return None


def contents(root: object, name: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """What the root holds, with a sample of each long container, to stay quick."""
    return walk(root, name, seen, budget=BUDGET)


def _methods(chosen: Sequence[str] | str | None, context: BaseContext | None) -> tuple[str, ...]:
    available = sorted(multiprocessing.get_all_start_methods())
    if chosen is None:
        return tuple(available) if context is None else (context.get_start_method(),)
    names = [chosen] if isinstance(chosen, str) else list(chosen)
    if not names:
        raise ArgumentError(f"start_methods is empty. Choose from {available}, or leave it out.")
    return tuple(sorted({one_of("start_methods", name, *available) for name in names}))
