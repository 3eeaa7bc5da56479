"""From stored values of any depth and sign to 8-bit levels.

Pillow stretches, cuts or reinterprets the values of many formats as it loads them. ``value_range``
is about the values in the file, so they are recovered first, or the image is refused.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mpdata.errors import warn
from mpdata.formats.images import tiff
from mpdata.formats.images.tiles import raw_mode, with_raw_mode

if TYPE_CHECKING:
    from PIL.Image import Image

EIGHT_BIT_FORMATS = ("JPEG", "MPO", "WEBP", "GIF", "BMP", "DIB", "TGA", "QOI", "PCX")
# Pillow keeps the high byte of 16-bit colours. Unpacked in the other order, they give the low one.
OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


class Loaded(NamedTuple):
    """A loaded image, and what it takes to recover its stored values."""

    image: Image
    tiles: Sequence[Any]  # As they were before loading.
    data: bytes
    load_with: Callable[[list[Any]], Image]  # Decodes the file again with other tiles.


def levels(stored: np.ndarray, black: float, white: float) -> np.ndarray:
    """The nearest of 256 levels for each value. Those outside the range are clipped."""
    is_wide = stored.dtype.kind in "iu" and stored.itemsize >= 4  # float32 would round them.
    above: np.ndarray = stored.astype(np.float64 if is_wide else np.float32)
    above -= black
    scaled = above.astype(np.float32, copy=False) * (255 / (white - black))
    return np.rint(scaled.clip(0, 255)).astype(np.uint8)


def warn_if_shallow(largest: int, value_range: tuple[float, ...]) -> None:
    if largest <= 255 and value_range[1] > 256:
        warn(
            f"value_range={value_range} applies to images of 8 bits too, and they come out dark. "
            "Give images of each depth a dataset of their own.",
            stacklevel=2,
        )


def to_8_bits(loaded: Loaded, value_range: tuple[float, ...] | None) -> Image:
    """The image with 8-bit channels. Pillow's ``convert`` would clip deep ones to white."""
    image = _straight(loaded.image)
    tags = getattr(loaded.image, "tag_v2", {})
    if image.mode[0] in "IF" or (image.mode == "L" and tags.get(tiff.FORMAT) == (2,)):
        stored = _deep_grey(loaded, is_exact=value_range is not None)
        shown = levels(stored, *(value_range or (0, _full_scale(image, stored))))
    elif value_range is not None:
        largest = _largest(loaded)
        stored = _deep_colour(loaded, largest) if largest > 255 else _shallow(loaded, largest)
        warn_if_shallow(largest, value_range)
        shown = levels(stored, *value_range)
    elif image.format == "PNG" and "transparency" in image.info and image.mode in ("L", "RGB"):
        return _with_exact_key(loaded)
    else:
        if image.format == "JPEG2000":
            _warn_if_wrapped(loaded)
        return image
    from PIL import Image

    result = Image.fromarray(255 - shown if tags.get(tiff.PHOTOMETRIC) == 0 else shown)
    if "transparency" in image.info and image.mode not in ("P", "1"):
        result.putalpha(_opaque(stored, image))
    elif image.has_transparency_data:
        result.putalpha(image.convert("RGBA").getchannel("A"))
    return result


def _warn_if_wrapped(loaded: Loaded) -> None:
    """Pillow rounds the brightest values of a deep JPEG 2000 up to 256, and stores that as 0."""
    if _jpeg2000_depth(loaded.data) & 127 > 7 and not np.asarray(loaded.image).all():
        warn(
            "A colour JPEG 2000 of more than 8 bits has zeros, which may be its brightest values: "
            "Pillow decodes those as 0. Save such images as PNG.",
            stacklevel=2,
        )


def _refusal(what: str) -> ValueError:
    return ValueError(f"value_range cannot be applied to {what}. Save it as a PNG first.")


def _largest(loaded: Loaded) -> int:
    """The largest value that a channel of the file can hold, counted from its smallest."""
    image, tiles, data, _ = loaded
    if image.mode in ("CMYK", "LAB"):
        raise ValueError(f"value_range cannot be applied to {image.mode} colours. Convert to RGB.")
    if image.mode in ("P", "PA"):
        return 255
    if image.mode == "1":
        return 1
    if image.format == "PPM":
        return int(tiles[0][3][-1]) if tiles[0][0] != "raw" else 65535 if image.mode == "I" else 255
    if image.format in EIGHT_BIT_FORMATS:
        bits = 8
    elif image.format == "PNG":
        bits = data[data.index(b"IHDR") + 12]
    elif image.format == "TIFF":
        bits = image.tag_v2[tiff.BITS][0]  # type: ignore[attr-defined]
    elif image.format == "JPEG2000":
        bits = (_jpeg2000_depth(data) & 127) + 1
    elif image.format == "HEIF":
        bits = image.info["bit_depth"]
    elif image.format == "AVIF":
        flags = data[data.index(b"av1C") + 6]
        bits = 12 if flags & 0x20 else 10 if flags & 0x40 else 8
    else:
        raise _refusal(f"the {image.format} format, whose depth is unknown")
    return int(2**bits - 1)


def _jpeg2000_depth(data: bytes) -> int:
    """The first channel's bits less one, plus 128 if it is signed."""
    return data[data.index(b"\xff\x4f\xff\x51") + 42]


def _unstretched(values: np.ndarray, loaded: Loaded, largest: int, full: int) -> np.ndarray:
    """The stored values of an image that its decoder made fill the range up to ``full``."""
    if loaded.image.format not in ("JPEG2000", "HEIF"):
        return values if largest == full else np.rint(values * (largest / full))
    if largest > full:
        raise _refusal(f"{largest.bit_length()}-bit {loaded.image.format}")
    values = values >> (full.bit_length() - largest.bit_length())
    is_signed = loaded.image.format == "JPEG2000" and _jpeg2000_depth(loaded.data) & 128
    return values.astype(np.int32) - (largest + 1) // 2 if is_signed else values


def _deep_grey(loaded: Loaded, is_exact: bool) -> np.ndarray:
    image = loaded.image
    stored = np.asarray(image)
    if image.mode == "F":
        if np.isnan(stored).any():
            raise ValueError("some of its pixels are NaN")
    elif image.format == "TIFF" and image.mode in ("I", "L"):  # Pillow ignores the sign.
        is_signed = image.tag_v2.get(tiff.FORMAT) == (2,)  # type: ignore[attr-defined]
        return stored.view(f"{'i' if is_signed else 'u'}{stored.itemsize}")
    elif image.format == "FITS" and stored.itemsize == 2:
        return stored.astype(np.int16)
    elif is_exact and image.format in ("PPM", "JPEG2000", "HEIF"):
        return _unstretched(stored, loaded, _largest(loaded), 65535)
    return stored


def _straight(image: Image) -> Image:
    """The image with its colours no longer multiplied by alpha."""
    return image.convert(image.mode.upper()) if image.mode in ("La", "RGBa") else image


def _shallow(loaded: Loaded, largest: int) -> np.ndarray:
    image = _straight(loaded.image)
    is_grey = image.mode in ("1", "L", "LA")
    values = np.asarray(image.convert("LA" if is_grey else "RGBA"))
    values = values[..., 0] if is_grey else values[..., :3]
    if getattr(loaded.image, "tag_v2", {}).get(tiff.PHOTOMETRIC) == 0:
        values = 255 - values  # Pillow has inverted it.
    return _unstretched(values, loaded, largest, 255)


def _deep_colour(loaded: Loaded, largest: int) -> np.ndarray:
    image, tiles, data, load_with = loaded
    if tiles and tiles[0][0] == "ppm" and image.mode == "RGB":
        shape = (image.height, image.width, 3)
        return np.frombuffer(data, ">u2", 3 * image.height * image.width, tiles[0][2]).reshape(
            shape
        )
    modes = [raw_mode(tile) for tile in tiles]
    if modes == ["LA;16B"]:  # Its four bytes are the two of grey and the two of alpha.
        pairs = np.asarray(load_with([with_raw_mode(tiles[0], "RGBA")])).view(">u2")
        return np.dstack([pairs[..., 0]] * 3)
    # Pillow unpacks compressed planes in a way of its own, whatever their tile says.
    is_fixed = getattr(image, "tag_v2", {}).get(tiff.PLANAR) == 2 and tiles[0][0] == "libtiff"
    if is_fixed or not modes or not all(m[-4:-1] == ";16" and "a" not in m for m in modes):
        kind = f"this kind of {largest.bit_length()}-bit {image.format}"
        raise _refusal(f"{kind}, of which only 8 bits are decoded")
    swapped = [mode[:-1] + OTHER_ORDER[mode[-1]] for mode in modes]
    low = np.asarray(load_with(list(map(with_raw_mode, tiles, swapped))))
    return (np.asarray(image).astype(np.uint16) << 8 | low)[..., :3]


def _with_exact_key(loaded: Loaded) -> Image:
    """Pillow compares a PNG's transparent colour with pixels that it has changed to 8 bits."""
    image, largest = loaded.image, _largest(loaded)
    if largest != 255:
        stored = _deep_colour(loaded, largest) if largest > 255 else _shallow(loaded, largest)
        image.putalpha(_opaque(stored, image))
        del image.info["transparency"]
    return image


def _opaque(stored: np.ndarray, image: Image) -> Image:
    from PIL import Image

    return Image.fromarray(np.atleast_3d(stored != image.info["transparency"]).any(axis=2))


def _full_scale(image: Image, stored: np.ndarray) -> int:
    """The stored value that means white."""
    if image.mode.startswith("I;16") and stored.dtype.kind == "u":
        return 4095 if getattr(image, "tag_v2", {}).get(tiff.BITS) == (12,) else 65535
    if image.mode == "I" and image.format in ("PNG", "PPM"):
        return 65535
    if image.mode == "F" and stored.min() >= 0 and stored.max() <= 1:
        return 1
    if image.mode == "L" and stored.min() >= 0:  # A signed byte that uses no sign.
        return 255
    raise ValueError(
        f"its pixels run from {stored.min()} to {stored.max()}, and the file does not say which "
        "values are black and white. Pass value_range=(black, white)."
    )
