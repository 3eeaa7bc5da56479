import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from mpdata import ReadError
from mpdata.formats.images import jpeg
from mpdata.formats.images.reader import CHANNELS, ImageReader
from mpdata.storage.local import LOCAL

pytest.importorskip("simplejpeg")

NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (45, 67, 3), dtype=np.uint8))


def encode(image=NOISE, kind="JPEG", **options):
    stream = io.BytesIO()
    image.save(stream, kind, **options)
    return stream.getvalue()


def turned(orientation):
    tags = Image.Exif()
    tags[274] = orientation
    return tags


def assert_equals_pillow(data):
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    for color, channels in CHANNELS.items():
        reader, truth = ImageReader(color), upright.convert(color)
        assert np.array_equal(reader.image(data), truth)
        assert np.array_equal(reader.pixels(data)[..., :channels], np.atleast_3d(truth))


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize(
    "options",
    [
        *[{"subsampling": each} for each in (0, 1, 2)],
        *[{"exif": turned(each)} for each in range(1, 9)],
        {"progressive": True},
        {"keep_rgb": True},
        {"restart_marker_blocks": 2},
        {"xmp": b'<x tiff:Orientation="6"/>'},
        {"kind": "MPO", "save_all": True, "append_images": [NOISE.rotate(90)]},
    ],
)
def test_simplejpeg_alone_gives_pillows_pixels(monkeypatch, mode, options):
    monkeypatch.delattr(ImageReader, "_by_pillow")
    assert_equals_pillow(encode(NOISE.convert(mode), **options))


@pytest.mark.parametrize("absent", [False, True])
def test_public_jpegs_equal_pillows_with_and_without_simplejpeg(real_data, monkeypatch, absent):
    if absent:
        monkeypatch.setattr(jpeg, "_simplejpeg", lambda: None)
    paths = list(real_data.rglob("*.jpg"))
    assert len(paths) > 70
    for path in paths:
        assert_equals_pillow(path.read_bytes())


@pytest.mark.parametrize(
    "quirk",
    [
        lambda data: data + b"a trailer",
        lambda data: data[:-2] + bytes(40) + data[-2:],
        lambda data: data.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1),
        lambda data: data.replace(b"\xff\xdb", b"\xff\xff\xff\xdb", 1),
        lambda data: data.replace(b"JFIF\0\1", b"JFIF\0\3"),
        lambda data: data.replace(b"\3\x11\0\x3f\0", b"\3\x11\0\0\0"),
    ],
    ids=["trailer", "padded scan", "stray bytes", "fill bytes", "version", "scan parameters"],
)
def test_a_quirk_that_loses_no_pixels_is_not_refused(quirk):
    data = encode()
    assert quirk(data) != data
    assert np.array_equal(ImageReader().image(quirk(data)), Image.open(io.BytesIO(data)))


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 2}])
def test_missing_data_in_a_jpeg_that_ends_properly_is_named(tmp_path, options):
    (tmp_path / "a.jpg").write_bytes(encode(quality=95, **options)[:-30] + b"\xff\xd9")
    for decode in (ImageReader().image, ImageReader().pixels):
        with pytest.raises(ReadError, match=r"a\.jpg: it is damaged"):
            ImageReader().read(LOCAL, str(tmp_path / "a.jpg"), decode)


def test_the_pixel_limit_holds_before_decoding(monkeypatch):
    assert ImageReader(max_pixels=45 * 67).pixels(encode()).shape[:2] == (45, 67)
    monkeypatch.delattr(jpeg, "decode")
    with pytest.raises(ValueError, match="67 x 45 pixels is over max_pixels"):
        ImageReader(max_pixels=45 * 67 - 1, draft=(2, 2)).pixels(encode())


def test_a_transform_can_write_to_the_image_and_read_its_profile():
    image = ImageReader("L").image(encode(NOISE.convert("L"), icc_profile=b"profile"))
    image.load()[0, 0] = 7
    assert (image.getpixel((0, 0)), image.info["icc_profile"]) == (7, b"profile")


@pytest.mark.parametrize(
    ("size", "orientation", "shape"),
    [
        ((12, 16), 1, (45, 67)),
        ((11, 16), 1, (23, 34)),
        ((16, 11), 1, (45, 67)),
        ((16, 11), 6, (34, 23)),
        ((5, 8), 1, (12, 17)),
        ((1, 1), 8, (9, 6)),
    ],
)
def test_a_draft_keeps_twice_the_size_and_equals_pillows(monkeypatch, size, orientation, shape):
    data, reader = encode(exif=turned(orientation)), ImageReader(draft=size)
    quick = reader.pixels(data)[..., :3]
    assert quick.shape[:2] == shape
    assert max(reader.image(data).size) == 67
    monkeypatch.setattr(jpeg, "_simplejpeg", lambda: None)
    assert np.array_equal(quick, reader.pixels(data)[..., :3])
