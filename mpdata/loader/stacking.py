"""Stack tensors straight into a worker's slots.

Torch makes all items and then stacks them, by which time they have left the CPU's cache. Here each
large value is copied to its row as soon as it is made, and the next item reuses its memory.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from mpdata.loader.sending import Sender, is_plain

WORTH_MOVING = 1 << 20  # bytes in a batch; less stays in the cache anyway
LONGEST_CONTAINER = 64  # Longer containers are assumed to hold plain values, and are not searched.
Keys = tuple[Any, ...]  # the subscripts that lead to a value inside an item


class Stacker:
    def __init__(self, sender: Sender, stock_stack: Callable[..., Any]) -> None:
        self._sender, self._stock_stack = sender, stock_stack
        self._filled: dict[int, torch.Tensor] = {}  # by address

    def stack(self, batch: Sequence[Any], *, collate_fn_map: Any = None) -> Any:
        """``default_collate``'s step for tensors."""
        first = batch[0]
        if not is_plain(first) or not all(isinstance(value, torch.Tensor) for value in batch):
            return self._stock_stack(batch, collate_fn_map=collate_fn_map)
        start, size = first.data_ptr(), first.nbytes
        filled = self._filled.get(start)
        if filled is not None and len(filled) == len(batch):
            rows = range(start, start + filled.nbytes, size)
            if [is_plain(value) and value.data_ptr() for value in batch] == list(rows):
                return filled
        return torch.stack(list(batch), out=self._empty_batch(first, len(batch)))

    def fetch(self, dataset: Any, indices: Sequence[Any], collate: Callable[..., Any]) -> Any:
        """``collate([dataset[i] for i in indices])``, where ``collate`` is the default."""
        items: list[Any] = []
        targets = []
        for row, index in enumerate(indices):
            item = dataset[index]
            if row == 0:
                found = _large_values(item, (), WORTH_MOVING // len(indices))
                targets = [(keys, self._empty_batch(value, len(indices))) for keys, value in found]
            for keys, target in targets:
                item = _moved(item, keys, target[row])
            items.append(item)
        self._filled = {target.data_ptr(): target for _, target in targets}
        try:
            return collate(items)
        finally:
            self._filled = {}

    def _empty_batch(self, first: torch.Tensor, count: int) -> torch.Tensor:
        shape = (count, *first.shape)
        raw = self._sender.take(first.nbytes * count)
        return first.new_empty(shape) if raw is None else raw.view(first.dtype).view(shape)


def _as_tensor(value: Any) -> torch.Tensor | None:
    if type(value) is np.ndarray and value.flags.writeable:
        try:
            return torch.from_numpy(value)
        except (TypeError, ValueError):  # default_collate will say why
            return None
    return value if is_plain(value) else None


def _large_values(value: Any, keys: Keys, least: int) -> Iterator[tuple[Keys, torch.Tensor]]:
    if type(value) in (dict, list, tuple) and len(value) <= LONGEST_CONTAINER:
        for key, inner in value.items() if type(value) is dict else enumerate(value):
            yield from _large_values(inner, (*keys, key), least)
    elif (tensor := _as_tensor(value)) is not None and tensor.nbytes > max(least, 1024):
        yield keys, tensor


def _moved(value: Any, keys: Keys, row: torch.Tensor) -> Any:
    """A copy of the item with ``row`` in that place, or the item if it is unlike the first."""
    if not keys:
        tensor = _as_tensor(value)
        if tensor is None or tensor.shape != row.shape or tensor.dtype != row.dtype:
            return value
        row.copy_(tensor)
        return row if tensor is value else row.numpy()
    key = keys[0]
    if type(value) is dict and key in value:
        return {**value, key: _moved(value[key], keys[1:], row)}
    if type(value) in (list, tuple) and key in range(len(value)):
        return type(value)([*value[:key], _moved(value[key], keys[1:], row), *value[key + 1 :]])
    return value
