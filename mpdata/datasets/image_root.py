"""Where the images of a list are: in a folder or in a zip file."""

import os
import zipfile
from collections import Counter
from collections.abc import Sequence

from mpdata.datasets.base import AnyPath
from mpdata.errors import ArgumentError, unreadable
from mpdata.formats.images import find_member

# From this many files in one folder, listing it is quicker than asking for each.
WORTH_LISTING = 256


class ImageRoot:
    """A folder or a zip. A file in a zip has the path ``/data/set.zip/folder/1.jpg``."""

    def __init__(self, root: AnyPath | None) -> None:
        if root is not None and not isinstance(root, str | os.PathLike):
            raise ArgumentError(f"root must be the path of a folder or zip file, not {root!r}.")
        self.path = _normal(os.path.join(os.getcwd(), os.path.expanduser(root or "")))
        self.is_zip = os.path.isfile(self.path)
        if not self.is_zip and not os.path.isdir(self.path):
            raise unreadable(self.path, "root must be a folder or a zip file, and there is none")
        self._prefix = os.path.join(self.path, "")

    def locate(self, path: str) -> str:
        """The absolute form of a row's path."""
        if self.is_zip and not os.path.isabs(path):
            path = path.replace("\\", "/")
        if os.sep == "/" and not path.startswith("/"):
            return _normal(self._prefix + path)  # os.path.join would double the time per row
        return _normal(os.path.join(self.path, path))

    def member(self, path: str) -> str | None:
        """The name in the zip for an absolute path, or None for a file on disk."""
        if self.is_zip and path.startswith(self._prefix):
            return path[len(self._prefix) :].replace(os.sep, "/")
        return None

    def open_zip(self) -> zipfile.ZipFile:
        try:
            return zipfile.ZipFile(self.path)
        except Exception as error:
            raise unreadable(self.path, f"root must be a folder or a zip file ({error})") from error

    def missing(self, paths: Sequence[str]) -> list[int]:
        """The positions of the absolute paths that are not files."""
        if self.is_zip:
            with self.open_zip() as archive:
                return [row for row, path in enumerate(paths) if not self._has(archive, path)]
        listed: set[str] = set()
        for folder, count in Counter(path.rpartition(os.sep)[0] for path in paths).items():
            if count >= WORTH_LISTING:
                listed.update(_files_in(folder + os.sep))
        # A listing is only a shortcut: the file system may ignore letter case, or forbid listing.
        return [i for i, path in enumerate(paths) if not (path in listed or os.path.isfile(path))]

    def _has(self, archive: zipfile.ZipFile, path: str) -> bool:
        name = self.member(path)
        return os.path.isfile(path) if name is None else find_member(archive, name) is not None


def _normal(path: str) -> str:
    if ".." in path:
        # After a link, ".." leads to the target's parent, which normpath cannot know.
        parts = path.replace("/", os.sep).rpartition(f"{os.sep}..{os.sep}")
        if parts[1] and "\0" not in path:
            path = os.path.realpath(parts[0] + parts[1]) + os.sep + parts[2]
    return os.path.normpath(path)


def _files_in(folder: str) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            return [entry.path for entry in entries if entry.is_file()]
    except (OSError, ValueError):
        return []
