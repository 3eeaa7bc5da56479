"""Mu-law companding between audio in [-1, 1] and integer classes."""

import sys
from typing import Any

import numpy as np

from mpdata.errors import ArgumentError, whole_number


def mu_law_encode(audio: Any, classes: int = 256, *, legacy: bool = False) -> Any:
    """Encode audio in [-1, 1] as mu-law classes.

    Audio outside that range gets the first or the last class.

    Args:
        audio: Floats of any shape.
        classes: The number of classes. Mu is ``classes - 1``, and the nearest class is taken.
        legacy: Give the classes of pytorch-wavenet instead: mu is ``classes``, and the class is
            the bin in ``linspace(-1, 1, classes)``.

    Returns:
        The int64 classes, from 0 to ``classes - 1``. A tensor gives a tensor on the same device,
        and anything else gives a numpy array.

    Raises:
        ArgumentError: The audio holds NaN or is not of floats, or there are fewer than 2 classes.

    Example:
        >>> mpdata.mu_law_encode(torch.tensor([-1.0, 0.0, 0.1, 1.0]))
        tensor([  0, 128, 203, 255])
    """
    classes = whole_number("classes", classes, minimum=2)
    x = _as_array(audio)
    if x.dtype.kind != "f":
        raise ArgumentError(
            f"audio must hold floats in [-1, 1], not {x.dtype}. Divide 16-bit samples by 32768."
        )
    if np.isnan(x).any():
        raise ArgumentError("audio holds NaN, which has no mu-law class.")
    if legacy:
        # Neither log1p nor a wider type: either moves samples that lie on the edge of a bin.
        x = x.astype(np.promote_types(x.dtype, np.float32), copy=False)
        companded = np.sign(x) * np.log(1 + classes * np.abs(x)) / np.log(classes + 1)
        result = np.digitize(companded, np.linspace(-1, 1, classes)) - 1
    else:
        mu, x = classes - 1, x.astype(np.float64)
        companded = np.sign(x) * np.log1p(mu * np.abs(x)) / np.log1p(mu)
        result = np.floor((companded + 1) / 2 * mu + 0.5)
    return _like(audio, np.clip(result, 0, classes - 1).astype(np.int64))


def mu_law_decode(encoded: Any, classes: int = 256, *, legacy: bool = False) -> Any:
    """Decode the classes of ``mu_law_encode`` to audio.

    Args:
        encoded: Classes of any shape.
        classes: The number of classes, as it was for encoding.
        legacy: Give the audio that pytorch-wavenet generates from these classes.

    Returns:
        The float32 audio, in [-1, 1]. A tensor gives a tensor on the same device, and anything
        else gives a numpy array.

    Raises:
        ArgumentError: A value is not between 0 and ``classes - 1``, or there are fewer than 2
            classes.

    Example:
        >>> mpdata.mu_law_decode(torch.tensor([0, 203, 255]))
        tensor([-1.0000,  0.1007,  1.0000])
    """
    classes = whole_number("classes", classes, minimum=2)
    x = _as_array(encoded).astype(np.float64)
    if not np.all((x >= 0) & (x <= classes - 1)):
        raise ArgumentError(
            f"encoded must lie between 0 and {classes - 1}, but runs from {x.min():g} to "
            f"{x.max():g}. Pass the same classes= as for encoding."
        )
    mu = classes if legacy else classes - 1
    companded = x / mu * 2 - 1
    audio = np.sign(companded) * np.expm1(np.abs(companded) * np.log1p(mu)) / mu
    return _like(encoded, audio.astype(np.float32))


def _is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _as_array(value: Any) -> np.ndarray:
    if not _is_tensor(value):
        return np.asarray(value)
    if value.is_floating_point() and value.element_size() < 4:  # numpy has no bfloat16
        value = value.float()
    return value.numpy(force=True)


def _like(original: Any, result: Any) -> Any:
    if _is_tensor(original):
        return sys.modules["torch"].as_tensor(result, device=original.device)
    return result
