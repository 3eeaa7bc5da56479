"""The pieces of what a notebook shows of a dataset, and of what ``scan`` draws.

The files are read as they are stored. No transform runs, and no random number is drawn.
"""

import math
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from mpdata.errors import unreadable
from mpdata.formats import drawing
from mpdata.formats.arrays.decoder import StoredArray
from mpdata.formats.drawing import counted, duration, escape
from mpdata.formats.signals import Signal

if TYPE_CHECKING:
    from PIL.Image import Image

WAVEFORMS, THUMBNAILS = 4, 8
MOST_KEYS, FIRST_VALUES = 30, 6
MOST_CLASSES = 60  # More than a caption has room for, so a longer list ends in an ellipsis.
GOLDEN_RATIO = (1 + 5**0.5) / 2
MOST_VALUES = 2**21  # Of one clip or row, so that showing hours of audio is quick too.


def clip_figure(waveform: drawing.Waveform, signal: Signal, samples: int, *notes: str) -> str:
    length = counted(samples, "sample")
    if signal.rate:
        length = f"{duration(samples / signal.rate)} · {signal.rate} Hz"
    name = signal._replace(path=os.path.basename(signal.path)).name
    facts = f"{length} · {counted(signal.channels, 'channel')}"
    return drawing.figure(waveform.svg(), name, facts, *notes)


def image_figure(
    image: "Image",
    path: str,
    pid: object,
    camid: object,
    *notes: str,
    mask: np.ndarray | None = None,
) -> str:
    ids = [f"{name} {value}" for name, value in (("id", pid), ("cam", camid)) if value is not None]
    size = f"{image.width}×{image.height}"
    name = os.path.basename(path)
    pictures = drawing.thumbnail(image)
    if mask is not None:
        classes, places = np.unique(mask, return_inverse=True)
        pictures += drawing.thumbnail(_coloured(classes, places.reshape(mask.shape)))
        notes = (*notes, f"mask: {', '.join(map(str, classes[:MOST_CLASSES].tolist()))}")
    return drawing.figure(pictures, name, size, " · ".join(ids), *notes)


def _coloured(classes: np.ndarray, places: np.ndarray) -> "Image":
    """Class 0 is black. Each other id has one hue in all masks, far from the next id's."""
    from PIL import Image

    hues = classes * GOLDEN_RATIO % 1 * 255
    colours = np.stack([hues, np.full(len(hues), 190), 240 * (classes != 0)], 1).astype(np.uint8)
    return Image.frombytes("HSV", places.shape[::-1], colours[places].tobytes()).convert("RGB")


def sheet(paths: Sequence[str], draw: Callable[[int], str], wide: bool) -> str:
    """Figures of rows taken evenly from all. A file that cannot be read shows its error."""
    figures = []
    for row in drawing.spread(len(paths), WAVEFORMS if wide else THUMBNAILS):
        try:
            figures.append(draw(row))
        except Exception as error:
            figures.append(f'<figure class="bad">{escape(unreadable(paths[row], error))}</figure>')
    return drawing.sheet(figures, wide)


def array_table(
    arrays: list[StoredArray],
    shapes: list[tuple[int, ...]],
    first: Callable[[StoredArray], object],
    noun: str,
) -> str:
    """A table of the keys, with the shape of each in the first row or item, and how it begins."""

    def beginning(array: StoredArray, shape: tuple[int, ...]) -> str:
        if math.prod(shape) > MOST_VALUES:
            return "…"
        try:
            values = np.ravel(np.asarray(first(array)))
        except Exception as error:
            return str(unreadable(array.path, error))
        text = ", ".join(str(value)[:80] for value in values[:FIRST_VALUES])
        return text + (", …" if len(values) > FIRST_VALUES else "")

    head = ["key", "dtype", "shape of a row" if noun == "row" else "shape", f"first {noun}"]
    shown = zip(arrays[:MOST_KEYS], shapes, strict=False)
    return table([head, *([a.key, a.dtype, shape, beginning(a, shape)] for a, shape in shown)])


def table(lines: Sequence[Sequence[object]]) -> str:
    rows = ("".join(f"<td>{escape(cell)}</td>" for cell in line) for line in lines)
    return f'<table class="keys">{"".join(f"<tr>{row}</tr>" for row in rows)}</table>'
