"""The folder or archive that the paths of an image list start from."""

import os
from collections.abc import Sequence

import numpy as np

from mpdata.datasets.indexing import map_files
from mpdata.errors import ArgumentError, ReadError, unreadable
from mpdata.storage import paths
from mpdata.storage.mounts import Storage
from mpdata.storage.network import Refused, Unreachable

# These stand in place of a stamp, which is never negative.
MISSING, EMPTY, UNCHECKED = -1, -2, -3
MUST_BE = "root must be a folder or a zip or tar file"


class ImageRoot:
    """Without a ``root`` it is the working directory. An archive is mounted in ``storage``."""

    def __init__(self, root: paths.AnyPath | None, storage: Storage | None = None) -> None:
        if root is not None and not isinstance(root, str | os.PathLike):
            raise ArgumentError(f"root must be the path of a folder or archive, not {root!r}.")
        self.is_given, self.storage = root is not None, storage or Storage()
        self.path = paths.physical(os.path.expanduser(root or ""), paths.as_prefix(os.getcwd()))
        self.prefix = paths.as_prefix(self.path)
        if not self.storage.is_folder(self.path):
            if not self.storage.is_file(self.path):
                raise unreadable(self.path, f"{MUST_BE}, and there is none")
            try:
                self.storage.mount(self.path)  # A zip is known by its content too.
            except ReadError as error:
                raise unreadable(self.path, f"{MUST_BE} ({error.reason})") from error
        # Whether it is an archive, or a folder in one.
        self.is_archive = bool(self.storage.inside(self.path).suffixes)

    def locate(self, name: str) -> str:
        """The absolute form of a row's path."""
        if self.is_archive and not os.path.isabs(name):  # A name on disk may hold a backslash.
            name = name.replace("\\", "/")
        return paths.physical(name, self.prefix)

    def stamps(self, files: Sequence[str]) -> np.ndarray:
        """For each absolute path, its stamp, ``MISSING`` or ``EMPTY``."""
        self.storage.mount_all(files)
        return np.fromiter(map_files(self.storage, self._stamp, files, "Checking images"), np.int64)

    def _stamp(self, path: str) -> int:
        try:
            return self.storage.of(path).stamp(path)
        except (Refused, Unreachable):  # These do not show that it is missing.
            raise
        except ReadError:  # An empty file is refused when it is read, where on_error applies.
            return EMPTY if self.storage.is_file(path) else MISSING
        except (OSError, ValueError):
            return MISSING
