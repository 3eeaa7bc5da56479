"""Images whose pixels are class ids, and the headers that say how they lie on their pictures."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mpdata.formats.decoder import HEAD, choose
from mpdata.formats.images.decoder import IMAGE_DECODERS
from mpdata.formats.images.pillow import strict_pillow
from mpdata.formats.images.reader import _UNDO, _UPRIGHT, ImageReader, _orientation
from mpdata.storage.store import Store

if TYPE_CHECKING:
    from PIL.Image import Image

_PNG, _JPEG = b"\x89PNG", b"\xff\xd8\xff"
_FIRST_BYTES = 2**16
# The names of the PNG chunks in which Pillow finds an orientation.
_PNG_METADATA = (b"eXIf", b"exif", b"adobe.xmp")
_TIFF_WIDTH, _TIFF_HEIGHT, _TIFF_BITS, _TIFF_PHOTOMETRIC = 256, 257, 258, 262


class Header(NamedTuple):
    """An image as it is stored. ``mode`` and ``format`` are Pillow's names."""

    height: int
    width: int
    orientation: int
    mode: str
    format: str

    def turned(self, orientation: int) -> tuple[int, int]:
        """The height and width after the turn that an EXIF orientation asks for."""
        return (self.width, self.height) if 5 <= orientation <= 8 else (self.height, self.width)

    @property
    def has_ids(self) -> bool:
        return self.mode in ("1", "L", "P", "F") or self.mode.startswith("I")


def header(data: bytes, reader: ImageReader | None = None) -> Header:
    """With a reader, an image that is over its ``max_pixels`` is refused."""
    image = _open(data) if reader is None else reader.open(data)
    # Pillow decodes all of a PNG to look for metadata after the pixels.
    is_bare = data.startswith(_PNG) and not any(name in data for name in _PNG_METADATA)
    width, height = image.size
    if tags := getattr(image, "tag_v2", None):  # Some versions give a TIFF's size as turned.
        width, height = tags[_TIFF_WIDTH], tags[_TIFF_HEIGHT]
    orientation = 1 if is_bare else _orientation(image)
    orientation = orientation if orientation in _UPRIGHT else 1
    return Header(height, width, orientation, image.mode, image.format or "")


def quick_header(reader: ImageReader, store: Store, path: str) -> Header:
    """From the start of the file where that is enough. It misses an orientation at a PNG's end."""
    with store.open(path) as file:
        start = file.read(_FIRST_BYTES)
    if start.startswith((_PNG, _JPEG)):
        with contextlib.suppress(Exception):  # The metadata is longer, or the file is damaged.
            return header(start)
    return reader.read(store, path, header)


def decode(data: bytes, orientation: int) -> np.ndarray:
    """[H, W] ids as uint8 or int32, after the turn that this orientation asks for."""
    from PIL import Image

    with strict_pillow():
        image = _open(data)
        white, is_inverted = _stored_range(image, data)
        # Pillow turns a TIFF by itself, as it loads.
        undo = _UNDO.get(_orientation(image)) if image.format == "TIFF" else None
        image.load()
    for turn in filter(None, (undo, _UPRIGHT.get(orientation))):
        image = image.transpose(Image.Transpose[turn])
    ids = np.asarray(image)
    if image.mode == "1":
        return (ids != 0 if not is_inverted else ids == 0).astype(np.uint8)
    if image.mode == "F" and not ((ids == np.rint(ids)) & (np.abs(ids) < 2**31)).all():
        raise ValueError("some of its values are not whole numbers, so they are no class ids")
    if is_inverted:
        ids = 255 - ids
    if white is not None:
        ids = np.rint(ids * (white / (255 if image.mode == "L" else 65535)))
    return ids if ids.dtype == np.uint8 else ids.astype(np.int32)


def _open(data: bytes) -> Image:
    return choose(IMAGE_DECODERS, data[:HEAD]).open(data)


def _stored_range(image: Image, data: bytes) -> tuple[int | None, bool]:
    """The largest stored value if Pillow stretches the values, and whether it inverts them."""
    tags, bits = getattr(image, "tag_v2", {}), 8
    if image.format == "PPM" and image.mode in ("L", "I"):
        codec, _, _, arguments = image.tile[0]  # type: ignore[attr-defined]
        return None if codec == "raw" else arguments[1], False
    if image.mode == "L":
        bits = data[24] if image.format == "PNG" else tags.get(_TIFF_BITS, (8,))[0]
    is_inverted = image.mode in ("1", "L") and tags.get(_TIFF_PHOTOMETRIC) == 0
    return 2**bits - 1 if bits < 8 else None, is_inverted
