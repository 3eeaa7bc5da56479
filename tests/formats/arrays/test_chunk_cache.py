"""Compressed HDF5 is inflated once, by ArrayDataset and through a handle."""

import gc
import os
import warnings

import h5py
import numpy as np
import pytest

import mpdata
from mpdata.formats.arrays import chunks
from mpdata.process import hdf5_kept
from mpdata.storage.blocks import BlockCache
from tests.helpers import load

VALUES = np.arange(2048 * 16, dtype=np.float32).reshape(2048, 16)
RUN = VALUES[:64].nbytes


@pytest.fixture
def path(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for key in ("x", "group/x"):
            file.create_dataset(key, data=VALUES, chunks=(64, 4), compression="gzip")
    return tmp_path / "a.h5"


@pytest.fixture
def reads(monkeypatch):
    """What h5py has been asked for."""
    found, stock = [], h5py.Dataset.__getitem__
    monkeypatch.setattr(h5py.Dataset, "__getitem__", lambda a, at: found.append(at) or stock(a, at))
    monkeypatch.setattr(chunks, "_waste", chunks._Waste())
    return found


def small_cache(monkeypatch, runs):
    monkeypatch.setattr(chunks, "CHUNKS", BlockCache(spare=runs * RUN))


def one_pass(dataset, **options):
    return np.concatenate([batch["x"] for batch in mpdata.DataLoader(dataset, **options)])


def test_shuffled_epochs_inflate_each_chunk_once(path, reads):
    dataset, order = mpdata.ArrayDataset(path, "x"), np.random.default_rng(0).permutation(2048)
    assert np.array_equal(one_pass(dataset, batch_size=64, sampler=order), VALUES[order])
    assert np.array_equal([dataset[n]["x"] for n in order[:99]], VALUES[order[:99]])
    assert len(reads) == 2048 // 64


def test_changing_an_item_does_not_change_the_cache(path):
    dataset = mpdata.ArrayDataset(path, "x")
    dataset[5]["x"].zero_()
    assert np.array_equal(dataset[5]["x"], VALUES[5])


def test_a_rewritten_file_is_not_served_from_the_cache(path):
    with mpdata.ArrayDataset(path, "x") as old:
        assert old[0]["x"][1] == 1
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=-VALUES, chunks=(64, 4), compression="gzip")
    assert mpdata.ArrayDataset(path, "x")[0]["x"][1] == -1
    with pytest.raises(mpdata.ReadError, match="changed"):
        old[0]


def test_a_new_dataset_reads_a_rewritten_file_of_the_same_size_and_time(path):
    for values in (VALUES, -VALUES):
        with h5py.File(path, "w") as file:
            file.create_dataset("x", data=values, chunks=(64, 4), fletcher32=True)
        os.utime(path, (1e9, 1e9))
        with mpdata.ArrayDataset(path) as dataset:
            assert np.array_equal(dataset[0]["x"], values[0])


def test_a_cache_that_thrashes_stays_bounded_and_points_to_the_sampler_once(
    path, reads, monkeypatch
):
    small_cache(monkeypatch, 4)
    with pytest.warns(UserWarning, match=r"a\.h5 in this order inflates.*BlockSampler") as caught:
        one_pass(mpdata.ArrayDataset(path, "x"), batch_size=64, sampler=range(0, 2048, 31))
    assert len(caught) == 1
    assert len(chunks.CHUNKS._blocks) == 4


def test_reading_in_order_or_by_block_draws_no_warning(path, reads, monkeypatch):
    small_cache(monkeypatch, 4)
    dataset = mpdata.ArrayDataset(path, "x")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert np.array_equal(one_pass(dataset, batch_size=64), VALUES)
        by_block = one_pass(dataset, batch_sampler=mpdata.BlockSampler(dataset, 64))
    assert not chunks._waste.has_warned
    assert np.array_equal(np.sort(by_block, axis=0), VALUES)
    assert len(reads) <= 2 * 2048 // 64


def open_arrays(file):
    return h5py.h5f.get_obj_count(file.id, h5py.h5f.OBJ_DATASET)


@pytest.mark.parametrize(
    "find", [lambda f: f["x"], lambda f: f["group"]["x"], lambda f: f.get("group/x")]
)
def test_an_array_of_a_handle_stays_open_with_its_chunk_cache(path, find):
    dataset = mpdata.LazyFileDataset(path)
    assert np.array_equal([find(dataset.handle())[n] for n in range(5)], VALUES[:5])
    assert open_arrays(dataset.handle()) == 1
    assert isinstance(dataset.handle(), h5py.File) and type(find(dataset.handle())) is h5py.Dataset


def test_few_arrays_stay_open_however_many_are_read(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for n in range(100):
            file[str(n)] = [n]
    file = mpdata.LazyFileDataset(tmp_path / "a.h5").handle()
    assert [file[str(n // 3)][0] for n in range(300)] == [n // 3 for n in range(300)]
    assert open_arrays(file) == hdf5_kept.MOST_KEPT


@pytest.mark.parametrize("closes", [True, False])
def test_kept_arrays_do_not_hold_the_file_open(path, closes):
    dataset = mpdata.LazyFileDataset(path)
    for n in range(4):
        dataset.handle()["group"]["x"][n]
    gc.disable()
    try:
        if closes:
            dataset.close()
        else:
            del dataset
        h5py.File(path, "w").close()  # HDF5 refuses this for a file that is open.
    finally:
        gc.enable()
    assert path.stat().st_size < RUN


class HoldsHandles(mpdata.LazyFileDataset):
    def __init__(self, path):
        super().__init__(path)
        self.file = self.handle()
        self.group = [self.file["group"] for _ in range(3)][-1]
        self[0], self[0], self[0]

    def __len__(self):
        return 4

    def __getitem__(self, n):
        return [float(one["x"][n, 0]) for one in (self.file, self.group, self.handle())]


def test_a_handle_with_kept_arrays_reaches_workers(path, method):
    assert load(HoldsHandles(path), method) == [[16.0 * n] * 3 for n in range(4)]
