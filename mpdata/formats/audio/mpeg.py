"""The frames of MPEG audio, and what a Xing or Info frame says of them."""

import functools
import re
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from mpdata.formats.audio import tags

DECODER_DELAY = 529
LARGEST_FRAME = 2881
BLOCK = 2**16
IN_A_ROW = 4  # After other bytes, this many frames must follow each other to count as audio.
RATES = (44100, 48000, 32000)
# In kbit/s, by whether it is MPEG-1 and by layer.
LOW_BIT_RATES = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
BIT_RATES = {
    (True, 1): tuple(range(32, 449, 32)),
    (True, 2): (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    (True, 3): (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    (False, 1): (32, 48, 56, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224, 256),
    (False, 2): LOW_BIT_RATES,
    (False, 3): LOW_BIT_RATES,
}
FRAME_OR_TAG = re.compile(rb"\xff(?=[\xe2-\xff])|ID3|APETAGEX")


class Form(NamedTuple):
    """What the frames of one recording share."""

    channels: int
    rate: int
    samples: int  # In each frame.
    layer: int

    @property
    def side_info(self) -> int:
        """The bytes between the header of a layer 3 frame and its main data."""
        return ((9, 17), (17, 32))[self.samples == 1152][self.channels - 1]


class Xing(NamedTuple):
    """A first frame that holds no sound. Counts that it does not state are 0."""

    frames: int = 0
    size: int = 0
    delay: int = 0
    padding: int = 0

    def span(self, form: Form, frames: int) -> tuple[int, int]:
        """The samples of this many frames that are not the encoder's, as mpg123 trims them."""
        stop = frames * form.samples
        if not self.frames:
            return 0, stop
        if frames <= self.frames:
            stop = min(stop, self.frames * form.samples - self.padding + DECODER_DELAY)
        return min(self.delay + DECODER_DELAY, max(0, stop)), max(0, stop)


class Run(NamedTuple):
    """Frames that follow each other."""

    form: Form
    bounds: list[int]  # Where each starts, and where the last ends.
    xing: Xing | None  # The frame before them, if they begin a recording that has one.


@functools.lru_cache(4096)
def parse(header: bytes) -> tuple[Form, int] | None:
    """The form and size of the frame with these four bytes, or None if they are no header."""
    if len(header) < 4 or header[0] != 255 or header[1] < 0xE0:
        return None
    version, layer = header[1] >> 3 & 3, 4 - (header[1] >> 1 & 3)
    bits, rate, padding = header[2] >> 4, header[2] >> 2 & 3, header[2] >> 1 & 1
    if version == 1 or layer == 4 or bits in (0, 15) or rate == 3:
        return None
    samples = 384 if layer == 1 else 1152 if layer == 2 or version == 3 else 576
    form = Form(1 if header[3] >= 0xC0 else 2, RATES[rate] >> (2, 0, 1, 0)[version], samples, layer)
    slot, per_second = 4 if layer == 1 else 1, BIT_RATES[version == 3, layer][bits - 1] * 125
    return form, (samples * per_second // form.rate // slot + padding) * slot


def xing_in(form: Form, frame: bytes) -> Xing | None:
    at = 4 + form.side_info
    if form.layer != 3 or frame[at : at + 4] not in (b"Xing", b"Info") or any(frame[6:at]):
        return None
    flags, at, counts = int.from_bytes(frame[at + 4 : at + 8], "big"), at + 8, []
    for flag, width in ((1, 4), (2, 4), (4, 100), (8, 4)):
        width *= bool(flags & flag)
        counts.append(int.from_bytes(frame[at : at + width], "big"))
        at += width
    lame = frame[at : at + 24]
    gaps = int.from_bytes(lame[21:], "big") if len(lame) == 24 and lame[0] else 0
    return Xing(counts[0], counts[1], gaps >> 12, gaps & 4095)


def runs(file: BinaryIO, at: int, end: int) -> Iterator[Run]:
    """All whole frames, a block of the file at a time, without tags and other bytes."""
    form = None
    while (at := _next_frame(file, at, end, form)) < end:
        data = tags.read_at(file, at, min(BLOCK, end - at))
        if (parsed := parse(data[:4])) is None or parsed[1] > len(data):
            return
        form, size = parsed
        xing = xing_in(form, data[:size])
        bounds = _bounds(data, size if xing else 0, form)
        yield Run(form, [at + bound for bound in bounds], xing)
        at += bounds[-1]


def _bounds(data: bytes, at: int, form: Form) -> list[int]:
    """Where frames start, up to other bytes, another form, a Xing frame or the end."""
    bounds, sizes, end, mark = [at], {}, len(data), 4 + form.side_info
    while True:
        header = data[at : at + 4]
        if header not in sizes:
            if (parsed := parse(header)) is None or parsed[0] != form:
                return bounds
            sizes[header] = parsed[1]
        stop = at + sizes[header]
        if stop > end or (data[at + mark] in b"XI" and xing_in(form, data[at:stop])):
            return bounds
        bounds.append(at := stop)


def _next_frame(file: BinaryIO, at: int, end: int, form: Form | None) -> int:
    if form and (parsed := parse(tags.read_at(file, at, 4))) and parsed[0] == form:
        return at
    while (at := tags.skip(file, at)) < end:
        data = tags.read_at(file, at, min(BLOCK, end - at))
        searched = len(data) if at + len(data) == end else BLOCK - IN_A_ROW * LARGEST_FRAME
        if not data:
            break
        for match in FRAME_OR_TAG.finditer(data):
            found = match.start()
            if found >= searched:
                break
            if _starts_frames(data, found):
                return at + found
            if tags.size_of(data[found : found + 32]):
                searched = found
                break
        at += searched
    return end


def _starts_frames(data: bytes, at: int) -> bool:
    first = parse(data[at : at + 4])
    for count in range(IN_A_ROW):
        if count and (at == len(data) or tags.size_of(data[at : at + 32])):
            return True
        if not first or not (parsed := parse(data[at : at + 4])) or parsed[0] != first[0]:
            return False
        if (at := at + parsed[1]) > len(data):  # The file was cut short.
            return count > 0
    return True
