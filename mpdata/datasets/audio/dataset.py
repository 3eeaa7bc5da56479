"""Whole clips, random chunks and sliding windows of audio, with aligned features."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType
from typing import Any, SupportsIndex, TypeVar

import numpy as np

from mpdata.datasets import display
from mpdata.datasets.audio import agreement, headers
from mpdata.datasets.audio import clips as audio_clips
from mpdata.datasets.audio.aligned import check_aligned, find_aligned
from mpdata.datasets.audio.arguments import check_feature_arguments, check_pad_value, check_peak
from mpdata.datasets.audio.batch import Stored, read_batch
from mpdata.datasets.audio.features import LAYOUTS, Features, find_features
from mpdata.datasets.audio.rows import AudioRows, find_entries
from mpdata.datasets.audio.windows import Chunking, Windows
from mpdata.datasets.batches import Batch, Columns
from mpdata.datasets.builtin import BuiltinDataset
from mpdata.datasets.class_folders import class_rows
from mpdata.datasets.columns import Classes, ItemColumns, Names, refuse, take
from mpdata.datasets.copies import Copies
from mpdata.datasets.indexing import Indexer
from mpdata.datasets.partners import Partners
from mpdata.datasets.sources import Paths
from mpdata.datasets.tables import SourceColumns
from mpdata.errors import (
    ArgumentError,
    ReadError,
    RecordError,
    listing,
    one_of,
    unreadable,
    whole_number,
)
from mpdata.formats.audio.decoder import AUDIO_DECODERS
from mpdata.formats.audio.resample import read_resampled
from mpdata.formats.decoder import suffixes_of
from mpdata.formats.drawing import Waveform, counted, duration
from mpdata.formats.signals import Signal, Signals
from mpdata.formats.spans import place_of, places_of, read_span
from mpdata.process.records.table import Records, TextColumn
from mpdata.storage.paths import AnyPath

Self = TypeVar("Self", bound="AudioChunkDataset")
KEYS = ("audio", "clip", "start", "length")


class AudioChunkDataset(BuiltinDataset):
    """A dataset of audio whose items are whole clips, random chunks or sliding windows.

    Files are not loaded whole: each item reads only its own samples and frames. An item is a dict:

    - ``audio`` is ``[channels, samples]``. It is float32, except that arrays keep their dtype.
    - ``clip`` is an index into ``records``, and ``start`` is the first sample in that clip.
    - ``length`` is the number of samples before padding.
    - ``features`` is ``[bins, frames]``, if you ask for them.

    All lengths count samples at ``sample_rate``.

    Args:
        source: A folder, a glob, an audio file, a list file, an npy file, an npz or HDF5 file
            whose arrays are the clips, an archive, a URL, or an iterable of these. It may also be
            rows: dicts, ``(path, label)`` pairs, a DataFrame or a ``Records``.
        chunk_length: The number of samples in an item. The default gives whole clips.
        root: The folder that relative audio paths start from, both in ``source`` and in a list.
        stride: The number of samples from the start of one window to the start of the next. The
            default gives one random chunk for each clip.
        join: Treat all clips as one signal, so that a chunk may run from one into the next.
        short: What to do with a clip that cannot fill a chunk: ``"pad"``, ``"drop"`` or
            ``"error"``.
        tail: What to do with the samples after the last whole window: ``"drop"`` or ``"pad"``.
        min_length: Treat a shorter clip as if it were padded to this length.
        pad_value: The value that audio is padded with.
        peak: Scale each whole file to this peak. The constructor then decodes every file once.
        sample_rate: The rate that files must have. The default is the rate of most files.
        resample: Convert files of another rate instead of refusing them.
        channels: ``"mix"`` gives the mean of the channels, ``"all"`` keeps them, and an index
            picks one.
        features: A folder of ``<stem>.npy``, ``.h5`` or ``.pt`` files, or a function from the path
            of an audio file to the path of its features.
        hop_length: The number of samples for each frame. Every start is a multiple of it.
        feature_frames: The number of frames in a chunk. The default is
            ``chunk_length // hop_length``.
        feature_layout: How the features are stored: ``"bins,frames"``, ``"frames,bins"``, or
            ``"auto"`` to tell from their shapes.
        feature_pad_value: The value that features are padded with.
        frame_tolerance: How far a file's number of frames may be from ``samples // hop_length``.
            The default is 8, and falls to 3 for the shortest clips.
        aligned: A dict from a new key to a folder, or to a function from a clip's path to the path
            of a file of the same length. The item gets the same window of that file under that
            key, with the same gain.
        fields: Columns of the source to keep in ``records`` and add to each item.
        label: The column that gives each item's ``label``. Numbers stay as they are, and names
            become indices into ``classes``.
        classes: The class names, in order. The default is the names in the column, sorted.
        cache: A folder in which to keep the files' headers, so that the next start is faster.
        transform: A function that takes the item's dict. The dataset returns its result.
        seed: Makes the chunks, ``rng`` and the random draws of ``transform`` depend only on the
            seed, the epoch and the index.
        on_error: ``"raise"`` stops at a bad file. ``"replace"`` warns and returns another item.
        output: ``"torch"`` gives tensors, and ``"numpy"`` gives arrays.
        storage_options: Options for fsspec when the paths are URLs, such as credentials.

    Attributes:
        records: A table with one row for each clip. Its columns are ``path``, ``samples``,
            ``channels``, the file's own ``sample_rate`` (0 for an array), an array's ``key``, a
            segment's ``offset`` in the file's own samples, and a list's ``id``, ``speaker``,
            ``text`` and ``normalized_text``.
        sample_rate: The rate of the items. For arrays it is None, unless you gave one.

    Raises:
        ArgumentError: An argument is invalid.
        RecordError: Files are missing, damaged or too short, or do not match each other or their
            features.
        ReadError: A file cannot be read when an item is requested.

    Example:
        >>> import soundfile
        >>> soundfile.write("speech.wav", np.zeros(16000), 16000)
        >>> chunks = mpdata.AudioChunkDataset("speech.wav", 4000)
        >>> len(chunks), chunks[0]["audio"].shape
        (1, torch.Size([1, 4000]))
        >>> windows = mpdata.AudioChunkDataset("speech.wav", 8000, stride=4000)
        >>> [item["start"] for item in windows]
        [0, 4000, 8000]
    """

    _mpdata_aligned: Mapping[str, Stored] = MappingProxyType({})

    def __init__(
        self,
        source: Paths | Iterable[Any] | AudioRows,
        chunk_length: int | None = None,
        *,
        root: AnyPath | None = None,
        stride: int | None = None,
        join: bool = False,
        short: str = "pad",
        tail: str = "drop",
        min_length: int | None = None,
        pad_value: float = 0,
        peak: float | None = None,
        sample_rate: int | None = None,
        resample: bool = False,
        channels: str | int = "mix",
        features: Features | None = None,
        hop_length: int | None = None,
        feature_frames: int | None = None,
        feature_layout: str = "auto",
        feature_pad_value: float = 0,
        frame_tolerance: int | None = None,
        aligned: Mapping[str, Partners] | None = None,
        fields: Names = None,
        label: str | None = None,
        classes: Classes = None,
        cache: AnyPath | None = None,
        transform: Callable[[dict[str, Any]], Any] | None = None,
        seed: int | None = None,
        on_error: str = "raise",
        output: str = "torch",
        storage_options: Mapping[str, object] | None = None,
    ) -> None:
        super().__init__(
            transform=transform,
            seed=seed,
            on_error=on_error,
            output=output,
            storage_options=storage_options,
        )
        chunking = Chunking(
            chunk_length, stride, join, short, tail, hop_length, feature_frames, min_length
        )
        check_feature_arguments(features, chunking)
        one_of("feature_layout", feature_layout, "auto", *LAYOUTS)
        if frame_tolerance is not None:
            frame_tolerance = whole_number("frame_tolerance", frame_tolerance, minimum=0)
        if sample_rate is not None:
            sample_rate = whole_number("sample_rate", sample_rate)
        self._channel_rule: str | int = (
            one_of("channels", channels, "mix", "all")
            if isinstance(channels, str)
            else whole_number("channels", channels, minimum=0)
        )

        keys = [*KEYS, *["features"] * (features is not None)]
        aligned = check_aligned(aligned, keys)
        columns = ItemColumns(fields, label, classes, [*keys, *aligned])
        if join and columns.keys:
            raise ArgumentError("join=True cannot go with fields or label: a chunk has many clips.")

        if isinstance(source, AudioRows):
            entries, indexer = source
            self._mpdata_storage = indexer.storage
        else:
            self._mpdata_storage.cache = cache
            entries = find_entries(self._mpdata_storage, source, root, columns.asked)
            indexer = Indexer(self._mpdata_storage, cache, skip_bad=on_error == "replace")
        clips = audio_clips.find_clips(
            entries,
            indexer,
            allow_empty=join or (short == "drop" and chunk_length is not None),
            peak_of=None if check_peak(peak) is None else self._channel_rule,
        )
        signals = clips.signals
        agreement.check_channels(signals, self._channel_rule, chunked=chunk_length is not None)
        if join:
            agreement.require_one_dtype(signals)
        self._pad_value = check_pad_value("pad_value", pad_value, signals.one_of_each("dtype"))
        self.sample_rate = agreement.common_rate(signals, sample_rate, resample)
        self._item_rate = rate = self.sample_rate or 0
        lengths = clips.lengths(rate)

        audio_clips.check_records(clips, lengths)
        table, problems = audio_clips.as_columns(clips, lengths), list[str]()
        if columns.keys:
            origins = [entry.origin for entry in clips.entries]
            columns.extend(table, SourceColumns(indexer.storage, table["path"], origins), problems)
            self._mpdata_columns = columns
        partners = {
            key: Signals.of(find_aligned(key, where, clips, rate * resample, indexer, problems))
            for key, where in aligned.items()
        }
        refuse(problems)
        for others in partners.values():
            agreement.check_channels(others, self._channel_rule, chunk_length is not None)
            check_pad_value("pad_value", pad_value, others.one_of_each("dtype"))
        self._mpdata_aligned = {key: _packed(others) for key, others in partners.items()}

        self._feature_signals = None
        if features is not None:
            found = find_features(
                features,
                clips,
                np.maximum(lengths, min_length or 0).tolist(),
                hop_length=chunking.hop,
                tolerance=frame_tolerance,
                layout=feature_layout,
                indexer=indexer,
            )
            self._feature_pad = check_pad_value("feature_pad_value", feature_pad_value, found)
            self._feature_signals, self._feature_places = _packed(Signals.of(found))
        self._mpdata_copies = Copies(indexer.fingerprints, has_whole=peak is not None)
        self._clip_signals, self._clip_places = _packed(signals)
        spans = {"first": clips.first, "samples": clips.samples, "gain": clips.gains(peak)}
        self._clip_spans = Records.from_columns(spans)
        rates = np.concatenate([each.columns["rate"] for each in (signals, *partners.values())])
        is_resampled = rates[rates != rate].any()
        self._is_verbatim = peak is None and not is_resampled and not clips.first.any()
        self.records = Records.from_columns(table)
        self.paths = self.records.column("path")
        self._cut(chunking)

    @classmethod
    def from_folder(cls: type[Self], root: AnyPath, *args: Any, **options: Any) -> Self:
        """Make a dataset from a folder that has one folder for each class.

        Classes are numbered in sorted order, as torchvision's ``ImageFolder`` numbers them.

        Args:
            root: The folder.
            *args: The constructor's arguments after ``source``.
            **options: The constructor's keyword arguments.

        Returns:
            A dataset whose items have a ``label``, which is an index into its ``classes``.

        Raises:
            ArgumentError: ``root`` is not a folder, or another argument is invalid.
            RecordError: The folder has no classes with audio files, or files are damaged.

        Example:
            >>> import os, soundfile
            >>> for name in ("yes", "no"):
            ...     os.makedirs(f"words/{name}")
            ...     soundfile.write(f"words/{name}/1.wav", np.zeros(800), 8000)
            >>> dataset = mpdata.AudioChunkDataset.from_folder("words", 400)
            >>> dataset.classes, dataset[1]["label"]
            (['no', 'yes'], 1)
        """
        rows, options = class_rows(root, suffixes_of(AUDIO_DECODERS), options)
        return cls(rows, *args, **options)

    def read(self, clip: SupportsIndex, start: int = 0, length: int | None = None) -> Any:
        """Read exactly these samples of a clip, in any codec. Nothing is padded.

        It is meant for subclasses that mix or pair clips.

        Args:
            clip: An index into ``records``.
            start: The first sample.
            length: The number of samples. The default is the rest of the clip.

        Returns:
            The samples as ``[channels, samples]``, with the rate, channels and gain of the items.

        Raises:
            ArgumentError: The samples reach past the end of the clip.
            ReadError: The file cannot be read.

        Example:
            >>> import soundfile
            >>> soundfile.write("ramp.wav", np.arange(8) / 8, 8000)
            >>> mpdata.AudioChunkDataset("ramp.wav").read(0, start=2, length=3)
            tensor([[0.2500, 0.3750, 0.5000]])
        """
        path, samples, *_ = self.records[operator.index(clip)]
        start = whole_number("start", start, minimum=0)
        stop = samples if length is None else start + whole_number("length", length, minimum=0)
        if not start <= stop <= samples:
            raise ArgumentError(
                f"Clip {clip} ({path}) has {samples:,} samples, so start={start} and "
                f"length={length} reach past its end."
            )
        values = self._read_clip(operator.index(clip) % len(self.records), start, stop)
        return self._as_output(_padded(values, stop - start, 0))

    def set_chunk_length(self, chunk_length: int) -> None:
        """Cut the same clips to another length, which may change ``len()``.

        No file is read. Workers that are already running keep the old length.

        Args:
            chunk_length: The new number of samples in an item.

        Raises:
            ArgumentError: The length is invalid.
            RecordError: Clips are too short for it, and ``short`` does not allow that.

        Example:
            >>> import soundfile
            >>> soundfile.write("speech.wav", np.zeros(16000), 16000)
            >>> dataset = mpdata.AudioChunkDataset("speech.wav", 4000)
            >>> dataset.set_chunk_length(8000)
            >>> dataset[0]["audio"].shape
            torch.Size([1, 8000])
        """
        chunk_length = whole_number("chunk_length", chunk_length)
        self._cut(dataclasses.replace(self._windows.chunking, chunk_length=chunk_length))

    def _mpdata_keep(self, rows: np.ndarray) -> None:
        def kept(signals: Records) -> Stored:
            return _packed(Signals.of(take(signals, rows)))

        self._clip_signals, self._clip_places = kept(self._clip_signals)
        self._clip_spans = take(self._clip_spans, rows)
        self._mpdata_aligned = {key: kept(one) for key, (one, _) in self._mpdata_aligned.items()}
        if self._feature_signals is not None:
            self._feature_signals, self._feature_places = kept(self._feature_signals)
        self._cut(self._windows.chunking)

    def _mpdata_by_item(self, values: np.ndarray) -> np.ndarray:
        return self._windows.by_item(values)

    def _cut(self, chunking: Chunking) -> None:
        samples, features = np.asarray(self.records.column("samples")), self._feature_signals
        frames = None if features is None else np.asarray(features.column("samples"))
        windows = Windows(chunking, samples, frames)
        short = windows.short_clips()
        if not windows.count or (chunking.short == "error" and len(short)):
            problems = [
                f"{Signal(*self._clip_signals[clip]).name} has {samples[clip]:,} samples"
                + ("" if frames is None else f" and {frames[clip]:,} frames")
                for clip in (range(len(samples)) if chunking.join else short)
            ]
            which = "Together the" if chunking.join else f"{len(short):,} of {len(samples):,}"
            headline = f"{which} clips are too short for chunk_length={chunking.chunk_length}."
            raise RecordError(listing(headline, problems, "Lower it, or pass short='pad'."))
        self._windows, self._item_count = windows, windows.count

    def _mpdata_item_lengths(self) -> tuple[np.ndarray, int | None]:
        """The samples of each item, padding included, and their rate."""
        chunking, samples = self._windows.chunking, np.asarray(self.records.column("samples"))
        if chunking.chunk_length:
            return np.full(self._item_count, chunking.chunk_length), self.sample_rate
        padded = np.maximum(samples, chunking.min_length or 0)
        return self._mpdata_by_item(padded), self.sample_rate

    def _repr_fields(self) -> str:
        return f"items={self._item_count}, clips={len(self.records)}"

    def _read_item(self, index: int) -> dict[str, Any]:
        windows, chunking = self._windows, self._windows.chunking
        clip, start = windows.locate(index, lambda: self._mpdata_random(index, "chunk"))
        pieces = windows.pieces(clip, start)
        audio = self._mpdata_read_pieces(pieces, None)
        wanted = chunking.padded(length := audio.shape[1])
        audio = _padded(audio, wanted, self._pad_value)
        item = {"audio": audio, "clip": clip, "start": start, "length": length}
        if self._feature_signals is not None:
            signals, places = self._feature_signals, self._feature_places
            first, count, frames = chunking.frames_at(start, signals.column("samples").item(clip))
            values = self._read(signals, places, clip, first, first + count)
            item["features"] = _padded(values, frames, self._feature_pad)
        for key, stored in self._mpdata_aligned.items():
            item[key] = _padded(self._mpdata_read_pieces(pieces, stored), wanted, self._pad_value)
        if self._mpdata_columns:
            self._mpdata_columns.add_to(item, self.records, clip)
        return item

    def _mpdata_batch_draws(self) -> tuple[str, ...]:
        chunking = self._windows.chunking
        return ("chunk",) if chunking.chunk_length and not chunking.stride else ()

    def _mpdata_read_batch(self, batch: Batch) -> Columns:
        return read_batch(self, batch)

    def _mpdata_read_pieces(
        self, pieces: list[tuple[int, int, int]], aligned: Stored | None
    ) -> np.ndarray:
        if len(pieces) == 1:
            return self._read_clip(*pieces[0], aligned)
        return np.concatenate([self._read_clip(*piece, aligned) for piece in pieces], axis=1)

    def _read_clip(
        self, clip: int, start: int, stop: int, aligned: Stored | None = None
    ) -> np.ndarray:
        signals, places = aligned or (self._clip_signals, self._clip_places)
        rule = self._channel_rule
        if self._is_verbatim:
            return headers.pick_channels(self._read(signals, places, clip, start, stop), rule)
        first, samples, gain = self._clip_spans[clip]
        rate = signals.column("rate").item(clip)
        if aligned and rate != self._clip_signals.column("rate").item(clip):
            samples = signals.column("samples").item(clip)

        def read(start: int, stop: int) -> np.ndarray:
            values = self._read(signals, places, clip, first + start, first + stop)
            values = headers.pick_channels(values, rule)
            return values if gain == 1 else (values * np.float64(gain)).astype(values.dtype)

        if rate in (0, self._item_rate) or start == stop:
            return read(start, stop)
        return read_resampled(read, samples, rate, self._item_rate, start, stop)

    def _read(
        self, signals: Records, places: TextColumn, row: int, start: int, stop: int
    ) -> np.ndarray:
        if (place := places.get(row)) and not self._mpdata_copies.judged:
            try:
                return read_span(self._mpdata_storage, place, start, stop)
            except ReadError:
                pass  # The file may be a copy, which the slower way below finds out.
        return self._mpdata_read_stored(Signal(*signals[row]), start, stop)

    def _mpdata_read_stored(self, signal: Signal, start: int, stop: int) -> np.ndarray:
        """A span of a clip or its features, with all channels and at the file's own rate."""
        path, store = signal.path, self._mpdata_storage.of(signal.path)

        def read(stamp: int) -> np.ndarray:
            current = signal if stamp == signal.stamp else signal._replace(stamp=stamp)
            if place := place_of(current):
                return read_span(self._mpdata_storage, place, start, stop)
            try:
                store.check(path, stamp)
                reader = self._mpdata_handles.get((path, stamp), headers.open_reader, store, signal)
                return reader.read(signal, start, stop)
            except Exception as error:
                raise unreadable(path, error) from error

        has_same_header = functools.partial(headers.has_same_header, store, signal)
        return self._mpdata_copies.read(
            store, path, signal.stamp, read, has_same_header, signal.key
        )

    def _mpdata_display(self) -> tuple[list[str], str]:
        samples = int(np.sum(np.asarray(self.records.column("samples"))))
        rate, chunk = self.sample_rate, self._windows.chunking.chunk_length
        facts = [
            f"chunks of {counted(chunk, 'sample')}" if chunk else "whole clips",
            counted(len(self.records), "clip"),
            f"{duration(samples / rate)} at {rate} Hz" if rate else counted(samples, "sample"),
            *(["with features"] if self._feature_signals is not None else []),
        ]
        return facts, display.sheet(self.records.column("path"), self._mpdata_draw_clip, wide=True)

    def _mpdata_draw_clip(self, row: int) -> str:
        signal, (first, samples, _) = Signal(*self._clip_signals[row]), self._clip_spans[row]
        shown = min(samples, display.MOST_VALUES // signal.channels)
        waveform, text = Waveform(shown), self.records.column("text")[row]
        waveform.add(0, self._mpdata_read_stored(signal, first, first + shown))
        part = f"the first {shown / samples:.1%} is drawn" if shown < samples else ""
        span = f"samples {first:,} to {first + samples:,}" if samples < signal.samples else ""
        columns = self._mpdata_columns
        caption = columns.caption(self.records, row) if columns else ""
        text = "" if columns and "text" in columns.keys else text
        return display.clip_figure(waveform, signal, samples, span, part, text, caption)


def _packed(signals: Signals) -> Stored:
    """The signals and their places, as tables that workers share."""
    places = Records.from_columns({"place": places_of(signals)})
    return Records.from_columns(signals.columns), places.column("place")


def _padded(values: np.ndarray, length: int, pad_value: float) -> np.ndarray:
    if values.shape[1] == length:
        if values.strides == (length * values.itemsize, values.itemsize):
            return values
        # The reshape gives a single channel the usual strides too.
        return np.ascontiguousarray(values).reshape(-1).reshape(values.shape)
    padded = np.full((len(values), length), pad_value, values.dtype)
    padded[:, : values.shape[1]] = values
    return padded
