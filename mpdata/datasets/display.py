"""What a notebook shows of a dataset: a summary, and a few waveforms, thumbnails or rows.

The files are read as they are stored. No transform runs, and no random number is drawn.
"""

import contextlib
import math
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from mpdata.datasets.audio.clips import reader_for
from mpdata.errors import unreadable
from mpdata.formats import drawing
from mpdata.formats.arrays.reader import ArrayReader, StoredArray
from mpdata.formats.drawing import counted, duration, escape
from mpdata.formats.signals import Signal, check_unchanged

WAVEFORMS, THUMBNAILS = 4, 8
MOST_KEYS, FIRST_VALUES = 30, 6
MOST_VALUES = 2**21  # of one clip, so that showing hours of audio is quick too


def clip_figure(waveform: drawing.Waveform, signal: Signal, samples: int, *notes: str) -> str:
    length = counted(samples, "sample")
    if signal.rate:
        length = f"{duration(samples / signal.rate)} · {signal.rate} Hz"
    name = signal._replace(path=os.path.basename(signal.path)).name
    facts = f"{length} · {counted(signal.channels, 'channel')}"
    return drawing.figure(waveform.svg(), name, facts, *notes)


def image_figure(image: Any, path: str, pid: Any, camid: Any) -> str:
    ids = [f"{name} {value}" for name, value in (("id", pid), ("cam", camid)) if value is not None]
    size = f"{image.width}×{image.height}"
    return drawing.figure(drawing.thumbnail(image), os.path.basename(path), size, " · ".join(ids))


def dataset_html(dataset: Any) -> str | None:
    """None, which makes a notebook use ``repr``, unless it is a whole built-in dataset."""
    if not hasattr(dataset, "_item_count"):
        return None
    if hasattr(dataset, "_clip_signals"):
        return _html(dataset, _audio_facts(dataset), _clip, WAVEFORMS)
    if hasattr(dataset, "_decode_image"):
        facts = [counted(dataset.num_pids, "id"), counted(dataset.num_cams, "camera")]
        return _html(dataset, facts, _image, THUMBNAILS)
    if hasattr(dataset, "_array_keys"):
        return _arrays_html(dataset)
    return None


def _html(dataset: Any, facts: list[str], draw: Callable[[Any, int], str], most: int) -> str:
    figures = []
    for row in drawing.spread(len(dataset.records), most):
        try:
            figures.append(draw(dataset, row))
        except Exception as error:
            path = dataset.records.column("path")[row]
            cause = unreadable(path, error)
            figures.append(f'<figure class="bad">{escape(cause)}</figure>')
    return drawing.fragment(_heading(dataset, facts) + drawing.sheet(figures, wide=draw is _clip))


def _heading(dataset: Any, facts: list[str]) -> str:
    summary = " · ".join([counted(len(dataset), "item"), *facts])
    return f'<b>{escape(type(dataset).__name__)}</b> <span class="soft">{summary}</span>'


def _arrays_html(dataset: Any) -> str:
    """A table of the keys, with how the first row of each begins."""
    file = int(np.flatnonzero(np.asarray(dataset.records.column("rows")))[0])
    arrays = dataset._stored_arrays(file)
    lines = [["key", "dtype", "shape of a row", "first row"]]
    lines += [[a.key, a.dtype, a.shape[1:], _first_row(a)] for a in arrays[:MOST_KEYS]]
    cells = ("".join(f"<td>{escape(cell)}</td>" for cell in line) for line in lines)
    table = "".join(f"<tr>{row}</tr>" for row in cells)
    facts = [counted(len(dataset.records), "file"), counted(len(arrays), "key")]
    style = ".mpdata td{text-align:left;padding:2px 16px 2px 0}"
    return drawing.fragment(f"{_heading(dataset, facts)}<table>{table}</table>", style)


def _first_row(array: StoredArray) -> str:
    if math.prod(array.shape[1:]) > MOST_VALUES:
        return "…"
    try:
        check_unchanged(array.path, array.stamp)
        with contextlib.closing(ArrayReader(array.path)) as reader:
            values = np.ravel(reader.row(array, 0))
    except Exception as error:
        return str(unreadable(array.path, error))
    text = ", ".join(str(value)[:80] for value in values[:FIRST_VALUES])
    return text + (", …" if len(values) > FIRST_VALUES else "")


def _audio_facts(dataset: Any) -> list[str]:
    samples = int(np.sum(np.asarray(dataset.records.column("samples"))))
    rate, chunk = dataset.sample_rate, dataset._windows.chunking.chunk_length
    return [
        f"chunks of {counted(chunk, 'sample')}" if chunk else "whole clips",
        counted(len(dataset.records), "clip"),
        f"{duration(samples / rate)} at {rate} Hz" if rate else counted(samples, "sample"),
        *(["with features"] if dataset._feature_signals is not None else []),
    ]


def _clip(dataset: Any, row: int) -> str:
    signal = Signal(*dataset._clip_signals[row])
    signal.check_unchanged()
    first, samples, _ = dataset._clip_spans[row]
    shown = min(samples, MOST_VALUES // signal.channels)
    waveform = drawing.Waveform(shown)
    with contextlib.closing(reader_for(signal)(signal.path)) as reader:
        waveform.add(0, reader.read(signal, first, first + shown))
    part = f"the first {shown / samples:.1%} is drawn" if shown < samples else ""
    span = f"samples {first:,} to {first + samples:,}" if samples < signal.samples else ""
    return clip_figure(waveform, signal, samples, span, part, dataset.records.column("text")[row])


def _image(dataset: Any, row: int) -> str:
    path, pid, camid = dataset.records[row][:3]
    return image_figure(dataset._decode_image(path, row), path, pid, camid)
