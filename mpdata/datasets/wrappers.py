"""Look inside datasets that wrap others, such as torch's ``Subset`` and ``ConcatDataset``."""

import bisect
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Dataset, Subset

from mpdata.process.walk import attributes

STOCK_GETTERS = (Subset.__getitem__, ConcatDataset.__getitem__)
STOCK_PAIRS = ((STOCK_GETTERS[0], Subset.__getitems__), (STOCK_GETTERS[1], None))


def members(dataset: object) -> list[Any]:
    """The datasets directly inside a ``Subset`` or ``ConcatDataset``. Others have none."""
    if isinstance(dataset, Subset):
        return [dataset.dataset]
    return list(dataset.datasets) if isinstance(dataset, ConcatDataset) else []


def leaves(dataset: object) -> list[Any]:
    """The datasets that read the items. A wrapper that overrides ``__getitem__`` is one of them."""
    if getattr(type(dataset), "__getitem__", None) in STOCK_GETTERS and members(dataset):
        return [leaf for member in members(dataset) for leaf in leaves(member)]
    return [dataset]


def is_stock_wrapper(dataset: object) -> bool:
    """Whether it is a ``Subset`` or ``ConcatDataset`` that fetches items with torch's own code."""
    getters = (getattr(type(dataset), name, None) for name in ("__getitem__", "__getitems__"))
    return tuple(getters) in STOCK_PAIRS and "__getitems__" not in vars(dataset)


class Share(NamedTuple):
    """The part of a batch that one dataset gives."""

    dataset: Any
    indices: Sequence[int]  # In that dataset.
    rows: Sequence[int]  # In the batch.


def shares(dataset: Any, indices: Any, rows: Sequence[int] | None = None) -> list[Share]:
    """Follow a batch through torch's wrappers. It has no shares if an index is of no plain kind."""
    if isinstance(indices, np.ndarray | torch.Tensor):
        indices = indices.tolist()
    if not isinstance(indices, list | tuple | range):
        return []
    if (kinds := set(map(type, indices))) != {int}:
        if not kinds or not all(issubclass(kind, np.integer) for kind in kinds):
            return []
        indices = list(map(int, indices))
    rows = range(len(indices)) if rows is None else rows
    if not is_stock_wrapper(dataset):
        return [Share(dataset, indices, rows)]
    if min(indices) < 0 or max(indices) >= len(dataset):
        return []
    if isinstance(dataset, Subset):
        inner: Any = dataset.indices
        is_array = isinstance(inner, np.ndarray | torch.Tensor)
        chosen = inner[list(indices)] if is_array else [inner[index] for index in indices]
        return shares(dataset.dataset, chosen, rows)
    ends = dataset.cumulative_sizes
    groups: dict[int, tuple[list[int], list[int]]] = {}
    for index, row in zip(indices, rows, strict=True):
        part = bisect.bisect_right(ends, index)
        group = groups.get(part) or groups.setdefault(part, ([], []))
        group[0].append(index - (part and ends[part - 1]))
        group[1].append(row)
    found = [shares(dataset.datasets[part], *group) for part, group in groups.items()]
    return [share for each in found for share in each] if all(found) else []


def per_item(dataset: object, values_of: Callable[[Any], np.ndarray]) -> np.ndarray:
    """One value for each item, given a function that lists them for an unwrapped dataset."""
    parts = [per_item(member, values_of) for member in members(dataset)]
    values = np.concatenate(parts) if parts else values_of(dataset)
    return values[np.asarray(dataset.indices, np.int64)] if isinstance(dataset, Subset) else values


def batch_source(dataset: object) -> object:
    """The dataset that torch asks for a whole batch: a plain ``Subset`` passes the request on."""
    is_plain = type(dataset) is Subset and is_stock_wrapper(dataset)
    return batch_source(*members(dataset)) if is_plain else dataset


def reachable(dataset: object) -> list[Any]:
    """The dataset and every ``Dataset`` that it holds, through users' own wrappers too."""
    queue, seen = [dataset], {id(dataset)}
    # Thousands of datasets share a few classes.
    has_dict_only: Callable[[type], bool] = functools.cache(_has_dict_only)
    for holder in queue:
        state = object.__getattribute__(holder, "__dict__") if has_dict_only(type(holder)) else None
        for value in dict.values(attributes(holder) if state is None else state):
            cls = type(value)
            if cls is dict or cls is list or cls is tuple:
                held = value.values() if cls is dict else value
            elif issubclass(cls, Dataset):
                held = (value,)
            else:
                continue
            for member in held:
                # Stopping at the first non-dataset avoids scanning a list of a million paths.
                if not issubclass(type(member), Dataset):
                    break
                if id(member) not in seen:
                    seen.add(id(member))
                    queue.append(member)
    return queue


def _has_dict_only(cls: type) -> bool:
    return bool(cls.__dictoffset__) and not any(vars(c).get("__slots__") for c in cls.__mro__)
