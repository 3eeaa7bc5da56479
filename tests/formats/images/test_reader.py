import io
import os
import struct
import zipfile

import numpy as np
import pytest
from PIL import Image, ImageFile, ImageOps

from mpdata import ImageListDataset, ReadError
from mpdata.formats.images.reader import ImageReader
from mpdata.storage.local import LOCAL

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 20, 3), dtype=np.uint8)


def image_at(path, **options):
    reader = ImageReader(**options)
    return reader.read(LOCAL, str(path), reader.image)


@pytest.fixture
def read(tmp_path):
    def save_and_read(image, suffix="png", save=None, **options):
        path = tmp_path / f"image.{suffix}"
        if isinstance(image, bytes):
            path.write_bytes(image)
        else:
            image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
            image.save(path, **(save or {}))
        return np.asarray(image_at(path, **options))

    return save_and_read


def grey_tiff(data, width, bits, photometric=1):
    """One row of pixels, in kinds of TIFF that Pillow does not write."""
    tags = {256: width, 257: 1, 258: bits, 259: 1, 262: photometric, 273: 110, 278: 1}
    entries = [struct.pack("<HHII", tag, 4, 1, n) for tag, n in {**tags, 279: len(data)}.items()]
    return b"II*\0" + struct.pack("<IH", 8, 8) + b"".join(entries) + bytes(4) + data


@pytest.mark.parametrize(
    ("mode", "stored", "suffix", "rgb"),
    [
        ("1", 1, "png", (255, 255, 255)),
        ("L", 90, "png", (90, 90, 90)),
        ("LA", (90, 255), "png", (90, 90, 90)),
        ("P", (200, 30, 10), "gif", (200, 30, 10)),
        ("RGB", (200, 30, 10), "bmp", (200, 30, 10)),
        ("RGBA", (200, 30, 10, 255), "png", (200, 30, 10)),
        ("CMYK", (0, 255, 255, 0), "jpg", (255, 0, 0)),
        ("CMYK", (255, 0, 255, 0), "tif", (0, 255, 0)),
        ("LAB", (255, 128, 128), "tif", (255, 255, 255)),
        ("I;16", 40000, "png", (156, 156, 156)),
        ("I;16B", 40000, "tif", (156, 156, 156)),
        ("I;16", 40000, "pgm", (156, 156, 156)),
        ("F", 0.2, "tif", (51, 51, 51)),
    ],
)
def test_every_mode_comes_out_in_the_colour_asked_for(read, mode, stored, suffix, rgb):
    # Older versions of Pillow write a 16-bit PGM only from mode I.
    image = Image.new("I" if (mode, suffix) == ("I;16", "pgm") else mode, (8, 6), stored)
    grey = np.dot(rgb, [0.299, 0.587, 0.114])
    for color, truth in {"RGB": rgb, "L": grey, "RGBA": (*rgb, 255)}.items():
        pixels = read(image, suffix, color=color)
        assert pixels.dtype == np.uint8
        assert pixels.shape == (6, 8, *np.shape(truth))
        assert np.abs(pixels - np.array(truth)).max() <= 1


def test_every_16_bit_value_gets_the_nearest_level(read):
    stored = np.arange(65536, dtype=np.uint16).reshape(256, 256)
    assert np.array_equal(read(stored, color="L"), np.rint(stored / 257))


def test_a_dark_16_bit_image_is_not_taken_for_8_bits(read):
    assert read(np.array([[0, 200]], np.uint16), color="L").tolist() == [[0, 1]]


def test_12_bit_and_inverted_files_use_their_own_scale(read):
    assert read(grey_tiff(b"\xff\xf3\x33", 2, 12), color="L").tolist() == [[255, 51]]
    assert read(grey_tiff(b"\0\0\xff\xff", 2, 16, 0), color="L").tolist() == [[255, 0]]
    assert read(b"P5 2 1 1000 " + struct.pack(">2H", 1000, 200), color="L").tolist() == [[255, 51]]


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_pixels_with_no_stated_scale_need_a_value_range(read, dtype):
    stored = np.array([[-2000, -1000, -600, 1000, 3000]], dtype)
    with pytest.raises(ReadError, match=r"image\.tif.*-2000.*value_range"):
        read(stored, "tif")
    scaled = read(stored, "tif", color="L", value_range=(-1000, 1000))
    assert scaled.tolist() == [[0, 0, 51, 255, 255]]


def test_nan_pixels_are_refused(read):
    with pytest.raises(ReadError, match="NaN"):
        read(np.array([[0, np.nan]], np.float32), "tif", value_range=(0, 1))


def test_alpha_is_dropped_kept_or_laid_over_a_background(read):
    stored = np.array([[[10, 20, 30, 0], [0, 0, 0, 51], [1, 2, 3, 255]]], np.uint8)
    assert np.array_equal(read(stored), stored[..., :3])
    assert np.array_equal(read(stored, color="RGBA"), stored)
    over = read(stored, background=(255, 0, 100))
    assert over.tolist() == [[[255, 0, 100], [204, 0, 80], [1, 2, 3]]]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_transparent_colour_becomes_alpha(read, dtype):
    pixels = read(np.array([[7, 8]], dtype), save={"transparency": 7}, color="RGBA")
    assert pixels[0, :, 3].tolist() == [0, 255]


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(10))
def test_exif_orientation_is_applied_unless_switched_off(read, suffix, orientation):
    tags = Image.Exif()
    tags[274] = orientation
    stored = read(PIXELS, suffix)
    across = stored.swapaxes(0, 1)
    upright = {2: stored[:, ::-1], 3: stored[::-1, ::-1], 4: stored[::-1], 5: across}
    upright |= {6: across[:, ::-1], 7: across[::-1, ::-1], 8: across[::-1]}
    assert np.array_equal(read(PIXELS, suffix, {"exif": tags}), upright.get(orientation, stored))
    assert np.array_equal(read(PIXELS, suffix, {"exif": tags}, exif=False), stored)


def test_an_upright_image_is_not_turned_again_by_a_transform(tmp_path):
    tags = Image.Exif()
    tags[274] = 6
    Image.fromarray(PIXELS).save(tmp_path / "a.jpg", exif=tags)
    assert ImageOps.exif_transpose(image_at(tmp_path / "a.jpg")).size == (12, 20)


def test_damaged_exif_does_not_cost_the_image(read):
    assert np.array_equal(read(PIXELS, save={"exif": b"Exif\0\0nonsense"}), PIXELS)


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize("lenient", [False, True])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *[(kind, {}) for kind in ["JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "PPM", "JPEG2000"]],
        ("JPEG", {"progressive": True}),
        ("TIFF", {"compression": "tiff_lzw"}),
    ],
)
def test_a_file_cut_anywhere_is_refused_or_whole(tmp_path, monkeypatch, kind, options, lenient):
    stream = io.BytesIO()
    Image.fromarray(PIXELS).save(stream, kind, **options)
    data, truth = stream.getvalue(), np.asarray(Image.open(stream).convert("RGB"))
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient)
    whole = []
    for length in [*range(0, len(data), 13), *range(len(data) - 24, len(data) + 1)]:
        path = tmp_path / f"cut{length}"
        path.write_bytes(data[:length])
        try:
            assert np.array_equal(image_at(path), truth), length
            whole.append(length)
        except ReadError as error:
            assert str(path) in str(error)
    assert len(data) in whole
    assert ImageFile.LOAD_TRUNCATED_IMAGES is lenient


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"<html>404</html>", "an HTML page"),
        (b"P5 60000 60000 255 ", "pixels"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n%%EndComments\n", "EPS is refused"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(read, data, cause):
    with pytest.raises(ReadError, match=rf"image\.png: .*{cause}"):
        read(data)


def test_the_pixel_limit_holds_when_pillows_is_off(read, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", None)
    with pytest.raises(ReadError, match="60000 x 60000 pixels is over max_pixels"):
        read(b"P5 60000 60000 255 ")
    with pytest.raises(ReadError, match="max_pixels=239"):
        read(PIXELS, max_pixels=239)
    assert np.array_equal(read(PIXELS, max_pixels=240), PIXELS)


def test_a_zip_member_that_claims_a_huge_size_is_not_unpacked(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.png", b"small")
        archive.getinfo("a.png").file_size = 2**40
    with pytest.raises(ReadError, match="too large"):
        ImageListDataset([("a.png", 0)], root=tmp_path / "a.zip")[0]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="this platform has no named pipes")
def test_a_pipe_is_refused_instead_of_waited_for(tmp_path):
    os.mkfifo(tmp_path / "a.png")
    with pytest.raises(ReadError, match="not a regular file"):
        image_at(tmp_path / "a.png")


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize("lenient", [False, True])
def test_public_images_match_pillow_or_their_stored_values(real_data, monkeypatch, lenient):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient)
    paths = [p for p in (real_data / "image_formats_pillow").glob("*.*") if p.suffix != ".md"]
    assert len(paths) > 20
    for path in paths:
        with Image.open(path) as image:
            if image.mode.startswith("I"):
                truth = np.dstack([np.rint(np.asarray(image) / 257)] * 3)
            else:
                truth = ImageOps.exif_transpose(image).convert("RGB")
        assert np.array_equal(image_at(path), truth), path


@pytest.mark.parametrize("orientation", [3, 6, 8])
def test_public_photographs_come_out_upright(real_data, orientation):
    turned, upright = (
        np.asarray(image_at(f"{real_data}/exif_orientation/Landscape_{n}.jpg"), np.int16)
        for n in (orientation, 1)
    )
    assert np.abs(turned - upright).mean() < 5
