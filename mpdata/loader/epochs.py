"""Give each pass its epoch, unless the user has chosen one.

mpdata's datasets and samplers know whether the user called ``set_epoch``. Any other sampler has
only its ``epoch``, so the loader notes what it left there, and takes any other value as the
user's. When a pass ends it leaves the next epoch, so that the user can ask for the same one again.
"""

import contextlib
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mpdata.datasets.base import LazyFileDataset, set_epochs
from mpdata.datasets.samplers.base import EpochSampler
from mpdata.process.walk import attributes


@dataclass
class Note:
    """What loaders know of one sampler. A pickled loader holds one, so it must keep its fields."""

    left: int | None = 0  # The epoch that a loader left in it, or None once the user has set one.
    passes: int = 0  # How many passes have set its epoch.


Notes = Sequence[tuple[Any, Note]]  # Samplers, each with its note.

_notes: dict[int, Note] = {}  # By the id of the sampler, which several loaders may share.


def samplers_in(loader: Any) -> list[Any]:
    """The loader's samplers, and those that they wrap."""
    queue = [loader.batch_sampler, loader.sampler]
    for sampler in queue:
        inner = map(attributes(sampler).get, ("sampler", "batch_sampler"))
        queue.extend(s for s in inner if s is not None and all(s is not other for other in queue))
    return [sampler for sampler in queue if sampler is not None]


class PassEpoch:
    """The epoch of one pass, in its datasets and samplers.

    Attributes:
        notes: For the loader to keep, and to give to its next pass.
        chosen: The epoch that the user has set on a dataset or sampler, if there is one.
        inherited: The epoch that another loader left in a sampler that is new to this one.
    """

    def __init__(self, datasets: list[LazyFileDataset], samplers: list[Any], known: Notes) -> None:
        self.notes = [(s, _note_of(s, known)) for s in samplers if _has_epoch(s)]
        self._datasets = [one for one in datasets if not one._mpdata_epoch.is_chosen]
        self._begun: list[tuple[Any, Note, int]] = []
        chosen = [one._mpdata_epoch.get() for one in datasets if one._mpdata_epoch.is_chosen]
        self.inherited = 0
        for sampler, note in self.notes:
            is_ours = isinstance(sampler, EpochSampler)
            if sampler.epoch != note.left or (is_ours and sampler._is_chosen):
                note.left = None
                chosen.append(sampler.epoch)
            elif not is_ours and all(sampler is not other for other, _ in known):
                # The user may have set that very epoch, in a loop that makes a loader for each.
                self.inherited = sampler.epoch
        self.chosen: int | None = next(iter(chosen), None)

    def begin(self, epoch: int) -> None:
        """Set the epoch wherever the user has not."""
        set_epochs(self._datasets, epoch)
        for dataset in self._datasets:
            dataset._mpdata_epoch.is_chosen = False
        samplers = [pair for pair in self.notes if pair[1].left is not None]
        for sampler, _ in samplers:
            sampler.set_epoch(epoch)
        for sampler, note in samplers:  # Only now, since one may set another that it wraps.
            note.left, note.passes = sampler.epoch, note.passes + 1
            if isinstance(sampler, EpochSampler):
                sampler._is_chosen = False
            else:
                self._begun.append((sampler, note, note.passes))

    def expect(self, epoch: int) -> None:
        """Leave this epoch in the samplers, as the pass before it would have."""
        for sampler, note in self.notes:
            if note.left is not None and not isinstance(sampler, EpochSampler):
                note.left = sampler.epoch = epoch

    def end(self) -> None:
        """Leave the next epoch in the samplers that nobody has set since the pass began."""
        while self._begun:
            sampler, note, passes = self._begun.pop()
            if note.passes == passes and sampler.epoch == note.left:
                note.left = sampler.epoch = sampler.epoch + 1


def _has_epoch(sampler: object) -> bool:
    return hasattr(sampler, "set_epoch") and isinstance(attributes(sampler).get("epoch"), int)


def _note_of(sampler: object, known: Notes) -> Note:
    """A pickled or deep-copied loader brings the notes on its copies of the samplers."""
    if (note := _notes.get(id(sampler))) is None:
        note = next((note for other, note in known if other is sampler), Note())
        with contextlib.suppress(TypeError):  # It has no weak references.
            weakref.finalize(sampler, _notes.pop, id(sampler), None).atexit = False
            _notes[id(sampler)] = note
    return note
