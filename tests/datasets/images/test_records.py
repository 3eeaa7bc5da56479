import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from mpdata import ArgumentError, ImageListDataset, RecordError, Records

ROWS = [("a.jpg", 7, 1), ("b.jpg", 3, 2)]


def build(records, **options):
    return ImageListDataset(records, check_files=False, **options)


def with_pids(values, **options):
    return build([("a.jpg", value, 0) for value in values], **options)


def pids(values, **options):
    return with_pids(values, **options).records.column("pid").tolist()


def frame(*columns):
    return pd.DataFrame(ROWS, columns=columns or None, index=[5, 0])


@pytest.mark.parametrize(
    "make",
    [
        lambda: iter(ROWS),
        lambda: [list(row) for row in ROWS],
        lambda: np.array(ROWS, dtype=object),
        lambda: np.array(ROWS, dtype="U5,i4,u1"),
        lambda: [{"camid": c, "img_path": f, "pid": p, "note": ""} for f, p, c in ROWS],
        lambda: Records(ROWS),
        lambda: Records([row[::-1] for row in ROWS], ["camid", "pid", "path"]),
        lambda: frame(),
        lambda: frame("photo", "who", "where"),
        lambda: frame("path", "pid", "camid").convert_dtypes(),
        lambda: frame("File Name", "Person_ID", "camera no").iloc[:, ::-1].assign(age=30),
    ],
)
def test_every_form_of_table_gives_the_same_records(make, tmp_path):
    dataset = build(make(), root=tmp_path)
    assert list(dataset.records) == [(str(tmp_path / name), *ids) for name, *ids in ROWS]


@pytest.mark.parametrize(
    "columns", [("path", "camid", "who"), ("path", "pid", "pid"), ("file", "image", "pid")]
)
def test_unclear_columns_are_refused(columns):
    with pytest.raises(RecordError, match="Name them path, pid"):
        build(frame(*columns))


def test_a_first_row_that_was_read_as_the_header_is_not_lost_in_silence():
    with pytest.raises(RecordError, match="header=None"):
        build(frame("c.jpg", "4", "0"))


def test_pairs_get_camera_0_and_a_fourth_int_is_kept(tmp_path):
    path = tmp_path / "a.png"
    Image.new("L", (1, 1)).save(path)
    assert ImageListDataset([(path, 4)])[0]["camid"] == 0
    assert ImageListDataset([(path, 4, 5, 6)])[0]["dsetid"] == 6
    with pytest.warns(UserWarning, match="Row 1 has 2 fields"):
        mixed = ImageListDataset([(path, 4, 5), (path, 6)])
    assert [row[1:] for row in mixed.records] == [(4, 5), (6, 0)]


def test_ints_of_64_bits_pass_exactly():
    values = [2**63 - 1, -(2**63), np.uint64(2**63 - 2), np.int8(-1), 2**53 + 1]
    assert pids(values) == [int(value) for value in values]


@pytest.mark.parametrize("value", ["0001", np.str_("1"), 1.0, np.float32(1), torch.tensor(1)])
def test_other_forms_of_a_number_need_coerce(value):
    with pytest.raises(RecordError, match=r"(?s)1 of 2 .*row 1: pid is .*coerce=True"):
        pids([0, value])
    assert pids([0, value], coerce=True) == [0, 1]


@pytest.mark.parametrize("coerce", [False, True])
@pytest.mark.parametrize(
    "value",
    [
        *[True, np.True_, None, pd.NA, "", " ", [1], b"1", 2**63, np.uint64(2**63)],
        *[1.5, float("nan"), float("inf"), 2.0**53, np.float32(2**24), np.timedelta64(1, "ns")],
    ],
    ids=repr,
)
def test_what_cannot_be_converted_is_refused_without_suggesting_coerce(value, coerce):
    with pytest.raises(RecordError, match=r"1 of 2 .*\n  row 1: pid is") as caught:
        pids([1, value], coerce=coerce)
    assert "coerce" not in str(caught.value)


def test_names_in_place_of_pids_point_to_label(tmp_path):
    (path := tmp_path / "list.csv").write_text("path,label\na.jpg,dog\nb.jpg,cat\n")
    for source in (path, pd.read_csv(path), pd.read_csv(path).to_dict("records")):
        with pytest.raises(RecordError, match="label='label'"):
            build(source)
        assert build(source, label="label").classes == ["cat", "dog"]
    with pytest.raises(RecordError) as caught:
        build([{"path": "a.jpg", "pid": "ann", "label": "dog"}])
    assert "label=" not in str(caught.value)


def test_one_error_counts_the_rows_shows_the_first_and_gives_each_fix(tmp_path):
    (tmp_path / "a.jpg").touch()
    rows = [("a.jpg", 0, 0), ("a.jpg", "0", None), ("b.jpg", 0, 0), "a.jpg", (None, 0, 0)]
    with pytest.raises(RecordError) as caught:
        ImageListDataset(rows + [("a.jpg", "1", 0)] * 70, root=tmp_path)
    assert str(caught.value).splitlines()[:7] == [
        "74 of 75 records are invalid.",
        "  row 1: pid is the string '0', not an int; camid is None, not an int    (a.jpg)",
        f"  row 2: no such file    ({tmp_path / 'b.jpg'})",
        "  row 3: 'a.jpg' is not a row of 2 to 4 fields",
        "  row 4: None is not a path",
        "  row 5: pid is the string '1', not an int    (a.jpg)",
        "  ... and 69 more",
    ]
    assert all(fix in str(caught.value) for fix in ("coerce=True", "root=", "Each row must be"))


@pytest.mark.parametrize("records", [[], frame().iloc[:0], ["a.jpg"], [("a.jpg", 1, 2, 3, 4)]])
def test_no_rows_or_rows_of_the_wrong_shape_are_refused(records):
    with pytest.raises(RecordError, match=r"empty|2 to 4 fields"):
        build(records)


@pytest.mark.parametrize("records", [None, 3, {"a.jpg": 1}])
def test_records_that_are_no_table_are_refused(records):
    with pytest.raises(ArgumentError, match="records must be"):
        build(records)


def test_names_are_numbered_in_sorted_order_after_the_numbers():
    assert pids(["bo", "al", "cy", "al"], coerce=True) == [1, 0, 2, 0]
    assert pids(["bo", "0007", "al", 1, "1", 1.0, "-1"], coerce=True) == [9, 7, 8, 1, 1, 1, -1]
    assert pids(["al", 2**63 - 1, 0], coerce=True) == [1, 2**63 - 1, 0]


def test_two_spellings_of_a_number_stay_two_ids():
    with pytest.warns(UserWarning, match="'01' and '1'"):
        assert pids(["01", "1", "2", "01"], coerce=True) == [3, 1, 2, 3]


@pytest.mark.filterwarnings("ignore:The pids")
@given(st.lists(st.text("01-+.a٣", min_size=1, max_size=22), min_size=1), st.booleans())
def test_coerce_never_merges_or_splits_ids(names, relabel):
    dataset = with_pids(names, coerce=True, relabel=relabel)
    numbers = dataset.records.column("pid").tolist()
    assert len(set(numbers)) == len(set(names))
    assert [dataset.pid_map[name] for name in names] == numbers


def test_relabel_is_sorted_keeps_the_map_and_leaves_minus_one():
    dataset = with_pids([100, -1, 9, 100, -5], relabel=True)
    assert dataset.records.column("pid").tolist() == [2, -1, 1, 2, 0]
    assert dataset.pid_map == {-1: -1, -5: 0, 9: 1, 100: 2}
    assert dataset.num_pids == 3
    assert pids(["100", "9", "-1"], coerce=True, relabel=True) == [1, 0, -1]


def test_cameras_are_coerced_but_never_relabelled():
    assert build(ROWS, relabel=True).camid_map == {1: 1, 2: 2}
    named = build([("a", 0, "west"), ("b", 0, "east")], coerce=True)
    assert (named.camid_map, named.num_cams) == ({"east": 0, "west": 1}, 2)
