"""NIST SPHERE files, in which libsndfile takes all that follows the header for samples."""

import math
import re
from typing import BinaryIO

from mpdata.formats.audio import tags
from mpdata.formats.audio.parts import Part

HEADER = 1024
SIZES = [
    re.compile(rb"\n%s -[is]\d* (\d+)" % name)
    for name in (b"sample_count", b"channel_count", b"sample_n_bytes")
]


def parts(file: BinaryIO, start: int, end: int) -> list[Part]:
    """The recordings in a file. Each runs to the next header, or else to the end."""
    found: list[Part] = []
    while True:
        head = tags.read_at(file, start, HEADER)
        sizes = [int(match[1]) if (match := size.search(head)) else 0 for size in SIZES]
        stop = min(end, start + HEADER + math.prod(sizes))
        if tags.read_at(file, following := tags.skip(file, stop), 8) != b"NIST_1A\n":
            return [*found, Part(start, tags.trim(file, start, end))]
        found.append(Part(start, stop))
        start = following
