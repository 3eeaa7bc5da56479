"""The training, query and gallery sets of a re-identification task."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from mpdata.datasets.columns import ItemColumns
from mpdata.datasets.images import ids as image_ids
from mpdata.datasets.images import rows as image_records
from mpdata.datasets.images.augment import Augment
from mpdata.datasets.images.dataset import ImageListDataset
from mpdata.datasets.images.ids import UNLABELLED
from mpdata.datasets.images.root import ImageRoot
from mpdata.datasets.images.sources import find_rows
from mpdata.datasets.reid import layouts as reid_layouts
from mpdata.datasets.sources import require_path
from mpdata.datasets.tables import SourceColumns
from mpdata.errors import ArgumentError, RecordError, listing, warn
from mpdata.process.records.table import Records
from mpdata.storage.mounts import Storage
from mpdata.storage.paths import AnyPath

SPLITS = ("train", "query", "gallery")
PIXEL_OPTIONS = ("size", "crop", "mean", "std")


class ReidSplits:
    """The training, query and gallery sets of a re-identification task.

    Each set is an ``ImageListDataset``. The constructor warns of mistakes that would spoil an
    evaluation, such as a file in both the training and the test set. Print the splits to see a
    summary table, and use ``+`` to join two data sets while keeping their ids apart.

    Args:
        train: The training images, as ``(path, pid, camid)`` rows, a DataFrame or a list file.
        query: The images to search for, in the same form. Their pids are those of ``gallery``.
        gallery: The images to search among, in the same form.
        transform: The transform of the training images.
        eval_transform: The transform of the query and gallery images.
        augment: Random changes to the training images. If it has a ``scale``, that replaces
            ``crop`` for the training set.
        relabel: Whether to renumber the training pids from 0 to N - 1.
        dataset_class: A subclass of ``ImageListDataset`` to use for the three sets.
        **options: Other arguments of ``ImageListDataset``, such as ``root`` and ``size``. They
            apply to all three sets.

    Attributes:
        train: The training set.
        query: The query set.
        gallery: The gallery set.

    Raises:
        ArgumentError: An argument is invalid.
        RecordError: Rows or files are invalid, or no query has its pid in the gallery under
            another camera.

    Example:
        >>> from PIL import Image
        >>> for name in "abcd":
        ...     Image.new("RGB", (32, 64)).save(f"{name}.jpg")
        >>> splits = mpdata.ReidSplits(
        ...     train=[("a.jpg", 7, 0), ("b.jpg", 9, 1)],
        ...     query=[("c.jpg", 3, 0)],
        ...     gallery=[("d.jpg", 3, 1)],
        ...     size=(64, 32),
        ... )
        >>> print(splits)
        split         images  identities  cameras
        train              2           2        2
        query              1           1        1
        gallery            1           1        1
    """

    def __init__(
        self,
        train: image_records.Rows,
        query: image_records.Rows,
        gallery: image_records.Rows,
        *,
        transform: Callable[[Any], Any] | None = None,
        eval_transform: Callable[[Any], Any] | None = None,
        augment: Augment | None = None,
        relabel: bool = True,
        dataset_class: type[ImageListDataset] = ImageListDataset,
        **options: Any,
    ) -> None:
        root = ImageRoot(options.get("root"), Storage(options=options.get("storage_options")))
        wanted = ItemColumns(options.get("fields"), options.get("label"), None, ())
        columns = {}
        for name, records in zip(SPLITS, (train, query, gallery), strict=True):
            with _naming(name):
                columns[name] = find_rows(records, root, wanted, needs_pid=not wanted.keys)
                if "pid" not in columns[name].values:
                    raise RecordError("The rows have no pids. Give them a column called pid.")
        if wanted.label and options.get("classes") is None:
            options["classes"] = _shared_classes(wanted.label, columns.values(), root.storage)
        if options.get("coerce"):
            _share_numbers("pid", [columns["query"], columns["gallery"]])
            _share_numbers("camid", list(columns.values()))
            _share_numbers("dsetid", [c for c in columns.values() if "dsetid" in c.values])

        def build(
            name: str, own: Callable[..., object] | None, relabel: bool = False
        ) -> ImageListDataset:
            kept = options
            if own is not None and (transform is None or eval_transform is None):
                # They are meant for the sets that have no transform.
                kept = {k: v for k, v in options.items() if k not in PIXEL_OPTIONS}
            if name == "train" and augment is not None:
                kept = {**kept, "augment": augment}
                if getattr(augment, "scale", None) and eval_transform is None:
                    kept.pop("crop", None)
            with _naming(name):
                return dataset_class(columns[name], transform=own, relabel=relabel, **kept)

        self.train = build("train", transform, relabel)
        self.query = build("query", eval_transform)
        self.gallery = build("gallery", eval_transform)
        sizes = [each._target_size for each in self._sets() if each.transform is None]
        for each in (each for each in self._sets() if sizes and each.transform is not None):
            each._mpdata_sibling_size = sizes[0]
        _check_queries(self.query, self.gallery)
        self._check_files()

    @classmethod
    def from_folder(
        cls,
        root: AnyPath,
        *,
        subfolder: str = "",
        test_fraction: float = 0.5,
        split_seed: int = 0,
        include_val: bool = True,
        **options: Any,
    ) -> ReidSplits:
        """Read a well-known data set, or one that has a folder for each identity.

        It knows the layouts of Market-1501, DukeMTMC-reID, CUHK03-NP, VeRi-776 and MSMT17.

        Args:
            root: A folder or zip file. The data set may be at any depth inside it.
            subfolder: Look only in folders of this name, such as ``"labeled"`` for CUHK03-NP.
            test_fraction: The share of identities to keep for testing, if the data has no split.
            split_seed: The seed that chooses those identities.
            include_val: Whether to train on MSMT17's ``val`` list too. torchreid leaves it out by
                default.
            **options: Other arguments of ``ReidSplits``, such as ``size`` and ``augment``.

        Returns:
            The three sets.

        Raises:
            ArgumentError: An argument is invalid.
            ReadError: ``root`` is neither a folder nor a zip file.
            RecordError: The layout is not recognised, a part of it is missing, or files are bad.

        Example:
            >>> from pathlib import Path
            >>> from PIL import Image
            >>> for person in range(4):
            ...     Path(f"people/{person}").mkdir(parents=True)
            ...     for view in range(3):
            ...         Image.new("RGB", (32, 64)).save(f"people/{person}/{view}.jpg")
            >>> splits = mpdata.ReidSplits.from_folder("people", size=(64, 32))
            >>> len(splits.train), len(splits.query), len(splits.gallery)
            (6, 2, 4)
        """
        require_path(root)
        storage = Storage(options=options.get("storage_options"))
        place, rows = reid_layouts.find(
            root, subfolder, test_fraction, split_seed, storage, include_val
        )
        return cls(*rows, **{**options, "root": place, "coerce": True})

    def _sets(self) -> list[ImageListDataset]:
        return [self.train, self.query, self.gallery]

    def _check_files(self) -> None:
        for name, dataset in zip(SPLITS, self._sets(), strict=True):
            repeated = [path for path, count in Counter(dataset.paths).items() if count > 1]
            _warn(f"Files listed more than once in {name}", repeated, "Remove the duplicates.")
        tested = {*self.query.paths, *self.gallery.paths}
        _warn(
            "Files in train that are also in query or gallery",
            list(dict.fromkeys(path for path in self.train.paths if path in tested)),
            "Scores will be too high. Remove them from one side.",
        )

    def __add__(self, other: ReidSplits) -> ReidSplits:
        """Join two data sets, keeping their ids apart. The left one's transforms and seed apply."""
        if not isinstance(other, ReidSplits):
            return NotImplemented
        left, right = self._sets(), other._sets()
        pids = _apart("pid", left[:1], right[:1]) + _apart("pid", left[1:], right[1:])
        cameras, sources = _apart("camid", left, right), _apart("dsetid", left, right)
        joined = copy.copy(self)
        joined.train, joined.query, joined.gallery = map(_join, left, right, pids, cameras, sources)
        joined._check_files()
        return joined

    def __radd__(self, other: int) -> ReidSplits:
        return self if other == 0 else NotImplemented  # sum() starts from 0

    def __repr__(self) -> str:
        lines = [f"{'split':<8}{'images':>12}{'identities':>12}{'cameras':>9}"]
        for name, each in zip(SPLITS, self._sets(), strict=True):
            lines.append(f"{name:<8}{len(each):>12,}{each.num_pids:>12,}{each.num_cams:>9,}")
        return "\n".join(lines)


@contextmanager
def _naming(split: str) -> Iterator[None]:
    try:
        yield
    except RecordError as error:
        raise RecordError(f"{split}: {error}", error.problems) from None


def _warn(what: str, problems: Sequence[str], fix: str) -> None:
    if problems:
        warn(listing(f"{what}: {len(problems):,}.", problems, fix), stacklevel=4)


def _share_numbers(name: str, group: list[image_records.Columns]) -> None:
    """Give a label the same number in each list. Invalid ones are left for the dataset to name."""
    labels = {image_ids.label(value) for columns in group for value in columns.values[name]}
    if any(isinstance(each, str) for each in labels):
        numbers = image_ids.numbering(name, [each for each in labels if each is not None], False)
        for columns in group:
            columns.numbers[name] = numbers


def _shared_classes(
    label: str, group: Iterable[image_records.Columns], storage: Storage
) -> list[str] | None:
    """The names in all the lists, so that each has one number. None if the labels are numbers."""
    sources = (SourceColumns(storage, list(map(str, c.values["path"])), c.origins) for c in group)
    values = [value for source in sources for value in source.get(label) or ()]
    if not any(isinstance(value, str) and value for value in values):
        return None
    return sorted({str(value) for value in values if value is not None} - {""})


def _check_queries(query: ImageListDataset, gallery: ImageListDataset) -> None:
    cameras: dict[int, set[int]] = {}
    for _, pid, camid, *_ in gallery.records:
        cameras.setdefault(pid, set()).add(camid)
    given = {number: label for label, number in query.pid_map.items()}
    problems = []
    for path, pid, camid, *_ in query.records:
        if pid == UNLABELLED:
            problems.append(f"pid -1 means unlabelled    ({path})")
        elif pid not in cameras:
            problems.append(f"pid {given[pid]!r} is absent from the gallery    ({path})")
        elif cameras[pid] == {camid}:
            cause = f"is in the gallery under the same camera only, {camid}"
            problems.append(f"pid {given[pid]!r} {cause}    ({path})")
    fix = (
        "A query counts only if its pid is in the gallery under another camera. "
        "If the data has no cameras, give the queries camid 0 and the gallery camid 1."
    )
    if len(problems) == len(query.records):
        raise RecordError(
            listing(f"None of the {len(problems):,} queries is usable.", problems, fix)
        )
    _warn(f"Unusable queries, of {len(query.records):,}", problems, fix)


def _apart(
    name: str, left: list[ImageListDataset], right: list[ImageListDataset]
) -> list[np.ndarray]:
    """A column of each joined set: the left's ids numbered from 0, and the right's after them."""
    start, sides = 0, []
    for side in (left, right):
        columns = [
            each.records.column(name)
            if name in (each.records.names or ())
            else np.zeros(len(each.records), np.int64)
            for each in side
        ]
        unlabelled = [UNLABELLED] if name == "pid" else []
        ids = np.setdiff1d(np.concatenate(columns), np.array(unlabelled, np.int64))
        sides.append(
            [np.where(np.isin(c, ids), start + ids.searchsorted(c), UNLABELLED) for c in columns]
        )
        start += len(ids)
    return [np.concatenate(pair) for pair in zip(*sides, strict=True)]


def _join(left: ImageListDataset, right: ImageListDataset, *ids: np.ndarray) -> ImageListDataset:
    def pixels(each: ImageListDataset) -> tuple[object, ...]:
        scale = np.asarray(each._scale_and_shift).tolist()
        return (
            each._image_reader,
            each._target_size,
            each._mpdata_crop,
            each._mpdata_masks is None,
            scale,
            each._output_kind,
            each.transform is None,
        )

    if pixels(left) != pixels(right):
        raise ArgumentError(
            "These splits give different kinds of image. Before joining them, make both with the "
            "same size, crop, mean, std, color, masks, transforms and other pixel options."
        )
    columns = [each._mpdata_columns and each._mpdata_columns.meaning for each in (left, right)]
    if columns[0] != columns[1]:
        raise ArgumentError(
            "These splits give different columns. Before joining them, make both with the same "
            "fields, label and classes."
        )
    joined = copy.copy(left)
    joined._mpdata_storage = Storage(left._mpdata_storage.stores + right._mpdata_storage.stores)
    joined._numberings = {"pid": None, "camid": None}
    table: dict[str, Any] = dict(zip(("pid", "camid", "dsetid"), ids, strict=True))
    for name in left._mpdata_columns.keys if left._mpdata_columns else ():
        table.setdefault(name, [*left.records.column(name), *right.records.column(name)])
    stamps = np.concatenate([each._stamps.column(0) for each in (left, right)])
    joined._set_rows({"path": [*left.paths, *right.paths], **table}, stamps)
    if left._mpdata_masks is not None and right._mpdata_masks is not None:
        joined._mpdata_masks = Records([*left._mpdata_masks, *right._mpdata_masks])
    return joined
