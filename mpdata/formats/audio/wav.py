"""The chunks of a WAV file, for the facts that libsndfile does not give."""

import os
import struct
from typing import BinaryIO, NamedTuple

from mpdata.formats.audio.chunks import STREAMED_SIZE

BYTE_ORDERS = {b"RIFF": "<", b"RF64": "<", b"RIFX": ">"}
EXTENSIBLE = 0xFFFE
MAX_CHUNKS = 64
RIFF, CHUNK = struct.Struct("<4sI4s"), struct.Struct("<4sI")
WRAPPED = (b"wvpk", b"OggS")  # libsndfile refuses plain samples that start as these codecs do.
# By format tag and bytes per sample: the kind of number, and libsndfile's name for it.
SAMPLE_TYPES = {
    (1, 1): ("u1", "PCM_U8"),
    (1, 2): ("i2", "PCM_16"),
    (1, 3): ("i3", "PCM_24"),
    (1, 4): ("i4", "PCM_32"),
    (3, 4): ("f4", "FLOAT"),
    (3, 8): ("f8", "DOUBLE"),
}


class Chunk(NamedTuple):
    offset: int
    size: int  # The bytes that are in the file.
    stated_size: int
    head: bytes  # Up to 40 of its first bytes.


class WavLayout(NamedTuple):
    offset: int
    pcm: str
    subtype: str
    channels: int
    samples: int


def _chunks(file: BinaryIO) -> tuple[str, dict[bytes, Chunk]]:
    """The byte order and the chunks by name. There are none if anything about the file is odd."""
    file.seek(0)
    head, end = file.read(12), file.seek(0, os.SEEK_END)
    order, at = BYTE_ORDERS.get(head[:4], ""), 12
    chunks: dict[bytes, Chunk] = {}
    for _ in range(MAX_CHUNKS if order and head[8:] == b"WAVE" else 0):
        file.seek(min(at, end))
        if len(data := file.read(48)) < 8:
            return order, chunks
        name, size = struct.unpack_from(order + "4sI", data)
        if name in chunks and name in (b"fmt ", b"data", b"ds64"):
            break
        if not name.isascii():
            return order, chunks if b"data" in chunks else {}
        if name == b"data" and head[:4] == b"RF64" and b"ds64" in chunks:
            size = int.from_bytes(chunks[b"ds64"].head[8:16], "little")
        chunks[name] = Chunk(at + 8, min(size, end - at - 8), size, data[8 : 8 + size])
        at += 8 + size + size % 2
    return order, {}


def layout(file: BinaryIO) -> WavLayout | None:
    """Where and how a WAV file stores plain samples, or None if it has none."""
    order, chunks = _chunks(file)
    if b"data" not in chunks or b"fmt " not in chunks or len(form := chunks[b"fmt "].head) < 16:
        return None
    tag, channels, _, _, block, bits = struct.unpack_from(order + "HHIIHH", form)
    if tag == EXTENSIBLE and len(form) == 40:
        (tag,) = struct.unpack_from(order + "I", form, 24)
    width = (bits + 7) // 8
    if (tag, width) not in SAMPLE_TYPES or not 0 < block == channels * width:
        return None
    data, (kind, subtype) = chunks[b"data"], SAMPLE_TYPES[tag, width]
    return WavLayout(data.offset, order + kind, subtype, channels, data.size // block)


def kind(head: bytes, size: int) -> tuple[bytes, int, int] | None:
    """What a header shares with those of other lengths, and the offset and size of the samples.

    Only a file whose samples run exactly to its stated end has a kind.

    Args:
        head: The first bytes of the file.
        size: The size of the file.
    """
    if len(head) < 12 or size >= 2**31 or RIFF.unpack_from(head) != (b"RIFF", size - 8, b"WAVE"):
        return None
    shared, at = b"", 12
    while (start := at + 8) + 4 <= len(head):
        name, length = CHUNK.unpack_from(head, at)
        if name == b"data":
            is_exact = length and size - start in (length, length + length % 2)
            return (
                (shared, start, length)
                if is_exact and head[start : start + 4] not in WRAPPED
                else None
            )
        shared += head[at : start + length if name == b"fmt " else start]
        at = start + length + length % 2
    return None


def is_cut_short(file: BinaryIO) -> bool:
    """Whether a WAV file ends before its data chunk does. libsndfile gives what there is."""
    data = _chunks(file)[1].get(b"data")
    return data is not None and data.size < data.stated_size < STREAMED_SIZE
