"""HDF5 clips, feature layouts, min_length and peak."""

import h5py
import numpy as np
import pytest
import soundfile

from mpdata import ArgumentError, AudioChunkDataset, RecordError
from mpdata.formats.spans import read_span
from tests.datasets.audio.test_dataset import HOP, cut, write, write_mel
from tests.helpers import load


def write_hdf5(path, compression=None, **arrays):
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        for key, values in arrays.items():
            file.create_dataset(key, data=values, compression=compression)


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_the_arrays_of_an_hdf5_file_are_clips_in_natural_order(tmp_path, compression):
    whole = np.arange(90, dtype=np.int16)
    arrays = {"s/10": whole[20:50], "s/2": whole[:20], "t": whole[50:, None]}
    write_hdf5(tmp_path / "a.h5", compression, **arrays)
    dataset = AudioChunkDataset(tmp_path / "a.h5", 25, stride=5, join=True)
    assert dataset.records.column("key") == ["s/2", "s/10", "t"]
    assert [i["audio"][0].tolist() for i in dataset] == [
        [*range(n, n + 25)] for n in range(0, 70, 5)
    ]


def test_a_parallel_wavegan_dump_gives_aligned_chunks(tmp_path, method):
    rng = np.random.default_rng(0)
    truths = [(rng.random(n * HOP, np.float32), rng.random((n, 20), np.float32)) for n in (20, 33)]
    for n, (wave, feats) in enumerate(truths):
        write_hdf5(tmp_path / f"dump.{n}" / "a.h5", "gzip" if n else None, wave=wave, feats=feats)
    write_hdf5(tmp_path / "stats.h5", mean=np.zeros(20), scale=np.ones(20))
    dataset = AudioChunkDataset(tmp_path, 160, stride=160, features=tmp_path, hop_length=HOP)
    assert [item["clip"] for item in dataset] == [0, 0, 1, 1, 1]
    for item in load(dataset, method, workers=1):
        wave, feats = truths[item["clip"]]
        assert np.array_equal(item["audio"][0], cut(wave, item["start"], 160))
        assert np.array_equal(item["features"], cut(feats.T, item["start"] // HOP, 10))
    square = AudioChunkDataset(dataset.paths[0], features=lambda path: path, hop_length=HOP)
    assert np.array_equal(square[0]["features"], truths[0][1].T)


def test_a_folder_of_features_is_not_taken_for_audio(tmp_path):
    write_hdf5(tmp_path / "a.h5", feats=np.zeros((300, 80)))
    with pytest.raises(RecordError, match=r"a\.h5.*80 channels"):
        AudioChunkDataset(tmp_path)


@pytest.mark.parametrize("store", [np.array, np.transpose, lambda m: m.T.copy()[None]])
def test_the_whole_set_decides_the_layout_of_a_square_file(tmp_path, store):
    mels = []
    for frames in (20, 45):
        write(tmp_path / f"{frames}.wav", frames * HOP)
        mels.append(write_mel(tmp_path / f"{frames}.npy", frames, bins=20))
        np.save(tmp_path / f"{frames}.npy", store(mels[-1]))
    dataset = AudioChunkDataset(tmp_path, features=tmp_path, hop_length=HOP)
    assert [item["features"].tolist() for item in dataset] == [mel.tolist() for mel in mels]


def test_an_unclear_layout_is_asked_for_and_a_mixed_one_refused(tmp_path):
    write(tmp_path / "a.wav", 20 * HOP)
    mel, options = write_mel(tmp_path / "a.npy", 21, 20), {"features": tmp_path, "hop_length": HOP}
    with pytest.raises(RecordError, match="feature_layout"):
        AudioChunkDataset(tmp_path, **options)
    for layout, truth in [("bins,frames", mel), ("frames,bins", mel.T)]:
        dataset = AudioChunkDataset(tmp_path, feature_layout=layout, **options)
        assert np.array_equal(dataset[0]["features"], truth)
    for name, shape in [("b", (20, 50)), ("c", (20, 50)), ("odd", (50, 20))]:
        write(tmp_path / f"{name}.wav", 50 * HOP)
        np.save(tmp_path / f"{name}.npy", np.zeros(shape))
    with pytest.raises(RecordError, match=r"1 of 4.*\n.*odd\.npy"):
        AudioChunkDataset(tmp_path, **options)


def test_a_function_may_not_give_two_clips_one_file(tmp_path):
    paths = [tmp_path / folder / "a.wav" for folder in "xy"]
    for path in paths:
        write(path, 1000)
    write_mel(tmp_path / "a.npy", 63)
    options = {"features": lambda path: tmp_path / "a.npy", "hop_length": HOP}
    with pytest.raises(RecordError, match=r"a\.npy would serve both"):
        AudioChunkDataset(paths, **options)
    assert len(AudioChunkDataset(paths[:1] * 2, **options)) == 2


def test_min_length_pads_short_clips_and_still_refuses_a_wrong_hop(tmp_path):
    audio, mel = write(tmp_path / "a.wav", 100), write_mel(tmp_path / "a.npy", 31)
    options = {"features": tmp_path, "hop_length": HOP, "min_length": 480}
    items = list(AudioChunkDataset(tmp_path, 160, stride=80, short="error", **options))
    assert [item["length"] for item in items] == [100, 20, 0, 0, 0]
    for item in items:
        assert np.array_equal(item["audio"], cut(audio, item["start"], 160))
        assert np.array_equal(item["features"], cut(mel, item["start"] // HOP, 10))
    assert np.array_equal(AudioChunkDataset(tmp_path, **options)[0]["audio"], cut(audio, 0, 480))
    write(tmp_path / "a.wav", 1000)
    with pytest.raises(RecordError, match=r"a\.npy has 31 frames"):
        AudioChunkDataset(tmp_path, 160, **options)


@pytest.mark.parametrize("channels", ["mix", "all", 1])
def test_peak_scales_the_whole_file_and_an_item_reads_only_its_part(
    tmp_path, channels, monkeypatch
):
    stereo = write(tmp_path / "a.wav", 1000, channels=2)
    soundfile.write(tmp_path / "silent.wav", np.zeros((100, 2)), 8000)
    dataset = AudioChunkDataset(tmp_path, 100, stride=100, peak=0.95, channels=channels)
    spans = []
    monkeypatch.setattr(
        "mpdata.datasets.audio.dataset.read_span",
        lambda *a: spans.append(a[3] - a[2]) or read_span(*a),
    )
    *chunks, silent = (item["audio"].numpy() for item in dataset)
    picked = {"mix": stereo.mean(0, keepdims=True), "all": stereo, 1: stereo[1:]}[channels]
    truth = picked / abs(picked).max() * np.float32(0.95)
    np.testing.assert_allclose(np.hstack(chunks), truth, rtol=1e-6)
    assert (np.hstack(chunks).shape, chunks[0].dtype) == (truth.shape, truth.dtype)
    assert not silent.any()
    assert spans == [100] * 11


def test_peak_refuses_what_has_none(tmp_path):
    soundfile.write(tmp_path / "a.wav", [0, np.nan], 8000, "FLOAT")
    with pytest.raises(RecordError, match=r"a\.wav.*NaN"):
        AudioChunkDataset(tmp_path, peak=1)
    np.save(tmp_path / "a.npy", np.arange(9))
    for peak in (1, 0, True, "0.95", np.nan):
        with pytest.raises(ArgumentError, match="peak"):
            AudioChunkDataset(tmp_path / "a.npy", peak=peak)
