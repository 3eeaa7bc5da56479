"""Parts of a resampled signal that equal the same part of resampling all of it."""

import math
from collections.abc import Callable

import numpy as np

# Samples at the lower rate. soxr's filter has fallen to rounding error after half as many.
MARGIN = 256


def resampled_length(samples: int, rate: int, new_rate: int) -> int:
    """The length that soxr gives, with its floating-point rounding."""
    return samples if rate == new_rate else int(samples / (rate / new_rate) + 0.5)


def read_resampled(
    read: Callable[[int, int], np.ndarray],
    samples: int,
    rate: int,
    new_rate: int,
    start: int,
    stop: int,
) -> np.ndarray:
    """``start`` to ``stop`` at the new rate. ``read`` gives ``[channels, span]`` at the old one."""
    import soxr

    margin = math.ceil(MARGIN * max(1, rate / new_rate))
    # Begin where both rates have a sample, or the result is shifted by a fraction of one.
    period = rate // math.gcd(rate, new_rate)
    first = max(0, start * rate // new_rate - margin) // period * period
    last = stop * rate // new_rate + margin
    known = read(first, min(last, samples))
    padded = np.zeros((last - first, len(known)), np.float32)
    padded[: known.shape[1]] = known.T
    skipped = first * new_rate // rate
    return soxr.resample(padded, rate, new_rate)[start - skipped : stop - skipped].T
