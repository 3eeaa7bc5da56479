"""Read whole batches of the built-in datasets, where that gives what single items would give.

Anything unusual, such as a bad file, sends the batch the usual way with its random draws undone.
So errors, warnings and replaced items have one implementation.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch.utils.data import default_collate

from mpdata.datasets import collate, seeds
from mpdata.datasets.batches import Batch, Columns, OneByOne, Ragged
from mpdata.datasets.builtin import BuiltinDataset
from mpdata.datasets.wrappers import Share, is_stock_wrapper, shares
from mpdata.process import private

SMALLEST_SHARE = 4  # With fewer items from each dataset, single items are quicker.
GET_ITEM = BuiltinDataset.__getitem__
# A subclass may override these, since no item depends on them.
HARMLESS = {"__init__", "__len__", "__repr__", "set_epoch", "close", "select"}


class WholeBatches:
    """Makes the batches of one worker, or of one pass with no workers.

    Args:
        take: Gives that many bytes for a batch's array, or None to have numpy find them.
        send: Is applied to each whole batch.
    """

    def __init__(
        self,
        dataset: object,
        collate_fn: Callable[..., Any],
        take: Callable[[int], Any],
        send: Callable[[Any], Any] = lambda batch: batch,
    ) -> None:
        self._dataset, self._take, self._send = dataset, take, send
        self._pad = collate.pad_value(collate_fn)
        self._methods: Callable[[type], frozenset[str] | None] = functools.cache(_inherited_methods)
        is_built_in = isinstance(dataset, BuiltinDataset) or is_stock_wrapper(dataset)
        is_stock = collate_fn is default_collate or self._pad is not None
        self.is_possible = is_built_in and is_stock and _has_stock_collate_steps()

    def __call__(self, fetch: Callable[[Any], Any], indices: Any) -> Any:
        """What ``fetch(indices)`` would give, where ``fetch`` is torch's way of making a batch."""
        try:
            batch = self._read(indices)
        except OneByOne:
            batch = None  # An error of ``fetch`` must not be chained to this one.
        return fetch(indices) if batch is None else self._send(batch)

    def _read(self, indices: Any) -> Any:
        parts = shares(self._dataset, indices)
        if not parts or (len(parts) > 1 and len(indices) < SMALLEST_SHARE * len(parts)):
            raise OneByOne
        purposes = {self._purposes(part) for part in parts}
        if len(purposes) > 1:
            raise OneByOne
        drawn, is_unseeded = purposes.pop()
        before = seeds.source().get_state() if is_unseeded else None
        try:
            draws = seeds.draw_many(len(indices), len(drawn)) if is_unseeded else None
            found = [self._read_share(part, drawn, draws, len(parts) > 1) for part in parts]
            rows = [part.rows for part in parts]
            columns = found[0] if len(parts) == 1 else self._merged(found, rows)
            return self._collated(columns, self._pad, "item")
        except Exception as error:  # Each decoder has errors of its own for a bad file.
            if before is not None:
                seeds.source().set_state(before)
            raise OneByOne from error

    def _purposes(self, part: Share) -> tuple[tuple[str, ...], bool]:
        """What each item draws random bits for, and whether those come from torch's generator."""
        dataset = part.dataset
        methods = self._methods(type(dataset))
        if methods is None or not methods.isdisjoint(vars(dataset)):
            raise OneByOne
        if dataset.transform is not None or "__getitems__" in vars(dataset):
            raise OneByOne
        drawn = dataset._mpdata_batch_draws()
        return drawn, bool(drawn) and dataset._mpdata_seed is None

    def _read_share(
        self, part: Share, drawn: tuple[str, ...], draws: np.ndarray | None, is_one_of_many: bool
    ) -> Columns:
        dataset, indices = part.dataset, np.array(part.indices, np.int64)
        if min(part.indices) < 0 or max(part.indices) >= dataset._item_count:
            raise OneByOne
        bits = {
            purpose: dataset._mpdata_random_many(
                indices, purpose, None if draws is None else draws[part.rows, n]
            )
            for n, purpose in enumerate(drawn)
        }
        empty = np.empty if is_one_of_many else self._empty
        return dataset._mpdata_read_batch(Batch(indices, bits, empty, self._pad is not None))

    def _empty(self, shape: Sequence[int], dtype: DTypeLike) -> np.ndarray:
        raw = self._take(math.prod(shape) * np.dtype(dtype).itemsize)
        return np.empty(shape, dtype) if raw is None else np.asarray(raw).view(dtype).reshape(shape)

    def _merged(self, parts: list[Any], rows: list[Sequence[int]]) -> Any:
        """One column, or a dict of them, from those of several datasets."""
        count, first = sum(map(len, rows)), parts[0]
        if all(type(part) is dict and list(part) == list(first) for part in parts):
            return {key: self._merged([part[key] for part in parts], rows) for key in first}
        if all(type(part) is list for part in parts):
            order = np.argsort(np.concatenate(rows)).tolist()
            values = [value for part in parts for value in part]
            return [values[at] for at in order]
        arrays = [part.values if type(part) is Ragged else part for part in parts]
        if len({type(a) is np.ndarray and (a.dtype, a.ndim, a.shape[1:-1]) for a in arrays}) > 1:
            raise OneByOne
        if type(arrays[0]) is not np.ndarray:
            raise OneByOne
        if arrays[0].ndim == 1:
            return np.concatenate(arrays)[np.argsort(np.concatenate(rows))]
        shape = count, *arrays[0].shape[1:-1], max(array.shape[-1] for array in arrays)
        whole = Ragged(self._empty(shape, arrays[0].dtype), np.empty(count, np.int64))
        for part, array, places in zip(parts, arrays, rows, strict=True):
            whole.values[places, ..., : array.shape[-1]] = array
            whole.lengths[places] = part.lengths if type(part) is Ragged else array.shape[-1]
        return whole

    def _collated(self, columns: Columns, pad: Any, where: str) -> dict[str, Any]:
        batch: dict[str, Any] = {}
        lengths: dict[str, Any] = {}
        for key, column in columns.items():
            own = pad.get(key, pad) if isinstance(pad, Mapping) else pad
            if isinstance(column, dict):
                batch[key] = self._collated(column, own, f"{where}[{key!r}]")
            elif isinstance(column, list):
                batch[key], sizes = _collated_list(column, own)
                lengths |= {} if sizes is None else {key: sizes}
            elif isinstance(column, Ragged):
                batch[key] = torch.from_numpy(_padded(column, own))
                lengths[key] = column.lengths
            else:
                batch[key] = torch.from_numpy(column)
                if pad is not None and column.ndim > 1:
                    lengths[key] = np.full(len(column), column.shape[-1])
        if pad is not None:
            collate.add_lengths(batch, lengths, where)
        return batch


def _collated_list(values: list[Any], pad: Any) -> tuple[Any, list[int] | None]:
    """The values as the loader's ``collate_fn`` would join them, and their lengths if it pads."""
    if set(map(type, values)) == {str}:
        return values, None
    with contextlib.suppress(Exception):
        if pad is None:
            return default_collate(values), None
        return collate.collate(values, pad, ""), collate.lengths_of(values)
    raise OneByOne


def _padded(column: Ragged, pad: Any) -> np.ndarray:
    values, longest = column.values, column.values.shape[-1]
    short = [(row, size) for row, size in enumerate(column.lengths.tolist()) if size < longest]
    if short and pad is None:
        raise OneByOne
    if short:
        dtype = torch.from_numpy(values[:0]).dtype
        fill = collate.filler(pad, dtype, "").numpy()
        for row, size in short:
            values[row, ..., size:] = fill
    return values


def _inherited_methods(cls: type) -> frozenset[str] | None:
    """The methods of a built-in dataset, or None for another class or if it overrides one."""
    if not issubclass(cls, BuiltinDataset) or cls.__getitem__ is not GET_ITEM:
        return None
    ours = next(base for base in cls.__mro__ if base.__module__.startswith("mpdata."))
    bases = [base for base in ours.__mro__ if base.__module__.startswith("mpdata.")]
    names = {name for base in bases for name, value in vars(base).items() if callable(value)}
    names -= HARMLESS
    if hasattr(cls, "__getitems__") or hasattr(cls, "__getattr__"):
        return None
    return frozenset(names) if all(getattr(cls, n) == getattr(ours, n) for n in names) else None


def _has_stock_collate_steps() -> bool:
    """Torch lets a program change how ``default_collate`` treats each type."""
    steps = (private.collate_steps() or {}).values()
    return all(getattr(step, "__module__", "").startswith(("torch.", "mpdata.")) for step in steps)
