"""What an earlier release stored still opens. Never change a sample; add one for a new format.

The samples in ``stored/1`` were written by ``store``, in the folder ``PLACE``. Those in
``stored/0.1.0`` were written by that release, with the script ``write.py`` beside them. They reach
every function and class of mpdata that its pickles can name.
"""

import contextlib
import copy
import functools
import io
import json
import os
import pickle
import pickletools
import runpy
import shutil
import sys
import types
import warnings
from pathlib import Path

import h5py
import numpy as np
import pytest
import soundfile
import soxr
import torch
from PIL import Image

import mpdata
from tests.helpers import PICKLING, load, python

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


RELEASE = STORED.with_name("0.1.0")
FILES = RELEASE / "files"
WRITER = types.SimpleNamespace(**runpy.run_path(str(RELEASE / "write.py")))
RECORDED = json.loads((RELEASE / "recorded.json").read_text(encoding="utf-8"))
PICKLES = {path.stem: path.read_bytes() for path in sorted(RELEASE.glob("pickles/*.pickle"))}

# What the release's pickles can name, by the module that it was in. Each must go on resolving.
# A star stands for the module itself, which the stored code of a class method imports and calls.
NAMES = {
    "datasets.arrays": "ArrayDataset",
    "datasets.audio": "AudioChunkDataset",
    "datasets.audio_windows": "Chunking Windows",
    "datasets.base": "LazyFileDataset LazyFileDataset.handle",
    "datasets.builtin": "BuiltinDataset.__getitem__",
    "datasets.image_records": "Columns",
    "datasets.image_root": "ImageRoot",
    "datasets.images": "ImageListDataset",
    "datasets.reid": "ReidSplits",
    "datasets.reid_layouts": "*",
    "datasets.samplers": "IdentitySampler",
    "diagnose.check": "check",
    "diagnose.faults": "CheckReport",
    "diagnose.findings": "Finding",
    "diagnose.scan": "scan",
    "diagnose.scan_report": "Clip Picture Problem ScanReport",
    "errors": "ArgumentError MpdataError ReadError RecordError TransferError",
    "formats.images": "ImageReader",
    "formats.mu_law": "mu_law_decode mu_law_encode",
    "formats.plain": "to_plain",
    "loader.loader": "DataLoader",
    "loader.position": "Position",
    "process.definitions": "cached_function cached_property fill_class from_main",
    "process.epoch": "Epoch",
    "process.handles": "Handles",
    "process.openers": "open_npz",
    "process.pickler": "fill_bare make_bare outside",
    "process.proxy": "Lazy lazy",
    "process.records": "Records _column",
    "process.records_file": "*",
    "process.registry": "make_protected protect",
    "process.reopen": "binary_file closed_file hdf5_file hdf5_member lmdb_environment "
    "mapped_array sound_file sqlite_connection sqlite_cursor tar_file text_file zip_file",
    "process.safe": "worker_safe",
    "process.shared": "share",
    "process.transfer": "load unwrap",
}


@functools.cache
def names_in(data):
    """The (module, name) pairs in a pickle of protocol 4 or 5, and in the pickles inside it."""
    found, pushed, memo = set(), [], []
    for operation, argument, _ in pickletools.genops(data):
        if operation.name == "MEMOIZE":
            memo.append(pushed[-1])
        elif operation.name in ("BINGET", "LONG_BINGET"):
            pushed.append(memo[argument])
        elif operation.name != "FRAME":
            if operation.name == "STACK_GLOBAL":
                found.add(tuple(pushed[-2:]))
            elif operation.name == "TUPLE1" and str(pushed[-1]).startswith("mpdata."):
                found.add((pushed[-1], "*"))
            elif isinstance(argument, bytes) and argument.startswith(b"\x80\x05\x95"):
                found |= names_in(argument)
            pushed.append(argument)
    return found


def obstacle(name):
    """Why this Python or this numpy cannot load a sample, or an empty string."""
    names = names_in(PICKLES[name])
    has_code = any(function == "_make_function" for _, function in names)
    if has_code and sys.version_info[:2] != (3, 11):
        return "it holds code that only Python 3.11 can run"
    if np.__version__ < "2" and any(module.startswith("numpy._core") for module, _ in names):
        return "numpy 1 cannot load what numpy 2 pickled"
    return ""


def unpack(parent):
    """Copy the samples' data to a folder whose name can take the place of ``PLACE``."""
    folder = shutil.copytree(FILES, WRITER.folder_as_long_as_place(parent))
    for path in folder.rglob("*"):
        os.utime(path, (WRITER.MODIFIED, WRITER.MODIFIED))
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = unpack(tmp_path_factory.mktemp("stored"))
    WRITER.write_lmdb(folder)
    return folder


def moved(name, folder):
    return PICKLES[name].replace(PLACE.encode(), os.fsencode(folder))


def stored(name, folder):
    if reason := obstacle(name):
        pytest.skip(reason)
    return pickle.loads(moved(name, folder))


def relative(value, folder):
    """The value as ``recorded.json`` has it: in JSON's types, with a dot for the folder."""
    text = json.dumps(value).replace(json.dumps(str(folder))[1:-1], ".")
    return json.loads(text.replace("\\\\", "/"))


def same(actual, expected, tolerance=0):
    np.testing.assert_allclose(np.asarray(actual), expected, rtol=0, atol=tolerance)
    assert np.shape(actual) == np.shape(expected)


# The functions below compare a sample with what other libraries read from the same files.


def decoded(name):
    return soundfile.read(FILES / name, dtype="f4", always_2d=True)[0].T


def saved(name):
    with np.load(FILES / name) as arrays:
        return dict(arrays)


def pixels(path):
    with Image.open(FILES / "images" / Path(path).name) as image:
        return np.array(image).transpose(2, 0, 1)


def padded(values, length, value=0):
    return np.pad(values, [(0, 0), (0, max(0, length - values.shape[1]))], constant_values=value)


def whole_clips(name):
    if name.startswith(("audio_np", "audio_hdf5")):
        return [clip[None] for clip in saved("clips.npz").values()]
    a, b, c = (decoded(f"wavs/{file}") for file in ("a.wav", "b.flac", "c.wav"))
    mixed = [a, b, c.mean(axis=0, keepdims=True)]
    return {
        "audio_whole": [a, b, c],
        "audio_channel": [c[1:]],
        "audio_segments": [a[:, 80:400], b[:, 200:400]],
        "audio_kaldi": [a[:, 80:400], b[:, 200:400]],
        "audio_resample": [a, soxr.resample(decoded("fast.wav")[0], 16000, 8000)[None]],
        "audio_peak": [clip * 0.5 / abs(clip).max() for clip in mixed],
        "audio_join": [np.hstack(mixed[first:]) for first in range(3)],
    }.get(name, mixed)


def check_audio(name, dataset, folder):
    recorded, clips = RECORDED[name], whole_clips(name)
    assert list(dataset.records.names) == recorded["columns"]
    assert relative(list(dataset.records), folder) == recorded["records"]
    assert list(dataset.paths) == [row[0] for row in dataset.records]
    assert dataset.sample_rate == recorded["sample_rate"]
    assert WRITER.crops(dataset) == recorded["epoch 2"]
    dataset.set_epoch(3)
    assert WRITER.crops(dataset) == recorded["epoch 3"]

    size = {"audio_whole": 80, "audio_channel": 20}.get(name, 100)
    has_features = name in ("audio_features", "audio_frames_first")
    for item in dataset:
        clip, start = clips[item["clip"]], item["start"]
        span = clip[:, start : start + item["length"]]
        same(item["audio"], padded(span, size, 0.25 if name == "audio_folder" else 0), 1e-5)
        assert isinstance(item["audio"], np.ndarray if name == "audio_whole" else torch.Tensor)
        assert np.asarray(item["audio"]).dtype == clip.dtype
        assert ("features" in item) == has_features
        if has_features:
            mel = np.load(FILES / "mels" / f"{'abc'[item['clip']]}.npy")
            same(item["features"], padded(mel[:, start // 10 : start // 10 + 10], 10, -1))


def check_images(name, dataset, folder):
    if name == "images_background":
        return same(dataset[0]["img"], np.full((6, 4, 3), (10, 20, 30)).transpose(2, 0, 1))
    pids = {pid: pid for pid in (3, 5, 7, 9)}
    if name in ("images_relabel", "images_coerce"):
        pids = {3: 0, 5: 1, 7: 2, 9: 3}
    root = {"images_zip_by_content": "images.bundle"}.get(name, "images.zip")
    root = folder / (root if "zip" in name else "images")
    for index, (file, pid, camid) in enumerate(WRITER.IMAGES):
        item, expected, tolerance = dataset[index], pixels(file), 0
        image = Image.fromarray(expected.transpose(1, 2, 0))
        if name == "images_resized":
            resized = np.array(image.resize((8, 12), Image.Resampling.BILINEAR))
            expected, tolerance = (resized.transpose(2, 0, 1) / 255 - 0.5) * 4, 2.01 * 4 / 255
        elif name == "images_grey":
            expected = np.array(image.convert("L"))[None]
        elif name == "images_transform":
            expected = np.array(image)
        assert isinstance(item["img"], np.ndarray) == (name in ("images_list", "images_transform"))
        same(item.pop("img"), expected, tolerance)
        assert Path(item.pop("impath")) == Path(dataset.paths[index]) == root / file
        more = {"dsetid": 4} if name == "images_dsetid" else {}
        assert item == {"pid": pids[pid], "camid": camid, **more}
    if name == "images_replace":
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Cannot read .*gone.png")
            assert relative(dataset[8]["impath"], folder) == RECORDED[name]
    else:
        given = {f"person {pid}": n for pid, n in pids.items()} if "coerce" in name else pids
        assert (len(dataset), dataset.num_pids, dataset.num_cams) == (8, 4, 2)
        assert (dataset.pid_map, sorted(dataset.camid_map.values())) == (given, [1, 2])


def check_arrays(name, dataset, folder):
    rows = saved("rows.npz")
    expected = {
        "arrays_npy": {"x": rows["x"]},
        "arrays_two_files": {"y": np.tile(rows["y"], 2)},
        "arrays_text": {"group/name": ["één", "twee", "drie", "vier"], "group/x": rows["x"]},
    }.get(name, rows)
    items = list(dataset)
    assert items[0].keys() == expected.keys()
    for key, values in expected.items():
        assert np.array_equal([np.asarray(item[key]) for item in items], values)
    assert dataset.records.names == ("path", "rows", "start")
    if "y" in expected:
        assert torch.is_tensor(items[0]["y"]) == (name != "arrays_hdf5")


def check_reid(name, splits, folder):
    expected = {
        "reid_rows": [[(1, 1), (1, 2), (0, 1), (0, 2)], [(9, 1), (5, 1)], [(9, 2), (5, 2)]],
        "reid_zip": [[(0, 0), (0, 1), (1, 0), (1, 1)], [(5, 0), (9, 0)], [(5, 1), (9, 1)]],
        "reid_sum": [
            [(1, 0), (1, 1), (0, 0), (0, 1), (2, 2), (2, 3), (3, 2), (3, 3)],
            [(1, 0), (0, 0), (2, 2), (3, 2)],
            [(1, 1), (0, 1), (2, 3), (3, 3)],
        ],
    }[name]
    for dataset, ids in zip((splits.train, splits.query, splits.gallery), expected, strict=True):
        assert [(item["pid"], item["camid"]) for item in dataset] == ids
        for item in dataset:
            same(item["img"], pixels(item["impath"]))
            assert item.get("dsetid") == (item["camid"] // 2 if name == "reid_sum" else None)
    assert repr(splits).splitlines()[1].split()[:2] == ["train", str(len(expected[0]))]


def check_sampler(name, sampler, folder):
    assert (len(sampler), sampler.epoch, list(sampler)) == (2, 2, RECORDED[name]["epoch 2"])
    assert (sampler.batch_size, sampler.instances, sampler.seed) == (4, 2, 3)
    sampler.set_epoch(3)
    assert list(sampler) == RECORDED[name]["epoch 3"]


def check_loader(name, batches, folder):
    """A loader that has made one pass goes on with the second epoch."""
    assert batches.state_dict()["finished"] == (name != "loader_new")
    if name == "loader_with_sampler":
        batches.batch_sampler.set_epoch(3)
        assert [batch.tolist() for batch in batches] == RECORDED["sampler"]["epoch 3"]
        return
    epochs = ["loader_used"] if name == "loader_used" else ["loader_new", "loader_used"]
    for epoch in epochs:
        assert [[b["clip"].tolist(), b["start"].tolist()] for b in batches] == RECORDED[epoch]


def check_base(name, dataset, folder):
    assert list(map(Path, dataset.paths)) == [folder / "rows.npy", folder / "rows.h5"]
    assert dataset.rng(1).random() == RECORDED[name]
    for handle in (dataset.handle(0), dataset.handle(1)["x"], dataset.handle("rows.npy")):
        same(handle, saved("rows.npz")["x"])
    dataset.close()


def check_records(name, records, folder):
    assert list(records) == ROWS and records.column(1).tolist() == [1, -2]
    assert records.names == (tuple("sifb") if name == "records" else None)


def check_text(name, column, folder):
    assert (list(column), column[-1], len(column)) == (["é", "b"], "b", 2)


def check_handles(name, held, folder):
    notes, x = WRITER.NOTES, saved("rows.npz")["x"]
    match name.removeprefix("handles_"):
        case "files":
            with held.raw, held.buffered, held.text:
                assert (held.raw.read(), held.buffered.read()) == (notes[2:], notes[3:])
                assert held.text.read() == "twee\r\ndrie\r\n"
        case "closed":
            assert held.closed.closed
        case "archives":
            assert held.zip.read("0007_c1.png") == (FILES / "images/0007_c1.png").read_bytes()
            assert held.tar.extractfile("notes.txt").read() == notes
            same(held.npz["x"], x)
        case "maps":
            same(held.whole, x), same(held.view, x[::-2, 1:]), same(held.plain, x[1])
            assert (type(held.whole), type(held.plain)) == (np.memmap, np.ndarray)
        case "hdf5":
            same(held.file["x"], x), same(held.member, x), same(held.group["x"], x)
            assert held.attrs["unit"] == "volt"
        case "sound":
            same(held.sound.read(dtype="f4"), decoded("wavs/b.flac")[0, 50:])
        case "sqlite":
            assert held.cursor.connection is held.connection
            assert held.cursor.execute("SELECT n FROM t").fetchone()["n"] == 42
        case "lmdb" | "lazy_lmdb":
            with held.environment.begin() as transaction:
                assert transaction.get(b"key") == notes
        case _:
            raise AssertionError(f"{name} has no check.")


def check_lazy(name, sample, folder):
    if name == "lazy_lmdb":
        return check_handles(name, sample, folder)
    same(sample[:], saved("rows.npz")["x"])
    sample.close()
    assert sample.shape == (4, 3)


def check_class(name, sample, folder):
    x = saved("rows.npz")["x"]
    like = {
        "class_audio": "audio_folder",
        "class_images": "images_rows",
        "class_arrays": "arrays_npz",
        "class_reid": "reid_rows",
    }
    if name in like:
        assert (sample.train if name == "class_reid" else sample).mark() == "stored"
        check(like[name], sample, folder)
    elif name == "class_local":
        same(sample[1], x[1] * 6)
        assert vars(sample)["scale"] == 6 and sample.options == {"scale": 3}
        assert sample.double.cache_parameters()["maxsize"] == 7
    else:
        # The decorator also protects the instances that are made after loading.
        another = pickle.loads(pickle.dumps(type(sample)(folder / "rows.h5")))
        same(sample[1], x[1]), same(another[2], x[2])


def check_lambdas(name, held, folder):
    assert len(held.public()) == 20
    assert all(value is getattr(mpdata, key) for key, value in held.public().items())
    handle, get_item = held.methods()
    same(handle(mpdata.LazyFileDataset(folder / "rows.npy")), saved("rows.npz")["x"])
    assert get_item(mpdata.ArrayDataset(folder / "rows.npz"), 3)["y"] == 3
    assert held.encode(np.array([-1.0, 1.0])).tolist() == [0, 255]


def check_cached(name, held, folder):
    assert (held.double(4), held.double.cache_parameters()["maxsize"]) == (8, 7)


def check_classmethods(name, held, folder):
    assert list(held.load(STORED / "table.records")) == ROWS
    assert list(held.from_columns({"n": [1, 2]})) == [(1,), (2,)]
    check("reid_zip", held.from_folder(folder / "market.zip"), folder)


def check_scan(name, report, folder):
    recorded, facts = RECORDED[name], relative(report.to_dict(), folder)
    if seconds := (facts["audio"] or {}).get("seconds"):  # Python 3.12 changed how sum() rounds.
        seconds["total"] = pytest.approx(seconds["total"], rel=1e-12)
    assert {key: facts[key] for key in recorded} == recorded
    assert report.ok == recorded["ok"]
    assert [error.cause for error in report.errors] == [e["cause"] for e in recorded["errors"]]
    assert recorded["source"] in repr(report) and "<svg" in report._repr_html_()


def check_check(name, report, folder):
    recorded = RECORDED[name]
    for finding, fields in zip(report.findings, recorded["findings"], strict=True):
        assert fields.items() <= finding.to_dict().items()
        assert finding.code == fields["code"] and fields["message"] in str(report)
    assert not report and not report.ok and list(report.tried) == recorded["tried"]
    assert report.pickle_bytes == recorded["pickle_bytes"]
    assert report.shared_memory_bytes == recorded["shared_memory_bytes"]


def check_errors(name, errors, folder):
    kinds = ["MpdataError", "ArgumentError", "RecordError", "TransferError", "ReadError"]
    assert [type(error) for error in errors] == [getattr(mpdata, kind) for kind in kinds]
    assert {str(error) for error in errors} == {"why"} and errors[-1].path == "a.wav"


def check(name, sample, folder):
    """Run the check that the first word of the sample's name selects. It uses the sample up."""
    globals()[f"check_{name.partition('_')[0]}"](name, sample, folder)


# This one loads only in a program that defines its class, so it has a test of its own.
SAMPLES = [name for name in PICKLES if name != "class_of_the_program"]
# The release loads these, but cannot pickle what it has loaded.
LOAD_ONLY = ("cached_function",)
DATASETS = [name for name in SAMPLES if name.startswith(("audio", "images", "arrays"))]


def test_the_samples_reach_every_name_that_a_pickle_can_hold():
    found = set().union(*map(names_in, PICKLES.values()))
    listed = {(f"mpdata.{module}", name) for module in NAMES for name in NAMES[module].split()}
    assert {pair for pair in found if pair[0].startswith("mpdata.")} == listed


@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample_loads_and_can_be_stored_again(name, folder):
    check(name, stored(name, folder), folder)
    if name not in LOAD_ONLY:
        check(name, pickle.loads(pickle.dumps(stored(name, folder))), folder)
        check(name, copy.deepcopy(stored(name, folder)), folder)


def test_the_same_calls_still_give_the_same_items(folder, monkeypatch):
    monkeypatch.chdir(folder)
    for name, sample in WRITER.portable().items():
        check(name, sample, folder)


class Checks(torch.utils.data.Dataset):
    """Reading an item checks one sample, in whichever process reads it."""

    def __init__(self, names, folder):
        self.samples, self.folder = [(name, stored(name, folder)) for name in names], folder

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        check(*self.samples[index], self.folder)
        return self.samples[index][0]


def test_loaded_samples_work_in_a_worker(folder):
    names = [name for name in SAMPLES if name not in LOAD_ONLY and not obstacle(name)]
    assert load(Checks(names, folder), PICKLING, workers=1) == names


def test_plain_pickle_opens_the_samples_before_mpdata_is_imported(folder, tmp_path):
    names = [name for name in SAMPLES if not obstacle(name)]
    for name in names:
        (tmp_path / name).write_bytes(moved(name, folder))
    program = """if True:
        import pathlib, pickle, sys
        folder, *names = sys.argv[1:]
        assert "mpdata" not in sys.modules
        samples = [pickle.loads(pathlib.Path(name).read_bytes()) for name in names]
        from tests.test_stored import check
        for name, sample in zip(names, samples):
            check(name, sample, pathlib.Path(folder))
    """
    python("-c", program, folder, *names, cwd=tmp_path)


@pytest.mark.parametrize("name", DATASETS)
def test_a_loaded_dataset_can_be_scanned_and_shown(name, folder):
    dataset = stored(name, folder)
    report, page = mpdata.scan(dataset, workers=1, progress=False), dataset._repr_html_()
    missing = ["gone.png"] if name == "images_replace" else []
    assert [Path(error.path).name for error in report.errors] == missing
    kind = name.partition("_")[0]
    assert report.to_dict()[kind]["count"] >= len(dataset.records) - len(missing)
    assert {"audio": "<svg", "images": "<img", "arrays": "<table"}[kind] in page
    assert missing or "Cannot read" not in page
    assert repr(dataset).startswith(type(dataset).__name__ + "(")


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("audio_folder", "wavs/a.wav"),
        ("audio_features", "mels/a.npy"),
        ("audio_npz_deflated", "clips_deflated.npz"),
        ("images_rows", "images/0007_c1.png"),
        ("images_zip", "images.zip"),
        ("arrays_hdf5", "rows.h5"),
    ],
)
def test_a_loaded_dataset_refuses_a_file_that_has_changed(name, file, tmp_path):
    folder = unpack(tmp_path)
    os.utime(folder / file)
    with pytest.raises(mpdata.ReadError, match="changed"):
        stored(name, folder)[0]


def test_a_loaded_dataset_without_file_checks_reads_a_file_that_has_changed(tmp_path):
    folder = unpack(tmp_path)
    for name, file in [("unchecked", "images/0007_c1.png"), ("zip_unchecked", "images.zip")]:
        os.utime(folder / file)
        check(f"images_{name}", stored(f"images_{name}", folder), folder)


def test_a_loaded_dataset_can_be_cut_to_another_length(folder):
    dataset = stored("audio_stride", folder)
    dataset.set_chunk_length(450)
    assert WRITER.crops(dataset) == [[0, 0, 450], [0, 150, 450], [1, 0, 450], [1, 150, 350]]
    same(dataset[1]["audio"], decoded("wavs/a.wav")[:, 150:])


def test_loaded_splits_can_be_joined_to_loaded_and_to_new_ones(folder):
    for right in (stored("reid_zip", folder), mpdata.ReidSplits.from_folder(folder / "market.zip")):
        joined = stored("reid_rows", folder) + right
        check("reid_sum", joined, folder)
    assert mpdata.scan(stored("reid_sum", folder), progress=False).ok


def test_a_new_sampler_over_a_loaded_dataset_gives_the_recorded_batches(folder):
    sampler = mpdata.IdentitySampler(stored("images_rows", folder), 4, 2, seed=3)
    sampler.set_epoch(2)
    check("sampler", sampler, folder)


def test_the_loading_programs_own_classes_are_used(folder, monkeypatch):
    classes = WRITER.StoredWithoutCopy, WRITER.StoredDotDict
    data = moved("class_of_the_program", folder)
    with pytest.raises(AttributeError, match="StoredWithoutCopy is not defined"):
        pickle.loads(data)
    for cls in classes:
        monkeypatch.setattr(sys.modules["__main__"], cls.__name__, cls, raising=False)
    dataset = pickle.loads(data)
    assert (type(dataset), type(dataset.options), dataset.options.scale) == (*classes, 3)
    same(dataset.handle(0), saved("rows.npz")["x"])


@pytest.mark.skipif(np.__version__ < "2", reason="numpy 1 cannot load what numpy 2 pickled")
def test_a_dataset_in_a_checkpoint(folder):
    data = (RELEASE / "checkpoint.pt").read_bytes()
    data = WRITER.moved_checkpoint(data, PLACE.encode(), os.fsencode(folder))
    dataset = torch.load(io.BytesIO(data), weights_only=False)["dataset"]
    check("audio_features", dataset, folder)
    assert dataset.weights.tolist() == [0, 1, 2]


@contextlib.contextmanager
def blanked(folder):
    """Fill each file with zeros for a while, and keep its size and time."""

    def write(path, data):
        path.write_bytes(data)
        os.utime(path, (WRITER.MODIFIED, WRITER.MODIFIED))

    contents = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    for path, data in contents.items():
        write(path, bytes(len(data)))
    yield
    for path, data in contents.items():
        write(path, data)


@pytest.mark.skipif(os.name == "nt", reason="the caches hold paths with forward slashes")
@pytest.mark.parametrize("name", WRITER.CACHED)
def test_an_index_cache_is_used_and_not_built_again(name, tmp_path, monkeypatch):
    folder, cache = unpack(tmp_path), tmp_path / "cache"
    monkeypatch.chdir(folder)
    cache.mkdir()
    for number, (label, part) in enumerate(WRITER.CACHE_FILES[name].items()):
        data = (RELEASE / "caches" / f"{name}-{number}.records").read_bytes()
        data = WRITER.moved_cache(data, PLACE.encode(), os.fsencode(folder))
        (cache / WRITER.cache_name(label, folder / part)).write_bytes(data)

    def contents():
        return {path: (path.read_bytes(), path.stat().st_ino) for path in cache.iterdir()}

    before = contents()
    with blanked(folder):  # No header can be read now, so the index must come from the cache.
        dataset = WRITER.CACHED[name](cache)
    assert contents() == before
    uncached = WRITER.CACHED[name](None)
    assert list(dataset.records) == list(uncached.records)
    torch.testing.assert_close(list(dataset), list(uncached), rtol=0, atol=0)
