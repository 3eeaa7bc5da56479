"""Find the open files whose position a loader's threads would share."""

import contextlib
import io
import mmap
import types
from collections.abc import Iterator
from typing import Any

from mpdata.process.kinds import kind_of
from mpdata.process.shared import Segment
from mpdata.process.walk import is_users, walk

BUDGET = 2000  # The objects to search for shared handles, under the dataset and under collate_fn.
HANDLE_FIX = "Open it with mpdata.lazy(opener, path), so that each thread has its own."


def shared_handles(dataset: object, collate_fn: object) -> Iterator[tuple[str, str]]:
    """The path of each handle whose position threads would share, and a sentence about it."""
    held = [*walk(dataset, budget=BUDGET), *walk(collate_fn, "loader.collate_fn", budget=BUDGET)]
    functions = (v for _, v in held if type(v) is types.FunctionType and is_users(v))
    names_used = {name for function in functions for name in function.__code__.co_names}
    own_maps = {id(value.map) for _, value in held if type(value) is Segment}
    for path, value in held:
        if (
            "._mpdata_" not in path
            and id(value) not in own_maps
            and _has_position(value, names_used)
        ):
            name = type(value).__name__
            yield path, f"{path} is an open {name}, which threads cannot safely read at once"


def _has_position(value: Any, names_used: set[str]) -> bool:
    kind = kind_of(value)
    with contextlib.suppress(Exception):  # Each library has its own error for a closed handle.
        if issubclass(type(value), mmap.mmap):  # Slicing it is safe, but it has a position too.
            return "seek" in names_used and not value.closed
        if kind is None:
            cls = type(value)  # Text in memory is most likely a log.
            is_file = issubclass(cls, io.IOBase) and not issubclass(cls, io.TextIOBase)
            return is_file and not value.closed and value.readable() and value.seekable()
        if kind.seeks and not kind.is_safe_to_share(value, names_used):
            parts = [part for _, part in walk(value, seen={id(type(value))})]
            return kind.file_name(value, parts) is not None
    return False
