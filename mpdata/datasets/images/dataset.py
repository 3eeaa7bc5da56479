"""A dataset of images with identity and camera labels."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from mpdata.datasets import display
from mpdata.datasets.builtin import BuiltinDataset
from mpdata.datasets.class_folders import class_rows
from mpdata.datasets.columns import Classes, ItemColumns, Names, refuse, take
from mpdata.datasets.images import ids, rows
from mpdata.datasets.images.fields import FIELDS
from mpdata.datasets.images.pixels import planes, resize
from mpdata.datasets.images.root import UNCHECKED, ImageRoot
from mpdata.datasets.images.sources import find_rows
from mpdata.datasets.tables import SourceColumns
from mpdata.errors import ArgumentError, one_of, whole_number
from mpdata.formats.decoder import suffixes_of
from mpdata.formats.drawing import counted
from mpdata.formats.images.decoder import IMAGE_DECODERS
from mpdata.formats.images.reader import CHANNELS, MAX_PIXELS, ImageReader
from mpdata.process.records.table import Records
from mpdata.storage.mounts import Storage
from mpdata.storage.paths import AnyPath
from mpdata.storage.zip import ZipStore

if TYPE_CHECKING:
    from PIL.Image import Image

T = TypeVar("T")
Self = TypeVar("Self", bound="ImageListDataset")


class ImageListDataset(BuiltinDataset):
    """Images from ``(path, pid, camid)`` rows, which are all checked at construction.

    An item is ``{"img": [C, H, W], "pid": int, "camid": int, "impath": str}``, with ``dsetid``
    if the rows have a fourth field. With ``label`` or ``fields`` the rows need no pid, and items
    then have no ``pid`` and ``camid``.

    Args:
        records: Rows, a DataFrame, a list file or a glob of them. Pairs get camera 0. Or a
            folder, an archive, tar shards or Parquet files, with the columns that they hold.
        root: The folder or zip file that relative paths start from.
        size: Resize to ``(height, width)``, bilinear.
        mean: With ``std``, makes ``img`` float32, ``(pixel / 255 - mean) / std``, and not uint8.
        std: One number, or one for each channel, as for ``mean``.
        color: ``"RGB"``, ``"L"`` (grey) or ``"RGBA"``, whatever the files hold.
        transform: Maps the PIL image to ``img``, in place of ``size``, ``mean`` and ``std``.
        relabel: Map pids to 0..N-1 in sorted order, leaving -1 alone. See ``pid_map``.
        coerce: Convert ids such as ``"0001"`` and ``3.0``, and number names in sorted order.
        check_files: Refuse missing files now, and files that have changed when they are read.
        seed: Fixes ``rng`` and the global generators that ``transform`` draws from.
        on_error: ``"raise"``, or ``"replace"`` to warn and serve another item for a bad file.
        output: ``"torch"`` or ``"numpy"``.
        exif: Turn each image upright, as its EXIF orientation says.
        background: A grey level or RGB colour to show through transparent pixels. Without one,
            alpha is dropped, as Pillow does.
        value_range: The stored values of black and white in grey images of more than 8 bits.
        max_pixels: Refuse a larger image before decoding it.
        draft: Decode a large JPEG at 1/2, 1/4 or 1/8 scale, keeping at least twice ``size``. This
            is faster, but no longer within 2 levels of Pillow. It applies only with ``size``.
        fields: Columns of the source to put in ``records`` and in each item.
        label: The column that gives each item's ``label``. Names become positions in ``classes``.
        classes: The names of the classes, in order. By default, those in the column, sorted.
        cache: A folder in which to keep the directories of archives, for a quicker next start.
        storage_options: Passed to fsspec for URLs, such as credentials or an endpoint.

    Attributes:
        records: The table of ``path``, ``pid``, ``camid`` and perhaps ``dsetid``, as in the items.
        num_pids: The number of identities, not counting -1.
        num_cams: The number of cameras.
    """

    _stamps: Records
    _mpdata_sibling_size: tuple[int, int] | None = None  # ``ReidSplits`` sets it.

    def __init__(
        self,
        records: rows.Rows,
        *,
        root: AnyPath | None = None,
        size: tuple[int, int] | None = None,
        mean: ArrayLike | None = None,
        std: ArrayLike | None = None,
        color: str = "RGB",
        transform: Callable[[Image], Any] | None = None,
        relabel: bool = False,
        coerce: bool = False,
        check_files: bool = True,
        seed: int | None = None,
        on_error: str = "raise",
        output: str = "torch",
        exif: bool = True,
        background: int | tuple[int, int, int] | None = None,
        value_range: tuple[float, float] | None = None,
        max_pixels: int = MAX_PIXELS,
        draft: bool = False,
        fields: Names = None,
        label: str | None = None,
        classes: Classes = None,
        cache: AnyPath | None = None,
        storage_options: Mapping[str, object] | None = None,
    ) -> None:
        super().__init__(transform=transform, seed=seed, on_error=on_error, output=output)
        self._target_size = _size(size)
        self._image_reader = ImageReader(
            color=one_of("color", color, *CHANNELS),
            exif=exif,
            background=_background(background),
            value_range=_value_range(value_range),
            max_pixels=whole_number("max_pixels", max_pixels),
            draft=self._target_size if draft else None,
        )
        self._scale_and_shift = _scale_and_shift(mean, std, CHANNELS[color])
        if transform is not None and (size is not None or mean is not None):
            warnings.warn(
                "size, mean and std are not applied when there is a transform. "
                "Resize and normalise in the transform.",
                stacklevel=2,
            )

        place = ImageRoot(root, Storage(options=storage_options, cache=cache))
        self._mpdata_storage = place.storage
        wanted = ItemColumns(fields, label, classes, ("img", "impath"))
        needs_pid = fields is None and label is None
        columns = find_rows(records, place, wanted, needs_pid)
        paths, stamps = rows.check(columns, place, coerce=coerce, check_files=check_files)
        table: dict[str, Any] = {"path": paths}
        self._numberings: dict[str, Records | None] = {}
        for name in FIELDS[1:]:
            if name in columns.values:
                table[name], self._numberings[name] = rows.number(
                    name, columns, relabel=relabel and name == "pid"
                )
        problems: list[str] = []
        if wanted.keys:
            wanted.extend(table, SourceColumns(place.storage, paths, columns.origins), problems)
            self._mpdata_columns = wanted
        refuse(problems)
        self._set_rows(table, stamps)
        # A saved table is mapped, so keeping it lets the ranks of a machine share one copy.
        own = self.records
        if isinstance(records, Records) and records.names == own.names and records == own:
            self.records, self.paths = records, records.column("path")

    @classmethod
    def from_folder(cls: type[Self], root: AnyPath, **options: Any) -> Self:
        """The images of a folder that has one folder for each class, with ``label`` in each item.

        Classes and items are in the order of torchvision's ``ImageFolder``. The other arguments
        are the constructor's.
        """
        found, options = class_rows(root, suffixes_of(IMAGE_DECODERS), options)
        return cls(found, **options)

    def _mpdata_keep(self, rows: np.ndarray) -> None:
        self._mpdata_count_ids()
        self._stamps, self._item_count = take(self._stamps, rows), len(rows)

    def _mpdata_count_ids(self) -> None:
        pids, cameras = (
            np.unique(self.records.column(name) if name in self._numberings else [])
            for name in ("pid", "camid")
        )
        self.num_pids, self.num_cams = int(np.count_nonzero(pids != ids.UNLABELLED)), len(cameras)

    def _set_rows(self, table: dict[str, Any], stamps: np.ndarray) -> None:
        self.records = Records.from_columns(table)
        self.paths = self.records.column("path")
        self._mpdata_count_ids()
        self._stamps = Records.from_columns({"stamp": stamps})
        self._item_count = len(stamps)

    @property
    def pid_map(self) -> dict[int | str, int]:
        """A new dict from each pid as it was given to the pid in the items."""
        return self._id_map("pid")

    @property
    def camid_map(self) -> dict[int | str, int]:
        """A new dict from each camid as it was given to the camid in the items."""
        return self._id_map("camid")

    def _id_map(self, name: str) -> dict[int | str, int]:
        if name not in self._numberings:
            return {}
        numbering = self._numberings[name]
        if numbering is None:
            return {number: number for number in np.unique(self.records.column(name)).tolist()}
        return ids.unpack(numbering)

    def _repr_fields(self) -> str:
        if not self._numberings:
            return f"images={self._item_count}"
        return f"images={self._item_count}, pids={self.num_pids}, cams={self.num_cams}"

    def _read_item(self, index: int) -> dict[str, Any]:
        path, *values = self.records[index]
        reader = self._image_reader
        image = self._decode_image(
            path, index, reader.pixels if self.transform is None else reader.image
        )
        if not self._numberings:  # The rows have no ids.
            item = {"img": image, "impath": path}
        else:
            item = {"img": image, "pid": values[0], "camid": values[1], "impath": path}
            if len(values) > 2 and self.records.names[3] == "dsetid":  # type: ignore[index]
                item["dsetid"] = values[2]
        if self._mpdata_columns:
            self._mpdata_columns.add_to(item, self.records, index)
        return item

    def _decode_image(self, path: str, index: int, decode: Callable[[bytes], T]) -> T:
        (stamp,) = self._stamps[index]
        store = self._mpdata_storage.of(path)
        read = functools.partial(self._image_reader.read, store, path, decode)
        return read() if stamp == UNCHECKED else self._mpdata_copies.read(store, path, stamp, read)

    def _mpdata_stored_image(self, index: int) -> Image:
        return self._decode_image(self.records[index][0], index, self._image_reader.image)

    def _mpdata_ids_of(self, row: int) -> tuple[int | None, int | None]:
        return self.records[row][1:3] if self._numberings else (None, None)

    def _mpdata_display(self) -> tuple[list[str], str]:
        def draw(row: int) -> str:
            columns, image = self._mpdata_columns, self._mpdata_stored_image(row)
            caption = columns.caption(self.records, row) if columns else ""
            return display.image_figure(
                image, self.records[row][0], *self._mpdata_ids_of(row), caption
            )

        facts = [counted(self.num_pids, "id"), counted(self.num_cams, "camera")]
        facts = facts if self._numberings else []
        return facts, display.sheet(self.records.column("path"), draw, wide=False)

    @functools.cached_property
    def _mpdata_storage(self) -> Storage:  # type: ignore[override]
        """The constructor sets it. A dataset that release 0.1 pickled has ``_zips`` instead."""
        return Storage(ZipStore(archive=old.path) for old in vars(self).get("_zips", ()))

    def _finish_item(self, item: dict[str, Any], index: int) -> dict[str, Any]:
        if self.transform is None:
            item["img"] = self._as_output(self._pixels(item["img"]))
        else:
            item["img"] = self._run_transform(item["img"], index)
            if self._mpdata_sibling_size is not None:
                self._mpdata_compare_size(item["img"])
        return item

    def _mpdata_compare_size(self, image: Any) -> None:
        """Warn once if the transform's result is not the size that the other splits have."""
        size, self._mpdata_sibling_size = self._mpdata_sibling_size, None
        shape = tuple(getattr(image, "shape", ())) or (
            image.size[::-1] if hasattr(image, "getpixel") else ()
        )
        if len(shape) >= 2 and size not in (shape[-2:], shape[:2]):
            warnings.warn(
                f"size={size} applies only to the splits that have no transform, and this one's "
                f"transform gives images of shape {shape}. Resize in the transform too.",
                stacklevel=4,
            )

    def _pixels(self, pixels: np.ndarray) -> np.ndarray:
        color = self._image_reader.color
        if self._target_size is not None:
            pixels = resize(pixels, self._target_size, has_alpha=color == "RGBA")
        return planes(pixels, CHANNELS[color], self._scale_and_shift)


def _size(size: Sequence[int] | None) -> tuple[int, int] | None:
    if size is None:
        return None
    try:
        height, width = size
    except (TypeError, ValueError):
        raise ArgumentError(f"size must be (height, width), not {size!r}.") from None
    height, width = whole_number("size[0]", height), whole_number("size[1]", width)
    if height * width > MAX_PIXELS:
        raise ArgumentError(f"size={size!r} is over the limit of {MAX_PIXELS:,} pixels.")
    return height, width


def _numbers(name: str, value: object, counts: tuple[int, ...], wanted: str) -> np.ndarray:
    try:
        numbers = np.asarray(value).ravel()
    except (TypeError, ValueError):
        numbers = np.empty(0)
    if (
        numbers.dtype.kind not in "iuf"
        or len(numbers) not in counts
        or not all(np.isfinite(numbers))
    ):
        raise ArgumentError(f"{name} must be {wanted}, not {value!r}.")
    return numbers.astype(np.float64)


def _scale_and_shift(
    mean: ArrayLike | None, std: ArrayLike | None, channels: int
) -> np.ndarray | None:
    if mean is None and std is None:
        return None
    if mean is None or std is None:
        raise ArgumentError("Pass both mean and std, or neither. mean=0, std=1 gives [0, 1].")
    wanted = f"one number, or one for each of the image's channels ({channels})"
    centre = _numbers("mean", mean, (1, channels), wanted)
    spread = _numbers("std", std, (1, channels), wanted)
    if spread.min() <= 0:
        raise ArgumentError(f"std must be above 0, not {std!r}.")
    if centre.max() > 1:
        warnings.warn(
            f"mean={mean!r} is above 1, but pixels are scaled to [0, 1] first. "
            "Divide mean and std by 255.",
            stacklevel=3,
        )
    pairs = np.empty((channels, 2), np.float32)
    pairs[:, 0], pairs[:, 1] = 1 / (255 * spread), -centre / spread
    return pairs


def _background(value: object) -> tuple[int, ...] | None:
    if value is None:
        return None
    wanted = "a grey level or (red, green, blue), in ints from 0 to 255"
    levels = _numbers("background", value, (1, 3), wanted)
    if np.asarray(value).dtype.kind == "f" or levels.min() < 0 or levels.max() > 255:
        raise ArgumentError(f"background must be {wanted}, not {value!r}.")
    return tuple(map(int, np.broadcast_to(levels, 3)))


def _value_range(value: object) -> tuple[float, ...] | None:
    if value is None:
        return None
    black, white = _numbers("value_range", value, (2,), "(black, white)").tolist()
    if black >= white:
        raise ArgumentError(
            f"value_range must be (black, white) with black < white, not {value!r}."
        )
    return black, white
