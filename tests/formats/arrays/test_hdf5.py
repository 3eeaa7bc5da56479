import h5py
import numpy as np
import pytest

from mpdata import ArrayDataset, AudioChunkDataset, RecordError, to_plain
from mpdata.formats.arrays.decoder import stored_arrays
from mpdata.formats.arrays.reader import ArrayReader
from mpdata.storage.local import LOCAL
from tests.helpers import script


@pytest.mark.parametrize("user_block", [0, 512])
@pytest.mark.parametrize("is_external", [False, True])
def test_rows_are_right_wherever_hdf5_keeps_them(tmp_path, user_block, is_external):
    path, values = str(tmp_path / "a.h5"), np.arange(12).reshape(4, 3)
    external = str(tmp_path / "a.raw") if is_external else None
    with h5py.File(path, "w", userblock_size=user_block) as file:
        file.create_dataset("x", data=values, external=external)
    [array], reader = stored_arrays(LOCAL, path), ArrayReader(LOCAL, path)
    assert [reader.row(array, n).tolist() for n in range(4)] == values.tolist()
    reader.close()


def save(path, values, attributes=(), **options):
    with h5py.File(path, "w", **options) as file:
        file["x"] = values
        file["x"].attrs.update(attributes)
    return path


@pytest.mark.parametrize("name", ["a.mat", "a.nc", "a.bin", "a"])
@pytest.mark.parametrize(("size", "start"), [(0, b""), (512, b"MATLAB 7.3 MAT"), (4096, b"<xml>")])
def test_hdf5_is_recognised_under_any_name_and_user_block(tmp_path, name, size, start):
    with open(save(tmp_path / name, [4, 5], userblock_size=size), "r+b") as file:
        file.write(start)
    assert [int(item["x"]) for item in ArrayDataset(tmp_path / name)] == [4, 5]


def test_a_folders_netcdf_and_matlab_files_are_read_if_it_has_no_others(tmp_path):
    save(tmp_path / "a.nc", [1]), save(tmp_path / "b.mat", [2])
    assert [int(item["x"]) for item in ArrayDataset(tmp_path)] == [1, 2]
    save(tmp_path / "c.h5", [3])
    assert [int(item["x"]) for item in ArrayDataset(tmp_path)] == [3]


@pytest.mark.parametrize(
    ("name", "start", "words"),
    [
        ("a.mat", b"MATLAB 5.0 MAT-file", "before version 7.3"),
        ("a.mat", bytes(4), "before version 7.3"),
        ("a.nc", b"CDF\1", "netCDF-3"),
        ("a.h5", b"CDF\2", "netCDF-3"),
        ("a.hdf", b"\x0e\x03\x13\x01", "HDF4"),
        ("a.npy", b"\x80\4\x95", "pickle"),
        ("a.dat", b"1,2,3", "not an HDF5, npz or npy file"),
    ],
)
def test_other_formats_are_named_for_what_they_are(tmp_path, name, start, words):
    (tmp_path / name).write_bytes(start + bytes(200))
    with pytest.raises(RecordError, match=words):
        ArrayDataset(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("scale_factor", 0.5), ("add_offset", [273.0]), ("ScaleFactor", 2), ("Slope", 2)],
        *[("_FillValue", -1), ("missing_value", [-1, -2]), ("valid_range", [0, 9])],
        *[("_Unsigned", "true"), ("MATLAB_class", np.bytes_("char"))],
    ],
)
def test_an_attribute_that_changes_the_meaning_is_named(tmp_path, name, value):
    path = save(tmp_path / "a.h5", np.array([-1, 7], "i2"), {name: value})
    with pytest.warns(UserWarning, match=rf"a\.h5\['x'\] has {name}=.*as stored"):
        assert [int(item["x"]) for item in ArrayDataset(path)] == [-1, 7]
    with pytest.warns(UserWarning, match=rf"a\.h5\['x'\] has {name}="):
        AudioChunkDataset(path)


@pytest.mark.filterwarnings("error")
def test_attributes_that_change_nothing_draw_no_warning(tmp_path):
    harmless = {"scale_factor": 1.0, "add_offset": 0, "_FillValue": np.nan, "_Unsigned": "false"}
    ArrayDataset(save(tmp_path / "a.h5", [1, 2], {**harmless, "units": "m"}))


def test_matlab_arrays_are_read_and_its_stand_ins_are_not(tmp_path):
    variables = {
        "flag": (np.array([1, 0], "u1"), "logical", {}),
        "z": (np.array([(1, 2), (3, 4)], [("real", "f8"), ("imag", "f8")]), "double", {}),
        "none": (np.array([0, 3], "u8"), "double", {"MATLAB_empty": 1}),
        "#refs#/a": (np.ones(5), "double", {}),
    }
    with h5py.File(path := tmp_path / "a.mat", "w", userblock_size=512) as file:
        for key, (values, kind, more) in variables.items():
            file[key] = values
            file[key].attrs.update({"MATLAB_class": np.bytes_(kind), **more})
    with ArrayDataset(path, output="numpy") as dataset:
        assert dataset[1] == {"flag": 0, "z": {"real": 3, "imag": 4}}
    with h5py.File(path, "a") as file:
        file["text"] = np.array([[0xDD000000, 2, 1, 1, 1, 1]], "u4")
        file["text"].attrs.update(MATLAB_class=np.bytes_("string"), MATLAB_object_decode=3)
        file.create_group("s").attrs["MATLAB_sparse"] = 3
    for keys, words in {"none": "empty MATLAB", "text": "MATLAB string", None: "sparse"}.items():
        with pytest.raises(RecordError, match=words):
            ArrayDataset(path, keys)


def test_a_netcdf_dimension_without_values_is_not_served_as_zeros(tmp_path):
    with h5py.File(path := save(tmp_path / "a.nc", [1, 2]), "a") as file:
        label = "This is a netCDF dimension but not a netCDF variable.         2"
        file.create_dataset("time", (2,), ">f4").make_scale(label)
    assert list(ArrayDataset(path)[0]) == ["x"]
    with pytest.raises(RecordError, match="time is a netCDF dimension"):
        ArrayDataset(path, "time")


def test_parts_that_were_never_written_draw_a_warning_unless_a_fill_was_chosen(tmp_path, recwarn):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_dataset("begun", (9,), "i4", chunks=(2,))[:4] = 1
        file.create_dataset("blank", (9,), "i4")
        file.create_dataset("sparse", (9,), "i4", chunks=(2,), fillvalue=0)[:4] = 1
        file.create_dataset("whole", data=np.ones(9), chunks=(2,), compression="gzip")
    ArrayDataset(path, ["sparse", "whole"])
    assert not recwarn
    with pytest.warns(UserWarning, match=r"3 of 5 chunks .*\n.*blank.* never been written"):
        ArrayDataset(path)


def test_compound_fields_are_found_by_name_wherever_they_lie(tmp_path):
    inner = np.dtype({"names": ["u", "v"], "formats": ["i1", ">i2"], "offsets": [4, 0]})
    mixed = np.dtype({"names": ["n", "p"], "formats": ["i4", (inner, 2)], "offsets": [20, 2]})
    save(tmp_path / "a.h5", np.array([(1, [(2, 3), (4, 5)])], mixed))
    plain = [("p", [("v", "i2"), ("u", "i1")], 2), ("n", "i4")]
    save(tmp_path / "b.h5", np.array([([(3, 2), (5, 4)], 1)], plain))
    items = to_plain(list(ArrayDataset(tmp_path)))
    assert items == [{"x": {"n": 1, "p": {"u": [2, 4], "v": [3, 5]}}}] * 2


def test_array_types_and_enums_give_their_numbers(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("vector", (2,), "(3,)f4")[...] = np.arange(6).reshape(2, 3)
        file["colour"] = np.array([7, 2], h5py.enum_dtype({"red": 2, "blue": 7}, "i1"))
    assert to_plain(ArrayDataset(tmp_path / "a.h5")[1]) == {"colour": 2, "vector": [3, 4, 5]}


def test_a_filter_that_nothing_provides_is_named(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        data = file.create_dataset("x", (4,), "u1", compression=400, allow_unknown_filter=True)
        data.id.write_direct_chunk((0,), b"abcd")
    with pytest.raises(RecordError, match=r"x needs HDF5 filter 400.*hdf5plugin"):
        ArrayDataset(tmp_path / "a.h5")


PLUGIN_PROGRAM = """
    import multiprocessing, sys, warnings

    def by_reader(path):
        from mpdata.formats.arrays.decoder import stored_arrays
        from mpdata.formats.arrays.reader import ArrayReader
        from mpdata.storage.local import LOCAL

        return ArrayReader(LOCAL, path).row(stored_arrays(LOCAL, path, ["x"])[0], 1)[0]

    def by_handle(path):
        from mpdata.process.kinds import open_by_suffix  # This is `handle`, without torch.

        return open_by_suffix(path)["plain" if "mixed" in path else "x"][1, 0]

    def show(is_installed, reads):
        if not is_installed:
            sys.modules["hdf5plugin"] = None
        warnings.showwarning = lambda message, *rest: print("warning:", message)
        for read, path in reads:
            try:
                print(read(path))
            except OSError as error:
                print("error:", error)

    if __name__ == "__main__":
        lacking = [(by_reader, "virtual.h5"), (by_handle, "blosc.h5"), (by_handle, "mixed.h5")]
        for case in [
            (True, [(by_reader, "virtual.h5"), (by_reader, "mixed.h5")]),
            (True, [(by_handle, "blosc.h5")]),
            (False, lacking),
        ]:
            child = multiprocessing.get_context("spawn").Process(target=show, args=case)
            child.start()
            child.join()
"""


def test_new_processes_use_hdf5plugin_unasked_or_name_it(tmp_path):
    plugin, values = pytest.importorskip("hdf5plugin"), np.repeat([[4], [5]], 1000, axis=1)
    with h5py.File(tmp_path / "blosc.h5", "w") as file:
        file.create_dataset("x", data=values, **plugin.Blosc())
    with h5py.File(tmp_path / "mixed.h5", "w") as file:
        file.create_dataset("x", data=values, **plugin.Zstd())
        file["plain"] = values
    layout = h5py.VirtualLayout(values.shape, values.dtype)
    layout[:] = h5py.VirtualSource("blosc.h5", "x", values.shape)
    with h5py.File(tmp_path / "virtual.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    lines = script(tmp_path, PLUGIN_PROGRAM).stdout.splitlines()
    assert [line.partition(":")[0] for line in lines] == [*"555", "error", "error", "warning", "5"]
    assert all("pip install hdf5plugin" in line for line in lines[3:6])
