"""``masks=``: ids as stored, lying on their images, and refused at once if they cannot."""

import base64
import io
import re
import shutil
import struct
import tarfile
import zlib

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

import mpdata
from mpdata import Augment, ImageListDataset, ReadError, RecordError, ReidSplits
from tests.helpers import load
from tests.servers import bucket, web  # noqa: F401

IDS = np.arange(24, dtype=np.uint8).reshape(4, 6)


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("images", "masks"):
        (tmp_path / name).mkdir()


def save(path, pixels, orientation=None, **options):
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][274] = orientation
    Image.fromarray(pixels).save(path, **options)


def pairs(count=3):
    """Each grey image equals its mask."""
    for n in range(count):
        save(f"images/{n}.png", IDS + n)
        save(f"masks/{n}.png", IDS + n)


def segmented(source="images", masks="masks", **options):
    return ImageListDataset(source, masks=masks, **{"color": "L", "output": "numpy", **options})


def agree(items):
    return [np.array_equal(item["img"][0], item["mask"]) for item in items]


def test_a_folder_of_images_is_a_source_and_masks_collate(method):
    pairs()
    dataset = ImageListDataset("images", masks="masks")
    (batch,) = load(dataset, method, batch_size=3)
    assert set(batch) == {"img", "mask", "impath"}
    assert batch["mask"].dtype == torch.int64
    assert np.array_equal(batch["mask"], [IDS, IDS + 1, IDS + 2])


def test_rows_keep_their_ids_and_a_function_finds_masks_after_select():
    pairs()
    rows = [(f"images/{n}.png", 7 + n, 1) for n in range(3)]
    dataset = segmented(rows, lambda path: f"masks/{path[-5:]}").select([2, 0])
    assert [(item["pid"], item["camid"], item["mask"][0, 0]) for item in dataset] == [
        (9, 1, 2),
        (7, 1, 0),
    ]


@pytest.mark.parametrize("size", [(20, 24), (90, 70)], ids=["smaller", "larger"])
@pytest.mark.parametrize("flip", [0, 0.5, 1])
@pytest.mark.parametrize("shift", [0, 4])
@pytest.mark.parametrize("cut", [{}, {"crop": 0.6}, {"scale": (0.1, 1)}], ids=str)
def test_a_mask_names_the_pixel_that_its_image_shows(size, flip, shift, cut):
    # Red is the row and green is the column, and each pixel has an id of its own.
    rows, columns = np.mgrid[:48, :60]
    save("images/a.png", np.dstack([4 * rows, 4 * columns, 0 * rows + 255]).astype(np.uint8))
    save("masks/a.png", (1 + rows * 60 + columns).astype(np.uint16))
    augment = Augment(scale=cut.get("scale"), flip=flip, shift=shift)
    options = {"size": size, "crop": cut.get("crop"), "augment": augment, "color": "RGB"}
    for item in segmented([("images/a.png", 0)] * 12, seed=0, **options):
        (red, green, blue), mask = item["img"].astype(int), item["mask"]
        assert mask.shape == size
        assert np.array_equal(mask == 0, blue == 0)  # The border of a shift is class 0.
        row, column = np.divmod(mask - 1, 60)
        # They may differ by half a pixel, which is 2 levels, and by rounding.
        assert np.abs(red - 4 * row)[mask > 0].max() <= 3
        assert np.abs(green - 4 * column)[mask > 0].max() <= 3


def test_erasing_leaves_the_mask_alone():
    save("images/a.png", np.full((40, 60), 9, np.uint8))
    save("masks/a.png", np.full((40, 60), 3, np.uint8))
    item = segmented(augment=Augment(erase=1), seed=0)[0]
    assert (item["img"] == 0).any()
    assert (item["mask"] == 3).all()


@pytest.mark.parametrize("cut", [{"crop": 0.8}, {"augment": Augment(scale=(0.6, 1), flip=0.5)}])
def test_a_mask_lies_on_an_image_that_was_decoded_at_a_reduced_scale(cut):
    ramp = np.tile(np.linspace(0, 255, 611).astype(np.uint8), (403, 1))
    save("images/a.jpg", ramp, 6, quality=95)
    save("masks/a.png", ramp)
    for item in segmented([("images/a.jpg", 0)] * 5, size=16, draft=True, seed=0, **cut):
        assert np.abs(item["img"][0] - item["mask"]).max() <= 4


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def packed_png(ids, bits):
    """Pillow writes no grey PNG of 2 or 4 bits."""
    rows = np.packbits(np.unpackbits(ids[..., None], 2)[..., -bits:].reshape(len(ids), -1), 1)
    head = struct.pack(">IIBBBBB", *ids.shape[::-1], bits, 0, 0, 0, 0)
    body = zlib.compress(np.pad(rows, ((0, 0), (1, 0))).tobytes())
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", head) + chunk(b"IDAT", body) + chunk(b"IEND", b"")


def test_ids_are_as_stored_in_every_kind_of_file(tmp_path):
    wide, masks = IDS.astype(np.int64), tmp_path / "masks"
    arrays = {
        "grey.png": IDS,
        "deep.png": (wide * 2849).astype(np.uint16),
        "big-endian.tif": (wide * 2849).astype(">u2"),
        "signed.tif": (wide * 100_000 - 1).astype(np.int32),
        "float.tif": IDS.astype(np.float32),
        "binary.png": IDS % 3 == 0,
        "full.pgm": IDS,
    }
    for name, ids in arrays.items():
        save(masks / name, ids)
    palette = Image.fromarray(IDS)
    palette.putpalette(bytes(range(255, 183, -1)))
    for name in ("palette.png", "indexed.gif", "bitmap.bmp", "mapped.tif"):
        palette.save(masks / name, optimize=False, **{"transparency": 1} if "png" in name else {})
        arrays[name] = IDS
    for bits in (2, 4):
        arrays[f"{bits}.png"] = IDS % 2**bits
        (masks / f"{bits}.png").write_bytes(packed_png(IDS % 2**bits, bits))
    arrays["short.pgm"], arrays["long.pgm"] = IDS, (wide * 40).astype(">u2")
    (masks / "short.pgm").write_bytes(b"P5 6 4 23\n" + IDS.tobytes())
    (masks / "long.pgm").write_bytes(b"P5 6 4 1000\n" + arrays["long.pgm"].tobytes())
    # In this TIFF 0 means white, so Pillow inverts the values as it writes and reads.
    save(masks / "white.tif", 255 - IDS, tiffinfo={262: 0})
    assert IDS.tobytes() in (masks / "white.tif").read_bytes()
    arrays["white.tif"] = IDS

    rows = [(f"images/{name.partition('.')[0]}.jpg", 0) for name in arrays]
    for path, _ in rows:
        save(path, IDS)
    same, doubled = segmented(rows, value_range=(0, 9)), segmented(rows, size=(8, 12))
    for at, (name, ids) in enumerate(arrays.items()):
        assert np.array_equal(same[at]["mask"], ids), name
        assert np.array_equal(doubled[at]["mask"], ids.repeat(2, 0).repeat(2, 1)), name


@pytest.mark.parametrize("suffix", ["png", "tif", "jpg"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_mask_turns_with_its_image(orientation, suffix):
    for name in "abcd":
        save(f"images/{name}.{suffix}", IDS, orientation)
    save("tagged.png", IDS, orientation)
    upright = np.asarray(ImageOps.exif_transpose(Image.open("tagged.png")))
    save("masks/a.png", IDS)
    save("masks/b.png", IDS, orientation)
    save("masks/c.tif", IDS, orientation)
    save("masks/d.png", IDS if upright.shape == IDS.shape else upright)
    for item in segmented():
        assert item["img"].shape[1:] == upright.shape
        assert np.array_equal(item["mask"], upright)
    for item in segmented(f"images/[abc].{suffix}", exif=False):
        assert np.array_equal(item["mask"], IDS)


def test_an_orientation_after_the_pixels_of_a_long_png_is_found(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (300, 400), np.uint8)
    save(file := tmp_path / "images/a.png", pixels)
    exif = Image.Exif()
    exif[274] = 8
    data = file.read_bytes()
    file.write_bytes(data[:-12] + chunk(b"eXIf", exif.tobytes()[6:]) + data[-12:])
    save("masks/a.png", np.rot90(pixels))
    assert agree(segmented()) == [True]


def test_one_error_names_every_kind_of_bad_mask(tmp_path):
    pairs(6)
    (tmp_path / "masks/1.png").unlink()
    save("masks/2.png", IDS.T.copy())
    save("masks/3.png", np.dstack([IDS] * 3))
    (tmp_path / "masks/4.png").write_text("not an image")
    (tmp_path / "masks/5.png").write_text("")
    for masks in ("masks", lambda path: f"masks/{path[-5:]}"):
        with pytest.raises(RecordError, match="5 problems") as caught:
            segmented(masks=masks)
        for line in (
            r"1\.png (is not in|does not exist)",
            r"2\.png.* 4 x 6 pixels, but its image is 6 x 4",
            r"3\.png.* RGB pixels, not class ids",
            r"4\.png.* not an image",
            r"5\.png.* empty",
        ):
            assert re.search(line, str(caught.value))
    unchecked = segmented(masks=masks, check_files=False)
    for index in range(1, 6):
        with pytest.raises(ReadError, match=rf"Item {index}: .*masks.{index}\.png"):
            unchecked[index]


def test_files_that_are_bad_when_read_are_named_or_replaced_as_pairs(tmp_path):
    pairs(9)
    (tmp_path / "images/0.png").write_text("not an image")
    file = tmp_path / "masks/1.png"
    file.write_bytes(file.read_bytes()[:-30])
    (tmp_path / "masks/2.png").unlink()
    save("masks/2.tif", IDS.astype(np.float32) / 2)
    dataset, lenient = segmented(), segmented(on_error="replace")
    save("masks/3.png", IDS * 0)
    for index, cause in enumerate(["not an image", "truncated", "whole numbers", "changed"]):
        with pytest.raises(ReadError, match=rf"{'masks' if index else 'images'}.{index}.*{cause}"):
            dataset[index]
    with pytest.warns(UserWarning, match="Another item is served"):
        assert all(agree(lenient))
    errors = mpdata.scan(dataset, progress=False).errors
    assert [str(tmp_path / "masks") in error.cause for error in errors] == [False, *[True] * 3]


def test_jpeg_masks_draw_a_warning():
    save("images/a.png", IDS)
    save("masks/a.jpg", IDS)
    with pytest.warns(UserWarning, match="false ids"):
        segmented()


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_masks_are_read_from_archives_with_a_cache(tmp_path, tmp_path_factory, kind, method):
    pairs()
    archive = shutil.make_archive(tmp_path_factory.mktemp("archives") / "set", kind, tmp_path)
    for source in (f"{archive}/images", f"{archive}/images", "images"):
        dataset = segmented(source, f"{archive}/masks", cache="cache")
        assert agree(load(dataset, method)) == [True] * 3


def test_masks_may_be_another_column_of_a_parquet_file(tmp_path):
    pyarrow, parquet = map(pytest.importorskip, ("pyarrow", "pyarrow.parquet"))
    pairs()
    cells = [{"bytes": file.read_bytes(), "path": None} for file in tmp_path.glob("masks/*")]
    parquet.write_table(pyarrow.table({"image": cells, "annotation": cells}), "set.parquet")
    assert agree(segmented("set.parquet", "set.parquet/annotation")) == [True] * 3


def test_masks_may_lie_beside_their_images_in_shards():
    pairs()
    for n in range(3):
        with tarfile.open(f"{n}.tar", "w") as shard:
            shard.add(f"images/{n}.png", f"{n}.rgb.png")
            shard.add(f"masks/{n}.png", f"{n}.seg.png")
    dataset = segmented("*.tar/*.rgb.png", lambda path: path.replace(".rgb.", ".seg."))
    assert agree(dataset) == [True] * 3


@pytest.mark.parametrize("server", ["web", "bucket"])
def test_masks_are_read_from_urls(tmp_path, request, server):
    place = request.getfixturevalue(server)
    pairs()
    for file in tmp_path.glob("*s/?.png"):
        place.put(f"{file.parent.name}/{file.name}", file.read_bytes())
    for masks in (f"{place.url}/masks", lambda path: path.replace("/images/", "/masks/")):
        dataset = segmented(f"{place.url}/images", masks, storage_options=place.options)
        assert agree(dataset) == [True] * 3


def test_joined_splits_keep_each_mask_with_its_image():
    pairs(6)
    rows = [[(f"images/{n}.png", 1, n)] for n in range(6)]
    options = {"masks": "masks", "color": "L", "output": "numpy"}
    joined = ReidSplits(*rows[:3], **options) + ReidSplits(*rows[3:], **options)
    assert agree([*joined.train, *joined.query, *joined.gallery]) == [True] * 6


def test_a_notebook_shows_each_mask_with_a_colour_for_each_class():
    ids = np.array([[0, 1, 2, 300]], np.uint16).repeat(32, 0).repeat(32, 1)
    save("images/a.png", np.zeros(ids.shape, np.uint8))
    save("masks/a.png", ids)
    html = segmented()._repr_html_()
    assert "mask: 0, 1, 2, 300" in html
    _, mask = re.findall(r'base64,([^"]+)"', html)
    colours = np.asarray(Image.open(io.BytesIO(base64.b64decode(mask))), int)[16, 16::32]
    assert colours[0].max() < 9
    assert all(np.abs(colours[a] - colours[b]).max() > 40 for a in range(4) for b in range(a))
