"""The script that wrote the samples beside it, with mpdata 0.1.0, Python 3.11 and numpy 2.

The samples stand for what users have on their disks, so never write over them. To see how they
were made, unpack commit 1ea335e and give this script a folder that does not exist yet:

    PYTHONPATH=path/to/release python write.py new_folder

It writes the data to ``files``, the objects that read the data to ``pickles``, index caches to
``caches``, and what the release computed, such as its seeded crops, to ``recorded.json``.
"""

import argparse
import dataclasses
import functools
import hashlib
import io
import json
import os
import pickle
import shutil
import sqlite3
import sys
import tarfile
import tempfile
import threading
import zipfile
import zlib
from pathlib import Path

import h5py
import lmdb
import numpy as np
import soundfile
import torch
from PIL import Image

import mpdata
from mpdata import (
    ArrayDataset,
    AudioChunkDataset,
    IdentitySampler,
    ImageListDataset,
    LazyFileDataset,
    Records,
    ReidSplits,
)

# The data's folder has this name in every sample. A test puts an equally long one in its place.
PLACE = "/" + "p" * 200
MODIFIED = 10**9
NOTES = "één\r\ntwee\r\ndrie\r\n".encode()
TABLE = [("é", 1, 0.5, b"\0"), ("b", -2, 1.5, b"")]
IMAGES = [(f"{pid:04}_c{camid}.png", pid, camid) for pid in (7, 3, 9, 5) for camid in (1, 2)]
MARKET = {
    "bounding_box_train": IMAGES[:4],
    "query": IMAGES[4::2],
    "bounding_box_test": IMAGES[5::2],
}


def write_files():
    rng = np.random.default_rng(0)
    for name in ("wavs", "kaldi", "mels", "frames", "images"):
        os.mkdir(name)

    def noise(*shape):
        return rng.integers(-9000, 9000, shape, dtype="i2")

    for name, samples in {"a.wav": noise(600), "b.flac": noise(500), "c.wav": noise(60, 2)}.items():
        soundfile.write(f"wavs/{name}", samples, 8000)
        mel = rng.random((2, len(samples) // 10), "f4")
        np.save(f"mels/{name[0]}.npy", mel)
        np.save(f"frames/{name[0]}.npy", mel.T.copy())
    soundfile.write("fast.wav", noise(800), 16000)
    Path("segments.csv").write_text(
        "path,start,end,speaker,text\nwavs/a.wav,0.01,0.05,ann,Hello there\n"
        "wavs/b.flac,0.025,0.05,bob,Good day\n"
    )
    Path("kaldi/wav.scp").write_text("a ../wavs/a.wav\nb ../wavs/b.flac\n")
    Path("kaldi/segments").write_text("one a 0.01 0.05\ntwo b 0.025 0.05\n")
    Path("kaldi/text").write_text("one Hello there\ntwo Good day\n")
    Path("kaldi/utt2spk").write_text("one ann\ntwo bob\n")

    clips = {"a": noise(200), "b": noise(150)}
    rows = {"x": rng.random((4, 3), "f4"), "y": np.arange(4)}
    for name, arrays in {"clips": clips, "rows": rows}.items():
        np.save(f"{name}.npy", next(iter(arrays.values())))
        np.savez(f"{name}.npz", **arrays)
        np.savez_compressed(f"{name}_deflated.npz", **arrays)
        with h5py.File(f"{name}.h5", "w") as plain, h5py.File(f"{name}_gzip.h5", "w") as packed:
            plain.attrs["unit"] = "volt"
            for key, values in arrays.items():
                plain[key] = values
                packed.create_dataset(key, data=values, compression="gzip")
    with h5py.File("group.h5", "w") as file:
        file["group/x"] = rows["x"]
        file["group/name"] = ["één", "twee", "drie", "vier"]

    for name, _, _ in IMAGES:
        Image.fromarray(rng.integers(0, 256, (6, 4, 3), dtype="u1")).save(f"images/{name}")
    Image.fromarray(np.zeros((6, 4, 4), "u1")).save("clear.png")
    Path("images.txt").write_text("".join(f"images/{n} {p} {c}\n" for n, p, c in IMAGES))
    with zipfile.ZipFile("images.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, _, _ in IMAGES:
            archive.write(f"images/{name}", name)
    shutil.copy("images.zip", "images.bundle")
    with zipfile.ZipFile("market.zip", "w") as archive:
        for folder, images in MARKET.items():
            for name, _, _ in images:
                archive.write(f"images/{name}", f"market/{folder}/{name}")

    Path("notes.txt").write_bytes(NOTES)
    Path("broken.wav").write_bytes(NOTES)
    with tarfile.open("notes.tar.gz", "w:gz") as archive:
        member = tarfile.TarInfo("notes.txt")
        member.size = len(NOTES)
        archive.addfile(member, io.BytesIO(NOTES))
    database = sqlite3.connect("notes.sqlite")
    database.executescript("PRAGMA page_size=512; CREATE TABLE t(n); INSERT INTO t VALUES (42);")
    database.close()
    for path in Path().rglob("*"):
        os.utime(path, (MODIFIED, MODIFIED))


def write_lmdb(folder):
    """LMDB's files depend on the platform, so the tests make their own."""
    for name in ("held.lmdb", "lazy.lmdb"):
        environment = lmdb.open(os.path.join(folder, name), map_size=1 << 20)
        with environment, environment.begin(write=True) as transaction:
            transaction.put(b"key", NOTES)


def audio():
    def chunks(source, length=100, **options):
        dataset = AudioChunkDataset(source, length, seed=5, **options)
        dataset.set_epoch(2)
        return dataset

    return {
        "audio_folder": chunks("wavs", pad_value=0.25),
        "audio_whole": chunks("wavs", None, channels="all", min_length=80, output="numpy"),
        "audio_channel": chunks("wavs/c.wav", 20, channels=1),
        "audio_segments": chunks("segments.csv"),
        "audio_kaldi": chunks("kaldi"),
        "audio_npy": chunks("clips.npy"),
        "audio_npz": chunks("clips.npz", sample_rate=8000),
        "audio_npz_deflated": chunks("clips_deflated.npz"),
        "audio_hdf5": chunks("clips.h5"),
        "audio_hdf5_gzip": chunks("clips_gzip.h5"),
        "audio_resample": chunks(["wavs/a.wav", "fast.wav"], sample_rate=8000, resample=True),
        "audio_peak": chunks("wavs", peak=0.5),
        "audio_stride": chunks("wavs", stride=150, tail="pad", short="drop"),
        "audio_join": chunks("wavs", stride=90, join=True),
        "audio_features": chunks("wavs", features="mels", hop_length=10, feature_pad_value=-1),
        "audio_frames_first": chunks(
            "wavs", features="frames", hop_length=10, feature_pad_value=-1
        ),
    }


def images():
    named = [(path, f"person {pid}", f"{camid:02}") for path, pid, camid in IMAGES]
    gone = [*IMAGES, ("gone.png", 1, 1)]
    return {
        "images_rows": ImageListDataset(IMAGES, root="images"),
        "images_list": ImageListDataset("images.txt", output="numpy"),
        "images_zip": ImageListDataset(IMAGES, root="images.zip"),
        "images_zip_by_content": ImageListDataset(IMAGES, root="images.bundle"),
        "images_unchecked": ImageListDataset(IMAGES, root="images", check_files=False),
        "images_zip_unchecked": ImageListDataset(IMAGES, root="images.zip", check_files=False),
        "images_relabel": ImageListDataset(IMAGES, root="images", relabel=True),
        "images_coerce": ImageListDataset(named, root="images", coerce=True),
        "images_dsetid": ImageListDataset([(*row, 4) for row in IMAGES], root="images"),
        "images_resized": ImageListDataset(
            IMAGES, root="images", size=(12, 8), mean=0.5, std=0.25, draft=True
        ),
        "images_grey": ImageListDataset(IMAGES, root="images", color="L", exif=False),
        "images_transform": ImageListDataset(IMAGES, root="images", transform=np.array, seed=5),
        "images_background": ImageListDataset([("clear.png", 1)], background=(10, 20, 30)),
        "images_replace": ImageListDataset(
            gone, root="images", check_files=False, on_error="replace", seed=5
        ),
    }


def arrays():
    return {
        "arrays_npy": ArrayDataset("rows.npy", "x"),
        "arrays_npz": ArrayDataset("rows.npz"),
        "arrays_npz_deflated": ArrayDataset("rows_deflated.npz"),
        "arrays_hdf5": ArrayDataset("rows.h5", output="numpy"),
        "arrays_hdf5_gzip": ArrayDataset("rows_gzip.h5"),
        "arrays_two_files": ArrayDataset(["rows.h5", "rows.npz"], ["y"]),
        "arrays_text": ArrayDataset("group.h5", ["group/name", "group/x"]),
    }


def reid():
    rows = ReidSplits(*MARKET.values(), root="images")
    zipped = ReidSplits.from_folder("market.zip")
    sampler = IdentitySampler(ImageListDataset(IMAGES, root="images"), 4, 2, seed=3)
    sampler.set_epoch(2)
    return {"reid_rows": rows, "reid_zip": zipped, "reid_sum": rows + zipped, "sampler": sampler}


def others():
    table = Records(TABLE, list("sifb"))
    base = LazyFileDataset(["rows.npy", "rows.h5"], seed=5)
    base.set_epoch(2)
    base.handle(1)
    return {
        "base": base,
        "records": table,
        "records_unnamed": Records(TABLE),
        "text_column": table.column("s"),
    }


def loaders():
    def loader():
        return mpdata.DataLoader(AudioChunkDataset("wavs", 100, seed=5), 2, sampler=[2, 0, 1])

    new, used = loader(), loader()
    sampled = mpdata.DataLoader(range(8), batch_sampler=IdentitySampler(IMAGES, 4, 2, seed=3))
    list(used), list(sampled)
    return {"loader_new": new, "loader_used": used, "loader_with_sampler": sampled}


def portable():
    """The samples that public calls alone make. The tests also build them with today's code."""
    return audio() | images() | arrays() | reid() | others() | loaders()


def holding(**values):
    return mpdata.worker_safe(argparse.Namespace(**values))


def handles():
    raw, buffered = io.FileIO("notes.txt"), open("notes.txt", "rb")  # noqa: SIM115
    text = open("notes.txt", encoding="utf-8", newline="")  # noqa: SIM115
    sound = soundfile.SoundFile("wavs/b.flac")
    raw.seek(2), buffered.read(3), text.readline(), sound.seek(50)
    with open("notes.txt") as closed:
        pass
    mapped, file = np.load("rows.npy", mmap_mode="r"), h5py.File("rows.h5")
    connection = sqlite3.connect("notes.sqlite")
    connection.row_factory = sqlite3.Row
    lazy_lmdb = mpdata.lazy(lmdb.open, "lazy.lmdb", readonly=True, lock=False)
    return {
        "handles_files": holding(raw=raw, buffered=buffered, text=text),
        "handles_closed": holding(closed=closed),
        "handles_archives": holding(
            zip=zipfile.ZipFile("images.zip"),
            npz=np.load("rows.npz"),
            tar=tarfile.open("notes.tar.gz"),
        ),
        "handles_maps": holding(whole=mapped, view=mapped[::-2, 1:], plain=np.asarray(mapped)[1]),
        "handles_hdf5": holding(
            file=file, member=file["x"], group=h5py.File("group.h5")["group"], attrs=file.attrs
        ),
        "handles_sound": holding(sound=sound),
        "handles_sqlite": holding(connection=connection, cursor=connection.cursor()),
        "handles_lmdb": holding(environment=lmdb.open("held.lmdb", readonly=True, lock=False)),
        "lazy": mpdata.lazy(np.load, "rows.npy", mmap_mode="r"),
        "lazy_lmdb": holding(environment=lazy_lmdb),
    }


class StoredAudio(AudioChunkDataset):
    def __getitem__(self, index):
        return dict(super().__getitem__(index))

    def mark(self):
        return "stored"


class StoredImages(ImageListDataset):
    def __init__(self, records, **options):
        super().__init__(records, **options)
        self.given = records  # From ReidSplits, this is an object of mpdata's own.

    def __getitem__(self, index):
        return dict(super().__getitem__(index))

    def mark(self):
        return "stored"


class StoredArrays(ArrayDataset):
    def __getitem__(self, index):
        return dict(super().__getitem__(index))

    def mark(self):
        return "stored"


class StoredDotDict(dict):
    __getattr__ = dict.__getitem__


class StoredWithoutCopy(LazyFileDataset):
    lock = threading.Lock()  # This keeps the class itself out of the pickle.


@mpdata.worker_safe
class StoredDecorated(torch.utils.data.Dataset):
    def __init__(self, path):
        self.file = h5py.File(path)

    def __getitem__(self, index):
        return self.file["x"][index]


@functools.lru_cache(maxsize=7)
def stored_double(number):
    return 2 * number


def by_value():
    @functools.lru_cache(maxsize=7)
    def double(number):
        return 2 * number

    class Local(LazyFileDataset):
        @functools.cached_property
        def scale(self):
            return double(self.options.scale)

        def __getitem__(self, index):
            return self.handle(0)[index] * self.scale

    local = Local("rows.npy")
    local.options, local.double = StoredDotDict(scale=3), double
    chunks = StoredAudio("wavs", 100, seed=5, pad_value=0.25)
    chunks.set_epoch(2)
    public = {name: getattr(mpdata, name) for name in mpdata.__all__}
    methods = [LazyFileDataset.handle, ArrayDataset.__getitem__]
    return {
        "class_audio": chunks,
        "class_images": StoredImages(IMAGES, root="images"),
        "class_arrays": StoredArrays("rows.npz"),
        "class_reid": ReidSplits(*MARKET.values(), root="images", dataset_class=StoredImages),
        "class_local": local,
        "class_decorated": StoredDecorated("rows.h5"),
        "cached_function": holding(double=stored_double),
        # cloudpickle copies the code of a class method, so these hold the release's own code.
        "classmethods": holding(
            load=Records.load, from_columns=Records.from_columns, from_folder=ReidSplits.from_folder
        ),
        "lambdas": holding(
            public=lambda: public,
            methods=lambda: methods,
            encode=lambda samples: mpdata.mu_law_encode(samples),
        ),
    }


def by_name():
    dataset = StoredWithoutCopy("rows.npy")
    dataset.options = StoredDotDict(scale=3)
    return {"class_of_the_program": dataset}


class Unsafe(torch.utils.data.Dataset):
    def __init__(self):
        self.lock = threading.Lock()

    def __len__(self):
        return 2

    def __getitem__(self, index):
        return index


def reports():
    features = AudioChunkDataset("wavs", features="mels", hop_length=10)
    datasets = features + ImageListDataset("images.txt") + ArrayDataset("rows.npz")
    checked = mpdata.check(Unsafe(), start_methods="spawn")
    findings = [dataclasses.replace(finding, file="write.py") for finding in checked.findings]
    errors = [mpdata.MpdataError, mpdata.ArgumentError, mpdata.RecordError, mpdata.TransferError]
    return {
        "scan_of_datasets": mpdata.scan(datasets),
        "scan_of_files": mpdata.scan(["wavs", "broken.wav"]),
        "check_report": dataclasses.replace(checked, findings=findings),
        "errors": [*(error("why") for error in errors), mpdata.ReadError("why", "a.wav")],
    }


def crops(dataset):
    items = (dataset[index] for index in range(len(dataset)))
    return [[item["clip"], item["start"], item["length"]] for item in items]


def record(name, sample):
    """What only the release can say about a sample. This changes the sample, so it comes last."""
    if name.startswith("audio"):
        facts = {"columns": sample.records.names, "records": list(sample.records)}
        facts |= {"sample_rate": sample.sample_rate, "epoch 2": crops(sample)}
        sample.set_epoch(3)
        return facts | {"epoch 3": crops(sample)}
    if name == "sampler":
        facts = {"epoch 2": list(sample)}
        sample.set_epoch(3)
        return facts | {"epoch 3": list(sample)}
    if name in ("loader_new", "loader_used"):
        return [[batch["clip"].tolist(), batch["start"].tolist()] for batch in sample]
    if name == "images_replace":
        return sample[-1]["impath"]
    if name == "base":
        return sample.rng(1).random()
    if name.startswith("scan"):
        return sample.to_dict()
    if name == "check_report":
        return {**vars(sample), "findings": [finding.to_dict() for finding in sample.findings]}
    return None


CACHED = {
    "audio": lambda cache: AudioChunkDataset("wavs", cache=cache),
    "peak": lambda cache: AudioChunkDataset("wavs", peak=0.5, cache=cache),
    "features": lambda cache: AudioChunkDataset(
        "wavs", features="mels", hop_length=10, cache=cache
    ),
    "clips": lambda cache: AudioChunkDataset("clips_deflated.npz", cache=cache),
    "arrays": lambda cache: ArrayDataset(["rows.h5", "rows_deflated.npz"], cache=cache),
    "keys": lambda cache: ArrayDataset("rows_gzip.h5", ["x"], cache=cache),
}
# The name of a cache file is a hash of a label and of the data's folder.
CACHE_FILES = {
    "audio": {"audio": "wavs"},
    "peak": {"audio peaks (channels=mix)": "wavs"},
    "features": {"audio": "wavs", "features": "mels"},
    "clips": {"audio": ""},
    "arrays": {"arrays": ""},
    "keys": {"arrays ['x']": ""},
}


def cache_name(label, folder):
    digest = hashlib.sha256(json.dumps([label, str(folder)]).encode()).hexdigest()
    return f"index-1-{digest[:16]}.records"


def moved_cache(data, old, new):
    """A cache file with another folder in its paths, and with the checksum that it then needs."""
    magic, line, rest = data.split(b"\n", 2)
    header = json.loads(line)
    block = rest[-header["size"] :].replace(old, new)
    header["crc32"] = zlib.crc32(block, zlib.crc32(json.dumps(header["layout"]).encode()))
    start = b"%s\n%s\n" % (magic, json.dumps(header).encode())
    return start + bytes(-len(start) % 64) + block


def moved_checkpoint(data, old, new):
    """The same for what ``torch.save`` wrote, which is a zip."""
    moved = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(moved, "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(old, new))
    return moved.getvalue()


def folder_as_long_as_place(parent):
    parent = os.path.realpath(parent)
    folder = Path(parent, "q" * (len(PLACE) - len(os.fsencode(parent)) - 1))
    assert len(os.fsencode(folder)) == len(PLACE), f"{parent} is too long."
    return folder


def main(target, scratch):
    assert mpdata.__version__ == "0.1.0"
    # A function that is pickled by value takes its module's __file__ along.
    for definition in (main, mpdata.worker_safe, Records, ReidSplits):
        module = sys.modules[definition.__module__]
        module.__file__ = os.path.basename(module.__file__)
    folder = folder_as_long_as_place(scratch)
    folder.mkdir()
    os.chdir(folder)
    move = os.fsencode(folder), PLACE.encode()
    write_files()
    shutil.copytree(folder, target / "files")
    write_lmdb(folder)

    (target / "pickles").mkdir()
    recorded = {}
    for name, sample in (reports() | portable() | handles() | by_value() | by_name()).items():
        (target / "pickles" / f"{name}.pickle").write_bytes(pickle.dumps(sample, 4).replace(*move))
        if (facts := record(name, sample)) is not None:
            recorded[name] = facts
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(recorded[name])}" for name in recorded)
    (target / "recorded.json").write_text(f"{{\n{lines}\n}}\n".replace(str(folder), "."))

    checkpoint = io.BytesIO()
    dataset = audio()["audio_features"]
    dataset.weights = torch.arange(3.0)
    torch.save({"dataset": dataset}, checkpoint)
    (target / "checkpoint.pt").write_bytes(moved_checkpoint(checkpoint.getvalue(), *move))

    (target / "caches").mkdir()
    for name, build in CACHED.items():
        cache = Path(scratch, name)
        build(cache)
        assert len(os.listdir(cache)) == len(CACHE_FILES[name])
        for number, (label, part) in enumerate(CACHE_FILES[name].items()):
            data = (cache / cache_name(label, folder / part)).read_bytes()
            assert moved_cache(data, b"", b"") == data
            (target / "caches" / f"{name}-{number}.records").write_bytes(moved_cache(data, *move))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]).resolve(), scratch)
