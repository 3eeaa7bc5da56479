"""Checks of ``AudioChunkDataset``'s arguments."""

import math
import numbers
import os

import numpy as np

from mpdata.datasets.audio.windows import Chunking
from mpdata.errors import ArgumentError
from mpdata.formats.signals import Signal


def check_peak(peak: float | None) -> float | None:
    is_number = isinstance(peak, numbers.Real) and not isinstance(peak, bool)
    if peak is not None and not (is_number and 0 < peak < math.inf):
        raise ArgumentError(f"peak must be a positive number, such as 0.95, not {peak!r}.")
    return peak


def check_feature_arguments(features: object, chunking: Chunking) -> None:
    if features is None:
        if chunking.feature_frames:
            raise ArgumentError("feature_frames needs features.")
    elif not callable(features) and not isinstance(features, str | os.PathLike):
        raise ArgumentError(f"features must be a folder or a function, not {features!r}.")
    elif chunking.hop_length is None:
        raise ArgumentError("features needs hop_length, the number of samples per frame.")


def check_pad_value(name: str, value: float, signals: list[Signal]) -> float:
    if not isinstance(value, numbers.Real):
        raise ArgumentError(f"{name} must be a number, not {value!r}.")
    for dtype in map(np.dtype, {signal.dtype for signal in signals}):
        if dtype.kind != "f" and not (
            np.iinfo(dtype).min <= float(value) <= np.iinfo(dtype).max and value % 1 == 0
        ):
            raise ArgumentError(f"{name}={value!r} does not fit the arrays' dtype, {dtype.name}.")
    return value
