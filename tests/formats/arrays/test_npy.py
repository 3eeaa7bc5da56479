import io
import zipfile

import numpy as np
import pytest
import torch

from mpdata import ArrayDataset, AudioChunkDataset, RecordError


def as_bytes(*arrays, save=np.save):
    stream = io.BytesIO()
    for array in arrays:
        save(stream, array)
    return stream.getvalue()


def zipped(path, members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in members:
            archive.writestr(name, data)
    return path


@pytest.mark.parametrize("dataset", [ArrayDataset, AudioChunkDataset])
@pytest.mark.parametrize(
    ("data", "words"),
    [
        (as_bytes(np.ones((2, 500)), np.ones(1)), "several arrays"),
        (as_bytes(np.ones((2, 3))) + np.ones(3).tobytes(), "24 bytes after its array"),
        (as_bytes(np.ones((0, 3))) + np.ones(9).tobytes(), "72 bytes after its array"),
    ],
    ids=["arrays", "rows", "unfinished"],
)
def test_data_after_an_array_is_refused_by_name(tmp_path, dataset, data, words):
    (tmp_path / "a.npy").write_bytes(data)
    packed = zipped(tmp_path / "b.npz", [("x.npy", data)], zipfile.ZIP_DEFLATED)
    for path in (tmp_path / "a.npy", packed):
        with pytest.raises(RecordError, match=words):
            dataset(path)


def test_a_few_stray_bytes_only_draw_a_warning(tmp_path):
    (tmp_path / "a.npy").write_bytes(as_bytes([4, 5]) + b"\n")
    with pytest.warns(UserWarning, match="after its array"):
        assert [int(item["arr_0"]) for item in ArrayDataset(tmp_path / "a.npy")] == [4, 5]


def test_archives_saved_into_one_file_are_refused(tmp_path):
    one = as_bytes([1], save=np.savez)
    for data in (as_bytes([1], [2], save=np.savez), one + one):
        (tmp_path / "a.npz").write_bytes(data)
        with pytest.raises(RecordError, match="several archives"):
            ArrayDataset(tmp_path / "a.npz")


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_an_npz_gives_the_arrays_that_numpy_finds_in_it(tmp_path):
    members = [("x.npy", as_bytes([1])), ("x.npy", as_bytes([2])), ("bare", as_bytes([3]))]
    members += [("notes.txt", b"hello"), ("__MACOSX/._x.npy", b"\0\5\26\7"), ("folder/", b"")]
    with pytest.warns(UserWarning, match=r"\['x'\] is stored 2 times"):
        dataset = ArrayDataset(zipped(tmp_path / "a.npz", members), output="numpy")
    with np.load(tmp_path / "a.npz") as truth:
        assert dataset[0] == {"bare": truth["bare"][0], "x": truth["x"][0]}


def test_a_file_of_torch_save_that_was_zipped_again_is_named(tmp_path):
    torch.save(torch.ones(3), tmp_path / "a.pt")
    with zipfile.ZipFile(tmp_path / "a.pt") as saved:
        members = [(name, saved.read(name)) for name in saved.namelist()]
    with pytest.raises(RecordError, match=r"torch\.save"):
        ArrayDataset(zipped(tmp_path / "b.pt", members))


def test_a_table_with_many_fields_is_read(tmp_path):
    np.save(tmp_path / "a.npy", np.ones(1, [(f"column {n}", "f4") for n in range(600)]))
    assert ArrayDataset(tmp_path / "a.npy")[0]["arr_0"]["column 599"] == 1
