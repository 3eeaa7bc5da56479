"""The pages of an Ogg file, for the facts that libsndfile does not give."""

import os
import struct
from typing import BinaryIO

from mpdata.formats.audio import tags
from mpdata.formats.audio.parts import Part

HEADER = 27
LARGEST_PAGE = HEADER + 255 + 255 * 255
FIRST_PAGE = b"OggS\0\2" + bytes(8)  # The version, the flag that begins a stream, and sample 0.


def parts(file: BinaryIO, start: int, end: int) -> list[Part]:
    """The links of a chained file. They may share a serial number, so all bytes are searched."""
    starts, header_end = [start], start
    for at in tags.find_all(file, FIRST_PAGE, start, end):
        if at != header_end:  # Streams that play together have their first pages side by side.
            starts.append(at)
        page = tags.read_at(file, at, HEADER + 255).ljust(HEADER, b"\0")
        header_end = at + HEADER + page[HEADER - 1] + sum(page[HEADER:][: page[HEADER - 1]])
    ends = [*starts[1:], end]
    return [Part(a, tags.trim(file, a, b)) for a, b in zip(starts, ends, strict=True)]


def last_page_samples(file: BinaryIO) -> int | None:
    """At least the number of samples in the last page, or None if the file ends oddly."""
    file.seek(max(0, file.seek(0, os.SEEK_END) - 2 * LARGEST_PAGE))
    tail = file.read()
    pages: list[tuple[int, int]] = []
    end = begin = len(tail)
    while len(pages) < 2 and (begin := tail.rfind(b"OggS", 0, begin)) >= 0:
        table = begin + HEADER
        if table > end:
            continue
        segments = tail[table - 1]
        # Packets may hold the same four bytes, but a real page ends where the next begins.
        if table + segments + sum(tail[table : table + segments]) == end:
            pages.append(struct.unpack_from("<qI", tail, begin + 6))
            end = begin
    if len(pages) < 2:
        return None
    (last, stream), (previous, previous_stream) = pages
    return last - previous if stream == previous_stream and 0 <= previous <= last else None
