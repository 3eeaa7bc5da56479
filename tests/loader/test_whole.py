"""The loader reads whole batches only where that gives what single items would."""

import functools
import os
import shutil

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import ConcatDataset, Dataset, Subset, default_collate
from torch.utils.data._utils.collate import default_collate_fn_map

import mpdata
from mpdata.datasets import seeds
from mpdata.loader.buffers import Buffers
from tests.helpers import QUICK, drain
from tests.whole_batches import assert_same, assert_whole_batches_match, no_single_items

ROWS, WIDTH = 40, 1200  # A batch of 32 such rows is large enough for a slot and for a buffer.


@pytest.fixture
def paths(tmp_path):
    found = [tmp_path / f"{n}.npz" for n in range(3)]
    for n, path in enumerate(found):
        x = np.random.default_rng(n).random((ROWS, WIDTH - 100 * (n == 2)), np.float32)
        np.savez(path, x=x, y=np.arange(ROWS) + n * ROWS)
    return found


@pytest.fixture
def rows(paths):
    source = [{"path": path, "name": f"file {n}", "fold": n} for n, path in enumerate(paths[:2])]
    return mpdata.ArrayDataset(source, fields=["name"], label="fold")


WRAPPERS = {
    "none": lambda rows: rows,
    "subset by list": lambda rows: Subset(rows, list(range(79, 4, -1))),
    "subset by tensor": lambda rows: Subset(rows, torch.arange(64)),
    "subset by numpy ints": lambda rows: Subset(rows, list(np.arange(64))),
    "concat": lambda rows: ConcatDataset([rows, Subset(rows.select([1]), range(16))]),
    "subset of concat": lambda rows: Subset(rows + rows, np.arange(0, 160, 2)),
}
WORKERS = {
    "none": {},
    "processes": {"num_workers": 2, "multiprocessing_context": QUICK},
    "threads": {"num_workers": 2, "worker_method": "thread"},
}


@pytest.mark.parametrize("workers", WORKERS)
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_whole_batches_equal_collated_items(rows, wrapper, workers):
    dataset = WRAPPERS[wrapper](rows)
    assert_whole_batches_match(dataset, batch_size=32, shuffle=True, **WORKERS[workers])


def test_whole_batches_arrive_under_every_start_method(rows, start_method):
    options = {"num_workers": 2, "multiprocessing_context": start_method}
    assert_whole_batches_match(rows, batch_size=32, **options)


@pytest.mark.parametrize("value", [0, -1.5, {"x": 7}, {"y": 7}])
def test_datasets_of_different_widths_are_padded(paths, value):
    dataset = ConcatDataset([mpdata.ArrayDataset(path) for path in paths])
    collate = functools.partial(mpdata.pad_collate, value=value)
    batches = assert_whole_batches_match(dataset, batch_size=40, shuffle=True, collate_fn=collate)
    assert set(batches[0]["lengths"]["x"].tolist()) == {WIDTH, WIDTH - 100}


def test_datasets_of_different_widths_give_torchs_error_without_padding(paths):
    dataset = ConcatDataset([mpdata.ArrayDataset(path) for path in paths])
    with pytest.raises(RuntimeError, match="stack expects each tensor to be equal size") as caught:
        next(iter(mpdata.DataLoader(dataset, batch_size=120)))
    assert caught.value.__context__ is None


def test_a_batch_of_a_dataset_and_a_list_is_read_item_by_item(rows):
    dataset = ConcatDataset([rows, [rows[0]] * 20])
    assert_whole_batches_match(dataset, is_whole=False, batch_size=100)


def marked(item):
    return {**item, "y": -item["y"]}


class OwnGetItem(mpdata.ArrayDataset):
    def __getitem__(self, index):
        return marked(super().__getitem__(index))


class OwnReadItem(mpdata.ArrayDataset):
    def _read_item(self, index):
        return marked(super()._read_item(index))


class OwnGetItems(mpdata.ArrayDataset):
    def __getitems__(self, indices):
        return [marked(self[index]) for index in indices]


class Mixin:
    def __getitem__(self, index):
        return marked(super().__getitem__(index))


class Mixed(Mixin, mpdata.ArrayDataset):
    pass


class Forwarding(Dataset):
    def __init__(self, inner):
        self.inner = inner

    def __len__(self):
        return len(self.inner)

    def __getitem__(self, index):
        return marked(self.inner[index])

    def __getattr__(self, name):
        return getattr(object.__getattribute__(self, "inner"), name)


class OwnConcat(ConcatDataset):
    def __getitem__(self, index):
        return marked(super().__getitem__(index))


class OwnSubset(Subset):
    def __getitems__(self, indices):
        return list(map(marked, super().__getitems__(indices)))


def with_own_method(path):
    dataset = mpdata.ArrayDataset(path)
    dataset._finish_item = lambda item, index: marked(item)
    return dataset


def with_own_batches(dataset):
    dataset.__getitems__ = lambda indices: [marked(dataset[index]) for index in indices]
    return dataset


USERS_CODE = {
    "__getitem__": OwnGetItem,
    "_read_item": OwnReadItem,
    "__getitems__": OwnGetItems,
    "mixin": Mixed,
    "method on the instance": with_own_method,
    "__getitems__ on the instance": lambda path: with_own_batches(mpdata.ArrayDataset(path)),
    "__getitems__ on a Subset": lambda path: with_own_batches(
        Subset(mpdata.ArrayDataset(path), range(ROWS))
    ),
    "transform": functools.partial(mpdata.ArrayDataset, transform=marked),
    "forwarding wrapper": lambda path: Forwarding(mpdata.ArrayDataset(path)),
    "subclass of ConcatDataset": lambda path: OwnConcat([mpdata.ArrayDataset(path)]),
    "subclass of Subset": lambda path: OwnSubset(mpdata.ArrayDataset(path), range(ROWS)),
    "inside a Subset": lambda path: Subset(OwnGetItem(path), range(ROWS)),
}


@pytest.mark.parametrize("workers", ["none", "processes"])
@pytest.mark.parametrize("kind", USERS_CODE)
def test_the_users_code_is_never_bypassed(paths, kind, workers):
    batches = mpdata.DataLoader(USERS_CODE[kind](paths[0]), batch_size=20, **WORKERS[workers])
    assert torch.cat([batch["y"] for batch in batches]).tolist() == list(range(0, -ROWS, -1))


def test_a_patched_class_is_not_bypassed(rows, monkeypatch):
    stock = mpdata.ArrayDataset.__getitem__
    monkeypatch.setattr(mpdata.ArrayDataset, "__getitem__", lambda *args: marked(stock(*args)))
    assert next(iter(mpdata.DataLoader(rows, batch_size=8)))["y"][1] == -1


def test_a_patched_subset_is_not_bypassed(rows, monkeypatch):
    monkeypatch.setattr(Subset, "__getitems__", lambda self, indices: [7] * len(indices))
    assert next(iter(mpdata.DataLoader(Subset(rows, range(8)), batch_size=4))).tolist() == [7] * 4


def test_a_transform_that_is_set_in_the_middle_of_a_pass_takes_effect(rows):
    batches = iter(mpdata.DataLoader(rows, batch_size=8))
    assert next(batches)["y"][1] == 1
    rows.transform = marked
    assert next(batches)["y"][1] == -9


def test_a_collate_fn_sees_the_items(rows):
    batch = next(iter(mpdata.DataLoader(rows, batch_size=8, collate_fn=list)))
    assert_same(batch, [rows[n] for n in range(8)])


def test_a_changed_step_of_default_collate_is_used(rows, monkeypatch):
    monkeypatch.setitem(default_collate_fn_map, str, lambda names, **_: "+".join(names))
    assert next(iter(mpdata.DataLoader(rows, batch_size=2)))["name"] == "file 0+file 0"


def test_a_subclass_that_only_adds_to_its_base_reads_whole_batches(paths):
    class Shorter(mpdata.ArrayDataset):
        def __init__(self, folder):
            super().__init__(folder / "0.npz")

        def __len__(self):
            return 30

        def describe(self):
            return "thirty rows"

    assert_whole_batches_match(Shorter(paths[0].parent), batch_size=16)


@pytest.mark.parametrize(
    "batch", [[-1, 0, 5], [True, False], np.array([3, 1]), torch.tensor([3, 1]), (2, 2), range(3)]
)
def test_indices_of_every_kind_give_the_same_items(rows, batch):
    for dataset in (rows, Subset(rows, list(range(9))), ConcatDataset([rows])):
        assert_whole_batches_match(dataset, is_whole=False, batch_sampler=[batch])


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("index", [1000, 2**70])
def test_an_index_out_of_range_is_an_index_error(rows, wrapper, index):
    dataset = WRAPPERS[wrapper](rows)
    with pytest.raises(Exception) as wanted:
        list(torch.utils.data.DataLoader(dataset, batch_sampler=[[0, 1, 2, 3, index]]))
    with pytest.raises(wanted.type) as got:
        list(mpdata.DataLoader(dataset, batch_sampler=[[0, 1, 2, 3, index]]))
    assert str(got.value) == str(wanted.value)


@pytest.mark.parametrize("workers", WORKERS)
@pytest.mark.parametrize("harm", [os.remove, lambda path: os.truncate(path, 999)])
def test_a_bad_file_is_named_with_its_item(rows, paths, harm, workers):
    harm(paths[1])
    with pytest.raises(mpdata.ReadError, match=r"Item 40: .*1\.npz"):
        drain(iter(mpdata.DataLoader(rows, batch_size=32, **WORKERS[workers])))


def test_a_bad_file_is_replaced_as_it_is_for_single_items(paths):
    dataset = mpdata.ArrayDataset([paths[0], paths[0], paths[1]], on_error="replace")
    paths[1].unlink()
    with pytest.warns(UserWarning, match="Another item is served"):
        assert_whole_batches_match(dataset, is_whole=False, batch_size=4, shuffle=True)


@pytest.mark.parametrize("workers", WORKERS)
def test_a_batch_that_is_kept_is_never_overwritten(paths, workers):
    dataset = mpdata.ArrayDataset([paths[0], paths[1]] * 20)
    with no_single_items():
        batches = mpdata.DataLoader(dataset, batch_size=ROWS, **WORKERS[workers])
        kept = [batch["x"][3, 5:].numpy() for batch in batches]
    truths = [np.load(path)["x"][3, 5:] for path in paths[:2]]
    assert np.array_equal(kept, truths * 20)


def test_a_buffer_is_used_again_only_once_its_last_view_is_gone():
    buffers, size = Buffers(), 1 << 20
    view = torch.from_numpy(buffers.take(size).view(np.float32).reshape(-1, 4))[0]
    address = view.data_ptr()
    other = buffers.take(size)
    assert other.ctypes.data != address
    del view
    assert buffers.take(size - 64).ctypes.data == address


@given(st.integers(0, 2**70), st.integers(0, 99), st.lists(st.integers(0, 2**63 - 1), min_size=1))
def test_many_random_bits_at_once_equal_single_ones(seed, epoch, indices):
    bits = seeds.mix_many("crop", seed, epoch, np.array(indices))
    assert bits.tolist() == [seeds.mix("crop", seed, epoch, index) for index in indices]


def test_many_draws_at_once_equal_single_ones():
    with seeds.draws_undone():
        single = [seeds.draw() for _ in range(600)]
    assert seeds.draw_many(300, 2).ravel().tolist() == single


def write(path, layout, values):
    if layout in ("npy", "fortran"):
        with path.open("wb") as file:
            np.save(file, np.asfortranarray(values) if layout == "fortran" else values)
    elif layout in ("npz", "deflated"):
        with path.open("wb") as file:
            (np.savez if layout == "npz" else np.savez_compressed)(file, x=values)
    else:
        chunks = None if layout == "hdf5" else (3, *values.shape[1:])
        with h5py.File(path, "w") as file:
            gzip = "gzip" if layout == "gzip" else None
            file.create_dataset("x", data=values, chunks=chunks, compression=gzip)


@given(
    layouts=st.lists(
        st.sampled_from(["npy", "fortran", "npz", "deflated", "hdf5", "chunked", "gzip"]),
        min_size=1,
        max_size=3,
    ),
    dtype=st.sampled_from(["?", "u1", "<i2", ">i4", "i8", "<u4", "f2", ">f4", "f8", "c8"]),
    row=st.sampled_from([(), (1,), (5,), (2, 3)]),
    window=st.sampled_from([(None, 1), (1, 1), (4, 1), (4, 3)]),
    archive=st.sampled_from([None, "zip", "tar"]),
    collate=st.sampled_from([default_collate, mpdata.pad_collate]),
)
def test_arrays_of_every_layout_match_what_was_written(
    tmp_path_factory, layouts, dtype, row, window, archive, collate
):
    folder, rng = tmp_path_factory.mktemp("arrays"), np.random.default_rng(0)
    written = [rng.integers(0, 99, (7 + n, *row)).astype(dtype) for n in range(len(layouts))]
    for n, (layout, values) in enumerate(zip(layouts, written, strict=True)):
        write(folder / f"{n}.data", layout, values)
    root = shutil.make_archive(folder, archive, folder) if archive else folder
    size, stride = window
    files = [f"{root}/{n}.data" for n in range(len(layouts))]
    dataset = mpdata.ArrayDataset(files, "x", window=size, stride=stride)
    order = rng.permutation(len(dataset)).tolist()
    batches = assert_whole_batches_match(dataset, batch_size=6, sampler=order, collate_fn=collate)
    truth = [
        values[first : first + size] if size else values[first]
        for values in written
        for first in range(0, len(values) - (size or 1) + 1, stride)
    ]
    assert np.array_equal(np.concatenate([b["x"] for b in batches]), np.array(truth)[order])


def test_text_rows_are_read_item_by_item(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.arange(4), name=np.array(["a", "bb", "c", "d"]))
    batches = assert_whole_batches_match(mpdata.ArrayDataset(tmp_path), False, batch_size=4)
    assert batches[0]["name"] == ["a", "bb", "c", "d"]
