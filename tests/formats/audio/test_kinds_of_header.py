"""Plain WAV files whose headers differ only in their lengths are confirmed once."""

import numpy as np
import pytest
import soundfile

import mpdata
from mpdata.formats.audio import libsndfile


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "FLOAT", "ULAW"])
@pytest.mark.parametrize("form", ["WAV", "WAVEX"])
def test_files_of_one_kind_read_as_libsndfile_reads_them(form, subtype, tmp_path):
    rng, paths = np.random.default_rng(0), []
    for n, (rate, channels, samples) in enumerate([(8, 1, 90), (8, 1, 33), (8, 2, 40), (9, 1, 70)]):
        paths.append(tmp_path / f"{n}.wav")
        soundfile.write(
            paths[-1], rng.uniform(-1, 1, (samples, channels)), rate, subtype, None, form
        )
    for path in paths * 2:
        dataset = mpdata.AudioChunkDataset(path, channels="all", output="numpy")
        truth, rate = soundfile.read(path, dtype="float32", always_2d=True)
        np.testing.assert_array_equal(dataset[0]["audio"].T, truth)
        assert dataset.sample_rate == rate


def test_only_the_first_of_a_kind_and_odd_files_are_shown_to_libsndfile(tmp_path, monkeypatch):
    for n in range(4):
        soundfile.write(tmp_path / f"{n}.wav", np.zeros(100 + n), 8123)
    (tmp_path / "3.wav").write_bytes((tmp_path / "3.wav").read_bytes() * 2)
    shown, open_part = set(), libsndfile.open_part

    def noting(store, path, part):
        shown.add(path[-5:])
        return open_part(store, path, part)

    monkeypatch.setattr(libsndfile, "open_part", noting)
    samples = mpdata.AudioChunkDataset(tmp_path).records.column("samples")
    assert (samples.tolist(), shown) == ([100, 101, 102, 206], {"0.wav", "3.wav"})
