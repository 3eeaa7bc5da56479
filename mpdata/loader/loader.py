"""``mpdata.DataLoader``."""

import collections
import contextlib
import itertools
import multiprocessing
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import torch.utils.data

from mpdata.loader import epochs, position
from mpdata.loader.position import Position, State, TrackedSampler
from mpdata.loader.starting import starting
from mpdata.loader.worker_setup import SetupAttribute, WorkerSetup
from mpdata.process import private
from mpdata.process.locks import process_lock

T = TypeVar("T", covariant=True)
DATA_PIPES = tuple(
    getattr(torch.utils.data, name)
    for name in ("IterDataPipe", "MapDataPipe")
    if hasattr(torch.utils.data, name)
)


class DataLoader(torch.utils.data.DataLoader[T]):
    """A drop-in replacement for ``torch.utils.data.DataLoader``, with the same batches.

    Any dataset gets the guarantees of ``worker_safe``, and so do ``collate_fn`` and
    ``worker_init_fn``. A script needs no main guard. Batches travel in shared buffers that are
    used again, but never while you hold the batch or any view of it.

    Pass ``n`` of a loader runs as epoch ``n`` of its mpdata datasets and its samplers. Once you
    call ``set_epoch`` on one of them yourself, they all follow that instead.
    """

    _passes = 0
    _marked: Sequence[object] = ()  # Samplers, not a flag: Lightning copies it to new loaders.
    _position: Position | None = None  # of the pass that was advanced last
    _loaded: State | None = None
    _persistent: tuple[WorkerSetup, TrackedSampler] | None = None

    def __iter__(self) -> Any:
        resumes = self._loaded is not None
        if not private.has_persistent_workers(self):
            # Lightning can end persistent workers. New ones must not get the old ones' buffers.
            self._persistent = None
        self._position = where = self._begin_pass()
        sampler = "sampler" if self.batch_sampler is None else "batch_sampler"
        order = TrackedSampler(getattr(self, sampler), where)
        parts: dict[str, Any] = {}
        pinned = None
        with contextlib.ExitStack() as stack:
            stack.enter_context(process_lock("loader"))
            if self.num_workers == 0:
                pinned = epochs.Pinned(self.dataset)
            else:
                setup, order = self._persistent or (
                    WorkerSetup(self, epochs.Pinned(self.dataset)),
                    order,
                )
                setup.epochs.update()
                order.position = where
                method = (self.multiprocessing_context or multiprocessing).get_start_method()
                stack.enter_context(starting(method))
                parts = {"worker_init_fn": setup, "collate_fn": SetupAttribute(setup, "collate")}
                if method == "fork":
                    parts["collate_fn"] = setup.collate
                elif not isinstance(self.dataset, DATA_PIPES):  # Torch inspects a DataPipe.
                    parts["dataset"] = SetupAttribute(setup, "dataset")
            if resumes and where.batches:
                stack.enter_context(position.global_generators_kept())
            stack.enter_context(self._replaced({**parts, sampler: order}))
            batches = super().__iter__()
            if self.persistent_workers and self.num_workers:
                self._persistent = setup, order
        return LoaderIterator(self, batches, where, pinned)

    def state_dict(self) -> dict[str, Any]:
        """How far the current pass has got, for a checkpoint. It follows torchdata's protocol."""
        length = None
        with contextlib.suppress(TypeError, NotImplementedError):  # a sampler need have none
            length = len(self._top_sampler())
        return dict(self._loaded or (self._position or Position(0, [])).state(length))

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Have the next pass go on from a saved one, with any number of workers."""
        self._loaded = position.checked_state(state_dict)
        self._marked = epochs.mark(self, self._marked)

    def _top_sampler(self) -> Any:
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    def _begin_pass(self) -> Position:
        self._marked = epochs.mark(self, self._marked)
        chosen = epochs.chosen_by_user(self)
        wanted = next(iter(chosen.values()), None)
        found = (getattr(holder, "generator", None) for holder in (self, *epochs.samplers_in(self)))
        generators = list({id(g): g for g in found if isinstance(g, torch.Generator)}.values())
        saved, self._loaded = self._loaded, None
        had_begun = saved is not None and saved["random"]
        if saved is not None:
            self._passes = saved["epoch"]
            saved = self._still_to_do(saved, wanted, generators)
        epoch = self._passes if wanted is None else wanted
        epochs.advance(self, epoch, chosen)
        self._passes += 1
        where = Position(epoch, generators, saved)
        if had_begun and self.persistent_workers:  # They are seeded only on the first pass.
            where.start_here()
        return where

    def _still_to_do(
        self, saved: State, wanted: int | None, generators: list[torch.Generator]
    ) -> State | None:
        """The saved state if this pass is to go on with it, or else None."""
        is_stream = isinstance(self.dataset, torch.utils.data.IterableDataset)
        # A trainer that counts batches never sees the end of a pass.
        at_end = saved["batches"] == saved["length"]
        if saved["finished"] or (at_end if wanted is None else wanted != saved["epoch"]):
            self._passes += 1
            if generators and not is_stream:  # Advance them as the saved pass did.
                whole = Position(0, generators, {**saved, "checksum": None})
                rest = None if saved["finished"] or at_end else 1  # a sampler may be endless
                with position.global_generators_kept():
                    indices = whole.indices(self._top_sampler())
                    collections.deque(itertools.islice(indices, rest), maxlen=0)
            return None
        if is_stream or not getattr(self, "in_order", True):
            if saved["batches"]:
                cause = "an iterable dataset" if is_stream else "in_order=False"
                warnings.warn(f"With {cause}, the saved epoch starts over.", stacklevel=4)
            return None
        return saved if saved["random"] else None

    @contextlib.contextmanager
    def _replaced(self, parts: dict[str, Any]) -> Iterator[None]:
        """Replace attributes of the loader only while torch reads them to start a pass."""
        own = {name: vars(self)[name] for name in parts}
        vars(self).update(parts)
        try:
            yield
        finally:
            vars(self).update(own)


class LoaderIterator:
    """One pass over the data: torch's iterator, in the epoch that it began with."""

    def __init__(
        self, loader: DataLoader[Any], batches: Any, where: Position, pinned: epochs.Pinned | None
    ) -> None:
        self._loader, self._batches, self._where, self._pinned = loader, batches, where, pinned
        self._failed = 0

    def __iter__(self) -> "LoaderIterator":
        return self

    def __next__(self) -> Any:
        self._loader._position = self._where
        try:
            with self._pinned.held() if self._pinned else contextlib.nullcontext():
                batch = next(self._batches)
        except StopIteration:
            self._where.is_finished = True
            raise
        except Exception as error:
            # A timed-out batch is delivered later, so it does not count as failed.
            self._failed += not str(error).startswith("DataLoader timed out")
            raise
        # A failed batch counts only once a later one arrives. Until then, resuming retries it.
        self._where.batches += 1 + self._failed
        self._failed = 0
        return batch

    def __len__(self) -> int:
        return len(self._batches)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_batches"), name)
