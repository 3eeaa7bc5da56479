"""Where a pass stands, and how to get back there in another run.

A sampler's order is not stored. The state of the generators that it drew from is, so the order
can be drawn again and its first batches skipped without reading them.
"""

import array
import contextlib
import itertools
import random
import warnings
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from mpdata.errors import ArgumentError

# Format 1: the keys of ``Position.state``. Values are what ``torch.load`` takes by default.
FORMAT = 1


class Position:
    """One pass. It stands in for the loader's sampler, to see and to skip what that gives."""

    def __init__(self, epoch: int, generators: list[torch.Generator], saved: Any = None) -> None:
        self.epoch = epoch
        self.batches = 0 if saved is None else saved["batches"]
        self.is_finished = False
        self._generators = generators
        self._saved = saved
        # A sampler draws either when it is asked for an iterator, or for its first index.
        self._random: list[Any] = [] if saved is None else saved["random"]
        self._sums = array.array("L", [0])
        self._start: dict[str, Any] | None = None

    def start_here(self) -> None:
        """Draw the order from the generators as they are now, whatever torch draws first."""
        self._start = _snapshot(self._generators)

    def state(self, length: int | None = None) -> dict[str, Any]:
        drawn = self.batches < len(self._sums)
        upcoming = [_snapshot(self._generators)] if len(self._random) == 1 else []
        return {
            "format": FORMAT,
            "epoch": int(self.epoch),
            "batches": self.batches,
            "finished": self.is_finished,
            "length": length,
            "random": self._random + upcoming,
            "checksum": self._sums[self.batches] if drawn else (self._saved or {}).get("checksum"),
            "rank": _rank(),
        }

    def indices(self, sampler: Any) -> Iterator[Any]:
        if self._saved is not None:
            return self._replay(sampler)
        if self._start is not None:
            _restore(self._start, self._generators)
        self._random = [_snapshot(self._generators)]
        return self._record(iter(sampler))

    def _record(self, indices: Iterator[Any]) -> Iterator[Any]:
        self._random.append(_snapshot(self._generators))
        yield from map(self._note, indices)

    def _note(self, index: Any) -> Any:
        first, size = (index[0], len(index)) if type(index) is list and index else (index, 1)
        text = b"%d %d," % (first, size) if isinstance(first, int | np.integer) else b""
        self._sums.append(zlib.crc32(text, self._sums[-1]))
        return index

    def _replay(self, sampler: Any) -> Iterator[Any]:
        count = self._saved["batches"]
        with global_generators_kept():
            for snapshot in self._random[:1]:
                _restore(snapshot, self._generators)
            indices = map(self._note, iter(sampler))
            for snapshot in self._random[1:]:
                _restore(snapshot, self._generators)
            upcoming = list(itertools.islice(indices, count, count + 1))
        # Trainers give every rank the first rank's state, whose indices are its own.
        comparable = self._saved["rank"] == _rank() and self._saved["checksum"] is not None
        if comparable and self._sums[count : count + 1].tolist() != [self._saved["checksum"]]:
            warnings.warn(
                f"The first {count:,} batches are not those of the saved run, so this epoch will "
                "repeat some items and miss others. Keep the dataset, batch size, sampler, seed "
                "and number of ranks as they were.",
                stacklevel=2,
            )
        yield from itertools.chain(upcoming, indices)


class Order:
    """What torch takes for the sampler. Persistent workers keep one for all passes."""

    def __init__(self, sampler: Any, position: Position) -> None:
        self.sampler, self.position = sampler, position

    def __iter__(self) -> Iterator[Any]:
        return self.position.indices(self.sampler)

    def __len__(self) -> int:
        return len(self.sampler)


def checked(state: Any) -> dict[str, Any]:
    keys = Position(0, []).state().keys()
    if isinstance(state, dict) and state.get("format", FORMAT) != FORMAT:
        raise ArgumentError(f"state has format {state['format']}. Upgrade mpdata to load it.")
    if not isinstance(state, dict) or not keys <= state.keys():
        raise ArgumentError("state must be what mpdata.DataLoader.state_dict() returned.")
    return dict(state)


@contextlib.contextmanager
def global_generators_kept() -> Iterator[None]:
    """A resumed run must not draw again what the saved run had drawn before its checkpoint."""
    before = _snapshot([])
    try:
        yield
    finally:
        _restore(before, [])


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


def _rank() -> int:
    dist = torch.distributed
    return dist.get_rank() if dist.is_available() and dist.is_initialized() else 0
