"""One clip as a list names it, before its audio is opened."""

import math
import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from mpdata.formats.lists import delimited as lists
from mpdata.formats.lists.text import line_error

# Where LJSpeech and Common Voice keep the audio, and what may follow a bare id.
SUBFOLDERS = ("", "wavs", "clips")
ENDINGS = ("", ".wav", ".flac")
LATE_END = 0.5  # seconds by which a segment may overshoot its file, as in Kaldi


class Entry(NamedTuple):
    """A file, or a part of one. Only ``path`` is set for a file that no list names."""

    path: str
    source: str = ""  # the list file
    line: int = 0
    offset: float = 0.0  # seconds
    duration: float | None = None  # seconds, or None for the rest of the file
    id: str = ""
    speaker: str = ""
    text: str = ""
    normalized_text: str = ""

    @property
    def where(self) -> str:
        """A note for the end of a message."""
        return f" ({self.source}, line {self.line})" if self.source else ""

    def span(self, samples: int, rate: int) -> tuple[int, int]:
        """Its first sample and their number, in a file of this length. Else a ``ValueError``."""
        if not self.offset and self.duration is None:
            return 0, samples
        if not rate:
            raise ValueError("it states no rate, so it cannot be cut by seconds")
        length = samples / rate
        end = length if self.duration is None else self.offset + self.duration
        if self.offset >= length or end > length + LATE_END + 1e-9:
            wanted = f"{self.offset:g} s to {max(end, self.offset):g} s"
            raise ValueError(f"it lasts {length:g} s, but the list asks for {wanted}")
        first = round(self.offset * rate)
        count = samples if self.duration is None else round(self.duration * rate)
        return first, min(count, samples - first)


class Finder:
    """Turns the names in one list into paths."""

    def __init__(self, list_path: str, root: str | None) -> None:
        bases = [root] if root else [os.path.dirname(list_path), os.getcwd()]
        folders = (os.path.join(base, sub) for sub in SUBFOLDERS for base in dict.fromkeys(bases))
        self._folders = list(filter(os.path.isdir, folders)) or bases

    def find(self, name: str) -> str | None:
        paths = (lists.locate(name + ending, self._folders) for ending in ENDINGS)
        return next(filter(os.path.isfile, paths), None)

    def exists(self, name: str) -> bool:
        return self.find(name) is not None

    def paths(self, names: Sequence[str]) -> list[str]:
        """A missing file gets the path that it would have if it lay as the others do."""
        found = {name: self.find(name) for name in dict.fromkeys(names)}
        name, path = next(((n, p) for n, p in found.items() if p), ("", ""))
        ending = next((e for e in ENDINGS if path.endswith(name[-1:] + e)), "")
        folders = [f for f in self._folders if lists.locate(name + ending, [f]) == path]
        return [found[n] or lists.locate(n + ending, folders or self._folders) for n in names]


def seconds(value: Any, what: str, path: str, line: int, minimum: float = 0) -> float | None:
    """A cell as a time, or None if it is blank."""
    if value is None or value == "":
        return None
    text = str(value)
    try:
        # A decimal comma, unless it could as well mark thousands.
        thousands = re.fullmatch(r"[1-9]\d{0,2},\d{3}", text)
        number = float(text if thousands else text.replace(",", "."))
    except ValueError:
        number = math.nan
    if not minimum <= number < math.inf:
        raise line_error(path, line, f"{what} is {text[:40]!r}, not seconds such as 1.25.")
    return number


def segment(start: Any, end: Any, path: str, line: int) -> tuple[float, float | None]:
    """The offset and duration for two cells. An end of -1 means the rest of the file."""
    first = seconds(start, "the start", path, line) or 0.0
    last = seconds(end, "the end", path, line, minimum=-1)
    if last is None or last == -1:
        return first, None
    if last <= first:
        raise line_error(path, line, f"the end, {last:g} s, is not after the start, {first:g} s.")
    return first, last - first
