"""Check the arguments that say what becomes of an image's pixels."""

import math
import numbers
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mpdata.datasets.images.augment import Augment, Size, is_number
from mpdata.errors import ArgumentError, warn, whole_number
from mpdata.formats.images.reader import MAX_PIXELS


def size(value: Any) -> Size | None:
    if value is None:
        return None
    if isinstance(value, numbers.Integral):
        height = width = whole_number("size", value)
    else:
        try:
            height, width = value
        except (TypeError, ValueError):
            raise ArgumentError(f"size must be an int or (height, width), not {value!r}.") from None
        height, width = whole_number("size[0]", height), whole_number("size[1]", width)
    if height * width > MAX_PIXELS:
        raise ArgumentError(f"size={value!r} is over the limit of {MAX_PIXELS:,} pixels.")
    return height, width


def crop(value: Any, size: Size | None) -> float | None:
    if value is None:
        return None
    if not is_number(value) or not 0 < value <= 1:
        raise ArgumentError(
            f"crop must be a share of the shorter side, above 0 and at most 1, not {value!r}. "
            "Resizing to 256 and cropping 224 is size=224, crop=224 / 256."
        )
    if size is None:
        raise ArgumentError("crop needs size=, which gives the shape to cut out.")
    return float(value)


def augment(value: object, size: Size | None, crop: float | None) -> Augment | None:
    if value is None:
        return None
    if not isinstance(value, Augment):
        raise ArgumentError(
            f"augment must be like mpdata.Augment(flip=0.5), not {value!r}. "
            "Pass a function of your own as transform=."
        )
    if value.scale is not None and size is None:
        raise ArgumentError("augment has a scale, which needs size= to resize its crops to.")
    if value.scale is not None and crop is not None:
        raise ArgumentError(
            "crop and the scale of augment both choose the part to keep. "
            "Use scale for training and crop for evaluation."
        )
    return value


def check_beside_transform(
    size: object, mean: object, crop: object, augment: object, masks: object
) -> None:
    """A transform takes the place of all that mpdata does to the decoded pixels."""
    if masks is not None:
        raise ArgumentError(
            "masks cannot go with a transform, which gets only the image, so the mask would miss "
            "its crops and flips. Use size, crop and augment, or change item['img'] and "
            "item['mask'] in the __getitem__ of a subclass."
        )
    for name, value in ("crop", crop), ("augment", augment):
        if value is not None:
            raise ArgumentError(
                f"{name} cannot go with a transform, which gets the whole image. Do both in the "
                "transform, or change item['img'] in the __getitem__ of a subclass."
            )
    if size is not None or mean is not None:
        warn(
            "size, mean and std are not applied when there is a transform. "
            "Resize and normalise in the transform.",
            stacklevel=3,
        )


def draft_size(size: Size | None, crop: float | None, augment: Augment | None) -> Size | None:
    """The size that a whole image needs, for the smallest crop of it to have ``size``."""
    if size is None:
        return None
    if augment is not None and augment.scale is not None:
        share = math.sqrt(augment.scale[0] * min(augment.ratio[0], 1 / augment.ratio[1]))
        return (math.ceil(max(size) / share),) * 2
    return math.ceil(size[0] / (crop or 1)), math.ceil(size[1] / (crop or 1))


def scale_and_shift(
    mean: ArrayLike | None, std: ArrayLike | None, channels: int
) -> np.ndarray | None:
    if mean is None and std is None:
        return None
    if mean is None or std is None:
        raise ArgumentError("Pass both mean and std, or neither. mean=0, std=1 gives [0, 1].")
    wanted = f"one number, or one for each of the image's channels ({channels})"
    centre = _numbers("mean", mean, (1, channels), wanted)
    spread = _numbers("std", std, (1, channels), wanted)
    if spread.min() <= 0:
        raise ArgumentError(f"std must be above 0, not {std!r}.")
    if centre.max() > 1:
        warn(
            f"mean={mean!r} is above 1, but pixels are scaled to [0, 1] first. "
            "Divide mean and std by 255.",
            stacklevel=3,
        )
    pairs = np.empty((channels, 2), np.float32)
    pairs[:, 0], pairs[:, 1] = 1 / (255 * spread), -centre / spread
    return pairs


def background(value: object) -> tuple[int, ...] | None:
    if value is None:
        return None
    wanted = "a grey level or (red, green, blue), in ints from 0 to 255"
    levels = _numbers("background", value, (1, 3), wanted)
    if np.asarray(value).dtype.kind == "f" or levels.min() < 0 or levels.max() > 255:
        raise ArgumentError(f"background must be {wanted}, not {value!r}.")
    return tuple(map(int, np.broadcast_to(levels, 3)))


def value_range(value: object) -> tuple[float, ...] | None:
    if value is None:
        return None
    black, white = _numbers("value_range", value, (2,), "(black, white)").tolist()
    if black >= white:
        raise ArgumentError(
            f"value_range must be (black, white) with black < white, not {value!r}."
        )
    return black, white


def _numbers(name: str, value: object, counts: tuple[int, ...], wanted: str) -> np.ndarray:
    try:
        found = np.asarray(value).ravel()
    except (TypeError, ValueError):
        found = np.empty(0)
    if found.dtype.kind not in "iuf" or len(found) not in counts or not all(np.isfinite(found)):
        raise ArgumentError(f"{name} must be {wanted}, not {value!r}.")
    return found.astype(np.float64)
