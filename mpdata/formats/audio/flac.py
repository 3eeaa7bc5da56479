"""The frames of a FLAC file, which count its samples even where its header does not."""

import functools
import re
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from mpdata.formats.audio import tags
from mpdata.formats.audio.parts import Part, refuse_other_formats

SEARCHED = 2**15  # A file up to this size is always searched for a second header.
LARGEST_FRAME = 2**21
TOTAL_AT, TOTAL_BITS = 21, 36
BLOCK_SIZES = (0, 192, 576, 1152, 2304, 4608, 0, 0, *(256 << n for n in range(8)))


class Stream(NamedTuple):
    """What a header says, and where the frames lie."""

    start: int
    end: int
    block: int  # The most samples in a frame.
    largest: int  # The most bytes in a frame, or 0 if that is unknown.
    total: int  # 0 if unknown.
    first_frame: bytes


def parts(file: BinaryIO, start: int, end: int) -> list[Part]:
    """The streams of a file, each with the count of samples that its header should state."""
    stream = _stream(file, start, end)
    if stream is None:
        return [Part(start, end)]  # libsndfile says what is wrong with it.
    is_as_stated = _ends_as_stated(file, stream)
    if is_as_stated and end - stream.start > SEARCHED and _is_one_stream(file, stream):
        return [Part(start, end)]
    marks = tags.find_all(file, b"fLaC", stream.start, end)
    starts = [start, *(at for at in marks if _stream(file, at, end))]
    if is_as_stated and len(starts) == 1:
        return [Part(start, end)]
    refuse_other_formats(file, stream.start, end, "FLAC")
    return [_part(file, a, b) for a, b in zip(starts, [*starts[1:], end], strict=True)]


def _part(file: BinaryIO, start: int, end: int) -> Part:
    stream = _stream(file, start, end)
    if stream is None or (counted := _count(file, stream)) <= stream.total:
        return Part(start, end)
    top = tags.read_at(file, start + TOTAL_AT, 1)[0] >> 4
    total = (top << TOTAL_BITS | counted % 2**TOTAL_BITS).to_bytes(5, "big")
    return Part(start, stream.end, [(TOTAL_AT, total.hex())])


def _stream(file: BinaryIO, start: int, end: int) -> Stream | None:
    head = tags.read_at(file, start, 26)
    if len(head) < 26 or head[4:8] not in (b"\0\0\0\x22", b"\x80\0\0\x22"):
        return None
    at, is_last = start + 4, False
    while not is_last:
        block = tags.read_at(file, at, 4)
        at, is_last = at + 4 + int.from_bytes(block[1:], "big"), block >= b"\x80"
        if at > end or not any(block):
            return None
    block_size, largest, total = (
        int.from_bytes(head[a:b], "big") for a, b in ((10, 12), (15, 18), (TOTAL_AT, 26))
    )
    frame = tags.read_at(file, at, 16)
    stream = Stream(at, tags.trim(file, at, end), block_size, largest, total % 2**TOTAL_BITS, frame)
    if frame[4:5] != b"\0" and (first := next(_frames(stream, frame), (0, 0))[0]):
        # libFLAC seeks by these numbers, so every span would come from another place.
        raise ValueError(
            f"its frames are numbered from sample {first:,}, as it was cut from a longer FLAC "
            "stream. Encode it again"
        )
    return stream


def _ends_as_stated(file: BinaryIO, stream: Stream) -> bool:
    at = max(stream.start, stream.end - stream.largest)
    stops = [stop for _, stop in _frames(stream, tags.read_at(file, at, stream.end - at))]
    return stops[-1:] == [stream.total]


def _is_one_stream(file: BinaryIO, stream: Stream) -> bool:
    """Whether a few frames bear out the header. Those of joined files count from 0 again."""
    size = stream.end - stream.start
    if not stream.block or size > (stream.total // stream.block + 1) * stream.largest:
        return False
    places = (stream.start + size * fifths // 5 for fifths in (2, 3))
    early, late = (
        next(_frames(stream, tags.read_at(file, at, stream.largest + 16)), (-1, 0))[0]
        for at in places
    )
    return 0 < early < late < stream.total


def _count(file: BinaryIO, stream: Stream) -> int:
    """The sample at which the last frame ends, or 0 if no frame is found."""
    reach = 2 * stream.largest or 2**15
    while True:
        at = max(stream.start, stream.end - reach)
        frames = list(_frames(stream, tags.read_at(file, at, stream.end - at)))
        # Samples may look like a frame's header, but then no other frame leads up to them.
        ends = {0, *(stop for _, stop in frames)}
        last = next((stop for first, stop in reversed(frames) if first in ends), 0)
        if last or at == stream.start or reach > 2 * LARGEST_FRAME:
            return last
        reach *= 4


def _frames(stream: Stream, data: bytes) -> Iterator[tuple[int, int]]:
    """The first sample and the end of each frame whose header is among these bytes."""
    _, strategy, rate, depth = stream.first_frame[:4].ljust(4, b"\0")
    for match in _header_like(strategy & 1, rate & 15, depth & 15).finditer(data):
        head = data[match.start() : match.start() + 16].ljust(16, b"\0")
        # The number is written as UTF-8 writes a character.
        ones = 8 - (head[4] ^ 255).bit_length()
        number, at = head[4] & 127 >> ones, 4 + max(1, ones)
        for byte in head[5:at]:
            number = number << 6 | byte & 63
        size = BLOCK_SIZES[head[2] >> 4]
        if width := {6: 1, 7: 2}.get(head[2] >> 4, 0):
            size = int.from_bytes(head[at : at + width], "big") + 1
        at += width + {12: 1, 13: 2, 14: 2}.get(head[2] & 15, 0)
        if size and not _crc8(head[: at + 1]):
            first = number if head[1] & 1 else number * stream.block
            yield first, first + size


@functools.cache
def _header_like(strategy: int, rate: int, depth: int) -> re.Pattern[bytes]:
    """The first four bytes of any frame of a stream. The block size and channel coding vary."""
    third, fourth = (re.escape(bytes(range(low, 256, 16))) for low in (rate, depth))
    return re.compile(b"\xff%c[%s][%s]" % (0xF8 | strategy, third, fourth))


def _crc8(data: bytes) -> int:
    crc = 0
    for byte in data:
        crc ^= byte
        # Times x**8, which is x**2 + x + 1 in this field. That leaves two bits to fold again.
        crc ^= crc << 1 ^ crc << 2
        high = crc >> 8
        crc = crc & 255 ^ high ^ high << 1 ^ high << 2
    return crc
