"""Watch a loader's workers for repeated draws, repeated rows and stalls, and warn once of each.

A worker sends what it saw along with a batch. The parent weighs that when it is next asked for a
batch, so the first batch waits for none of it.
"""

import collections
import itertools
import multiprocessing
import warnings
import weakref
from collections.abc import Callable
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from mpdata.loader.repeated_draws import Change, DrawHistory, DrawWatch
from mpdata.loader.repeated_rows import RowHistory, Rows, RowWatch
from mpdata.loader.stalls import Stalls
from mpdata.process.stacks import StackFile
from mpdata.process.transfer import Reduced

Note = list[Change] | Rows


class _Memory:
    """What outlasts the workers of one pass."""

    def __init__(self) -> None:
        self.draws = DrawHistory()
        self.warned_of: set[str] = set()


_memories: dict[int, _Memory] = {}  # By the loader's id, so that nothing is added to the loader.
_watches: "weakref.WeakValueDictionary[int, Watch]" = weakref.WeakValueDictionary()
_numbers = itertools.count()


class Watch:
    """The parent's side, for one set of workers."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        if id(loader) not in _memories:
            _memories[id(loader)] = _Memory()
            weakref.finalize(loader, _memories.pop, id(loader), None).atexit = False
        self._memory, self._number = _memories[id(loader)], next(_numbers)
        _watches[self._number] = self
        self._inbox: collections.deque[Note] = collections.deque()
        self._rows = RowHistory()
        method = (loader.multiprocessing_context or multiprocessing).get_start_method()
        self._stalls = Stalls(loader.num_workers, loader.timeout, method)
        if isinstance(loader.dataset, IterableDataset):
            self._topic, is_possible = "rows", loader.num_workers > 1
        else:
            self._topic, is_possible = "draws", not getattr(loader, "reseed", False)
        topic = self._topic if is_possible and self._topic not in self._memory.warned_of else None
        self.in_workers = WorkerWatch(
            self._number, topic, loader.batch_sampler is not None, self._stalls
        )

    def next_batch(self, batches: Any) -> Any:
        """The next batch of torch's iterator."""
        self._read_notes()
        try:
            has_warned = "stall" in self._memory.warned_of
            return self._stalls.next_batch(batches, None if has_warned else self._warn_of_stall)
        except StopIteration:
            self._read_notes(is_last=True)
            raise

    def _read_notes(self, is_last: bool = False) -> None:
        while self._inbox:
            note = self._inbox.popleft()
            if self._topic in self._memory.warned_of:
                continue
            if isinstance(note, Rows):
                self._warn(self._topic, self._rows.warning(note), 6)
            else:
                self._warn(self._topic, self._memory.draws.warning(note, self._number), 6)
        if is_last:
            self._warn(self._topic, self._rows.last_warning(), 6)

    def _warn_of_stall(self, message: str) -> None:
        self._warn("stall", message, 13)  # Torch's frames lie between here and the user's loop.

    def _warn(self, topic: str, message: str | None, stacklevel: int) -> None:
        if message is not None and topic not in self._memory.warned_of:
            self._memory.warned_of.add(topic)
            warnings.warn(message, stacklevel=stacklevel)


class WorkerWatch:
    """The side that goes to each worker."""

    _stack: StackFile

    def __init__(self, number: int, topic: str | None, is_batched: bool, stalls: Stalls) -> None:
        self._number, self._topic, self._is_batched = number, topic, is_batched
        self._stacks, self._patience = stalls.stacks, stalls.patience
        self._draws: DrawWatch | None = None
        self._rows: RowWatch | None = None

    def start(self, worker: int) -> None:
        """Call this before any of the user's code runs in the worker."""
        self._stack = self._stacks[worker]
        self._stack.listen()
        self._stack.write_after(self._patience / 2)
        if self._topic == "rows":
            self._rows = RowWatch(worker)

    def begin_pass(self, roots: dict[str, object]) -> None:
        """Call this before each pass, and after ``worker_init_fn``, which may reseed."""
        if self._rows is not None:
            self._rows.begin_pass()
        if self._topic == "draws" and self._draws is None:
            self._draws = DrawWatch(roots)

    def message(self, items: Any, make: Callable[[Any], object]) -> object:
        """``make(items)``, with a note for the parent if there is something to tell."""
        note: Note | None = None
        if self._rows is not None:
            note = self._rows.note(items if self._is_batched else [items])
        message = make(items)
        if self._draws is not None:
            note = self._draws.changes()
        self._stack.write_after(self._patience / 2)
        return Reduced(_deliver, (self._number, note, message)) if note else message


def _deliver(number: int, note: Note, batch: object) -> object:
    """Runs as torch unpickles a batch, which may be in its thread that pins memory."""
    if (watch := _watches.get(number)) is not None:
        watch._inbox.append(note)
    return batch
