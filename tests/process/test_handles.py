import gc
import os
import pickle
import sys
import threading
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import h5py
import lmdb
import numpy as np
import pytest

import mpdata
from mpdata.process import handles
from tests.files import ROWS, SUFFIXES, opener, read
from tests.helpers import load, needs_fork, script


@pytest.fixture(params=[1, 5, 256])
def capacity(request, monkeypatch):
    monkeypatch.setattr(handles, "capacity", lambda: request.param)


def test_a_held_handle_survives_eviction(files, capacity):
    dataset = mpdata.LazyFileDataset(files.values())
    held = [dataset.handle(i) for i in range(len(files))]
    member = mpdata.LazyFileDataset(files["h5"]).handle()["group/x"]
    for i, (suffix, handle) in enumerate(zip(SUFFIXES, held, strict=True)):
        assert read(suffix, handle, 2) == ROWS[2].tobytes()
        assert dataset.handle(i) is dataset.handle(files[suffix]) is handle
    np.testing.assert_array_equal(member[5], ROWS[5])


def test_threads_get_right_rows_from_every_kind(files, capacity):
    dataset = mpdata.LazyFileDataset(files.values())
    lazies = {s: mpdata.lazy(opener(s)[0], files[s], **opener(s)[1]) for s in SUFFIXES}

    def check(i):
        rows = {read(s, dataset.handle(n), i) for n, s in enumerate(SUFFIXES)}
        return rows | {read(s, handle, i) for s, handle in lazies.items()} == {ROWS[i].tobytes()}

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(check, list(range(len(ROWS))) * 2))


def test_close_closes_and_the_next_read_reopens(files):
    with mpdata.LazyFileDataset(files.values()) as dataset:
        dataset.extra = [mpdata.lazy(open, files["bin"], "rb")]
        raw = dataset.extra[0].raw
        held = {suffix: dataset.handle(path) for suffix, path in files.items()}
    assert raw.closed and held["bin"].closed and held["wav"].closed and not held["h5"]
    assert held["tar"].fileobj.closed
    for suffix, path in files.items():
        assert read(suffix, dataset.handle(path), 1) == ROWS[1].tobytes()


def test_handles_go_with_their_dataset(files):
    dataset = mpdata.LazyFileDataset(files["bin"])
    handle = weakref.ref(dataset.handle())
    del dataset
    assert handle() is None


def test_datasets_share_an_lmdb_environment(files):
    class Own(mpdata.LazyFileDataset):
        def open_file(self, path):
            return lmdb.open(path, readonly=True)

    first, second = Own(files["lmdb"]), Own(files["lmdb"])
    third = mpdata.LazyFileDataset(os.path.join(files["lmdb"], "data.mdb"))
    assert read("lmdb", first.handle(), 0) == ROWS[0].tobytes()
    held = second.handle()
    first.close()
    assert read("lmdb", held, 1) == read("lmdb", third.handle(), 1) == ROWS[1].tobytes()


@pytest.mark.parametrize("content", [None, b"", b"neither this nor that" * 50])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_missing_empty_or_garbled_file_is_named(suffix, content, tmp_path):
    path = tmp_path / f"bad.{suffix}"
    if content is not None:
        path.write_bytes(content)
    dataset = mpdata.LazyFileDataset(path)
    if suffix == "bin" and content:
        assert dataset.handle().read() == content
        return
    with pytest.raises(mpdata.ReadError, match=rf"bad\.{suffix}.*\(paths\[0\]\)"):
        dataset.handle()


class First(mpdata.LazyFileDataset):
    def __getitem__(self, i):
        return self.handle(i).read(1)


def test_a_read_error_in_a_worker_keeps_its_type_and_names_the_file(method, tmp_path):
    with pytest.raises(mpdata.ReadError, match=r"göne\.wav"):
        load(First(tmp_path / "göne.wav"), method, workers=1)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no descriptor limit to lower")
def test_700_hdf5_files_read_under_a_limit_of_256_descriptors(tmp_path, start_methods):
    for i in range(700):
        with h5py.File(tmp_path / f"{i}.h5", "w") as file:
            file["x"] = [i * 3]
    source = """
        import resource, sys, h5py, mpdata
        from tests.helpers import load

        class Rows(mpdata.LazyFileDataset):
            def __getitem__(self, i):
                return int(self.handle(i)["x"][0]), int(self.lazies[i]["x"][0])

        if __name__ == "__main__":
            resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
            dataset = Rows(f"{i}.h5" for i in range(700))
            dataset.lazies = [mpdata.lazy(h5py.File, path, "r") for path in dataset.paths]
            for method in (None, *sys.argv[1:]):
                print(load(dataset, method, workers=1) == [(i * 3, i * 3) for i in range(700)])
    """
    output = script(tmp_path, source, *start_methods).stdout
    assert output.split() == ["True"] * (1 + len(start_methods))


def test_lazy_opens_nothing_until_it_is_used(tmp_path):
    missing = mpdata.lazy(open, tmp_path / "later.txt")
    twin = pickle.loads(pickle.dumps(missing))
    assert missing and "later.txt" in repr(missing) and not hasattr(missing, "__wrapped__")
    with pytest.raises(mpdata.ReadError, match=r"later\.txt"):
        missing.read()
    (tmp_path / "later.txt").write_text("a\nb\n")
    for _ in range(2):
        with twin as file:
            assert list(file) == ["a\n", "b\n"]


def test_lazy_forwards_the_container_protocols(files):
    array = mpdata.lazy(np.load, files["npy"], mmap_mode="r")
    assert len(array) == len(ROWS) and array.shape == ROWS.shape
    np.testing.assert_array_equal(np.asarray(array), ROWS)
    assert "group" in mpdata.lazy(lambda: h5py.File(files["h5"]))
    assert mpdata.lazy(lambda: abs)(-1) == 1
    with pytest.raises(mpdata.ArgumentError, match="instead of"):
        mpdata.lazy(files["h5"])


class Reader:
    def __init__(self, path):
        self.environment = lmdb.open(path, readonly=True)
        self.pid = os.getpid()


@needs_fork
def test_a_wrapper_round_lmdb_is_opened_again_after_a_fork(files):
    reader = mpdata.lazy(Reader, files["lmdb"])

    class Rows:
        def __len__(self):
            return 4

        def __getitem__(self, i):
            return read("lmdb", reader.environment, i), reader.pid == os.getpid()

    Rows()[0]
    assert load(Rows(), "fork") == [(row.tobytes(), True) for row in ROWS[:4]]


@needs_fork
def test_a_fork_neither_flushes_nor_closes_a_cached_writable_handle(tmp_path):
    log = mpdata.lazy(open, tmp_path / "log", "ab")
    log.write(b"once")

    class Collects(list):
        def __getitem__(self, i):
            return gc.collect() * 0

    assert load(Collects([0, 0]), "fork") == [0, 0]
    log.close()
    assert (tmp_path / "log").read_bytes() == b"once"


@needs_fork
def test_forking_while_another_thread_imports_does_not_hang(tmp_path, monkeypatch):
    class Rows(mpdata.LazyFileDataset):
        def __getitem__(self, i):
            return __import__("slow_module").VALUE

    gate = types.SimpleNamespace(reached=threading.Event(), opened=threading.Event())
    monkeypatch.setitem(sys.modules, "gate", gate)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "slow_module.py").write_text(
        "import gate\n"
        "if not gate.reached.is_set():\n"
        "    gate.reached.set(), gate.opened.wait()\n"
        "VALUE = 7\n"
    )
    dataset = Rows(["a", "b"])
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(dataset.__getitem__, 0)
        try:
            assert gate.reached.wait(20)
            assert load(dataset, "fork", timeout=20) == [7, 7]
        finally:
            gate.opened.set()
    assert first.result() == sys.modules.pop("slow_module").VALUE == 7


@needs_fork
def test_forking_while_another_thread_reads_gives_right_rows(files):
    class Rows(mpdata.LazyFileDataset):
        def __len__(self):
            return 2

        def __getitem__(self, i):
            return {read(suffix, self.handle(n), i) for n, suffix in enumerate(SUFFIXES)}

    dataset, stop, seen = Rows(files.values()), threading.Event(), set()

    def keep_reading():
        while not stop.is_set():
            seen.update(dataset[1])

    thread = threading.Thread(target=keep_reading)
    thread.start()
    passes = 0
    try:
        for _ in range(10):
            try:
                assert load(dataset, "fork") == [{row.tobytes()} for row in ROWS[:2]]
                passes += 1
            except mpdata.TransferError as error:  # it was inside SQLite just then
                assert "Another thread was reading" in str(error)
    finally:
        stop.set()
        thread.join()
    assert passes and seen == {ROWS[1].tobytes()}
