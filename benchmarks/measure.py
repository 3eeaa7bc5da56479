"""Timing sides in turn, and checking that they give the same data."""

import gc
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch

K, T = TypeVar("K"), TypeVar("T")
Gap = Callable[[torch.Tensor, torch.Tensor], float]


class Disagreement(Exception):
    """Two sides gave different data, so their times cannot be compared."""


def interleave(sides: Mapping[K, Callable[[], T]], repeats: int) -> dict[K, list[T]]:
    """Run every side once per repeat, in an order that turns round, so that drift hits all."""
    results: dict[K, list[T]] = {name: [] for name in sides}
    for repeat in range(repeats):
        gc.collect()
        # Otherwise a side would pay for searching the objects of every library that is imported.
        gc.freeze()
        try:
            for name in reversed(list(sides)) if repeat % 2 else sides:
                gc.collect()  # Or one side would pay for the garbage of another.
                results[name].append(sides[name]())
        finally:
            gc.unfreeze()
    return results


def seconds(work: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    start = clock()
    work()
    # Windows counts CPU time in steps of 16 ms, so a tiny pass can take none.
    return max(clock() - start, 1e-9)


def largest_gap(got: torch.Tensor, want: torch.Tensor) -> float:
    return float((got - want).abs().max())


def mean_gap(got: torch.Tensor, want: torch.Tensor) -> float:
    """For libraries whose decoders or filters differ."""
    return float((got - want).abs().mean())


def statistics_gap(got: torch.Tensor, want: torch.Tensor) -> float:
    """For sides that make their own random choices."""
    return float(torch.maximum((got.mean() - want.mean()).abs(), (got.std() - want.std()).abs()))


def check(
    label: str,
    batch: Mapping[str, Any],
    expected: Mapping[str, Any],
    tolerance: float = 0,
    gap: Gap = largest_gap,
) -> None:
    """Require each of the expected keys. Only floats may differ, and by ``tolerance`` at most."""
    for key, want in expected.items():
        got, where = batch[key], f"{label}: {key!r} differs."
        if not isinstance(want, torch.Tensor):
            if got != want:
                raise Disagreement(where)
        elif (got.shape, got.dtype) != (want.shape, want.dtype):
            raise Disagreement(
                f"{where} It is {got.dtype} {list(got.shape)}, not {want.dtype} {list(want.shape)}."
            )
        elif not torch.equal(got, want):
            if not want.is_floating_point():
                raise Disagreement(where)
            if not (size := gap(got, want)) <= tolerance:
                raise Disagreement(f"{where} The gap is {size:.3g}, over {tolerance:.3g}.")
