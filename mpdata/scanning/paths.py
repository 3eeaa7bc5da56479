"""From folders, globs, archives and lists to the datasets that read them."""

import contextlib
import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from mpdata.datasets.arrays.dataset import ArrayDataset
from mpdata.datasets.audio.agreement import common_rate
from mpdata.datasets.audio.clips import NO_SAMPLES
from mpdata.datasets.audio.dataset import AudioChunkDataset
from mpdata.datasets.audio.entries import Entries, Entry
from mpdata.datasets.audio.headers import holds_arrays
from mpdata.datasets.audio.list_files import read_entries
from mpdata.datasets.audio.rows import AudioRows, clip_files
from mpdata.datasets.images import rows as image_rows
from mpdata.datasets.images.dataset import ImageListDataset
from mpdata.datasets.images.root import ImageRoot
from mpdata.datasets.indexing import Indexer
from mpdata.datasets.reid import layouts
from mpdata.datasets.reid.splits import ReidSplits
from mpdata.datasets.reid.unsplit import ids_in_paths
from mpdata.datasets.sources import Named, Resolved, resolve, root_folder, stated_lists
from mpdata.errors import (
    ArgumentError,
    MpdataError,
    Problem,
    ReadError,
    RecordError,
    without_secrets,
)
from mpdata.formats.arrays.decoder import ARRAY_DECODERS
from mpdata.formats.audio.decoder import AUDIO_DECODERS
from mpdata.formats.audio.pyav import VIDEO_SUFFIXES
from mpdata.formats.decoder import suffixes_of
from mpdata.formats.images.decoder import IMAGE_DECODERS
from mpdata.formats.images.reader import ImageReader
from mpdata.formats.lists.dialect import is_list
from mpdata.formats.lists.list_file import ListFile
from mpdata.formats.lists.text import ListText
from mpdata.formats.signals import Signals
from mpdata.process.kinds import hdf5
from mpdata.report.scan.result import ScanReport
from mpdata.scanning.list_files import names_images, read_good_lines
from mpdata.scanning.tasks import Ids, Tasks
from mpdata.scanning.threads import Threads
from mpdata.storage.mounts import Storage
from mpdata.storage.paths import AnyPath, absolute, as_prefix

T = TypeVar("T")


class ScanIndexer(Indexer):
    """Reads headers in threads, and keeps the bad files instead of warning of them."""

    def __init__(self, storage: Storage, threads: Threads) -> None:
        super().__init__(storage, skip_bad=True)
        self.threads, self.problems = threads, list[Problem]()

    def map(self, work: Callable[[str], T], paths: Sequence[str], label: str) -> Iterable[T]:
        return self.threads.map(work, paths, label)

    def leave_out(self, sentence: str, problem: Problem) -> None:
        self.problems.append(problem)


class PathScan:
    """Builds the datasets for some paths, and adds them to ``tasks``."""

    def __init__(
        self, root: AnyPath | None, tasks: Tasks, report: ScanReport, storage: Storage
    ) -> None:
        self.root, self.tasks, self.report, self.storage = root, tasks, report, storage
        self.entries: list[Entry] = []
        self.images: list[tuple[str, Ids]] = []
        self.has_list = False

    def run(self, names: Sequence[Named], threads: Threads) -> None:
        report = self.report
        for name, stated in dict.fromkeys(names):
            try:
                found = resolve(self.storage, name)
            except ReadError as error:  # An archive is damaged.
                report.errors.append(Problem(error.path or name, error.reason))
                continue
            if found.kind != "folder" and not any(map(self.storage.exists, found.files)):
                raise ArgumentError(f"No file or folder matches {found.path}")
            if len(names) == 1:
                is_folder = found.kind == "folder"
                base = found.path if is_folder else os.path.dirname(found.path)
                report._base = without_secrets(as_prefix(base))
            try:
                if stated:
                    for path in stated_lists(found):
                        self._add_list(path, stated)
                elif found.kind == "file":
                    self._add_file(found.path, is_alone=len(names) == 1)
                else:
                    self._add_folder(found)
            except ReadError as error:
                report.errors.append(Problem(error.path or found.path, error.reason))
            except RecordError as error:
                report.errors += error.problems or [Problem(found.path, str(error))]
        if self.root is not None and not self.has_list:
            raise ArgumentError("root is where the paths of a list file start, but none was given.")
        if not (self.entries or self.images or report.errors):
            others = f", only: {', '.join(report.passed_over)}" if report.passed_over else ""
            raise ArgumentError(
                f"There are no audio files or images in {report.source}{others}\n"
                "Give a list, an archive or an array file by its own name."
            )
        if self.images:
            dataset = ImageListDataset([(path, 0) for path, _ in self.images], check_files=False)
            dataset._mpdata_storage = self.storage  # It has read the archives' directories.
            self.tasks.add(dataset, [ids for _, ids in self.images])
        self._build_audio(threads)

    def _add_folder(self, found: Resolved) -> None:
        """Take from a folder, glob or archive what the datasets would."""
        media = (*suffixes_of([*AUDIO_DECODERS, *IMAGE_DECODERS]), "wav.scp")
        arrays = hdf5.SUFFIXES if found.kind == "folder" else suffixes_of(ARRAY_DECODERS)
        if not any(file.lower().endswith(media + arrays) for file in found.files):
            found.open_archives()
        self.report.errors += [Problem(e.path or found.path, e.reason) for e in found.errors]
        found.errors, found.storage = [], None
        pictures, clips = found.having(suffixes_of(IMAGE_DECODERS)), []
        with contextlib.suppress(RecordError), warnings.catch_warnings():  # It may have no clips.
            warnings.simplefilter("ignore")  # The report counts the files that are passed over.
            clips = clip_files(found)
        if clips and is_list(clips[0]):
            for path in clips:
                self._add_list(path)
            return
        is_video = clips and clips[0].lower().endswith(VIDEO_SUFFIXES)
        if pictures and clips and (is_video or self._is_array(clips[0])):
            clips = []  # Beside images, these are not taken for audio.
        self.entries += map(Entry, clips)
        self.images += zip(pictures, ids_in_paths(pictures), strict=True)
        self._pass_over(sorted(set(found.files) - {*clips, *pictures}))
        self.report.passed_over.update(["hidden"] * found.hidden)
        if pictures and found.kind == "folder":
            _try_splits(found, self.report, self.storage)

    def _add_file(self, path: str, is_alone: bool) -> None:
        name = path.lower()
        if is_list(path):
            self._add_list(path)
        elif name.endswith(suffixes_of(AUDIO_DECODERS)) or self._is_array(path):
            self.entries.append(Entry(path))
        elif name.endswith(suffixes_of(IMAGE_DECODERS)) or (is_alone and self._is_image(path)):
            self.images.append((path, ids_in_paths([path])[0]))
        elif is_alone:  # Datasets go by content when they are given a file's name.
            self.entries.append(Entry(path))
        else:  # A shell has expanded a glob.
            self._pass_over([path])

    def _is_array(self, path: str) -> bool:
        try:
            return holds_arrays(self.storage.of(path), path)
        except ReadError:  # Its archive is damaged, which indexing will report.
            return False

    def _is_image(self, path: str) -> bool:
        with contextlib.suppress(ReadError):
            return bool(ImageReader().read(self.storage.of(path), path, ImageReader().image))
        return False

    def _pass_over(self, paths: list[str]) -> None:
        self.report.passed_over.update(os.path.splitext(p)[1].lower() or "no suffix" for p in paths)

    def _add_list(self, path: str, stated: ListFile | None = None) -> None:
        root, errors, self.has_list = self.root, self.report.errors, True
        is_path = isinstance(root, str | os.PathLike)
        if root is not None and not (is_path and self.storage.exists(absolute(root)) and root):
            raise ArgumentError(f"root must be a folder or a zip file, and there is none at {root}")
        text = ListText(self.storage, path, stated)
        if not names_images(text):
            folder = root_folder(self.storage, root)
            self.entries += read_good_lines(text, lambda: read_entries(text, folder), errors)
            return
        place = ImageRoot(root, self.storage)
        columns = read_good_lines(text, lambda: image_rows.split(text, place), errors)
        invalid = _bad_rows(columns, place, coerce=True)
        errors += invalid.values()
        if loose := [p for n, p in _bad_rows(columns, place, False).items() if n not in invalid]:
            cause = f"{loose[0].cause}. Such rows ({len(loose):,}) need coerce=True"
            self.report.warnings.append(loose[0]._replace(cause=cause))
            self.report.needs += ("coerce=True",)
        values = (columns.values[name] for name in ("path", "pid", "camid"))
        for line, file, pid, camid in zip(columns.lines, *values, strict=True):
            if file and isinstance(file, str):
                ids = (None, None) if line in invalid else (pid, camid)
                self.images.append((file, ids))

    def _build_audio(self, threads: Threads) -> None:
        """Arrays state no rate and cannot be resampled, so they get a dataset of their own."""
        indexer = ScanIndexer(self.storage, threads)
        for are_arrays in (False, True):
            if entries := [one for one in self.entries if self._is_array(one.path) == are_arrays]:
                try:
                    rows = AudioRows(Entries(entries), indexer)
                    # Clips are decoded as they are stored, so any rate will do.
                    self.tasks.add(
                        AudioChunkDataset(rows, sample_rate=10**6, resample=not are_arrays)
                    )
                except RecordError as error:  # None of them can be used.
                    indexer.problems += error.problems or [Problem(entries[0].path, str(error))]
        unlisted = {one.path for one in self.entries if self._is_array(one.path) and not one.source}
        for problem in indexer.problems:
            is_empty = problem.cause == NO_SAMPLES
            if is_empty or problem.path not in unlisted or not self._add_as_rows(problem):
                self.report.errors.append(problem)
        try:
            common_rate(Signals.of(task.stored for task in self.tasks.clips), None, resample=False)
        except RecordError as error:
            self.report.warnings += error.problems
            self.report.needs += ("resample=True",)
        if len(as_rows := sorted({task.stored.path for task in self.tasks.arrays})) > 1:
            try:
                ArrayDataset(as_rows, storage_options=self.storage.options)
            except RecordError as error:
                self.report.warnings.append(Problem(as_rows[0], " ".join(str(error).split())))
                self.report.needs += ("keys=",)

    def _add_as_rows(self, not_clips: Problem) -> bool:
        """Whether a file that holds no clips can be an ``ArrayDataset`` instead."""
        try:
            with warnings.catch_warnings(record=True) as notes:
                warnings.simplefilter("always", UserWarning)
                self.tasks.add(ArrayDataset(not_clips.path, storage_options=self.storage.options))
        except RecordError:
            return False
        causes = (" ".join(str(n.message).split()) for n in notes if n.category is UserWarning)
        self.report.warnings += [not_clips._replace(cause=cause) for cause in causes]
        cause = f"it is read as rows, not as clips: {not_clips.cause}"
        self.report.warnings.append(not_clips._replace(cause=cause))
        return True


def _try_splits(found: Resolved, report: ScanReport, storage: Storage) -> None:
    """Report why ``ReidSplits.from_folder`` refuses a folder in a known layout, if it does."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if layouts.has_layout(found):
                ReidSplits.from_folder(found.path, storage_options=storage.options)
    except MpdataError as error:
        cause = " ".join(str(error).removeprefix(f"{found.path}: ").split())
        problem = Problem(found.path, f"ReidSplits.from_folder refuses it: {cause}")
        needs = (error.needs,) if isinstance(error, RecordError) and error.needs else ()
        (report.warnings if needs else report.errors).append(problem)
        report.needs += needs


def _bad_rows(
    columns: image_rows.Columns, root: ImageRoot, coerce: bool
) -> dict[int | None, Problem]:
    """The rows that ``ImageListDataset`` refuses, by line."""
    try:
        image_rows.check(columns, root, coerce=coerce, check_files=False)
    except RecordError as error:
        return {problem.line: problem for problem in error.problems}
    return {}
