"""Image files as upright 8-bit pictures in one colour mode."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from mpdata.errors import unreadable
from mpdata.formats.decoder import HEAD, choose
from mpdata.formats.images import depth, jpeg, png, tiff
from mpdata.formats.images.decoder import IMAGE_DECODERS
from mpdata.formats.images.pillow import strict_pillow
from mpdata.storage.store import Store

if TYPE_CHECKING:
    from PIL.Image import Image, Transpose

T = TypeVar("T")

CHANNELS = {"RGB": 3, "L": 1, "RGBA": 4}
MAX_PIXELS = 178_956_970  # where Pillow, too, refuses by default

_ORIENTATION = 274
_UPRIGHT = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}
_UNDO = {**_UPRIGHT, 6: _UPRIGHT[8], 8: _UPRIGHT[6]}


@dataclass(frozen=True)
class ImageReader:
    """How to decode. ``ImageListDataset`` describes the fields. Every failure is a ReadError."""

    color: str = "RGB"
    exif: bool = True
    background: tuple[int, ...] | None = None
    value_range: tuple[float, ...] | None = None
    max_pixels: int = MAX_PIXELS
    draft: tuple[int, int] | None = None  # the size that the result of ``pixels`` is bound for

    def read(
        self, store: Store, path: str, decode: Callable[[bytes], T], stamp: int | None = None
    ) -> T:
        """Decode a file with ``image`` or ``pixels``, if it still has that stamp."""
        try:
            # The limit allows four uncompressed 16-bit channels, and room for metadata.
            data = store.read(path, stamp, limit=8 * self.max_pixels + 2**26)
            if data is None:
                size = store.stat(path)[0]
                raise ValueError(f"{size:,} bytes is too large for max_pixels={self.max_pixels:,}")
            if not data:
                raise ValueError("the file is empty")
            return decode(data)
        except Exception as error:  # Pillow's decoders raise nearly every kind.
            if isinstance(error, FileNotFoundError | NotADirectoryError) and stamp is not None:
                reason = "it was removed after the dataset was made. Make it anew."
                raise unreadable(error.filename or path, reason) from None
            raise unreadable(path, error) from error

    def _check_pixels(self, width: int, height: int) -> None:
        if width * height > self.max_pixels:
            raise ValueError(f"{width} x {height} pixels is over max_pixels={self.max_pixels:,}")

    def image(self, data: bytes) -> Image:
        """A PIL image in ``color``, at full size."""
        plain = self._plain_jpeg(data, "RGB", None)
        return self._by_pillow(data, None) if plain is None else self._as_image(*plain)

    def pixels(self, data: bytes) -> np.ndarray:
        """[H, W, C] bytes. RGB may have a fourth channel of padding, which is quicker to use."""
        plain = self._plain_jpeg(data, "RGB" if self.color == "L" else "RGBA", self.draft)
        if plain is None:
            return _as_pixels(self._by_pillow(data, self.draft))
        pixels, orientation, _ = plain
        if orientation in _UPRIGHT or pixels.shape[2] == 3:
            return _as_pixels(self._as_image(*plain))
        return pixels

    def _plain_jpeg(
        self, data: bytes, layout: str, size: tuple[int, int] | None
    ) -> tuple[np.ndarray, int, dict[Any, Any]] | None:
        """The stored pixels, the orientation and the metadata, or None to leave it to Pillow."""
        if (header := jpeg.header(data)) is None:
            return None
        height, width, is_grey = header
        self._check_pixels(width, height)
        orientation, info = 1, {}
        if jpeg.may_have_metadata(data):
            image = self.open(data)
            orientation, info = _orientation(image) if self.exif else 1, image.info
        divisor = jpeg.reduction(height, width, _as_stored(size, orientation))
        layout = "GRAY" if is_grey and self.color == "L" else layout
        pixels = jpeg.decode(data, layout, height, width, divisor)
        if pixels is not None and self.value_range:
            depth.warn_if_shallow(255, self.value_range)
            pixels[..., :3] = depth.levels(pixels[..., :3], *self.value_range)
        return None if pixels is None else (pixels, orientation, info)

    def _as_image(self, pixels: np.ndarray, orientation: int, info: dict[Any, Any]) -> Image:
        from PIL import Image

        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        image = image.copy() if image.readonly else image  # a transform may write to it
        image.info.update(info)
        turn = _UPRIGHT.get(orientation)
        return self._finish(image, Image.Transpose[turn] if turn else None)

    def _by_pillow(self, data: bytes, size: tuple[int, int] | None) -> Image:
        with strict_pillow():
            try:
                loaded, turn = self._load(data, size)
            except ValueError as error:
                if not png.is_over_limit(error, data):
                    raise
                loaded, turn = self._load(png.without_metadata(data), size)
            image = depth.to_8_bits(loaded, self.value_range)
        return self._finish(image, turn)

    def _finish(self, image: Image, turn: Transpose | None) -> Image:
        image = self._to_color(image)
        if turn is not None:
            image = image.transpose(turn)
            image.info.clear()  # or a transform that reads the tag would turn it again
        return image

    def open(self, data: bytes) -> Image:
        """The image with its pixels not yet decoded, unless it has too many."""
        image = choose(IMAGE_DECODERS, data[:HEAD]).open(data)
        self._check_pixels(*image.size)
        return image

    def _load(
        self, data: bytes, size: tuple[int, int] | None
    ) -> tuple[depth.Loaded, Transpose | None]:
        """The decoded image, and the turn that it still needs."""
        from PIL import Image

        def load_with(tiles: list[Any]) -> Any:
            again: Any = self.open(data)
            again.tile = tiles
            again.load()
            return again

        image = self.open(data)
        tiles = list(getattr(image, "tile", None) or ())
        if size is not None and image.format in ("JPEG", "MPO"):
            size = _as_stored(size, _orientation(image) if self.exif else 1)
            divisor = jpeg.reduction(image.height, image.width, size)
            image.draft(None, (image.width // divisor, image.height // divisor))
        if image.format == "TIFF":  # the one format that Pillow turns by itself, as it loads
            turn = None if self.exif else _UNDO.get(_orientation(image))
            if self.color == "RGBA" or self.background is not None:
                tiff.require_alpha(image)
            image.load()
        else:
            if image.format == "PNG":
                png.load(image, lambda: load_with(tiles))
            else:
                image.load()
            turn = _UPRIGHT.get(_orientation(image)) if self.exif else None
        return depth.Loaded(image, tiles, data, load_with), Image.Transpose[turn] if turn else None

    def _to_color(self, image: Image) -> Image:
        from PIL import Image

        if image.mode == "LAB":  # Pillow converts it to nothing else
            image = image.convert("RGB")
        elif image.has_transparency_data:
            image = image.convert("RGBA")
            if self.background is not None:
                backdrop = Image.new("RGBA", image.size, self.background)
                image = Image.alpha_composite(backdrop, image)
        return image if image.mode == self.color else image.convert(self.color)


def _as_pixels(image: Image) -> np.ndarray:
    data = image.tobytes("raw", "RGBX" if image.mode == "RGB" else image.mode)
    return np.frombuffer(data, np.uint8).reshape(image.height, image.width, -1)


def _as_stored(size: tuple[int, int] | None, orientation: int) -> tuple[int, int] | None:
    return size[::-1] if size and 5 <= orientation <= 8 else size


def _orientation(image: Image) -> int:
    try:
        return int(image.getexif().get(_ORIENTATION, 1))
    except Exception:  # damaged metadata beside sound pixels, which viewers show as stored
        return 1
