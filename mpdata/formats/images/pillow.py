"""Every format that Pillow reads."""

import contextlib
import io
import os
import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from mpdata.formats.images import tiff
from mpdata.formats.images.decoder import IMAGE_DECODERS, ImageDecoder
from mpdata.formats.images.tiles import raw_mode

if TYPE_CHECKING:
    from PIL.Image import Image


@IMAGE_DECODERS.register
class Pillow(ImageDecoder):
    suffixes = (
        *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
        *(".avif", ".jp2", ".pbm", ".pgm", ".ppm", ".pnm", ".tga"),
    )
    priority = -1

    def recognises(self, head: bytes) -> bool:
        return True  # Pillow tells its formats apart by itself.

    def open(self, data: bytes) -> "Image":
        from PIL import Image

        try:
            image = Image.open(io.BytesIO(data))
        except Image.UnidentifiedImageError:
            raise ValueError(_why_unknown(data)) from None
        if image.format in ("EPS", "IPTC"):
            raise ValueError(f"{image.format} is refused, since decoding it can run Ghostscript")
        if image.format == "TIFF":
            tiff.prepare(image)
        elif image.format == "FITS" and raw_mode(image.tile[0]) in ("I;16", "I", "F"):
            raise ValueError("this version of Pillow swaps the bytes of FITS images. Upgrade it.")
        return image


def _why_unknown(data: bytes) -> str:
    from PIL import features

    if data.startswith(tiff.MAGICS) and (kind := tiff.unsupported(data)):
        return (
            f"Pillow cannot decode this TIFF, which has {kind}, so value_range cannot help. "
            "Save it as a PNG, or as an array for ArrayDataset."
        )
    is_avif = data[4:8] == b"ftyp" and re.search(b"avi[fs]", data[8:64])
    if is_avif and "avif" not in features.get_supported_modules():
        return "it is an AVIF image, which needs: pip install 'Pillow>=11.3'"
    if data.startswith((b"\xff\x0a", b"\0\0\0\x0cJXL ")):
        return "it is a JPEG XL image. Convert it, or install pillow-jxl-plugin and import it."
    if data[128:132] == b"DICM":
        return "it is a DICOM file. Convert it to a PNG or an array, with pydicom for example."
    return "it is not an image that Pillow knows, or it is damaged"


@dataclass
class _Decodes:
    """The decodes now running in one process."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    running: int = 0
    was_lenient: bool = False


# By pid: a forked child must not wait for a thread that exists only in its parent.
_decodes: dict[int, _Decodes] = {}


@contextlib.contextmanager
def strict_pillow() -> Iterator[None]:
    """Suspend ``LOAD_TRUNCATED_IMAGES``, which has no counterpart for a single image.

    Some libraries set it on import, and Pillow then returns damaged images half filled.
    """
    from PIL import ImageFile

    state = _decodes.setdefault(os.getpid(), _Decodes())
    with state.lock:
        state.running += 1
        if ImageFile.LOAD_TRUNCATED_IMAGES:
            ImageFile.LOAD_TRUNCATED_IMAGES, state.was_lenient = False, True
    try:
        yield
    finally:
        with state.lock:
            state.running -= 1
            if state.was_lenient and not state.running:
                ImageFile.LOAD_TRUNCATED_IMAGES, state.was_lenient = True, False
