"""Make ``img`` and ``mask`` from what was decoded, for a single item or a whole batch."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from mpdata.datasets.batches import OneByOne
from mpdata.datasets.images.augment import Augment, Choices, Size, centre_box, draw
from mpdata.datasets.images.masks import finish_mask
from mpdata.datasets.images.pixels import cut, paint, resize, resize_all

# Each step is quicker for many images in a row, since its code stays in the CPU's cache. About
# this much memory holds them meanwhile, as decoded and as resized.
GROUP_BYTES = 2**23

Pair: TypeAlias = tuple[np.ndarray, np.ndarray | None]  # Images, and masks if there are any.
Empty: TypeAlias = Callable[[Sequence[int], DTypeLike], np.ndarray]


class Finisher(NamedTuple):
    """The arguments of a dataset that say what becomes of decoded pixels."""

    channels: int
    size: Size | None
    crop: float | None
    augment: Augment | None
    scale_and_shift: np.ndarray | None

    def item(self, pixels: np.ndarray, ids: np.ndarray | None, bits: int) -> Pair:
        """A [C, H, W] image and its [H, W] mask, each in an array of its own."""
        size = self.size or pixels.shape[:2]
        image = np.empty((self.channels, *size), self._dtype)
        choices = self._choose(pixels.shape[:2], bits)
        part, flip = cut(pixels, choices, size)
        paint(resize(part, size, self.channels == 4), flip, choices, self.scale_and_shift, image)
        if ids is None:
            return image, None
        return image, finish_mask(ids, pixels.shape[:2], size, choices).astype(np.int64, "C")

    def batch(self, decoded: Iterable[Pair], bits: Sequence[int], empty: Empty) -> Pair:
        """What ``item`` gives for each, stacked in arrays that ``empty`` makes.

        Raises:
            OneByOne: There is no ``size``, and the images differ in theirs.
        """
        start = 0
        for group in self._groups(decoded):
            shapes = [pixels.shape[:2] for pixels, _ in group]
            if start == 0:
                size = self.size or shapes[0]
                images = empty((len(bits), self.channels, *size), self._dtype)
                masks = None if group[0][1] is None else empty((len(bits), *size), np.int64)
            choices = list(map(self._choose, shapes, bits[start:]))
            parts = [cut(pixels, choices[n], size) for n, (pixels, _) in enumerate(group)]
            resized = resize_all((part for part, _ in parts), size, self.channels == 4)
            for n, pixels in enumerate(resized):
                paint(pixels, parts[n][1], choices[n], self.scale_and_shift, images[start + n])
                if masks is not None:
                    masks[start + n] = finish_mask(group[n][1], shapes[n], size, choices[n])
            start += len(group)
        return images, masks

    @property
    def _dtype(self) -> DTypeLike:
        return np.uint8 if self.scale_and_shift is None else np.float32

    def _choose(self, image: Size, bits: int) -> Choices:
        """How to change an item, whose decoded image has this height and width."""
        box = centre_box(image, self.size, self.crop) if self.size and self.crop else None
        if self.augment is None:
            return Choices(box)
        return draw(self.augment, bits, image, self.size, box)

    def _groups(self, decoded: Iterable[Pair]) -> Iterator[list[Pair]]:
        group, held, size = [], 0, self.size
        for pixels, ids in decoded:
            size = size or pixels.shape[:2]
            if self.size is None and pixels.shape[:2] != size:
                raise OneByOne
            group.append((pixels, ids))
            held += pixels.nbytes + 4 * size[0] * size[1] + (0 if ids is None else ids.nbytes)
            if held >= GROUP_BYTES:
                # glibc gives free memory back to the system beyond twice the largest block that
                # it has seen freed. Without this one, each batch would fault its pages in again.
                np.empty(2 * GROUP_BYTES, np.uint8)
                yield group
                group, held = [], 0
        if group:
            yield group
