"""The seam for image formats."""

from typing import TYPE_CHECKING, Protocol

from mpdata.formats.decoder import Decoder
from mpdata.plugins import Registry

if TYPE_CHECKING:
    from PIL.Image import Image


class ImageDecoder(Decoder, Protocol):
    """A new image format subclasses this, and is decorated with ``@IMAGE_DECODERS.register``."""

    def open(self, data: bytes) -> "Image":
        """The image as stored. ``ImageReader`` checks its size, then loads and converts it."""


IMAGE_DECODERS: Registry[ImageDecoder] = Registry(__package__)
