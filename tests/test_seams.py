"""A store, a decoder and a list dialect are one class each, and need no other change.

They are registered on import, so that a worker which unpickles the store gets all of them.
tests/process/test_kinds.py does the same for a kind of handle.
"""

import io
import pickle
import struct

import h5py
import numpy as np
import pytest
import soundfile
from PIL import Image

import mpdata
from mpdata.errors import line_error
from mpdata.formats.audio.decoder import AUDIO_DECODERS, AudioDecoder
from mpdata.formats.images.decoder import IMAGE_DECODERS, ImageDecoder
from mpdata.formats.lists.dialect import DIALECTS, Dialect, Table
from mpdata.formats.signals import Signal
from mpdata.storage.store import STORES, Store
from tests.helpers import PICKLING, load

FILES = {}
SOUND = np.random.default_rng(0).integers(-9999, 9999, 900).astype("<i2")
PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
ROWS = np.arange(24.0).reshape(6, 4)


@STORES.register
class MemoryStore(Store):
    prefix = "toy://"

    def __init__(self):
        self.files = FILES

    @classmethod
    def for_url(cls, url, options):
        return cls() if url.startswith(cls.prefix) else None

    def list(self, folder):
        return [path for path in self.files if path.startswith(folder + "/")]

    def stat(self, path):
        data = self.open(path).getvalue()
        return len(data), sum(data)

    def open(self, path):
        if path not in self.files:
            raise FileNotFoundError(2, "no such file", path)
        return io.BytesIO(self.files[path])


@AUDIO_DECODERS.register
class ToyAudio(AudioDecoder):
    """The letters TOYA, the length, the rate, and then 16-bit samples with their signs flipped."""

    suffixes = (".toya",)

    def recognises(self, head):
        return head.startswith(b"TOYA")

    def read_header(self, store, path):
        with store.open(path) as file:
            samples, rate = struct.unpack("<4xII", file.read(12))
        return Signal(path, 0, samples, 1, rate)

    def decode(self, handle, signal, start, stop):
        handle.seek(12 + 2 * start)
        values = np.frombuffer(handle.read(2 * (stop - start)), "<i2", stop - start)
        return -values[None].astype(np.float32) / 2**15


@IMAGE_DECODERS.register
class ToyImage(ImageDecoder):
    suffixes = (".toyi",)

    def recognises(self, head):
        return head.startswith(b"TOYI")

    def open(self, data):
        return Image.frombytes("RGB", tuple(data[4:6]), data[6:])


@DIALECTS.register
class ToyList(Dialect):
    """Each line is ``<speaker> says <text> in <path>``."""

    suffixes = (".toyl",)

    def recognises(self, text, expected):
        return text.path.endswith(self.suffixes)

    def read(self, text, expected):
        rows = {n: line.split() for n, line in enumerate(text.lines, 1) if line}
        for number, words in rows.items():
            if words[1::2] != ["says", "in"]:
                raise line_error(text.path, number, "it is no sentence.")
        cells = [words[::2] for words in rows.values()]
        return Table(text.path, ["speaker", "text", "path"], cells, list(rows), has_roles=True)


def saved(write):
    write(file := io.BytesIO())
    return file.getvalue()


def write_hdf5(file):
    with h5py.File(file, "w") as hdf5:
        hdf5.create_dataset("x", data=ROWS, compression="gzip")


@pytest.fixture(autouse=True)
def stored():
    contents = {
        "audio/1.wav": saved(lambda file: soundfile.write(file, SOUND, 8000, format="WAV")),
        "audio/deep/2.flac": saved(lambda file: soundfile.write(file, SOUND, 8000, format="FLAC")),
        "audio/deep/3.toya": b"TOYA" + struct.pack("<II", 900, 8000) + (-SOUND).tobytes(),
        "audio/.hidden.wav": b"not audio",
        "list.toyl": b"ann says hello in audio/deep/3.toya\nbo says bye in audio/1.wav\n",
        "images/a.png": saved(lambda file: Image.fromarray(PIXELS).save(file, "PNG")),
        "images/b.toyi": b"TOYI\x06\x04" + PIXELS.tobytes(),
        "images/list.csv": b"path,pid\na.png,1\nb.toyi,2\n",
        "arrays/1.npy": saved(lambda file: np.save(file, np.asfortranarray(ROWS))),
        "arrays/2.npz": saved(lambda file: np.savez_compressed(file, x=ROWS)),
        "arrays/3.npz": saved(lambda file: np.savez(file, x=ROWS)),
        "arrays/4.h5": saved(write_hdf5),
    }
    contents |= {f"mels/{n}.npy": saved(lambda file: np.save(file, ROWS.T)) for n in (1, 2, 3)}
    FILES.clear()
    FILES.update({f"toy://set/{name}": data for name, data in contents.items()})


@pytest.mark.parametrize(
    ("source", "clips"),
    [("audio", 3), ("**/*.toya", 1), ("audio/*.wav", 1), ("audio/1.wav", 1), ("list.toyl", 2)],
)
def test_each_kind_of_audio_source_gives_the_samples_in_a_worker(source, clips):
    dataset = mpdata.AudioChunkDataset(f"toy://set/{source}", 300, stride=300)
    for items in (list(dataset), load(dataset, PICKLING)):
        joined = np.hstack([item["audio"][0] for item in items])
        assert np.array_equal(joined * 2**15, np.tile(SOUND, clips))


def test_a_dialect_names_the_columns():
    records = mpdata.AudioChunkDataset("toy://set/list.toyl").records
    assert list(records.column("speaker")) == ["ann", "bo"]
    assert list(records.column("text")) == ["hello", "bye"]


def test_features_and_the_index_cache_work_on_a_store(tmp_path):
    for _ in range(2):
        options = {"features": "toy://set/mels", "hop_length": 150, "cache": tmp_path}
        dataset = mpdata.AudioChunkDataset("toy://set/audio", **options)
        assert [item["features"].tolist() for item in dataset] == [ROWS.T.tolist()] * 3


def test_a_decoder_is_chosen_by_content_on_the_local_disk_too(tmp_path):
    (tmp_path / "misnamed.wav").write_bytes(FILES["toy://set/audio/deep/3.toya"])
    assert np.array_equal(mpdata.AudioChunkDataset(tmp_path)[0]["audio"][0] * 2**15, SOUND)


def test_images_come_from_a_list_and_from_rows():
    rows = [("a.png", 1), ("b.toyi", 2)]
    for dataset in (
        mpdata.ImageListDataset("toy://set/images/list.csv"),
        mpdata.ImageListDataset(rows, root="toy://set/images"),
    ):
        items = load(dataset, PICKLING)
        assert [item["pid"] for item in items] == [1, 2]
        assert all(np.array_equal(item["img"].permute(1, 2, 0), PIXELS) for item in items)


def test_arrays_give_their_rows():
    dataset = pickle.loads(pickle.dumps(mpdata.ArrayDataset("toy://set/arrays", "x")))
    assert np.array_equal([item["x"] for item in load(dataset, PICKLING)], np.tile(ROWS, (4, 1)))


def test_a_subclass_gets_handles_and_hears_of_a_change():
    dataset = mpdata.LazyFileDataset(["toy://set/arrays/4.h5"])
    assert np.array_equal(dataset.handle(0)["x"], ROWS)
    FILES[dataset.paths[0]] += b"more"
    with pytest.raises(mpdata.ReadError, match=r"4\.h5: it changed"):
        dataset.handle(0)


def test_a_file_that_changes_is_named():
    dataset = mpdata.AudioChunkDataset("toy://set/audio")
    for index, path in enumerate(dataset.paths):
        FILES[path] += b"more"
        with pytest.raises(mpdata.ReadError, match="it changed") as caught:
            dataset[index]
        assert caught.value.path == path


def test_scan_decodes_through_them_and_names_what_is_bad():
    FILES["toy://set/audio/cut.toya"] = FILES["toy://set/audio/deep/3.toya"][:-9]
    FILES["toy://set/images/cut.toyi"] = FILES["toy://set/images/b.toyi"][:-9]
    report = mpdata.scan("toy://set")
    found = report.to_dict()
    assert [error.path[10:] for error in report.errors] == ["audio/cut.toya", "images/cut.toyi"]
    assert (found["audio"]["count"], found["images"]["count"]) == (3, 2)
    FILES["toy://set/list.toyl"] += b"nonsense\nmore nonsense\n"
    report = mpdata.scan("toy://set/list.toyl")
    assert [error.line for error in report.errors] == [3, 4]
    assert report.to_dict()["audio"]["speakers"] == {"ann": 1, "bo": 1}


def test_check_tries_a_dataset_that_uses_them():
    dataset = mpdata.AudioChunkDataset("toy://set/audio", 300, seed=0)
    report = mpdata.check(dataset, start_methods=PICKLING)
    assert report.findings == [] and report.tried == (PICKLING,)
