"""Index one file: from the cache if it is unchanged, and otherwise by reading it."""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mpdata.datasets.copies import fingerprint, fingerprint_of
from mpdata.datasets.header_table import UNMARKED, HeaderTable, Indexed, Row
from mpdata.errors import ArgumentError, MpdataError, ReadError, warn, without_secrets
from mpdata.storage.network import Unreachable
from mpdata.storage.paths import AnyPath
from mpdata.storage.store import Excerpt, Store
from mpdata.storage.streams import visit

# A cache file is a saved ``HeaderTable``. The file's name holds this number: raise it when any
# probe's rows change, and older caches are left alone and built anew. Format 1 is still read.
CACHE_FORMAT = 2


@dataclass
class Probe:
    """How to find the rows of one kind of file.

    Args:
        label: What the files are. It names the cache, so it must tell probes apart.
        read: Gives equally long tuples of JSON values. A tuple inside one may come back as a list.
        as_row: Makes such a tuple from the values that release 0.1 cached.
        recall: Gives what ``read`` would, from an excerpt of the file, or None if it cannot tell.
        reads_all: Whether the rows depend on all of a file, and not only on its header.
        may_be_wrong: Whether a row that release 0.1 cached must be found anew, if it can be.
    """

    label: str
    read: Callable[[Store, str], Sequence[Row]]
    as_row: Callable[..., Row]
    recall: Callable[[str, Excerpt], Sequence[Row] | None] = lambda path, excerpt: None
    reads_all: bool = False
    may_be_wrong: Callable[[Store, Row], bool] = lambda store, row: False

    def index(self, store: Store, path: str, name: str) -> Indexed:
        if store.is_remote or self.reads_all:  # An excerpt would cost requests, or be too little.
            return name, store.stamp(path), fingerprint(store, path, True), self.read(store, path)
        excerpt = store.excerpt(path)
        rows = self.recall(path, excerpt) or self.read(store, path)
        return name, excerpt[0], fingerprint_of(path, excerpt), rows


class IndexCache:
    """The headers that one probe found before, and those that it finds now.

    Without a ``folder`` it knows nothing and keeps nothing.
    """

    def __init__(self, folder: AnyPath | None, probe: Probe, paths: Sequence[str]) -> None:
        self._probe, self._file, self.known = probe, "", HeaderTable.of()
        self._fresh: dict[str, Indexed] = {}
        if folder is not None:
            self._file, released = _cache_files(folder, probe.label, paths)
            with contextlib.suppress(MpdataError, ValueError):  # A damaged one is built anew.
                if os.path.exists(self._file):
                    self.known = HeaderTable.load(self._file)
                else:
                    self.known = HeaderTable.load_format_1(released, probe.as_row)

    def index(self, store: Store, path: str) -> Indexed:
        """One file's rows, which are read only if they must be."""
        if not self._file:
            return self._probe.index(store, path, path)
        # A signature is left out, and may be renewed. The stamp tells apart the files whose
        # URLs differ only in their queries.
        plain = without_secrets(path)
        name = path if plain == path else f"{plain} {store.stamp(path)}"
        if old := self.known.get(name):
            _, stamp, mark, rows = old
            if _has_stamp(store, path, stamp):
                if mark == UNMARKED and self._probe.may_be_wrong(store, rows[0]):
                    with contextlib.suppress(ReadError):
                        return self._read(store, path, name, plain)
                return _renamed(old, plain, path)
        return self._read(store, path, name, plain)

    def _read(self, store: Store, path: str, name: str, plain: str) -> Indexed:
        found = self._probe.index(store, path, name)
        if visit.failure is None:
            self._fresh[name] = _renamed(found, path, plain)
        return found

    def save(self, table: HeaderTable) -> None:
        """Keep what is new, with the files of ``table`` first and in their order.

        Ranks that build at once each write a whole file, and the last one stays.
        """
        if not self._fresh:
            return
        both = self.known + HeaderTable.of(list(self._fresh.values()))
        places = both.find([*dict.fromkeys([*table.names.tolist(), *both.names.tolist()])])
        try:
            os.makedirs(os.path.dirname(self._file), exist_ok=True)
            both.take(places[places >= 0]).save(self._file)
        except OSError as error:
            warn(f"The index cache {self._file} was not saved: {error}", stacklevel=2)


def _renamed(file: Indexed, old: str, new: str) -> Indexed:
    if old == new:
        return file
    rows = json.dumps(file[3]).replace(json.dumps(old), json.dumps(new))
    return (*file[:3], list(map(tuple, json.loads(rows))))


def _has_stamp(store: Store, path: str, stamp: int) -> bool:
    try:
        store.check(path, stamp)
    except Unreachable:
        raise
    except ReadError:
        return False
    return True


def _cache_files(cache: object, label: str, paths: Sequence[str]) -> list[str]:
    """Where the cache is, and where release 0.1 kept it."""
    if not isinstance(cache, str | os.PathLike) or os.path.isfile(cache):
        raise ArgumentError(f"cache must be a folder, not {cache!r}.")
    if ":/" in "".join(paths):
        paths = list(map(without_secrets, paths))
    shared = os.path.commonprefix([min(paths), max(paths)])  # noqa: RUF071 (drives may differ)
    folder = os.path.dirname(shared)
    digest = hashlib.sha256(json.dumps([label, folder]).encode()).hexdigest()[:16]
    names = (f"index-{number}-{digest}.records" for number in (CACHE_FORMAT, 1))
    return [os.path.join(os.path.expanduser(cache), name) for name in names]
