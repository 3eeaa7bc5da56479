"""Lists and rows as the source of arrays, with their columns, and ``select``."""

import io
import json
import shutil
import tarfile

import numpy as np
import pandas as pd
import pytest

import mpdata
from mpdata import ArrayDataset
from tests.helpers import load

KINDS = ["walk", "run", "sit", "run"]
NUMBERS = [2, 0, 1, 0]


@pytest.fixture
def rows(tmp_path):
    """File ``n`` has ``n + 2`` rows, whose values are ``10 * n`` and up."""
    (tmp_path / "data").mkdir()
    for n in range(4):
        np.savez(tmp_path / "data" / f"{n}.npz", x=10 * n + np.arange(n + 2), y=np.ones(n + 2))
    return [{"path": f"data/{n}.npz", "kind": k, "fold": n % 2} for n, k in enumerate(KINDS)]


@pytest.mark.parametrize("form", ["dicts", "frame", "csv", "jsonl", "glob", "stated", "renamed"])
def test_each_item_gets_the_columns_of_its_file(tmp_path, rows, form):
    frame, root = pd.DataFrame(rows), None
    if form in ("dicts", "frame"):
        source, root = iter(rows) if form == "dicts" else frame, tmp_path
    elif form == "jsonl":
        (source := tmp_path / "all.jsonl").write_text("\n".join(map(json.dumps, rows)))
    elif form == "glob":
        frame[:1].to_csv(tmp_path / "part2.csv", index=False)
        frame[1:][["fold", "kind", "path"]].to_csv(tmp_path / "part10.csv", index=False)
        source = tmp_path / "part*.csv"
    elif form == "stated":
        frame.to_csv(tmp_path / "all", index=False, header=False)
        source = mpdata.ListFile(tmp_path / "all", columns=["path", "kind", "fold"])
    else:
        frame.rename(columns={"path": "scan"}).to_csv(source := tmp_path / "all.csv", index=False)
        source = mpdata.ListFile(source, columns={"path": "scan"}) if form == "renamed" else source
    dataset = ArrayDataset(source, root=root, fields=["fold"], label="kind")
    expected = [(10 * n + row, NUMBERS[n], n % 2) for n in range(4) for row in range(n + 2)]
    assert [(item["x"].item(), item["label"], item["fold"]) for item in dataset] == expected
    assert dataset.classes == ["run", "sit", "walk"]
    assert list(dataset.targets) == [label for _, label, _ in expected]
    assert "label: walk" in dataset._repr_html_() and mpdata.scan(dataset).ok


def test_a_list_adds_no_key_unless_asked_and_may_lack_a_header(tmp_path, rows):
    (tmp_path / "all.txt").write_text("data/3.npz 0.5\ndata/0.npz 2\n")
    dataset = ArrayDataset(tmp_path / "all.txt")
    assert list(dataset[0]) == ["x", "y"] and not hasattr(dataset, "targets")
    assert list(dataset.records.names) == ["path", "rows", "start"]
    dataset = ArrayDataset(tmp_path / "all.txt", unit="file", label="label")
    assert list(dataset.targets) == [0.5, 2] and dataset[0]["x"][0] == 30


def test_a_file_of_arrays_may_be_named_like_a_list(tmp_path, rows):
    assert len(ArrayDataset(shutil.copy(tmp_path / "data/1.npz", tmp_path / "1.txt"))) == 3


def test_a_shard_gives_labels_and_its_directory_is_cached(tmp_path):
    with tarfile.open(tmp_path / "set.tar", "w") as shard:
        for n in range(3):
            np.save(array := io.BytesIO(), np.full(2, n))
            for name, data in ((f"{n}.npy", array.getvalue()), (f"{n}.cls", b"%d" % (7 - n))):
                member = tarfile.TarInfo(name)
                member.size = len(data)
                shard.addfile(member, io.BytesIO(data))
    dataset = ArrayDataset(tmp_path / "set.tar", unit="file", label="cls", cache=tmp_path / "c")
    assert [(one["arr_0"][0], one["label"]) for one in dataset] == [(0, 7), (1, 6), (2, 5)]
    assert len(list((tmp_path / "c").iterdir())) == 2


def test_select_reads_no_file_and_numbers_the_items_anew(tmp_path, rows, method):
    whole = ArrayDataset(rows, root=tmp_path, window=2, fields="fold", label="kind")
    assert whole[0]["x"].tolist() == [0, 1]
    (tmp_path / "data").rename(tmp_path / "away")
    odd, turned = whole.select(whole.records.column("fold") == 1), whole.select([2, 0, 2])
    (tmp_path / "away").rename(tmp_path / "data")
    assert [item["x"][0] for item in load(odd, method)] == [10, 11, 30, 31, 32, 33]
    assert [item["x"][0] for item in turned] == [20, 21, 22, 0, 20, 21, 22]
    assert list(turned.records.column("start")) == [0, 3, 4] and len(whole) == 10
    assert list(turned.targets) == [item["label"] for item in turned] == [1, 1, 1, 2, 1, 1, 1]
    assert odd.classes == whole.classes and list(odd.paths) == list(whole.paths)[1::2]
    assert len(ArrayDataset(tmp_path / "data").select([3]).select([0])) == 5


def test_labels_stay_with_their_files_when_a_bad_one_is_left_out(tmp_path, rows):
    (tmp_path / "data/1.npz").unlink()
    with pytest.warns(UserWarning, match=r"1\.npz"):
        dataset = ArrayDataset(rows, root=tmp_path, unit="file", label="kind", on_error="replace")
    assert [dataset.classes[item["label"]] for item in dataset] == ["walk", "sit", "run"]


def test_columns_that_do_not_fit_are_named_in_one_error(tmp_path, rows):
    rows = [row | {"start": "2020", "x": 1} for row in rows]
    with pytest.raises(mpdata.RecordError, match=r"(?s)'start'.*'age'.*2\.npz.*'sit'"):
        ArrayDataset(
            rows, root=tmp_path, fields=["start", "age"], label="kind", classes=["walk", "run"]
        )
    with pytest.raises(mpdata.MpdataError, match="key 'x' already"):
        ArrayDataset(rows, root=tmp_path, fields="x")
    with pytest.raises(mpdata.RecordError, match=r"row 4 .*names no file"):
        ArrayDataset([*rows, {"kind": "run"}], root=tmp_path)
