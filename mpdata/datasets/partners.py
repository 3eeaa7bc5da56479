"""Find the file that goes with each of a dataset's files, such as its clean audio or its mask."""

import os
from collections.abc import Callable, Sequence

from mpdata.datasets.sources import resolve
from mpdata.datasets.tables import SourceColumns
from mpdata.errors import ArgumentError
from mpdata.storage.mounts import Storage
from mpdata.storage.paths import AnyPath, absolute, as_prefix

Partners = AnyPath | Callable[[str], AnyPath]


def find_partners(
    storage: Storage,
    argument: str,
    where: Partners,
    files: Sequence[str],
    suffixes: tuple[str, ...],
    problems: list[str],
) -> dict[str, str]:
    """Each file's partner. For a file that has none, a sentence is added to ``problems``.

    A function or a store's column gives the partner's path, which need not exist. In a folder, the
    partner has the file's stem. Of several, the one whose path ends most like the file's is taken.
    """
    files = list(dict.fromkeys(files))
    if callable(where):
        return {file: _call(argument, where, file) for file in files}
    if isinstance(where, str) and where.isidentifier():
        # A Parquet file's column of media gives each row's path.
        column = SourceColumns(storage, files, ()).from_stores([where]).get(where)
        if column and all(isinstance(path, str) and absolute(path) == path for path in column):
            return dict(zip(files, column, strict=True))
    is_path = isinstance(where, str | os.PathLike)
    folder = resolve(storage, os.path.expanduser(where)) if is_path else None
    if folder is None or folder.kind != "folder":
        raise ArgumentError(f"{argument} must be a folder or a function, not {where!r}.")
    start, own = len(as_prefix(folder.path)), set(files)
    # By each ending of a path, such as "a" and "speaker/a", since all folders may use one name.
    by_ending: dict[tuple[str, ...], list[str]] = {}
    for path in folder.select(suffixes):
        for ending in _endings(path[start:]) if path not in own else ():
            by_ending.setdefault(ending, []).append(path)
    found: dict[str, str] = {}
    owners: dict[str, str] = {}
    for file in files:
        fitting = next(filter(None, map(by_ending.get, _endings(file))), [])
        if len(fitting) > 1:
            fitting = [path for path in fitting if _suffix(path) == _suffix(file)] or fitting
        if len(fitting) != 1:
            which = (
                f"could be {' or '.join(fitting[:3])}" if fitting else f"is not in {folder.path}"
            )
            problems.append(f"the file of {argument} for {file} {which}")
        elif owners.setdefault(fitting[0], file) != file:
            problems.append(
                f"{fitting[0]} would serve both {owners[fitting[0]]} and {file}; if that is "
                f"right, pass a function as {argument}"
            )
        else:
            found[file] = fitting[0]
    return found


def _call(argument: str, function: Callable[[str], AnyPath], file: str) -> str:
    path = function(file)
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"{argument} gave {type(path).__name__} for {file}, not a path.")
    if absolute(path) == file:
        raise ArgumentError(f"{argument} gave {file} for that same file, not its partner's path.")
    return absolute(path)


def _endings(path: str) -> list[tuple[str, ...]]:
    """The last parts of a path without its suffix, longest first."""
    parts = tuple(os.path.splitext(path)[0].replace(os.sep, "/").split("/"))
    return [parts[at:] for at in range(len(parts))]


def _suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower()
