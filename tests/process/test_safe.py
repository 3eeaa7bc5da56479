"""Handles that the user opened."""

import copy
import functools
import inspect
import os
import pickle
import sqlite3
import sys
import threading
import types
import zipfile

import h5py
import lmdb
import numpy as np
import pytest
import soundfile

import mpdata
from mpdata.process.fork import held
from tests.files import ROWS, SIZE, SUFFIXES, open_plain, read
from tests.helpers import PICKLING, load, needs_fork

EXPECTED = [row.tobytes() for row in ROWS]


class Items:
    """Item ``i`` is ``function(value, i)``."""

    def __init__(self, value, function, length=len(ROWS)):  # noqa: B008
        self.value, self.function, self.length = value, function, length

    def __len__(self):
        return self.length

    def __getitem__(self, i):
        return self.function(self.value, i)


def next_row(file, i):
    return file.read(SIZE)


def next_frames(sound, i):
    return sound.read(ROWS.shape[1], dtype="int16").tobytes()


@needs_fork
@pytest.mark.parametrize(("suffix", "step"), [("bin", next_row), ("wav", next_frames)])
def test_forked_workers_share_a_position_until_the_dataset_is_made_safe(files, suffix, step):
    plain = Items(open_plain(suffix, files[suffix]), step, 2)
    assert load(plain, "fork") != [EXPECTED[0]] * 2
    safe = mpdata.worker_safe(Items(open_plain(suffix, files[suffix]), step, 2))
    assert safe[0] == EXPECTED[0]
    assert load(safe, "fork") == [EXPECTED[1]] * 2
    assert safe[0] == EXPECTED[1]


class Slotted:
    __slots__ = ("__private",)

    def __init__(self, value):
        self.__private = value

    def get(self):
        return self.__private


def test_handles_are_found_however_they_are_nested(files, start_method):
    def new():
        return open_plain("bin", files["bin"])

    def closure(file):
        return lambda: file

    getters = [
        functools.partial(lambda x: x[0]["k"][0], ({"k": [new()]},)),
        functools.partial(getattr, types.SimpleNamespace(file=new()), "file"),
        closure(new()),
        Slotted(new()).get,
        lambda file=new(): file,  # noqa: B008
        functools.partial(lambda x: x[-1][1], [("a", 1)] * 1000 + [("b", new())]),
    ]
    dataset = Items(getters, lambda getters, i: [get().read(SIZE) for get in getters], 2)
    assert load(mpdata.worker_safe(dataset), start_method) == [[EXPECTED[0]] * 6] * 2


def test_parts_of_handles_travel(files, start_method):
    mapped = np.load(files["npy"], mmap_mode="r")
    database = sqlite3.connect(files["sqlite"])
    database.row_factory = sqlite3.Row
    owner = mpdata.LazyFileDataset(files["h5"])
    parts = [
        h5py.File(files["h5"])["group/x"],
        h5py.File(files["h5"])["group"],
        owner.handle()["group/x"],
        mapped[::-1],
        np.asarray(mapped).T,
        database.cursor(),
        zipfile.ZipFile(open_plain("bin", files["zip"])),
        soundfile.SoundFile(open_plain("bin", files["wav"])),
    ]

    def rows(parts, i):
        arrays = parts[0][i], parts[1]["x"][i], parts[2][i], parts[3][-1 - i], parts[4][:, i]
        row = parts[5].execute("SELECT x FROM t WHERE i = ?", (i,)).fetchone()["x"]
        others = row, read("zip", parts[6], i), read("wav", parts[7], i)
        return {*(array.tobytes() for array in arrays), *others}

    dataset = mpdata.worker_safe(Items(parts, rows))
    assert load(dataset, start_method) == [{row} for row in EXPECTED]
    assert len(pickle.dumps(dataset)) < ROWS.nbytes / 20


@pytest.mark.parametrize("newline", [None, "", "\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_a_text_file_keeps_its_encoding_newline_and_position(newline, encoding, tmp_path):
    (tmp_path / "text").write_bytes("ä\r\nö\r\nü\n€\r".encode(encoding))
    with open(tmp_path / "text", encoding=encoding, newline=newline) as file:
        file.readline()
        twin = pickle.loads(pickle.dumps(mpdata.worker_safe(Items(file, None))))
        assert twin.value.readlines() == file.readlines()


def writers(folder):
    database = sqlite3.connect(folder / "w.sqlite")
    database.execute("CREATE TABLE t (x)")
    database.execute("INSERT INTO t VALUES (1)")
    return [
        h5py.File(folder / "w.h5", "w").create_dataset("x", data=[1]),
        open(folder / "w.bin", "wb"),
        open(folder / "w.txt", "w+"),
        zipfile.ZipFile(folder / "w.zip", "w"),
        soundfile.SoundFile(folder / "w.wav", "w", 8000, 1),
        lmdb.open(str(folder / "w.lmdb")),
        database,
    ]


def test_a_writable_handle_is_named_when_it_would_be_pickled(tmp_path):
    for writer in writers(tmp_path):
        dataset = mpdata.worker_safe(Items({"out": writer}, None))
        with pytest.raises(mpdata.TransferError, match=r"dataset\.value\['out'\].*for writing"):
            load(dataset, "spawn")


@needs_fork
def test_writable_handles_are_left_alone_under_fork(tmp_path):
    def write(handles, i):
        os.write(handles[1].fileno(), b"child ")
        return int(handles[0][0])

    handles = writers(tmp_path)
    handles[2].write("buffered")
    assert load(mpdata.worker_safe(Items(handles, write, 2)), "fork") == [1, 1]
    handles[1].close()
    handles[2].close()
    handles[6].commit()
    assert (tmp_path / "w.bin").read_bytes() == b"child child "
    assert (tmp_path / "w.txt").read_text() == "buffered"
    assert handles[6].execute("SELECT x FROM t").fetchall() == [(1,)]


def test_a_writable_map_is_copied_as_the_stock_loader_does(files):
    mapped = np.load(files["npy"], mmap_mode="c")
    mapped[0] = 7
    dataset = mpdata.worker_safe(Items(mapped, lambda rows, i: int(rows[i, 0]), 1))
    assert load(dataset, PICKLING, workers=1) == [7]


@pytest.mark.parametrize("suffix", [s for s in SUFFIXES if s != "npy"])
def test_a_closed_handle_is_no_obstacle(files, suffix):
    handle = open_plain(suffix, files[suffix])
    handle.close()
    assert copy.deepcopy(mpdata.worker_safe(Items(handle, None))).value.closed


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot replace an open file")
def test_a_replaced_file_is_never_read_in_place_of_the_open_one(files, tmp_path):
    dataset = mpdata.worker_safe(Items(open_plain("bin", files["bin"]), next_row, 2))
    (tmp_path / "new").write_bytes(bytes(SIZE))
    os.replace(tmp_path / "new", files["bin"])
    with pytest.raises(mpdata.TransferError, match=r"dataset\.value.*replaced"):
        load(dataset, "spawn")
    if sys.platform == "linux":
        assert load(dataset, "fork") == [EXPECTED[0]] * 2


@needs_fork
def test_a_failure_in_the_fork_hook_is_raised_at_the_next_read(files):
    import resource

    dataset = mpdata.worker_safe(Items(open_plain("bin", files["bin"]), next_row))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    try:
        if (pid := os.fork()) == 0:
            try:
                dataset[0]
            except mpdata.TransferError as error:
                os._exit(0 if "Too many open files" in str(error) else 2)
            finally:
                os._exit(1)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert os.waitpid(pid, 0)[1] == 0
    assert dataset[0] == EXPECTED[0]


def test_the_instance_and_its_siblings_are_untouched(files):
    dataset, sibling = (Items(open_plain("bin", files["bin"]), next_row) for _ in range(2))
    before = dict(vars(dataset))
    assert mpdata.worker_safe(dataset) is dataset
    assert type(dataset) is Items and vars(dataset) == before
    assert copy.copy(dataset).value is dataset.value
    with pytest.raises(TypeError, match="pickle"):
        pickle.dumps(sibling)


def test_a_decorated_class_keeps_its_signature_and_protects_subclasses(files):
    @mpdata.worker_safe
    class Base:
        __slots__ = ("file",)

        def __init__(self, path, mode="rb"):
            pass

    class Child(Base):
        __slots__ = ()

        def __init__(self):
            self.file = open_plain("bin", files["bin"])

    assert list(inspect.signature(Base).parameters) == ["path", "mode"]
    assert pickle.loads(pickle.dumps(Child())).file.read(SIZE) == EXPECTED[0]


def test_a_list_is_refused():
    with pytest.raises(mpdata.ArgumentError, match="not a list"):
        mpdata.worker_safe([])


@needs_fork
def test_an_lmdb_environment_serves_more_reads_than_it_has_reader_slots(files):
    environment = open_plain("lmdb", files["lmdb"])
    holders = [{"k": (environment,)}, Slotted(environment), lambda: environment, environment.begin]

    def rows(holders, i):
        found = holders[0]["k"][0], holders[1].get(), holders[2]()
        return {holders[3]().get(b"1"), *(read("lmdb", one, 1) for one in found)}

    dataset = mpdata.worker_safe(Items(holders, rows, 200))
    dataset[0]
    assert load(dataset, "fork") == [{EXPECTED[1]}] * 200
    assert dataset[0] == {EXPECTED[1]}


@needs_fork
def test_a_held_lmdb_transaction_still_works_under_fork(files):
    environment = open_plain("lmdb", files["lmdb"])
    dataset = Items((environment, environment.begin()), lambda held, i: held[1].get(b"%d" % i))
    assert load(mpdata.worker_safe(dataset), "fork") == EXPECTED


@needs_fork
@pytest.mark.parametrize("suffix", ["bin", "zip", "npz", "tar", "tar.gz", "wav", "h5", "lmdb"])
def test_a_fork_while_a_thread_reads_the_handle_gives_right_rows_or_says_why(
    files, suffix, monkeypatch
):
    monkeypatch.setattr(held, "PATIENCE", 0.5)
    handle, stop = open_plain(suffix, files[suffix]), threading.Event()
    dataset = mpdata.worker_safe(Items(handle, functools.partial(read, suffix)))

    def keep_reading():
        while not stop.is_set():
            dataset[20], dataset[1]

    thread = threading.Thread(target=keep_reading)
    thread.start()
    try:
        for _ in range(3):
            try:
                assert load(dataset, "fork", workers=1) == EXPECTED
            except mpdata.TransferError as error:
                assert suffix in ("tar.gz", "lmdb")
                assert "Another thread was reading dataset.value" in str(error)
    finally:
        stop.set()
        thread.join()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot replace an open file")
@pytest.mark.parametrize("suffix", [s for s in SUFFIXES if s != "lmdb"])
def test_a_copy_never_reads_a_file_that_took_the_open_ones_place(files, suffix, tmp_path):
    dataset = Items(open_plain(suffix, files[suffix]), functools.partial(read, suffix))
    dataset[0]
    with open(files[suffix], "rb") as file:
        (tmp_path / "new").write_bytes(file.read().replace(EXPECTED[1][:64], bytes(64)))
    os.replace(tmp_path / "new", files[suffix])
    if suffix == "npy":
        assert copy.deepcopy(mpdata.worker_safe(dataset))[1] == EXPECTED[1]
    else:
        with pytest.raises(mpdata.TransferError, match="replaced"):
            copy.deepcopy(mpdata.worker_safe(dataset))
