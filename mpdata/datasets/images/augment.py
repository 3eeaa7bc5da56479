"""``Augment``, and the choices that it and ``crop`` make for one image."""

import math
import numbers
import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from mpdata.errors import ArgumentError, whole_number

Size = tuple[int, int]  # Height and width.

RATIO = (3 / 4, 4 / 3)
# These are the defaults of torchvision's RandomErasing, whose ratio is height over width.
ERASED_SCALE, ERASED_RATIO = (0.02, 0.33), (0.3, 3.3)
ATTEMPTS = 10


class Box(NamedTuple):
    top: int
    left: int
    height: int
    width: int

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)


class Choices(NamedTuple):
    """What happens to one image and its mask, in this order. Resizing comes after the crop."""

    crop: Box | None = None
    flip: bool = False
    shift: tuple[int, int] = (0, 0)  # How far the picture moves down and to the right.
    erase: Box | None = None


@dataclass(frozen=True, kw_only=True)
class Augment:
    """Random changes that an image dataset makes to each item, in the order of the arguments.

    They have the distributions of torchvision's ``RandomResizedCrop``, ``RandomHorizontalFlip``,
    ``RandomCrop(size, padding=shift)`` and ``RandomErasing``, and follow the dataset's ``seed``.

    Args:
        scale: The least and the greatest share of the area to crop, before resizing to ``size``.
        ratio: The least and the greatest width over height of that crop.
        flip: The probability of swapping left and right.
        shift: Move the picture by up to this many pixels along each axis, and fill in with black.
        erase: The probability of setting a rectangle to 0, after ``mean`` and ``std``.

    Raises:
        ArgumentError: A value is out of range, or there is a ``ratio`` but no ``scale``.

    Example:
        >>> from PIL import Image
        >>> Image.fromarray(np.uint8([[0, 100, 200]])).save("a.png")
        >>> mirror = mpdata.Augment(flip=1)
        >>> mpdata.ImageListDataset([("a.png", 0)], color="L", augment=mirror)[0]["img"].tolist()
        [[[200, 100, 0]]]

        These are the usual choices for classification and for re-identification:

        >>> photographs = mpdata.Augment(scale=(0.08, 1), flip=0.5)
        >>> people = mpdata.Augment(flip=0.5, shift=10, erase=0.5)
        >>> mpdata.ImageListDataset([("a.png", 0)], size=224, augment=photographs)[0]["img"].shape
        torch.Size([3, 224, 224])
    """

    scale: tuple[float, float] | None = None
    ratio: tuple[float, float] = RATIO
    flip: float = 0
    shift: int = 0
    erase: float = 0

    def __post_init__(self) -> None:
        vars(self).update(
            scale=None if self.scale is None else _bounds("scale", self.scale, 1),
            ratio=_bounds("ratio", self.ratio, math.inf),
            flip=_probability("flip", self.flip),
            shift=whole_number("shift", self.shift, minimum=0),
            erase=_probability("erase", self.erase),
        )
        if self.scale is None and self.ratio != RATIO:
            raise ArgumentError("ratio shapes the random crop, so it needs scale=(0.08, 1) or so.")


def draw(augment: Augment, bits: int, image: Size, size: Size | None, crop: Box | None) -> Choices:
    """The choices for an image that is bound for ``size``. They depend on the arguments alone."""
    # Only random() is used, since Python promises the same values from it in every version.
    rng = random.Random(bits)
    if augment.scale is not None:
        crop = _random_box(rng, image, augment.scale, augment.ratio)
    flip = rng.random() < augment.flip
    down, right = (_up_to(rng, 2 * augment.shift) - augment.shift for _ in range(2))
    erase = _erased_box(rng, size or image) if rng.random() < augment.erase else None
    return Choices(crop, flip, (down, right), erase)


def centre_box(image: Size, size: Size, share: float) -> Box:
    """That share of each side of the largest central box that has the shape of ``size``."""
    zoom = share * min(image[0] / size[0], image[1] / size[1])
    return _centred(image, size[0] * zoom, size[1] * zoom)


def _centred(image: Size, height: float, width: float) -> Box:
    height, width = max(1, round(height)), max(1, round(width))
    return Box((image[0] - height) // 2, (image[1] - width) // 2, height, width)


def _random_box(
    rng: random.Random, image: Size, scale: tuple[float, float], ratio: tuple[float, float]
) -> Box:
    for width, height in _sides(rng, image, scale, ratio):
        if 0 < height <= image[0] and 0 < width <= image[1]:
            return _placed(rng, image, height, width)
    # If none fits, torchvision takes the largest central box with an allowed ratio.
    return _centred(image, min(image[0], image[1] / ratio[0]), min(image[1], image[0] * ratio[1]))


def _erased_box(rng: random.Random, image: Size) -> Box | None:
    for height, width in _sides(rng, image, ERASED_SCALE, ERASED_RATIO):
        if height < image[0] and width < image[1]:
            return _placed(rng, image, height, width)
    return None


def _sides(
    rng: random.Random, image: Size, scale: tuple[float, float], ratio: tuple[float, float]
) -> Iterator[tuple[int, int]]:
    """Pairs of sides to try. The area is uniform, and the first over the second is log-uniform."""
    for _ in range(ATTEMPTS):
        area = image[0] * image[1] * (scale[0] + (scale[1] - scale[0]) * rng.random())
        aspect = ratio[0] * (ratio[1] / ratio[0]) ** rng.random()
        yield round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))


def _placed(rng: random.Random, image: Size, height: int, width: int) -> Box:
    return Box(_up_to(rng, image[0] - height), _up_to(rng, image[1] - width), height, width)


def _up_to(rng: random.Random, most: int) -> int:
    return int(rng.random() * (most + 1))


def is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def _probability(name: str, value: Any) -> float:
    if not is_number(value) or not 0 <= value <= 1:
        raise ArgumentError(f"{name} must be a probability from 0 to 1, like 0.5, not {value!r}.")
    return float(value)


def _bounds(name: str, value: Any, most: float) -> tuple[float, float]:
    try:
        low, high = value
    except (TypeError, ValueError):
        low = high = None
    if not (is_number(low) and is_number(high) and 0 < low <= high <= most):
        rule = "0 < low <= high" + (f" <= {most}" if math.isfinite(most) else "")
        raise ArgumentError(f"{name} must be (low, high) with {rule}, not {value!r}.")
    return float(low), float(high)
