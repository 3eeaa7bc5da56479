"""Spans of the signals that need no decoder: PCM and float WAV, and stored arrays."""

import functools
import operator
import os
import struct
from collections.abc import Sequence

import numpy as np

from mpdata.errors import unreadable
from mpdata.formats.signals import AT_OFFSET, Signal, Signals
from mpdata.storage.mounts import Storage
from mpdata.storage.store import Range

PAGE, STAGED = 4096, 2 << 20
# Stamp, offset, samples, channels, interleaved, is audio, stored type. The path follows.
PLACE = struct.Struct("<qqqq??4s")
KIND, KINDS = slice(24, PLACE.size), struct.Struct("<q??4s")  # Its last four fields.
PLACES = np.dtype("<i8,<i8,<i8,<i8,?,?,S4")  # The same, for many signals at once.


def place_of(signal: Signal) -> bytes:
    """What ``read_span`` needs, packed in one value that is quick to fetch from a table.

    It is empty for a signal that needs a decoder.
    """
    stored = signal.pcm if signal.rate else signal.dtype
    if not stored or signal.stream != AT_OFFSET:
        return b""
    where = signal.stamp, signal.offset, signal.samples, signal.channels, signal.interleaved
    return PLACE.pack(*where, signal.rate, stored.ljust(4).encode()) + os.fsencode(signal.path)


def places_of(signals: Signals) -> list[bytes]:
    """``place_of`` for each signal."""
    column = signals.columns
    stored = np.where(column["rate"], column["pcm"], column["dtype"]).tolist()
    padded = {name: name.ljust(4).encode() for name in set(stored)}
    fields = [column[name] for name in ("stamp", "offset", "samples", "channels", "interleaved")]
    types = np.array([*map(padded.get, stored)], "S4")
    packed = np.rec.fromarrays([*fields, column["rate"], types], PLACES)
    paths = os.fsencode("\0".join(column["path"].tolist())).split(b"\0")
    places = list(map(operator.add, packed.view(f"V{PLACE.size}", np.ndarray).tolist(), paths))
    for row in np.flatnonzero((types == b"    ") | (column["stream"] != AT_OFFSET)).tolist():
        places[row] = b""
    return places


def read_span(storage: Storage, place: bytes, start: int, stop: int) -> np.ndarray:
    """Samples ``start`` to ``stop`` as ``[channels, samples]``, as a decoder would give them."""
    stamp, offset, samples, channels, interleaved, is_audio, stored = PLACE.unpack_from(place)
    path = os.fsdecode(place[PLACE.size :])
    dtype, native = _types(stored)
    try:
        values, ranges = plan_span(dtype, offset, samples, channels, interleaved, start, stop)
        storage.of(path).read_ranges(path, ranges, stamp)
    except Exception as error:
        raise unreadable(path, error) from error
    if not is_audio:
        return values.astype(native, "C", copy=False)
    return _convert(values, True, stored, np.empty(values.shape, np.float32))


def stack_spans(
    storage: Storage,
    places: Sequence[bytes],
    starts: Sequence[int],
    counts: Sequence[int],
    out: np.ndarray,
) -> None:
    """Begin each row of ``out`` with what ``read_span`` gives. Each file is opened once.

    The rest of a row, and a row with an empty place, are left with any values.

    Raises:
        ValueError: A signal has other channels or another dtype than ``out``.
    """
    files: dict[bytes, list[int]] = {}
    for row, place in enumerate(places):
        if place:
            files.setdefault(place, []).append(row)
    kinds = {place[KIND] for place in files}
    staged = None
    for kind in kinds:
        channels, interleaved, is_audio, stored = KINDS.unpack(kind)
        dtype, native = _types(stored)
        if channels != out.shape[1] or out.dtype != (np.float32 if is_audio else native):
            raise ValueError("These signals differ in their channels or dtypes.")
        # One conversion for all rows is quicker, as long as they stay in the CPU's cache.
        if len(kinds) == 1 and interleaved and out.nbytes <= STAGED and dtype.itemsize != 3:
            staged = np.empty((len(out), out.shape[2], channels), dtype)
    for place, rows in files.items():
        stamp, offset, samples, channels, interleaved, is_audio, stored = PLACE.unpack_from(place)
        path, dtype, found = os.fsdecode(place[PLACE.size :]), _types(stored)[0], []
        if staged is None:
            ranges = []
            for row in rows:
                span = starts[row], starts[row] + counts[row]
                values, more = plan_span(dtype, offset, samples, channels, interleaved, *span)
                found.append((values, out[row, :, : counts[row]]))
                ranges += more
        else:
            width = staged.strides[1]
            ranges = [(offset + starts[row] * width, staged[row, : counts[row]]) for row in rows]
        try:
            storage.of(path).read_ranges(path, ranges, stamp)
        except Exception as error:
            raise unreadable(path, error) from error
        for values, target in found:
            _convert(values, is_audio, stored, target)
    if staged is not None:
        _convert(staged.transpose(0, 2, 1), is_audio, stored, out)


def plan_span(
    dtype: np.dtype,
    offset: int,
    samples: int,
    channels: int,
    interleaved: int,
    start: int,
    stop: int,
) -> tuple[np.ndarray, list[Range]]:
    """An empty ``[channels, stop - start]`` array, and the ranges of the file that fill it."""
    width, count = dtype.itemsize, stop - start
    if interleaved:
        values = np.empty((count, channels), dtype)
        return values.T, [(offset + start * channels * width, values)]
    if (samples - count) * width <= PAGE:
        # The system reads whole pages, so skipping gaps this small would only add calls.
        values = np.empty((channels, samples), dtype)
        return values[:, start:stop], [(offset, values)]
    values = np.empty((channels, count), dtype)
    return values, [(offset + (n * samples + start) * width, row) for n, row in enumerate(values)]


def _widen(values: np.ndarray, stored: bytes) -> np.ndarray:
    """Interleaved 24-bit samples as the upper three bytes of 32-bit ones."""
    # Each sample takes a neighbour's byte as its lowest, and the mask clears that byte.
    data, order = values.T.tobytes(), stored[:1].decode()
    data = data + b"\0" if order == ">" else b"\0" + data
    return np.ndarray(values.shape, order + "i4", data, 0, (3, 3 * len(values))) & -256


def _convert(values: np.ndarray, is_audio: bool, stored: bytes, out: np.ndarray) -> np.ndarray:
    """Put stored values in ``out``. Audio is scaled as libsndfile scales it."""
    if not is_audio:
        out[...] = values
        return out
    if values.itemsize == 3:
        values = _widen(values, stored)
    kind = values.dtype.kind
    if kind == "f":
        with np.errstate(all="ignore"):  # A double may be too large, or a signalling NaN.
            out[...] = values
        return out
    out[...] = values
    if kind == "u":
        out -= 128
    out *= _scale(values.itemsize)
    return out


@functools.cache
def _scale(width: int) -> np.ndarray:
    return np.array(2.0 ** (1 - 8 * width), np.float32)  # numpy would convert a scalar each time.


@functools.cache
def _types(stored: bytes) -> tuple[np.dtype, np.dtype]:
    """The dtype of the stored values, and the same in native byte order."""
    dtype = np.dtype(stored.decode().strip().replace("i3", "V3"))
    return dtype, dtype if dtype.kind == "V" else native_type(dtype.str)


@functools.cache
def native_type(dtype: str) -> np.dtype:
    """The dtype in this machine's byte order."""
    return np.dtype(np.dtype(dtype).newbyteorder("=").name)
