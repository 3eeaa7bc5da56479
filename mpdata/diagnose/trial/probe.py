"""Watch a dataset from inside a worker, as its ``worker_init_fn`` and ``collate_fn``.

The dataset is not wrapped, so it travels and is read just as in training. The global generators
get the same seed before the same step in every process. A randomly augmented item then comes out
the same everywhere, and a difference is a fault.
"""

import dataclasses
import functools
import weakref
from collections.abc import Callable
from typing import Any

import torch.utils.data

from mpdata.diagnose.faults import Symptom
from mpdata.diagnose.inspect.held_objects import open_handles, type_name
from mpdata.diagnose.inspect.pickling import is_sendable_tensor
from mpdata.diagnose.inspect.settings import Shown, shown
from mpdata.diagnose.target import CheckTarget, contents
from mpdata.diagnose.trial import fingerprints
from mpdata.diagnose.trial.fingerprints import GLOBAL_GENERATORS, global_states, state_of
from mpdata.diagnose.trial.sandbox import StackDumps
from mpdata.process import culprits

# The parent's handles by path, which a forked worker compares with its own.
_inherited: dict[str, Callable[[], object]] = {}


@dataclasses.dataclass
class Step:
    """What one batch showed. It goes to the parent in place of the batch."""

    worker: int
    number: int
    items: list[dict[str, str]]
    tensors: list[int]
    drawn: dict[str, str | None]  # the new state of each generator that the step drew from
    unsendable: Symptom | None = None
    # In the first step only:
    seeds: dict[str, str | None] = dataclasses.field(default_factory=dict)
    settings: Shown = dataclasses.field(default_factory=dict)
    reopened: set[str] = dataclasses.field(default_factory=set)


def remember_handle(path: str, handle: object) -> None:
    try:
        # The reference is weak, since LMDB cannot reopen while the old environment lives.
        _inherited[path] = weakref.ref(handle)
    except TypeError:
        _inherited[path] = lambda: handle


class Probe:
    def __init__(self, target: CheckTarget, dumps: StackDumps, seed: int) -> None:
        self.collate_fn, self.worker_init_fn = target.collate_fn, target.worker_init_fn
        self.is_batched, self.dumps, self.seed = target.is_batched, dumps, seed

    def start(self, worker: int) -> None:
        self.dumps.enable("worker")
        info: Any = torch.utils.data.get_worker_info()
        self.begin(info.dataset, worker)

    def begin(self, dataset: object, worker: int = -1) -> None:
        """Start to observe the dataset. ``worker`` is -1 for the read with no workers."""
        self.dataset, self.worker, self.number = dataset, worker, 0
        self._find_generators()
        self.settings = shown(dataset, self.collate_fn)
        if self.worker_init_fn is not None and worker >= 0:
            self.worker_init_fn(worker)
            self._find_generators()
        self.seeds = global_states()
        self._prepare()

    def collate(self, fetched: Any) -> Step:
        is_list = self.is_batched and type(fetched) is list  # __getitems__ may return anything.
        items = [dict(fingerprints.leaves(item)) for item in (fetched if is_list else [fetched])]
        batch = fetched if self.collate_fn is None else self.collate_fn(fetched)
        held = self._find_generators() if self.number == 0 else []
        drawn = {path: now for path, now in self._states().items() if now != self.before.get(path)}
        step = Step(self.worker, self.number, items, fingerprints.tensor_sizes(batch), drawn)
        if self.worker >= 0:
            step.unsendable = _unsendable(batch, "batch" if self.is_batched else "item")
        if self.number == 0:
            step.seeds, step.settings, step.reopened = self.seeds, self.settings, _reopened(held)
        self.number += 1
        self._prepare()
        return step

    def _find_generators(self) -> list[tuple[str, Any]]:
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


def _unsendable(batch: object, name: str) -> Symptom | None:
    """Report the innermost part of a batch that cannot reach the parent, if there is one."""
    failure = functools.partial(culprits.queue_error, skip=is_sendable_tensor, load=True)
    if (error := failure(batch)) is None:
        return None
    where, culprit = culprits.innermost(batch, name, failure, enter_callables=False)
    reason = (failure(culprit) or error).partition(".  ")[0].rstrip(".")
    return Symptom(
        "MP211", where, f"{where} ({type_name(culprit)}) cannot leave a worker: {reason}"
    )
