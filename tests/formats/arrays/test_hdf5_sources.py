"""Virtual datasets, external storage and external links give their values or an error."""

import os
import sys
import zipfile

import h5py
import numpy as np
import pytest
from h5py import h5d, h5p, h5s, h5t

import mpdata
from mpdata import ArrayDataset, AudioChunkDataset, MpdataError, ReadError, RecordError
from mpdata.formats.arrays.decoder import stored_arrays
from mpdata.storage.local import LOCAL
from mpdata.storage.mounts import Storage
from tests.helpers import QUICK, load

VALUES = np.arange(1, 4001, dtype="<f4").reshape(2000, 2)
posix = pytest.mark.skipif(os.name != "posix", reason="Windows keeps an open file from changing")


def save(path, values=VALUES, key="x", **options):
    with h5py.File(path, "w") as file:
        file.create_dataset(key, data=values, **options)
    return path


def join(path, names, shape=VALUES.shape, is_sliced=False, rows=None):
    """A virtual dataset of the sources, end to end."""
    layout = h5py.VirtualLayout((rows or len(names) * shape[0], *shape[1:]), "<f4")
    for n, name in enumerate(names):
        source = h5py.VirtualSource(str(name), "x", shape)
        layout[n * shape[0] : (n + 1) * shape[0]] = source[: shape[0]] if is_sliced else source
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("x", layout)
    return path


def link(path, name):
    with h5py.File(path, "w") as file:
        file["x"] = h5py.ExternalLink(name, "x")
    return path


def raw(path, values_path):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", VALUES.shape, "<f4", external=str(values_path))
    return path


def build(folder, way):
    """The top file, and the file at the bottom that has the values."""
    if way.endswith("raw"):
        VALUES.tofile(bottom := folder / "bottom.bin")
    else:
        save(bottom := folder / "bottom.h5")
    path = bottom
    for n, step in enumerate(reversed(way.split())):
        above = folder / f"level{n}.h5"
        if step == "raw":
            path = raw(above, path)
        elif step == "link":
            path = link(above, path.name)
        else:
            path = join(above, [path.name], is_sliced=step == "sliced")
    return path, bottom


WAYS = ["virtual", "sliced", "raw", "link", "virtual virtual", "link virtual", "virtual link raw"]
HARMS = {
    "deleted": os.remove,
    "cut": lambda path: os.truncate(path, 3000),
    "shorter": lambda path: os.replace(save(f"{path}.new", VALUES[:5]), path),
    "renamed array": lambda path: os.replace(save(f"{path}.new", VALUES[:5], "y"), path),
}


def rows_of(dataset):
    return np.stack([dataset[n]["x"] for n in range(len(dataset))])


@pytest.mark.parametrize("way", WAYS)
def test_sound_sources_give_their_values_to_every_reader(tmp_path, way):
    top, _ = build(tmp_path, way)
    with ArrayDataset(top) as dataset:
        assert dataset[-1]["x"].tolist() == VALUES[-1].tolist()
    with AudioChunkDataset(top, channels="all") as clips:
        assert np.array_equal(clips[0]["audio"], VALUES.T)
    assert not mpdata.scan(top, progress=False).errors


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("is_open", [False, pytest.param(True, marks=posix)])
def test_a_harmed_source_is_an_error_at_any_depth_and_time(tmp_path, way, harm, is_open):
    top, bottom = build(tmp_path, way)
    options = {"cache": tmp_path / "cache"}
    rows, clips = ArrayDataset(top, **options), AudioChunkDataset(top, 100)
    if is_open:
        rows[0], clips[0]
    HARMS[harm](bottom)
    is_valid = (way, harm) == ("link", "shorter")  # It is now a sound file of five rows.
    for read in (lambda: rows[1999], lambda: rows[1999], lambda: clips[0]):
        with pytest.raises(ReadError, match="shape of x changed|bottom" if is_valid else "bottom"):
            read()
    rows.close(), clips.close()
    assert mpdata.scan(rows, progress=False).errors
    if not is_valid:
        with pytest.raises(RecordError, match="bottom"):
            ArrayDataset(top)
        with pytest.raises(MpdataError, match="bottom"):
            ArrayDataset(top, **options)[1999]
        assert "bottom" in str(mpdata.scan(top, progress=False).errors)


def test_features_with_a_missing_source_are_refused(tmp_path):
    np.save(tmp_path / "a.npy", np.ones(8000, "f4"))
    (tmp_path / "mels").mkdir()
    join(tmp_path / "mels" / "a.h5", [save(tmp_path / "bottom.h5")])
    options = {"features": tmp_path / "mels", "hop_length": 4}
    dataset = AudioChunkDataset(tmp_path / "a.npy", 40, **options)
    os.remove(tmp_path / "bottom.h5")
    with pytest.raises(ReadError, match=r"bottom\.h5, which is missing"):
        dataset[0]
    with pytest.raises(RecordError, match=r"bottom\.h5, which is missing"):
        AudioChunkDataset(tmp_path / "a.npy", 40, **options)


def test_workers_read_the_sound_sources_and_name_the_lost_one(tmp_path, method):
    parts = [save(tmp_path / f"{n}.h5", VALUES[2 * n : 2 * n + 2]) for n in range(3)]
    dataset = ArrayDataset(join(tmp_path / "top.h5", parts, (2, 2)))
    assert np.array_equal([item["x"].numpy() for item in load(dataset, method)], VALUES[:6])
    dataset.close()
    os.remove(parts[2])
    assert dataset[0]["x"].tolist() == [1, 2]
    with pytest.raises(ReadError, match=r"2\.h5, which is missing"):
        load(dataset, method)


def test_sources_are_found_where_hdf5_looks(tmp_path, monkeypatch):
    (tmp_path / "far").mkdir()
    save(tmp_path / "100%.h5", VALUES[:2])
    save(tmp_path / "far" / "b.h5", VALUES[2:4])
    top = join(tmp_path / "top.h5", [tmp_path / "moved" / "100%%.h5", "b.h5"], (2, 2))
    with pytest.raises(RecordError, match=r"b\.h5, which is missing"):
        ArrayDataset(top)
    monkeypatch.chdir(tmp_path / "far")
    assert np.array_equal(rows_of(ArrayDataset(top)), VALUES[:4])


def test_a_virtual_dataset_that_leads_to_itself_is_refused(tmp_path):
    join(tmp_path / "b.h5", ["a.h5"])
    with pytest.raises(RecordError, match="leads back to itself"):
        ArrayDataset(join(tmp_path / "a.h5", ["b.h5"]))


def test_a_part_with_no_source_draws_a_warning(tmp_path):
    top = join(tmp_path / "top.h5", [save(tmp_path / "a.h5")], rows=2001)
    with pytest.warns(UserWarning, match="no source for 2 of its 4,002 values"):
        ArrayDataset(top)


def endless(path, names, is_numbered):
    """The sources take turns to give a row, for as long as they last."""
    settings, shape, most = h5p.create(h5p.DATASET_CREATE), (0, 2), (h5s.UNLIMITED, 2)
    for n, name in enumerate(names):
        filled, taken = h5s.create_simple(shape, most), h5s.create_simple(shape, most)
        filled.select_hyperslab((n, 0), (h5s.UNLIMITED, 1), (len(names), 1), (1, 2))
        taken.select_hyperslab((0, 0), (1, 1), (1, 1), most)
        taken = h5s.create_simple((1, 2)) if is_numbered else taken
        settings.set_virtual(filled, name.encode(), b"x", taken)
    with h5py.File(path, "w") as file:
        h5d.create(file.id, b"x", h5t.IEEE_F32LE, h5s.create_simple(shape, most), settings)
    return path


def test_an_endless_mapping_must_reach_as_far_as_the_others(tmp_path):
    save(tmp_path / "even.h5", VALUES[0:7:2]), save(tmp_path / "odd.h5", VALUES[1:7:2])
    top = endless(tmp_path / "top.h5", ["even.h5", "odd.h5"], is_numbered=False)
    with ArrayDataset(top) as dataset:
        assert np.array_equal(rows_of(dataset), VALUES[:7])
    save(tmp_path / "odd.h5", VALUES[1:4:2])
    with pytest.raises(RecordError, match=r"odd\.h5, which has shape \(2, 2\)"):
        ArrayDataset(top)


@pytest.mark.parametrize("lost", [0, 2])
def test_a_gap_in_numbered_sources_is_refused(tmp_path, lost):
    parts = [save(tmp_path / f"part{n}.h5", VALUES[n : n + 1]) for n in range(4)]
    top = endless(tmp_path / "top.h5", ["part%b.h5"], is_numbered=True)
    with ArrayDataset(top) as dataset:
        assert np.array_equal(rows_of(dataset), VALUES[:4])
    os.remove(parts[lost])
    with pytest.raises(RecordError, match=rf"part{lost}\.h5, which is missing"):
        ArrayDataset(top)


@pytest.mark.skipif(sys.platform != "linux", reason="this counts descriptors in /proc")
def test_more_sources_than_descriptors_give_values_or_an_error(tmp_path):
    import resource

    def limit(worker):
        room = max(map(int, os.listdir("/proc/self/fd"))) + 1
        taken = [os.open(os.devnull, os.O_RDONLY) for _ in range(room)]  # These fill any gaps.
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(taken) + 30,) * 2)

    parts = [save(tmp_path / f"{n}.h5", VALUES[n : n + 1]) for n in range(60)]
    top, options = join(tmp_path / "top.h5", parts, (1, 2)), {"worker_init_fn": limit}
    items = load(ArrayDataset(top, output="numpy"), QUICK, 1, **options)
    assert np.array_equal([item["x"] for item in items], VALUES[:60])
    with pytest.raises(ReadError, match="Too many open files"):  # One read needs them all.
        load(AudioChunkDataset(top), QUICK, 1, **options)


@posix
def test_a_source_that_a_writer_has_locked_is_an_error(tmp_path):
    import fcntl

    top, bottom = build(tmp_path, "virtual")
    dataset = ArrayDataset(top)
    with open(bottom) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        with pytest.raises(ReadError, match=r"bottom\.h5.*lock"):
            dataset[0]
    assert dataset[0]["x"].tolist() == [1, 2]


@pytest.mark.parametrize("way", ["virtual", "link", "raw"])
def test_a_file_in_an_archive_cannot_take_values_from_another(tmp_path, way):
    top, bottom = build(tmp_path, way)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(top, top.name), archive.write(bottom, bottom.name)
    storage, path = Storage(), str(tmp_path / "a.zip" / top.name)
    storage.mount(str(tmp_path / "a.zip"))
    with pytest.raises(ReadError, match="bottom"):
        stored_arrays(storage.of(path), path)


def test_a_broken_link_on_the_way_to_a_key_is_named(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["far"] = h5py.ExternalLink("lost.h5", "/")
        file["near"] = h5py.SoftLink("/far/x")
        file["loop"] = h5py.SoftLink("/loop")
    for key, target in {"far/x": "lost.h5", "near": "lost.h5", "loop": "/loop"}.items():
        with pytest.raises(ReadError, match=f"{key} is a link to .*{target}"):
            stored_arrays(LOCAL, str(tmp_path / "a.h5"), [key])
