"""Read the headers of a source's clips, and refuse those that do not belong together."""

import contextlib
import functools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from mpdata.datasets.audio.entries import Entry
from mpdata.datasets.indexing import Indexer
from mpdata.errors import (
    IN_MEMORY,
    ArgumentError,
    Problem,
    ReadError,
    RecordError,
    listing,
    unreadable,
    warn,
)
from mpdata.formats.arrays.decoder import ARRAY_DECODERS, StoredArray, stored_arrays
from mpdata.formats.arrays.hdf5 import Hdf5
from mpdata.formats.arrays.reader import ArrayReader
from mpdata.formats.audio.decoder import AudioReader, probe
from mpdata.formats.decoder import HEAD, suffixes_of
from mpdata.formats.lists.dialect import Table
from mpdata.formats.signals import Signal
from mpdata.process.kinds import hdf5
from mpdata.storage.paths import natural_order
from mpdata.storage.store import Store

T = TypeVar("T")

MAX_VALUES = 2**34  # samples times channels: 49 hours of stereo at 48 kHz
MAX_ARRAY_CHANNELS = 64  # more are features, or many clips in one array
NO_SAMPLES = "it holds no samples"
PEAK_BLOCK = 2**22
WAVE, FEATS = "wave", "feats"  # the arrays of one of ParallelWaveGAN's HDF5 files


class Clip(NamedTuple):
    """The part of a signal that an entry names, in the signal's own samples."""

    signal: Signal
    entry: Entry
    first: int
    samples: int
    peak: float = 0.0  # of the whole signal, if it was asked for

    @property
    def is_segment(self) -> bool:
        return self.samples != self.signal.samples

    @property
    def name(self) -> str:
        span = f"[{self.first}:{self.first + self.samples}]" if self.is_segment else ""
        return self.signal.name + span

    def gain(self, peak: float | None) -> float:
        if peak and np.dtype(self.signal.dtype).kind != "f":
            raise ArgumentError(f"peak needs float audio, but {self.name} holds ints.")
        return float(peak) / self.peak if peak and self.peak else 1.0


def holds_arrays(store: Store, path: str) -> bool:
    """By the suffix, except that both HDF5 and libsndfile have a format that ends in .mat."""
    if not path.lower().endswith(".mat"):
        return path.lower().endswith(suffixes_of(ARRAY_DECODERS))
    with contextlib.suppress(OSError), store.open(path) as file:
        return Hdf5().recognises(file.read(HEAD))
    return False


def clips_in(store: Store, path: str) -> list[Signal]:
    """The clips of one file, from headers. In an array, time is the longest axis."""
    if not holds_arrays(store, path):
        return [within_limit(probe(store, path))]
    stored = sorted(stored_arrays(store, path), key=lambda array: natural_order(array.key))
    stored = [array for array in stored if array.shape] or stored  # a lone number is no clip
    if not stored:
        raise unreadable(path, "it holds no arrays")
    if path.lower().endswith(hdf5.SUFFIXES):
        stored = [array for array in stored if array.key == WAVE] or stored
    signals = [within_limit(array.as_signal(_time_axis(array.shape))) for array in stored]
    for one in signals:
        if one.channels > MAX_ARRAY_CHANNELS:
            shape = f"{one.key or 'its array'} would have {one.channels:,} channels"
            raise unreadable(path, f"{shape}, over the limit of {MAX_ARRAY_CHANNELS}. Is it audio?")
    return signals


def within_limit(signal: Signal) -> Signal:
    if signal.samples * signal.channels > MAX_VALUES:
        claim = f"its header claims {signal.samples * signal.channels:,} values"
        raise unreadable(signal.path, f"{claim}, over the limit of {MAX_VALUES:,}")
    return signal


def _time_axis(shape: tuple[int, ...]) -> int:
    return max(range(len(shape)), key=lambda axis: (not shape[axis], shape[axis], axis), default=0)


def open_reader(store: Store, signal: Signal) -> AudioReader | ArrayReader:
    return (AudioReader if signal.rate else ArrayReader)(store, signal.path)


def has_same_header(store: Store, signal: Signal, stamp: int) -> bool:
    """Whether the file, which now has this stamp, still holds the signal in the same place."""
    signal = signal._replace(stamp=stamp)
    if signal.rate:
        return probe(store, signal.path) == signal
    array = _arrays_by_key(store, signal.path, stamp)[signal.key]  # type: ignore[arg-type]
    axes = (axis for axis, size in enumerate(array.shape) if size == signal.samples)
    return any(array.as_signal(axis) == signal for axis in axes)


@functools.lru_cache(maxsize=4)  # One file may hold thousands of clips.
def _arrays_by_key(store: Store, path: str, stamp: int) -> dict[str, StoredArray]:
    return {array.key: array for array in stored_arrays(store, path)}


def pick_channels(values: np.ndarray, rule: str | int) -> np.ndarray:
    if rule == "all" or len(values) == 1:
        return values
    if isinstance(rule, int):
        return values[rule : rule + 1].copy()
    # numpy reduces across interleaved channels many times more slowly.
    mean = np.ascontiguousarray(values).mean(axis=0, keepdims=True)
    return mean if values.dtype.kind == "f" else mean.round().astype(values.dtype)


class _Peaked(NamedTuple):
    signal: Signal
    peak: float = 0.0


def _probe(store: Store, path: str, peak_of: str | int | None) -> list[_Peaked]:
    signals = clips_in(store, path)
    if peak_of is None:
        return [_Peaked(signal) for signal in signals]
    with contextlib.closing(open_reader(store, signals[0])) as reader:
        return [_Peaked(signal, _peak(reader, signal, peak_of)) for signal in signals]


def _may_be_misread(store: Store, row: _Peaked) -> bool:
    """Release 0.1 believed headers. Only plain samples that fill their file are surely right."""
    signal = row.signal
    if not signal.pcm:
        return bool(signal.rate)
    end = signal.offset + signal.samples * signal.channels * int(signal.pcm[2:])
    return not 0 <= store.stat(signal.path)[0] - end <= 1


def _peak(reader: AudioReader | ArrayReader, signal: Signal, channels: str | int) -> float:
    peak = 0.0
    for start in range(0, signal.samples, PEAK_BLOCK):
        block = reader.read(signal, start, min(start + PEAK_BLOCK, signal.samples))
        highest = float(np.abs(pick_channels(block, channels)).max(initial=0))
        if not math.isfinite(highest):
            raise unreadable(signal.path, "it holds NaN or infinity, so it has no peak")
        peak = max(peak, highest)
    return peak


def find_clips(
    entries: Sequence[Entry], indexer: Indexer, *, allow_empty: bool, peak_of: str | int | None
) -> list[Clip]:
    """The entries' clips. The indexer refuses the bad ones, or leaves them out.

    Args:
        peak_of: A channel rule, to decode each file and find the peak of those channels.
    """
    paths = list(dict.fromkeys(entry.path for entry in entries))
    headers = indexer.read_headers(
        paths,
        functools.partial(_probe, peak_of=peak_of),
        lambda signal, peak: _Peaked(Signal(*signal), peak),
        "audio" if peak_of is None else f"audio peaks (channels={peak_of})",
        reads_all=peak_of is not None,
        may_be_wrong=_may_be_misread,
    )
    by_path = dict(zip(paths, headers, strict=True))
    clips, bad = [], []
    for entry in entries:
        found = by_path[entry.path]
        if isinstance(found, ReadError):
            bad.append((f"{found}{entry.where}", Problem(entry.path, found.reason)))
            continue
        for signal, peak in found:
            try:
                clip = Clip(signal, entry, *entry.span(signal.samples, signal.rate), peak)
            except ValueError as error:
                cause = f"{signal.name}: {error}"
                bad.append((cause + entry.where, Problem(entry.source, cause, entry.line)))
                continue
            if clip.samples or allow_empty:
                clips.append(clip)
            else:
                problem = Problem(signal.name, NO_SAMPLES)
                bad.append((f"{clip.name} holds no samples{entry.where}", problem))
    all_listed = not clips and entries[0].source
    hint = " If the audio lies in another folder, pass it as root=." if all_listed else ""
    indexer.settle(bad, len(clips), "clips", hint)
    return clips


def as_columns(clips: list[Clip], lengths: list[int]) -> dict[str, list[Any]]:
    """The columns of ``records``."""
    listed = ("id", "speaker", "text", "normalized_text")
    return {
        "path": [clip.signal.path for clip in clips],
        "samples": lengths,
        "channels": [clip.signal.channels for clip in clips],
        "sample_rate": [clip.signal.rate for clip in clips],
        "key": [clip.signal.key for clip in clips],
        "offset": [clip.first for clip in clips],
        **{name: [getattr(clip.entry, name) for clip in clips] for name in listed},
    }


def is_records(table: Table) -> bool:
    """Whether rows in memory are another audio dataset's ``records``."""
    return table.path == IN_MEMORY and {"samples", "key", "offset"} <= set(table.header or ())


def check_records(clips: list[Clip], lengths: list[int]) -> None:
    """Refuse another dataset's ``records`` unless they are whole files, as the clips now are."""
    table, _ = clips[0].entry.origin or (None, 0)
    if table is None or not is_records(table):
        return
    for clip, length in zip(clips, lengths, strict=True):
        _, at = clip.entry.origin or (None, 0)
        row = dict(zip(table.header or (), table.rows[at], strict=True))
        is_whole = not row["offset"] and row["samples"] in (clip.samples, length)
        if not is_whole or (row["key"] or "") != clip.signal.key:
            raise RecordError(
                f"Row {at} of these records is only a part of {clip.signal.path}, or is "
                "resampled. To take some of a dataset's clips, call its select()."
            )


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


def common_rate(clips: Sequence[Signal], sample_rate: int | None, resample: bool) -> int | None:
    """The rate of the items. Arrays state none, so they are taken to have this one."""
    rated = [clip for clip in clips if clip.rate]
    if resample and len(rated) < len(clips):
        array = next(clip for clip in clips if not clip.rate)
        raise ArgumentError(f"resample=True needs audio files, but {array.name} states no rate.")
    if not rated:
        return sample_rate
    rate = sample_rate or commonest(clip.rate for clip in rated)
    if not resample:
        fix = f"Pass sample_rate={rate}, resample=True to convert them as they are read."
        require_same(rated, lambda clip: f"a rate of {clip.rate} Hz", fix, f"a rate of {rate} Hz")
    elif sample_rate is None and (higher := [clip for clip in rated if clip.rate > rate]):
        best = max(clip.rate for clip in higher)
        warn(
            f"{len(higher):,} of {len(rated):,} clips, such as {higher[0].name}, lose their upper "
            f"frequencies at {rate} Hz, the commonest rate. Pass sample_rate={best} to keep them, "
            f"or sample_rate={rate}.",
            stacklevel=3,
        )
    return rate


def check_channels(clips: Sequence[Signal], channels: str | int, chunked: bool) -> None:
    if isinstance(channels, int):
        few = [f"{clip.name} has {clip.channels}" for clip in clips if clip.channels <= channels]
        if few:
            headline = f"{len(few):,} clips have too few channels for channels={channels}."
            raise RecordError(listing(headline, few, "Channels count from 0."))
    elif channels == "all" and chunked:
        fix = "Their chunks cannot share a batch. Pass channels='mix' or the index of a channel."
        require_same(clips, lambda clip: f"{clip.channels} channel(s)", fix)
