"""Refuse clips that differ in rate, channels or dtype."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import numpy as np

from mpdata.errors import (
    ArgumentError,
    Problem,
    RecordError,
    listing,
    warn,
)
from mpdata.formats.signals import Signal, Signals

T = TypeVar("T")


def commonest(values: Iterable[T]) -> T:
    return Counter(values).most_common(1)[0][0]


def require_same(
    signals: Sequence[Signal], describe: Callable[[Signal], str], fix: str, wanted: str = ""
) -> None:
    """Refuse by name the signals that are not as wanted, or else not like most."""
    wanted = wanted or commonest(map(describe, signals))
    if odd := [one for one in signals if describe(one) != wanted]:
        headline = f"{len(odd):,} of {len(signals):,} clips do not have {wanted}."
        message = listing(headline, [f"{one.name} has {describe(one)}" for one in odd], fix)
        causes = (f"it has {describe(one)} among files with {wanted}. {fix}" for one in odd)
        raise RecordError(message, list(map(Problem, (one.name for one in odd), causes)))


def require_one_dtype(clips: Signals) -> None:
    if len(clips.one_of_each("dtype")) > 1:
        fix = "Only clips of one dtype can be joined."
        require_same([*clips], lambda one: f"dtype {np.dtype(one.dtype).name}", fix)


def common_rate(clips: Signals, sample_rate: int | None, resample: bool) -> int | None:
    """The rate of the items. Arrays state none, so they are taken to have this one."""
    rates = clips.columns["rate"]
    if resample and not rates.all():
        array = clips[int(rates.argmin())]
        raise ArgumentError(f"resample=True needs audio files, but {array.name} states no rate.")
    if not len(stated := rates[rates != 0]):
        return sample_rate
    if (stated == (sample_rate or stated[0])).all():
        return int(stated[0])
    rate: int = sample_rate or commonest(stated.tolist())
    if not resample:
        fix = f"Pass sample_rate={rate}, resample=True to convert them as they are read."
        rated = [clip for clip in clips if clip.rate]
        require_same(rated, lambda clip: f"a rate of {clip.rate} Hz", fix, f"a rate of {rate} Hz")
    elif sample_rate is None and len(higher := clips.take(rates > rate)):
        warn(
            f"{len(higher):,} of {len(stated):,} clips, such as {higher[0].name}, lose their upper "
            f"frequencies at {rate} Hz, the commonest rate. Pass sample_rate={stated.max()} to "
            f"keep them, or sample_rate={rate}.",
            stacklevel=3,
        )
    return rate


def check_channels(clips: Signals, channels: str | int, chunked: bool) -> None:
    counts = clips.columns["channels"]
    if isinstance(channels, int):
        if few := [f"{clip.name} has {clip.channels}" for clip in clips.take(counts <= channels)]:
            headline = f"{len(few):,} clips have too few channels for channels={channels}."
            raise RecordError(listing(headline, few, "Channels count from 0."))
    elif channels == "all" and chunked and (counts != counts[0]).any():
        fix = "Their chunks cannot share a batch. Pass channels='mix' or the index of a channel."
        require_same([*clips], lambda clip: f"{clip.channels} channel(s)", fix)
