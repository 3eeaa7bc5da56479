"""Grey and RGB JPEGs through simplejpeg, which gives Pillow's pixels faster."""

import functools
from typing import Any

import numpy as np

# libjpeg's warnings that mean lost pixels. Its others, such as stray bytes between segments or an
# unknown JFIF version, also come from sound files.
_DAMAGE = ("premature end of data segment", "bad Huffman code", "bad arithmetic code", "of RST")


@functools.cache
def _simplejpeg() -> Any:
    try:
        import simplejpeg
    except (ImportError, ValueError):  # ValueError: it was built for another numpy
        return None
    return simplejpeg


def header(data: bytes) -> tuple[int, int, bool] | None:
    """The height, the width and whether it is grey, or None for a file that is left to Pillow."""
    if not data.startswith(b"\xff\xd8\xff") or _simplejpeg() is None:
        return None
    try:
        height, width, space, _ = _simplejpeg().decode_jpeg_header(data)
    except (ValueError, KeyError):  # KeyError: a subsampling that it has no name for
        return None
    return (height, width, space == "Gray") if space in ("Gray", "YCbCr", "RGB") else None


def may_have_metadata(data: bytes) -> bool:
    """False if only tables and a JFIF header come before the pixels."""
    at = 2
    while at + 4 <= len(data) and data[at] == 0xFF and 0xC0 <= data[at + 1] <= 0xE0:
        if data[at + 1] == 0xDA:
            return False
        at += 2 + data[at + 2] * 256 + data[at + 3]
    return True


def reduction(height: int, width: int, size: tuple[int, int] | None) -> int:
    """The largest divisor that libjpeg is quick at and that leaves twice ``size``."""
    room = 1 if size is None else min(height // size[0], width // size[1]) // 2
    return 8 if room >= 8 else 4 if room >= 4 else 2 if room >= 2 else 1


def decode(data: bytes, layout: str, height: int, width: int, divisor: int) -> np.ndarray | None:
    """[H, W, C] pixels, or None if Pillow must judge the file. Damage raises ``ValueError``."""
    shape = (-(-height // divisor), -(-width // divisor))
    least = shape if divisor > 1 else (0, 0)
    try:
        pixels = _simplejpeg().decode_jpeg(data, layout, min_height=least[0], min_width=least[1])
    except ValueError as error:
        if any(sign in str(error) for sign in _DAMAGE):
            raise ValueError(f"it is damaged ({error})") from None
        return None
    return pixels if pixels.shape[:2] == shape else None
