"""Read a whole batch of an ``AudioChunkDataset`` into the batch's own arrays.

Plain samples and frames go from the files to the batch together. Any other row is read by the code
that reads single items, and then copied.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mpdata.datasets.batches import Batch, Columns, OneByOne, Ragged
from mpdata.formats.spans import native_type, stack_spans
from mpdata.process.records.table import Records, TextColumn

Stored = tuple[Records, TextColumn]  # A table of signals, and the ``place_of`` each.


class Spans(NamedTuple):
    """For each row of a batch: where it begins, and its length before and after padding."""

    clips: Sequence[int]
    starts: Sequence[int]
    lengths: Sequence[int]
    padded: Sequence[int]


def read_batch(dataset: Any, batch: Batch) -> Columns:
    """The items that ``dataset._read_item`` would give, stacked."""
    windows, samples = dataset._windows, dataset.records.column("samples")
    clips, starts = windows.locate_many(batch.indices, batch.bits.get("chunk"))
    lengths = windows.lengths(clips, starts, samples[clips])
    counts = lengths.tolist()
    spans = Spans(clips.tolist(), starts.tolist(), counts, [*map(windows.chunking.padded, counts)])
    audio = _audio(dataset, batch, spans, None)
    columns: Columns = {"audio": audio, "clip": clips, "start": starts, "length": lengths}
    if dataset._feature_signals is not None:
        columns["features"] = _features(dataset, batch, spans)
    for key, stored in dataset._mpdata_aligned.items():
        columns[key] = _audio(dataset, batch, spans, stored)
    if dataset._mpdata_columns:
        dataset._mpdata_columns.add_to_batch(columns, dataset.records, clips)
    return columns


def _audio(dataset: Any, batch: Batch, spans: Spans, aligned: Stored | None) -> np.ndarray | Ragged:
    signals, places = aligned or (dataset._clip_signals, dataset._clip_places)
    windows, (clips, starts, lengths, padded) = dataset._windows, spans
    stored = signals.column("channels").item
    channels = stored(clips[0]) if dataset._channel_rule == "all" else 1
    # A row of nothing but padding may start past the end of its file.
    pairs = zip(clips, lengths, strict=True)
    plain = [places.get(clip) if n and stored(clip) == channels else b"" for clip, n in pairs]
    if windows.chunking.join or not dataset._is_verbatim:
        rate, samples = signals.column("rate").item, dataset.records.column("samples").item
        offsets = []
        for row, (clip, start, length) in enumerate(zip(clips, starts, lengths, strict=True)):
            first, _, gain = dataset._clip_spans[clip]
            offsets.append(first + start)
            is_joined = start + length > samples(clip)
            if is_joined or gain != 1 or rate(clip) not in (0, dataset._item_rate):
                plain[row] = b""
        spans = Spans(clips, offsets, lengths, padded)

    def read(row: int) -> np.ndarray:
        return dataset._mpdata_read_pieces(windows.pieces(clips[row], starts[row]), aligned)

    return _stacked(dataset, batch, spans, signals, channels, plain, read, dataset._pad_value)


def _features(dataset: Any, batch: Batch, audio: Spans) -> np.ndarray | Ragged:
    signals, places, clips = dataset._feature_signals, dataset._feature_places, audio.clips
    stored = map(signals.column("samples").item, clips)
    found = map(dataset._windows.chunking.frames_at, audio.starts, stored)
    spans = Spans(clips, *zip(*found, strict=True))

    def read(row: int) -> np.ndarray:
        first = spans.starts[row]
        return dataset._read(signals, places, clips[row], first, first + spans.lengths[row])

    bins, plain = signals.column("channels").item(0), [*map(places.get, clips)]
    return _stacked(dataset, batch, spans, signals, bins, plain, read, dataset._feature_pad)


def _stacked(
    dataset: Any,
    batch: Batch,
    spans: Spans,
    signals: Records,
    channels: int,
    places: list[bytes],
    read: Callable[[int], np.ndarray],
    pad: float,
) -> np.ndarray | Ragged:
    """One column of the batch. ``read`` gives each row that has no place to be read from."""
    clips, starts, lengths, padded = spans
    is_ragged = min(padded) < (longest := max(padded))
    if is_ragged and not batch.pads:
        raise OneByOne
    dtype = native_type(signals.column("dtype").get(clips[0]))
    values = batch.empty((len(clips), channels, longest), dtype)
    if dataset._mpdata_copies.judged:  # Only ``read`` knows the stamps of files that were copied.
        places = [b""] * len(clips)
    stack_spans(dataset._mpdata_storage, places, starts, lengths, values)
    for row, (place, length, wanted) in enumerate(zip(places, lengths, padded, strict=True)):
        if not place:
            found = read(row)
            if found.shape != (channels, length) or found.dtype != dtype:
                raise OneByOne
            values[row, :, :length] = found
        if length < wanted:
            values[row, :, length:wanted] = pad
    return Ragged(values, np.array(padded, np.int64)) if is_ragged else values
