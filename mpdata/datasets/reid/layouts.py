"""The training, query and gallery rows of a folder or zip, in the layouts that data sets have."""

import numbers
import os
import posixpath
import re
from collections.abc import Iterator

from mpdata.datasets.images.root import ImageRoot
from mpdata.datasets.reid import unsplit
from mpdata.datasets.reid.unsplit import Row
from mpdata.datasets.sources import Resolved, resolve
from mpdata.errors import (
    ArgumentError,
    RecordError,
    line_error,
    listing,
    unreadable,
    warn,
    whole_number,
)
from mpdata.formats.decoder import suffixes_of
from mpdata.formats.images.decoder import IMAGE_DECODERS
from mpdata.formats.lists.text import read_lines
from mpdata.storage.mounts import Storage
from mpdata.storage.paths import AnyPath, as_prefix

MSMT17 = ("list_train.txt", "list_query.txt", "list_gallery.txt")
MARKET = ("bounding_box_train", "query", "bounding_box_test")
VERI = ("image_train", "image_query", "image_test")
PLAIN = ("train", "query", "gallery")
MAX_LIST_BYTES = 2**30


def find(
    root: AnyPath,
    subfolder: str,
    test_fraction: float,
    split_seed: int,
    storage: Storage | None = None,
    include_val: bool = True,
) -> tuple[str, list[list[Row]]]:
    """The folder or zip that the paths start from, and the rows of the three splits."""
    if not isinstance(test_fraction, numbers.Real) or not 0 < test_fraction < 1:
        raise ArgumentError(f"test_fraction must be between 0 and 1, not {test_fraction!r}.")
    whole_number("split_seed", split_seed, minimum=0)
    place = ImageRoot(root, storage)
    found = resolve(place.storage, place.path, label="Finding images")
    suffixes = suffixes_of(IMAGE_DECODERS)
    if found.errors:
        raise found.errors[0]
    names = _relative_names(found)
    if not place.is_archive and not any(name.lower().endswith(suffixes) for name in names):
        zips = [name for name in names if name.lower().endswith(".zip")]
        if len(zips) == 1:
            inner = place.locate(zips[0])
            return find(inner, subfolder, test_fraction, split_seed, storage, include_val)
    if part := os.fspath(subfolder).replace("\\", "/").strip("/"):
        names = [name for name in names if f"/{part}/" in f"/{name}"]
    images = [name for name in names if name.lower().endswith(suffixes)]
    try:
        if not images:
            raise RecordError(f"there are no images{f' in a folder {part!r}' if part else ''}.")
        layout = _layout(names)
        if layout is None:
            splits = unsplit.split(images, test_fraction, split_seed)
        elif layout[1] == MSMT17:
            splits = _msmt17(place, layout[0], names, include_val)
        else:
            splits = [_folder(f"{layout[0]}{part}/", images) for part in layout[1]]
    except RecordError as error:
        raise RecordError(f"{place.path}: {error}") from None
    # Cameras count from 1 on disk, except in a data set that has a camera 0.
    first = min(1, min((camera for rows in splits for _, _, camera in rows), default=0))
    return place.path, [[(path, pid, cam - first) for path, pid, cam in rows] for rows in splits]


def has_layout(found: Resolved) -> bool:
    """Whether a folder has a known layout. One that is incomplete raises ``RecordError``."""
    return _layout(_relative_names(found)) is not None


def _relative_names(found: Resolved) -> list[str]:
    start = len(as_prefix(found.path))
    return sorted(file[start:].replace(os.sep, "/") for file in found.files)


def _layout(names: list[str]) -> tuple[str, tuple[str, ...]] | None:
    """The folder that holds a known layout, as a prefix, and that layout's three parts."""
    present = {name for name in names if name.endswith(MSMT17)}
    for folder in {name.rpartition("/")[0] for name in names}:
        while folder and folder not in present:
            present.add(folder)
            folder = folder.rpartition("/")[0]
    found = [
        (name.removesuffix(parts[0]), parts)
        for parts in (MSMT17, MARKET, VERI, PLAIN)
        for name in sorted(present)
        if posixpath.basename(name) == parts[0]
    ]
    whole = [(top, parts) for top, parts in found if all(top + part in present for part in parts)]
    # Tools leave a rearranged train, query and gallery inside the original data set.
    whole = [each for each in whole if each[1] != PLAIN] or whole
    tops = [top for top, _ in whole]
    if len(tops) == 2 and tops[1] == tops[0].removesuffix("detected/") + "labeled/":
        message = "CUHK03-NP has two sets of boxes, and 'detected' is used."
        warn(f"{message} Pass subfolder='detected' or 'labeled'.", stacklevel=4)
    elif len(tops) > 1:
        fix = "Pass one of them as subfolder=."
        raise RecordError(
            listing("it holds several data sets.", [t or "." for t in tops], fix),
            needs="subfolder=",
        )
    if found and not whole and found[0][1] != PLAIN:
        top, parts = found[0]
        absent = " and ".join(top + part for part in parts if top + part not in present)
        raise RecordError(f"it has {top}{parts[0]}, but nothing in {absent}. Unpack it again.")
    return whole[0] if whole else None


def _folder(prefix: str, images: list[str]) -> list[Row]:
    names = [name for name in images if name.startswith(prefix)]
    rows, odd = unsplit.parse(names, unsplit.WITH_CAMERA)
    if odd:
        fix = "Rename or remove them, or pass your own rows to ReidSplits."
        raise RecordError(
            listing("some images are not named like 0001_c1s1_001051_00.jpg.", odd, fix)
        )
    return rows


def _msmt17(root: ImageRoot, top: str, names: list[str], include_val: bool) -> list[list[Row]]:
    second = any(name.startswith(f"{top}mask_train_v2/") for name in names)
    train, test = ("mask_train_v2", "mask_test_v2") if second else ("train", "test")

    def rows(part: str, folder: str) -> Iterator[Row]:
        file = f"{top}list_{part}.txt"
        for line, cells in enumerate(map(str.split, _lines(root, file)), 1):
            if not cells:
                continue
            name = cells[0].replace("\\", "/")
            camera = re.match(r"[^_]*_[^_]*_([0-9]{1,9})_", posixpath.basename(name))
            if not camera or len(cells) != 2 or not re.fullmatch(r"-?[0-9]{1,18}", cells[1]):
                example = "0000/0000_000_01_0303morning_0015_0.jpg 0"
                raise line_error(file, line, f"it is not like {example!r}.")
            yield f"{top}{folder}/{name}", int(cells[1]), int(camera[1])

    validation = rows("val", train) if include_val and f"{top}list_val.txt" in names else ()
    return [[*rows("train", train), *validation], [*rows("query", test)], [*rows("gallery", test)]]


def _lines(root: ImageRoot, name: str) -> list[str]:
    path = root.locate(name)
    store = root.storage.of(path)
    if store.is_file(path) and store.stat(path)[0] > MAX_LIST_BYTES:
        raise unreadable(path, f"it is over the limit of {MAX_LIST_BYTES:,} bytes")
    return read_lines(store, path)
