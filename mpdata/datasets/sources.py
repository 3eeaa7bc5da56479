"""The first step from a source to items: resolve its names to files."""

import glob
import os
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Literal, NamedTuple

import numpy as np

from mpdata.datasets.indexing import local_stamps, progress
from mpdata.errors import ArgumentError, ReadError, RecordError
from mpdata.formats.lists.list_file import ListFile
from mpdata.storage import paths
from mpdata.storage.local import NO_STAMP
from mpdata.storage.mounts import Storage
from mpdata.storage.paths import AnyPath

Paths = AnyPath | Iterable[AnyPath]


class Named(NamedTuple):
    """One name in a source."""

    name: str
    stated: ListFile | None  # If it was given as one, it is a list whatever its suffix.


@dataclass
class Resolved:
    """What one name in a source stands for. A ``"file"`` need not exist."""

    kind: Literal["file", "folder", "glob"]
    path: str
    files: list[str] = field(default_factory=list)
    hidden: int = 0  # The hidden files and folders that were left out.
    errors: list[ReadError] = field(default_factory=list)  # Of folders and archives.
    storage: Storage | None = None  # Without it, archives among the files stay closed.

    def add_folder(self, storage: Storage, folder: str, label: str = "") -> None:
        """Take in the files of a folder or an archive."""
        start, files = len(paths.as_prefix(folder)), storage.inside(folder).list(folder)
        listed = list(progress(files, label) if label else files)
        names = [file for file in listed if isinstance(file, str)]
        if len(names) < len(listed):
            self.errors += [error for error in listed if isinstance(error, ReadError)]
        shown = paths.without_hidden(names, start)
        self.files += shown
        self.hidden += len(names) - len(shown)

    def open_archives(self) -> None:
        """Put the members of the archives among the files in their place, one level deep."""
        if (storage := self.storage) is not None:
            archives = sorted(filter(storage.is_archive, self.files), key=paths.natural_order)
            storage.mount_all(map(paths.as_prefix, archives))
            self.files = [file for file in self.files if not storage.is_archive(file)]
            for archive in archives:
                try:
                    self.add_folder(storage, archive)
                except ReadError as error:
                    self.errors.append(error)

    def having(self, suffixes: tuple[str, ...]) -> list[str]:
        """The files that end in one of the suffixes, in natural order."""
        return paths.naturally_sorted(compress(self.files, paths.have_suffix(self.files, suffixes)))

    def select(self, *groups: tuple[str, ...]) -> list[str]:
        """The files with a suffix of the first group that has any, or the one file named.

        If no file has any of the suffixes, the archives among the files stand for their members.
        """
        suffixes = tuple(suffix for group in groups for suffix in group)
        if self.kind != "file" and not any(file.lower().endswith(suffixes) for file in self.files):
            self.open_archives()
        if self.errors:
            raise self.errors[0]
        found = (
            self.files if self.kind == "file" else next(filter(None, map(self.having, groups)), [])
        )
        if not found:
            known = ", ".join(suffixes)
            raise RecordError(
                f"No files were found for {self.path}\nThe known suffixes are {known}."
            )
        return found


def resolve(storage: Storage, name: str, root: str = "", label: str = "") -> Resolved:
    """Find the files of a folder, an archive, a glob or a single path.

    With a ``label``, a folder that takes long to list shows a progress bar.
    """
    path = paths.absolute(name, root)
    if storage.is_folder(path):
        found = Resolved("folder", path, storage=storage)
        found.add_folder(storage, path, label)
        return found
    if glob.escape(name) == name or "\0" in name or storage.exists(path):
        return Resolved("file", path, [path])
    matches = storage.glob(paths.join(glob.escape(root), name))
    found = Resolved("glob", path, matches, storage=storage)
    if all(map(storage.is_archive, matches)):  # It is a glob of shards.
        found.open_archives()
    return found


def as_sources(source: object, argument: str) -> list[Named]:
    """One path or several, as text, each with the ``ListFile`` that it was given as."""
    single = isinstance(source, str | bytes | os.PathLike)
    try:
        return [
            Named(os.fsdecode(one), one if isinstance(one, ListFile) else None)
            for one in ([source] if single else source)  # type: ignore[attr-defined]
        ]
    except TypeError as error:
        raise ArgumentError(f"{argument} must be a path or an iterable of paths: {error}") from None


def as_paths(source: object, argument: str) -> list[str]:
    """One path or several, as text."""
    return [name for name, _ in as_sources(source, argument)]


def sources_in(source: object, argument: str = "source") -> list[Named]:
    """The folders, globs and files of a source: at least one, with ``~`` expanded."""
    named = as_sources(source, argument)
    if not named or not all(name for name, _ in named):
        raise ArgumentError(f"{argument} is empty. Pass a folder, a glob, a file or several paths.")
    return [Named(os.path.expanduser(name), stated) for name, stated in named]


def require_path(root: object) -> None:
    """Refuse a ``root`` of ``from_folder`` that is no path at all."""
    if not isinstance(root, str | os.PathLike):
        raise ArgumentError(f"root must be the path of a folder, not {root!r}.")


def root_folder(storage: Storage, root: object) -> str:
    """``root`` as an absolute path, or "" if there is none."""
    if isinstance(root, str | os.PathLike) and os.fspath(root):
        if storage.is_folder(folder := paths.absolute(os.path.expanduser(root))):
            return folder
    elif root is None:
        return ""
    raise ArgumentError(f"root must be a folder, not {root!r}.")


def stated_lists(found: Resolved) -> list[str]:
    """The files that a ``ListFile`` names: one, or the matches of a glob."""
    if found.kind == "folder" or not found.files:
        what = "is a folder" if found.kind == "folder" else "matches no file"
        raise ArgumentError(f"ListFile needs the path of a list, but {found.path} {what}.")
    return sorted(found.files, key=paths.natural_order)


def local_files(storage: Storage, names: list[str], folder: str) -> tuple[list[str], np.ndarray]:
    """The absolute path and the stamp of each name that, as it is written, is a local file.

    The other names get ``NO_STAMP``, and are left to ``resolve`` or ``locate``, which are slower.
    """
    if paths.is_url(folder) or (":" in "".join(names) and any(map(paths.is_url, names))):
        return names, np.full(len(names), NO_STAMP)
    files = paths.all_absolute(names, folder)
    return files, local_stamps(storage, files, "Finding files")


def locate(storage: Storage, name: str, folders: Sequence[str]) -> str:
    """The absolute path of a listed file: in the first folder that has it, else in the first."""
    if paths.is_url(name):
        return paths.absolute(name)
    spellings = dict.fromkeys([name.replace("\\", "/"), name])
    if not name.isascii():  # macOS may write an accent apart from its letter.
        forms = (unicodedata.normalize(form, s) for s in spellings for form in ("NFC", "NFD"))
        spellings = dict.fromkeys([*spellings, *forms])
    tried = [paths.absolute(os.path.expanduser(s), folder) for folder in folders for s in spellings]
    return next(filter(storage.is_file, tried), tried[0])
