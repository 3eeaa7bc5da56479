"""From decoded [H, W, C] bytes to cropped, resized and normalised [C, H, W] planes."""

import collections
import multiprocessing
import os

import numpy as np
import torch

from mpdata.datasets.images.augment import Choices, Size

# Torch's generic uint8 kernel is slower than Pillow, and wrong for an output one pixel wide.
_TORCH_IS_QUICK = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
_IMPORTED_BY = os.getpid()


def cut(pixels: np.ndarray, choices: Choices, size: Size) -> tuple[np.ndarray, bool]:
    """What is to be resized, and whether it must still be flipped after that."""
    if choices.crop is not None:
        pixels = pixels[choices.crop.slices]
    # Flipping and resizing commute, so the flip comes where there are fewer pixels.
    if choices.flip and pixels.shape[0] * pixels.shape[1] < size[0] * size[1]:
        return _flipped(pixels), False
    return pixels, choices.flip


def paint(
    pixels: np.ndarray,
    flip: bool,
    choices: Choices,
    scale_and_shift: np.ndarray | None,
    out: np.ndarray,
) -> None:
    """Do all that comes after resizing, into an item's ``img``, which may be a row of a batch."""
    fill_planes(shifted(_flipped(pixels) if flip else pixels, choices.shift), scale_and_shift, out)
    if choices.erase is not None:
        rows, columns = choices.erase.slices
        out[:, rows, columns] = 0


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


def resize(pixels: np.ndarray, size: Size, has_alpha: bool) -> np.ndarray:
    """Bilinear, within 2 levels of Pillow."""
    if pixels.shape[:2] == size:
        return pixels
    if _suits_torch(pixels, has_alpha):
        return _resize_in_torch([pixels], size)[0]
    return _resize_in_pillow(pixels, size, _is_clear(pixels, has_alpha))


def resize_all(images: list[np.ndarray], size: Size, has_alpha: bool) -> list[np.ndarray]:
    """``resize`` of each. Those of one shape share a call of torch."""
    results, by_shape = list(images), collections.defaultdict(list)
    for at, pixels in enumerate(images):
        if pixels.shape[:2] != size and _suits_torch(pixels, has_alpha):
            by_shape[pixels.shape].append(at)
        else:
            results[at] = resize(pixels, size, has_alpha)
    for places in by_shape.values():
        stacked = _resize_in_torch([images[at] for at in places], size)
        for at, pixels in zip(places, stacked, strict=True):
            results[at] = pixels
    return results


def _suits_torch(pixels: np.ndarray, has_alpha: bool) -> bool:
    # Pillow is as quick for grey. It also weights colours by alpha, and undoing that would magnify
    # any difference from it.
    return _TORCH_IS_QUICK and pixels.shape[2] > 1 and not _is_clear(pixels, has_alpha)


def _is_clear(pixels: np.ndarray, has_alpha: bool) -> bool:
    return has_alpha and pixels[..., 3].min() < 255


def _resize_in_pillow(pixels: np.ndarray, size: Size, is_clear: bool) -> np.ndarray:
    from PIL import Image

    mode = {1: "L", 3: "RGB", 4: "RGBA" if is_clear else "RGBX"}[pixels.shape[2]]
    image = Image.frombuffer(mode, pixels.shape[1::-1], pixels.tobytes(), "raw", mode, 0, 1)
    return np.atleast_3d(np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR)))


def _resize_in_torch(images: list[np.ndarray], size: Size) -> np.ndarray:
    first = images[0]
    # Not first[None], whose zero stride misses torch's fast channels-last kernel.
    is_ready = len(images) == 1 and first.flags.carray
    batch = first.reshape(1, *first.shape) if is_ready else np.array(images)
    shrinks = size[0] < first.shape[0] or size[1] < first.shape[1]
    threads = torch.get_num_threads()
    # A fork does not copy OpenMP's threads, and torch would wait for them for ever. Torch's own
    # workers have one thread already, but those of Paddle or of a Pool do not.
    limit = threads > 1 and (os.getpid() != _IMPORTED_BY or multiprocessing.parent_process())
    if limit:
        torch.set_num_threads(1)
    try:
        result = torch.nn.functional.interpolate(
            torch.from_numpy(batch.transpose(0, 3, 1, 2)), size, mode="bilinear", antialias=shrinks
        )
    finally:
        if limit:
            torch.set_num_threads(threads)
    return result.numpy().transpose(0, 2, 3, 1)


def fill_planes(pixels: np.ndarray, scale_and_shift: np.ndarray | None, out: np.ndarray) -> None:
    """Put the first channels into a contiguous [C, H, W]. numpy, unlike torch, starts no thread."""
    if scale_and_shift is None:
        _split_channels(pixels, out)
        return
    levels = np.empty(out.shape, np.uint8)
    _split_channels(pixels, levels)
    for at, (scale, shift) in enumerate(scale_and_shift.tolist()):
        plane = out[at]  # One at a time, so that it stays in the cache.
        plane[...] = levels[at]
        plane *= scale
        plane += shift


def _split_channels(pixels: np.ndarray, out: np.ndarray) -> None:
    channels = len(out)
    if pixels.shape[2] != 4 or not pixels.flags.c_contiguous:
        out[...] = pixels.transpose(2, 0, 1)[:channels]
        return
    # Cutting words down to their first byte is vectorised, and picking every fourth byte is not.
    # So each channel is read as the words that start at it. The last pixel's would run over.
    rows = out.reshape(channels, -1)
    rows[:, :-1] = np.ndarray((channels, rows.shape[1] - 1), "<u4", pixels, 0, (1, 4))
    rows[:, -1] = pixels[-1, -1, :channels]
