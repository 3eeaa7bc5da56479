"""Decode all of a data set before training does, and name every bad file."""

import contextlib
import itertools
import os
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from mpdata.datasets import indexing
from mpdata.datasets.arrays.dataset import ArrayDataset
from mpdata.datasets.audio.clips import clips_in
from mpdata.datasets.base import AnyPath
from mpdata.datasets.sources import natural_order
from mpdata.errors import ArgumentError, ReadError, RecordError, whole_number
from mpdata.formats.arrays.reader import SUFFIXES, StoredArray, damaged_members
from mpdata.formats.drawing import spread
from mpdata.formats.signals import Signal, array_name
from mpdata.report.scan.result import Problem, ScanReport
from mpdata.scanning.datasets import add_dataset, read_items
from mpdata.scanning.decoding import ArrayJob, ImageJob, Plan, SignalJob, problem
from mpdata.scanning.paths import add_paths, path_names

WAVEFORMS, THUMBNAILS = 12, 48
DEFAULT_WORKERS, MAX_WORKERS = 8, 128
AHEAD = 16  # tasks queued for each thread


def scan(
    data: Any, *, root: AnyPath | None = None, workers: int | None = None, progress: bool = True
) -> ScanReport:
    """Decode every clip and image in full. A bad file goes into the report, and does not raise.

    Args:
        data: A folder, glob, file, zip of images, npz or HDF5 file of clips, list file, or several
            of these. Or a dataset, also inside a ``Subset``, ``ConcatDataset`` or ``DataLoader``.
            A built-in one has its files read, with its own settings, and any other its items.
        root: The folder or zip in which a list's paths start.
        workers: The threads that decode. By default one for each core, up to 8.
        progress: Show a bar on standard error once the scan has taken a while.

    Returns:
        A report with ``ok``, ``errors``, ``warnings``, ``to_dict()`` and ``save_html(path)``.
    """
    if workers is None:
        workers = min(DEFAULT_WORKERS, os.cpu_count() or 1)
    if whole_number("workers", workers) > MAX_WORKERS:
        raise ArgumentError(f"workers={workers} is over the limit of {MAX_WORKERS}.")
    names = path_names(data)
    if names is None and root is not None:
        raise ArgumentError("root is for a list file. A dataset already knows where its files are.")

    with contextlib.ExitStack() as closing:
        plan = Plan(closing)
        if names is None:
            report = ScanReport(add_dataset(plan, data))
        else:
            report = ScanReport(add_paths(plan, names, root))
        threads = closing.enter_context(contextlib.closing(_Threads(workers, progress)))
        _read_headers(plan, threads)
        _verify_checksums(plan, threads)
        report.errors, report.warnings = plan.errors, plan.warnings
        report.passed_over = plan.passed_over
        report._clips, report._waveforms = _decode(plan.clips, "audio", WAVEFORMS, threads, report)
        report._features, _ = _decode(plan.features, "features", 0, threads, report)
        report._pictures, report._thumbnails = _decode(
            plan.images, "images", THUMBNAILS, threads, report
        )
        report._array_rows, _ = _decode(plan.arrays, "arrays", 0, threads, report)
    for number, dataset in enumerate(plan.others, 1):
        name = type(dataset).__name__ + (f" #{number}" if len(plan.others) > 1 else "")
        read_items(dataset, name, report, progress)
    if names is not None:  # a dataset has settled its rates already
        report.warnings += _odd_rates(plan.clips)
    report.errors, report.warnings = _in_order(report.errors), _in_order(report.warnings)
    if names is not None and len(names) == 1:
        folder = os.path.abspath(names[0])
        report._base = os.path.join(
            folder if os.path.isdir(folder) else os.path.dirname(folder), ""
        )
    return report


def _in_order(problems: list[Problem]) -> list[Problem]:
    """Each once: a file that several rows name is one problem."""
    return sorted(set(problems), key=lambda one: (natural_order(one.path), one.line or 0, one[:2]))


class _Threads:
    """Threads, not processes: the decoders release the GIL, and no main guard is needed."""

    def __init__(self, count: int, progress: bool) -> None:
        self.stop = threading.Event()
        self._pool = ThreadPoolExecutor(count, "mpdata-scan")
        self._ahead, self._progress = AHEAD * count, progress

    def map(self, work: Callable[[int], Any], count: int, label: str) -> Iterator[Any]:
        """``work(0)`` to ``work(count - 1)`` in order, with only a few of them queued."""
        queued: deque[Future[Any]] = deque()
        for at in indexing.progress(range(count), label) if self._progress else range(count):
            for ahead in range(at + len(queued), min(count, at + self._ahead)):
                queued.append(self._pool.submit(work, ahead))
            yield queued.popleft().result()

    def close(self) -> None:
        self.stop.set()
        self._pool.shutdown(cancel_futures=True)


def _read_headers(plan: Plan, threads: _Threads) -> None:
    paths = list(plan.unopened)

    def work(at: int) -> list[Signal] | Problem:
        signals = indexing.attempt(clips_in, paths[at])
        return problem(paths[at], signals) if isinstance(signals, ReadError) else signals

    for at, signals in enumerate(threads.map(work, len(paths), "Reading headers")):
        if isinstance(signals, Problem):
            if not _add_as_rows(plan, signals):
                plan.errors.append(signals)
            continue
        for entry, signal in itertools.product(plan.unopened[paths[at]], signals):
            try:
                first, samples = entry.span(signal.samples, signal.rate)
            except ValueError as error:
                plan.errors.append(Problem(entry.source, f"{signal.name}: {error}", entry.line))
                continue
            if samples:
                plan.clips.append(SignalJob(signal, first, samples, entry.speaker, entry.text))
            else:
                plan.errors.append(Problem(signal.name, "it holds no samples"))


def _add_as_rows(plan: Plan, not_clips: Problem) -> bool:
    """Whether a file that no list names holds arrays for an ``ArrayDataset`` instead."""
    path = not_clips.path
    if not path.lower().endswith(SUFFIXES) or any(entry.source for entry in plan.unopened[path]):
        return False
    try:
        with ArrayDataset(path) as dataset:
            plan.arrays += map(ArrayJob, dataset._stored_arrays(0))
    except RecordError:
        return False
    plan.warnings.append(Problem(path, f"it is read as rows, not as clips: {not_clips.cause}"))
    return True


def _verify_checksums(plan: Plan, threads: _Threads) -> None:
    """Take out the npz arrays that fail theirs, which a reader of parts cannot notice."""
    stored: list[Signal | StoredArray] = [job.signal for job in (*plan.clips, *plan.features)]
    stored += [job.array for job in plan.arrays]
    keys: dict[str, set[str]] = {}
    for one in stored:
        if one.path.lower().endswith(".npz"):
            keys.setdefault(one.path, set()).add(one.key)
    paths = list(keys)

    def work(at: int) -> list[str]:
        found = indexing.attempt(lambda path: damaged_members(path, keys[path]), paths[at])
        if isinstance(found, ReadError):  # it changed or is gone, which decoding will report
            return []
        return [array_name(paths[at], key) for key in found]

    damaged = {name for names in threads.map(work, len(paths), "Checksums") for name in names}
    plan.errors += [Problem(name, "it does not match its checksum") for name in damaged]
    plan.clips = [job for job in plan.clips if job.name not in damaged]
    plan.features = [job for job in plan.features if job.name not in damaged]
    plan.arrays = [job for job in plan.arrays if job.name not in damaged]


def _decode(
    jobs: Sequence[SignalJob | ImageJob | ArrayJob],
    label: str,
    drawings: int,
    threads: _Threads,
    report: ScanReport,
) -> tuple[list[Any], list[str]]:
    """What was measured of each good file, and drawings of some. The rest goes to the report."""
    drawn = set(spread(len(jobs), drawings))

    def work(at: int) -> Any:
        job = jobs[at]
        outcome = indexing.attempt(lambda _: job.decode(at in drawn, threads.stop), job.name)
        # An exception keeps its frames, and they keep the file's bytes.
        return problem(job.name, outcome) if isinstance(outcome, ReadError) else outcome

    measured, figures = [], []
    for at, outcome in enumerate(threads.map(work, len(jobs), f"Decoding {label}")):
        if isinstance(outcome, Problem):
            report.errors.append(outcome)
            continue
        measured.append(outcome.measured)
        if outcome.doubt:
            report.warnings.append(Problem(jobs[at].name, outcome.doubt))
        if outcome.figure:
            figures.append(outcome.figure)
    return measured, figures


def _odd_rates(jobs: Sequence[SignalJob]) -> Iterable[Problem]:
    rated = [job.signal for job in jobs if job.signal.rate]
    for usual, _ in Counter(signal.rate for signal in rated).most_common(1):
        for signal in rated:
            if signal.rate != usual:
                cause = f"{signal.rate} Hz among files of {usual} Hz, so it needs resample=True"
                yield Problem(signal.path, cause)
