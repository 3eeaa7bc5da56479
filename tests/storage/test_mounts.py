"""A path that runs through an archive finds its store by itself."""

import shutil
import zipfile

import numpy as np
import pytest
import soundfile

import mpdata

SOUNDS = np.random.default_rng(0).integers(-9999, 9999, (3, 400)).astype("<i2")


@pytest.fixture
def folder(tmp_path):
    """It holds ``set.zip``, and the files that went into it under ``plain``."""
    (tmp_path / "plain" / "wavs").mkdir(parents=True)
    for name, sound in zip(("0.wav", "1.wav", "2.flac"), SOUNDS, strict=True):
        soundfile.write(tmp_path / "plain" / "wavs" / name, sound, 8000)
    (tmp_path / "plain" / "list.txt").write_text("wavs/2.flac\nwavs/0.wav\n")
    (tmp_path / "shards").mkdir()
    shutil.make_archive(tmp_path / "shards" / "set", "zip", tmp_path / "plain")
    return tmp_path


def heard(*args, **options):
    items = mpdata.AudioChunkDataset(*args, **options)
    return [SOUNDS.tolist().index((item["audio"][0] * 2**15).tolist()) for item in items]


@pytest.mark.parametrize(
    ("source", "clips"),
    [
        ("shards", [0, 1, 2]),
        ("shards/*.zip", [0, 1, 2]),
        ("shards/set.zip", [0, 1, 2]),
        ("shards/set.zip/wavs", [0, 1, 2]),
        ("shards/set.zip/wavs/1.wav", [1]),
        ("shards/set.zip/wavs/*.flac", [2]),
        ("*/s*.zip/**/*.wav", [0, 1]),
        ("shards/set.zip/list.txt", [2, 0]),
    ],
)
def test_a_source_may_run_through_an_archive(folder, monkeypatch, source, clips):
    monkeypatch.chdir(folder)
    assert heard(source) == heard(folder / source) == clips


def test_a_root_and_the_rows_of_a_list_may_run_through_an_archive(folder):
    assert heard(folder / "plain/list.txt", root=folder / "shards/set.zip") == [2, 0]
    (folder / "list.txt").write_text("shards/set.zip/wavs/1.wav\n")
    assert heard(folder / "list.txt") == [1]


def test_archives_beside_audio_or_a_kaldi_list_stay_closed(folder):
    (folder / "shards" / "wav.scp").write_text(f"a {folder / 'plain/wavs/1.wav'}\n")
    assert heard(folder / "shards") == [1]
    (folder / "bad.zip").write_text("no zip")
    assert heard(folder) == [0, 1, 2]


def test_a_real_folder_named_like_an_archive_stays_a_folder(folder):
    real = (folder / "plain").rename(folder / "real.zip")
    assert heard(real) == [0, 1, 2] and heard(folder / "*.zip/wavs/*.wav") == [0, 1]
    shutil.copy(folder / "shards/set.zip", real / "SET.ZIP")
    assert heard(real / "SET.ZIP/wavs/*.flac") == [2]


def test_a_handle_is_of_the_archive_or_of_a_member(folder):
    archive = folder / "shards/set.zip"
    dataset = mpdata.LazyFileDataset([archive, archive / "list.txt"])
    assert isinstance(dataset.handle(0), zipfile.ZipFile)
    assert dataset.handle(1).read() == (folder / "plain/list.txt").read_bytes()


def test_a_damaged_archive_is_named(folder):
    (folder / "shards/bad.zip").write_text("no zip")
    for source in ("shards", "shards/bad.zip", "shards/bad.zip/a.wav"):
        with pytest.raises(mpdata.MpdataError, match=r"bad\.zip: it is damaged"):
            heard(folder / source)
