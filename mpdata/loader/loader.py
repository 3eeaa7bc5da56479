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
from mpdata.loader.position import Order, Position
from mpdata.loader.starting import starting
from mpdata.loader.worker_setup import SetupAttribute, WorkerSetup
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
    _marked: Sequence[Any] = ()  # the samplers themselves: Lightning copies this to a new loader
    _position: Position | None = None  # of the pass that moved last
    _loaded: dict[str, Any] | None = None
    _persistent: tuple[WorkerSetup, Order] | None = None

    def __iter__(self) -> Any:
        resumes = self._loaded is not None
        if self._iterator is None:
            # Lightning ends persistent workers so. New ones must not get the old ones' buffers.
            self._persistent = None
        self._position = where = self._begin_pass()
        sampler = "sampler" if self.batch_sampler is None else "batch_sampler"
        order = Order(getattr(self, sampler), where)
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
                elif not isinstance(self.dataset, DATA_PIPES):  # torch looks at those
                    parts["dataset"] = SetupAttribute(setup, "dataset")
            if resumes and where.batches:
                stack.enter_context(position.global_generators_kept())
            stack.enter_context(self._replaced({**parts, sampler: order}))
            batches = super().__iter__()
            if self.persistent_workers and self.num_workers:
                self._persistent = setup, order
        return LoaderIterator(self, batches, where, pinned)

    def state_dict(self) -> dict[str, Any]:
        """Where the current pass stands, for a checkpoint. It follows torchdata's protocol."""
        length = None
        with contextlib.suppress(TypeError, NotImplementedError):  # a sampler need have none
            length = len(self.sampler if self.batch_sampler is None else self.batch_sampler)  # type: ignore[arg-type]
        return dict(self._loaded or (self._position or Position(0, [])).state(length))

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Have the next pass go on from a saved one, with any number of workers."""
        self._loaded = position.checked(state_dict)
        self._marked = epochs.mark(self, self._marked)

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
        if had_begun and self.persistent_workers:  # torch draws their seed once, and it has
            where.start_here()
        return where

    def _still_to_do(self, saved: Any, wanted: int | None, generators: list[Any]) -> Any:
        """The saved state if this pass is to go on with it, or else None."""
        sampler = self.sampler if self.batch_sampler is None else self.batch_sampler
        is_stream = isinstance(self.dataset, torch.utils.data.IterableDataset)
        # A trainer that counts batches never sees the end of a pass.
        at_end = saved["batches"] == saved["length"]
        if saved["finished"] or (at_end if wanted is None else wanted != saved["epoch"]):
            self._passes += 1
            if generators and not is_stream:  # they must stand where that pass left them
                whole = Position(0, generators, {**saved, "checksum": None})
                rest = None if saved["finished"] or at_end else 1  # a sampler may be endless
                with position.global_generators_kept():
                    collections.deque(itertools.islice(whole.indices(sampler), rest), maxlen=0)
            return None
        if is_stream or not getattr(self, "in_order", True):
            if saved["batches"]:
                cause = "an iterable dataset" if is_stream else "in_order=False"
                warnings.warn(f"With {cause}, the saved epoch starts over.", stacklevel=4)
            return None
        return saved if saved["random"] else None

    @contextlib.contextmanager
    def _replaced(self, parts: dict[str, Any]) -> Iterator[None]:
        """Torch reads these as a pass starts. At any other time they are the user's own."""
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
            self._failed += not str(error).startswith(
                "DataLoader timed out"
            )  # that one still comes
            raise
        # A batch that failed is behind us once the user goes on. Until then a new run retries it.
        self._where.batches += 1 + self._failed
        self._failed = 0
        return batch

    def __len__(self) -> int:
        return len(self._batches)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_batches"), name)
