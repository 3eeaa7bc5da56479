import copy
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mpdata
from mpdata import ArgumentError, RecordError, Records
from tests.helpers import PICKLING, load, script

ROW = st.tuples(
    st.text(st.characters()),
    st.binary(),
    st.integers(-(2**63), 2**63 - 1),
    st.floats(allow_nan=False),
)


@given(st.lists(ROW), st.slices(8))
def test_a_table_behaves_as_the_list_of_its_rows(rows, part):
    records = Records(iter(rows), ["s", "b", "i", "f"])
    assert list(records) == rows == [records[i - len(rows)] for i in range(len(rows))]
    assert list(records[part]) == rows[part]
    assert list(records.column("s")) == [row[0] for row in rows]
    assert list(records.column(2)) == [row[2] for row in rows]
    assert pickle.loads(pickle.dumps(records)) == copy.deepcopy(records) == rows
    assert pickle.loads(pickle.dumps(records.column("b"))) == [row[1] for row in rows]


def test_values_come_back_as_python_values():
    records = Records([(Path("a"), np.int32(1), np.float32(0.5), 1), ("\udcff", 2, 1.0, 2.5)])
    assert records[np.int64(1)] == ("\udcff", 2, 1.0, 2.5)
    assert [type(value) for value in records[0]] == [str, int, float, float]


def test_a_data_frame_gives_its_rows_and_names():
    records = Records(pd.DataFrame({"path": ["a", "b"], "n": [1, 2]}))
    assert (records.names, list(records)) == (("path", "n"), [("a", 1), ("b", 2)])


def test_a_table_is_read_only():
    records = Records([("a", 1)])
    with pytest.raises(TypeError):
        records[0] = ("b", 2)
    with pytest.raises(ValueError, match="read-only"):
        records.column(1)[0] = 2
    with pytest.raises(IndexError):
        records[1]
    with pytest.raises(ArgumentError, match="no column 'x'"):
        records.column("x")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["a", "b"], "Row 0 is 'a', not a tuple"),
        ([("a", 1), ("b",)], "Row 1 has 1 values, not 2"),
        ([("a",), (None,)], "Row 1, column 0: None"),
        ([(1,), ("1",)], "Row 1, column 0: '1' is no int"),
        ([(1,), (2**63,)], "Row 1.*64 bits"),
        ([(0.5,), (2**53 + 1,)], "Row 1.*rounded"),
    ],
)
def test_bad_rows_are_named(rows, message):
    with pytest.raises(RecordError, match=message):
        Records(rows)


class Plain:
    def __init__(self, records):
        self.records = records

    def __len__(self):
        return 3

    def __getitem__(self, i):
        return self.records[-1 - i]


def test_a_plain_dataset_can_hold_a_table(start_method):
    rows = [(f"file {i}", i) for i in range(400_000)]
    assert load(Plain(Records(rows)), start_method, workers=1) == rows[:-4:-1]


class Size:
    """Measures, while a real worker starts, how much is written to its pipe."""

    def __init__(self, value):
        self.value = value

    def __reduce__(self):
        from multiprocessing.reduction import ForkingPickler

        return list, ([len(ForkingPickler.dumps(self.value))] * 3,)


def test_what_a_worker_is_sent_does_not_grow_with_the_rows():
    small, large = (mpdata.LazyFileDataset(map(str, range(n))) for n in (10, 200_000))
    small_size, large_size = (load(Plain(Size(d)), PICKLING, 1)[0] for d in (small, large))
    assert large_size < small_size + 100 < 8000  # Most of it is the libraries' settings.


def test_a_temporary_folder_that_cannot_be_written_gives_a_table_or_a_clear_error(tmp_path):
    source = """
        import tempfile, mpdata
        tempfile.tempdir = "missing"
        try:
            print(mpdata.Records([("a", 1)])[0])
        except mpdata.TransferError as error:
            print(error)
    """
    output = script(tmp_path, source).stdout
    assert "('a', 1)" in output or "TMPDIR" in output


def test_a_text_column_gives_a_mask_for_one_value_and_a_bool_for_a_sequence():
    records = Records([("é", b"x"), ("", b"y"), ("é", b"y")])
    names, codes = records.column(0), records.column(1)
    assert (names == "é").tolist() == [True, False, True]
    assert (names != "é").tolist() == [False, True, False]
    assert ((codes == b"y") & (names != "")).tolist() == [False, False, True]
    assert (names == ["é", "", "é"]) is True and (names != ["é", "", "é"]) is False
    assert (names == ["é"]) is False and (names != ["é"]) is True
