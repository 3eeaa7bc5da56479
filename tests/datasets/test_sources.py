import os

import numpy as np
import pytest

import mpdata
from mpdata import AudioChunkDataset
from tests.scanning.making import picture, sound


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    path = sound(tmp_path / "set" / "a.wav")
    np.save(tmp_path / "set" / "a.npy", np.ones((8, 80)))
    for source, root in [("~/set", None), ("~/set/*.wav", None), ("a.wav", "~/set")]:
        dataset = AudioChunkDataset(source, root=root, features="~/set", hop_length=100)
        assert list(dataset.paths) == [str(path)]
    assert len(mpdata.ArrayDataset("~/set")) == 8


@pytest.mark.skipif(os.name == "nt", reason="needs links")
def test_a_link_to_itself_is_a_named_file(tmp_path):
    sound(tmp_path / "a.wav")
    (tmp_path / "self.wav").symlink_to(tmp_path / "self.wav")
    with pytest.raises(mpdata.RecordError, match=r"self\.wav"):
        AudioChunkDataset(tmp_path)


def test_every_reader_of_folders_hides_the_same_files(tmp_path):
    for folder in ("ann", "bob", ".cache", "__MACOSX"):
        for name in ("1", "2", "._1"):
            sound(tmp_path / folder / f"{name}.wav"), picture(tmp_path / folder / f"{name}.png")
    splits, found = mpdata.ReidSplits.from_folder(tmp_path), mpdata.scan(tmp_path).to_dict()
    assert len(AudioChunkDataset(tmp_path)) == found["audio"]["count"] == 4
    assert len(splits.train) + len(splits.query) + len(splits.gallery) == 4
    assert found["images"]["count"] == 4


def test_a_number_beside_the_clips_of_an_npz_is_no_clip(tmp_path):
    np.savez(tmp_path / "a.npz", np.ones(100), rate=16_000)
    assert list(AudioChunkDataset(tmp_path / "a.npz").records.column("key")) == ["arr_0"]


def test_a_speaker_who_says_their_own_name_stays_the_speaker(tmp_path):
    sound(tmp_path / "a.wav")
    (tmp_path / "list.txt").write_text("a.wav|ann|Ann\na.wav|bob|hi there\na.wav|ann|so it is\n")
    records = AudioChunkDataset(tmp_path / "list.txt").records
    assert list(records.column("speaker")) == ["ann", "bob", "ann"]
    assert list(records.column("text")) == ["Ann", "hi there", "so it is"]


@pytest.mark.parametrize("name", ["list.txt", "list.json"])
def test_above_json_lines_a_comment_is_left_out_and_a_title_is_named(tmp_path, name):
    sound(tmp_path / "a.wav")
    row = '{"audio_filepath": "a.wav", "text": "# one"}\n'
    (tmp_path / name).write_text(f"# made today\n{row}// more\n{row}")
    assert list(AudioChunkDataset(tmp_path / name).records.column("text")) == ["# one"] * 2
    (tmp_path / name).write_text(f"My list\n{row}")
    with pytest.raises(mpdata.RecordError, match="line 1: it is not one whole JSON value"):
        AudioChunkDataset(tmp_path / name)


@pytest.mark.parametrize("name", ["text", "utt2spk"])
def test_a_kaldi_clip_with_no_text_or_speaker_draws_a_warning(tmp_path, name):
    sound(tmp_path / "a.wav")
    (tmp_path / "wav.scp").write_text("u1 a.wav\nu2 a.wav\n")
    (tmp_path / name).write_text("u1 ann\nU2 bob\n")
    with pytest.warns(UserWarning, match=f"{name} has no line for 1 of 2 clips.\n  u2"):
        AudioChunkDataset(tmp_path / "wav.scp")
