"""Unusual members of the PNG, TIFF and HEIF families."""

import sys
import zlib

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from mpdata import ImageListDataset, ReadError
from tests.formats.images.making import chunk, decode, encoded, png, tiff
from tests.helpers import load

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), dtype=np.uint8)
LARGE = zlib.compress(b" " * 2_000_000)


@pytest.mark.parametrize(
    "extra",
    [
        chunk(b"iCCP", b"profile\0\0" + LARGE),
        chunk(b"zTXt", b"comment\0\0" + LARGE),
        chunk(b"iTXt", b"comment\0\1\0\0\0" + LARGE),
        chunk(b"zTXt", b"comment\0\0" + zlib.compress(b" " * 1_000_000)) * 70,
    ],
    ids=["profile", "text", "international", "many"],
)
@pytest.mark.parametrize("place", ["before", "after"])
def test_a_png_with_large_metadata_is_read_and_pillows_limits_stay(extra, place):
    limits = PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY
    assert np.array_equal(decode(png(PIXELS, 8, **{place: extra})), PIXELS)
    assert limits == (PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY)


def test_the_orientation_in_a_large_xmp_text_still_counts():
    text = zlib.compress(b'<x tiff:Orientation="3"/>' + b" " * 2_000_000)
    data = png(PIXELS, 8, chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + text))
    assert np.array_equal(decode(data), PIXELS[::-1, ::-1])


@pytest.mark.parametrize(("bits", "channels"), [(1, 1), (8, 1), (8, 2), (8, 3), (16, 1), (16, 4)])
@pytest.mark.parametrize("width", [1, 3])
def test_a_png_with_too_few_rows_is_refused(bits, channels, width):
    with pytest.raises((ValueError, OSError), match=r"last row|truncated"):
        decode(png(np.ones((2, width, channels)), bits, height=3))


@pytest.mark.parametrize("mode", ["1", "L", "P", "LA", "RGB", "RGBA"])
def test_a_whole_png_is_read_whatever_its_last_pixel(mode):
    for value in range(256):
        image = Image.new(mode, (2, 1))
        image.putpixel((1, 0), value)
        if mode == "P":
            image.putpalette(bytes(range(256)) * 3)
        assert np.array_equal(decode(encoded(image, "PNG"), "RGBA"), image.convert("RGBA"))


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP", "TIFF"])
def test_an_animation_or_a_stack_gives_its_first_frame(kind):
    red, blue = (Image.new("RGB", (2, 2), name) for name in ("red", "blue"))
    data = encoded(red, kind, save_all=True, append_images=[blue], lossless=True)
    assert decode(data)[0, 0].tolist() == [255, 0, 0]


def test_a_tiffs_preview_is_not_taken_for_the_picture():
    small, full = Image.new("RGB", (3, 2)), Image.fromarray(PIXELS)
    data = encoded(small, "TIFF", save_all=True, append_images=[full], tiffinfo={254: 0})
    entry = b"\xfe\0\4\0\1\0\0\0"
    assert np.array_equal(decode(data.replace(entry + b"\0", entry + b"\1", 1)), PIXELS)
    assert np.array_equal(decode(tiff(PIXELS, tags={254: [1]})), PIXELS)
    with pytest.raises(ValueError, match="only its preview"):
        decode(tiff(PIXELS, tags={254: [1], 330: [8]}))


@pytest.mark.parametrize("tags", [{257: [5]}, {273: [8, 0, 0, 0]}])
def test_a_tiff_that_lacks_strips_is_refused(tags):
    with pytest.raises(ValueError, match="never written"):
        decode(tiff(PIXELS, tags=tags))


def test_a_planar_16_bit_tiff_gives_the_pixels_of_a_contiguous_one():
    assert np.array_equal(decode(tiff(PIXELS * np.uint16(257), is_planar=True)), PIXELS)


def test_alpha_in_a_tiff_is_undone_if_premultiplied_and_refused_if_lost():
    data = tiff(np.array([[[10, 20, 30, 51]]], "u1"), tags={338: [1]})
    assert decode(data, "RGBA").tolist() == [[[50, 100, 150, 51]]]
    planar = tiff(np.array([[[10, 51]]], "u1"), is_packed=True, is_planar=True)
    with pytest.raises(ValueError, match="alpha plane"):
        decode(planar, "RGBA")


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (tiff(np.ones((1, 1, 3), "f4")), r"3 channel\(s\) of 32-bit float"),
        (b"\xff\x0a" + bytes(50), "JPEG XL"),
        (bytes(128) + b"DICM", "DICOM"),
    ],
    ids=["TIFF", "JPEG XL", "DICOM"],
)
def test_what_pillow_cannot_decode_is_named(data, words):
    with pytest.raises(ValueError, match=words):
        decode(data)


@pytest.fixture
def heic(tmp_path):
    def save(mode, values):
        stored = pytest.importorskip("pillow_heif").from_bytes(mode, (64, 64), values.tobytes())
        stored.save(tmp_path / "a.heic", quality=-1)
        return tmp_path / "a.heic"

    return save


def test_heic_is_read_in_workers_and_not_registered_with_pillow(heic, method):
    path = heic("RGB", np.full((64, 64, 3), (40, 120, 200), "u1"))
    dataset = ImageListDataset([(path.rename(path.with_suffix(".jpg")), 0)] * 2)
    for item in [dataset[0], *load(dataset, method)]:
        assert item["img"][:, 0, 0].tolist() == pytest.approx([40, 120, 200], abs=3)
    assert "HEIF" not in Image.OPEN


def test_heic_names_its_package_where_that_is_absent(tmp_path, monkeypatch):
    (tmp_path / "a.heic").write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(ReadError, match=r"a\.heic.*pip install pillow-heif"):
        ImageListDataset([(tmp_path / "a.heic", 0)])[0]


def test_a_heic_that_is_cut_is_refused(heic):
    data = heic("L", np.random.default_rng(0).integers(0, 256, (64, 64), "u1")).read_bytes()
    for length in range(20, len(data), 211):
        with pytest.raises((ValueError, EOFError, SyntaxError, OSError)):
            decode(data[:length])


def test_a_10_bit_heic_is_scaled_if_grey_and_refused_if_colour(heic):
    grey = heic("I;16", np.full((64, 64), 200 << 6, "u2")).read_bytes()
    assert decode(grey, "L", value_range=(0, 1000))[0, 0] == 51
    colour = heic("RGB;16", np.full((64, 64, 3), 200 << 6, "u2")).read_bytes()
    with pytest.raises(ValueError, match=r"value_range.*10-bit HEIF"):
        decode(colour, value_range=(0, 1000))
