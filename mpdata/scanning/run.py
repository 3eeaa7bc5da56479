"""Decode all of a data set before training does, and name every bad file."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import Any

from torch.utils.data import DataLoader, Dataset, IterableDataset

from mpdata.datasets import indexing, wrappers
from mpdata.datasets.builtin import BuiltinDataset
from mpdata.datasets.reid.splits import ReidSplits
from mpdata.datasets.sources import Named, as_sources
from mpdata.errors import ArgumentError, Problem, ReadError, whole_number, without_secrets
from mpdata.formats.arrays.decoder import ARRAY_DECODERS
from mpdata.formats.decoder import decoder_for
from mpdata.formats.drawing import spread
from mpdata.formats.signals import array_name
from mpdata.report.scan.result import ScanReport
from mpdata.scanning.paths import PathScan
from mpdata.scanning.tasks import ArrayTask, ImageTask, Outcome, SignalTask, Tasks
from mpdata.scanning.threads import Threads
from mpdata.storage.mounts import Storage
from mpdata.storage.paths import AnyPath, natural_order
from mpdata.storage.store import Store

WAVEFORMS, THUMBNAILS = 12, 48
DEFAULT_WORKERS, MAX_WORKERS = 8, 128
WHAT = "a folder, a glob, a file, or a dataset with a length"


def scan(
    data: object,
    *,
    root: AnyPath | None = None,
    workers: int | None = None,
    progress: bool = True,
    storage_options: Mapping[str, object] | None = None,
) -> ScanReport:
    """Decode every clip and image in full, to find the bad files before training does.

    A bad file does not raise an error. It is listed in the report.

    Args:
        data: A folder, a glob, a file, a zip of images, an npz or HDF5 file of clips, a list file,
            or several of these. It may also be a dataset, even inside a ``Subset``,
            ``ConcatDataset`` or ``DataLoader``. A built-in dataset's files are decoded with its own
            settings. For any other dataset, every item is read.
        root: The folder or zip that the paths in a list file start from.
        workers: The number of threads that decode. The default is one for each core, up to 8.
        progress: Whether to show a progress bar on standard error if the scan takes a while.
        storage_options: Options for fsspec when the paths are URLs, such as credentials.

    Returns:
        A report with ``ok``, ``errors``, ``warnings``, ``to_dict()`` and ``save_html(path)``. Print
        it to see a summary.

    Raises:
        ArgumentError: ``data`` cannot be scanned, as with an iterable dataset. Or ``root`` was
            given with a dataset, or ``workers`` is not between 1 and 128.

    Example:
        >>> from PIL import Image
        >>> Image.new("RGB", (8, 8)).save("good.jpg")
        >>> open("empty.jpg", "w").close()
        >>> report = mpdata.scan(".")
        >>> report.ok, [problem.path for problem in report.errors]
        (False, ['...empty.jpg'])
    """
    if workers is None:
        workers = min(DEFAULT_WORKERS, os.cpu_count() or 1)
    if whole_number("workers", workers) > MAX_WORKERS:
        raise ArgumentError(f"workers={workers} is over the limit of {MAX_WORKERS}.")
    token = indexing.shows_progress.set(progress)
    try:
        return _scan(data, root, workers, Storage(options=storage_options))
    finally:
        indexing.shows_progress.reset(token)


def _scan(data: object, root: AnyPath | None, workers: int, storage: Storage) -> ScanReport:
    names = _path_names(data)
    if not names and root is not None:
        raise ArgumentError("root is for a list file. A dataset already knows where its files are.")
    more = f" and {len(names) - 1:,} more" if names[1:] else ""
    report = ScanReport(without_secrets(names[0].name) + more if names else type(data).__name__)
    datasets = [] if names else list({id(one): one for one in _datasets(data)}.values())

    with (
        contextlib.closing(Tasks()) as tasks,
        contextlib.closing(Threads(workers)) as threads,
    ):
        if names:
            PathScan(root, tasks, report, storage).run(names, threads)
        for dataset in (one for one in datasets if isinstance(one, BuiltinDataset)):
            tasks.add(dataset)
        _verify_checksums(tasks, threads, report)
        report._clips, report._waveforms = _decode(tasks.clips, "audio", WAVEFORMS, threads, report)
        report._features, _ = _decode(tasks.features, "features", 0, threads, report)
        report._pictures, report._thumbnails = _decode(
            tasks.images, "images", THUMBNAILS, threads, report
        )
        report._array_rows, _ = _decode(tasks.arrays, "arrays", 0, threads, report)
    others = [one for one in datasets if not isinstance(one, BuiltinDataset)]
    for number, dataset in enumerate(others, 1):
        name = type(dataset).__name__ + (f" #{number}" if len(others) > 1 else "")
        _read_items(dataset, name, report)
    report.errors, report.warnings = _in_order(report.errors), _in_order(report.warnings)
    return report


def _path_names(data: object) -> list[Named]:
    """The paths or globs that ``data`` is. There are none if it is something else."""
    # Iterating over a dataset would read it.
    is_indexed = hasattr(data, "__getitem__") and not hasattr(data, "__iter__")
    if is_indexed or isinstance(data, Dataset | DataLoader):
        return []
    try:
        names = as_sources(data, "data")
    except ArgumentError:
        return []
    if not names or not all(name for name, _ in names):
        raise ArgumentError(f"There is nothing to scan. Pass {WHAT}.")
    return [Named(os.path.expanduser(name), stated) for name, stated in names]


def _datasets(data: object) -> list[Any]:
    if isinstance(data, ReidSplits):
        return [data.train, data.query, data.gallery]
    found = wrappers.leaves(data.dataset if isinstance(data, DataLoader) else data)
    for one in found:
        is_sized = hasattr(type(one), "__getitem__") and hasattr(one, "__len__")
        if isinstance(one, IterableDataset) or not is_sized:  # An iterable one may never end.
            raise ArgumentError(f"Cannot scan a {type(one).__name__}. Pass {WHAT}.")
    return found


def _verify_checksums(tasks: Tasks, threads: Threads, report: ScanReport) -> None:
    """Take out the arrays that fail theirs, which a reader of parts cannot notice."""
    files: dict[str, tuple[Store, set[str]]] = {}
    groups: list[list[Any]] = [tasks.clips, tasks.features, tasks.arrays]
    for task in (task for group in groups for task in group if task.stored.key):
        path = task.stored.path
        files.setdefault(path, (task.dataset._mpdata_storage.of(path), set()))[1].add(
            task.stored.key
        )

    def damaged_in(path: str) -> list[str]:
        store, keys = files[path]
        with contextlib.suppress(Exception):  # It changed or is gone, which decoding will report.
            decoder = decoder_for(ARRAY_DECODERS, store, path)
            return [array_name(path, key) for key in decoder.damaged(store, path, keys)]
        return []

    damaged = {name for names in threads.map(damaged_in, [*files], "Checksums") for name in names}
    report.errors += [Problem(name, "it does not match its checksum") for name in damaged]
    for group in groups:
        group[:] = [task for task in group if task.name not in damaged]


def _decode(
    tasks: Sequence[SignalTask | ImageTask | ArrayTask],
    label: str,
    drawings: int,
    threads: Threads,
    report: ScanReport,
) -> tuple[list[Any], list[str]]:
    """What was measured of each good file, and drawings of some. The rest goes to the report."""
    drawn = set(spread(len(tasks), drawings))

    def work(at: int) -> Outcome | Problem:
        task = tasks[at]
        outcome = indexing.attempt(lambda _: task.decode(at in drawn, threads.stop), task.name)
        # An exception keeps its frames, and they keep the file's bytes.
        return Problem(task.name, outcome.reason) if isinstance(outcome, ReadError) else outcome

    measured, figures = [], []
    for at, outcome in enumerate(threads.map(work, range(len(tasks)), f"Decoding {label}")):
        if isinstance(outcome, Problem):
            report.errors.append(outcome)
            continue
        measured.append(outcome.measured)
        report.warnings += [Problem(tasks[at].name, outcome.warning)] if outcome.warning else []
        figures += [outcome.figure] if outcome.figure else []
    return measured, figures


def _read_items(dataset: Any, name: str, report: ScanReport) -> None:
    """Read each item in this thread, since the dataset's handles may not be safe in others."""
    if not len(dataset):
        report.errors.append(Problem(name, "it has no items"))
    for index in indexing.progress(range(len(dataset)), f"Reading {name}"):
        try:
            dataset[index]
        except Exception as error:
            report.errors.append(Problem(f"{name}[{index}]", f"{type(error).__name__}: {error}"))
        else:
            report._items += 1


def _in_order(problems: list[Problem]) -> list[Problem]:
    """Each once: a file that several rows name is one problem."""
    return sorted(
        set(problems), key=lambda one: (natural_order(one.path), one.line or 0, one.cause)
    )
