"""PNG and TIFF files of the kinds that Pillow cannot write."""

import io
import struct
import zlib

import numpy as np

from mpdata.formats.images.reader import ImageReader


def encoded(image, kind, **options):
    image.save(stream := io.BytesIO(), kind, **options)
    return stream.getvalue()


def decode(data, color="RGB", **options):
    return np.asarray(ImageReader(color, **options).image(data))


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def png(values, bits=16, before=b"", after=b"", height=None):
    """``values`` is [H, W, C]. ``before`` and ``after`` are chunks around the pixels."""
    rows, width, channels = values.shape
    kind = {1: 0, 2: 4, 3: 2, 4: 6}[channels]
    head = struct.pack(">IIBBBBB", width, height or rows, bits, kind, 0, 0, 0)
    digits = values.reshape(rows, -1, 1).astype(int) >> np.arange(bits)[::-1] & 1
    lines = b"".join(b"\0" + np.packbits(row).tobytes() for row in digits)
    pixels = before + chunk(b"IDAT", zlib.compress(lines)) + after
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", head) + pixels + chunk(b"IEND", b"")


def tiff(values, order="<", is_packed=False, is_planar=False, tags=()):
    """``values`` is [H, W, C], and each of its rows becomes a strip."""
    height, width, channels = values.shape
    planes = values.transpose(2, 0, 1) if is_planar else [values]
    strips = [row.astype(row.dtype.newbyteorder(order)).tobytes() for p in planes for row in p]
    strips = [zlib.compress(strip) for strip in strips] if is_packed else strips
    *starts, end = np.cumsum([8, *map(len, strips)]).tolist()
    fields = {256: [width], 257: [height], 258: [8 * values.itemsize] * channels}
    fields |= {259: [8 if is_packed else 1], 262: [2 if channels > 2 else 1], 273: starts}
    fields |= {277: [channels], 278: [1], 279: [*map(len, strips)], 284: [1 + is_planar]}
    fields |= {339: ["uif".index(values.dtype.kind) + 1] * channels}
    fields |= ({338: [2]} if channels in (2, 4) else {}) | dict(tags)
    entries, long_values = b"", b""
    for tag, numbers in sorted(fields.items()):
        packed = struct.pack(f"{order}{len(numbers)}I", *numbers)
        if len(numbers) > 1:
            packed, long_values = (
                struct.pack(order + "I", end + len(long_values)),
                long_values + packed,
            )
        entries += struct.pack(order + "HHI", tag, 4, len(numbers)) + packed
    head = (b"II*\0" if order == "<" else b"MM\0*") + struct.pack(
        order + "I", end + len(long_values)
    )
    directory = struct.pack(order + "H", len(fields)) + entries + bytes(4)
    return head + b"".join(strips) + long_values + directory
