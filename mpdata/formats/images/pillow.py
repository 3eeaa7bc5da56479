"""Every format that Pillow reads."""

import contextlib
import io
import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from mpdata.formats.images.decoder import IMAGE_DECODERS, ImageDecoder

if TYPE_CHECKING:
    from PIL.Image import Image


@IMAGE_DECODERS.register
class Pillow(ImageDecoder):
    suffixes = (
        *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
        *(".avif", ".heic", ".jp2", ".pbm", ".pgm", ".ppm", ".pnm", ".tga"),
    )
    priority = -1

    def recognises(self, head: bytes) -> bool:
        return True  # Pillow tells its formats apart by itself.

    def open(self, data: bytes) -> "Image":
        from PIL import Image

        try:
            image = Image.open(io.BytesIO(data))
        except Image.UnidentifiedImageError:
            raise ValueError("it is not an image that Pillow knows, or it is damaged") from None
        if image.format in ("EPS", "IPTC"):
            raise ValueError(f"{image.format} is refused, since decoding it can run Ghostscript")
        return image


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
