"""One class adds a kind of handle to the loader, to ``check`` and to the source rules."""

import io
import os
from pathlib import Path

import numpy as np
import pytest
from torch.utils.data import Dataset

import mpdata
from mpdata.process.kinds import KINDS, HandleKind, kind_of, open_by_suffix
from tests.files import read
from tests.helpers import QUICK, load, python
from tests.migrate.checking import dataset, found_and_marked

ROWS = [f"{number:04}".encode() for number in range(400)]


class Tape:
    """A toy library's handle. It hides its descriptor, and pickle refuses it."""

    def __init__(self, path):
        self.path, self._fd = path, os.open(path, os.O_RDONLY)

    def row(self, index):
        os.lseek(self._fd, 4 * index, os.SEEK_SET)
        return os.read(self._fd, 4)

    def position(self):
        return os.lseek(self._fd, 0, os.SEEK_CUR)

    def __reduce__(self):
        raise TypeError("cannot pickle a Tape")

    def __del__(self):
        os.close(self._fd)


class TapeKind(HandleKind):
    label = "tape"
    classes = ("tests.Tape",)
    openers = ("tapes.Tape",)
    suffixes = (".tape",)

    def open(self, path):
        return Tape(path)

    def recipe(self, tape):
        return Tape, (tape.path,)

    def advice(self, name):
        return f"Rewind the {name}."


class Rows(Dataset):
    def __init__(self, path):
        self.tape = Tape(path)

    def __len__(self):
        return len(ROWS)

    def __getitem__(self, index):
        return self.tape.row(index)


@pytest.fixture
def tape(tmp_path, monkeypatch):
    """The path of a tape, while its kind is registered."""
    path = tmp_path / "rows.tape"
    path.write_bytes(b"".join(ROWS))
    assert kind_of(Tape(path)) is None  # This caches an answer that registering must replace.
    monkeypatch.setattr(KINDS, "members", tuple(KINDS))
    KINDS.register(TapeKind)
    return str(path)


def test_a_held_handle_of_a_new_kind_gives_the_right_rows(tape, start_method):
    rows = mpdata.worker_safe(Rows(tape))
    assert load(rows, start_method) == ROWS
    assert rows.tape.position() == 0  # A worker that shared the descriptor would have moved it.


def test_a_new_kind_opens_by_its_suffix(tape):
    assert mpdata.LazyFileDataset(tape).handle().row(7) == ROWS[7]


@pytest.mark.skipif(QUICK != "fork", reason="only a fork inherits a kind that a fixture registers")
def test_check_names_a_new_kind_with_its_advice(tape):
    report = str(mpdata.check(Rows(tape), start_methods=QUICK))
    assert "MP201" in report and "dataset.tape is an open tests.Tape" in report
    assert "Rewind the tests.Tape." in report


def test_the_source_check_finds_the_opener_of_a_new_kind(tape, tmp_path):
    source = dataset("self.tape = tapes.Tape(path)  # MP101", "return self.tape.row(i)")
    found, marked = found_and_marked(tmp_path, f"import tapes\n{source}")
    assert found == marked != []


def test_a_stream_gives_what_its_file_does(files):
    for suffix, path in files.items():
        if kind_of(open_by_suffix(str(path))).tracks_changes:
            with pytest.raises(mpdata.ReadError, match="needs a local file"):
                open_by_suffix(f"remote/a.{suffix}", io.BytesIO())
        else:
            stream = io.BytesIO(Path(path).read_bytes())
            remote = open_by_suffix(f"remote/{Path(path).name}", stream)
            assert np.array_equal(
                read(suffix, remote, 3), read(suffix, open_by_suffix(str(path)), 3)
            )


def test_the_kinds_load_before_any_fork_and_without_their_libraries():
    program = """if True:
        import sys, mpdata
        mpdata.lazy(open, "a")
        assert "mpdata.process.kinds.others" in sys.modules
        assert not {"h5py", "lmdb", "soundfile", "torch"} & set(sys.modules)
    """
    python("-c", program)
