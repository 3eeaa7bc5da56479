"""``masks=``: find the mask of each image, check that it fits, and give it the image's changes."""

from collections.abc import Sequence

import numpy as np

from mpdata.datasets.images.augment import Choices, Size
from mpdata.datasets.images.pixels import shifted
from mpdata.datasets.images.root import MISSING, UNCHECKED, ImageRoot
from mpdata.datasets.indexing import Indexer, attempt
from mpdata.datasets.partners import Partners, find_partners
from mpdata.errors import ReadError, listing, warn
from mpdata.formats.decoder import suffixes_of
from mpdata.formats.images import class_ids
from mpdata.formats.images.class_ids import Header
from mpdata.formats.images.decoder import IMAGE_DECODERS
from mpdata.formats.images.reader import ImageReader
from mpdata.process.records.table import Records
from mpdata.storage.store import Store


def find_masks(
    where: Partners,
    images: Sequence[str],
    root: ImageRoot,
    reader: ImageReader,
    check_files: bool,
    problems: list[str],
) -> Records | None:
    """A table of the path and stamp of each image's mask, unless there are ``problems``."""
    suffixes = suffixes_of(IMAGE_DECODERS)
    found = find_partners(root.storage, "masks", where, images, suffixes, problems)
    stamps = dict.fromkeys(found.values(), UNCHECKED)
    if check_files and found:
        stamps = dict(zip(stamps, root.stamps(list(stamps)).tolist(), strict=True))
        present = {image: mask for image, mask in found.items() if stamps[mask] != MISSING}
        problems += [
            f"the mask {mask} of {image} does not exist"
            for image, mask in found.items()
            if image not in present
        ]
        problems += _misfits(present, Indexer(root.storage, root.storage.cache), reader)
    return None if problems else Records([(found[one], stamps[found[one]]) for one in images])


def _misfits(masks: dict[str, str], indexer: Indexer, reader: ImageReader) -> list[str]:
    """A sentence for each mask that is unreadable or does not fit its image."""

    def probe(store: Store, path: str) -> list[Header]:
        return [class_ids.quick_header(reader, store, path)]

    def read_whole(path: str) -> Header:
        return reader.read(indexer.storage.of(path), path, class_ids.header)

    headers: dict[str, Header | ReadError] = {}
    for label, paths in ("images", list(masks)), ("masks", list(dict.fromkeys(masks.values()))):
        found = indexer.read_headers(paths, probe, Header, label)
        for path, one in zip(paths, found, strict=True):
            headers[path] = one if isinstance(one, ReadError) else one[0]

    def fault(image: Header | ReadError, mask: Header | ReadError) -> str:
        if isinstance(mask, ReadError):
            return mask.reason
        try:
            # A bad image is refused when it is read, where on_error applies.
            _orientation(mask if isinstance(image, ReadError) else image, mask, reader.exif)
        except ValueError as error:
            return str(error)
        return ""

    problems = []
    for image, mask in masks.items():
        cause = fault(headers[image], headers[mask])
        if cause and _is_turned(headers[image], headers[mask]):
            cause = fault(attempt(read_whole, image), attempt(read_whole, mask))
        if cause:
            problems.append(f"the mask {mask} of {image} cannot be used: {cause}")
    lossy = [mask for mask in masks.values() if getattr(headers[mask], "format", "") == "JPEG"]
    if lossy and not problems:
        headline = "Some masks are JPEGs, whose compression makes false ids at the edges."
        warn(listing(headline, lossy, "Save masks as PNG."), stacklevel=4)
    return problems


def _is_turned(image: Header | ReadError, mask: Header | ReadError) -> bool:
    """Whether an orientation that the quick headers missed could make the two fit."""
    if isinstance(image, ReadError) or isinstance(mask, ReadError):
        return False
    return mask.has_ids and {image.height, image.width} == {mask.height, mask.width}


def _orientation(image: Header, mask: Header, exif: bool) -> int:
    """The EXIF orientation whose turn lays a mask on its image. ``ValueError`` if there is none."""
    if not mask.has_ids:
        raise ValueError(
            f"it has {mask.mode} pixels, not class ids. Save it as a grey or palette PNG"
        )
    own, theirs = (mask.orientation, image.orientation) if exif else (1, 1)
    height, width = image.turned(theirs)
    # A mask with no orientation was drawn on the stored pixels, or else on the upright picture.
    for orientation in (theirs, 1) if own == 1 else (own,):
        if mask.turned(orientation) == (height, width):
            return orientation
    tall, wide = mask.turned(own)
    raise ValueError(f"it is {wide} x {tall} pixels, but its image is {width} x {height}")


def decode_mask(image: Header, exif: bool, data: bytes) -> np.ndarray:
    """The ids in a mask's file, lying as its decoded image does."""
    # The sizes are compared first, so the image's max_pixels holds for the mask too.
    return class_ids.decode(data, _orientation(image, class_ids.header(data), exif))


def finish_mask(ids: np.ndarray, image: Size, size: Size, choices: Choices) -> np.ndarray:
    """The ids with the crop, size, flip and shift that their decoded image gets."""
    if choices.crop is not None:
        # With draft=True, the box is in an image that was decoded at a half or less.
        step = round(max(ids.shape) / max(image))
        rows, columns = (slice(s.start * step, s.stop * step) for s in choices.crop.slices)
        ids = ids[rows, columns]
    if ids.shape != size:
        from PIL import Image

        ids = np.asarray(Image.fromarray(ids).resize(size[::-1], Image.Resampling.NEAREST))
    return shifted(ids[:, ::-1] if choices.flip else ids, choices.shift)
