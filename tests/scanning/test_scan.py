import json
import os
import threading
import tracemalloc
import zipfile

import h5py
import numpy as np
import pytest
import soundfile
from PIL import Image
from torch.utils.data import ChainDataset, ConcatDataset, DataLoader, Subset

import mpdata
from mpdata import AudioChunkDataset, ImageListDataset
from tests.scanning.making import causes, cut, picture, sound


def test_a_folder_is_summarised_and_other_files_are_counted(tmp_path):
    sound(tmp_path / "a.wav", 8000)
    sound(tmp_path / "deep" / "b.flac", 24000, channels=2)
    sound(tmp_path / "c.WAV", 8000, rate=16000)
    for name in ("0001_c1s1_000001_00.jpg", "0001_c2s1_000001_00.jpg", "0007_c2s1_000002_00.jpg"):
        picture(tmp_path / "query" / name)
    for name in ("notes.txt", "more.txt", "LICENSE", "song.mid"):
        (tmp_path / name).write_text("x")
    report = mpdata.scan(tmp_path)
    found = json.loads(json.dumps(report.to_dict()))
    assert report.ok
    assert found["audio"]["rates"] == {"8000": 2, "16000": 1}
    assert found["audio"]["channels"] == {"1": 2, "2": 1}
    assert found["audio"]["seconds"] == {"min": 0.5, "median": 1, "max": 3, "total": 4.5}
    assert found["images"]["sizes"] == {"40x60": 3}
    assert found["images"]["ids"] == {"1": 2, "7": 1}
    assert found["images"]["cameras"] == {"0": 1, "1": 2}
    assert found["passed_over"] == {".txt": 2, ".mid": 1, "no suffix": 1}
    assert list(causes(report.warnings)) == ["c.WAV"]


@pytest.mark.parametrize("workers", [1, 4])
def test_every_bad_file_is_listed_with_its_cause(tmp_path, workers):
    bad = [cut(picture(tmp_path / f"{n}.jpg")).name for n in range(0, 90, 3)]
    for n in range(1, 90, 3):
        picture(tmp_path / f"{n}.jpg")
    cut(sound(tmp_path / "cut.flac", 40000))
    sound(tmp_path / "none.wav", 0)
    (tmp_path / "empty.wav").touch()
    (tmp_path / "text.png").write_text("<html>404</html>")
    report = mpdata.scan(tmp_path, workers=workers)
    found = causes(report.errors)
    assert set(found) == {*bad, "cut.flac", "none.wav", "empty.wav", "text.png"}
    assert all("truncated" in found[name].lower() and name in str(report) for name in bad)
    assert found["empty.wav"] == "the file is empty"
    assert found["none.wav"] == "it holds no samples"
    assert not report.ok
    assert report.to_dict()["images"]["count"] == 30
    assert not [thread for thread in threading.enumerate() if "mpdata-scan" in thread.name]


@pytest.mark.skipif(os.name == "nt", reason="needs links and pipes")
def test_broken_links_pipes_and_loops_do_not_stop_it(tmp_path):
    sound(tmp_path / "good.wav")
    (tmp_path / "gone.wav").symlink_to(tmp_path / "nowhere")
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "self.wav").symlink_to(tmp_path / "self.wav")
    os.mkfifo(tmp_path / "pipe.jpg")
    report = mpdata.scan(tmp_path)
    assert set(causes(report.errors)) == {"gone.wav", "pipe.jpg", "self.wav"}
    assert report.to_dict()["audio"]["count"] == 1


def test_silence_and_nan_are_warnings(tmp_path):
    soundfile.write(tmp_path / "quiet.wav", np.zeros(99), 8000)
    soundfile.write(tmp_path / "nan.wav", [0.5, np.nan], 8000, "FLOAT")
    report = mpdata.scan(tmp_path / "*.wav")
    assert report.ok
    assert causes(report.warnings) == {
        "nan.wav": "it holds NaN or infinity",
        "quiet.wav": "every value is 0",
    }


def test_a_long_file_is_never_held_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("mpdata.scanning.tasks.BLOCK_VALUES", 2**14)
    path = sound(tmp_path / "long.wav", 2**21)
    mpdata.scan(path)  # imports what it needs
    tracemalloc.start()
    try:
        assert mpdata.scan(path).to_dict()["audio"]["samples"]["total"] == 2**21
        assert tracemalloc.get_traced_memory()[1] < 2**21  # a quarter of it as float32
    finally:
        tracemalloc.stop()


def test_a_zip_of_images(tmp_path):
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        for n in range(40):
            archive.write(picture(tmp_path / "a.png"), f"set/person{n % 4}/{n}.png")
        archive.write(cut(picture(tmp_path / "a.png")), "set/person0/bad.png")
        archive.writestr("__MACOSX/set/._0.png", "x")
        archive.writestr("readme.md", "x")
    report = mpdata.scan(tmp_path / "set.zip", workers=4)
    assert list(causes(report.errors)) == ["bad.png"]
    assert report.to_dict()["images"]["ids"] == {f"person{n}": 10 for n in range(4)}
    assert report.passed_over == {".md": 1, "hidden": 1}
    assert list(causes(mpdata.scan(cut(tmp_path / "set.zip")).errors)) == ["set.zip"]


def test_arrays_of_clips(tmp_path):
    np.savez_compressed(tmp_path / "clips.npz", np.ones(100, "u1"), np.ones(300, "u1"))
    with h5py.File(tmp_path / "clips.h5", "w") as file:
        file.create_dataset("one", data=np.ones(100), compression="gzip")
        file["two"] = np.ones(300)
    for name in ("clips.npz", "clips.h5"):
        report = mpdata.scan(tmp_path / name)
        assert report.ok
        assert report.to_dict()["audio"]["samples"] == {
            "min": 100,
            "median": 200,
            "max": 300,
            "total": 400,
        }


def test_an_image_list_gives_every_missing_file_and_bad_row(tmp_path):
    picture(tmp_path / "a.jpg"), picture(tmp_path / "b.jpg")
    rows = ["path,pid,camid", "a.jpg,3,0", *(f"gone{n}.jpg,3,1" for n in range(9))]
    (tmp_path / "list.csv").write_text("\n".join([*rows, *["b.jpg,,1"] * 8]))
    report = mpdata.scan(tmp_path / "list.csv")
    assert {f"gone{n}.jpg" for n in range(9)} < set(causes(report.errors))
    assert [error.line for error in report.errors if "pid" in error.cause] == list(range(12, 20))
    assert report.to_dict()["images"]["ids"] == {"3": 1}


def test_an_audio_list_gives_every_missing_file_and_bad_row(tmp_path):
    sound(tmp_path / "audio" / "a.wav", 16000)
    rows = ["path,speaker,start,end", "a.wav,ann,0.5,1", "a.wav,bob,1,2", "a.wav,bob,5,6"]
    rows += [f"gone{n}.wav,ann,0,1" for n in range(9)] + ["a.wav,bob,soon,1"] * 7
    (tmp_path / "list.csv").write_text("\n".join(rows))
    report = mpdata.scan(tmp_path / "list.csv", root=tmp_path / "audio")
    assert set(causes(report.errors)) == {"list.csv", *(f"gone{n}.wav" for n in range(9))}
    assert sorted(e.line for e in report.errors if e.line) == [4, *range(14, 21)]
    assert report.to_dict()["audio"]["speakers"] == {"ann": 1, "bob": 1}
    assert report.to_dict()["audio"]["seconds"]["total"] == 1.5


def test_commands_in_a_kaldi_list_are_errors_and_never_run(tmp_path):
    sound(tmp_path / "a.wav")
    ran = tmp_path / "ran"
    (tmp_path / "wav.scp").write_text(f"x touch {ran} |\na a.wav\ny touch {ran} |\n")
    report = mpdata.scan(tmp_path / "wav.scp")
    assert [error.line for error in report.errors] == [1, 3]
    assert report.to_dict()["audio"]["count"] == 1
    assert not ran.exists()


def test_a_dataset_is_read_with_its_own_settings(tmp_path):
    Image.fromarray(np.full((4, 4), 900, "f4")).save(tmp_path / "deep.tif")
    rows = [(tmp_path / "deep.tif", 5, 1), (picture(tmp_path / "big.png"), 6, 1)]
    assert list(causes(mpdata.scan(tmp_path).errors)) == ["deep.tif"]
    dataset = ImageListDataset(rows, value_range=(0, 1000), max_pixels=99, on_error="replace")
    report = mpdata.scan(DataLoader(ConcatDataset([Subset(dataset, [0]), dataset])))
    assert list(causes(report.errors)) == ["big.png"]
    assert report.to_dict()["images"]["ids"] == {"5": 1}


def test_a_datasets_feature_files_are_read(tmp_path):
    for name in "abc":
        sound(tmp_path / f"{name}.wav")
        np.save(tmp_path / f"{name}.npy", np.full((8, 80), np.nan if name == "b" else 1))
    dataset = AudioChunkDataset(tmp_path, 800, features=tmp_path, hop_length=100)
    cut(tmp_path / "c.npy")
    report = mpdata.scan(dataset)
    assert list(causes(report.errors)) == ["c.npy"]
    assert list(causes(report.warnings)) == ["b.npy"]
    assert report.to_dict()["features"]["bins"] == {"8": 2}


def test_what_cannot_be_scanned_is_refused(tmp_path):
    (tmp_path / "notes.md").write_text("x")
    for data in (tmp_path, tmp_path / "absent", tmp_path / "*.wav", "", [], 3, ChainDataset([])):
        with pytest.raises(mpdata.ArgumentError):
            mpdata.scan(data)
    with pytest.raises(mpdata.ArgumentError, match="root"):
        mpdata.scan(sound(tmp_path / "a.wav"), root=tmp_path)


def test_a_public_file_passes_exactly_when_a_dataset_reads_it(real_data):
    report = mpdata.scan([real_data / "wav_formats_scipy", real_data / "image_formats_pillow"])
    refused = set()
    for path in (real_data / "wav_formats_scipy").glob("*.wav"):
        try:
            AudioChunkDataset(path)[0]
        except mpdata.MpdataError:
            refused.add(path.name)
    assert refused
    assert set(causes(report.errors)) == refused


def test_a_list_with_too_many_bad_lines_says_that_it_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr("mpdata.scanning.list_files.MOST_REREADS", 3)
    (tmp_path / "wav.scp").write_text("".join(f"u{n} sox {n} |\n" for n in range(9)))
    report = mpdata.scan(tmp_path)
    assert [error.line for error in report.errors] == [None, 1, 2, 3, 4]
    assert "No file was decoded" in report.errors[0].cause


def test_reid_splits_in_a_zip_are_read_whole(tmp_path):
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        for n in range(5):
            archive.write(picture(tmp_path / "a.jpg"), f"{n}.jpg")
        archive.write(cut(tmp_path / "a.jpg"), "bad.jpg")
    train, gallery = [("0.jpg", 1, 0), ("1.jpg", 2, 0)], [("3.jpg", 7, 1), ("bad.jpg", 7, 1)]
    splits = mpdata.ReidSplits(train, [("2.jpg", 7, 0)], gallery, root=tmp_path / "set.zip")
    report = mpdata.scan(splits)
    assert list(causes(report.errors)) == ["bad.jpg"]
    assert report.to_dict()["images"]["count"] == 4


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_one_changed_bit_in_an_npz_names_its_array(tmp_path, save):
    path, noise = tmp_path / "a.npz", np.random.default_rng(0).integers(0, 256, (2, 50_000), "u1")
    save(path, x=noise[0], y=noise[1])
    flip(path, 75_000)
    for data in (path, AudioChunkDataset(path), mpdata.ArrayDataset(path)):
        report = mpdata.scan(data)
        assert causes(report.errors) == {"a.npz['y']": "it does not match its checksum"}
    assert mpdata.scan(mpdata.ArrayDataset(path, "x")).ok


def test_an_array_dataset_is_read_to_its_end(tmp_path, monkeypatch):
    monkeypatch.setattr("mpdata.scanning.tasks.BLOCK_VALUES", 64)
    values = np.random.default_rng(0).random((100, 5))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        data = file.create_dataset("x", data=values, chunks=(10, 5), compression="gzip")
        last = data.id.get_chunk_info(9).byte_offset
    flip(tmp_path / "a.h5", last + 50)
    np.save(tmp_path / "b.npy", values)
    values[-1, -1] = np.nan
    np.save(tmp_path / "c.npy", values)
    report = mpdata.scan(mpdata.ArrayDataset(tmp_path, "x", on_error="replace"))
    assert list(causes(report.errors)) == ["a.h5['x']"]
    assert causes(report.warnings) == {"c.npy['x']": "it holds NaN or infinity"}
    assert report.to_dict()["arrays"]["rows"]["total"] == 200


def test_any_other_dataset_has_every_item_read(tmp_path):
    class Mine(mpdata.LazyFileDataset):
        def __getitem__(self, index):
            return self.handle(index)[0]

    class Wrapper:
        dataset = "not a dataset"

        def __len__(self):
            return 4

        def __getitem__(self, index):
            return 1 / (index - 2)

    np.save(tmp_path / "a.npy", np.ones(3))
    report = mpdata.scan(DataLoader(Mine([tmp_path / "a.npy", tmp_path / "gone.npy"])))
    assert [error.path for error in report.errors] == ["Mine[1]"]
    assert "gone.npy" in report.errors[0].cause
    report = mpdata.scan(Wrapper())
    assert causes(report.errors) == {"Wrapper[2]": "ZeroDivisionError: division by zero"}
    assert "Decoded 3 items" in str(report)
    assert "Wrapper[2]" in report._repr_html_()


def test_a_wav_that_is_cut_short_is_a_warning_and_a_streamed_one_is_not(tmp_path):
    cut(sound(tmp_path / "cut.wav"))
    data = sound(tmp_path / "whole.wav").read_bytes()
    (tmp_path / "streamed.wav").write_bytes(data[:40] + b"\xff" * 4 + data[44:])
    report = mpdata.scan(tmp_path)
    assert report.ok
    assert list(causes(report.warnings)) == ["cut.wav"]


def test_arrays_that_are_no_clips_are_read_as_rows(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.ones((9, 3, 8, 8)), y=np.arange(9))
    report = mpdata.scan(tmp_path / "a.npz")
    assert report.ok
    assert "read as rows" in report.warnings[0].cause
    assert report.to_dict()["arrays"]["rows"]["total"] == 18
