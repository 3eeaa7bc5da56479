"""Where the samples of a WAV, RF64, W64, AIFF, CAF or AU file end, whatever its header says."""

import re
from typing import BinaryIO, Literal, NamedTuple

from mpdata.formats.audio import tags
from mpdata.formats.audio.parts import Part

WRAP = 2**32
STREAMED_SIZE = 2 * 10**9  # A writer that cannot seek back states 0, or about 2 or 4 GiB.
SLACK = 256  # Fewer stray bytes than this after the samples are ignored.
TAIL = 2**16  # How far back to look for the chunks that follow samples of no stated size.
SEARCHED = 2**27  # How far on to look for another header among them.
MAX_CHUNKS = 1024
NAME = re.compile(rb"[\w(][\w ()-]{3}")
METADATA = re.compile(rb"LIST|list|[iI][dD]3 |cue |smpl|bext|iXML|_PMX|info|ANNO|NAME|COMT|MARK")
FILLER = b"\0\xff\t\r\n" + bytes(range(32, 127))  # Padding and text.


class Family(NamedTuple):
    """How one format lays out its chunks."""

    order: Literal["little", "big"]
    data: bytes  # The name of the chunk that holds the samples.
    mark: bytes  # What the header of another such file has, and how far into it.
    mark_at: int = 8
    first: int = 12  # Where the first chunk is.
    name_width: int = 4
    size_width: int = 4
    align: int = 2
    counts_header: bool = False  # Whether a chunk's size includes its name and size.
    lead: int = 0  # The bytes of the data chunk that come before the samples.

    @property
    def header(self) -> int:
        return self.name_width + self.size_width


FAMILIES = {
    b"RIFF": Family("little", b"data", b"WAVE"),
    b"RF64": Family("little", b"data", b"WAVE"),
    b"RIFX": Family("big", b"data", b"WAVE"),
    b"FORM": Family("big", b"SSND", b"AIF", lead=8),
    b"riff": Family("little", b"data", b"wave\xf3\xac", 24, 40, 16, 8, 8, counts_header=True),
    b"caff": Family("big", b"data", b"desc", 8, 8, size_width=8, align=1, lead=4),
    b".snd": Family("big", b"", b".snd\0\0", 0, align=1),
    b"dns.": Family("little", b"", b"dns.", 0, align=1),
}


class Claim(NamedTuple):
    """What a header says of the samples."""

    offset: int
    size: int
    field: int  # Where the size is written.
    width: int


class TooLong(ValueError):
    """The samples are more than the header's field can count."""

    def __init__(self, size: int, beginning: Part) -> None:
        super().__init__("it holds over 4 GiB, which its header cannot state. Convert it to RF64")
        self.size, self.beginning = size, beginning


def parts(file: BinaryIO, start: int, end: int) -> list[Part]:
    """The recordings in a file, each with the size that its header should state.

    Raises:
        ValueError: Bytes follow the samples that may or may not be audio.
    """
    found: list[Part] = []
    while start < end:
        family = FAMILIES[tags.read_at(file, start, 4)]
        if (claim := _claim(file, family, start, end)) is None:
            return [*found, Part(start, tags.trim(file, start, end))]  # It is left to libsndfile.
        stop, following = _extent(file, family, claim, end)
        size = stop - claim.offset
        if size >= 256**claim.width and family.data:  # AU has a value for an unknown size.
            if following < end:
                raise ValueError("it joins other recordings to one of over 4 GiB. Split it")
            stop = claim.offset + TAIL
            raise TooLong(size, Part(start, stop, _patches(family, claim, start, stop)))
        if size != claim.size:
            found.append(Part(start, stop, _patches(family, claim, start, stop)))
        else:  # libsndfile takes all that follows the samples of a W64 file for audio.
            found.append(Part(start, stop if family.counts_header else following))
        start = following
    return found


def samples_at(file: BinaryIO, start: int, end: int) -> int:
    """Where the data of the WAV file at ``start`` begins."""
    claim = _claim(file, FAMILIES[b"RIFF"], start, end)
    return claim.offset if claim else start


def _claim(file: BinaryIO, family: Family, start: int, end: int) -> Claim | None:
    head = tags.read_at(file, start, 40)
    if not family.data:  # AU has a plain header.
        offset, size = (int.from_bytes(head[n : n + 4], family.order) for n in (4, 8))
        return Claim(start + offset, size, start + 8, 4) if 24 <= offset <= end - start else None
    at = start + family.first
    for _ in range(MAX_CHUNKS):
        if at + family.header > end:
            break
        name, size = _chunk(file, family, at)
        if name == family.data:
            offset = at + family.header
            if head.startswith(b"RF64") and head[12:16] == b"ds64":
                return Claim(offset, int.from_bytes(head[28:36], "little"), start + 28, 8)
            return Claim(offset, size, at + family.name_width, family.size_width)
        at += family.header + size + -size % family.align
    return None


def _chunk(file: BinaryIO, family: Family, at: int) -> tuple[bytes, int]:
    head = tags.read_at(file, at, family.header)
    size = int.from_bytes(head[family.name_width :], family.order)
    return head[:4], max(0, size - family.header * family.counts_header)


def _extent(file: BinaryIO, family: Family, claim: Claim, end: int) -> tuple[int, int]:
    """Where the samples stop, and where the next recording starts or the file ends."""
    stated = claim.offset + claim.size
    if stated == end:
        return end, end
    if stated < end:
        # A size of 32 bits wraps around at 4 GiB.
        wrapped = stated + (end - stated) // WRAP * WRAP * (claim.width == 4)
        for stop in dict.fromkeys([stated, wrapped]):
            at = _after_metadata(file, family, stop, claim.size, end)
            if at == end or _begins(file, at):
                return stop, at
    following = _next_recording(file, family, stated if stated < end else claim.offset, end)
    runs_on = claim.size >= STREAMED_SIZE and following - stated >= SLACK
    if stated > end or claim.size <= family.lead or runs_on:
        return _before_metadata(file, family, claim.offset, following), following
    at = _after_metadata(file, family, stated, claim.size, following)
    last = tags.trim(file, at, following)
    if at >= stated + family.header or last - at < SLACK or _is_filler(file, at, last):
        return stated, following
    raise ValueError(
        f"{last - at:,} bytes follow the {claim.size:,} of audio that its header states, and they "
        "are no chunk or tag. If the recording was left unfinished, mend its header, as "
        "`sox --ignore-length` does. Otherwise convert it, which drops them"
    )


def _begins(file: BinaryIO, at: int) -> bool:
    head = tags.read_at(file, at, 40)
    family = FAMILIES.get(head[:4])
    return family is not None and head.startswith(family.mark, family.mark_at)


def _next_recording(file: BinaryIO, family: Family, start: int, end: int) -> int:
    marks = tags.find_all(file, family.mark, start + family.mark_at, min(end, start + SEARCHED))
    starts = (at - family.mark_at for at in marks)
    return next((at for at in starts if _begins(file, at) and _claim(file, family, at, end)), end)


def _after_metadata(file: BinaryIO, family: Family, at: int, size: int, end: int) -> int:
    """The end of the chunks and tags that follow a chunk of ``size`` bytes, which ends here."""
    for _ in range(MAX_CHUNKS):
        padding = min(-size % family.align, end - at)
        for here in dict.fromkeys([at, at + padding]):  # Some writers leave out the padding.
            if here == end or _begins(file, here):
                return here
            if 0 < (tag := tags.size_of(tags.read_at(file, here, 32))) <= end - here:
                at, size = here + tag, 0
                break
            name, length = _chunk(file, family, here)
            if name == family.data and length and here + family.header + length <= end:
                raise ValueError("it has a second chunk of samples. Convert it to a plain file")
            if NAME.fullmatch(name) and here + family.header + length <= end:
                at, size = here + family.header + length, length
                break
            if METADATA.fullmatch(name):  # The file was cut short in its last chunk.
                return end
        else:
            break
    return at


def _before_metadata(file: BinaryIO, family: Family, start: int, end: int) -> int:
    """Where samples of no stated size stop: before the chunks and tags that end the recording."""
    end = tags.trim(file, start, end)
    first = max(start, end - TAIL)
    tail = tags.read_at(file, first, end - first)
    for match in re.finditer(METADATA.pattern + rb"|ID3[\2-\4]\0", tail):
        at = first + match.start()
        size = (
            tags.size_of(tail[match.start() :][:32]) or family.header + _chunk(file, family, at)[1]
        )
        if at + size <= end and _after_metadata(file, family, at, 0, end) == end:
            return at
    return end


def _is_filler(file: BinaryIO, start: int, end: int) -> bool:
    """Whether these bytes are text or one byte repeated, and so hold no sound."""
    seen: set[int] = set()
    for at in range(start, end, tags.BLOCK):
        block = tags.read_at(file, at, min(tags.BLOCK, end - at))
        if block.translate(None, FILLER):
            return False
        seen.update(block.strip(b"\0")[:SLACK])
    return len(seen) <= 1 or not seen & {0, 255}


def _patches(family: Family, claim: Claim, start: int, stop: int) -> list[tuple[int, str]]:
    def field(at: int, value: int, width: int) -> tuple[int, str]:
        return at, min(value, 256**width - 1).to_bytes(width, family.order).hex()

    header = family.header * family.counts_header
    patches = [field(claim.field - start, stop - claim.offset + header, claim.width)]
    if family.align > 1:  # The file is one chunk, with a size of its own.
        whole = stop - start - family.header + header
        patches.append(field(family.name_width, whole, family.size_width))
    return patches
