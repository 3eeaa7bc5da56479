"""Batches of like length: ``LengthSampler`` beside lhotse's ``DynamicBucketingSampler``.

Run it as ``python -m benchmarks.lengths``. Without lhotse, its rows are left out.
"""

import argparse
import importlib.util
import time
import warnings
from collections.abc import Callable
from statistics import median

import numpy as np

from benchmarks.measure import Disagreement
from mpdata import LengthSampler

SHORTEST, LONGEST, LIMIT, RATE = 1, 35, 200, 16_000
MOST_PADDING, MOST_SECONDS = 0.03, 2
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


def table_row(name: str, lengths: np.ndarray, plan: Plan, repeats: int) -> str:
    """The time covers making the sampler and listing one epoch."""
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        batches = plan()
        seconds.append(time.process_time() - start)
    if not np.array_equal(np.sort(np.concatenate(batches)), np.arange(len(lengths))):
        raise Disagreement(f"{name} does not give each item once.")
    padded = np.array([len(batch) * lengths[batch].max() for batch in batches])
    padding, taken = 1 - lengths.sum() / padded.sum(), median(seconds)
    is_met = padding < MOST_PADDING and taken < MOST_SECONDS and padded.max() <= LIMIT
    cells = [
        *(name, f"{len(lengths):,}", f"{len(batches):,}", f"{padding:.2%}"),
        *(f"{padded.max():.1f} s", f"{taken:.3f} s"),
        ("met" if is_met else "missed") if name == "mpdata" else "",
    ]
    return f"| {' | '.join(cells)} |"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=20_000, help="lengths for both sides")
    parser.add_argument("--many", type=int, default=1_000_000, help="lengths for mpdata alone")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args(arguments)
    few, many = random_lengths(args.count), random_lengths(args.many)
    print("| Sampler | Lengths | Batches | Padding | Largest batch | CPU time | Target |")
    print("|---" * 7 + "|")
    for buckets in (10, 30, 100) if importlib.util.find_spec("lhotse") else ():
        name = f"lhotse, {buckets} buckets"
        print(table_row(name, few, with_lhotse(few, buckets), args.repeats), flush=True)
    for lengths in (few, many):
        print(table_row("mpdata", lengths, with_mpdata(lengths), args.repeats), flush=True)


if __name__ == "__main__":
    main()
