"""Read the headers of many files, with a progress bar and an optional cache."""

import contextlib
import contextvars
import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from mpdata.datasets.copies import fingerprint, fingerprint_of
from mpdata.datasets.header_table import UNMARKED, HeaderTable, Indexed, Row
from mpdata.errors import (
    ArgumentError,
    MpdataError,
    Problem,
    ReadError,
    RecordError,
    listing,
    unreadable,
    warn,
    without_secrets,
)
from mpdata.process.locks import process_lock
from mpdata.storage.blocks import STORE_BLOCKS
from mpdata.storage.local import LOCAL, NO_STAMP
from mpdata.storage.mounts import Storage
from mpdata.storage.network import OUTAGE, Unreachable, map_at_once
from mpdata.storage.paths import AnyPath
from mpdata.storage.store import Excerpt, Store
from mpdata.storage.streams import reading_header, visit

T = TypeVar("T")
R = TypeVar("R", bound=Row)

# A cache file is a saved ``HeaderTable``. The file's name holds this number: raise it when any
# probe's rows change, and older caches are left alone and built anew. Format 1 is still read.
CACHE_FORMAT = 2
QUIET_SECONDS = 2
STAMPED_AT_ONCE = 1000
shows_progress = contextvars.ContextVar("shows_progress", default=True)


def progress(items: Iterable[T], label: str, unit_scale: int = 0) -> Iterable[T]:
    """The items, with a bar on standard error once they have taken a while.

    Args:
        unit_scale: How many files an item stands for, if it is more than one.
    """
    if not shows_progress.get():
        return items
    from tqdm import tqdm

    class Bar(tqdm):
        monitor_interval = 0  # its thread would outlive the bar, and be there at every fork
        # tqdm's own is a multiprocessing lock, and making one fixes the start method.
        _lock = process_lock("progress")

    return Bar(
        items, desc=label, unit="file", delay=QUIET_SECONDS, leave=False, unit_scale=unit_scale
    )


def map_files(
    storage: Storage, work: Callable[[str], T], paths: Sequence[str], label: str
) -> Iterator[T]:
    """``map`` with a progress bar. If any file is remote, many are worked on at once."""
    if not any(storage.of(path).is_remote for path in paths if "://" in path):
        return map(work, progress(paths, label))
    return map_at_once(work, progress(paths, label))


def local_stamps(storage: Storage, paths: Sequence[str], label: str) -> np.ndarray:
    """Each file's stamp, or ``NO_STAMP``. All get that unless all are on the local disk."""
    stamps = np.full(len(paths), NO_STAMP)
    if storage.are_local(paths):
        for at in progress(range(0, len(paths), STAMPED_AT_ONCE), label, STAMPED_AT_ONCE):
            stamps[at : at + STAMPED_AT_ONCE] = LOCAL.stamps(paths[at : at + STAMPED_AT_ONCE])
    return stamps


def attempt(read: Callable[[str], T], path: str) -> T | ReadError:
    """The result, or the error that names the file. Parsers raise many kinds on damaged input."""
    try:
        return read(path)
    except Exception as error:
        return unreadable(path, error)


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


@dataclass
class Indexer:
    """Reads a dataset's headers, and deals with the bad files. ``scan`` has a subclass.

    Args:
        cache: A folder in which to keep the headers of files that have not changed.
        skip_bad: Leave out bad files with a warning, instead of refusing them all in one error.
    """

    storage: Storage
    cache: AnyPath | None = None
    skip_bad: bool = False
    fingerprints: list[int] = field(default_factory=list)  # Of the files that were read.

    def map(self, work: Callable[[str], T], paths: Sequence[str], label: str) -> Iterable[T]:
        """A server that is down is an error, since it would make each file seem bad in turn."""
        failures = 0
        for result in map_files(self.storage, work, paths, label):
            failures = failures + 1 if isinstance(result, Unreachable) else 0
            if isinstance(result, Unreachable) and (not self.skip_bad or failures >= OUTAGE):
                raise result
            yield result

    def leave_out(self, sentence: str, problem: Problem) -> None:
        warn(f"{sentence}\nIt is left out.", stacklevel=4)

    def read_headers(
        self,
        paths: Sequence[str],
        read: Callable[[Store, str], list[R]],
        row_type: Callable[..., R],
        label: str,
    ) -> list[list[R] | ReadError]:
        """For each path, the rows that ``read`` finds in it, or why it cannot be read.

        ``row_type`` makes a row from its values. ``Probe`` explains the other arguments.
        """
        table, errors = self.read_table(paths, Probe(label, read, row_type))
        return [
            errors.get(path) or [row_type(*row) for row in rows]
            for path, rows in zip(paths, table.rows, strict=True)
        ]

    def read_table(
        self, paths: Sequence[str], probe: Probe, stamps: np.ndarray | None = None
    ) -> tuple[HeaderTable, dict[str, ReadError]]:
        """A table of these files, in order, and the errors of those that have no rows in it.

        Args:
            stamps: The files' ``local_stamps``, if they were taken in finding the files.
        """
        label, errors = f"Indexing {probe.label}", dict[str, ReadError]()
        cache = _Cache(self.cache if paths else None, probe, paths)
        places = np.full(len(paths), -1)  # In the cache's table, of the files that are unchanged.
        if len(cache.known.names):
            stamps = local_stamps(self.storage, paths, label) if stamps is None else stamps
            places = cache.known.find_unchanged(paths, stamps)
        pending = np.flatnonzero(places < 0)

        def read(path: str) -> Indexed | ReadError:
            try:
                if not (store := self.storage.of(path)).is_remote:
                    return cache.index(store, path)
                with reading_header():
                    return cache.index(store, path)
            except Exception as error:  # Parsers raise many kinds on damaged input.
                errors[path] = unreadable(path, error)
                return errors[path]

        with STORE_BLOCKS.in_order():
            results = self.map(read, [paths[at] for at in pending.tolist()], label)
            found = HeaderTable.of(
                ("", 0, 0, ()) if isinstance(r, ReadError) else r for r in results
            )
        places[pending] = len(cache.known.names) + np.arange(len(pending))
        table = (cache.known + found).take(places)
        cache.save(table)
        self.fingerprints += table.fingerprints[table.counts > 0].tolist()
        return table, errors

    def settle(self, bad: list[tuple[str, Problem]], good: int, noun: str, hint: str = "") -> None:
        """Refuse the bad files, or leave them out. Each comes with its sentence for a message."""
        if bad and not (self.skip_bad and good):
            headline = f"{len(bad):,} of {len(bad) + good:,} {noun} cannot be used."
            fix = "Mend or remove them" + (", or pass on_error='replace'." if good else ".")
            sentences, problems = zip(*bad, strict=True)
            raise RecordError(listing(headline, sentences, fix + hint), problems)
        for sentence, problem in bad:
            self.leave_out(sentence, problem)


class _Cache:
    """The headers that one probe found before, and those that it finds now."""

    def __init__(self, folder: AnyPath | None, probe: Probe, paths: Sequence[str]) -> None:
        self._probe, self._file, self.known = probe, "", HeaderTable.of()
        self._fresh: dict[str, Indexed] = {}
        if folder is not None:
            self._file, released = _cache_files(folder, probe.label, paths)
            with contextlib.suppress(
                MpdataError, ValueError
            ):  # Absent or damaged, it is built anew.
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
        if (old := self.known.get(name)) and _has_stamp(store, path, old[1]):
            if old[2] == UNMARKED and self._probe.may_be_wrong(store, old[3][0]):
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
        both = self.known + HeaderTable.of(self._fresh.values())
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
