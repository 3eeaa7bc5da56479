"""Read the headers of many files, with a progress bar and an optional cache."""

import contextlib
import contextvars
import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from mpdata.datasets.copies import fingerprint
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
from mpdata.process.records.table import Records
from mpdata.storage.blocks import STORE_BLOCKS
from mpdata.storage.mounts import Storage
from mpdata.storage.network import OUTAGE, Unreachable, map_at_once
from mpdata.storage.paths import AnyPath
from mpdata.storage.store import Store
from mpdata.storage.streams import reading_header, visit

T = TypeVar("T")

# A cache file is a saved Records of (path, stamp, rows as JSON, fingerprint). Release 0.1 wrote no
# fingerprints. The file's name holds this number: raise it when any probe's rows change, and older
# caches are left alone and built anew.
CACHE_FORMAT = 1
QUIET_SECONDS = 2
shows_progress = contextvars.ContextVar("shows_progress", default=True)


def progress(items: Iterable[T], label: str) -> Iterable[T]:
    """The items, with a bar on standard error once they have taken a while."""
    if not shows_progress.get():
        return items
    from tqdm import tqdm

    class Bar(tqdm):
        monitor_interval = 0  # its thread would outlive the bar, and be there at every fork
        # tqdm's own is a multiprocessing lock, and making one fixes the start method.
        _lock = process_lock("progress")

    return Bar(items, desc=label, unit="file", delay=QUIET_SECONDS, leave=False)


def map_files(
    storage: Storage, work: Callable[[str], T], paths: Sequence[str], label: str
) -> Iterator[T]:
    """``map`` with a progress bar. If any file is remote, many are worked on at once."""
    if not any(storage.of(path).is_remote for path in paths if "://" in path):
        return map(work, progress(paths, label))
    return map_at_once(work, progress(paths, label))


def attempt(read: Callable[[str], T], path: str) -> T | ReadError:
    """The result, or the error that names the file. Parsers raise many kinds on damaged input."""
    try:
        return read(path)
    except Exception as error:
        return unreadable(path, error)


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
        probe: Callable[[Store, str], list[T]],
        row_type: Callable[..., T],
        label: str,
        reads_all: bool = False,
        may_be_wrong: Callable[[Store, T], bool] | None = None,
    ) -> list[list[T] | ReadError]:
        """For each path, the rows that ``probe`` finds in it, or why it cannot be read.

        Args:
            probe: Gives named tuples of JSON values. A tuple inside one comes back as a list.
            row_type: Makes such a tuple from its values.
            label: What the files are. It names the cache, so it must tell probes apart.
            reads_all: Whether the rows depend on all of a file, and not only on its header.
            may_be_wrong: Whether a row that release 0.1 cached must be found anew, if it can be.
        """
        file = "" if self.cache is None or not paths else _cache_file(self.cache, label, paths)
        known, fresh = _load(file) if file else {}, {}

        def read(path: str) -> list[T]:
            store = self.storage.of(path)
            with reading_header() if store.is_remote else contextlib.nullcontext():
                return read_from(store, path)

        def read_from(store: Store, path: str) -> list[T]:
            # A signature is left out, and may be renewed. The stamp tells apart the files whose
            # URLs differ only in their queries.
            plain = without_secrets(path)
            name = path if plain == path else f"{plain} {store.stamp(path)}"
            if name in known and _has_stamp(store, path, known[name][0]):
                _, text, mark = known[name]
                rows = [row_type(*values) for values in json.loads(_renamed(text, plain, path))]
                if not mark and may_be_wrong and may_be_wrong(store, rows[0]):
                    with contextlib.suppress(ReadError):
                        return find(store, path, name)
                self.fingerprints.append(mark)
                return rows
            return find(store, path, name)

        def find(store: Store, path: str, name: str) -> list[T]:
            stamp, mark = store.stamp(path), fingerprint(store, path, reads_all)
            rows = probe(store, path)
            self.fingerprints.append(mark)
            if file and visit.failure is None:
                fresh[name] = (stamp, _renamed(json.dumps(rows), path, without_secrets(path)), mark)
            return rows

        with STORE_BLOCKS.in_order():
            results = list(self.map(lambda path: attempt(read, path), paths, f"Indexing {label}"))
        if fresh:
            _save(file, known | fresh)
        return results

    def settle(self, bad: list[tuple[str, Problem]], good: int, noun: str, hint: str = "") -> None:
        """Refuse the bad files, or leave them out. Each comes with its sentence for a message."""
        if bad and not (self.skip_bad and good):
            headline = f"{len(bad):,} of {len(bad) + good:,} {noun} cannot be used."
            fix = "Mend or remove them" + (", or pass on_error='replace'." if good else ".")
            sentences, problems = zip(*bad, strict=True)
            raise RecordError(listing(headline, sentences, fix + hint), problems)
        for sentence, problem in bad:
            self.leave_out(sentence, problem)


def _renamed(rows: str, old: str, new: str) -> str:
    return rows if old == new else rows.replace(json.dumps(old), json.dumps(new))


def _has_stamp(store: Store, path: str, stamp: int) -> bool:
    try:
        store.check(path, stamp)
    except Unreachable:
        raise
    except ReadError:
        return False
    return True


def _cache_file(cache: object, label: str, paths: Sequence[str]) -> str:
    if not isinstance(cache, str | os.PathLike) or os.path.isfile(cache):
        raise ArgumentError(f"cache must be a folder, not {cache!r}.")
    paths = list(map(without_secrets, paths))
    shared = os.path.commonprefix([min(paths), max(paths)])  # noqa: RUF071 (drives may differ)
    folder = os.path.dirname(shared)
    digest = hashlib.sha256(json.dumps([label, folder]).encode()).hexdigest()[:16]
    return os.path.join(os.path.expanduser(cache), f"index-{CACHE_FORMAT}-{digest}.records")


def _load(file: str) -> dict[str, tuple[int, str, int]]:
    try:
        return {path: (stamp, rows, sum(mark)) for path, stamp, rows, *mark in Records.load(file)}
    except (MpdataError, ValueError):  # absent or damaged: it is built again
        return {}


def _save(file: str, entries: dict[str, tuple[int, str, int]]) -> None:
    # Ranks that build at once each write a whole file, and the last one stays.
    try:
        os.makedirs(os.path.dirname(file), exist_ok=True)
        Records([(path, *entry) for path, entry in entries.items()]).save(file)
    except OSError as error:
        warn(f"The index cache {file} was not saved: {error}", stacklevel=2)
