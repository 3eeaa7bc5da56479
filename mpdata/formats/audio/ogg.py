"""Chained Ogg files, of which libsndfile reads only the first link."""

from typing import BinaryIO

from mpdata.formats.audio import tags
from mpdata.formats.audio.parts import Part, refuse_other_formats
from mpdata.process.kinds.sound_seeks import OGG_HEADER as HEADER

FIRST_PAGE = b"OggS\0\2" + bytes(8)  # The version, the flag that begins a stream, and sample 0.


def parts(file: BinaryIO, start: int, end: int) -> list[Part]:
    """The links of a chained file. They may share a serial number, so all bytes are searched."""
    refuse_other_formats(file, start, end, "Ogg")
    starts, header_end = [start], start
    for at in tags.find_all(file, FIRST_PAGE, start, end):
        if at != header_end:  # Streams that play together have their first pages side by side.
            starts.append(at)
        page = tags.read_at(file, at, HEADER + 255).ljust(HEADER, b"\0")
        header_end = at + HEADER + page[HEADER - 1] + sum(page[HEADER:][: page[HEADER - 1]])
    ends = [*starts[1:], end]
    return [Part(a, tags.trim(file, a, b)) for a, b in zip(starts, ends, strict=True)]
