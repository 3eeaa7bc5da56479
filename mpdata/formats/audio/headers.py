"""Facts about audio files that libsndfile does not tell."""

import os
import struct
from typing import NamedTuple

STREAMED_WAV = 2**31 - 2**20  # a writer that cannot seek back states about 2 or 4 GiB
OGG_HEADER = 27
OGG_LARGEST_PAGE = OGG_HEADER + 255 + 255 * 255
WAV_ORDERS = {b"RIFF": "<", b"RF64": "<", b"RIFX": ">"}
WAV_EXTENSIBLE = 0xFFFE
MAX_WAV_CHUNKS = 64
# By format tag and bytes per sample: the kind of number, and libsndfile's name for it.
WAV_TYPES = {
    (1, 1): ("u1", "PCM_U8"),
    (1, 2): ("i2", "PCM_16"),
    (1, 3): ("i3", "PCM_24"),
    (1, 4): ("i4", "PCM_32"),
    (3, 4): ("f4", "FLOAT"),
    (3, 8): ("f8", "DOUBLE"),
}


class WavLayout(NamedTuple):
    offset: int
    pcm: str
    subtype: str
    channels: int
    samples: int


def wav_layout(path: str) -> WavLayout | None:
    """Where and how a WAV file stores plain samples. None if it has none, or if anything is odd."""
    with open(path, "rb") as file:
        head, end = file.read(12), os.fstat(file.fileno()).st_size
        order = WAV_ORDERS.get(head[:4])
        if order is None or head[8:] != b"WAVE":
            return None
        chunks: dict[bytes, tuple[int, int, bytes]] = {}
        for _ in range(MAX_WAV_CHUNKS):
            at = file.tell() + 8
            if len(chunk := file.read(48)) < 8:
                break
            name, size = struct.unpack_from(order + "4sI", chunk)
            if not name.isascii() or (name in chunks and name in (b"fmt ", b"data", b"ds64")):
                return None
            if name == b"data" and head[:4] == b"RF64" and b"ds64" in chunks:
                size = int.from_bytes(chunks[b"ds64"][2][8:16], "little")
            chunks[name] = at, min(size, end - at), chunk[8 : 8 + size]
            file.seek(min(at + size + size % 2, end))
        else:
            return None
    if b"data" not in chunks or b"fmt " not in chunks or len(form := chunks[b"fmt "][2]) < 16:
        return None
    tag, channels, _, _, block, bits = struct.unpack_from(order + "HHIIHH", form)
    if tag == WAV_EXTENSIBLE and len(form) == 40:
        (tag,) = struct.unpack_from(order + "I", form, 24)
    width = (bits + 7) // 8
    if (tag, width) not in WAV_TYPES or not 0 < block == channels * width:
        return None
    (offset, size, _), (kind, subtype) = chunks[b"data"], WAV_TYPES[tag, width]
    return WavLayout(offset, order + kind, subtype, channels, size // block)


def mp3_states_its_length(path: str) -> bool:
    """Whether a Xing or Info frame counts the samples, and the file is as long as it says.

    Without one, libsndfile estimates the length from the size of the first frame.
    """
    with open(path, "rb") as file:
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


def wav_is_cut_short(path: str) -> bool:
    """Whether a WAV file ends before its data chunk does. libsndfile gives what there is."""
    with open(path, "rb") as file:
        head = file.read(12)
        if head[:4] != b"RIFF" or head[8:] != b"WAVE":
            return False
        while len(chunk := file.read(8)) == 8:
            name, size = struct.unpack("<4sI", chunk)
            if name == b"data":
                return os.path.getsize(path) - file.tell() < size < STREAMED_WAV
            file.seek(size + size % 2, os.SEEK_CUR)
    return False


def ogg_last_page_samples(path: str) -> int | None:
    """At least the number of samples in the last page, or None if the file ends oddly."""
    with open(path, "rb") as file:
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
