"""Read the headers of a source's clips, and refuse those that do not belong together."""

import contextlib
import functools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from mpdata.datasets.audio.entries import UNLISTED, Entries, Entry
from mpdata.datasets.header_table import Row
from mpdata.datasets.index_cache import Probe
from mpdata.datasets.indexing import Indexer
from mpdata.errors import (
    IN_MEMORY,
    ArgumentError,
    Problem,
    RecordError,
    listing,
    unreadable,
    warn,
)
from mpdata.formats.arrays.decoder import ARRAY_DECODERS, StoredArray, stored_arrays
from mpdata.formats.arrays.hdf5 import Hdf5
from mpdata.formats.arrays.reader import ArrayReader
from mpdata.formats.audio import libsndfile
from mpdata.formats.audio.decoder import AudioReader, probe
from mpdata.formats.audio.resample import resampled_length
from mpdata.formats.decoder import HEAD, suffixes_of
from mpdata.formats.lists.dialect import Table
from mpdata.formats.signals import Signal, Signals
from mpdata.process.kinds import hdf5
from mpdata.storage.paths import natural_order
from mpdata.storage.store import Excerpt, Store

T = TypeVar("T")

MAX_VALUES = 2**34  # samples times channels: 49 hours of stereo at 48 kHz
MAX_ARRAY_CHANNELS = 64  # more are features, or many clips in one array
NO_SAMPLES = "it holds no samples"
PEAK_BLOCK = 2**22
FIELDS = len(Signal._fields)
WAVE, FEATS = "wave", "feats"  # the arrays of one of ParallelWaveGAN's HDF5 files


class Clip(NamedTuple):
    """The part of a signal that an entry names, in the signal's own samples."""

    signal: Signal
    entry: Entry
    first: int
    samples: int

    @property
    def is_segment(self) -> bool:
        return self.samples != self.signal.samples

    @property
    def name(self) -> str:
        span = f"[{self.first}:{self.first + self.samples}]" if self.is_segment else ""
        return self.signal.name + span


@dataclass
class Clips(Sequence[Clip]):
    """Many clips, by column."""

    signals: Signals
    entries: list[Entry]
    first: np.ndarray
    samples: np.ndarray
    peaks: np.ndarray  # Of each whole signal, if they were asked for.

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, row: int) -> Clip:  # type: ignore[override]
        return Clip(
            self.signals[row], self.entries[row], self.first.item(row), self.samples.item(row)
        )

    def __iter__(self) -> Iterator[Clip]:
        return map(Clip, self.signals, self.entries, self.first.tolist(), self.samples.tolist())

    def take(self, rows: np.ndarray) -> "Clips":
        entries = [self.entries[row] for row in rows.tolist()]
        columns = (column[rows] for column in (self.first, self.samples, self.peaks))
        return Clips(self.signals.take(rows), entries, *columns)

    def lengths(self, rate: int) -> np.ndarray:
        """The samples of each clip at this rate."""
        lengths, rates = self.samples.copy(), self.signals.columns["rate"]
        for row in np.flatnonzero((rates != rate) & (rates != 0)).tolist():
            lengths[row] = resampled_length(lengths.item(row), rates.item(row), rate)
        return lengths

    def gains(self, peak: float | None) -> np.ndarray:
        """What each clip is multiplied by to give its signal this peak."""
        if not peak:
            return np.ones(len(self))
        if ints := next((c for c in self if np.dtype(c.signal.dtype).kind != "f"), None):
            raise ArgumentError(f"peak needs float audio, but {ints.name} holds ints.")
        return np.array([float(peak) / own if own else 1.0 for own in self.peaks.tolist()])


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


def _header_probe(peak_of: str | int | None) -> Probe:
    """A row is a ``Signal``. With ``peak_of``, the signal's peak follows."""
    arrays = suffixes_of(ARRAY_DECODERS)

    def recall(path: str, excerpt: Excerpt) -> tuple[Row] | None:
        stamp, size, head, _ = excerpt
        row = libsndfile.recall(path, stamp, head, size)
        return (row,) if row and not path.lower().endswith(arrays) else None

    if peak_of is None:
        return Probe("audio", clips_in, lambda row, _: Signal(*row), recall, False, _may_be_misread)
    return Probe(
        f"audio peaks (channels={peak_of})",
        functools.partial(_with_peaks, channels=peak_of),
        lambda row, peak: (*Signal(*row), peak),
        reads_all=True,
        may_be_wrong=_may_be_misread,
    )


def _with_peaks(store: Store, path: str, channels: str | int) -> list[Row]:
    signals = clips_in(store, path)
    with contextlib.closing(open_reader(store, signals[0])) as reader:
        return [(*signal, _peak(reader, signal, channels)) for signal in signals]


def _may_be_misread(store: Store, row: Row) -> bool:
    """Release 0.1 believed headers. Only plain samples that fill their file are surely right."""
    signal = Signal(*row[:FIELDS])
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
    entries: Entries, indexer: Indexer, *, allow_empty: bool, peak_of: str | int | None
) -> Clips:
    """The entries' clips. The indexer refuses the bad ones, or leaves them out.

    Args:
        peak_of: A channel rule, to decode each file and find the peak of those channels.
    """
    paths, listed, how = entries.paths, entries.listed, _header_probe(peak_of)
    if len(set(paths)) == len(paths):
        table, errors = indexer.read_table(paths, how, entries.stamps)
    else:
        table, errors = indexer.read_table(paths := list(dict.fromkeys(paths)), how)
        position = {path: at for at, path in enumerate(paths)}
        table = table.take(np.array([position[path] for path in entries.paths]))
    owners = np.repeat(np.arange(len(listed)), table.counts)  # The entry of each clip.
    signals = Signals(table.columns[:FIELDS]) if len(owners) else Signals.of([])
    clips = Clips(
        signals,
        listed if (table.counts == 1).all() else [listed[at] for at in owners.tolist()],
        np.zeros(len(owners), np.int64),
        signals.columns["samples"].astype(np.int64),
        table.columns[FIELDS] if table.columns[FIELDS:] else np.zeros(len(owners)),
    )
    faults = _cut_to_segments(clips)
    for row in [] if allow_empty else np.flatnonzero(clips.samples == 0).tolist():
        sentence = f"{clips[row].name} holds no samples{clips.entries[row].where}"
        faults.setdefault(row, (sentence, Problem(signals[row].name, NO_SAMPLES)))
    bad = {(owners.item(row), row): fault for row, fault in faults.items()}
    for at in np.flatnonzero(table.counts == 0).tolist():
        error = errors[path := entries.paths[at]]
        bad[at, 0] = f"{error}{listed[at].where}", Problem(path, error.reason)
    if faults:
        clips = clips.take(np.delete(np.arange(len(clips)), list(faults)))
    all_listed = not clips and listed[0].source
    hint = " If the audio lies in another folder, pass it as root=." if all_listed else ""
    indexer.settle([bad[at] for at in sorted(bad)], len(clips), "clips", hint)
    return clips


def _cut_to_segments(clips: Clips) -> dict[int, tuple[str, Problem]]:
    """Set each clip's span to what its entry asks for. Gives the faults of those that cannot be."""
    faults, rates = {}, clips.signals.columns["rate"]
    for row, entry in enumerate(clips.entries):
        if entry is not UNLISTED and (entry.offset or entry.duration is not None):
            try:
                span = entry.span(clips.samples.item(row), rates.item(row))
                clips.first[row], clips.samples[row] = span
            except ValueError as error:
                cause = f"{clips.signals[row].name}: {error}"
                faults[row] = cause + entry.where, Problem(entry.source, cause, entry.line)
    return faults


def as_columns(clips: Clips, lengths: np.ndarray) -> dict[str, Any]:
    """The columns of ``records``."""
    column, entries = clips.signals.columns, clips.entries
    return {
        "path": column["path"].tolist(),
        "samples": lengths,
        "channels": column["channels"],
        "sample_rate": column["rate"],
        "key": column["key"].tolist(),
        "offset": clips.first,
        "id": [entry.id for entry in entries],
        "speaker": [entry.speaker for entry in entries],
        "text": [entry.text for entry in entries],
        "normalized_text": [entry.normalized_text for entry in entries],
    }


def is_records(table: Table) -> bool:
    """Whether rows in memory are another audio dataset's ``records``."""
    return table.path == IN_MEMORY and {"samples", "key", "offset"} <= set(table.header or ())


def check_records(clips: Clips, lengths: np.ndarray) -> None:
    """Refuse another dataset's ``records`` unless they are whole files, as the clips now are."""
    table, _ = clips[0].entry.origin or (None, 0)
    if table is None or not is_records(table):
        return
    for clip, length in zip(clips, lengths.tolist(), strict=True):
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
