"""A handle that is opened again keeps its state, or is refused by name."""

import contextlib
import io
import json
import pickle
import sqlite3
import tarfile

import h5py
import numpy as np
import pytest
import soundfile
from numpy.lib.stride_tricks import sliding_window_view

import mpdata
from tests.files import ROWS, open_plain
from tests.helpers import PICKLING, load
from tests.process.test_safe import Items


def stored(handle):
    return pickle.dumps(mpdata.worker_safe(Items(handle, None)))


def twin(handle):
    return pickle.loads(stored(handle)).value


def in_worker(handle, function):
    return load(mpdata.worker_safe(Items(handle, function, 1)), PICKLING, workers=1)[0]


@pytest.mark.parametrize("suffix", ["h5", "npz", "npy", "zip", "tar", "tar.gz", "wav", "bin"])
def test_attributes_that_were_set_on_a_handle_stay(files, suffix):
    handle = open_plain(suffix, files[suffix])
    handle.scale, handle._names = lambda x: 2 * x, {"a": [1]}
    copy = twin(twin(handle))
    assert (copy.scale(2), copy._names) == (4, {"a": [1]})


@pytest.mark.parametrize("newline", [None, "", "\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "shift_jis"])
def test_a_text_file_that_is_being_iterated_goes_on_at_its_next_line(newline, encoding, tmp_path):
    path = tmp_path / "text"
    path.write_bytes("".join(f"{n}あ\r\n" for n in range(3000)).encode(encoding))
    with open(path, encoding=encoding, newline=newline) as file:
        lines = file.readlines()
    for taken in (1, 1162, 2999, 3000):
        with open(path, encoding=encoding, newline=newline) as file:
            assert [next(file) for _ in range(taken)] == lines[:taken]
            assert list(twin(file)) == list(file) == lines[taken:]


def test_views_of_a_map_keep_their_type_and_values_and_are_not_copied(files):
    mapped = np.load(files["npy"], mmap_mode="r")
    pairs = np.dtype([("a", "<i2"), ("b", ">i2")])
    for view in [
        sliding_window_view(mapped[0], 100)[::-3],
        np.broadcast_to(mapped[1], (50, 6000)),
        np.frombuffer(memoryview(mapped), "u1"),
        mapped.view(pairs)["b"],
        mapped.view(pairs).view(np.recarray),
        np.ma.masked_array(mapped),
    ]:
        copy = twin(view)
        assert (type(copy), copy.dtype, copy.strides) == (type(view), view.dtype, view.strides)
        assert np.array_equal(copy, view) and len(stored(view)) < 2000


def test_a_masked_map_keeps_its_mask_and_fill_value(files):
    mapped = np.load(files["npy"], mmap_mode="r")
    copy = twin(np.ma.masked_array(mapped, ROWS < 0, fill_value=7, hard_mask=True)[2:])
    assert np.array_equal(copy.filled(), np.where(ROWS < 0, 7, ROWS)[2:])
    assert copy.hardmask and isinstance(copy.data, np.memmap)


def test_an_npz_keeps_its_options(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.array([{"a": 1}]))
    copy = twin(np.load(tmp_path / "a.npz", allow_pickle=True, encoding="latin1"))
    assert (copy["x"][0], copy.pickle_kwargs["encoding"]) == ({"a": 1}, "latin1")
    assert twin(np.load(tmp_path / "a.npz", max_header_size=5)).max_header_size == 5


@pytest.mark.parametrize(("kind", "mode"), [("", "r"), ("gz", "r"), ("", "r|"), ("gz", "r|gz")])
def test_joined_tar_files_go_on_at_their_next_member(kind, mode, tmp_path):
    with open(tmp_path / "a.tar", "wb") as file:
        for names in ("ab", "cd"):
            with tarfile.open(fileobj=file, mode=f"w:{kind}") as tar:
                for name in names:
                    member = tarfile.TarInfo(name)
                    member.size = 1
                    tar.addfile(member, io.BytesIO(name.encode()))
    with tarfile.open(tmp_path / "a.tar", mode, ignore_zeros=True) as tar:
        assert tar.next().name == "a"
        copy = twin(tar)
        assert [copy.extractfile(member).read() for member in iter(copy.next, None)] == [
            name.encode() for name in "bcd"
        ]


def test_a_sound_that_cannot_seek_is_refused(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(999), 8000, "GSM610")
    with pytest.raises(mpdata.TransferError, match=r"dataset\.value.*cannot seek"):
        twin(soundfile.SoundFile(tmp_path / "a.wav"))


def test_hdf5_datasets_keep_their_wrappers_cache_and_source_folder(tmp_path):
    (tmp_path / "parts").mkdir()
    with h5py.File(tmp_path / "parts" / "part.h5", "w") as file:
        file["x"] = [1, 2]
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["text"], file["pairs"] = ["é"], np.array([(1, 2)], "i4,i4")
        file.create_dataset("chunked", data=[1, 2], chunks=(1,))
        layout = h5py.VirtualLayout((2,), "i8")
        layout[:] = h5py.VirtualSource("part.h5", "x", (2,))
        file.create_virtual_dataset("virtual", layout)
    file, access = h5py.File(tmp_path / "a.h5"), h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
    access.set_chunk_cache(11, 12345, 0.5)
    access.set_virtual_prefix(bytes(tmp_path / "parts"))
    held = [h5py.Dataset(h5py.h5d.open(file.id, name, access)) for name in (b"chunked", b"virtual")]
    held += [file["text"].asstr(), file["pairs"].fields("f1"), held[0].astype("f4")]

    def state(held, i):
        return held[0].id.get_access_plist().get_chunk_cache(), [repr(one[0]) for one in held]

    values = [np.int_(1), np.int64(1), "é", np.int32(2), np.float32(1)]
    assert in_worker(held, state) == ((11, 12345, 0.5), list(map(repr, values)))


@pytest.fixture
def connect(tmp_path, monkeypatch):
    with contextlib.ExitStack() as stack:

        def connect(name="a", **options):
            database = sqlite3.connect(tmp_path / f"{name}.db", **options)
            return stack.enter_context(contextlib.closing(database))

        connect().executescript("CREATE TABLE t (x json); INSERT INTO t VALUES ('[1]'), ('[2]')")
        monkeypatch.setitem(sqlite3.converters, "JSON", json.loads)
        yield connect


def test_sqlite_keeps_its_converters_and_adapters(connect, monkeypatch):
    monkeypatch.setitem(sqlite3.adapters, (np.int16, sqlite3.PrepareProtocol), int)

    def rows(databases, i):
        query = """SELECT x, '[3]' AS "y [json]" FROM t WHERE rowid = ?"""
        return [database.execute(query, (np.int16(2),)).fetchone() for database in databases]

    assert in_worker([connect(detect_types=flags) for flags in range(4)], rows) == [
        ("[2]", "[3]"),
        ([2], "[3]"),
        ("[2]", [3]),
        ([2], [3]),
    ]


def test_sqlite_keeps_its_pragmas_and_the_order_of_attached_files(connect, tmp_path):
    database = connect(isolation_level=None, timeout=7)
    database.text_factory = bytes
    for name in "zbycxd":
        connect(name).executescript(f"CREATE TABLE u (x); INSERT INTO u VALUES ('{name}')")
        database.execute(f"ATTACH ? AS {name}", (str(tmp_path / f"{name}.db"),))
    database.executescript("PRAGMA case_sensitive_like = 1; PRAGMA reverse_unordered_selects = 1")
    copy = twin(twin(database))
    query = "SELECT t.x, u.x, 'a' LIKE 'A', timeout FROM t, u, pragma_busy_timeout"
    assert copy.execute(query).fetchall() == [(b"[2]", b"z", 0, 7000), (b"[1]", b"z", 0, 7000)]
    assert copy.isolation_level is None


def test_a_missing_sqlite_function_or_collation_is_named_when_it_is_needed(connect):
    database = connect()
    database.create_function("Twice", 1, lambda x: 2 * x)
    database.create_collation("backwards", lambda a, b: (a < b) - (a > b))
    copy = twin(twin(database))
    assert copy.execute("SELECT count(*) FROM t").fetchall() == [(2,)]
    with pytest.raises(mpdata.TransferError, match="'twice'"):
        copy.cursor().execute("SELECT twice(2)")
    with pytest.raises(mpdata.TransferError, match="'backwards'"):
        copy.execute("SELECT x FROM t ORDER BY x COLLATE backwards")
    copy.create_function("twice", 1, lambda x: 2 * x)
    assert copy.execute("SELECT twice(2)").fetchone() == (4,)


@pytest.mark.parametrize(("name", "count"), [("lower", 1), ("like", 2), ("nocase", None)])
def test_a_replacement_for_something_of_sqlites_own_is_refused(connect, name, count):
    database = connect()
    if count:
        database.create_function(name, count, lambda *args: 1)
    else:
        database.create_collation(name, lambda a, b: int(a.lower() != b.lower()))
    with pytest.raises(mpdata.TransferError, match=rf"dataset\.value.*its own {name}"):
        twin(database)


def test_the_rows_that_a_cursor_has_yet_to_give_are_never_taken_for_none(connect):
    cursor = connect().execute("SELECT x FROM t")
    cursor.arraysize = 2
    copy = twin(twin(cursor))
    assert copy.description == cursor.description
    for fetch in (copy.fetchone, copy.fetchmany, copy.fetchall, lambda: list(copy)):
        with pytest.raises(mpdata.TransferError, match=r"rows of a SQLite cursor \(x\)"):
            fetch()
    assert copy.execute("SELECT x FROM t").fetchmany() == list(cursor) == [("[1]",), ("[2]",)]
