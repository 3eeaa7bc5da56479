"""Decode clips, images and arrays to their ends, with the readers that the datasets use."""

import contextlib
import io
import threading
import zipfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from mpdata.datasets.audio.clips import reader_for
from mpdata.datasets.display import clip_figure, image_figure
from mpdata.datasets.images.root import ImageRoot
from mpdata.errors import ReadError
from mpdata.formats.arrays.reader import ArrayReader, StoredArray
from mpdata.formats.audio.headers import wav_is_cut_short
from mpdata.formats.drawing import Waveform
from mpdata.formats.images.reader import ImageReader
from mpdata.formats.lists.entries import Entry
from mpdata.formats.signals import Signal, array_name, check_unchanged
from mpdata.report.scan.result import Clip, Picture, Problem

BLOCK_VALUES = 2**21


class Outcome(NamedTuple):
    measured: Any  # a Clip, a Picture or a number of rows
    doubt: str = ""
    figure: str = ""


class SignalJob(NamedTuple):
    """A clip or its features."""

    signal: Signal
    first: int
    samples: int
    speaker: str = ""
    text: str = ""

    @property
    def name(self) -> str:
        return self.signal.name

    def decode(self, draw: bool, stop: threading.Event) -> Outcome:
        signal = self.signal
        signal.check_unchanged()
        waveform = Waveform(self.samples if draw else 0)
        step, finite, silent = max(1, BLOCK_VALUES // max(1, signal.channels)), True, True
        with contextlib.closing(reader_for(signal)(signal.path)) as reader:
            for start in range(0, self.samples, step):
                if stop.is_set():
                    break
                end = min(start + step, self.samples)
                block = reader.read(signal, self.first + start, self.first + end)
                finite, silent = finite and np.isfinite(block).all(), silent and not block.any()
                waveform.add(start, block)
        doubt = "it holds NaN or infinity" if not finite else "every value is 0" if silent else ""
        if not self.samples:
            doubt = "it holds no samples"
        elif doubt and self.samples < signal.samples:
            doubt += f" in samples {self.first:,} to {self.first + self.samples:,}"
        if not doubt and wav_is_cut_short(signal.path):
            doubt = "the file ends before its header says, so only its first part is read"
        figure = clip_figure(waveform, signal, self.samples, self.text) if draw else ""
        clip = Clip(self.samples, signal.channels, signal.rate, self.speaker or None)
        return Outcome(clip, doubt, figure)


class ImageJob(NamedTuple):
    name: str
    read: Callable[[str], Any]
    pid: Any = None
    camid: Any = None

    def decode(self, draw: bool, stop: threading.Event) -> Outcome:
        image = self.read(self.name)
        figure = image_figure(image, self.name, self.pid, self.camid) if draw else ""
        return Outcome(Picture(image.width, image.height, self.pid, self.camid), figure=figure)


class ArrayJob(NamedTuple):
    """One array of an ``ArrayDataset``."""

    array: StoredArray

    @property
    def name(self) -> str:
        return array_name(self.array.path, self.array.key)

    def decode(self, draw: bool, stop: threading.Event) -> Outcome:
        array, finite = self.array, True
        check_unchanged(array.path, array.stamp)
        with contextlib.closing(ArrayReader(array.path)) as reader:
            for block in reader.blocks(array, BLOCK_VALUES):
                if stop.is_set():
                    break
                finite = finite and (block.dtype.kind not in "fc" or bool(np.isfinite(block).all()))
        return Outcome(array.shape[0], "" if finite else "it holds NaN or infinity")


@dataclass
class Plan:
    """What there is to decode, and what was found wrong on the way to it."""

    closing: contextlib.ExitStack
    # Files whose headers are still to be read, each with the clips that it should hold.
    unopened: dict[str, list[Entry]] = field(default_factory=dict)
    clips: list[SignalJob] = field(default_factory=list)
    features: list[SignalJob] = field(default_factory=list)
    images: list[ImageJob] = field(default_factory=list)
    arrays: list[ArrayJob] = field(default_factory=list)
    others: list[Any] = field(default_factory=list)  # datasets whose files are not known
    errors: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    passed_over: Counter[str] = field(default_factory=Counter)

    def add_entry(self, entry: Entry) -> None:
        self.unopened.setdefault(entry.path, []).append(entry)


class _SharedZip:
    """One zip for all threads, since its directory can be large. Only decoding overlaps."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive, self._lock = archive, threading.Lock()
        self.getinfo = archive.getinfo

    def open(self, member: zipfile.ZipInfo) -> io.BytesIO:
        with self._lock, self._archive.open(member) as file:  # zipfile does not promise more
            return io.BytesIO(file.read(member.file_size))


def zip_reader(root: ImageRoot, archive: zipfile.ZipFile) -> Callable[[str], Any]:
    """A function from path to image."""
    reader = ImageReader()
    shared: Any = _SharedZip(archive)

    def read(path: str) -> Any:
        name = root.member(path)
        return reader.read(path) if name is None else reader.read_member(shared, name, path)

    return read


def problem(name: str, error: ReadError) -> Problem:
    """The error, without the words that only repeat the file's name."""
    cause = str(error).removeprefix(f"Cannot read {error.path}: ")
    return Problem(name, cause.removeprefix("Error : "))  # as libsndfile begins some of its own
