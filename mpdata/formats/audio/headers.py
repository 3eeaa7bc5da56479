"""Facts about MP3 and Ogg files that libsndfile does not give."""

import os
import struct
from typing import BinaryIO

OGG_HEADER = 27
OGG_LARGEST_PAGE = OGG_HEADER + 255 + 255 * 255


def mp3_states_its_length(file: BinaryIO) -> bool:
    """Whether a Xing or Info frame counts the samples, and the file is as long as it says.

    Without one, libsndfile estimates the length from the size of the first frame.
    """
    tag, begin = file.read(10), 0
    if tag.startswith(b"ID3"):
        begin = 10 + sum(byte << 7 * place for place, byte in enumerate(reversed(tag[6:])))
    file.seek(begin)
    frame = file.read(64)
    size = file.seek(0, os.SEEK_END)
    mark = max(frame.find(b"Xing", 0, 42), frame.find(b"Info", 0, 42))
    if mark < 0 or len(frame) < mark + 16:
        return False
    flags, frames, stated_size = struct.unpack_from(">III", frame, mark + 4)
    return flags & 3 == 3 and frames > 0 and 0 < stated_size <= size - begin


def ogg_last_page_samples(file: BinaryIO) -> int | None:
    """At least the number of samples in the last page, or None if the file ends oddly."""
    file.seek(max(0, file.seek(0, os.SEEK_END) - 2 * OGG_LARGEST_PAGE))
    tail = file.read()
    pages: list[tuple[int, int]] = []
    end = begin = len(tail)
    while len(pages) < 2 and (begin := tail.rfind(b"OggS", 0, begin)) >= 0:
        table = begin + OGG_HEADER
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
