"""A dataset of images with identity and camera labels."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from mpdata.datasets import display
from mpdata.datasets.batches import Batch, Columns
from mpdata.datasets.builtin import BuiltinDataset
from mpdata.datasets.class_folders import class_rows
from mpdata.datasets.columns import Classes, ItemColumns, Names, refuse, take
from mpdata.datasets.images import arguments, ids, rows
from mpdata.datasets.images.augment import Augment
from mpdata.datasets.images.fields import FIELDS
from mpdata.datasets.images.finishing import Finisher
from mpdata.datasets.images.masks import decode_mask, find_masks
from mpdata.datasets.images.root import UNCHECKED, ImageRoot
from mpdata.datasets.images.sources import find_rows
from mpdata.datasets.partners import Partners
from mpdata.datasets.tables import SourceColumns
from mpdata.errors import one_of, warn, whole_number
from mpdata.formats.decoder import suffixes_of
from mpdata.formats.drawing import counted
from mpdata.formats.images import class_ids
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
    if the rows have a fourth field. With ``label``, ``fields`` or ``masks`` the rows need no pid,
    and items then have no ``pid`` and ``camid``.

    ``mpdata.DataLoader`` reads local images straight into each batch. That is the quickest way,
    and it needs ``size``, ``crop``, ``augment``, ``mean`` and ``std`` in place of a ``transform``.

    Args:
        records: Rows, a DataFrame, a list file or a glob of them. Pairs get camera 0. Or a
            folder, an archive, tar shards or Parquet files, with the columns that they hold.
        root: The folder or zip file that relative paths start from.
        size: Resize to ``(height, width)``, bilinear. One int gives a square.
        crop: Keep the aspect, and take this share of the shorter side from the centre. If ``size``
            is no square, it is a share of the largest central box of that shape.
        augment: An ``Augment``: random crops, flips, shifts and erasing, which follow ``seed``.
        masks: A folder of masks with the images' stems, or a function from an image's path to its
            mask's. Items gain ``mask``: [H, W] int64 class ids that lie exactly on ``img``.
        mean: With ``std``, makes ``img`` float32, ``(pixel / 255 - mean) / std``, and not uint8.
        std: One number, or one for each channel, as for ``mean``.
        color: ``"RGB"``, ``"L"`` (grey) or ``"RGBA"``, whatever the files hold.
        transform: Maps the PIL image to ``img``, in place of ``size``, ``mean`` and ``std``. It
            cannot go with ``crop``, ``augment`` or ``masks``.
        relabel: Map pids to 0..N-1 in sorted order, leaving -1 alone. See ``pid_map``.
        coerce: Convert ids such as ``"0001"`` and ``3.0``, and number names in sorted order.
        check_files: Refuse missing files now, and files that have changed when they are read.
        seed: Fixes ``rng``, ``augment`` and the global generators that ``transform`` draws from.
        on_error: ``"raise"``, or ``"replace"`` to warn and serve another item for a bad file.
        output: ``"torch"`` or ``"numpy"``.
        exif: Turn each image upright, as its EXIF orientation says.
        background: A grey level or RGB colour to show through transparent pixels. Without one,
            alpha is dropped, as Pillow does.
        value_range: The stored values of black and white, for images that use part of their depth.
        max_pixels: Refuse a larger image before decoding it.
        draft: Decode a large JPEG at 1/2, 1/4 or 1/8 scale, keeping at least twice ``size``. This
            is faster, but no longer within 2 levels of Pillow. It applies only with ``size``.
        fields: Columns of the source to put in ``records`` and in each item.
        label: The column that gives each item's ``label``. Names become positions in ``classes``.
        classes: The names of the classes, in order. By default, those in the column, sorted.
        cache: A folder in which to keep archives' directories and masks' sizes, for the next start.
        storage_options: Passed to fsspec for URLs, such as credentials or an endpoint.

    Attributes:
        records: The table of ``path``, ``pid``, ``camid`` and perhaps ``dsetid``, as in the items.
        num_pids: The number of identities, not counting -1.
        num_cams: The number of cameras.

    Raises:
        ArgumentError: An argument is out of range, or cannot go with another.
        RecordError: Some rows are invalid, or their files or masks are missing. It lists them.
        ReadError: A list or archive is unreadable. A bad image raises it when its item is read.

    Example:
        >>> from PIL import Image
        >>> rows = [("a.jpg", 17, 0), ("b.jpg", 42, 1)]
        >>> for name, _, _ in rows:
        ...     Image.new("RGB", (64, 128), "teal").save(name)
        >>> people = mpdata.ImageListDataset(rows, size=(256, 128), mean=0.5, std=0.5)
        >>> batch = next(iter(mpdata.DataLoader(people, batch_size=2)))
        >>> batch["img"].shape, batch["pid"].tolist()
        (torch.Size([2, 3, 256, 128]), [17, 42])
    """

    _stamps: Records
    _mpdata_sibling_size: tuple[int, int] | None = None  # ``ReidSplits`` sets it.
    # A dataset that release 0.1 pickled has none of these three.
    _mpdata_crop: float | None = None
    _mpdata_augment: Augment | None = None
    _mpdata_masks: Records | None = None  # The path and stamp of each row's mask.

    def __init__(
        self,
        records: rows.Rows,
        *,
        root: AnyPath | None = None,
        size: int | tuple[int, int] | None = None,
        crop: float | None = None,
        augment: Augment | None = None,
        masks: Partners | None = None,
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
        size = self._target_size = arguments.size(size)
        if transform is not None:
            arguments.check_beside_transform(size, mean, crop, augment, masks)
        self._mpdata_crop = crop = arguments.crop(crop, size)
        self._mpdata_augment = arguments.augment(augment, size, crop)
        self._image_reader = reader = ImageReader(
            color=one_of("color", color, *CHANNELS),
            exif=exif,
            background=arguments.background(background),
            value_range=arguments.value_range(value_range),
            max_pixels=whole_number("max_pixels", max_pixels),
            draft=arguments.draft_size(size, crop, augment) if draft else None,
        )
        self._scale_and_shift = arguments.scale_and_shift(mean, std, CHANNELS[color])

        place = ImageRoot(root, Storage(options=storage_options, cache=cache))
        self._mpdata_storage = place.storage
        keys = ("img", "impath") if masks is None else ("img", "impath", "mask")
        wanted = ItemColumns(fields, label, classes, keys)
        needs_pid = fields is None and label is None and masks is None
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
        if masks is not None:
            self._mpdata_masks = find_masks(masks, paths, place, reader, check_files, problems)
        refuse(problems)
        self._set_rows(table, stamps)
        # A saved table is mapped, so keeping it lets the ranks of a machine share one copy.
        own = self.records
        if isinstance(records, Records) and records.names == own.names and records == own:
            self.records, self.paths = records, records.column("path")

    @classmethod
    def from_folder(cls: type[Self], root: AnyPath, **options: Any) -> Self:
        """The images of a folder that has one folder for each class, with ``label`` in each item.

        Classes and items are in the order of torchvision's ``ImageFolder``.

        Args:
            root: The folder, which may also be an archive, a folder in one, or a URL.
            **options: The constructor's other arguments, such as ``size`` and ``augment``.

        Returns:
            A dataset whose ``classes`` are the names of the folders.

        Raises:
            ArgumentError: ``root`` is not a folder.
            RecordError: ``root`` has no folders with images.

        Example:
            >>> from pathlib import Path
            >>> from PIL import Image
            >>> for name in ("cat", "dog"):
            ...     Path("pets", name).mkdir(parents=True)
            ...     Image.new("RGB", (40, 30)).save(f"pets/{name}/1.jpg")
            >>> pets = mpdata.ImageListDataset.from_folder("pets", size=16)
            >>> pets.classes, pets[1]["label"]
            (['cat', 'dog'], 1)
        """
        found, options = class_rows(root, suffixes_of(IMAGE_DECODERS), options)
        return cls(found, **options)

    def _mpdata_keep(self, rows: np.ndarray) -> None:
        self._mpdata_count_ids()
        self._stamps, self._item_count = take(self._stamps, rows), len(rows)
        if self._mpdata_masks is not None:
            self._mpdata_masks = take(self._mpdata_masks, rows)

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
        """A new dict from each pid as it was given to the pid in the items.

        Example:
            >>> rows = [("a.jpg", 42), ("b.jpg", 17)]
            >>> mpdata.ImageListDataset(rows, relabel=True, check_files=False).pid_map
            {17: 0, 42: 1}
        """
        return self._id_map("pid")

    @property
    def camid_map(self) -> dict[int | str, int]:
        """A new dict from each camid as it was given to the camid in the items.

        Example:
            >>> rows = [("a.jpg", 1, "lobby"), ("b.jpg", 1, "gate")]
            >>> mpdata.ImageListDataset(rows, coerce=True, check_files=False).camid_map
            {'gate': 0, 'lobby': 1}
        """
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
        image, mask = self._mpdata_decode(
            index, path, reader.pixels if self.transform is None else reader.image
        )
        item = self._mpdata_keyed(image, mask, path, values)
        if self._mpdata_columns:
            self._mpdata_columns.add_to(item, self.records, index)
        return item

    def _mpdata_batch_draws(self) -> tuple[str, ...]:
        return () if self._mpdata_augment is None else ("augment",)

    def _mpdata_read_batch(self, batch: Batch) -> Columns:
        rows = batch.indices.tolist()
        paths, *values = map(list, zip(*(self.records[row] for row in rows), strict=True))
        files = map(self._mpdata_decode, rows, paths, itertools.repeat(bytes))
        bits = batch.bits["augment"].tolist() if batch.bits else [0] * len(rows)
        images, masks = self._mpdata_finisher().batch(files, bits, batch.empty)
        columns = self._mpdata_keyed(images, masks, paths, values)
        if self._mpdata_columns:
            self._mpdata_columns.add_to_batch(columns, self.records, batch.indices)
        return columns

    def _mpdata_keyed(self, image: Any, mask: Any, path: Any, values: list[Any]) -> dict[str, Any]:
        """The parts of an item or a batch under their keys. ``values`` is the rest of its row."""
        if not self._numberings:  # The rows have no ids.
            item = {"img": image, "impath": path}
        else:
            item = {"img": image, "pid": values[0], "camid": values[1], "impath": path}
            if len(values) > 2 and self.records.names[3] == "dsetid":  # type: ignore[index]
                item["dsetid"] = values[2]
        return item if mask is None else {**item, "mask": mask}

    def _mpdata_decode(
        self, row: int, path: str, decode: Callable[[bytes], T]
    ) -> tuple[T, np.ndarray | None]:
        """What ``decode`` makes of a row's image file, and its mask if there are masks."""
        (stamp,) = self._stamps[row]
        if self._mpdata_masks is None:
            return self._mpdata_read_file(path, stamp, decode), None
        image, header = self._mpdata_read_file(
            path, stamp, lambda data: (decode(data), class_ids.header(data, self._image_reader))
        )
        path, stamp = self._mpdata_masks[row]
        to_ids = functools.partial(decode_mask, header, self._image_reader.exif)
        return image, self._mpdata_read_file(path, stamp, to_ids)

    def _mpdata_read_file(self, path: str, stamp: int, decode: Callable[[bytes], T]) -> T:
        store = self._mpdata_storage.of(path)
        read = functools.partial(self._image_reader.read, store, path, decode)
        return read() if stamp == UNCHECKED else self._mpdata_copies.read(store, path, stamp, read)

    def _mpdata_stored(self, row: int) -> tuple[Image, np.ndarray | None]:
        return self._mpdata_decode(row, self.records[row][0], self._image_reader.image)

    def _mpdata_ids_of(self, row: int) -> tuple[int | None, int | None]:
        return self.records[row][1:3] if self._numberings else (None, None)

    def _mpdata_display(self) -> tuple[list[str], str]:
        def figure(row: int) -> str:
            columns, (image, mask) = self._mpdata_columns, self._mpdata_stored(row)
            caption = columns.caption(self.records, row) if columns else ""
            return display.image_figure(
                image, self.records[row][0], *self._mpdata_ids_of(row), caption, mask=mask
            )

        facts = [counted(self.num_pids, "id"), counted(self.num_cams, "camera")]
        facts = facts if self._numberings else []
        return facts, display.sheet(self.records.column("path"), figure, wide=False)

    @functools.cached_property
    def _mpdata_storage(self) -> Storage:  # type: ignore[override]
        """The constructor sets it. A dataset that release 0.1 pickled has ``_zips`` instead."""
        return Storage(ZipStore(archive=old.path) for old in vars(self).get("_zips", ()))

    def _finish_item(self, item: dict[str, Any], index: int) -> dict[str, Any]:
        if self.transform is None:
            bits = 0 if self._mpdata_augment is None else self._mpdata_random(index, "augment")
            mask = None if self._mpdata_masks is None else item["mask"]
            image, mask = self._mpdata_finisher().item(item["img"], mask, bits)
            item["img"] = self._as_output(image)
            if mask is not None:
                item["mask"] = self._as_output(mask)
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
            warn(
                f"size={size} applies only to the splits that have no transform, and this one's "
                f"transform gives images of shape {shape}. Resize in the transform too.",
                stacklevel=4,
            )

    def _mpdata_finisher(self) -> Finisher:
        """It is not kept, since a dataset that release 0.1 pickled has only these attributes."""
        return Finisher(
            self._image_reader,
            self._target_size,
            self._mpdata_crop,
            self._mpdata_augment,
            self._scale_and_shift,
        )
