"""Read the headers of many files, with a progress bar and an optional cache."""

import contextvars
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from mpdata.datasets.header_table import HeaderTable, Indexed, Row
from mpdata.datasets.index_cache import IndexCache, Probe
from mpdata.errors import (
    Problem,
    ReadError,
    RecordError,
    listing,
    unreadable,
    warn,
)
from mpdata.process.locks import process_lock
from mpdata.storage.blocks import STORE_BLOCKS
from mpdata.storage.local import LOCAL, NO_STAMP
from mpdata.storage.mounts import Storage
from mpdata.storage.network import OUTAGE, Unreachable, map_at_once
from mpdata.storage.paths import AnyPath
from mpdata.storage.store import Store
from mpdata.storage.streams import reading_header

T = TypeVar("T")
R = TypeVar("R", bound=Row)

QUIET_SECONDS = 2
STAMPED_AT_ONCE = 1000
NOTHING: Indexed = ("", 0, 0, ())  # What is found of a bad file.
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
            for path, rows in zip(paths, table.rows(), strict=True)
        ]

    def read_table(
        self, paths: Sequence[str], probe: Probe, stamps: np.ndarray | None = None
    ) -> tuple[HeaderTable, dict[str, ReadError]]:
        """A table of these files, in order, and the errors of those that have no rows in it.

        Args:
            stamps: The files' ``local_stamps``, if they were taken in finding the files.
        """
        label, errors = f"Indexing {probe.label}", dict[str, ReadError]()
        cache = IndexCache(self.cache if paths else None, probe, paths)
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
            found = HeaderTable.of([NOTHING if isinstance(r, ReadError) else r for r in results])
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
