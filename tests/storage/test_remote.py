"""Datasets over URLs, against real servers on this machine."""

import io

import h5py
import numpy as np
import pytest
import soundfile
from PIL import Image

import mpdata
from tests.helpers import load
from tests.servers import bucket, web  # noqa: F401

SOUND = np.random.default_rng(0).integers(-9999, 9999, 40_000).astype("<i2")
PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
ROWS = np.arange(40_000.0).reshape(8, -1)


def saved(write):
    write(file := io.BytesIO())
    return file.getvalue()


def audio(samples=SOUND, form="WAV"):
    return saved(lambda file: soundfile.write(file, samples, 8000, format=form))


def picture(pixels=PIXELS):
    return saved(lambda file: Image.fromarray(pixels).save(file, "PNG"))


def write_hdf5(file):
    with h5py.File(file, "w") as hdf5:
        hdf5.create_dataset("x", data=ROWS, compression="gzip", chunks=(1, 5000))


def samples_of(items):
    return np.hstack([item["audio"][0] for item in items]) * 2**15


@pytest.fixture(params=["web", "bucket"])
def place(request):
    return request.getfixturevalue(request.param)


def test_every_dataset_reads_in_workers_after_the_parent_has(place, start_methods):
    place.put("audio/a b#1.wav", audio())
    place.put("audio/deep/2.flac", audio(form="FLAC"))
    place.put("audio/.hidden/3.wav", b"not audio")
    place.put("images/é.png", picture())
    place.put("images/list.csv", "path,pid\né.png,1\n".encode())
    place.put("arrays/1.npy", saved(lambda file: np.save(file, ROWS)))
    place.put("arrays/2.npz", saved(lambda file: np.savez_compressed(file, x=ROWS)))
    place.put("arrays/3.h5", saved(write_hdf5))
    url, options = place.url, {"storage_options": place.options}
    whole = (
        mpdata.AudioChunkDataset(f"{url}/audio", 20_000, stride=20_000, **options)
        + mpdata.ImageListDataset(f"{url}/images/list.csv", **options)
        + mpdata.ArrayDataset(f"{url}/arr*/*", "x", **options)
    )
    for method in (None, *start_methods, None):
        items = load(whole, method)
        assert np.array_equal(samples_of(items[:4]), np.tile(SOUND, 2))
        assert np.array_equal(items[4]["img"].permute(1, 2, 0), PIXELS)
        assert np.array_equal([item["x"] for item in items[5:]], np.tile(ROWS, (3, 1)))
