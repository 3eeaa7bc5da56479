"""Batches of like length: ``LengthSampler`` beside lhotse's ``DynamicBucketingSampler``.

Run it as ``python -m benchmarks.lengths``.
"""

import importlib.util
import sys
import time
import warnings
from collections.abc import Callable
from statistics import median

import numpy as np

from benchmarks import command, measure
from benchmarks.report import ABSENT, Table
from mpdata import LengthSampler

SHORTEST, LONGEST, LIMIT, RATE = 1, 35, 200, 16_000
HEAD = ["Sampler", "Batches", "Padding", "Largest batch", "CPU time"]
Plan = Callable[[], list[list[int]]]


def random_lengths(count: int) -> np.ndarray:
    return np.random.default_rng(0).integers(SHORTEST * RATE, LONGEST * RATE, count) / RATE


def with_mpdata(lengths: np.ndarray) -> Plan:
    return lambda: list(LengthSampler(lengths, max_seconds=LIMIT))


def with_lhotse(lengths: np.ndarray, buckets: int) -> Plan:
    from lhotse import CutSet, MonoCut
    from lhotse.dataset import DynamicBucketingSampler

    cuts = CutSet.from_cuts(MonoCut(str(n), 0, float(one), 0) for n, one in enumerate(lengths))

    def plan() -> list[list[int]]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # It advises reading the cuts lazily.
            options = {"max_duration": LIMIT, "num_buckets": buckets, "shuffle": True}
            batches = DynamicBucketingSampler(cuts, **options)
            return [[int(cut.id) for cut in batch] for batch in batches]

    return plan


def line(name: str, lengths: np.ndarray, plan: Plan, repeats: int) -> list[str]:
    """The time covers making the sampler and listing one epoch."""
    batches: list[list[int]] = []

    def one_epoch() -> None:
        batches[:] = plan()

    taken = median(measure.seconds(one_epoch, time.process_time) for _ in range(repeats))
    if not np.array_equal(np.sort(np.concatenate(batches)), np.arange(len(lengths))):
        raise measure.Disagreement(f"{name} does not give each item once.")
    padded = np.array([len(batch) * lengths[batch].max() for batch in batches])
    padding = max(0, 1 - lengths.sum() / padded.sum())
    cells = f"{len(batches):,}", f"{padding:.2%}", f"{padded.max():.1f} s", f"{taken:.3f} s"
    return [f"{name}, {len(lengths):,} clips", *cells]


def run(settings: command.Settings) -> list[Table]:
    few, many = map(random_lengths, (200, 500) if settings.is_tiny else (20_000, 1_000_000))
    lines = [line("mpdata", one, with_mpdata(one), settings.repeats) for one in (few, many)]
    if importlib.util.find_spec("lhotse") is None:
        return [Table("lengths", HEAD, [*lines, ["lhotse", ABSENT, "", "", ""]])]
    for buckets in (10, 30, 100):
        name = f"lhotse with {buckets} buckets"
        lines.append(line(name, few, with_lhotse(few, buckets), settings.repeats))
    return [Table("lengths", HEAD, lines)]


ROWS = {"lengths": run}

if __name__ == "__main__":
    sys.exit(command.main(__doc__, ROWS))
