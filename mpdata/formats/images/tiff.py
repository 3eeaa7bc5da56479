"""The kinds of TIFF that Pillow would misread without a word. Each is corrected or refused."""

import io
from typing import Any

from mpdata.formats.images.tiles import raw_mode, with_raw_mode

SUBFILE, BITS, PHOTOMETRIC, SAMPLES, PLANAR, SUB_IMAGES, FORMAT = 254, 258, 262, 277, 284, 330, 339
MAGICS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MAX_PREVIEWS = 16
# libtiff gives numbers in the machine's byte order, but Pillow unpacks these in the file's.
NATIVE = {"I;16BS": "I;16NS", "I;32BS": "I;32NS", "F;32BF": "F;32NF"}


def prepare(image: Any) -> None:
    """Make an opened TIFF load the right pixels."""
    if _is_preview(image):
        _leave_previews(image)
    if not image.tile:
        return
    if image.tile[0][0] == "libtiff":
        if native := NATIVE.get(raw_mode(image.tile[0])):
            image.tile = [with_raw_mode(image.tile[0], native)]
        return
    tags, planes = image.tag_v2, 1
    if tags.get(PLANAR) == 2:
        planes = len(image.getbands())
        _unpack_planes(image)
    boxes = [box for _, box, offset, _ in image.tile if offset]
    area = sum((right - left) * (bottom - top) for left, top, right, bottom in boxes)
    if area < planes * image.width * image.height:
        raise ValueError("some of its strips or tiles were never written")


def require_alpha(image: Any) -> None:
    if image.mode in ("LA", "La", "PA") and image.tag_v2.get(PLANAR) == 2:
        raise ValueError("Pillow loses the alpha plane of a grey TIFF. Save it as a PNG.")


def _is_preview(image: Any) -> bool:
    return bool(image.tag_v2.get(SUBFILE, 0) & 1)


def _leave_previews(image: Any) -> None:
    """Go to the first page that is not a reduced copy of another."""
    has_hidden_image = SUB_IMAGES in image.tag_v2
    for page in range(1, MAX_PREVIEWS):
        try:
            image.seek(page)
        except EOFError:
            break
        if not image.tag_v2.get(SUBFILE, 0) & 5:  # 4 marks a mask.
            return
    if has_hidden_image:
        raise ValueError(
            "Pillow can read only its preview, as with a camera's raw file. Convert it first."
        )
    image.seek(0)


def _unpack_planes(image: Any) -> None:
    """Pillow takes each uncompressed plane for plain bytes, or for native 32-bit numbers."""
    tags = image.tag_v2
    bits, order = tags.get(BITS, (1,))[0], "L" if tags.prefix == b"II" else "B"
    if bits == 16 and all(raw_mode(tile) in tuple("RGBA") for tile in image.tile):
        image.tile = [with_raw_mode(tile, f"{raw_mode(tile)};16{order}") for tile in image.tile]
        return
    is_native = bits in (1, 8) or (bits, order) == (32, "L")
    if not is_native or (tags.get(PHOTOMETRIC, 0) == 0 and bits != 32):
        raise ValueError(
            f"Pillow misreads an uncompressed TIFF with planes of this kind ({bits} bits). "
            "Save it with contiguous samples, or compressed."
        )


def unsupported(data: bytes) -> str:
    """What kind of TIFF this is, for a file that Pillow cannot open, or "" if that is unclear."""
    from PIL.TiffImagePlugin import ImageFileDirectory_v2

    try:
        tags = ImageFileDirectory_v2(data[: 16 if b"+" in data[:4] else 8])
        stream = io.BytesIO(data)
        stream.seek(tags.next)
        tags.load(stream)
        kind = {1: "unsigned", 2: "signed", 3: "float"}.get(tags.get(FORMAT, (1,))[0], "complex")
        return f"{tags.get(SAMPLES, 1)} channel(s) of {tags[BITS][0]}-bit {kind} values"
    except Exception:
        return ""
