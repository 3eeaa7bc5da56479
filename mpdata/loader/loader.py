"""``mpdata.DataLoader``."""

import collections
import contextlib
import functools
import inspect
import itertools
import multiprocessing
import warnings
from typing import Any, TypeVar

import torch.utils.data

from mpdata.datasets.base import LazyFileDataset, datasets_in
from mpdata.datasets.read_ahead import ReadAhead, is_remote
from mpdata.datasets.samplers.base import EpochSampler
from mpdata.loader import position
from mpdata.loader.buffers import Buffers
from mpdata.loader.epochs import Notes, PassEpoch, samplers_in
from mpdata.loader.iterator import LoaderIterator
from mpdata.loader.position import Position, State, TrackedSampler
from mpdata.loader.starting import starting
from mpdata.loader.threads import ThreadPass, uses_threads
from mpdata.loader.whole import WholeBatches
from mpdata.loader.worker_setup import SetupAttribute, WorkerSetup
from mpdata.process.epoch import PinnedEpochs
from mpdata.process.private import PERSISTENT_ITERATOR, around_fetch, notice_deaths

T = TypeVar("T", covariant=True)
DATA_PIPES = tuple(
    getattr(torch.utils.data, name)
    for name in ("IterDataPipe", "MapDataPipe")
    if hasattr(torch.utils.data, name)
)


class DataLoader(torch.utils.data.DataLoader[T]):
    """A drop-in replacement for ``torch.utils.data.DataLoader``, with the same batches.

    Change the import and leave the dataset as it is. Open files, lambdas and classes defined in a
    notebook then work with ``num_workers > 0``, as with ``worker_safe``. That covers ``collate_fn``
    and ``worker_init_fn`` too, and a script needs no ``if __name__ == "__main__":`` guard.

    Batches come back from the workers in shared buffers. A buffer is never reused while you hold
    its batch or any view of it.

    Args:
        *args: The positional arguments of torch's loader, such as ``dataset`` and ``batch_size``.
        auto_epoch: Whether to call ``set_epoch(n)`` on mpdata's datasets and on the samplers for
            pass ``n``. Once you call ``set_epoch`` on one of them yourself, they all follow your
            calls. With False, the loader sets no epoch at all.
        reseed: Whether to reseed the random generators that the dataset holds, for each worker and
            epoch. Otherwise each worker starts from a copy of them, and repeats the same draws.
        worker_method: ``"process"``, or ``"thread"`` for workers that start at once and pickle
            nothing. With threads, the dataset, its transform and ``collate_fn`` must be
            thread-safe.
        **kwargs: The keyword arguments of torch's loader, such as ``shuffle`` and ``num_workers``.

    Raises:
        ArgumentError: ``worker_method`` is unknown. Or it is ``"thread"``, and you also passed an
            iterable dataset, ``worker_init_fn``, ``multiprocessing_context`` or ``reseed=True``.
        TransferError: During a pass, a value cannot be sent to a worker or back from one.

    Example:
        >>> loader = mpdata.DataLoader(
        ...     range(6), batch_size=2, num_workers=2, collate_fn=lambda x: sum(x)
        ... )
        >>> list(loader)
        [1, 5, 9]
    """

    auto_epoch = True  # The defaults serve a loader that release 0.1 pickled.
    reseed = False
    worker_method = "process"
    _passes = 0
    _notes: Notes = ()
    _position: Position | None = None  # Of the pass that was advanced last.
    _loaded: State | None = None
    _persistent: tuple[WorkerSetup, TrackedSampler] | None = None
    _thread_generators: list[torch.Generator] | None = None  # Those of persistent threads.

    def __init__(
        self,
        *args: Any,
        auto_epoch: bool = True,
        reseed: bool = False,
        worker_method: str = "process",
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.auto_epoch, self.reseed, self.worker_method = auto_epoch, reseed, worker_method
        uses_threads(self)
        if isinstance(self.sampler, EpochSampler) and self.batch_size is not None:
            name = type(self.sampler).__name__
            warnings.warn(f"{name} gives whole batches. Pass it as batch_sampler=.", stacklevel=2)

    def __iter__(self) -> Any:
        is_threaded = uses_threads(self)
        datasets = datasets_in(self.dataset)
        pass_epoch, where = self._begin_pass(datasets)
        self._position = where
        epochs = [dataset._mpdata_epoch for dataset in datasets]
        order = TrackedSampler(self._top_sampler(), where)
        reads_ahead = any(map(is_remote, datasets))
        with where.resuming():
            if self.num_workers == 0:
                pinned, batches = PinnedEpochs(epochs, for_workers=False), self._start(order)
                self._speed_up(batches, reads_ahead)
                return LoaderIterator(self, batches, where, pass_epoch, pinned)
            if is_threaded:
                pinned, kept = (
                    PinnedEpochs(epochs, for_workers=False),
                    self._thread_generators or [],
                )
                start = functools.partial(self._start_for_thread, reads_ahead)
                batches = ThreadPass(self, order, start, pinned, kept)
                self._thread_generators = kept if self.persistent_workers else None
                return LoaderIterator(self, batches, where, pass_epoch, pinned)
            # Lightning can end persistent workers. New ones must not get the old ones' buffers.
            if self._persistent and getattr(self, PERSISTENT_ITERATOR, None) is not None:
                setup, order = self._persistent
                order.position = where
                setup.epochs.update()
            else:
                setup = WorkerSetup(self, PinnedEpochs(epochs, for_workers=True))
                setup.reads_ahead = reads_ahead
            setup.begin_pass(where.epoch)
            method = (self.multiprocessing_context or multiprocessing).get_start_method()
            parts: dict[str, object] = {"worker_init_fn": setup, "collate_fn": setup.collate}
            if method != "fork":
                parts["collate_fn"] = SetupAttribute(setup, "collate")
                if not isinstance(self.dataset, DATA_PIPES):  # Torch inspects a DataPipe.
                    parts["dataset"] = SetupAttribute(setup, "dataset")
            with starting(method):
                batches = self._start(order, **parts)
            if method == "forkserver":
                notice_deaths(batches)
        if self.persistent_workers:
            vars(self).update({"_persistent": (setup, order), PERSISTENT_ITERATOR: batches})
        return LoaderIterator(self, batches, where, pass_epoch, setup)

    def _start(self, order: TrackedSampler, **parts: object) -> Any:
        """Have torch start a pass on a twin that has these parts, so this loader is unchanged."""
        # A subclass's __del__ might close what the twin shares with this loader.
        twin = object.__new__(DataLoader if hasattr(self, "__del__") else type(self))
        parts["sampler" if self.batch_sampler is None else "batch_sampler"] = order
        vars(twin).update(vars(self), **parts)
        return super(DataLoader, twin).__iter__()

    def _start_for_thread(self, reads_ahead: bool, indices: Any) -> Any:
        """What one thread reads through. Starting it draws from none of the user's generators."""
        batches = self._start(indices, num_workers=0, timeout=0, generator=torch.Generator())
        self._speed_up(batches, reads_ahead)
        return batches

    def _speed_up(self, batches: Any, reads_ahead: bool) -> None:
        """Have an iterator with no workers fetch remote items together, or read whole batches."""
        if reads_ahead:
            around_fetch(self.dataset, ReadAhead(self.dataset), batches)
        elif (whole := WholeBatches(self.dataset, self.collate_fn, Buffers().take)).is_possible:
            around_fetch(self.dataset, whole, batches)

    def __getstate__(self) -> dict[str, Any]:
        """A copy starts workers of its own."""
        workers = ("_persistent", "_thread_generators", PERSISTENT_ITERATOR)
        return {**vars(self), **dict.fromkeys(workers)}

    def state_dict(self) -> dict[str, Any]:
        """Record how far the current pass has got, for a checkpoint.

        It follows the protocol of torchdata's ``StatefulDataLoader``.

        Returns:
            A dict to save with ``torch.save``, and to pass to ``load_state_dict`` later.

        Example:
            >>> loader = mpdata.DataLoader(range(6), batch_size=2)
            >>> for batch in loader:
            ...     torch.save({"loader": loader.state_dict()}, "checkpoint.pt")
        """
        length = None
        with contextlib.suppress(TypeError, NotImplementedError):  # a sampler need have none
            length = len(self._top_sampler())
        return dict(self._loaded or (self._position or Position(0, [])).state(length))

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Make the next pass continue from a checkpoint. The number of workers may differ.

        With an iterable dataset or ``in_order=False``, the saved epoch starts over, with a warning.

        Args:
            state_dict: What ``state_dict()`` returned.

        Raises:
            ArgumentError: The dict did not come from ``state_dict()``, or needs a newer mpdata.

        Example:
            >>> loader = mpdata.DataLoader(range(6), batch_size=2)
            >>> batches = iter(loader)
            >>> next(batches)
            tensor([0, 1])
            >>> resumed = mpdata.DataLoader(range(6), batch_size=2)
            >>> resumed.load_state_dict(loader.state_dict())
            >>> list(resumed)
            [tensor([2, 3]), tensor([4, 5])]
        """
        self._loaded = saved = position.checked_state(state_dict)
        if self.auto_epoch:
            pass_epoch = PassEpoch([], samplers_in(self), self._notes)
            self._notes = pass_epoch.notes
            pass_epoch.expect(
                saved["epoch"] + (saved["finished"] or saved["batches"] == saved["length"])
            )

    def _top_sampler(self) -> Any:
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    def _begin_pass(self, datasets: list[LazyFileDataset]) -> tuple[PassEpoch, Position]:
        """Settle the epoch, and where in it the pass starts."""
        samplers = samplers_in(self)
        pass_epoch = PassEpoch(datasets, samplers, self._notes)
        self._notes, self._passes = pass_epoch.notes, max(self._passes, pass_epoch.inherited)
        wanted = pass_epoch.chosen
        found = (getattr(holder, "generator", None) for holder in (self, *samplers))
        generators = list({id(g): g for g in found if isinstance(g, torch.Generator)}.values())
        saved, self._loaded = self._loaded, None
        had_begun = saved is not None and saved["random"]
        if saved is not None:
            self._passes = saved["epoch"]
            saved = self._still_to_do(saved, wanted, generators)
        epoch = self._passes if wanted is None else wanted
        if self.auto_epoch:
            pass_epoch.begin(epoch)
        self._passes += 1
        where = Position(epoch, generators, saved)
        if had_begun and self.persistent_workers:  # They are seeded only on the first pass.
            where.start_here()
        return pass_epoch, where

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


def _full_signature() -> inspect.Signature:
    """Torch's parameters and then ours. Lightning reads them to make a loader like the user's."""
    ours = inspect.signature(DataLoader.__init__)
    stock = inspect.signature(torch.utils.data.DataLoader.__init__).parameters.values()
    added = (each for each in ours.parameters.values() if each.kind is each.KEYWORD_ONLY)
    return ours.replace(parameters=[*stock, *added])


DataLoader.__init__.__signature__ = _full_signature()  # type: ignore[attr-defined]
