"""From a folder, a glob or paths to a list of files."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from mpdata.errors import ArgumentError, ReadError, RecordError, unreadable


def natural_order(text: str) -> list[Any]:
    """A sort key that puts ``arr_2`` before ``arr_10``, and is the same on every system."""
    pieces = re.split(r"([0-9]+)", text.replace(os.sep, "\0"))
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)]


def find_files(source: Any, *kinds: tuple[str, ...], argument: str = "source") -> list[str]:
    """The absolute paths of a source. Those given one by one keep their order.

    A folder or glob gives its files of the first kind, a tuple of suffixes, that it has any of.
    """
    return [path for name in names_in(source, argument) for path in _expand(name, kinds)]


def as_paths(source: Any, argument: str) -> list[str]:
    """One path or several, as text."""
    single = isinstance(source, str | bytes | os.PathLike)
    try:
        return [os.fsdecode(name) for name in ([source] if single else source)]
    except TypeError as error:
        raise ArgumentError(f"{argument} must be a path or an iterable of paths: {error}") from None


def names_in(source: Any, argument: str = "source") -> list[str]:
    """The folders, globs and files of a source: at least one, with ``~`` expanded."""
    names = as_paths(source, argument)
    if not names or "" in names:
        raise ArgumentError(f"{argument} is empty. Pass a folder, a glob, a file or several paths.")
    return [os.path.expanduser(name) for name in names]


def _expand(name: str, kinds: Iterable[tuple[str, ...]]) -> list[str]:
    path = os.path.abspath(name)
    if os.path.isdir(path):
        files = list(walk(path))
    elif os.path.lexists(path) or not re.search(r"[*?[]", name):
        return [path]
    else:
        matches = {os.path.abspath(match) for match in glob.glob(name, recursive=True)}
        files = [match for match in matches if not os.path.isdir(match)]
    for suffixes in kinds:
        if found := [file for file in files if file.lower().endswith(suffixes)]:
            return sorted(found, key=lambda file: (natural_order(file), file))
    known = ", ".join(suffix for suffixes in kinds for suffix in suffixes)
    raise RecordError(f"No files were found for {path}\nThe known suffixes are {known}.")


def is_hidden(name: str) -> bool:
    """Whether any part of a ``/``-separated name is one that people do not see as their data."""
    return re.search(r"(^|/)(\.(?!\.?/)|__MACOSX(/|$))", name) is not None


def _raise(error: ReadError) -> None:
    raise error


def walk(
    folder: str,
    on_error: Callable[[ReadError], object] = _raise,
    on_hidden: Callable[[str], object] = lambda path: None,
    above: tuple[str, ...] = (),
) -> Iterator[str]:
    """The files that are not hidden. Links are followed, unless they lead back up."""
    real = os.path.realpath(folder)
    if real in above:
        return
    try:
        entries = list(os.scandir(folder))
    except OSError as error:
        on_error(unreadable(folder, error))
        return
    for entry in entries:
        if is_hidden(entry.name):
            on_hidden(entry.path)
        # is_dir() needs no system call, but raises for a link to itself.
        elif os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
            yield from walk(entry.path, on_error, on_hidden, (*above, real))
        else:
            yield entry.path
