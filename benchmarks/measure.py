"""Timing sides in turn, and checking that they give the same data."""

import dataclasses
import gc
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import torch

T = TypeVar("T")
CHECKED_BATCHES = 12  # enough for each worker to use its buffers again


class Disagreement(Exception):
    """Two sides gave different data, so their times cannot be compared."""


@dataclasses.dataclass
class Result:
    """One line of the table. Times are in seconds, one for each repeat."""

    work: str
    baseline: str
    mode: str
    target: float | None
    theirs: list[float] = dataclasses.field(default_factory=list)  # empty when skipped
    ours: list[float] = dataclasses.field(default_factory=list)
    items: int | None = None  # in a pass; None for a single wait
    floor: list[float] = dataclasses.field(default_factory=list)
    floor_name: str = ""
    skipped: str = ""

    @property
    def ratios(self) -> list[float]:
        return [theirs / ours for theirs, ours in zip(self.theirs, self.ours, strict=True)]

    @property
    def ratio(self) -> float:
        return statistics.median(self.ratios)

    @property
    def verdict(self) -> str:
        if self.skipped:
            return f"skipped: {self.skipped}"
        if self.target is None:
            return ""
        return "met" if self.ratio >= self.target else "missed"


def interleave(sides: Mapping[str, Callable[[], T]], repeats: int) -> dict[str, list[T]]:
    """Run every side once per repeat, in an order that turns round, so that drift hits all."""
    results: dict[str, list[T]] = {name: [] for name in sides}
    for repeat in range(repeats):
        for name in reversed(list(sides)) if repeat % 2 else sides:
            results[name].append(sides[name]())
    return results


def timed(work: Callable[[], object], clock: Callable[[], float]) -> Callable[[], float]:
    def run() -> float:
        gc.collect()  # or one side would pay for the garbage of another
        start = clock()
        work()
        # Windows counts CPU time in steps of 16 ms, so a tiny pass can take none.
        return max(clock() - start, 1e-9)

    return run


def timed_pass(loader: Any, batches: int) -> Callable[[], float]:
    """CPU time without workers. With them, wall time, their start and end included."""

    def one_pass() -> None:
        if (seen := sum(1 for _ in loader)) != batches:
            raise Disagreement(f"A pass gave {seen} batches, not {batches}.")

    return timed(one_pass, time.perf_counter if loader.num_workers else time.process_time)


def check(
    label: str,
    loader: Iterable[Any],
    groups: list[list[int]],
    expected: Callable[[list[int], Any], Mapping[str, Any]],
    tolerance: float,
) -> None:
    """Compare the first batches with ``expected(indices, batch)``."""
    for indices, batch in zip(groups[:CHECKED_BATCHES], loader, strict=False):
        for key, want in expected(indices, batch).items():
            where = f"{label}: {key!r} differs in the batch that begins with item {indices[0]}."
            if not isinstance(want, torch.Tensor):
                if batch[key] != want:
                    raise Disagreement(where)
                continue
            got = batch[key]
            if (got.shape, got.dtype) != (want.shape, want.dtype):
                raise Disagreement(
                    f"{where} It is {got.dtype} {list(got.shape)}, "
                    f"not {want.dtype} {list(want.shape)}."
                )
            if not torch.equal(got, want) and not (gap := (got - want).abs().max()) <= tolerance:
                raise Disagreement(f"{where} The gap is {gap:.3g}, and {tolerance:.3g} is allowed.")
