"""Notice a held random generator that gives the same draws in two workers, or in two epochs."""

import time
from typing import Any, NamedTuple

from mpdata.errors import listing
from mpdata.process.generators import Generator, held_by, state_digest, were_drawn

# Objects to search under each root: few before the first batch, and more after the second.
FIRST_BUDGET, LATER_BUDGET = 128, 640
MOST_WATCHED = 16
# A replay is about as quick as the draws were, so it gets twice their time, within these limits.
SHORTEST_REPLAY, LONGEST_REPLAY = 0.005, 1.0
MOST_REMEMBERED = 10_000


class Change(NamedTuple):
    """A generator's state as the worker found it, and when it was first seen to differ."""

    path: str
    kind: type[Generator]
    before: Any
    after: Any
    seconds: float  # The processor time in which it changed.


class DrawWatch:
    """The worker's side. It looks after batches 1, 2, 4, 8 and so on, so it costs ever less."""

    def __init__(self, roots: dict[str, object]) -> None:
        self._roots, self._batches, self._looked_at = roots, 0, time.process_time()
        self._found: dict[int, Generator] = {}
        self._unchanged: dict[str, tuple[Generator, Any]] = {}
        self._search(FIRST_BUDGET)

    def _search(self, budget: int) -> None:
        for path, generator in list(held_by(self._roots, budget).items())[:MOST_WATCHED]:
            if id(generator.source) not in self._found:
                self._found[id(generator.source)] = generator
                self._unchanged[path] = generator, generator.get_state()

    def changes(self) -> list[Change]:
        """Call this after each batch. Each generator is reported once."""
        self._batches += 1
        if self._batches.bit_count() > 1:
            return []
        found, earlier, self._looked_at = [], self._looked_at, time.process_time()
        seconds = self._looked_at - earlier
        for path, (generator, before) in list(self._unchanged.items()):
            if state_digest(after := generator.get_state()) != state_digest(before):
                found.append(Change(path, type(generator), before, after, seconds))
                del self._unchanged[path]
        if self._batches == 2:
            self._search(LATER_BUDGET)
        return found


class DrawHistory:
    """The parent's side, which lasts as long as the loader."""

    def __init__(self) -> None:
        # For each path and starting state, the crew in which it was first seen to change.
        self._first: dict[tuple[str, str], int] = {}
        self._reseeded: set[str] = set()

    def warning(self, changes: list[Change], crew: int) -> str | None:
        """Take in one worker's changes. ``crew`` numbers the workers that started together."""
        repeated, when = [], "epoch"
        for change in changes:
            key = change.path, state_digest(change.before)
            if key not in self._first:
                if len(self._first) < MOST_REMEMBERED:
                    self._first[key] = crew
            elif change.path not in self._reseeded:
                repeated.append(change)
                when = "worker" if self._first[key] == crew else when
        if not repeated:
            return None
        seconds = min(SHORTEST_REPLAY + 2 * max(each.seconds for each in repeated), LONGEST_REPLAY)
        drawn = were_drawn([(each.kind, each.before, each.after) for each in repeated], seconds)
        paths = [each.path for each, is_drawn in zip(repeated, drawn, strict=True) if is_drawn]
        if not paths:
            self._reseeded.update(each.path for each in repeated)
            return None
        fix = (
            "Workers start with copies of a generator that an object holds. Pass reseed=True to "
            "the loader, or draw from the global generators, which torch seeds for each worker."
        )
        if len(paths) == 1:
            fault = f"is a random generator that gives the same draws in every {when}"
            return f"{paths[0]} {fault}.\n{fix}"
        return listing(f"These random generators give the same draws in every {when}:", paths, fix)
