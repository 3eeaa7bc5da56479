"""A file that was copied is the same data. One that only looks alike is not."""

import os
import pickle
import shutil

import h5py
import numpy as np
import pytest
import soundfile
from PIL import Image

import mpdata
from tests.helpers import PICKLING, load

VALUES = np.random.default_rng(0).integers(-9999, 9999, (8, 500)).astype("i2")


def write(path, values=VALUES, **options):
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.create_dataset("x", data=values, **options)
    elif path.suffix == ".npy":
        np.save(path, values)
    elif path.suffix == ".npz":
        np.savez_compressed(path, x=values)
    else:
        soundfile.write(path, values.ravel(), options.get("rate", 8000))
    os.utime(path, (1e9, 1e9))
    return path


def copy(path, in_place=False):
    if in_place:
        path.write_bytes(path.read_bytes())
    else:
        os.replace(shutil.copyfile(path, f"{path}.part"), path)


class Rows(mpdata.LazyFileDataset):
    def __len__(self):
        return 8

    def __getitem__(self, i):
        return self.handle()["x"][i]


def audio(path, **options):
    scale = 2**15 if path.suffix in (".wav", ".flac") else 1
    return mpdata.AudioChunkDataset(
        path, 500, stride=500, transform=lambda item: item["audio"][0] * scale, **options
    )


def arrays(path, **options):
    return mpdata.ArrayDataset(path, "x", transform=lambda item: item["x"], **options)


MAKERS = {
    "wav": lambda folder: audio(write(folder / "a.wav")),
    "flac": lambda folder: audio(write(folder / "a.flac")),
    "npz clip": lambda folder: audio(write(folder / "a.npz", VALUES.ravel())),
    "npy rows": lambda folder: arrays(write(folder / "a.npy")),
    "npz rows": lambda folder: arrays(write(folder / "a.npz")),
    "gzip rows": lambda folder: arrays(write(folder / "a.h5", compression="gzip")),
    "handle": lambda folder: Rows(write(folder / "a.h5")),
}


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("kind", MAKERS)
def test_a_copy_is_read_by_a_live_dataset_a_pickled_one_and_workers(tmp_path, kind, in_place):
    dataset = MAKERS[kind](tmp_path)
    saved = pickle.dumps(dataset)
    for _ in range(2):
        dataset[0]
        copy(next(tmp_path.iterdir()), in_place)
        assert np.array_equal([dataset[i] for i in range(8)], VALUES)
    assert np.array_equal(load(pickle.loads(saved), PICKLING, workers=1), VALUES)
    assert mpdata.scan(pickle.loads(saved)).ok


@pytest.mark.parametrize("kind", ["wav", "npy rows", "handle"])
def test_other_values_of_the_same_size_and_layout_are_refused(tmp_path, kind):
    dataset = MAKERS[kind](tmp_path)
    dataset[0]
    path, other = next(tmp_path.iterdir()), tmp_path / "other"
    other.mkdir()
    os.utime(write(other / path.name, -VALUES))
    os.replace(other / path.name, path)
    for _ in range(2):
        with pytest.raises(mpdata.ReadError, match="it changed"):
            dataset[1]


def test_a_header_that_changed_outside_the_sampled_bytes_is_refused(tmp_path):
    path = tmp_path / "a.npz"

    def save(middle):
        np.savez(path, a=VALUES, x=middle, y=VALUES, z=VALUES, **{"n" * 600: VALUES})

    save(VALUES)
    os.utime(path, (1e9, 1e9))
    dataset, size = arrays(path), path.stat().st_size
    save(VALUES.view("u2"))
    assert path.stat().st_size == size
    with pytest.raises(mpdata.ReadError, match="it changed"):
        dataset[0]


def test_with_peak_any_changed_sample_is_refused_and_a_copy_is_not(tmp_path):
    path = write(tmp_path / "a.wav")
    dataset = audio(path, peak=0.5)
    first = dataset[0]
    copy(path)
    assert np.array_equal(dataset[0], first)
    louder = VALUES.copy()
    louder[2, 0] = 30_000
    write(path, louder)
    os.utime(path, (2e9, 2e9))
    with pytest.raises(mpdata.ReadError, match="it changed"):
        dataset[0]


def test_features_and_cached_headers_know_their_copies(tmp_path):
    mel = np.arange(160, dtype="f4").reshape(4, 40)
    paths = write(tmp_path / "a.wav"), write(tmp_path / "a.npy", mel)
    options = {"features": tmp_path, "hop_length": 100, "cache": tmp_path / "cache"}
    _, cached = (mpdata.AudioChunkDataset(paths[0], **options) for _ in range(2))
    for path in paths:
        copy(path)
    assert np.array_equal(cached[0]["features"], mel)


@pytest.mark.parametrize("is_zipped", [False, True])
def test_copied_images_are_read(tmp_path, is_zipped):
    (root := tmp_path / "set").mkdir()
    Image.new("L", (2, 2), 77).save(path := root / "a.png")
    if is_zipped:
        root = path = tmp_path / os.path.basename(shutil.make_archive(root, "zip", root))
    os.utime(path, (1e9, 1e9))
    dataset = mpdata.ImageListDataset([("a.png", 0)], root=root)
    copy(path)
    assert dataset[0]["img"].unique().tolist() == [77]
