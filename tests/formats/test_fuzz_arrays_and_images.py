"""Damaged array and image files end in data or an MpdataError, with little time and memory."""

import io
import random
import tracemalloc
import zlib

import h5py
import numpy as np
import pytest
from PIL import Image

from mpdata import ArrayDataset, MpdataError
from mpdata.formats.images.reader import ImageReader
from mpdata.storage.local import LOCAL
from tests.formats.images.making import chunk, encoded, png, tiff

pytestmark = [pytest.mark.timeout(60), pytest.mark.filterwarnings("ignore")]

ROUNDS, MAX_BYTES = 120, 32 << 20
VALUES = np.arange(60, dtype="u2").reshape(4, 5, 3)
PICTURE = Image.fromarray(VALUES.astype("u1"))
EXTREMES = [b"\0" * 4, b"\xff" * 4, b"\x7f\xff\xff\xff", b"\2", b"-1", b"9" * 20, b"(", b"'O'"]


def damaged(data):
    rng = random.Random(0)
    for _ in range(ROUNDS):
        copy = bytearray(data)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(min(len(copy), rng.choice([16, 128, len(copy)])))
            at = len(copy) - 1 - at if rng.random() < 0.3 else at  # Zip and TIFF end in headers.
            new = rng.choice([*EXTREMES, *(rng.randbytes(1) for _ in range(8))])
            copy[at : at + rng.choice([len(new)] * 4 + [0])] = new
        yield bytes(copy[: rng.randrange(len(copy))] if rng.random() < 0.1 else copy)


def survive(path, data, read):
    path.write_bytes(data)
    read(str(path))
    refused = 0
    tracemalloc.start()
    try:
        for sample in damaged(data):
            path.write_bytes(sample)
            try:
                read(str(path))
            except MpdataError as error:
                assert path.name in str(error) and "MemoryError" not in str(error)
                refused += 1
        assert tracemalloc.get_traced_memory()[1] < MAX_BYTES
    finally:
        tracemalloc.stop()
    assert refused


def save_hdf5(stream, values):
    # The parser is HDF5's own, and only its newest layout has checksums to guard it.
    with h5py.File(stream, "w", libver="latest") as file:
        file.create_dataset("x", data=values, compression="gzip").attrs["scale_factor"] = 2


ARRAYS = {
    "npy": np.save,
    "npy 2": lambda stream, values: np.lib.format.write_array(stream, values.T, (2, 0)),
    "table": lambda stream, values: np.save(stream, values.view("u1,i1")),
    "npz": np.savez,
    "compressed npz": np.savez_compressed,
    "HDF5": save_hdf5,
}


@pytest.mark.parametrize("save", ARRAYS.values(), ids=ARRAYS)
def test_a_damaged_array_file_gives_rows_or_an_error(tmp_path, save):
    def read(path):
        with ArrayDataset(path) as dataset:
            return dataset[0], dataset[-1]

    save(stream := io.BytesIO(), VALUES)
    survive(tmp_path / "damaged", stream.getvalue(), read)


TEXT = chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(b" " * 1_100_000))
IMAGES = {
    "JPEG": encoded(PICTURE, "JPEG"),
    "JPEG 2000": encoded(PICTURE, "JPEG2000"),
    "PNG": png(VALUES, 16, chunk(b"tRNS", bytes(6))),
    "PNG with text": png(VALUES, 8, TEXT),
    "TIFF": tiff(VALUES, is_planar=True, tags={254: [1]}),
    "packed TIFF": tiff(VALUES[..., :1].astype("i2"), ">", is_packed=True),
    "PPM": b"P6 5 4 1000\n" + VALUES.astype(">u2").tobytes(),
}


@pytest.mark.parametrize("data", IMAGES.values(), ids=IMAGES)
def test_a_damaged_image_gives_pixels_or_an_error(tmp_path, data):
    reader = ImageReader("RGBA", value_range=(0, 100), max_pixels=10**5)
    survive(tmp_path / "damaged", data, lambda path: reader.read(LOCAL, path, reader.pixels))
