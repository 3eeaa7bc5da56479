"""Read the headers of many files, with a progress bar and an optional cache."""

import hashlib
import json
import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from mpdata.errors import ArgumentError, MpdataError, ReadError, RecordError, listing, unreadable
from mpdata.formats.signals import stamp_of
from mpdata.process.locks import process_lock
from mpdata.process.records.table import Records

T = TypeVar("T")

# A cache file is a saved Records of (path, stamp, rows as JSON). Its name holds this number:
# raise it when any probe's rows change, and older caches are left alone and built anew.
CACHE_FORMAT = 1
QUIET_SECONDS = 2


def progress(items: Iterable[T], label: str) -> Iterable[T]:
    """The items, with a bar on standard error once they have taken a while."""
    from tqdm import tqdm

    class Bar(tqdm):
        monitor_interval = 0  # its thread would outlive the bar, and be there at every fork
        # tqdm's own is a multiprocessing lock, and making one fixes the start method.
        _lock = process_lock("progress")

    return Bar(items, desc=label, unit="file", delay=QUIET_SECONDS, leave=False)


def attempt(read: Callable[[str], T], path: str) -> T | ReadError:
    """The result, or the error that names the file. Parsers raise many kinds on damaged input."""
    try:
        return read(path)
    except Exception as error:
        return unreadable(path, error)


def read_headers(
    paths: Sequence[str],
    probe: Callable[[str], list[T]],
    row_type: Callable[..., T],
    label: str,
    cache: str | os.PathLike[str] | None = None,
) -> list[list[T] | ReadError]:
    """For each path, the rows that ``probe`` finds in it, or why it cannot be read.

    Args:
        probe: Gives named tuples of JSON values. A tuple inside one comes back as a list.
        row_type: Makes such a tuple from its values.
        label: What the files are. It names the cache, so it must tell probes apart.
        cache: A folder in which to keep the rows, for files that have not changed.
    """
    shown = progress(paths, f"Indexing {label}")
    if cache is None or not paths:
        return [attempt(probe, path) for path in shown]
    file = _cache_file(cache, label, paths)
    known = _load(file)
    fresh = {}

    def cached_probe(path: str) -> list[T]:
        stamp = stamp_of(path)
        if path in known and known[path][0] == stamp:
            return [row_type(*values) for values in json.loads(known[path][1])]
        rows = probe(path)
        fresh[path] = (stamp, json.dumps(rows))
        return rows

    results = [attempt(cached_probe, path) for path in shown]
    if fresh:
        _save(file, known | fresh)
    return results


def refuse_or_warn(
    problems: Sequence[str], good: int, noun: str, skip_bad: bool, hint: str = ""
) -> None:
    """One error for all bad files or, with ``skip_bad`` and some good ones, a warning each."""
    if problems and not (skip_bad and good):
        headline = f"{len(problems):,} of {len(problems) + good:,} {noun} cannot be used."
        fix = "Mend or remove them" + (", or pass on_error='replace'." if good else ".")
        raise RecordError(listing(headline, problems, fix + hint))
    for problem in problems:
        warnings.warn(f"{problem}\nIt is left out.", stacklevel=3)


def _cache_file(cache: Any, label: str, paths: Sequence[str]) -> str:
    if not isinstance(cache, str | os.PathLike) or os.path.isfile(cache):
        raise ArgumentError(f"cache must be a folder, not {cache!r}.")
    shared = os.path.commonprefix([min(paths), max(paths)])  # noqa: RUF071 (drives may differ)
    folder = os.path.dirname(shared)
    digest = hashlib.sha256(json.dumps([label, folder]).encode()).hexdigest()[:16]
    return os.path.join(os.path.expanduser(cache), f"index-{CACHE_FORMAT}-{digest}.records")


def _load(file: str) -> dict[str, tuple[int, str]]:
    try:
        return {path: (stamp, rows) for path, stamp, rows in Records.load(file)}
    except (MpdataError, ValueError):  # absent or damaged: it is built again
        return {}


def _save(file: str, entries: dict[str, tuple[int, str]]) -> None:
    # Ranks that build at once each write a whole file, and the last one stays.
    try:
        os.makedirs(os.path.dirname(file), exist_ok=True)
        Records([(path, *entry) for path, entry in entries.items()]).save(file)
    except OSError as error:
        warnings.warn(f"The index cache {file} was not saved: {error}", stacklevel=2)
