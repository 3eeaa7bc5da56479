"""``value_range`` is about the values in the file, whatever their depth and sign."""

import itertools

import numpy as np
import pytest
from PIL import Image

from mpdata.formats.images.reader import ImageReader
from tests.formats.images.making import chunk, decode, encoded, png, tiff


def between(low, high, channels, dtype=int):
    return np.random.default_rng(0).integers(low, high + 1, (3, 5, channels)).astype(dtype)


def assert_scaled(data, stored, low, high, is_inverted=False):
    colours = stored[..., : 3 if stored.shape[2] > 2 else 1].astype(float)
    truth = ((colours - low) * 255 / (high - low)).clip(0, 255)
    found = decode(data, value_range=(low, high))
    assert np.abs(found - (255 - truth if is_inverted else truth)).max() < 0.51


RANGES = {"u1": (10, 110), "i1": (-50, 50), "u2": (100, 1100), "i2": (-500, 500)}
RANGES |= {"u4": (2**32 - 900, 2**32 - 1), "i4": (-(2**31), 900 - 2**31), "f4": (-500, 500)}


@pytest.mark.parametrize("dtype", RANGES)
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_every_tiff_is_scaled_or_refused_and_the_usual_ones_are_scaled(dtype, channels):
    stored = between(*RANGES[dtype], channels, dtype)
    is_usual = channels == 1 or dtype == "u1" or (dtype == "u2" and channels > 2)
    for order, is_packed, is_planar, is_inverted in itertools.product("<>", *[(0, 1)] * 3):
        if is_inverted and channels > 1:
            continue
        data = tiff(stored, order, is_packed, is_planar, {262: [0]} if is_inverted else {})
        try:
            assert_scaled(data, stored, *RANGES[dtype], is_inverted)
        except ValueError as error:
            assert not is_usual or is_planar or is_inverted or order + dtype == ">u4"
            assert is_planar or "value_range" in str(error)


@pytest.mark.parametrize(
    ("bits", "channels"), [(1, 1), (2, 1), (4, 1), *itertools.product((8, 16), (1, 2, 3, 4))]
)
def test_every_png_is_scaled_and_keeps_its_alpha(bits, channels):
    stored = between(0, 2**bits - 1, channels)
    data, high = png(stored, bits), 2**bits * 0.7
    assert_scaled(data, stored, 0.5, high)
    alpha = decode(data, "RGBA", value_range=(0.5, high))[..., 3]
    assert np.array_equal(alpha, decode(data, "RGBA")[..., 3])


@pytest.mark.parametrize("largest", [15, 100, 255, 1000, 4095, 65535])
@pytest.mark.parametrize(("magic", "channels"), [(b"P5", 1), (b"P6", 3)])
def test_a_ppm_is_scaled_from_its_stored_values(magic, channels, largest):
    stored = between(0, largest, channels, ">u2" if largest > 255 else "u1")
    data = b"%s 5 3 %d\n" % (magic, largest) + stored.tobytes()
    assert_scaled(data, stored, 3, largest * 0.8)


@pytest.mark.parametrize("kind", ["JPEG", "BMP", "GIF", "WEBP", "TGA", "JPEG2000"])
@pytest.mark.parametrize("channels", [1, 3])
def test_8_bit_formats_are_scaled_on_both_paths(kind, channels):
    data = encoded(Image.fromarray(between(0, 255, channels, "u1").squeeze()), kind)
    assert_scaled(data, decode(data), 20, 200)
    for color in ("RGB", "RGBA"):
        reader = ImageReader(color, value_range=(20, 256))
        assert np.array_equal(reader.pixels(data)[..., : len(color)], reader.image(data))
    assert decode(data, "RGBA", value_range=(0, 256))[..., 3].min() == 255


def test_a_signed_jpeg_2000_is_scaled():
    stored = between(-500, 500, 1, "i2")
    data = encoded(Image.fromarray(stored.view("u2")[..., 0]), "JPEG2000", signed=True)
    assert_scaled(data, stored, -500, 500)


def test_a_range_meant_for_deeper_images_draws_a_warning():
    with pytest.warns(UserWarning, match="value_range.*8 bits"):
        assert decode(png(np.array([[[255]]]), 8), "L", value_range=(0, 4095)) == 16


@pytest.mark.parametrize(
    "data",
    [
        encoded(Image.new("CMYK", (2, 2)), "JPEG"),
        encoded(Image.new("RGB", (2, 2)), "SGI", bpc=2),
        tiff(between(0, 9, 4, "u2"), tags={338: [1]}),
        tiff(between(0, 9, 3, "u2"), is_packed=True, is_planar=True),
        b"P3 1 1 1000 1 2 3 ",
    ],
    ids=["CMYK", "SGI", "premultiplied", "planar", "text"],
)
def test_values_that_cannot_be_recovered_are_refused_by_name(data):
    decode(data)
    with pytest.raises(ValueError, match="value_range cannot be applied"):
        decode(data, value_range=(0, 1000))


def test_negative_bytes_need_a_value_range():
    with pytest.raises(ValueError, match=r"from -5 to 9.*value_range"):
        decode(tiff(np.array([[[-5], [9]]], "i1")))


@pytest.mark.parametrize(
    ("bits", "key", "other"), [(2, [1], [2]), (4, [3], [0]), (16, [1, 300, 2], [1, 301, 2])]
)
@pytest.mark.parametrize("value_range", [None, (0, 15)])
def test_a_transparent_colour_is_matched_at_its_own_depth(bits, key, other, value_range):
    clear = chunk(b"tRNS", np.array(key, ">u2").tobytes())
    data = png(np.array([[key, other]]), bits, clear)
    assert decode(data, "RGBA", value_range=value_range)[0, :, 3].tolist() == [0, 255]
