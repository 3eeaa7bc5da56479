"""Decode each clip, image and array to its end, through the dataset that it belongs to."""

import copy
import itertools
import threading
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from mpdata.datasets.arrays.dataset import ArrayDataset
from mpdata.datasets.arrays.reader import RowReader
from mpdata.datasets.audio.dataset import AudioChunkDataset
from mpdata.datasets.builtin import BuiltinDataset
from mpdata.datasets.display import clip_figure, image_figure
from mpdata.datasets.images.dataset import ImageListDataset
from mpdata.errors import ReadError, without_secrets
from mpdata.formats.arrays.decoder import StoredArray
from mpdata.formats.audio import wav
from mpdata.formats.drawing import Waveform
from mpdata.formats.signals import Signal, array_name
from mpdata.report.scan.summary import Clip, Picture

BLOCK_VALUES = 2**21

Ids = tuple[object, object]  # A pid and a camid, either of which may be None.


class Outcome(NamedTuple):
    measured: Clip | Picture | int  # The int is a number of rows.
    warning: str = ""
    figure: str = ""


class SignalTask(NamedTuple):
    """A clip or its features."""

    name: str
    dataset: AudioChunkDataset
    stored: Signal
    first: int
    samples: int
    speaker: str = ""
    text: str = ""

    def decode(self, draw: bool, stop: threading.Event) -> Outcome:
        signal, end = self.stored, self.first + self.samples
        waveform = Waveform(self.samples if draw else 0)
        step, finite, silent = max(1, BLOCK_VALUES // max(1, signal.channels)), True, True
        for start in range(self.first, end, step):
            if stop.is_set():
                break
            block = self.dataset._mpdata_read_stored(signal, start, min(start + step, end))
            finite, silent = finite and bool(np.isfinite(block).all()), silent and not block.any()
            waveform.add(start - self.first, block)
        warning = "it holds NaN or infinity" if not finite else "every value is 0" if silent else ""
        if not self.samples:
            warning = "it holds no samples"
        elif warning and self.samples < signal.samples:
            warning += f" in samples {self.first:,} to {end:,}"
        with self.dataset._mpdata_storage.of(signal.path).open(signal.path) as file:
            if not warning and wav.is_cut_short(file):
                warning = "the file ends before its header says, so only its first part is read"
        figure = clip_figure(waveform, signal, self.samples, self.text) if draw else ""
        clip = Clip(self.samples, signal.channels, signal.rate, self.speaker or None)
        return Outcome(clip, warning, figure)


class ImageTask(NamedTuple):
    name: str
    dataset: ImageListDataset
    row: int
    ids: Ids

    def decode(self, draw: bool, stop: threading.Event) -> Outcome:
        try:
            image, mask = self.dataset._mpdata_stored(self.row)
        except ReadError as error:
            masks = self.dataset._mpdata_masks
            if masks is None or error.path != without_secrets(masks[self.row][0]):
                raise
            raise ValueError(f"its mask {error.path} cannot be read: {error.reason}") from error
        figure = image_figure(image, self.name, *self.ids, mask=mask) if draw else ""
        return Outcome(Picture(*image.size, *self.ids), figure=figure)


class ArrayTask(NamedTuple):
    name: str
    dataset: ArrayDataset
    stored: StoredArray
    file: int

    def decode(self, draw: bool, stop: threading.Event) -> Outcome:
        def is_finite(reader: RowReader) -> bool:
            blocks = reader.checked().blocks(self.stored, BLOCK_VALUES)
            blocks = itertools.takewhile(lambda _: not stop.is_set(), blocks)
            # A sum, so that the blocks after a NaN are read too.
            return not sum(b.dtype.kind in "fc" and not np.isfinite(b).all() for b in blocks)

        finite = self.dataset._mpdata_read(self.file, is_finite)
        rows = self.stored.shape[0] if self.stored.shape else 1
        return Outcome(rows, "" if finite else "it holds NaN or infinity")


class Tasks:
    """All that there is to decode."""

    def __init__(self) -> None:
        self.clips: list[SignalTask] = []
        self.features: list[SignalTask] = []
        self.images: list[ImageTask] = []
        self.arrays: list[ArrayTask] = []
        self._datasets: list[BuiltinDataset] = []

    def add(self, dataset: BuiltinDataset, ids: Iterable[Ids] | None = None) -> None:
        """Add a dataset's files. ``ids`` are reported in place of an image dataset's own."""
        dataset = copy.copy(dataset)  # The copy has handles of its own, which ``close`` closes.
        self._datasets.append(dataset)
        if isinstance(dataset, ImageListDataset):
            paths = dataset.records.column("path")
            ids = ids or map(dataset._mpdata_ids_of, range(len(paths)))
            self.images += (ImageTask(paths[n], dataset, n, pair) for n, pair in enumerate(ids))
        elif isinstance(dataset, AudioChunkDataset):
            speakers, texts = (dataset.records.column(name) for name in ("speaker", "text"))
            for row, one in enumerate(itertools.starmap(Signal, dataset._clip_signals)):
                first, size, _ = dataset._clip_spans[row]
                listed = speakers[row], texts[row]
                self.clips.append(SignalTask(one.name, dataset, one, first, size, *listed))
                for signals, _ in dataset._mpdata_aligned.values():
                    other = Signal(*signals[row])
                    span = (first, size) if other.rate == one.rate else (0, other.samples)
                    self.clips.append(SignalTask(other.name, dataset, other, *span))
            features = itertools.starmap(Signal, dataset._feature_signals or ())
            self.features += (
                SignalTask(one.name, dataset, one, 0, one.samples) for one in features
            )
        elif isinstance(dataset, ArrayDataset):
            for file in range(len(dataset.records)):
                for array in dataset._stored_arrays(file):
                    self.arrays.append(ArrayTask(array_name(*array[:2]), dataset, array, file))

    def close(self) -> None:
        for dataset in self._datasets:
            dataset._mpdata_handles.close()
