import zipfile
from contextlib import closing

import h5py
import numpy as np
import pytest

from mpdata import ReadError
from mpdata.formats.arrays.decoder import stored_arrays
from mpdata.formats.arrays.reader import ArrayReader
from mpdata.storage.local import LOCAL, LocalStore
from mpdata.storage.store import Store


class Counting:
    """A file that counts the bytes taken from it."""

    def __init__(self, file):
        self.file, self.count = file, 0

    def read(self, size):
        data = self.file.read(size)
        self.count += len(data)
        return data

    def readinto(self, target):
        self.count += len(target)
        return self.file.readinto(target)

    def __getattr__(self, name):
        return getattr(self.file, name)


def contiguous(path, array, **options):
    with h5py.File(f"{path}.h5", "w", userblock_size=512) as file:
        file.create_dataset("group/x", data=array, **options)


def gzipped(path, array):
    contiguous(path, array, compression="gzip")


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed, contiguous, gzipped])
@pytest.mark.parametrize("dtype", ["u1", ">i2", "<f2", ">f8"])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(
    ("shape", "axis"), [((9000,), 0), ((3, 9000), 1), ((9000, 3), 0), ((1, 5, 70), 2)]
)
def test_spans_equal_slices_in_every_layout(tmp_path, save, dtype, order, shape, axis):
    rng = np.random.default_rng(0)
    array = np.asarray(rng.integers(0, 250, shape), dtype, order=order)
    save(tmp_path / "a", array)
    path = str(next(tmp_path.iterdir()))
    signal = stored_arrays(LOCAL, path)[0].as_signal(axis)
    truth = np.moveaxis(array, axis, -1).reshape(-1, shape[axis])
    spans = [(0, shape[axis]), (7, 7), *np.sort(rng.integers(0, shape[axis], (4, 2))).tolist()]
    with closing(ArrayReader(LOCAL, path)) as reader:
        for start, stop in spans:
            values = reader.read(signal, start, stop)
            assert np.array_equal(values, truth[:, start:stop])
            assert values.dtype == array.dtype.newbyteorder("=")
            assert values.flags.writeable


@pytest.mark.parametrize(("save", "limit"), [(np.savez, 1000), (np.savez_compressed, 170_000)])
def test_a_span_costs_a_small_part_of_a_long_array(tmp_path, save, limit):
    rng = np.random.default_rng(0)
    arrays = [rng.integers(0, 200, 2_000_000, np.uint8), np.zeros(2_000_000, np.uint8)]
    arrays[1][::997] = 1
    path = str(tmp_path / "a.npz")
    save(path, *arrays)
    signals = [array.as_signal(0) for array in stored_arrays(LOCAL, path)]
    store = type("Streams", (LocalStore,), {"read_ranges": Store.read_ranges})()
    with closing(ArrayReader(store, path)) as reader:
        reader.read(signals[0], 1_999_000, 2_000_000)
        reader._file = counter = Counting(reader._file)
        for start in [*rng.integers(0, 1_999_000, 30).tolist(), 131_072 - 500]:
            for signal, array in zip(signals, arrays, strict=True):
                counter.count = 0
                assert np.array_equal(
                    reader.read(signal, start, start + 1000)[0], array[start : start + 1000]
                )
                assert counter.count <= limit


def test_pickled_objects_are_refused(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}, []], object))
    with pytest.raises(ReadError, match="pickled"):
        stored_arrays(LOCAL, str(tmp_path / "a.npy"))


def test_a_file_cut_before_or_after_its_header_was_read_is_refused(tmp_path):
    path = tmp_path / "a.npy"
    np.save(path, np.arange(100))
    signal = stored_arrays(LOCAL, str(path))[0].as_signal(0)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ReadError, match="ends before"):
        stored_arrays(LOCAL, str(path))
    with (
        closing(ArrayReader(LOCAL, str(path))) as reader,
        pytest.raises(ReadError, match="ends before"),
    ):
        reader.read(signal, 90, 100)


def test_compression_that_numpy_does_not_write_is_refused(tmp_path):
    path = str(tmp_path / "a.npz")
    with zipfile.ZipFile(path, "w", zipfile.ZIP_BZIP2) as archive, archive.open("x.npy", "w") as f:
        np.save(f, np.arange(5))
    with pytest.raises(ReadError, match="compression"):
        stored_arrays(LOCAL, path)
