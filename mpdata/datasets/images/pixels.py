"""From decoded [H, W, C] bytes to an item's cropped, resized and normalised [C, H, W] planes."""

import multiprocessing
import os

import numpy as np
import torch

from mpdata.datasets.images.augment import Choices, Size
from mpdata.formats.images.reader import CHANNELS

# Torch's generic uint8 kernel is slower than Pillow, and wrong for an output one pixel wide.
_TORCH_IS_QUICK = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
_IMPORTED_BY = os.getpid()


def finish_image(
    pixels: np.ndarray,
    size: Size | None,
    choices: Choices,
    color: str,
    scale_and_shift: np.ndarray | None,
) -> np.ndarray:
    """An item's ``img``, in an array of its own."""
    if choices.crop is not None:
        pixels = pixels[choices.crop.slices]
    # Flipping and resizing commute, so the flip comes where there are fewer pixels.
    flips_first = size is not None and pixels.shape[0] * pixels.shape[1] < size[0] * size[1]
    if choices.flip and flips_first:
        pixels = _flipped(pixels)
    if size is not None:
        pixels = resize(pixels, size, has_alpha=color == "RGBA")
    if choices.flip and not flips_first:
        pixels = _flipped(pixels)
    result = planes(shifted(pixels, choices.shift), CHANNELS[color], scale_and_shift)
    if choices.erase is not None:
        rows, columns = choices.erase.slices
        result[:, rows, columns] = 0
    return result


def _flipped(pixels: np.ndarray) -> np.ndarray:
    if pixels.shape[2] != 4 or pixels.strides[2] != 1:
        return pixels[:, ::-1]
    # numpy moves a pixel as one word many times as fast as it moves its four bytes.
    return pixels.view(np.uint32)[:, ::-1].copy().view(np.uint8)


def shifted(array: np.ndarray, shift: tuple[int, int]) -> np.ndarray:
    """Moved down and to the right along the first two axes, with zeros where nothing arrives."""
    if shift == (0, 0):
        return array
    (down, right), (height, width) = shift, array.shape[:2]
    result = np.zeros(array.shape, array.dtype)
    source = array[_overlap(-down, height), _overlap(-right, width)]
    result[_overlap(down, height), _overlap(right, width)] = source
    return result


def _overlap(shift: int, length: int) -> slice:
    return slice(max(shift, 0), max(length + min(shift, 0), 0))


def resize(pixels: np.ndarray, size: tuple[int, int], has_alpha: bool) -> np.ndarray:
    """Bilinear, within 2 levels of Pillow."""
    if pixels.shape[:2] == size:
        return pixels
    # Pillow is as quick for grey. It also weights colours by alpha, and undoing that would magnify
    # any difference from it.
    is_clear = has_alpha and pixels[..., 3].min() < 255
    if _TORCH_IS_QUICK and pixels.shape[2] > 1 and not is_clear:
        return _resize_in_torch(pixels, size)
    from PIL import Image

    mode = {1: "L", 3: "RGB", 4: "RGBA" if is_clear else "RGBX"}[pixels.shape[2]]
    image = Image.frombuffer(mode, pixels.shape[1::-1], pixels.tobytes(), "raw", mode, 0, 1)
    return np.atleast_3d(np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR)))


def _resize_in_torch(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    # Not pixels[None], whose zero stride misses torch's fast channels-last kernel.
    batch = (
        np.require(pixels, requirements=("C", "W")).reshape(1, *pixels.shape).transpose(0, 3, 1, 2)
    )
    shrinks = size[0] < pixels.shape[0] or size[1] < pixels.shape[1]
    threads = torch.get_num_threads()
    # A fork does not copy OpenMP's threads, and torch would wait for them for ever. Torch's own
    # workers have one thread already, but those of Paddle or of a Pool do not.
    limit = threads > 1 and (os.getpid() != _IMPORTED_BY or multiprocessing.parent_process())
    if limit:
        torch.set_num_threads(1)
    try:
        resized = torch.nn.functional.interpolate(
            torch.from_numpy(batch), size, mode="bilinear", antialias=shrinks
        )
    finally:
        if limit:
            torch.set_num_threads(threads)
    return resized.numpy()[0].transpose(1, 2, 0)


def planes(pixels: np.ndarray, channels: int, scale_and_shift: np.ndarray | None) -> np.ndarray:
    """The first ``channels`` as a new contiguous array. numpy, unlike torch, starts no threads."""
    strided = pixels.transpose(2, 0, 1)[:channels]
    if scale_and_shift is None:
        return strided.copy()
    # Masking whole pixels is vectorised, and picking every fourth byte is not.
    is_padded = channels == 3 and pixels.shape[2] == 4 and pixels.flags.c_contiguous
    words = pixels.view("<i4")[..., 0] if is_padded else None
    result = np.empty(strided.shape, np.float32)
    for at, (scale, shift) in enumerate(scale_and_shift.tolist()):
        plane = result[at]  # one at a time, so that it stays in the cache
        if words is None:
            plane[...] = strided[at]
        else:
            plane[...] = words & (255 << 8 * at)
            scale /= 256**at  # exact, being a power of two
        plane *= scale
        plane += shift
    return result
