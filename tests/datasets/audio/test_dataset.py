import os
import pickle
from multiprocessing import reduction

import numpy as np
import pytest
import soundfile
import soxr
import torch
from hypothesis import given
from hypothesis import strategies as st

from mpdata import ArgumentError, AudioChunkDataset, ReadError, RecordError
from tests.helpers import PICKLING, QUICK, load, loader

HOP = 16


def write(path, samples, channels=1, rate=8000):
    """Write 16-bit noise, and return it as [channels, samples]."""
    pcm = np.random.default_rng(samples).integers(-9000, 9000, (samples, channels), np.int16)
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, pcm, rate)
    return pcm.T / np.float32(32768)


def write_mel(path, frames, bins=5):
    mel = np.arange(1, bins * frames + 1, dtype=np.float32).reshape(bins, frames)
    np.save(path, mel)
    return mel


def cut(signal, start, length, pad=0):
    part = signal[..., start : start + length]
    widths = [(0, 0)] * (part.ndim - 1) + [(0, length - part.shape[-1])]
    return np.pad(part, widths, constant_values=pad)


def starts(dataset):
    return [(item["clip"], item["start"]) for item in dataset]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "my clips é音"


@pytest.fixture
def clips(folder):
    """Three clips with features beside them. The second is shorter than a chunk of 160."""
    return [
        (write(folder / name, samples), write_mel(folder / f"{name[0]}.npy", samples // HOP + 1))
        for name, samples in [("a.wav", 1000), ("b.wav", 100), ("c.flac", 500)]
    ]


def test_workers_give_the_written_samples_and_frames(folder, clips, method):
    dataset = AudioChunkDataset(
        folder,
        160,
        stride=48,
        tail="pad",
        features=lambda p: folder / f"{os.path.basename(p)[0]}.npy",
        hop_length=HOP,
    )
    expected = starts(dataset)  # and the parent now has the files open
    items = load(dataset, method)
    assert starts(items) == expected
    for item in items:
        audio, mel = clips[item["clip"]]
        assert item["audio"].dtype == torch.float32
        assert np.array_equal(item["audio"], cut(audio, item["start"], 160))
        assert np.array_equal(item["features"], cut(mel, item["start"] // HOP, 10))
        assert item["length"] == min(160, audio.shape[1] - item["start"])


@given(
    lengths=st.lists(st.integers(1, 25), min_size=1, max_size=5),
    chunk=st.integers(1, 20),
    stride=st.integers(1, 12),
    join=st.booleans(),
    short=st.sampled_from(["pad", "drop"]),
    tail=st.sampled_from(["pad", "drop"]),
)
def test_any_windows_equal_slices(tmp_path_factory, lengths, chunk, stride, join, short, tail):
    whole = np.arange(sum(lengths), dtype=np.uint8)
    arrays = np.split(whole, np.cumsum(lengths)[:-1])
    path = tmp_path_factory.mktemp("windows") / "a.npz"
    np.savez(path, *arrays)
    expected = []
    for signal in [whole] if join else arrays:
        fits = list(range(0, len(signal) - chunk + 1, stride))
        if not fits:
            fits = [0] * (short == "pad")
        elif tail == "pad" and fits[-1] + max(chunk, stride) < len(signal):
            fits.append(fits[-1] + stride)
        expected += [cut(signal, start, chunk, 255).tolist() for start in fits]
    options = {"stride": stride, "join": join, "short": short, "tail": tail, "pad_value": 255}
    if not expected:
        with pytest.raises(RecordError, match="too short"):
            AudioChunkDataset(path, chunk, **options)
        return
    items = list(AudioChunkDataset(path, chunk, **options))
    assert [item["audio"][0].tolist() for item in items] == expected
    for item in items:
        assert item["audio"].dtype == torch.uint8
        assert item["audio"][0, 0] == arrays[item["clip"]][item["start"]]
        assert item["length"] == (item["audio"] != 255).sum()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_joined_windows_cross_many_arrays_in_natural_order(tmp_path, save):
    arrays = np.split(np.arange(36, dtype=np.int16), [3, 3, *range(6, 36, 3)])  # one is empty
    save(tmp_path / "a.npz", **{f"arr_{n}": arrays[n] for n in reversed(range(13))})
    dataset = AudioChunkDataset(tmp_path / "a.npz", 10, stride=1, join=True)
    assert dataset[-1]["audio"].tolist() == [list(range(26, 36))]
    windows = [item["audio"][0].tolist() for item in load(dataset, QUICK)]
    assert windows == [list(range(n, n + 10)) for n in range(27)]
    dataset.set_chunk_length(35)
    assert [item["audio"][0].tolist() for item in dataset] == [[*range(35)], [*range(1, 36)]]


def test_joined_random_chunks_reach_every_start(tmp_path):
    np.savez(tmp_path / "a.npz", np.arange(4), np.arange(4, 8), np.arange(8, 10))
    dataset = AudioChunkDataset(tmp_path / "a.npz", 5, join=True)
    torch.manual_seed(0)
    seen = {tuple(item["audio"][0].tolist()) for _ in range(60) for item in dataset}
    assert seen == {tuple(range(n, n + 5)) for n in range(6)}


def test_whole_clips_come_with_all_their_frames(folder, clips):
    dataset = AudioChunkDataset(folder, features=folder, hop_length=HOP, output="numpy")
    assert list(dataset.records.column("samples")) == [1000, 100, 500]
    assert dataset.sample_rate == 8000
    for item, (audio, mel) in zip(pickle.loads(pickle.dumps(dataset)), clips, strict=True):
        assert isinstance(item["audio"], np.ndarray)
        assert np.array_equal(item["audio"], audio)
        assert np.array_equal(item["features"], mel)
    assert AudioChunkDataset(folder)[np.int64(-1)].keys() == {"audio", "clip", "start", "length"}


@pytest.mark.parametrize(("frames", "last"), [(10, 5), (12, 4)])
def test_random_starts_are_all_those_that_fit_audio_and_features(tmp_path, frames, last):
    audio, mel = write(tmp_path / "a.wav", 245), write_mel(tmp_path / "a.npy", 16)
    dataset = AudioChunkDataset(
        tmp_path, 160, features=tmp_path, hop_length=HOP, feature_frames=frames
    )
    torch.manual_seed(0)
    items = [dataset[0] for _ in range(100)]
    assert {item["start"] for item in items} == set(range(0, last * HOP + 1, HOP))
    for item in items:
        assert np.array_equal(item["audio"], audio[:, item["start"] :][:, :160])
        assert np.array_equal(item["features"], mel[:, item["start"] // HOP :][:, :frames])


def test_a_seed_gives_chunks_that_depend_on_the_epoch_and_not_on_workers(folder, clips):
    dataset = AudioChunkDataset(folder, 20, seed=1)
    persistent = loader(dataset, QUICK, persistent_workers=True)
    first = starts(dataset)
    assert first == starts(persistent) == starts(load(dataset, QUICK, workers=1))
    dataset.set_epoch(1)
    assert first != starts(dataset) == starts(persistent)


def test_short_clips_are_padded_dropped_or_named(folder, clips):
    options = {"features": folder, "hop_length": HOP, "pad_value": 0.5, "feature_pad_value": -11}
    item = AudioChunkDataset(folder, 160, **options)[1]
    assert np.array_equal(item["audio"], cut(clips[1][0], 0, 160, 0.5))
    assert np.array_equal(item["features"], cut(clips[1][1], 0, 10, -11))
    assert [item["clip"] for item in AudioChunkDataset(folder, 160, short="drop")] == [0, 2]
    with pytest.raises(RecordError, match=r"b\.wav has 100 samples"):
        AudioChunkDataset(folder, 160, short="error")


def test_channel_rules(tmp_path):
    stereo, mono = write(tmp_path / "a.wav", 50, channels=2), write(tmp_path / "b.wav", 50)
    batch = load(AudioChunkDataset(tmp_path, 50), None, batch_size=2)[0]
    assert np.array_equal(batch["audio"], [(stereo[:1] + stereo[1:]) / 2, mono])
    assert np.array_equal(AudioChunkDataset(tmp_path, channels="all")[0]["audio"], stereo)
    assert np.array_equal(AudioChunkDataset(tmp_path / "a.wav", channels=1)[0]["audio"], stereo[1:])
    for channels in (1, "all"):
        with pytest.raises(RecordError, match=r"b\.wav has 1"):
            AudioChunkDataset(tmp_path, 10, channels=channels)
    np.savez(tmp_path / "a.npz", stereo, stereo.T)
    for item in AudioChunkDataset(tmp_path / "a.npz", channels="all"):
        assert np.array_equal(item["audio"], stereo)


def test_another_rate_is_named_or_resampled_without_seams(tmp_path):
    odd = write(tmp_path / "a.wav", 5000, rate=44100)
    usual = [write(tmp_path / name, 300)[0] for name in ("b.wav", "c.wav")]
    with pytest.raises(RecordError, match=r"1 of 3(.|\n)*a\.wav has a rate of 44100"):
        AudioChunkDataset(tmp_path)
    with pytest.raises(RecordError, match="3 of 3"):
        AudioChunkDataset(tmp_path, sample_rate=16000)
    dataset = AudioChunkDataset(tmp_path, 97, stride=97, join=True, tail="pad", resample=True)
    joined = np.concatenate([item["audio"][0, : item["length"]] for item in dataset])
    truth = np.concatenate([soxr.resample(odd[0], 44100, 8000), *usual])
    np.testing.assert_allclose(joined, truth, rtol=0, atol=1e-5)


def test_sources_are_in_natural_order_and_survive_chdir(tmp_path, monkeypatch):
    names = ["2.wav", "10.WAV", "sub[1]/1.flac"]
    truth = [write(tmp_path / "d" / name, 10 + n) for n, name in enumerate(names)]
    for other in ("._2.wav", ".git/3.wav"):
        write(tmp_path / "d" / other, 5)
    write_mel(tmp_path / "d" / "2.npy", 3)
    monkeypatch.chdir(tmp_path)
    sources = ["d", "d/**/*", (f"d/{name}" for name in names)]
    datasets = [AudioChunkDataset(source) for source in sources]
    monkeypatch.chdir(tmp_path / "d")
    for dataset in datasets:
        assert list(dataset.paths) == [str(tmp_path / "d" / name) for name in names]
        assert [item["audio"].tolist() for item in dataset] == [one.tolist() for one in truth]


@pytest.mark.skipif(os.name == "nt", reason="the pickle goes straight into a pipe there")
def test_what_a_worker_is_sent_does_not_grow_with_the_clips(tmp_path, monkeypatch):
    np.savez(tmp_path / "a.npz", *np.arange(30_000).reshape(3000, 10))
    dataset = AudioChunkDataset(tmp_path / "a.npz", 25, stride=1, join=True)
    sizes, dump = [], reduction.dump

    def measured_dump(value, file):
        dump(value, file)
        sizes.append(file.tell())

    monkeypatch.setattr(reduction, "dump", measured_dump)
    (item,) = load(dataset, PICKLING, workers=1, sampler=[29_975])
    assert item["audio"].tolist() == [list(range(29_975, 30_000))]
    assert 0 < max(sizes) < 64 * 1024


def test_a_subclass_has_its_own_handles_and_a_transform_gets_the_item(folder, clips):
    dataset = AudioChunkDataset(folder, transform=lambda item: item["length"])
    assert dataset[0] == dataset.handle(0).frames == 1000


def test_all_bad_files_are_named_at_once_or_left_out(folder, clips):
    (folder / "empty.wav").touch()
    (folder / "text.wav").write_text("not audio")
    (folder / "text.npz").write_text("not a zip")
    write(folder / "silent.wav", 0)
    bad = ["empty.wav", "text.wav", "text.npz", "silent.wav", "missing.wav"]
    paths = [folder / name for name in ["a.wav", *bad]]
    with pytest.raises(RecordError, match="5 of 6") as caught:
        AudioChunkDataset(paths)
    assert all(name in str(caught.value) for name in bad)
    with pytest.warns(UserWarning, match="left out") as warned:
        assert len(AudioChunkDataset(paths, on_error="replace")) == 1
    assert len(warned) == 5


def test_a_source_without_audio_is_named(tmp_path):
    for source in (tmp_path, tmp_path / "*.wav", tmp_path / "absent"):
        with pytest.raises(RecordError, match=tmp_path.name):
            AudioChunkDataset(source)
    for source in ([], "", None, [3]):
        with pytest.raises(ArgumentError, match="source"):
            AudioChunkDataset(source)


@pytest.mark.skipif(os.name == "nt", reason="needs pipes and links")
def test_a_pipe_or_a_loop_of_links_does_not_hang(folder, clips):
    (folder / "loop").symlink_to(folder)
    assert len(AudioChunkDataset(folder)) == 3
    os.mkfifo(folder / "pipe.wav")
    with pytest.raises(RecordError, match=r"pipe\.wav"):
        AudioChunkDataset(folder)


@pytest.mark.parametrize("damage", [os.remove, lambda path: write(path, 999)])
def test_a_file_that_changes_later_is_named_by_the_worker(folder, clips, damage):
    dataset, lenient = AudioChunkDataset(folder), AudioChunkDataset(folder, on_error="replace")
    damage(folder / "b.wav")
    with pytest.raises(ReadError, match=r"Item 1: .*b\.wav"):
        load(dataset, QUICK)
    with pytest.warns(UserWarning, match=r"b\.wav"):
        assert lenient[1]["clip"] != 1


def test_a_truncated_flac_is_named_and_its_sound_part_still_reads(tmp_path):
    path = tmp_path / "a.flac"
    audio = write(path, 50_000)
    path.write_bytes(path.read_bytes()[:40_000])
    dataset = AudioChunkDataset(path, 1000, stride=1000)
    with pytest.raises(ReadError, match=r"a\.flac"):
        dataset[-1]
    assert np.array_equal(dataset[1]["audio"], audio[:, 1000:2000])


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (os.remove, "features of"),
        (lambda path: write_mel(path, 125), "125 frames.*hop_length=16"),
        (lambda path: write_mel(path, 62, bins=4), "4 bins"),
        (lambda path: np.save(path, np.zeros((2, 5, 62))), "shape"),
        (lambda path: write(path.parent / "sub" / "a.wav", 1000), "both"),
    ],
)
def test_features_that_do_not_match_are_named(folder, clips, damage, words):
    damage(folder / "a.npy")
    with pytest.raises(RecordError, match=rf"a\.npy.*{words}"):
        AudioChunkDataset(folder, 160, features=folder, hop_length=HOP)


@pytest.mark.parametrize(("frames", "tolerance"), [(59, None), (66, None), (90, 30)])
def test_features_a_little_short_or_long_give_equal_chunks(tmp_path, frames, tolerance):
    write(tmp_path / "a.wav", 1000)
    mel = write_mel(tmp_path / "a.npy", frames)
    options = {"features": tmp_path, "hop_length": HOP, "frame_tolerance": tolerance}
    last = AudioChunkDataset(tmp_path, 160, stride=HOP, **options)[-1]
    assert last["length"] == 160
    assert np.array_equal(last["features"], mel[:, : min(frames, 62)][:, -10:])


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"chunk_length": 0}, "chunk_length"),
        ({"chunk_length": 1.5}, "chunk_length"),
        ({"chunk_length": None, "stride": 4}, "stride"),
        ({"chunk_length": None, "join": True}, "join"),
        ({"stride": 0}, "stride"),
        ({"stride": 3, "hop_length": 2}, "stride"),
        ({"short": "skip"}, "short"),
        ({"tail": "keep"}, "tail"),
        ({"channels": -1}, "channels"),
        ({"channels": "left"}, "channels"),
        ({"pad_value": -1}, "pad_value"),
        ({"pad_value": 0.5}, "pad_value"),
        ({"features": "mels"}, "hop_length"),
        ({"features": 3, "hop_length": 2}, "features"),
        ({"features": "mels", "hop_length": 2, "join": True}, "join"),
        ({"feature_frames": 2}, "feature_frames"),
        ({"sample_rate": 8000, "resample": True}, "resample"),
    ],
)
def test_a_bad_argument_is_named(tmp_path, options, name):
    np.savez(tmp_path / "a.npz", np.zeros(20, np.uint8))
    with pytest.raises(ArgumentError, match=name):
        AudioChunkDataset(tmp_path / "a.npz", **{"chunk_length": 8, **options})
