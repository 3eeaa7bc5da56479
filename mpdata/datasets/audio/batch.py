"""Read a whole batch of an ``AudioChunkDataset`` into the batch's own arrays.

Plain samples go from each file to their rows, and a file is opened once for all of its rows.
Everything else is read by the code that reads single items, and copied to its row.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mpdata.datasets.audio.windows import Piece, one_piece_each
from mpdata.datasets.batches import Batch, Columns, OneByOne, Ragged
from mpdata.formats.spans import fill_spans, native_type
from mpdata.process.records.table import Records, TextColumn

Stored = tuple[Records, TextColumn]  # A table of signals, and the ``place_of`` each.
Target = tuple[int, int, np.ndarray]  # A clip, a start in it, and the part of the batch to fill.


def read_batch(dataset: Any, batch: Batch) -> Columns:
    """The items that ``dataset._read_item`` would give, stacked."""
    windows, chunking = dataset._windows, dataset._windows.chunking
    clips, starts = windows.locate_many(batch.indices, batch.bits.get("chunk"))
    pieces, lengths = windows.pieces_many(clips, starts, dataset.records.column("samples")[clips])
    wanted = chunking.chunk_length or np.maximum(lengths, chunking.min_length or 0)

    def audio(aligned: Stored | None) -> np.ndarray | Ragged:
        stored, first = aligned or (dataset._clip_signals, dataset._clip_places), pieces[0][2]
        is_all = dataset._channel_rule == "all"
        channels = stored[0].column("channels").item(first) if is_all else 1
        column, targets = _lay_out(
            batch, stored[0], channels, pieces, lengths, wanted, dataset._pad_value
        )
        read = functools.partial(dataset._read_clip, aligned=aligned)
        _fill(dataset, stored[1], targets, _offsets(dataset, stored[0], channels), read)
        return column

    columns: Columns = {"audio": audio(None), "clip": clips, "start": starts, "length": lengths}
    if dataset._feature_signals is not None:
        columns["features"] = _features(dataset, batch, clips, starts)
    for key, stored in dataset._mpdata_aligned.items():
        columns[key] = audio(stored)
    if dataset._mpdata_columns:
        dataset._mpdata_columns.add_to_batch(columns, dataset.records, clips)
    return columns


def _features(
    dataset: Any, batch: Batch, clips: np.ndarray, starts: np.ndarray
) -> np.ndarray | Ragged:
    signals, places = dataset._feature_signals, dataset._feature_places
    chunking, stored = dataset._windows.chunking, signals.column("samples")[clips]
    wanted = chunking.frames if chunking.chunk_length else stored
    firsts = np.minimum(starts // chunking.hop, stored)
    lengths = np.minimum(stored - firsts, wanted)
    pieces = one_piece_each(clips, firsts, lengths)
    bins = signals.column("channels").item(0)
    column, targets = _lay_out(batch, signals, bins, pieces, lengths, wanted, dataset._feature_pad)
    read = functools.partial(dataset._read, signals, places)
    _fill(dataset, places, targets, lambda clip: 0, read)
    return column


def _lay_out(
    batch: Batch,
    signals: Records,
    channels: int,
    pieces: Sequence[Piece],
    lengths: np.ndarray,
    wanted: int | np.ndarray,
    pad: float,
) -> tuple[np.ndarray | Ragged, list[Target]]:
    """A column in which each row is padded from its length to what is wanted, and its gaps."""
    is_ragged = isinstance(wanted, np.ndarray)
    sizes = wanted.tolist() if isinstance(wanted, np.ndarray) else [wanted] * len(lengths)
    if not batch.pads and min(sizes) < max(sizes):
        raise OneByOne
    dtype = native_type(signals.column("dtype").get(pieces[0][2]))
    values = batch.empty((len(sizes), channels, max(sizes)), dtype)
    if (found := lengths.tolist()) != sizes:
        for row, (length, size) in enumerate(zip(found, sizes, strict=True)):
            values[row, :, length:size] = pad
    targets = [(clip, start, values[row, :, at : at + n]) for row, at, clip, start, n in pieces]
    return Ragged(values, np.array(sizes)) if is_ragged else values, targets


def _offsets(dataset: Any, signals: Records, channels: int) -> Callable[[int], int | None]:
    """Where a clip begins in its file, or None if it must be mixed, scaled or resampled."""
    stored, rate = signals.column("channels").item, signals.column("rate").item

    def offset(clip: int) -> int | None:
        if stored(clip) != channels:
            return None
        if dataset._is_verbatim:
            return 0
        first, _, gain = dataset._clip_spans[clip]
        return first if gain == 1 and rate(clip) in (0, dataset._item_rate) else None

    return offset


def _fill(
    dataset: Any,
    places: TextColumn,
    targets: Sequence[Target],
    offset: Callable[[int], int | None],
    read: Callable[[int, int, int], np.ndarray],
) -> None:
    by_clip: dict[int, list[tuple[int, np.ndarray]]] = {}
    for clip, start, out in targets:
        by_clip.setdefault(clip, []).append((start, out))
    may_be_copies = bool(dataset._mpdata_copies.judged)
    for clip, spans in by_clip.items():
        if (
            not may_be_copies
            and (place := places.get(clip))
            and (first := offset(clip)) is not None
        ):
            fill_spans(dataset._mpdata_storage, place, spans, first)
            continue
        for start, out in spans:
            values = read(clip, start, start + out.shape[1])
            if values.shape != out.shape or values.dtype != out.dtype:
                raise OneByOne
            out[...] = values
