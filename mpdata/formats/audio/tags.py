"""Step over the ID3, APE and Lyrics3 tags that programs put around audio of any format."""

from collections.abc import Iterator
from typing import BinaryIO

ID3V1, ID3V1_EXTENDED, ID3V2_HEADER, APE_HEADER = 128, 227, 10, 32
BLOCK = 2**18


def read_at(file: BinaryIO, at: int, count: int) -> bytes:
    file.seek(at)
    return file.read(count)


def find_all(file: BinaryIO, mark: bytes, start: int, end: int) -> Iterator[int]:
    """Each position from ``start`` to ``end`` at which these bytes lie."""
    for at in range(start, end, BLOCK):
        block, found = read_at(file, at, min(BLOCK + len(mark) - 1, end - at)), -1
        while (found := block.find(mark, found + 1)) >= 0:
            yield at + found


def size_of(head: bytes) -> int:
    """The size of the tag that starts with these 32 bytes, or 0 if none does."""
    if head.startswith(b"ID3"):
        return _id3v2_size(head)
    if head.startswith(b"APETAGEX") and len(head) >= APE_HEADER:
        is_header = head[23] & 0x20
        return APE_HEADER + (int.from_bytes(head[12:16], "little") if is_header else 0)
    return ID3V1 if head.startswith(b"TAG") else 0


def skip(file: BinaryIO, at: int) -> int:
    """The first position from ``at`` on at which no tag starts."""
    while size := size_of(read_at(file, at, APE_HEADER)):
        at += size
    return at


def trim(file: BinaryIO, start: int, end: int) -> int:
    """Where the bytes from ``start`` to ``end`` stop, without the tags that end them."""
    while end > start:
        first = max(start, end - ID3V1 - ID3V1_EXTENDED)
        size = _last_size(read_at(file, first, end - first))
        if not 0 < size <= end - start:
            break
        end -= size
    return end


def _last_size(tail: bytes) -> int:
    if len(ape := tail[-APE_HEADER:]) == APE_HEADER and ape.startswith(b"APETAGEX"):
        return int.from_bytes(ape[12:16], "little") + (APE_HEADER if ape[23] & 0x80 else 0)
    if tail.endswith(b"LYRICS200") and tail[-15:-9].isdigit():
        return int(tail[-15:-9]) + 15
    if tail[-ID3V2_HEADER:].startswith(b"3DI"):
        return _id3v2_size(tail[-ID3V2_HEADER:])
    if len(tail) >= ID3V1 and tail[-ID3V1:].startswith(b"TAG"):
        return len(tail) if tail.startswith(b"TAG+") else ID3V1
    return 0


def _id3v2_size(head: bytes) -> int:
    if len(head) < ID3V2_HEADER or head[3] not in (2, 3, 4) or max(head[6:10]) > 127:
        return 0
    body = head[6] << 21 | head[7] << 14 | head[8] << 7 | head[9]
    return body + ID3V2_HEADER * (2 if head[3] == 4 and head[5] & 0x10 else 1)  # 2 with a footer
