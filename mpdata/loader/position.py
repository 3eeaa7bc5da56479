"""How far a pass has got, and how to resume it in another run.

A sampler's order is not stored. The state of the generators that it drew from is, so the order
can be drawn again and its first batches skipped without reading them.
"""

import array
import contextlib
import itertools
import random
import warnings
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch

from mpdata.datasets.samplers.base import distributed_shard
from mpdata.errors import ArgumentError

# Format 1: the keys of ``Position.state``, of which release 0.1 wrote all but "drawn". The values
# are what ``torch.load`` takes by default.
FORMAT = 1
State = dict[str, Any]


class Position:
    """The progress of one pass. It records the sampler's indices, or skips them to resume."""

    _before_start: State | None = None

    def __init__(
        self, epoch: int, generators: list[torch.Generator], saved: State | None = None
    ) -> None:
        self.epoch = epoch
        self.batches = 0 if saved is None else saved["batches"]
        self.is_finished = False
        self._generators = generators
        self._saved = saved
        # A sampler draws either when it is asked for an iterator, or for its first index.
        self._random: list[dict[str, Any]] = [] if saved is None else saved["random"]
        self._sums = array.array("L", [0])  # the running checksum after each batch
        self._start: dict[str, Any] | None = None

    def start_here(self) -> None:
        """Draw the order from the generators as they are now, whatever torch draws first."""
        self._start = _snapshot(self._generators)

    @contextlib.contextmanager
    def resuming(self) -> Iterator[None]:
        """Undo what torch draws as a pass starts, since the saved run had drawn that already."""
        self._before_start = _snapshot([]) if self.batches else None
        try:
            yield
        finally:
            self._undo_start()

    def _undo_start(self) -> None:
        if self._before_start is not None:
            _restore(self._before_start, [])
            self._before_start = None

    def state(self, length: int | None = None) -> State:
        checksum = self._saved["checksum"] if self._saved else None
        if self.batches < len(self._sums):
            checksum = self._sums[self.batches]
        drawn = max(len(self._sums) - 1, (self._saved or {}).get("drawn", 0))
        upcoming = [_snapshot(self._generators)] if len(self._random) == 1 else []
        return {
            "format": FORMAT,
            "epoch": int(self.epoch),
            "batches": self.batches,
            "drawn": drawn,
            "finished": self.is_finished,
            "length": length,
            "random": self._random + upcoming,
            "checksum": checksum,
            "rank": distributed_shard()[0],
        }

    def indices(self, sampler: Iterable[Any]) -> Iterator[Any]:
        if self._saved is not None:
            return self._replay(sampler, self._saved)
        if self._start is not None:
            _restore(self._start, self._generators)
        self._random = [_snapshot(self._generators)]
        return self._record(iter(sampler))

    def _record(self, indices: Iterator[Any]) -> Iterator[Any]:
        self._random.append(_snapshot(self._generators))
        yield from map(self._add_to_checksum, indices)

    def _add_to_checksum(self, index: Any) -> Any:
        first, size = (index[0], len(index)) if type(index) is list and index else (index, 1)
        text = b"%d %d," % (first, size) if isinstance(first, int | np.integer) else b""
        self._sums.append(zlib.crc32(text, self._sums[-1]))
        return index

    def _replay(self, sampler: Iterable[Any], saved: State) -> Iterator[Any]:
        self._undo_start()  # Workers are sent indices while the pass starts, and those draws stay.
        count = saved["batches"]
        # The saved run's generators stood just after these draws. Any more would be made twice.
        drawn = max(saved.get("drawn", count + 1), count)
        with global_generators_kept(unless=self._random[-1] if not drawn else None):
            for snapshot in self._random[:1]:
                _restore(snapshot, self._generators)
            indices = map(self._add_to_checksum, iter(sampler))
            for snapshot in self._random[1:]:
                _restore(snapshot, self._generators)
            upcoming = list(itertools.islice(indices, count, max(drawn, 1)))
        # Trainers give every rank the first rank's state, whose checksum fits only that rank.
        comparable = saved["rank"] == distributed_shard()[0] and saved["checksum"] is not None
        if comparable and self._sums[count : count + 1].tolist() != [saved["checksum"]]:
            warnings.warn(
                f"The first {count:,} batches are not those of the saved run, so this epoch will "
                "repeat some items and miss others. Keep the dataset, batch size, sampler, seed "
                "and number of ranks as they were.",
                stacklevel=2,
            )
        yield from itertools.chain(upcoming, indices)


class TrackedSampler:
    """The sampler that torch is given. Persistent workers keep the same one for all passes."""

    def __init__(self, sampler: Any, position: Position) -> None:
        self.sampler, self.position = sampler, position

    def __iter__(self) -> Iterator[Any]:
        return self.position.indices(self.sampler)

    def __len__(self) -> int:
        return len(self.sampler)


def checked_state(state: object) -> State:
    keys = Position(0, []).state().keys() - {"drawn"}
    if isinstance(state, dict) and state.get("format", FORMAT) != FORMAT:
        raise ArgumentError(f"state has format {state['format']}. Upgrade mpdata to load it.")
    if not isinstance(state, dict) or not keys <= state.keys():
        raise ArgumentError("state must be what mpdata.DataLoader.state_dict() returned.")
    return dict(state)


@contextlib.contextmanager
def global_generators_kept(unless: State | None = None) -> Iterator[None]:
    """A resumed run must not draw again what the saved run had drawn before its checkpoint.

    Args:
        unless: A snapshot from before draws that the saved run had not made yet. A generator that
            stands exactly there is left to move on.
    """
    before = _snapshot([])
    try:
        yield
    finally:
        after = _snapshot([])
        moves_on = [name for name in before if unless and _same_state(before, unless, name)]
        _restore(before | {name: after[name] for name in moves_on}, [])


def _same_state(one: State, other: State, name: str) -> bool:
    if name == "torch":
        return torch.equal(one[name][0], other[name][0].cpu())
    return list(one[name][1]) == list(other[name][1]) and one[name][2] == other[name][2]


def _snapshot(generators: list[torch.Generator]) -> dict[str, Any]:
    name, keys, *rest = np.random.get_state()
    return {
        "python": random.getstate(),
        "numpy": (name, np.asarray(keys).tolist(), *rest),
        "torch": [generator.get_state() for generator in (torch.default_generator, *generators)],
    }


def _restore(snapshot: dict[str, Any], generators: list[torch.Generator]) -> None:
    version, values, gauss = snapshot["python"]
    random.setstate((version, tuple(values), gauss))
    np.random.set_state(tuple(snapshot["numpy"]))
    states = zip((torch.default_generator, *generators), snapshot["torch"], strict=False)
    for generator, state in states:
        generator.set_state(state.cpu())  # a checkpoint may have been mapped to a GPU
