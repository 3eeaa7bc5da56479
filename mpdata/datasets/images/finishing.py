"""Make the ``img`` and ``mask`` of items from what was decoded. A single item is a batch of one."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from mpdata.datasets.batches import OneByOne
from mpdata.datasets.images.augment import Augment, Choices, Size, centre_box, draw
from mpdata.datasets.images.masks import finish_mask
from mpdata.datasets.images.pixels import finish_images

# Each step is quicker for many images in a row, since its code stays in the CPU's cache. About
# this much memory holds them meanwhile, as decoded and as resized.
GROUP_BYTES = 2**23

Pair: TypeAlias = tuple[np.ndarray, np.ndarray | None]  # Images, and masks if there are any.


class Finisher(NamedTuple):
    """The arguments of a dataset that say what becomes of decoded pixels."""

    channels: int
    size: Size | None
    crop: float | None
    augment: Augment | None
    scale_and_shift: np.ndarray | None

    def finish(
        self,
        decoded: Iterable[Pair],
        bits: Sequence[int],
        empty: Callable[[Sequence[int], DTypeLike], np.ndarray],
    ) -> Pair:
        """[N, C, H, W] images and [N, H, W] masks, in arrays that ``empty`` makes.

        Args:
            decoded: Each item's pixels and class ids. Only a few are held at a time.
            bits: Each item's random bits, for ``augment``.

        Raises:
            OneByOne: There is no ``size``, and the images differ in theirs.
        """
        start = 0
        for group in self._groups(decoded):
            pixels = [image for image, _ in group]
            if start == 0:
                size = self.size or pixels[0].shape[:2]
                dtype = np.uint8 if self.scale_and_shift is None else np.float32
                images = empty((len(bits), self.channels, *size), dtype)
                masks = None if group[0][1] is None else empty((len(bits), *size), np.int64)
            choices = [self.choose(one.shape[:2], bits[at]) for at, one in enumerate(pixels, start)]
            finish_images(pixels, choices, self.scale_and_shift, images[start : start + len(group)])
            for at, (image, ids) in enumerate(group):
                if masks is not None and ids is not None:
                    finish_mask(ids, image.shape[:2], choices[at], masks[start + at])
            start += len(group)
        return images, masks

    def choose(self, image: Size, bits: int) -> Choices:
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
                yield group
                group, held = [], 0
        if group:
            yield group
