"""Where the images of a list are: in a folder or in a zip file."""

import os
import zipfile
from collections.abc import Sequence

import numpy as np

from mpdata.datasets.base import AnyPath
from mpdata.datasets.indexing import progress
from mpdata.errors import ArgumentError, ReadError, unreadable
from mpdata.formats.images.reader import find_member
from mpdata.formats.signals import check_unchanged, stamp_of

# In place of a stamp, which is never negative.
MISSING, EMPTY, UNCHECKED = -1, -2, -3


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

    def stamps(self, paths: Sequence[str]) -> np.ndarray:
        """For each absolute path, the stamp of its file or its zip, or ``MISSING``."""
        shown = progress(paths, "Checking images")
        if not self.is_zip:
            return np.fromiter(map(_stamp, shown), np.int64)
        whole = _stamp(self.path)
        with self.open_zip() as archive:

            def stamp(path: str) -> int:
                name = self.member(path)
                if name is None:
                    return _stamp(path)
                return MISSING if find_member(archive, name) is None else whole

            return np.fromiter(map(stamp, shown), np.int64)


def check_if_stamped(path: str, stamp: int) -> None:
    """``check_unchanged`` for a stamp that may be ``UNCHECKED``, and a file that may be gone."""
    if stamp == UNCHECKED:
        return
    try:
        check_unchanged(path, stamp)
    except ReadError:
        raise
    except OSError:
        raise unreadable(path, "it was removed after the dataset was made. Make it anew.") from None


def _stamp(path: str) -> int:
    try:
        return stamp_of(path)
    except ReadError:  # an empty file is refused when it is read, where on_error applies
        return EMPTY if os.path.isfile(path) else MISSING
    except (OSError, ValueError):
        return MISSING


def _normal(path: str) -> str:
    if ".." in path:
        # After a link, ".." leads to the target's parent, which normpath cannot know.
        parts = path.replace("/", os.sep).rpartition(f"{os.sep}..{os.sep}")
        if parts[1] and "\0" not in path:
            path = os.path.realpath(parts[0] + parts[1]) + os.sep + parts[2]
    return os.path.normpath(path)
