"""What an earlier release stored still opens. Never change a sample; add one for a new format.

The samples of format 1 were written by ``store``, in the folder ``PLACE``.
"""

import os
import pickle
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import soundfile
import torch
from PIL import Image

import mpdata

STORED = Path(__file__).parent / "stored" / "1"
# Long, so that a test's own folder can take its place in a pickle, byte for byte.
PLACE = "/" + "p" * 200
SIGNAL = np.arange(-300, 300, dtype="i2") * 50
MEL = np.arange(120, dtype="f4").reshape(2, 60)
PIXELS = np.arange(48, dtype="u1").reshape(4, 4, 3)
ROWS = [("é", 1, 0.5, b"\0"), ("b", -2, 1.5, b"")]


class Holder:
    pass


def loader():
    return mpdata.DataLoader(
        range(8), 2, sampler=torch.utils.data.DistributedSampler(range(8), 1, 0)
    )


def store(folder):
    os.chdir(folder)
    soundfile.write("a.wav", SIGNAL, 8000)
    soundfile.write("b.flac", SIGNAL, 8000)
    for name in "ab":
        np.save(name, MEL)
    Image.fromarray(PIXELS).save("a.png")
    with h5py.File("a.h5", "w") as file:
        file["x"] = MEL
    for name in os.listdir():
        os.utime(name, (1e9, 1e9))
    holder = mpdata.worker_safe(Holder())
    holder.handles = [h5py.File("a.h5")["x"], np.load("a.npy", mmap_mode="r")]
    holder.lazy = mpdata.lazy(np.load, os.path.abspath("b.npy"))
    datasets = [
        mpdata.AudioChunkDataset(".", 100, features=".", hop_length=10, seed=5),
        mpdata.ImageListDataset([("a.png", "ann", 3)], coerce=True, mean=0, std=1),
        mpdata.ArrayDataset("a.h5"),
        mpdata.LazyFileDataset("a.npy"),
        holder,
    ]
    datasets[0].set_epoch(2)
    starts = [item["start"] for item in datasets[0]]
    Path("datasets.pickle").write_bytes(pickle.dumps((datasets, starts), 4))
    mpdata.Records(ROWS, list("sifb")).save("table.records")
    passes = loader()
    list(passes)
    next(iter(passes))
    torch.save(passes.state_dict(), "loader.pt")


@pytest.mark.skipif(np.__version__ < "2", reason="numpy 1 cannot load what numpy 2 pickled")
def test_pickled_datasets(tmp_path):
    for path in STORED.iterdir():
        os.utime(shutil.copy(path, tmp_path), (1e9, 1e9))
    here = os.fsencode(tmp_path).ljust(len(PLACE), b"/")
    stored = (STORED / "datasets.pickle").read_bytes().replace(PLACE.encode(), here)
    (audio, images, arrays, base, holder), starts = pickle.loads(stored)
    for item, start in zip(audio, starts, strict=True):
        assert np.array_equal(item["audio"][0] * 2**15, SIGNAL[start : start + 100])
        assert np.array_equal(item["features"], MEL[:, start // 10 : start // 10 + 10])
    assert np.allclose(images[0]["img"] * 255, PIXELS.transpose(2, 0, 1))
    assert (images.pid_map, images[0]["camid"]) == ({"ann": 0}, 3)
    for row in (arrays[1]["x"], base.handle()[1], holder.lazy[1], *(h[1] for h in holder.handles)):
        assert np.array_equal(row, MEL[1])


def test_a_saved_table():
    records = mpdata.Records.load(STORED / "table.records")
    assert (list(records), records.names) == (ROWS, tuple("sifb"))


@pytest.mark.filterwarnings("error:The first")
def test_a_loaders_state():
    resumed, whole = loader(), loader()
    resumed.load_state_dict(torch.load(STORED / "loader.pt", weights_only=True))
    list(whole)
    assert [batch.tolist() for batch in resumed] == [batch.tolist() for batch in whole][1:]
