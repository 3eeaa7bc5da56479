"""Make ``img`` and ``mask`` for a single item, or with the same steps for a whole batch.

A batch takes each step for many images in a row. That is much quicker than taking all steps for
one image, whose pixels would push the code of the other steps out of the CPU's cache.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from mpdata.datasets.batches import OneByOne
from mpdata.datasets.images.augment import Augment, Choices, Size, centre_box, draw
from mpdata.datasets.images.masks import finish_mask
from mpdata.datasets.images.pixels import cut, paint, resize, resize_all
from mpdata.formats.images.reader import CHANNELS, ImageReader

T = TypeVar("T")
WithMask: TypeAlias = tuple[T, np.ndarray | None]

GROUP_BYTES = 2**23  # About this much of a batch waits between two steps.


class Finisher(NamedTuple):
    """The arguments of a dataset that say what becomes of an image."""

    reader: ImageReader
    size: Size | None
    crop: float | None
    augment: Augment | None
    scale_and_shift: np.ndarray | None

    def item(self, pixels: np.ndarray, ids: np.ndarray | None, bits: int) -> WithMask[np.ndarray]:
        """A [C, H, W] image and its [H, W] mask, each in an array of its own."""
        size = self.size or pixels.shape[:2]
        image = np.empty((CHANNELS[self.reader.color], *size), self._dtype)
        choices = self._choose(pixels.shape[:2], bits)
        part, flip = cut(pixels, choices, size)
        part = resize(part, size, has_alpha=self.reader.color == "RGBA")
        paint(part, flip, choices, self.scale_and_shift, image)
        if ids is None:
            return image, None
        return image, finish_mask(ids, pixels.shape[:2], size, choices).astype(np.int64, "C")

    def batch(
        self,
        files: Iterable[WithMask[bytes]],
        bits: Sequence[int],
        empty: Callable[[Sequence[int], DTypeLike], np.ndarray],
    ) -> WithMask[np.ndarray]:
        """What ``item`` gives for each file's pixels, stacked in arrays that ``empty`` makes.

        Raises:
            OneByOne: A file is bad, or there is no ``size`` and the images differ in theirs.
        """
        # glibc gives free memory back to the system beyond twice the largest block that it has
        # seen freed. Without this one, each batch would fault the pages of its groups in again.
        np.empty(3 * GROUP_BYTES, np.uint8)
        start, resized_bytes = 0, 4 * math.prod(self.size or (0,))
        for group in _groups(self._decoded(files), lambda pixels: pixels.nbytes + resized_bytes):
            if start == 0:
                (pixels, ids), count = group[0], len(bits)
                size = self.size or pixels.shape[:2]
                images = empty((count, CHANNELS[self.reader.color], *size), self._dtype)
                masks = None if ids is None else empty((count, *size), np.int64)
            rows = slice(start, start := start + len(group))
            self._fill(group, bits[rows], images[rows], None if masks is None else masks[rows])
        return images, masks

    def _decoded(self, files: Iterable[WithMask[bytes]]) -> Iterator[WithMask[np.ndarray]]:
        first = None
        for group in _groups(files, len):
            for data, ids in group:
                try:
                    pixels = self.reader.pixels(data)
                except Exception as error:  # Pillow's decoders raise nearly every kind.
                    raise OneByOne from error
                first = first or pixels.shape[:2]
                if self.size is None and pixels.shape[:2] != first:
                    raise OneByOne
                yield pixels, ids

    def _fill(
        self,
        group: list[WithMask[np.ndarray]],
        bits: Sequence[int],
        images: np.ndarray,
        masks: np.ndarray | None,
    ) -> None:
        size, shapes = images.shape[2:], [pixels.shape[:2] for pixels, _ in group]
        choices = list(map(self._choose, shapes, bits))
        cuts = [cut(pixels, choices[at], size) for at, (pixels, _) in enumerate(group)]
        parts = resize_all([part for part, _ in cuts], size, has_alpha=self.reader.color == "RGBA")
        for at, (_, flip) in enumerate(cuts):
            paint(parts[at], flip, choices[at], self.scale_and_shift, images[at])
        for at, (_, ids) in enumerate(group):
            if masks is not None and ids is not None:
                masks[at] = finish_mask(ids, shapes[at], size, choices[at])

    @property
    def _dtype(self) -> DTypeLike:
        return np.uint8 if self.scale_and_shift is None else np.float32

    def _choose(self, image: Size, bits: int) -> Choices:
        """How to change an item, whose decoded image has this height and width."""
        box = centre_box(image, self.size, self.crop) if self.size and self.crop else None
        if self.augment is None:
            return Choices(box)
        return draw(self.augment, bits, image, self.size, box)


def _groups(pairs: Iterable[WithMask[T]], weigh: Callable[[T], int]) -> Iterator[list[WithMask[T]]]:
    """Runs of about ``GROUP_BYTES``. Each is emptied before the next is gathered."""
    group, held = [], 0
    for image, ids in pairs:
        group.append((image, ids))
        held += weigh(image) + (0 if ids is None else ids.nbytes)
        if held >= GROUP_BYTES:
            yield group
            group.clear()
            held = 0
    if group:
        yield group
