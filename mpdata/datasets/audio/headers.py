"""What one file says of its clips: their headers and, if asked, their peaks."""

import contextlib
import functools
import math

import numpy as np

from mpdata.datasets.header_table import Row
from mpdata.datasets.index_cache import Probe
from mpdata.errors import (
    unreadable,
)
from mpdata.formats.arrays.decoder import ARRAY_DECODERS, StoredArray, stored_arrays
from mpdata.formats.arrays.hdf5 import Hdf5
from mpdata.formats.arrays.reader import ArrayReader
from mpdata.formats.audio import libsndfile
from mpdata.formats.audio.decoder import AudioReader, probe
from mpdata.formats.decoder import HEAD, suffixes_of
from mpdata.formats.signals import Signal
from mpdata.process.kinds import hdf5
from mpdata.storage.paths import natural_order
from mpdata.storage.store import Excerpt, Store

MAX_VALUES = 2**34  # samples times channels: 49 hours of stereo at 48 kHz
MAX_ARRAY_CHANNELS = 64  # more are features, or many clips in one array
PEAK_BLOCK = 2**22
FIELDS = len(Signal._fields)
WAVE, FEATS = "wave", "feats"  # the arrays of one of ParallelWaveGAN's HDF5 files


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


def header_probe(peak_of: str | int | None) -> Probe:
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
