"""One clip as a list names it, before its audio is opened."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from mpdata.datasets.tables import Origin
from mpdata.errors import line_of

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
    in_samples: bool = False  # True if offset and duration count samples instead of seconds
    origin: Origin = None  # where its other columns are

    @property
    def where(self) -> str:
        """A note for the end of a message."""
        return f" ({line_of(self.source, self.line)})" if self.source else ""

    def span(self, samples: int, rate: int) -> tuple[int, int]:
        """Its first sample and their number, in a file of this length. Else a ``ValueError``."""
        if not self.offset and self.duration is None:
            return 0, samples
        if self.in_samples:
            first, count = int(self.offset), int(self.duration or max(samples - self.offset, 0))
            if first >= samples or first + count > samples + LATE_END * rate:
                wanted = f"{first:,} to {first + count:,}"
                raise ValueError(f"it has {samples:,} samples, but the list asks for {wanted}")
            return first, min(count, samples - first)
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


UNLISTED = Entry("")


class Entries:
    """Many entries. The files that no list names share ``UNLISTED``, and so cost no object."""

    def __init__(self, listed: Iterable[Entry] = ()) -> None:
        self.listed = list(listed)
        self.paths = [entry.path for entry in self.listed]
        self.stamps: np.ndarray | None = None  # Of all files, if finding them took a ``stat``.

    def add_listed(self, listed: list[Entry]) -> None:
        self.listed += listed
        self.paths += [entry.path for entry in listed]

    def add_files(self, paths: list[str]) -> None:
        self.listed += [UNLISTED] * len(paths)
        self.paths += paths
