"""Watch a dataset from inside a worker, as its ``worker_init_fn`` and ``collate_fn``.

The dataset is not wrapped, so it travels and is read just as in training. The global generators
get the same seed before the same step in every process. A randomly augmented item then comes out
the same everywhere, and a difference is a fault.
"""

import dataclasses
import io
import pickle
import weakref
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch.utils.data

from mpdata.diagnose.inspect import settings
from mpdata.diagnose.inspect.held_objects import open_handles, type_name
from mpdata.diagnose.inspect.pickling import is_sendable_tensor
from mpdata.diagnose.target import CheckTarget, contents
from mpdata.diagnose.trial import fingerprints
from mpdata.diagnose.trial.fingerprints import GLOBAL_GENERATORS, global_states, state_of
from mpdata.diagnose.trial.sandbox import Watch
from mpdata.process.walk import walk

# The parent's handles by path, which a forked worker compares with its own.
_inherited: dict[str, Callable[[], Any]] = {}


@dataclasses.dataclass
class Step:
    """What one batch showed. It goes to the parent in place of the batch."""

    worker: int
    number: int
    items: list[dict[str, str]]
    tensors: list[int]
    drawn: dict[str, str | None]  # the new state of each generator that the step drew from
    stuck: tuple[str, str] | None = None  # what cannot leave the worker, and why
    # In the first step only:
    seeds: dict[str, str | None] = dataclasses.field(default_factory=dict)
    settings: dict[str, str] = dataclasses.field(default_factory=dict)
    reopened: set[str] = dataclasses.field(default_factory=set)


def remember(path: str, handle: Any) -> None:
    try:
        # Weakly, since LMDB cannot be opened again while the old environment lives.
        _inherited[path] = weakref.ref(handle)
    except TypeError:
        _inherited[path] = lambda: handle


class Probe:
    def __init__(self, target: CheckTarget, watch: Watch, seed: int) -> None:
        self.collate_fn, self.worker_init_fn = target.collate_fn, target.worker_init_fn
        self.is_batched, self.watch, self.seed = target.is_batched, watch, seed

    def start(self, worker: int) -> None:
        self.watch.arm("worker")
        info: Any = torch.utils.data.get_worker_info()
        self.begin(info.dataset, worker)

    def begin(self, dataset: Any, worker: int = -1) -> None:
        """Worker -1 is the read with no workers."""
        self.dataset, self.worker, self.number = dataset, worker, 0
        self.settings = settings.shown(settings.values_in(self._look()))
        if self.worker_init_fn is not None and worker >= 0:
            self.worker_init_fn(worker)
            self._look()
        self.seeds = global_states()
        self._prepare()

    def collate(self, fetched: Any) -> Step:
        items = [
            dict(fingerprints.leaves(i)) for i in (fetched if self._is_list(fetched) else [fetched])
        ]
        batch = fetched if self.collate_fn is None else self.collate_fn(fetched)
        held = self._look() if self.number == 0 else []
        drawn = {path: now for path, now in self._states().items() if now != self.before.get(path)}
        step = Step(self.worker, self.number, items, fingerprints.tensor_sizes(batch), drawn)
        if self.worker >= 0:
            step.stuck = _stuck(batch, "batch" if self.is_batched else "item")
        if self.number == 0:
            step.seeds, step.settings, step.reopened = self.seeds, self.settings, _reopened(held)
        self.number += 1
        self._prepare()
        return step

    def _is_list(self, fetched: Any) -> bool:
        return self.is_batched and type(fetched) is list  # __getitems__ may return anything

    def _look(self) -> list[tuple[str, Any]]:
        seen = set(map(id, GLOBAL_GENERATORS.values()))
        held = list(contents(self.dataset, "dataset", seen))
        held += contents(self.collate_fn, "loader.collate_fn", seen)
        self.generators = {path: value for path, value in held if state_of(value)}
        return held

    def _states(self) -> dict[str, str | None]:
        return global_states() | {path: state_of(g) for path, g in self.generators.items()}

    def _prepare(self) -> None:
        fingerprints.seed_globals(self.seed + self.number)
        self.before = self._states()


def _reopened(held: list[tuple[str, Any]]) -> set[str]:
    """The paths of inherited handles that this worker has dropped, or opened again elsewhere."""
    handles = open_handles(held) if _inherited else []
    old = {id(get()): path for path, get in _inherited.items()}
    own = {handle.identity for handle in handles if id(handle.value) not in old}
    kept = {old.get(id(handle.value)) for handle in handles if handle.identity not in own}
    return _inherited.keys() - kept


class _Sender(ForkingPickler):
    def reducer_override(self, value: Any) -> Any:
        return (int, ()) if is_sendable_tensor(value) else NotImplemented


def _failure(value: Any) -> str | None:
    file = io.BytesIO()
    try:
        _Sender(file).dump(value)
        pickle.loads(file.getvalue())
    except Exception as error:
        return f"{type(error).__name__}: {str(error).partition('.  ')[0].rstrip('.')}"
    return None


def _stuck(batch: Any, name: str) -> tuple[str, str] | None:
    """The innermost part of a batch that does not survive the way to the parent."""
    if (reason := _failure(batch)) is None:
        return None
    where, culprit = name, batch
    for path, value in walk(batch, name):
        is_inside = path.startswith((f"{where}.", f"{where}[")) and "<" not in path
        if is_inside and (inner := _failure(value)) is not None:
            where, culprit, reason = path, value, inner
            if callable(value):
                break
    return where, f"{where} ({type_name(culprit)}) cannot leave a worker: {reason}"
