"""Which store holds a path."""

import contextlib
import functools
import glob
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from mpdata.errors import ArgumentError, ReadError, unreadable
from mpdata.process.locks import process_lock
from mpdata.storage.local import LOCAL
from mpdata.storage.paths import AnyPath, absolute, as_prefix, is_url
from mpdata.storage.store import STORES, Store

REMOTE_THREADS = 16


class Storage:
    """The stores of one dataset. They are pickled with it, so its workers get them too.

    Args:
        stores: Those that are known already. Others are made when a path needs them.
        options: The ``storage_options``, for the stores of URLs.
        cache: A folder in which to keep the directories of archives.
    """

    def __init__(
        self,
        stores: Iterable[Store] = (),
        options: Mapping[str, object] | None = None,
        cache: AnyPath | None = None,
    ) -> None:
        if not isinstance(options, Mapping | None):  # Its value may be a secret.
            raise ArgumentError(f"storage_options must be a dict, not {type(options).__name__}.")
        self.options, self.cache = dict(options or {}), cache
        self._boundary = _boundary(*(suffix for kind in STORES for suffix in kind.suffixes))
        self._archives: dict[str, Store] = {}  # By prefix, for those that a suffix gives away.
        self._others: list[Store] = []  # The few that are found by trying each prefix.
        self._folders: set[str] = set()  # Real folders with a name like an archive's.
        self._damaged: dict[str, tuple[int, str]] = {}  # An archive's stamp, and its fault.
        for store in stores:
            self._add(store)

    def __getstate__(self) -> dict[str, Any]:
        return {"stores": self.stores, "options": self.options, "cache": self.cache}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Storage.__init__(self, **state)

    @property
    def cache(self) -> AnyPath | None:
        """The local folder in which indexes are kept, if there is one."""
        return self._cache

    @cache.setter
    def cache(self, folder: AnyPath | None) -> None:
        if not isinstance(folder, str | os.PathLike | None):
            raise ArgumentError(f"cache must be a folder, not {folder!r}.")
        if folder is not None and is_url(name := os.fsdecode(folder)):
            raise ArgumentError(f"cache must be a folder on a local disk, not {absolute(name)}.")
        self._cache = folder

    @property
    def stores(self) -> list[Store]:
        """A new list of all stores that have been made."""
        return [*self._others, *self._archives.values()]

    def of(self, path: str) -> Store:
        """The store that holds a path. That of a URL or an archive is made on first use.

        Raises:
            ReadError: The path runs through an archive that cannot be read.
        """
        found: Store = LOCAL
        for store in self._others:
            if path.startswith(store.prefix):
                found = store
                break
        if (end := self._archive_end(path)) > len(found.prefix):
            return self._archives.get(path[:end]) or self._enter(path[:end])
        if found is LOCAL and is_url(path):
            for store in filter(None, (kind.for_url(path, self.options) for kind in STORES)):
                return self._add(store)
        return found

    def are_local(self, paths: Sequence[str]) -> bool:
        """Whether the local store surely holds all of them. It is far quicker than ``of``."""
        text = "\0".join(paths)
        if self._boundary.search(text) or any(store.prefix in text for store in self._others):
            return False
        return ":" not in text or not any(map(is_url, paths))

    def inside(self, folder: str) -> Store:
        """The store that holds the files in a folder or an archive."""
        return self.of(as_prefix(folder))

    def is_archive(self, path: str) -> bool:
        """Whether a file's name ends as an archive's does."""
        return self._archive_end(path + os.sep) > len(path)

    def mount(self, archive: str) -> Store:
        """Make a file's members readable as if it were a folder, whatever the file's name."""
        outer, name = self.of(archive), archive.lower()
        # A tar whose last member is a zip looks like a zip too, so the suffix's kind goes first.
        kinds = sorted(STORES, key=lambda kind: not name.endswith(kind.suffixes))
        stamp = None
        try:
            stamp = outer.stamp(archive)
            if self._damaged.get(archive, (None,))[0] == stamp:  # Each of its rows will ask.
                raise ValueError(self._damaged[archive][1])
            for store in filter(None, (kind.for_archive(outer, archive) for kind in kinds)):
                store.prepare(self.cache)
                return self._add(store)
            raise ValueError("it is damaged, or is not a zip file or other archive")
        except Exception as error:
            if stamp is not None and not isinstance(error, OSError):
                self._damaged[archive] = stamp, str(error)
            raise unreadable(archive, error) from error

    def mount_all(self, paths: Iterable[str]) -> None:
        """Mount the remote archives that these paths run through, many at once.

        One that cannot be read raises its error when it is used.
        """

        def try_to_mount(prefix: str) -> None:
            with contextlib.suppress(ReadError):
                self.of(prefix)

        prefixes = dict.fromkeys(path[: self._archive_end(path)] for path in filter(is_url, paths))
        if len(new := [each for each in prefixes if each and each not in self._archives]) > 1:
            try_to_mount(new[0][:-1])  # The threads share the URL's store.
            with ThreadPoolExecutor(REMOTE_THREADS) as pool:
                list(pool.map(try_to_mount, new))

    def glob(self, pattern: str) -> list[str]:
        """The files that match. Wildcards may come before an archive's name, in it, or after it."""
        whole = absolute(pattern, glob.escape(os.getcwd()))
        if not (end := self._archive_end(whole)):
            return [*self.of(whole).glob(pattern)]
        head, tail = whole[: end - 1], whole[end:]
        is_plain = glob.escape(head) == head
        archives = [*filter(self.is_file, [head])] if is_plain else self.glob(head)
        self.mount_all(prefixes := [*map(as_prefix, archives)])
        found = [file for each in prefixes for file in self.of(each).glob(glob.escape(each) + tail)]
        if not (is_plain and archives):  # Real folders may match too.
            found += self.of(head).glob(whole)
        return found

    def is_file(self, path: str) -> bool:
        return self.of(path).is_file(path)

    def is_folder(self, path: str) -> bool:
        """Whether the path is that of a folder, an archive, or a folder in an archive."""
        return self.inside(path).is_folder(path)

    def exists(self, path: str) -> bool:
        return self.of(path).exists(path) or self.is_folder(path)

    def _archive_end(self, path: str) -> int:
        """Where the names inside the last archive of a path begin, or 0 if it has none."""
        end = 0
        while match := self._boundary.search(path, end):
            end = match.end()
        return end

    def _enter(self, prefix: str) -> Store:
        """The store for the files under a name that ends as an archive's does."""
        path = prefix[:-1]
        outer = self.of(path)
        if prefix in self._folders or re.fullmatch("https?://[^/]*", path):  # It may be a host.
            return outer
        with process_lock(f"mount {hash(prefix) % 1024}"):  # Threads must not each index it.
            if prefix in self._archives:
                return self._archives[prefix]
            if outer.is_file(path):
                return self.mount(path)
        if glob.escape(path) == path and outer.is_folder(path):
            self._folders.add(prefix)
        return outer

    def _add(self, store: Store) -> Store:
        if store.prefix and self._archive_end(store.prefix) == len(store.prefix):
            self._archives[store.prefix] = store
        else:  # A longer prefix comes first, since it may lie inside a shorter one.
            self._others = sorted([store, *self._others], key=lambda one: -len(one.prefix))
        return store


@functools.cache
def _boundary(*suffixes: str) -> re.Pattern[str]:
    """Matches an archive's suffix and the separator after it."""
    endings = "|".join(re.escape(suffix[1:]) for suffix in suffixes)
    return re.compile(rf"\.(?i:{endings})[/{re.escape(os.sep)}]")
