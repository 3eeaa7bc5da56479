import tracemalloc

import numpy as np
import pytest
import soundfile
import torch
from torch.utils.data import Dataset

from examples import train_wavenet
from examples.train_wavenet import WaveNet, WavenetDataset
from tests.examples.running import losses, run_main, snapshot
from tests.helpers import PICKLING, QUICK, load, loader, python

ITEM, TARGET, EVERY = 40, 4, 5
# Twelve arrays, so that arr_10 must follow arr_9. The short ones put several in one window.
SIZES = [60, 7, 5, 3, 50, 1, 20, 9, 30, 11, 12, 45]
# No class occurs twice, so a value gives its position.
SIGNAL = np.random.default_rng(0).permutation(256)[: sum(SIZES)].astype(np.uint8)
STARTS = list(range(0, len(SIGNAL) - ITEM, TARGET))
VALIDATION = STARTS[EVERY - 1 :: EVERY]
TRAINING = [start for start in STARTS if start not in VALIDATION]


@pytest.fixture
def npz(tmp_path):
    np.savez(tmp_path / "dataset.npz", *np.split(SIGNAL, np.cumsum(SIZES)[:-1]))
    return tmp_path / "dataset.npz"


@pytest.fixture
def dataset(npz):
    with WavenetDataset(npz, ITEM, TARGET, test_stride=EVERY) as dataset:
        yield dataset


def assert_windows(items, starts):
    for (one_hot, target), start in zip(items, starts, strict=True):
        window = SIGNAL[start : start + ITEM + 1].astype(np.int64)
        expected = np.eye(256, dtype=np.float32)[window[:-1]].T
        np.testing.assert_array_equal(one_hot.numpy(), expected, strict=True)
        np.testing.assert_array_equal(target.numpy(), window[None, -TARGET:], strict=True)


class KeepsTheNpzOpen(Dataset):
    def __init__(self, path):
        self.data = np.load(path)

    def __len__(self):
        return len(self.data.files)

    def __getitem__(self, i):
        return self.data[f"arr_{i}"]


@pytest.mark.filterwarnings("ignore:Got pickle error")
def test_without_mpdata_an_open_npz_cannot_reach_a_worker(npz):
    plain = KeepsTheNpzOpen(npz)
    with plain.data, pytest.raises(TypeError, match="BufferedReader"):
        load(plain, "spawn")


def test_items_are_windows_of_the_joined_signal(dataset, method):
    assert_windows([dataset[0]], TRAINING[:1])
    assert_windows(load(dataset, method), TRAINING)


def test_window_over_five_arrays_is_right(dataset):
    assert_windows([dataset[TRAINING.index(52)]], [52])


def test_no_validation_target_is_a_training_target(dataset):
    training = [value for _, target in dataset for value in target[0].tolist()]
    dataset.train = False
    validation = [value for _, target in dataset for value in target[0].tolist()]
    assert len(validation) == TARGET * len(VALIDATION)
    first = ITEM + 1 - TARGET
    assert sorted(training + validation) == sorted(SIGNAL[first : first + TARGET * len(STARTS)])


@pytest.mark.parametrize(("train", "starts"), [(True, TRAINING), (False, VALIDATION)])
def test_indices_stop_at_the_ends_of_each_split(dataset, train, starts):
    dataset.train = train
    assert_windows([dataset[-1], dataset[np.int64(1)]], [starts[-1], starts[1]])
    for index in (len(starts), -len(starts) - 1):
        with pytest.raises(IndexError):
            dataset[index]


def test_set_item_length_cuts_the_signal_again(npz):
    with WavenetDataset(npz, 2 * ITEM, TARGET, test_stride=EVERY) as dataset:
        dataset.set_item_length(ITEM)
        assert_windows(dataset, TRAINING)


def test_an_item_does_not_read_a_whole_array(tmp_path):
    np.savez(tmp_path / "long.npz", np.zeros(8_000_000, np.uint8))
    with WavenetDataset(tmp_path / "long.npz", ITEM, TARGET) as dataset:
        dataset[0]
        tracemalloc.start()
        dataset[len(dataset) // 2]
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak < 1_000_000


def test_validating_in_mid_epoch_leaves_the_training_pass_alone(dataset, method):
    shared = loader(dataset, method, workers=1)
    training = iter(shared)
    items = [next(training) for _ in range(3)]
    dataset.train = False
    assert len(shared) == len(VALIDATION)
    assert_windows(list(shared), VALIDATION)
    if method is not None:
        items += [next(training) for _ in range(6)]  # more than were fetched ahead
    dataset.train = True
    assert_windows(items + list(training), TRAINING)


def test_a_missing_npz_is_built_with_the_classes_that_old_snapshots_need(tmp_path):
    pcm = np.random.default_rng(1).integers(-32768, 32768, (2, 500), dtype=np.int16)
    (tmp_path / "audio").mkdir()
    for n, clip in enumerate(pcm):
        soundfile.write(tmp_path / "audio" / f"{n}.wav", clip, 16000)
    WavenetDataset(tmp_path / "new.npz", ITEM, TARGET, file_location=tmp_path / "audio").close()
    squeezed = np.sign(pcm) * np.log1p(256 * np.abs(pcm / 32768)) / np.log(257)
    expected = np.floor((squeezed + 1) * 255 / 2).astype(np.uint8)
    with np.load(tmp_path / "new.npz") as built:
        np.testing.assert_array_equal([built["arr_0"], built["arr_1"]], expected, strict=True)


def test_generation_samples_from_what_the_full_model_predicts(monkeypatch):
    model, seen = WaveNet(layers=3), []

    def next_of_signal(probabilities, count):
        seen.append(probabilities)
        return SIGNAL[8 + len(seen) - 1]

    monkeypatch.setattr(torch, "multinomial", next_of_signal)
    one_hot = torch.eye(256)[SIGNAL[:27].tolist()].T
    assert model.generate(one_hot[:, :8], 20).tolist() == SIGNAL[8:28].tolist()
    torch.testing.assert_close(torch.stack(seen, 1), model(one_hot[None])[0].softmax(0))


def test_script_learns_its_own_notes_and_writes_a_wav(tmp_path):
    options = ["--steps", 30, "--batch-size", 4, "--generate", 200, "--sample-rate", 2000]
    workers = ["--workers", 1, "--start-method", QUICK]
    before, after = losses(python(train_wavenet.__file__, *options, *workers, cwd=tmp_path).stdout)
    assert after < before - 0.2
    audio, rate = soundfile.read(tmp_path / "runs" / "wavenet" / "generated.wav")
    assert (len(audio), rate) == (200, 2000)
    assert audio.std() > 0.01


@pytest.mark.parametrize("holds", ["audio", "npz"])
def test_script_only_reads_its_data(tmp_path, holds):
    data, out = tmp_path / "données 1", tmp_path / "out"
    data.mkdir()
    if holds == "audio":
        soundfile.write(data / "a.flac", np.sin(np.arange(5000)) / 2, 8000)
    else:
        np.savez(data / "dataset.npz", np.tile(SIGNAL, 40))
    before = snapshot(data)
    options = ["--steps", 1, "--generate", 5, "--workers", 1, "--start-method", PICKLING]
    run_main(train_wavenet, "--data", data, "--out", out, *options)
    assert snapshot(data) == before
    if holds == "audio":
        with np.load(out / "dataset.npz") as built:
            assert built["arr_0"].shape == (10000,)
    else:
        assert [path.name for path in out.iterdir()] == ["generated.wav"]


def test_script_refuses_too_little_data_and_an_out_inside_it(npz, tmp_path_factory, capsys):
    np.savez(npz, np.tile(SIGNAL, 4))
    with pytest.raises(SystemExit, match="too short"):
        run_main(train_wavenet, "--data", npz, "--out", tmp_path_factory.mktemp("out"))
    with pytest.raises(SystemExit):
        run_main(train_wavenet, "--data", npz.parent, "--out", npz.parent / "out")
    assert "outside --data" in capsys.readouterr().err
