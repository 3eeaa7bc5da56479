"""Columns as people's tables have them: bare ids, odd headers, missing values and booleans."""

import math

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
from PIL import Image

import mpdata

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(params=[".wav", ".png"])
def load(request, tmp_path):
    """Builds a dataset over files 0 to 3, from rows or from a list in which .X is the suffix."""
    suffix = request.param
    for n in range(4):
        if suffix == ".wav":
            soundfile.write(tmp_path / f"{n}.wav", np.zeros(80), 8000)
        else:
            Image.new("RGB", (2, 2)).save(tmp_path / f"{n}.png")

    def build(source, **options):
        if isinstance(source, str):
            (tmp_path / "all.csv").write_text(source.replace(".X", suffix))
            source = tmp_path / "all.csv"
        cls = mpdata.AudioChunkDataset if suffix == ".wav" else mpdata.ImageListDataset
        return cls(source, root=tmp_path, **options)

    return build


def column(*cells):
    return "path,y\n" + "".join(f"{n}.X,{cell}\n" for n, cell in enumerate(cells))


@pytest.mark.parametrize(
    "source",
    [
        "id,y\n3,1\n0,1\n2,0\n",
        "y,fname\n1,3\n1,0\n0,2\n",
        ",item,y\n0,3,1\n1,0,1\n2,2,0\n",
        "item_name,y\n3.X,dog\n0.X,dog\n2.X,cat\n",
        "item_name,y\n3,dog\n0,dog\n2,cat\n",
        pd.DataFrame({"y": [1, 1, 0], "item": [3, 0, 2]}, index=[7, 5, 6]),
        pd.DataFrame({"y": [True, True, False], "item": [3, 0, 2]}).set_index("item"),
        pd.DataFrame({"y": pd.Categorical(["dog", "dog", "cat"])}, index=["3", "0", "2"]),
    ],
)
def test_files_are_found_whatever_their_column_is_called(load, source):
    dataset = load(source, label="y")
    assert [path[-5] for path in dataset.paths] == ["3", "0", "2"]
    assert dataset.targets.tolist() == [1, 1, 0]


def test_a_misspelt_column_is_not_blamed_on_the_header(load):
    with pytest.raises(mpdata.RecordError, match=r"no column 'tag', only \['item_name', 'tags'"):
        load("item_name,tags\n0.X,dog\n", label="tag")


def test_names_of_people_can_be_labels(load):
    assert load("path,identity\n0.X,Bo\n1.X,Al\n", label="identity").classes == ["Al", "Bo"]


def test_booleans_are_numbers_and_are_not_taken_for_indices(load):
    source = column("True", "FALSE", "false", "True")
    dataset = load(source, fields="y")
    assert [item["y"] for item in dataset] == [1, 0, 0, 1]
    flags = dataset.records.column("y")
    assert len(dataset.select(flags == 1)) == 2
    for ints in (flags, ~flags):
        with pytest.raises(mpdata.ArgumentError, match="looks like a mask"):
            dataset.select(ints)
    for classes in ([True, False], ["True", "False"]):
        assert load(column("False", "True"), label="y", classes=classes).targets.tolist() == [1, 0]


def test_a_missing_number_does_not_turn_numbers_into_classes(load):
    source = column("10", "NA", "#DIV/0!", "-inf")
    got = [item["y"] for item in load(source, fields="y")]
    np.testing.assert_array_equal(got, [10, math.nan, math.nan, -math.inf])
    with pytest.raises(mpdata.RecordError, match=r"line 3\) has no label"):
        load(source, label="y")
    assert load(column("NA", "EU"), label="y").classes == ["EU", "NA"]
    assert load(column("1.0", "2.0"), label="y", classes=[2, 1]).targets.tolist() == [1, 0]


@pytest.mark.parametrize("odd", ["1,2", "1,250.25", "about 5"])
def test_a_column_that_is_nearly_numbers_draws_a_warning(load, odd):
    with pytest.warns(UserWarning, match=f"line 3. has '{odd}'"):
        dataset = load(column("3", f'"{odd}"', "4"), fields="y")
    assert [item["y"] for item in dataset] == ["3", odd, "4"]


def test_two_spellings_of_a_class_draw_a_warning(load):
    with pytest.warns(UserWarning, match="'Dog' and 'dog' are two classes"):
        load(column("dog", "Dog"), label="y")
    load(column("dog", "Dog"), label="y", classes=["dog", "Dog"])
    load(column("a", "A"), label="y")


@pytest.mark.parametrize("missing", [math.nan, pd.NA])
def test_what_pandas_leaves_in_dicts_is_blank(load, missing):
    dataset = load([{"path": "0", "text": "hi"}, {"path": "1", "text": missing}], fields="text")
    assert list(dataset.records.column("text")) == ["hi", ""]


def test_multi_hot_arrays_are_stacked_by_item(load):
    hot = np.float32([[1, 1], [0, 1]])
    dataset = load(pd.DataFrame({"id": [0, 1], "y": list(hot)}), fields="y")
    batch = torch.utils.data.default_collate(list(dataset))
    assert (batch["y"].tolist(), batch["y"].dtype) == (hot.tolist(), torch.float32)


def test_a_label_does_not_overwrite_a_field(load):
    with pytest.raises(mpdata.ArgumentError, match="one key"):
        load("path,y,label\n0.X,dog,7\n", label="y", fields="label")


def test_scan_decodes_aligned_audio(tmp_path):
    for name, value in (("noisy", 0.1), ("clean", math.nan)):
        (tmp_path / name).mkdir()
        soundfile.write(tmp_path / name / "a.wav", np.full(80, value), 8000, "FLOAT")
    dataset = mpdata.AudioChunkDataset(tmp_path / "noisy", aligned={"clean": tmp_path / "clean"})
    (problem,) = mpdata.scan(dataset).warnings
    assert (problem.path, "NaN" in problem.cause) == (str(tmp_path / "clean" / "a.wav"), True)
