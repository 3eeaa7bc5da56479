"""Whole batches of audio equal the single items, collated."""

import functools
import importlib.util
import os
import random
import shutil
import warnings
import zipfile

import numpy as np
import pytest
import soundfile
import torch
from torch.utils.data import ConcatDataset, Subset

import mpdata
from mpdata import AudioChunkDataset, ReadError, pad_collate
from tests.formats.audio.made import encoded, sweep, written
from tests.helpers import QUICK
from tests.storage.test_every_store import packed, saved
from tests.whole_batches import assert_same, assert_whole_batches_match

HOP, RATE = 16, 8000
LENGTHS = [5000, 90, 700, 160, 9000, 333, 2048]
PLAIN = ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE"]
CODECS = [
    *((".wav", "WAV", subtype) for subtype in [*PLAIN, "ULAW", "IMA_ADPCM"]),
    *((".flac", "FLAC", subtype) for subtype in ["PCM_S8", "PCM_16", "PCM_24"]),
    (".aiff", "AIFF", "PCM_16"),
    (".ogg", "OGG", "VORBIS"),
    (".mp3", "MP3", None),
]
STORES = ["folder", "zip", "deflated.zip", "tar", "parquet"]


def stored(folder, name, store, files):
    """The path of a folder or an archive that holds these files."""
    path = folder / f"{name}.{store}"
    if store == "folder":
        path.mkdir()
        for member, data in files.items():
            (path / member).write_bytes(data)
    elif store == "deflated.zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for member, data in files.items():
                archive.writestr(member, data)
    else:
        path.write_bytes(packed(store, files))
    return path


def npy(array):
    return saved(lambda file: np.save(file, array))


def sounds(codecs, channels, rates=(RATE,), seed=0):
    """Files by name. Each list of choices is gone through in turn."""
    files = {}
    for n, samples in enumerate(LENGTHS):
        (suffix, *codec), rate = codecs[n % len(codecs)], rates[n % len(rates)]
        values = sweep(samples * rate // RATE, channels[n % len(channels)], seed + n)
        files[f"{n}{suffix}"] = written(values, *codec, rate)
    return files


def any_cutting(rng, may_join):
    """Arguments for the dataset, and for the loader."""
    cutting = {"seed": rng.choice([None, 3]), "pad_value": rng.choice([0, 1])}
    cutting["output"] = rng.choice(["torch", "numpy"])
    loading = {"batch_size": rng.choice([1, 3, 8]), "shuffle": True}
    if chunk := rng.choice([None, 160, 800]):
        cutting |= {"chunk_length": chunk, "stride": rng.choice([None, None, 45 * HOP])}
        cutting |= {"short": rng.choice(["pad", "drop"]), "tail": rng.choice(["pad", "drop"])}
        cutting["join"] = may_join and rng.random() < 0.4
    if not cutting.get("join"):
        cutting["min_length"] = rng.choice([None, None, 112, 1600])
    if not chunk or rng.random() < 0.3:
        loading["collate_fn"] = functools.partial(pad_collate, value=rng.choice([0, {"audio": 2}]))
    return cutting, loading


@pytest.mark.parametrize("seed", range(70))
def test_audio_files_of_any_kind_in_any_store(tmp_path, seed):
    rng, store = random.Random(seed), STORES[seed % len(STORES)]
    codecs = [CODECS[seed % len(CODECS)], *rng.sample(CODECS, rng.choice([0, 1]))]
    channels = rng.choice([[1], [1], [2], [1, 2]])
    rates = rng.choice([[RATE], [RATE], [RATE, 2 * RATE]])
    source = stored(tmp_path, "clips", store, sounds(codecs, channels, rates))
    cutting, loading = any_cutting(rng, may_join=True)
    rules = ["mix", min(channels) - 1, *["all"] * (len(channels) == 1)]
    cutting |= {"channels": rng.choice(rules), "peak": rng.choice([None, None, 0.9])}
    if store != "parquet" and rng.random() < 0.4:
        others = sounds(codecs, channels, rng.choice([rates, [RATE]]), seed=9)
        cutting["aligned"] = {"clean": stored(tmp_path, "clean", store, others)}
    dataset = AudioChunkDataset(source, sample_rate=RATE, resample=True, **cutting)
    dataset.set_epoch(rng.randrange(3))
    assert_whole_batches_match(dataset, seed=seed, **loading)


@pytest.mark.parametrize("seed", range(30))
def test_arrays_and_features_of_any_type_and_layout(tmp_path, seed):
    rng, values = random.Random(seed), np.random.default_rng(seed)
    dtype, frames_first = rng.choice(["<f4", ">f4", "<f8", "<f2", "<i2", "u1"]), rng.random() < 0.5
    channels, order = rng.choice([(), (2,)]), rng.choice("CF")
    (cutting, loading), clips, mels = any_cutting(rng, may_join=False), {}, {}
    for n, samples in enumerate(LENGTHS):
        clip = values.uniform(0, 99, (*channels, samples))
        frames = max(samples, cutting["min_length"] or 0) // HOP + rng.choice([-1, 0, 1])
        mel = values.uniform(0, 99, (11, frames))
        clips[f"{n}.npy"] = npy(clip.astype(dtype, order))
        mels[f"{n}.npy"] = npy((mel.T if frames_first else mel).astype(dtype, "C"))
    store = STORES[seed % 4]
    dataset = AudioChunkDataset(
        stored(tmp_path, "clips", store, clips) / "*.npy",
        channels=rng.choice(["mix", "all"]),
        features=stored(tmp_path, "mels", store, mels),
        hop_length=HOP,
        feature_frames=rng.choice([None, 12]) if "chunk_length" in cutting else None,
        feature_layout="frames,bins" if frames_first else "bins,frames",
        feature_pad_value=7,
        **cutting,
    )
    assert_whole_batches_match(dataset, seed=seed, **loading)


@pytest.fixture
def folder(tmp_path):
    """Three WAVs, and a FLAC after each."""
    return stored(tmp_path, "clips", "folder", sounds([CODECS[1], CODECS[9]], [1]))


@pytest.mark.parametrize("peak", [None, 0.5])
def test_segments_with_labels_and_fields(folder, peak):
    rows = [
        {"path": name, "offset": n / 20, "duration": 0.1, "kind": "ab"[n % 2], "score": n / 4}
        for n, name in enumerate(["0.wav", "4.wav", "0.wav", "4.wav", "0.wav"])
    ]
    options = {"root": folder, "label": "kind", "fields": ["score"], "peak": peak}
    dataset = AudioChunkDataset(rows, 300, **options)
    assert dataset.records.column("offset").tolist() == [0, 400, 800, 1200, 1600]
    (batch,) = assert_whole_batches_match(dataset, batch_size=5)
    assert list(batch) == ["audio", "clip", "start", "length", "score", "label"]
    assert_whole_batches_match(dataset.select([4, 1]), batch_size=5)


def test_a_batch_holds_the_samples_that_were_written(folder):
    dataset = AudioChunkDataset(folder)
    (batch,) = assert_whole_batches_match(dataset, batch_size=7, collate_fn=pad_collate)
    assert batch["lengths"]["audio"].tolist() == LENGTHS
    for path, row, samples in zip(dataset.paths, batch["audio"], LENGTHS, strict=True):
        assert np.array_equal(row[0, :samples], soundfile.read(path, dtype="float32")[0])
        assert not row[0, samples:].any()


@pytest.mark.skipif(not importlib.util.find_spec("av"), reason="It needs PyAV.")
def test_a_format_of_ffmpeg(tmp_path):
    for n in range(3):
        (tmp_path / f"{n}.m4a").write_bytes(encoded(sweep(4000 + n, seed=n), "mp4", "aac"))
    assert_whole_batches_match(AudioChunkDataset(tmp_path, 500), batch_size=3)


@pytest.mark.parametrize("worker_method", ["process", "thread"])
@pytest.mark.parametrize("chunk", [None, 4000])
def test_in_workers_and_through_wrappers(folder, chunk, worker_method):
    dataset = AudioChunkDataset(folder, chunk)
    both = ConcatDataset([Subset(dataset, [0, 1, 4, 5] * 4), AudioChunkDataset(folder, chunk)])
    batches = [[0, 1, 2, 3, 16, 17, 18, 20], [22, 20, 19], [4, 5, 6, 7]] * 3
    options = {"batch_sampler": batches, "num_workers": 2, "collate_fn": pad_collate}
    if worker_method == "process":
        options["multiprocessing_context"] = QUICK
    assert_whole_batches_match(both, worker_method=worker_method, **options)


def outcome(loader_class, dataset, **options):
    """The batches or errors of a pass, its warnings, and the next random number."""
    torch.manual_seed(0)
    found, batches = [], iter(loader_class(dataset, **options))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(len(batches)):
            try:
                found.append(next(batches))
            except (ReadError, RuntimeError, mpdata.ArgumentError) as error:
                found.append(repr(error))
    return found, [str(warning.message) for warning in caught], torch.rand(1)


def cut_short(path):
    path.write_bytes(path.read_bytes()[:100])


def overwrite(path):
    """Other bytes of the same size, at another time."""
    data = path.read_bytes()
    path.write_bytes(data[:-40] + bytes(40))
    os.utime(path, (1, 1))


def copy_in_place(path):
    os.replace(shutil.copyfile(path, path.with_name("copy")), path)
    os.utime(path, (1, 1))


@pytest.mark.parametrize("on_error", ["raise", "replace"])
@pytest.mark.parametrize("name", ["clips.folder/2.wav", "clips.folder/3.flac", "2.npy"])
@pytest.mark.parametrize("change", [os.remove, cut_short, overwrite, copy_in_place])
def test_a_changed_file_is_treated_as_for_single_items(tmp_path, folder, change, name, on_error):
    for n, samples in enumerate(LENGTHS):
        np.save(tmp_path / f"{n}.npy", np.full((3, samples // HOP), n + 1, np.float32))
    options = {"features": tmp_path, "hop_length": HOP, "on_error": on_error}
    ours, stock = (AudioChunkDataset(folder, 160, **options) for _ in range(2))
    change(tmp_path / name)
    loading = {"batch_size": 2, "sampler": [*range(7)] * 2}
    found, warned, _ = got = outcome(mpdata.DataLoader, ours, **loading)
    assert_same(got, outcome(torch.utils.data.DataLoader, stock, **loading))
    is_bad = change is not copy_in_place
    assert any(isinstance(one, str) for one in found) == (is_bad and on_error == "raise")
    assert len(warned) == (is_bad and on_error == "replace")
    if not is_bad:
        assert_whole_batches_match(ours, **loading)


@pytest.mark.parametrize("collate_fn", [None, pad_collate])
@pytest.mark.parametrize("other", [np.ones(9, "f4"), np.ones(8, "f8"), np.ones((2, 8), "f4")])
def test_clips_that_differ_are_collated_or_refused_as_single_items_are(tmp_path, other, collate_fn):
    np.save(tmp_path / "a.npy", np.ones(8, np.float32))
    np.save(tmp_path / "b.npy", other)
    dataset = AudioChunkDataset(tmp_path / "*.npy", channels="all")
    loading = {"batch_sampler": [[0, 1], [1, 0]], "collate_fn": collate_fn}
    got = outcome(mpdata.DataLoader, dataset, **loading)
    assert_same(got, outcome(torch.utils.data.DataLoader, dataset, **loading))
