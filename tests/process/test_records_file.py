import os
import pickle

import pytest

from mpdata import ImageListDataset, ReadError, Records
from tests.helpers import load
from tests.process.test_records import Plain

ROWS = [(f"é {i}", i, i / 2, b"\0") for i in range(5)]


@pytest.mark.parametrize("rows", [ROWS, []])
def test_a_saved_table_loads_whole(rows, tmp_path):
    Records(rows, list("abcd")).save(tmp_path / "t")
    records = Records.load(tmp_path / "t")
    assert (list(records), records.names) == (rows, tuple("abcd"))
    assert pickle.loads(pickle.dumps(records)) == rows
    assert os.listdir(tmp_path) == ["t"]


@pytest.mark.spawn
def test_a_loaded_table_reaches_workers(tmp_path, start_method):
    Records(ROWS).save(tmp_path / "t")
    assert load(Plain(Records.load(tmp_path / "t")), start_method, workers=1) == ROWS[:-4:-1]


def test_a_file_cut_or_altered_anywhere_is_refused_or_still_right(tmp_path):
    Records(ROWS).save(tmp_path / "t")
    good = (tmp_path / "t").read_bytes()
    for at in range(len(good)):
        for n, bad in enumerate([good[:at], good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :]]):
            (tmp_path / f"{at}-{n}").write_bytes(bad)
            try:
                assert Records.load(tmp_path / f"{at}-{n}") == ROWS
            except ReadError as error:
                assert f"{at}-{n}" in str(error)


def test_an_image_dataset_keeps_a_loaded_table_unless_it_changes_the_rows(tmp_path):
    ImageListDataset([("a.jpg", 5, 1)], check_files=False).records.save(tmp_path / "t")
    loaded = Records.load(tmp_path / "t")
    assert ImageListDataset(loaded, check_files=False).records is loaded
    assert ImageListDataset(loaded, check_files=False, relabel=True).records[0][1:] == (0, 1)
