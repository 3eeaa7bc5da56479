import os
import pickle
import warnings

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from mpdata import ArgumentError, ArrayDataset, MpdataError, ReadError, RecordError
from tests.helpers import load


def hdf5(**options):
    def save(path, **data):
        with h5py.File(f"{path}.h5", "w", userblock_size=1024) as file:
            for key, array in data.items():
                file.create_dataset(key, data=array, **options)
        return f"{path}.h5"

    return save


def npz(function):
    def save(path, **data):
        function(path, **data)
        return f"{path}.npz"

    return save


def npy(path, x):
    np.save(path, x)
    return f"{path}.npy"


SAVERS = {
    "contiguous": hdf5(),
    "chunked": hdf5(chunks=True),
    "gzip": hdf5(compression="gzip", shuffle=True),
    "npz": npz(np.savez),
    "compressed npz": npz(np.savez_compressed),
    "npy": npy,
}
DTYPES = st.sampled_from(["?", "u1", "<i2", ">i4", "<u8", "<f2", ">f4", "<f8", "<c8"])


@pytest.mark.parametrize("save", SAVERS.values(), ids=SAVERS)
@settings(max_examples=25)
@given(arrays.arrays(DTYPES, arrays.array_shapes(max_side=4)), st.sampled_from("CF"))
def test_rows_equal_the_array_that_was_written(tmp_path_factory, save, array, order):
    path = save(tmp_path_factory.mktemp("a") / "a", x=np.asarray(array, order=order))
    with ArrayDataset(path, "x") as dataset:
        rows = [item["x"] for item in dataset]
    assert all(isinstance(row, torch.Tensor) for row in rows)
    np.testing.assert_array_equal(
        torch.stack(rows).numpy(), array.astype(array.dtype.newbyteorder("=")), strict=True
    )


@pytest.mark.spawn
def test_files_of_every_kind_lie_end_to_end_in_workers(tmp_path, method):
    parts = np.split(np.arange(60).reshape(20, 3), [1, 5, 9, 9, 12])
    for n, (save, part) in enumerate(zip(SAVERS.values(), parts, strict=True)):
        save(tmp_path / f"pärt {n + 7}", x=part)
    (tmp_path / "notes.txt").write_text("no array")
    dataset = ArrayDataset(tmp_path, ["x"])
    assert dataset[-1]["x"].tolist() == [57, 58, 59]
    batches = load(dataset, method, batch_size=3)
    assert torch.cat([batch["x"] for batch in batches]).ravel().tolist() == list(range(60))
    assert len(pickle.dumps(dataset)) < 10_000


def test_nested_keys_text_and_compound_rows(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["a/b/text"] = ["één", "two"]
        file["fixed"] = np.array([b"ab", b"\xff"])
        file["words"] = [["a", "b"], ["c", "d"]]
        file["table"] = np.array([(1, 0.5), (2, 1.5)], [("n", "i1"), ("w", ">f4")])
        file.create_dataset("ragged", (2,), h5py.vlen_dtype("i4"))[:] = [[1], [2, 3]]
        file["version"] = 3
        file["link"] = h5py.SoftLink("/fixed")
        file["a/loop"] = file["/"]
    first, second = ArrayDataset(tmp_path / "a.h5")
    assert list(first) == ["a/b/text", "fixed", "link", "ragged", "table", "words"]
    assert (first["a/b/text"], first["fixed"], second["link"]) == ("één", "ab", b"\xff")
    assert (second["words"], second["ragged"].tolist()) == (["c", "d"], [2, 3])
    assert {name: field.item() for name, field in second["table"].items()} == {"n": 2, "w": 1.5}


def test_text_and_records_in_an_npz(tmp_path):
    table = np.array([(1, "é"), (2, "b")], [("n", "i8"), ("s", "U1")])
    np.savez(tmp_path / "a", text=["x", "ÿz"], table=table, objects=np.array([{}, {}]))
    item = ArrayDataset(tmp_path / "a.npz", ["text", "table"], output="numpy")[1]
    assert item == {"text": "ÿz", "table": {"n": np.array(2), "s": "b"}}
    with pytest.raises(RecordError, match="objects holds pickled"):
        ArrayDataset(tmp_path / "a.npz")


def test_hdf5_values_that_are_not_stored_as_numpy_would_are_read_by_h5py(tmp_path):
    hdf5()(tmp_path / "other", x=np.array([7, 8]))
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=512) as file:
        file.create_dataset("unwritten", (2,), "i4", fillvalue=5)
        file["external"] = h5py.ExternalLink("other.h5", "x")
        shifted = h5py.h5t.STD_I32LE.copy()
        shifted.set_precision(12)
        shifted.set_offset(4)
        h5py.h5d.create(file.id, b"shifted", shifted, h5py.h5s.create_simple((2,)))
        file["shifted"][:] = [-3, 4]
    item = ArrayDataset(tmp_path / "a.h5")[0]
    assert {k: v.item() for k, v in item.items()} == {"unwritten": 5, "external": 7, "shifted": -3}


def test_a_virtual_dataset_with_a_missing_source_is_refused(tmp_path):
    layout = h5py.VirtualLayout((2,), "i8")
    layout[:] = h5py.VirtualSource("part.h5", "x", (2,))
    with h5py.File(tmp_path / "all.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    with pytest.raises(RecordError, match=r"part\.h5, which is missing"):
        ArrayDataset(tmp_path / "all.h5")
    hdf5()(tmp_path / "part", x=np.array([1, 2]))
    assert ArrayDataset(tmp_path / "all.h5")[1]["x"] == 2


@pytest.mark.parametrize(
    ("second", "keys", "message"),
    [
        ({"y": [1, 2]}, "x", r"b\.npz: it has no array 'x', only \['y'\]"),
        ({"x": [1, 2], "y": [1]}, None, "x has 2, y has 1"),
        ({"x": [[1], [2]]}, None, r"b\.npz has x: int64 \(1,\)"),
        ({"x": [0.5]}, None, r"b\.npz has x: float64"),
        ({"x": np.array(["2020"], "M8[Y]")}, None, "not rows of numbers or text"),
        ({"x": 1}, "x", r"shape \(\)"),
    ],
)
def test_files_that_do_not_fit_together_are_named(tmp_path, second, keys, message):
    np.savez(tmp_path / "a", x=np.array([1, 2], "i8"))
    np.savez(tmp_path / "b", **{k: v if np.ndim(v) < 2 else np.int64(v) for k, v in second.items()})
    with pytest.raises(RecordError, match=message):
        ArrayDataset(tmp_path, keys)


def test_bad_arguments_and_a_huge_claim_are_refused(tmp_path):
    with pytest.raises(ArgumentError, match="paths is empty"):
        ArrayDataset([])
    with pytest.raises(ArgumentError, match="keys"):
        ArrayDataset("a.h5", [])
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (2, 2**40), "f4", chunks=(1, 10))
    with pytest.raises(RecordError, match="limit"):
        ArrayDataset(tmp_path / "a.h5")


@pytest.mark.parametrize("save", SAVERS.values(), ids=SAVERS)
@pytest.mark.parametrize("warm", [False, True])
def test_a_file_that_changed_gives_a_read_error(tmp_path, save, warm):
    path = save(tmp_path / "a", x=np.arange(5000))
    dataset = ArrayDataset(path)
    if warm:
        dataset[0]
    os.truncate(path, 200)
    with pytest.raises(ReadError, match=r"Item 4999: .*a\.\w+: it changed"):
        dataset[4999]


def test_replace_leaves_out_a_bad_file_and_replaces_one_that_goes_bad(tmp_path):
    paths = [npy(tmp_path / str(n), np.full(10, n)) for n in range(3)]
    os.truncate(paths[0], 5)
    with pytest.warns(UserWarning, match=r"0\.npy"):
        dataset = ArrayDataset(paths, on_error="replace")
    os.remove(paths[1])
    with pytest.warns(UserWarning, match=r"1\.npy") as caught:
        assert [int(item["arr_0"]) for item in dataset] == [2] * 20
    assert len(caught) == 1
    dataset.close()
    os.remove(paths[2])
    with pytest.raises(ReadError, match="unreadable too"), pytest.warns(UserWarning):
        dataset[0]


def test_the_cache_gives_the_same_rows_and_notices_a_change(tmp_path):
    for values in ([1, 2], [1, 2], [3, 4, 5]):
        if not (tmp_path / "a.npz").exists() or len(values) == 3:
            np.savez(tmp_path / "a", x=values, y=np.negative(values))
        for key, sign in (("x", 1), ("y", -1)):
            with ArrayDataset(tmp_path / "a.npz", key, cache=tmp_path / "cache") as dataset:
                assert [sign * int(item[key]) for item in dataset] == values


@pytest.mark.parametrize("name", ["npy", "npz", "compressed npz"])
@settings(max_examples=150)
@given(st.data())
def test_a_cut_or_altered_header_gives_what_numpy_gives_or_an_error(tmp_path_factory, name, data):
    array = np.arange(12, dtype="<i2").reshape(4, 3)
    path = SAVERS[name](tmp_path_factory.mktemp("a") / "a", x=array)
    with open(path, "r+b") as file:
        file.seek(data.draw(st.integers(0, os.path.getsize(path) - 1)))
        byte = data.draw(st.none() | st.sampled_from(b"0123458<>fuT") | st.integers(0, 255))
        file.truncate() if byte is None else file.write(bytes([byte]))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            with ArrayDataset(path, "x", output="numpy") as dataset:
                rows = [item["x"] for item in dataset]
        except MpdataError as error:
            assert path in str(error)
            return
        truth = np.load(path)
        np.testing.assert_array_equal(rows, truth if name == "npy" else truth["x"])


@pytest.mark.parametrize("dtype", ["?", "u1", "<i2", ">i4", "<f2", "<f4", "<c8"])
@pytest.mark.parametrize("shape", [(5,), (5, 0), (5, 2, 3)])
def test_rows_read_in_place_equal_those_that_are_inflated(tmp_path, dtype, shape):
    array = np.random.default_rng(0).integers(0, 3, shape).astype(dtype)
    np.savez(tmp_path / "a", x=array)
    np.savez_compressed(tmp_path / "b", x=array)
    with ArrayDataset(tmp_path, output="numpy") as dataset:
        rows = np.stack([item["x"] for item in dataset])
    np.testing.assert_array_equal(rows[:5], rows[5:], strict=True)
    np.testing.assert_array_equal(rows[:5], array)
