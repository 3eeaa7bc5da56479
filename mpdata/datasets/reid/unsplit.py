"""Identities and cameras from the names of images, and a split for data that comes without one."""

import hashlib
import itertools
import os
import posixpath
import re

from mpdata.datasets.images.ids import UNLABELLED, Label
from mpdata.errors import RecordError, listing, warn

Row = tuple[str, Label, int]

WITH_CAMERA = re.compile(r"(-1|[0-9]{1,18})_c([0-9]{1,9})(?![0-9])", re.IGNORECASE)
# Also Omniglot's 0108_01.png and MARS's 0001C1T0001F001.jpg, but not a date and a time.
TWO_NUMBERS = re.compile(
    r"(?:00(?=-1))?(-1|[0-9]{1,18})(?:_c|_(?=[0-9]{1,3}\.)|c(?=[0-9]+t[0-9]+f))([0-9]{1,9})",
    re.IGNORECASE,
)
DISTRACTOR = re.compile(r"0000(_c\ds|C\dT)\d")  # In Market-1501 and MARS, pid 0 is no one person.
TRACKLET = re.compile(r"(t|track(let)?|seq(uence)?|clip|vid(eo)?|shot)[_ -]?\d+", re.IGNORECASE)
FRAME = re.compile(r"(?<![a-z])f(rame)?[_ -]?\d+\.\w+$", re.IGNORECASE)
NO_IDENTITY = re.compile(
    r"train(ing)?|val|valid(ation)?|test(ing)?|query|gallery|probe|cam(era)?([_ -]?\d+|[_ -][a-z])"
    r"|bounding_box_\w+|image_(train|query|test)",
    re.IGNORECASE,
)
SPLIT_WORD = re.compile(
    r"(?<![a-z])(train(ing)?|val|valid(ation)?|test(ing)?|query|gallery|probe)(set)?(?![a-z])",
    re.IGNORECASE,
)
OWN_ROWS = "Pass the folder that holds the identities, or your own rows to ReidSplits."


def parse(names: list[str], pattern: re.Pattern[str]) -> tuple[list[Row], list[str]]:
    """A row for each name that gives a pid and a camera, less junk, and the names that do not."""
    matches = [(name, pattern.match(posixpath.basename(name))) for name in names]
    rows: list[Row] = [(name, int(m[1]), int(m[2])) for name, m in matches if m]
    return [row for row in rows if row[1] != UNLABELLED], [name for name, m in matches if not m]


def split(images: list[str], test_fraction: float, seed: int) -> list[list[Row]]:
    """Test on some identities: the first camera of each asks, and the others must be found."""
    people: dict[Label, list[Row]] = {}
    gallery = []
    for row in _rows(images):
        if DISTRACTOR.match(posixpath.basename(row[0])):
            gallery.append(row)
        else:
            people.setdefault(row[1], []).append(row)
    testable = [pid for pid, rows in people.items() if len({row[2] for row in rows}) > 1]
    if len(people) < 2 or not testable:
        raise RecordError(
            "a split needs at least 2 identities, and one with 2 cameras or views. "
            "Use one folder per identity, or names like 0001_c1.jpg."
        )
    # A hash, so that the split is the same with any numpy and on any machine.
    testable.sort(key=lambda pid: hashlib.sha256(ascii((seed, pid)).encode()).digest())
    tested = set(testable[: min(max(round(test_fraction * len(people)), 1), len(people) - 1)])
    train, query = [], []
    for pid, rows in people.items():
        if pid in tested:
            first = min(row[2] for row in rows)
            query += [row for row in rows if row[2] == first]
            gallery += [row for row in rows if row[2] != first]
        else:
            train += rows
    return [train, query, gallery]


def _rows(images: list[str]) -> list[Row]:
    folders: dict[str, list[str]] = {}
    for name in images:
        folders.setdefault(posixpath.dirname(name), []).append(name)
    named, odd = parse(images, TWO_NUMBERS)
    if len(folders) == 1:
        if odd:
            problem = "it has one folder of images, and some are not named like 0001_c1.jpg."
            raise RecordError(listing(problem, odd, OWN_ROWS))
        return named

    parents = {folder[:at] for folder in folders for at in _cuts(folder)}
    loose = [name for folder in sorted(parents & set(folders)) for name in folders.pop(folder)]
    if loose:
        problem = "Images that lie beside the identities' folders are left out."
        warn(listing(problem, loose, "Move each into a folder."), stacklevel=5)
        return _rows([name for names in folders.values() for name in names])

    top = len(posixpath.commonpath(list(folders)))
    labels = {folder: folder[top:].lstrip("/") for folder in folders}
    for folder, label in labels.items():
        if any(map(NO_IDENTITY.fullmatch, label.split("/"))):
            raise RecordError(f"{folder} looks like a split or camera, not an identity. {OWN_ROWS}")
    # One identity may be called "toy_train", but not a folder of identities, nor every one.
    groups = {part for label in labels.values() for part in label.split("/")[:-1]}
    if not groups and all(map(SPLIT_WORD.search, labels.values())):
        groups = set(labels.values())
    if splits := sorted(filter(SPLIT_WORD.search, groups)):
        raise RecordError(
            f"{' and '.join(splits[:3])} look like the splits of a layout that is not known, and a "
            f"new split would train on test images. {OWN_ROWS}"
        )
    labels = _without_tracklets(labels, named if not parse(images, WITH_CAMERA)[1] else [])
    if not odd:
        if len({(posixpath.dirname(name), pid) for name, pid, _ in named}) <= len(folders):
            return [(name, labels[posixpath.dirname(name)], camera) for name, _, camera in named]
        if not parse(images, WITH_CAMERA)[1]:
            raise RecordError(f"going by the names, a folder holds several identities. {OWN_ROWS}")
    if len(set(labels.values())) < len(labels):  # With no cameras, each tracklet is one view.
        views = {label: itertools.count() for label in labels.values()}
        numbered = ((folder, next(views[labels[folder]])) for folder in folders)
        return [
            (name, labels[folder], view) for folder, view in numbered for name in folders[folder]
        ]
    if all(map(FRAME.search, images)):
        warn(
            f"Images such as {images[0]} look like the frames of videos, and state no camera. A "
            "query's neighbouring frames will be in the gallery. Pass your own rows to ReidSplits.",
            stacklevel=5,
        )
    # With no cameras, each image of an identity counts as another view.
    return [
        (name, labels[folder], view)
        for folder, names in folders.items()
        for view, name in enumerate(names)
    ]


def _without_tracklets(labels: dict[str, str], named: list[Row]) -> dict[str, str]:
    """Each folder's identity. If the innermost folders are tracklets, it is the folder above.

    Args:
        named: The rows, if every image's name states its pid and camera.
    """
    above = {folder: label.rpartition("/")[0] for folder, label in labels.items()}
    if not all(above.values()):
        return labels
    inner = [label.rpartition("/")[2] for label in labels.values()]
    pids = {(above[posixpath.dirname(name)], pid) for name, pid, _ in named}
    is_one_each = len(pids) == len({parent for parent, _ in pids}) < len(labels)
    if is_one_each if named else all(map(TRACKLET.fullmatch, inner)):
        return above
    if not named and all(map(str.isdigit, inner)):
        warn(
            f"Each innermost folder, such as {next(iter(labels))}, is taken for an identity. If "
            "they are tracklets of the folder above, pass your own rows to ReidSplits.",
            stacklevel=6,
        )
    return labels


def _cuts(folder: str) -> list[int]:
    """The lengths of the folders above this one."""
    return [0, *(slash.start() for slash in re.finditer("/", folder))] if folder else []


def ids_in_paths(paths: list[str]) -> list[tuple[Label | None, int | None]]:
    """The pid and camera of each image, from a name such as ``0001_c1`` or else from its folder."""
    named = [WITH_CAMERA.match(os.path.basename(path)) for path in paths]
    folders = set(map(os.path.dirname, paths))
    are_siblings = len(folders) > 1 and len(set(map(os.path.dirname, folders))) == 1
    are_splits = any(NO_IDENTITY.fullmatch(os.path.basename(folder)) for folder in folders)
    if are_siblings and not any(named) and not are_splits:
        return [(os.path.basename(os.path.dirname(path)), None) for path in paths]
    return [(int(m[1]), int(m[2]) - 1) if m else (None, None) for m in named]
