"""Windows, whole files and patches, compared with slices of the arrays that were written."""

import os
import pickle
import zipfile

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import mpdata
from mpdata import ArrayDataset
from mpdata.formats.arrays.boxes import plan_box
from mpdata.formats.arrays.decoder import StoredArray
from tests.helpers import load
from tests.servers import web  # noqa: F401

FORMS = ["npz", "deflated", "fortran", "deflated fortran", "big-endian", "h5", "gzip"]


def save(path, form="npz", **arrays):
    path.parent.mkdir(exist_ok=True)
    if "fortran" in form:
        arrays = {key: np.array(values, order="F") for key, values in arrays.items()}
    if form == "big-endian":
        arrays = {key: v.astype(v.dtype.newbyteorder(">")) for key, v in arrays.items()}
    if form not in ("h5", "gzip"):
        (np.savez_compressed if "deflated" in form else np.savez)(f"{path}.npz", **arrays)
        return f"{path}.npz"
    with h5py.File(f"{path}.h5", "w") as file:
        for key, values in arrays.items():
            is_packed = form == "gzip" and values.ndim and values.size
            file.create_dataset(key, data=values, compression="gzip" if is_packed else None)
    return f"{path}.h5"


def numbered(*shape):
    """Each value says where it lies."""
    return np.arange(np.prod(shape), dtype="i4").reshape(shape)


def where(patch, shape):
    corner = np.unravel_index(int(patch.reshape(-1)[0]), shape)
    return tuple(slice(at, at + size) for at, size in zip(corner, patch.shape, strict=True))


@given(st.data(), st.lists(st.integers(0, 5), max_size=4), st.booleans(), st.integers(0, 40))
def test_the_ranges_of_a_box_hold_its_values(data, shape, is_fortran, gap):
    values = np.arange(np.prod(shape), dtype="i2").reshape(shape)
    box = tuple(slice(*sorted(data.draw(st.integers(0, n)) for _ in "ab")) for n in shape)
    stored = b"abc" + values.tobytes("F" if is_fortran else "C")
    array = StoredArray("", "", values.dtype, values.shape, 3, fortran_order=is_fortran)
    found, ranges = plan_box(array, box, gap)
    for offset, run in ranges:
        run[:] = np.frombuffer(stored, np.uint8, len(run), offset)
    assert np.array_equal(found, values[box])
    assert gap or sum(len(run) for _, run in ranges) == found.nbytes


@pytest.mark.parametrize("form", FORMS)
def test_windows_start_anew_in_each_file(tmp_path, form):
    parts = [numbered(rows, 2, 3) + 1000 * n for n, rows in enumerate([3, 11, 0, 4, 9])]
    for n, part in enumerate(parts):
        save(tmp_path / str(n), form, x=part, y=part[:, 0, 0])
    with pytest.warns(UserWarning, match=r"(?s)2 of 5 files are shorter.*0\.\w+ has 3 rows"):
        dataset = ArrayDataset(tmp_path, window=4, stride=3, output="numpy")
    expected = [part[at : at + 4] for part in parts for at in range(0, len(part) - 3, 3)]
    assert list(dataset.records.column("start")) == [0, 0, 3, 3, 4]
    for item, window in zip(dataset, expected, strict=True):
        assert np.array_equal(item["x"], window) and np.array_equal(item["y"], window[:, 0, 0])
        assert item["x"].flags.c_contiguous and item["x"].dtype == np.int32
        item["x"][:] = 0
    assert np.array_equal(dataset[0]["x"], expected[0])
    assert "windows of 4 rows" in dataset._repr_html_() and "1000, 1001" in dataset._repr_html_()


@pytest.mark.parametrize("form", ["npz", "h5"])
def test_a_window_of_text_is_a_list_and_of_compound_rows_a_dict(tmp_path, form):
    table = np.array([(n, n / 2) for n in range(4)], [("a", "i1"), ("b", "f8")])
    path = save(tmp_path / "a", form, table=table, name=np.array([b"a", b"b", b"c", b"d"]))
    item = ArrayDataset(path, window=2)[1]
    assert item["name"] == ["b", "c"] and item["table"]["b"].tolist() == [0.5, 1]
    assert ArrayDataset(path, window=1)[3]["name"] == ["d"]


@pytest.mark.parametrize("form", FORMS)
def test_whole_files_may_differ_in_shape(tmp_path, form):
    files = [
        {"image": numbered(2, n, 5), "mask": numbered(n, 5), "age": np.array(40.5 + n)}
        for n in (3, 0, 6)
    ]
    for n, arrays in enumerate(files):
        save(tmp_path / "data" / str(n), form, **arrays)
    for _ in "ab":  # The second reads the cache.
        dataset = ArrayDataset(tmp_path / "data", unit="file", cache=tmp_path / "cache")
        for item, arrays in zip(dataset, files, strict=True):
            assert item.keys() == arrays.keys()
            assert all(np.array_equal(item[key], arrays[key]) for key in arrays)
    assert mpdata.scan(dataset).ok and "43.5" in dataset._repr_html_()
    with pytest.raises(mpdata.RecordError, match="differ in rows"):
        ArrayDataset(tmp_path / "data", cache=tmp_path / "cache")


def test_a_whole_file_gives_single_texts_but_no_dataset_without_values(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["name"], file["nothing"] = "Zoë", h5py.Empty("f4")
    assert ArrayDataset(tmp_path, unit="file")[0] == {"name": "Zoë"}


@pytest.mark.parametrize("form", FORMS)
def test_a_patch_lies_at_one_place_in_all_keys_and_reaches_every_place(tmp_path, form):
    image = numbered(2, 4, 5, 300)
    path = save(tmp_path / "a", form, image=image, mask=-image[0], spacing=np.array([1, 2, 3.0]))
    dataset = ArrayDataset(path, unit="file", patch=(3, 4, 298), seed=0, output="numpy")
    corners = set()
    for epoch in range(90):
        dataset.set_epoch(epoch)
        item = dataset[0]
        box = where(item["image"], image.shape)
        assert item["image"].shape == (2, 3, 4, 298) and np.array_equal(item["image"], image[box])
        assert np.array_equal(item["mask"], -image[box][0]) and list(item["spacing"]) == [1, 2, 3]
        corners.add(item["image"][0, 0, 0, 0])
    assert len(corners) == 2 * 2 * 3


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("window", [None, 2])
def test_a_patch_of_rows_leaves_the_row_axis_alone(tmp_path, form, window):
    parts = [numbered(3, 6, 400), numbered(3, 9, 7)]
    paths = [save(tmp_path / str(n), form, x=x, y=x[:, 0, 0]) for n, x in enumerate(parts)]
    dataset = ArrayDataset(paths, window=window, patch=(2, 3), output="numpy")
    rows = [(x, row) for x in parts for row in range(2 if window else 3)]
    with pytest.raises(mpdata.RecordError, match="unit='file'"):
        ArrayDataset(paths, window=window)
    for item, (x, row) in zip(dataset, rows, strict=True):
        patch = item["x"].reshape(-1, 2, 3)
        assert item["x"].shape == ((2, 2, 3) if window else (2, 3))
        assert where(patch, x.shape)[0].start == row
        assert np.array_equal(patch, x[where(patch, x.shape)])
        assert np.array_equal(item["y"], x[row : row + 2, 0, 0] if window else x[row, 0, 0])


def test_patches_follow_the_seed_in_any_worker_and_otherwise_torch(tmp_path, method):
    for n in range(5):
        np.save(tmp_path / f"{n}.npy", numbered(50, 60 + n))

    def corners(items):
        return [item["arr_0"][0, 0].item() for item in items]

    dataset = ArrayDataset(tmp_path, unit="file", patch=(4, 4), seed=1)
    first = corners(dataset)
    assert corners(load(dataset, method)) == first == corners(pickle.loads(pickle.dumps(dataset)))
    dataset.set_epoch(1)
    assert corners(dataset) != first
    dataset = ArrayDataset(tmp_path, unit="file", patch=(4, 4))
    torch.manual_seed(0)
    first, second = corners(dataset), corners(dataset)
    torch.manual_seed(0)
    assert corners(dataset) == first != second


@pytest.mark.parametrize("form", ["npy", "npz", "fortran", "h5", "gzip"])
@pytest.mark.parametrize("is_zipped", [False, True])
def test_little_more_than_the_patch_is_fetched(tmp_path, web, form, is_zipped):  # noqa: F811
    volume = np.random.default_rng(0).permutation(128**3).astype("i4").reshape(128, 128, 128)
    if form == "npy":
        np.save(path := tmp_path / "a.npy", volume)
    else:
        path = save(tmp_path / "a", form, x=volume)
    name = os.path.basename(path)
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        archive.write(path, name)
    url = f"{web.upload(tmp_path)}/{'set.zip/' * is_zipped}{name}"
    dataset = ArrayDataset(url, "x", unit="file", patch=(4, 8, 8), seed=0, output="numpy")
    web.reset_counters()
    patch = dataset[0]["x"]
    corner = np.argwhere(volume == patch[0, 0, 0])[0]
    assert np.array_equal(patch, volume[tuple(map(slice, corner, corner + patch.shape))])
    assert web.sent < volume.nbytes / (8 if form == "gzip" else 100)


def test_a_window_belongs_to_the_chunk_in_which_it_begins(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=numbered(100, 2), chunks=(10, 2), compression="gzip")
    dataset = ArrayDataset(tmp_path, window=35, stride=3, output="numpy")
    batches = list(mpdata.BlockSampler(dataset, 4, blocks=2))
    assert batches == list(mpdata.BlockSampler(np.arange(0, 66, 3) // 10, 4, blocks=2))
    for index in np.concatenate(batches):
        assert np.array_equal(dataset[index]["x"], numbered(100, 2)[3 * index :][:35])
    whole = ArrayDataset(save(tmp_path / "b", n=np.array(1)), unit="file")
    assert list(mpdata.BlockSampler(whole, 4)) == [[0]]


def test_a_copied_file_is_read_and_a_changed_one_is_refused(tmp_path):
    path = save(tmp_path / "a", x=numbered(4, 4), n=np.array(1))
    dataset = ArrayDataset(path, unit="file", patch=(4, 4))
    os.utime(path, (1, 1))
    assert np.array_equal(dataset[0]["x"], numbered(4, 4))
    save(tmp_path / "a", x=numbered(5, 4), n=np.array(1))
    with pytest.raises(mpdata.ReadError, match=r"a\.npz.*changed"):
        dataset[0]


def test_files_that_are_smaller_than_the_patch_are_named_or_left_out(tmp_path):
    for n, size in enumerate([8, 3, 2]):
        np.save(tmp_path / f"{n}.npy", numbered(size, 8))
    with pytest.raises(mpdata.RecordError, match=r"(?s)1\.npy.*\(3, 8\).*larger.*2\.npy"):
        ArrayDataset(tmp_path, unit="file", patch=(4, 4))
    with pytest.warns(UserWarning, match="left out"):
        assert len(ArrayDataset(tmp_path, unit="file", patch=(4, 4), on_error="replace")) == 1


def test_a_patch_of_an_array_over_the_size_limit_is_read(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (1, 2**17, 2**17), "u1", chunks=(1, 64, 64), fillvalue=7)
    for unit in ("row", "file"):
        assert ArrayDataset(tmp_path, unit=unit, patch=(2, 2))[0]["x"].sum() == 28
        with pytest.raises(mpdata.RecordError, match="4 GiB"):
            ArrayDataset(tmp_path, unit=unit)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"unit": "files"}, "unit must be 'row' or 'file'"),
        ({"window": 0}, "window must be an int"),
        ({"window": 2, "stride": 0.5}, "stride must be an int"),
        ({"stride": 2}, "needs window="),
        ({"unit": "file", "window": 2}, "cannot go with unit='file'"),
        ({"patch": ()}, "patch must be the sizes"),
        ({"patch": "22"}, "patch must be the sizes"),
        ({"patch": (2, 0)}, "Each size in patch"),
        ({"patch": True}, "Each size in patch"),
        ({"patch": (2, 2, 2)}, "too many axes.*unit='file'"),
        ({"patch": 2}, r"x is \(4, 5, 6\), y is \(4, 3\).*last axes are equal"),
        ({"window": 5}, r"(?s)Every file is shorter.*a\.npz has 4 rows"),
    ],
)
def test_bad_arguments_are_explained(tmp_path, options, message):
    path = save(tmp_path / "a", x=numbered(4, 5, 6), y=numbered(4, 3))
    with pytest.raises(mpdata.MpdataError, match=message):
        ArrayDataset(path, **options)


def test_a_stride_or_a_limit_beyond_64_bits_means_no_more_than_a_large_one(tmp_path):
    paths = [save(tmp_path / name, "gzip", x=numbered(9)) for name in "ab"]
    windows = ArrayDataset(paths, window=2, stride=10**30)
    (batch,) = mpdata.BlockSampler(windows, 10**30, blocks=10**30)
    assert [windows[n]["x"].tolist() for n in batch] == [[0, 1], [0, 1]]
    assert len(mpdata.LengthSampler([2, 2], max_total=10**400)) == 1
