"""Text, pictures and waveforms as pieces of HTML that need no script and no other file."""

from __future__ import annotations

import base64
import html
import io
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from PIL.Image import Image

THUMBNAIL = 160
COLUMNS = 240
LONGEST_CAPTION = 160
IN_WRITING = "\u00a0\u200c\u200d\u202f\u3000"  # spaces and joiners that Python calls unprintable
# Every rule is under .mpdata, and greys are translucent: a notebook has a theme of its own.
STYLE = """
.mpdata{font:14px/1.45 system-ui,sans-serif;text-align:left}
.mpdata .soft{opacity:.68}
.mpdata .sheet{display:grid;gap:12px;margin:10px 0;
 grid-template-columns:repeat(auto-fill,minmax(124px,1fr))}
.mpdata .sheet.wide{grid-template-columns:repeat(auto-fill,minmax(250px,1fr))}
.mpdata figure{margin:0;min-width:0}
.mpdata figure img,.mpdata .wave{display:block;width:100%;margin:0;border-radius:6px;
 background:#8881}
.mpdata figure img{height:128px;object-fit:contain}
.mpdata .wave{height:64px;fill:#3b7ddd}
.mpdata figcaption{font-size:12px;margin-top:4px;overflow-wrap:anywhere}
.mpdata figcaption b{display:block;font-weight:600;overflow:hidden;text-overflow:ellipsis;
 white-space:nowrap}
.mpdata .keys td{text-align:left;padding:2px 16px 2px 0}
.mpdata .bad{color:#d9453a;overflow-wrap:anywhere}
"""


def printable(value: object) -> str:
    """The text on one line, with control characters and undecodable bytes spelled out."""
    text = str(value)
    return "".join(c if c.isprintable() or c in IN_WRITING else ascii(c)[1:-1] for c in text)


def escape(value: object) -> str:
    """Text that stays text in an element or a quoted attribute."""
    return html.escape(printable(value))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else "1 s"
    if seconds < 120:
        return f"{seconds:.3g} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


def spread(count: int, wanted: int) -> list[int]:
    """Up to ``wanted`` positions, evenly from the first to the last."""
    return np.linspace(0, count - 1, min(count, wanted)).round().astype(int).tolist()


def thumbnail(image: Image) -> str:
    from PIL import Image

    scale = min(1, THUMBNAIL / max(image.size))
    width, height = (max(1, round(side * scale)) for side in image.size)
    small = image.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=2)
    small.info.clear()  # a colour profile can be larger than the thumbnail
    kind, data = "png" if small.mode == "RGBA" else "jpeg", io.BytesIO()
    small.save(data, kind, quality=80)
    return (
        f'<img alt="" src="data:image/{kind};base64,{base64.b64encode(data.getvalue()).decode()}">'
    )


class Waveform:
    """The lowest and highest value in each column of a drawing, gathered block by block."""

    def __init__(self, samples: int) -> None:
        columns = min(COLUMNS, samples)
        self._edges = np.arange(columns + 1) * samples // max(columns, 1)
        self._low, self._high = np.full(columns, np.inf), np.full(columns, -np.inf)
        self._floats = True

    def add(self, start: int, block: np.ndarray) -> None:
        """Take in ``[channels, samples]`` that begin at sample ``start``."""
        self._floats = block.dtype.kind == "f"
        edges = (self._edges - start).clip(0, block.shape[1])
        for column in np.flatnonzero(np.diff(edges)):
            part = block[:, edges[column] : edges[column + 1]]
            self._low[column] = np.fmin(self._low[column], part.min())
            self._high[column] = np.fmax(self._high[column], part.max())

    def svg(self) -> str:
        """Floats are drawn about zero up to their peak, and ints over their own range."""
        values = np.nan_to_num([self._high, self._low], posinf=0, neginf=0)
        if values.size and not self._floats:  # unsigned and mu-law audio is not centred on zero
            values -= (values.max() + values.min()) / 2
        top, bottom = np.rint(50 - 46 * values / (np.abs(values).max(initial=0) or 1)).astype(int)
        bars = "".join(
            f"M{x} {y - 1}h1V{end + 1}h-1z"
            for x, (y, end) in enumerate(zip(top, bottom, strict=True))
        )
        return (
            f'<svg class="wave" viewBox="0 0 {max(len(top), 1)} 100" preserveAspectRatio="none">'
            f'<path d="{bars}"/></svg>'
        )


def figure(drawing: str, title: str, *notes: str) -> str:
    """A drawing, which is HTML, over a caption, which is text."""
    short = [n if len(n) <= LONGEST_CAPTION else n[:LONGEST_CAPTION] + "…" for n in notes if n]
    lines = "".join(f'<div class="soft">{escape(note)}</div>' for note in short)
    name = escape(title)
    return f'<figure>{drawing}<figcaption><b title="{name}">{name}</b>{lines}</figcaption></figure>'


def sheet(figures: Iterable[str], wide: bool) -> str:
    return f'<div class="sheet{" wide" if wide else ""}">{"".join(figures)}</div>'


def fragment(body: str, style: str = "") -> str:
    """HTML for a notebook's output, or for the body of a page."""
    # The two other classes stop MathJax from typesetting names that hold dollar signs.
    classes = "mpdata tex2jax_ignore mathjax_ignore"
    return f'<style>{STYLE}{style}</style><div class="{classes}">{body}</div>'
