"""Collate items whose tensors differ in length."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from mpdata.errors import ArgumentError

LENGTHS = "lengths"


def pad_collate(items: Sequence[Any], value: float | Mapping[Any, float] = 0) -> Any:
    """Collate as torch does, but pad the last axis of each tensor or array to the longest.

    Args:
        items: The items of one batch.
        value: What to pad with, or a dict of that by key, in which a missing key means 0. Bind it
            with ``functools.partial``.

    Returns:
        The batch. A batch of dicts gains ``lengths``: for each key that has such an axis, a tensor
        of each item's size before padding.

    Raises:
        ArgumentError: Tensors differ in another axis, or their dtype cannot hold the value.

    Example:
        >>> items = [{"audio": torch.ones(1, 3)}, {"audio": torch.ones(1, 5)}]
        >>> batch = mpdata.pad_collate(items)
        >>> batch["audio"].shape, batch["lengths"]["audio"]
        (torch.Size([2, 1, 5]), tensor([3, 5]))
    """
    if not len(items):
        raise ArgumentError("items is empty, so there is no batch to make.")
    return collate(items, value, "item")


def pad_value(collate_fn: object) -> Any:
    """What a function pads with if it is ``pad_collate`` or a partial of it, and otherwise None."""
    if type(collate_fn) is functools.partial and collate_fn.func is pad_collate:
        is_plain = not collate_fn.args and set(collate_fn.keywords) <= {"value"}
        return collate_fn.keywords.get("value", 0) if is_plain else None
    return 0 if collate_fn is pad_collate else None


def collate(values: Sequence[Any], pad: Any, where: str) -> Any:
    """``pad_collate`` for one part of the items, which errors call ``where``."""
    first = values[0]
    if _has_axes(first):
        return _padded(values, pad, where)
    if isinstance(first, Mapping):
        return _collate_dicts(values, pad, where)
    if not isinstance(first, list | tuple):
        return default_collate(list(values))
    if len(sizes := sorted(set(map(len, values)))) > 1:
        raise ArgumentError(
            f"{where} is a {type(first).__name__} of {sizes[0]} values in one item, and of "
            f"{sizes[-1]} in another. Make it a tensor, so that it can be padded."
        )
    parts = enumerate(zip(*values, strict=True))
    batch = [collate(part, pad, f"{where}[{at}]") for at, part in parts]
    return type(first)(*batch) if hasattr(first, "_fields") else batch


def _collate_dicts(values: Sequence[Any], pad: Any, where: str) -> dict[Any, Any]:
    batch, lengths = {}, {}
    if absent := [key for key in values[0] if not all(key in value for value in values)]:
        raise ArgumentError(
            f"{where} has the key {absent[0]!r} in some items only. Give all the same keys."
        )
    for key in values[0]:
        column = [value[key] for value in values]
        own = pad.get(key, pad) if isinstance(pad, Mapping) else pad
        batch[key] = collate(column, own, f"{where}[{key!r}]")
        if (sizes := lengths_of(column)) is not None:
            lengths[key] = sizes
    add_lengths(batch, lengths, where)
    return batch


def lengths_of(values: Sequence[Any]) -> list[int] | None:
    """The size of each value's last axis, or None for values that are not padded."""
    return [value.shape[-1] for value in values] if _has_axes(values[0]) else None


def add_lengths(batch: dict[Any, Any], lengths: Mapping[Any, Any], where: str) -> None:
    if lengths or where == "item":
        if LENGTHS in batch:
            raise ArgumentError(
                f"{where} has a key {LENGTHS!r}, which pad_collate adds. Rename it."
            )
        batch[LENGTHS] = {key: torch.as_tensor(sizes) for key, sizes in lengths.items()}


def filler(pad: Any, dtype: torch.dtype, where: str) -> torch.Tensor:
    """The value to pad a tensor with."""
    pad = 0 if isinstance(pad, Mapping) else pad
    is_whole = not (dtype.is_floating_point or dtype.is_complex)
    if is_whole and torch.tensor(pad).to(dtype).item() != pad:
        raise ArgumentError(
            f"{where} is {dtype}, which cannot hold value={pad!r}. "
            "Pass a dict as value, to pad each key with its own."
        )
    return torch.as_tensor(pad, dtype=dtype, device="cpu")


def _has_axes(value: object) -> bool:
    is_numbers = isinstance(value, np.ndarray) and value.dtype.kind in "biufc"
    return (is_numbers or isinstance(value, torch.Tensor)) and value.ndim > 0  # type: ignore[attr-defined]


def _padded(values: Sequence[Any], pad: Any, where: str) -> torch.Tensor:
    tensors = list(map(torch.as_tensor, values))
    first = tensors[0]
    for other in tensors:
        if other.ndim != first.ndim or other.shape[:-1] != first.shape[:-1]:
            raise ArgumentError(
                f"{where} has shape {list(first.shape)} in one item and {list(other.shape)} in "
                "another, but only the last axis is padded. Move the axis that varies to the end."
            )
    sizes = [tensor.shape[-1] for tensor in tensors]
    longest, dtype = max(sizes), functools.reduce(torch.promote_types, {t.dtype for t in tensors})
    fill = filler(pad, dtype, where) if min(sizes) < longest else 0
    batch = first.new_empty((len(tensors), *first.shape[:-1], longest), dtype=dtype)
    for row, (tensor, size) in enumerate(zip(tensors, sizes, strict=True)):
        batch[row, ..., :size] = tensor
        if size < longest:
            batch[row, ..., size:] = fill
    return batch
