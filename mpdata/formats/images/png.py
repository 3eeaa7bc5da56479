"""PNG files that have too few rows, or more metadata than Pillow's global limits allow."""

import struct
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from mpdata.process import private

MAGIC = b"\x89PNG\r\n\x1a\n"
METADATA = (b"iCCP", b"tEXt", b"zTXt", b"iTXt")
# Pillow looks for the orientation in texts with these names. The start of each is kept.
ORIENTING = (b"XML:com.adobe.xmp", b"Raw profile type exif", b"exif")
KEPT_BYTES = 2**19
MARK = 173


def load(image: Any, load_again: Callable[[], Any]) -> None:
    """Load an opened PNG. If its stream ends after too few rows, Pillow leaves the rest as it was.

    So the pixel that comes last is marked first. A mark that stays is confirmed by a plain load,
    since a picture may have that value too.
    """
    width, height = image.size
    row = max(0, height // 2 * 2 - 1) if image.info.get("interlace") else height - 1
    last, beside = (width - 1, row), (max(0, width - 2), row)
    canvas = private.pillow_canvas(image)
    canvas.putpixel(last, MARK)
    marked = canvas.getpixel(last), canvas.getpixel(beside)
    image.load()
    is_unchanged = (canvas.getpixel(last), canvas.getpixel(beside)) == marked
    if is_unchanged and load_again().getpixel(last) != image.getpixel(last):
        raise ValueError("its pixels end before its last row")


def is_over_limit(error: ValueError, data: bytes) -> bool:
    signs = ("MAX_TEXT", "Data Too Large")  # The second is what older versions of Pillow say.
    return data.startswith(MAGIC) and any(sign in str(error) for sign in signs)


def without_metadata(data: bytes) -> bytes:
    """The same picture without its colour profile and texts, none of which changes a pixel."""
    kept, wanted = [MAGIC], set(ORIENTING)
    for kind, chunk in _chunks(data):
        name = chunk[8:88].partition(b"\0")[0]
        if kind not in METADATA:
            kept.append(chunk)
        elif name in wanted and kind != b"iCCP":
            wanted.remove(name)
            kept.append(_shortened(kind, name, chunk[9 + len(name) : -4]))
    return b"".join(kept)


def _chunks(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each chunk's type, and all of its bytes. Pillow judges a last one that is cut short."""
    at = len(MAGIC)
    while at < len(data):
        end = at + 12 + int.from_bytes(data[at : at + 4], "big")
        yield data[at + 4 : at + 8] if end <= len(data) else b"", data[at:end]
        at = end


def _shortened(kind: bytes, name: bytes, rest: bytes) -> bytes:
    """A text chunk with the start of the text, uncompressed."""
    is_packed, text = kind == b"zTXt", rest[kind == b"zTXt" :]
    if kind == b"iTXt":  # Two flags, a language and a translated name come before the text.
        is_packed, text = rest[:1] != b"\0", rest[2:].split(b"\0", 2)[-1]
    text = zlib.decompressobj().decompress(text, KEPT_BYTES) if is_packed else text[:KEPT_BYTES]
    body = b"tEXt" + name + b"\0" + text
    return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))
