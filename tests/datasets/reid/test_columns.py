"""``fields`` and ``label`` in the three sets of a re-identification task."""

import pytest
from PIL import Image

from mpdata import ArgumentError, RecordError, ReidSplits

COLOURS = ["red", "green", "blue", "blue", "red", "green"]


@pytest.fixture
def rows(tmp_path):
    """Six sets of one image each."""
    for n in range(6):
        Image.new("RGB", (2, 4)).save(tmp_path / f"{n}.png")
    return [
        [{"path": tmp_path / f"{n}.png", "pid": 1, "camid": n, "age": 20 + n, "coat": coat}]
        for n, coat in enumerate(COLOURS)
    ]


def test_a_class_has_one_number_in_all_sets_and_columns_survive_joining(rows):
    left, right = (ReidSplits(*part, fields="age", label="coat") for part in (rows[:3], rows[3:]))
    joined = left + right
    for at, dataset in enumerate([joined.train, joined.query, joined.gallery]):
        assert dataset.classes == ["blue", "green", "red"]
        found = [(i["dsetid"], i["age"], dataset.classes[i["label"]]) for i in dataset]
        assert found == [(0, 20 + at, COLOURS[at]), (1, 23 + at, COLOURS[at + 3])]


def test_splits_with_other_columns_or_classes_cannot_be_joined(rows):
    left = ReidSplits(*rows[:3], label="coat")
    for options in ({}, {"label": "coat", "classes": COLOURS[:3]}):
        with pytest.raises(ArgumentError, match="same fields, label and classes"):
            left + ReidSplits(*rows[3:], **options)


def test_splits_need_pids_even_with_a_label(rows):
    del rows[1][0]["pid"]
    with pytest.raises(RecordError, match="query: The rows have no pids"):
        ReidSplits(*rows[:3], label="coat")
