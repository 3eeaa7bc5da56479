"""Sources and subclasses that are rare, but that users do have."""

import io
import os
import shutil
import zipfile

import numpy as np
import pytest
import soundfile
from PIL import Image

from mpdata import ArrayDataset, AudioChunkDataset, ImageListDataset, ReidSplits, scan
from mpdata.datasets import indexing
from mpdata.errors import ArgumentError, ReadError, RecordError


def png(red=7):
    data = io.BytesIO()
    Image.new("RGB", (4, 4), (red, 0, 0)).save(data, "PNG")
    return data.getvalue()


def write_zip(path, names):
    with zipfile.ZipFile(path, "w") as archive:
        for name in names:
            archive.writestr(name, png())
    return path


def write_market(folder):
    for camera, split in enumerate(("bounding_box_train", "query", "bounding_box_test"), 1):
        (folder / split).mkdir()
        (folder / split / f"0001_c{camera}s1_0.png").write_bytes(png())


@pytest.mark.skipif(os.name == "nt", reason="A backslash is a separator there.")
def test_a_zip_root_keeps_the_backslashes_of_absolute_paths(tmp_path):
    (folder := tmp_path / "a\\b").mkdir()
    root = write_zip(folder / "set.zip", ["d/1.png"])
    (listed := tmp_path / "list.txt").write_text("d\\1.png 1\n")
    (outside := folder / "2.png").write_bytes(png(9))
    assert ImageListDataset(listed, root=root)[0]["img"][0, 0, 0] == 7
    assert ImageListDataset([(outside, 1)], root=root)[0]["img"][0, 0, 0] == 9
    assert scan(root).ok


def test_an_empty_zip_has_no_files(tmp_path):
    root = write_zip(tmp_path / "empty.zip", [])
    with pytest.raises(RecordError, match="no such file"):
        ImageListDataset([("1.png", 1)], root=root)
    with pytest.raises(ReadError, match="no such file in the zip"):
        ImageListDataset([("1.png", 1)], root=root, check_files=False)[0]
    with pytest.raises(ArgumentError, match=r"images in \S+empty.zip\n"):
        scan(root)


def test_a_zip_member_may_have_the_name_of_a_windows_device(tmp_path):
    report = scan(write_zip(tmp_path / "set.zip", ["aux.png", "con/1.png"]))
    assert "Decoded 2 images" in str(report)


def test_a_subclass_may_use_plain_private_names(tmp_path):
    np.save(tmp_path / "rows.npy", np.ones((3, 2)))
    soundfile.write(tmp_path / "clip.flac", np.full(100, 0.5), 8000)
    (tmp_path / "1.png").write_bytes(png())
    sources = {
        ArrayDataset: tmp_path / "rows.npy",
        AudioChunkDataset: tmp_path / "clip.flac",
        ImageListDataset: [(tmp_path / "1.png", 1)],
    }
    names = ("_reader", "_display", "_read_stored", "_stored_image", "_draw_clip")
    for base, source in sources.items():
        dataset = type(base.__name__, (base,), dict.fromkeys(names))(source)
        assert repr(dataset[0]) == repr(base(source)[0])
        assert dataset._repr_html_() == base(source)._repr_html_()
        assert scan(dataset).ok


def test_an_image_whose_folder_became_a_file_counts_as_removed(tmp_path):
    (folder := tmp_path / "images").mkdir()
    (folder / "1.png").write_bytes(png())
    dataset = ImageListDataset([(folder / "1.png", 1)])
    shutil.rmtree(folder)
    folder.write_text("no folder")
    with pytest.raises(ReadError, match="removed after the dataset was made"):
        dataset[0]


def test_scan_names_the_empty_file_of_a_kaldi_folder(tmp_path):
    (tmp_path / "wav.scp").write_text("a a.wav\n")
    (tmp_path / "segments").write_text("")
    assert [error.path for error in scan(tmp_path).errors] == [str(tmp_path / "segments")]


def test_finding_a_layout_shows_progress_unless_scan_does_it(tmp_path, monkeypatch, capsys):
    write_market(tmp_path)
    monkeypatch.setattr(indexing, "QUIET_SECONDS", 0)
    ReidSplits.from_folder(tmp_path)
    assert "Finding images" in capsys.readouterr().err
    scan(tmp_path, progress=False)
    assert not capsys.readouterr().err
