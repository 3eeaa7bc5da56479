"""HEIC and other HEIF files, through pillow-heif. It is not registered with Pillow."""

import io
from typing import TYPE_CHECKING

from mpdata.formats.images.decoder import IMAGE_DECODERS, ImageDecoder

if TYPE_CHECKING:
    from PIL.Image import Image

BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"hevm", b"hevs", b"mif1", b"msf1")


@IMAGE_DECODERS.register
class Heif(ImageDecoder):
    suffixes = (".heic", ".heif", ".hif")

    def recognises(self, head: bytes) -> bool:
        if head[4:8] != b"ftyp" or head[8:12] not in BRANDS:
            return False
        # AVIF has the same container, and Pillow reads it by itself.
        brands = head[16 : int.from_bytes(head[:4], "big")]
        return b"avif" not in brands and b"avis" not in brands

    def open(self, data: bytes) -> "Image":
        try:
            from pillow_heif import HeifImageFile
        except ImportError:
            raise ValueError("it is a HEIF image, which needs: pip install pillow-heif") from None
        return HeifImageFile(io.BytesIO(data))
