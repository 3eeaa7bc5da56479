import copy

import numpy as np
import pytest
import soundfile
import torch
from torch.utils.data import Dataset

from examples import train_vocoder
from examples.train_vocoder import AUDIO, DotDict, MelFromDisk
from mpdata import AudioChunkDataset, RecordError
from tests.examples.running import losses, run_main, snapshot
from tests.helpers import PICKLING, QUICK, load, loader, python

SAMPLES = [30000, 22050, 18000, 41234, 25000, 5000]
SHORT = 5
STEP = 1 / 32768


class Config(DotDict):
    """Like VocGAN's, it has a required argument. Its own attribute fails on every Python."""

    def __init__(self, folder):
        super().__init__(audio=AUDIO)
        self["data"] = DotDict(train=folder, validation=folder, mel_path=folder / "mels")
        self.folder = folder


def wave_of(clip):
    return np.random.default_rng(clip).integers(-9999, 9999, (SAMPLES[clip], 2), dtype=np.int16)


def mel_of(clip):
    """Names its clip and frames. As in VocGAN, a short clip has the mel of its padded audio."""
    mel = np.random.default_rng(clip).normal(size=(80, max(SAMPLES[clip], 18000) // 256 + 1))
    mel[0], mel[1] = clip, np.arange(mel.shape[1])
    return mel.astype(np.float32)


@pytest.fixture
def hp(tmp_path):
    folder = tmp_path / "données [1]"
    for name in ("mels", "wavs"):
        (folder / name).mkdir(parents=True)
    for clip in range(len(SAMPLES)):
        soundfile.write(folder / "wavs" / f"{clip}.wav", wave_of(clip), 22050)
        np.save(folder / "mels" / f"{clip}.npy", mel_of(clip))
    soundfile.write(folder / "0.flac", wave_of(0), 22050)
    return Config(folder)


def checked(pair, frames=64, samples=16000):
    """The clip and first frame of a pair, once it is known to match what was written."""
    mel, audio = pair
    clip, frame = int(mel[0, 0]), int(mel[1, 0])
    np.testing.assert_array_equal(mel.numpy(), mel_of(clip)[:, frame:][:, :frames], strict=True)
    assert (mel.shape, audio.shape, audio.dtype) == ((80, frames), (1, samples), torch.float32)
    padded = np.pad(wave_of(clip)[:, 0] * STEP, (0, 18000))
    noise = audio[0].numpy() - padded[frame * 256 :][:samples]
    assert noise.std() == pytest.approx(STEP, rel=0.1)
    assert abs(noise).max() < 8 * STEP
    return clip, frame


class KeepsTheConfig(Dataset):
    def __init__(self, hp):
        self.hp = hp

    def __len__(self):
        return 1

    def __getitem__(self, i):
        return self.hp.audio.hop_length


@pytest.mark.filterwarnings("ignore:Got pickle error")
def test_without_mpdata_the_config_cannot_reach_a_worker(hp, capfd):
    with pytest.raises(KeyError, match="__deepcopy__"):
        copy.deepcopy(hp)
    # Python 3.10 fails as it pickles. Later ones fail as the worker unpickles.
    # With a timeout, torch on Windows would wait it out before it looks for dead workers.
    with pytest.raises((KeyError, RuntimeError)) as caught:
        load(KeepsTheConfig(hp), "spawn", workers=1, timeout=0)
    assert "__getstate__" in str(caught.value) or "'__setstate__'" in capfd.readouterr().err


def test_training_items_are_two_aligned_pairs(hp, method):
    dataset = MelFromDisk(hp, None, train=True)
    checked(dataset[-1][0])
    dataset.shuffle_mapping()
    clips = [(checked(first)[0], checked(second)[0]) for first, second in load(dataset, method)]
    assert clips == list(enumerate(dataset.mapping.tolist()))


def test_chunks_start_at_every_frame_that_fits(hp):
    torch.manual_seed(0)
    dataset = MelFromDisk(hp, None, train=True)
    starts = {checked(pair)[1] for _ in range(60) for pair in dataset[2]}
    assert starts == set(range(mel_of(2).shape[1] - 64 + 1))


@pytest.mark.parametrize(
    ("how", "persistent"), [(QUICK, False), (QUICK, True), (PICKLING, False), (PICKLING, True)]
)
def test_each_epochs_workers_see_the_shuffled_mapping(hp, how, persistent):
    torch.manual_seed(0)
    dataset = MelFromDisk(hp, None, train=True)
    epochs, orders = loader(dataset, how, workers=1, persistent_workers=persistent), set()
    for _ in range(3):
        epochs.dataset.shuffle_mapping()
        order = [checked(second)[0] for _, second in epochs]
        assert order == dataset.mapping.tolist()
        assert sorted(order) == list(range(len(SAMPLES)))
        orders.add(tuple(order))
    assert len(orders) == 3


def test_validation_items_are_whole_clips_and_short_ones_are_padded(hp):
    items = load(MelFromDisk(hp, None, train=False), QUICK)
    for clip, (item, samples) in enumerate(zip(items, SAMPLES, strict=True)):
        assert checked(item, mel_of(clip).shape[1], max(samples, 18000)) == (clip, 0)


@pytest.mark.parametrize(("hertz", "slaney_mel"), [(500, 7.5), (1000, 15), (6400, 42)])
def test_a_tone_peaks_in_the_mel_bin_of_its_pitch(hertz, slaney_mel):
    mel = train_vocoder.log_mel(torch.sin(2 * torch.pi * hertz / 22050 * torch.arange(5120))[None])
    assert mel.shape == (1, 80, 21)
    # 8 kHz is 45.25 on that scale, and the 80 peaks divide the range into 81 equal steps.
    assert int(mel[0, :, 10].argmax()) + 1 == pytest.approx(slaney_mel / 45.25 * 81, abs=0.6)


def test_script_learns_its_own_vowels_and_writes_a_wav(tmp_path):
    options = ["--steps", 20, "--batch-size", 2, "--workers", 1, "--start-method", "spawn"]
    output = python(train_vocoder.__file__, *options, cwd=tmp_path).stdout
    before, after = losses(output)
    assert after < 0.8 * before
    source = soundfile.info(output.split("from the mel of ")[1].strip())
    audio, rate = soundfile.read(tmp_path / "runs" / "vocoder" / "generated.wav")
    assert (len(audio), rate) == (source.frames, source.samplerate)
    assert audio.std() > 1e-3


def test_script_computes_only_the_missing_mels_and_only_reads_its_data(hp, tmp_path):
    for clip in (1, SHORT):
        (hp.data.mel_path / f"{clip}.npy").unlink()
    soundfile.write(hp.folder / "slow.wav", wave_of(0), 11025)
    before, out = snapshot(hp.folder), tmp_path / "out"
    options = ["--mels", hp.data.mel_path, "--out", out, "--steps", 2, "--workers", 0]
    run_main(train_vocoder, "--data", hp.folder, *options)
    assert snapshot(hp.folder) == before
    frames = {path.stem: np.load(path).shape[1] for path in out.rglob("*.npy")}
    assert frames == {"1": 22050 // 256 + 1, "5": 18000 // 256 + 1, "slow": 60000 // 256 + 1}


def test_a_mel_is_computed_again_when_its_wav_changes(hp, tmp_path):
    wav = hp.folder / "wavs" / "0.wav"
    for clip in (0, 1):
        soundfile.write(wav, wave_of(clip), 22050)
        mel_path = train_vocoder.compute_missing_mels(
            AudioChunkDataset(wav), None, tmp_path / "cache"
        )
        assert np.load(mel_path(wav)).shape == mel_of(clip).shape


def test_script_refuses_a_shared_stem_and_a_folder_without_wavs(hp, tmp_path):
    soundfile.write(hp.folder / "3.wav", wave_of(0), 22050)
    for data, message in [(hp.folder, "3.npy would serve both"), (hp.data.mel_path, "No files")]:
        with pytest.raises(RecordError, match=message):
            run_main(train_vocoder, "--data", data, "--out", tmp_path / "out")
