"""The chunks of a WAV file, for the facts that libsndfile does not give."""

import os
import struct
from collections.abc import Hashable
from typing import BinaryIO, NamedTuple

from mpdata.formats.audio.chunks import STREAMED_SIZE

BYTE_ORDERS = {b"RIFF": "<", b"RF64": "<", b"RIFX": ">"}
EXTENSIBLE = 0xFFFE
MAX_CHUNKS = 64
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
    return _layout(*_chunks(file))


def kind(file: BinaryIO) -> tuple[Hashable, WavLayout] | None:
    """What a file's header shares with others of another length, and its layout.

    Only a file whose samples run exactly to its stated end has a kind.
    """
    order, chunks = _chunks(file)
    if not (found := _layout(order, chunks)) or not found.samples or b"RIFF" in chunks:
        return None
    data, end = chunks.pop(b"data"), file.seek(0, os.SEEK_END)
    file.seek(0)
    is_exact = file.read(8) == b"RIFF" + (end - 8).to_bytes(8, "little")[:4] and end < 2**31
    whole = found.samples * found.channels * int(found.pcm[2:])
    if not is_exact or not data.stated_size == whole == end - data.offset:
        return None
    return (chunks[b"fmt "].head, *((name, chunk.offset) for name, chunk in chunks.items())), found


def _layout(order: str, chunks: dict[bytes, Chunk]) -> WavLayout | None:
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


def is_cut_short(file: BinaryIO) -> bool:
    """Whether a WAV file ends before its data chunk does. libsndfile gives what there is."""
    data = _chunks(file)[1].get(b"data")
    return data is not None and data.size < data.stated_size < STREAMED_SIZE
