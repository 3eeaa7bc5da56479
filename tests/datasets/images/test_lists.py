import json
import shutil

import numpy as np
import pytest
from PIL import Image

from mpdata import ImageListDataset, ReadError, RecordError, Records
from tests.helpers import QUICK, load

ROWS = [("my pics/é 1.png", 17, 0), ("my pics/b.png", 3, 1), ("my pics/c.png", 40, 1)]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "data" / "my pics").mkdir(parents=True)
    for name, pid, _ in ROWS:
        Image.new("L", (2, 2), pid).save(tmp_path / "data" / name)
    return tmp_path / "data"


def lines(form, header=""):
    return header + "".join(form.format(*row) for row in ROWS)


def read(folder, text, encoding="utf-8", **options):
    (folder / "list.txt").write_bytes(text.encode(encoding))
    return ImageListDataset(folder / "list.txt", **options)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        lines("{},{:04},{}\n"),
        lines("{} {} {}\n"),
        lines("{}\t{}\t{}\r\n\r\n").replace("/", "\\"),
        lines("{2};x;{0};{1}\n", "Our people;;;\nCamera;Note;File Name;Person ID\n"),
        "".join(json.dumps({"pid": p, "camid": str(c), "path": f}) + "\n" for f, p, c in ROWS),
        "".join(json.dumps(row) + "\n" for row in ROWS),
    ],
)
def test_every_form_of_list_gives_the_same_records(folder, text, encoding):
    dataset = read(folder, text, encoding)
    assert list(dataset.records) == [(str(folder / name), *ids) for name, *ids in ROWS]


def test_paths_are_under_root_else_beside_the_list_then_in_the_working_directory(
    folder, tmp_path, monkeypatch
):
    Image.new("L", (2, 2), 99).save(tmp_path / "b.png")
    monkeypatch.chdir(folder / "my pics")

    def levels(**options):
        return [int(i["img"].max()) for i in read(tmp_path, "b.png,1\nc.png,2", **options)]

    assert levels() == [99, 40]
    assert levels(root=".") == [3, 40]
    assert levels(root=shutil.make_archive(tmp_path / "set", "zip", ".")) == [3, 40]
    with pytest.raises(RecordError, match="line 2: no such file"):
        levels(root=tmp_path)


def test_errors_name_the_list_and_the_line(folder):
    text = "path,pid\n\nmy pics/b.png,al\nmy pics/c.png,1\ngone.png,2\n"
    with pytest.raises(RecordError, match=r"list\.txt are .*\n  line 3: pid .*\n  line 5: no such"):
        read(folder, text)


@pytest.mark.parametrize("cell", ["N/A", "#REF!", "NaN", "1.23457E+11", ""])
def test_an_id_that_a_spreadsheet_lost_is_not_taken_for_a_name(folder, cell):
    with pytest.raises(RecordError, match="line 3: pid is"):
        read(folder, f"path,pid\nmy pics/b.png,1\nmy pics/c.png,{cell}\n", coerce=True)


def test_a_pid_before_the_path_is_resolved(folder):
    assert read(folder, lines("{1},{0}\n")).records.column("pid").tolist() == [17, 3, 40]
    archive = shutil.make_archive(folder.parent / "set", "zip", folder / "my pics")
    dataset = read(folder, "7 b.png\n5 c.png\n", root=archive)
    assert [(item["pid"], item["img"].max()) for item in dataset] == [(7, 3), (5, 40)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (lines("{1},{2},{0}\n"), "line 1: the path is not first"),
        ("1,a.png\n2,b.png\n3,c.png\n", "line 1: .* row number"),
        ("0007_c1.png,0,7\n0009_c2.png,1,9\n", "line 1: .* may be the pid"),
        ("a.png,1,0\nb.png,2\n", "line 2: it has 2 fields"),
        ("a.png\nb.png\n", "line 1: it has one field"),
        ("a.png,1,2,3,4\n", "line 1: it has 5 fields"),
        ("path,camid\na.png,1\n", "Name them path, pid"),
    ],
)
def test_an_unclear_list_is_refused(folder, text, cause):
    with pytest.raises(RecordError, match=cause):
        read(folder, text, check_files=False)


@pytest.mark.parametrize("text", [lines("{0},{2},{1}\n"), lines("{},{},{}\n", "path,w,h\n")])
def test_a_doubtful_column_order_draws_a_warning(folder, text):
    with pytest.warns(UserWarning, match="path, pid, camid"):
        read(folder, text)


@pytest.mark.parametrize("form", ["list", "dicts", "Records", "DataFrame"])
def test_an_unused_column_that_may_hold_the_cameras_draws_a_warning(folder, form):
    names = ["path", "pid", "view_id"]
    (folder / "list.csv").write_text(lines("{},{},{}\n", "path,pid,view_id\n"), "utf-8")
    records = {
        "list": lambda: folder / "list.csv",
        "dicts": lambda: [dict(zip(names, row, strict=True)) for row in ROWS],
        "Records": lambda: Records(ROWS, names),
        "DataFrame": lambda: pytest.importorskip("pandas").DataFrame(ROWS, columns=names),
    }[form]()
    with pytest.warns(UserWarning, match="camera 0.*'view_id'.*camid"):
        assert ImageListDataset(records, root=folder).num_cams == 1


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    ("text", "cameras"),
    [
        (lines("{0},{1},{2},{2}\n", "path,pid,view_id,camid\n"), 2),
        (lines("{0},{1},64{2},7,v{2}\n", "path,pid,w,n,note\n"), 1),
    ],
)
def test_other_unused_columns_draw_none(folder, text, cameras):
    assert read(folder, text).num_cams == cameras


@pytest.mark.parametrize("workers", [None, QUICK])
def test_an_image_that_changed_since_it_was_indexed_is_a_read_error(folder, workers):
    checked, unchecked = (ImageListDataset(ROWS, root=folder, check_files=c) for c in (True, False))
    Image.new("L", (30, 30), 200).save(folder / ROWS[1][0])
    with pytest.raises(ReadError, match=r"Item 1: .*b\.png: it changed"):
        load(checked, workers)
    assert unchecked[1]["img"].max() == 200


def test_an_open_zip_that_changed_is_a_read_error(folder, tmp_path):
    archive = shutil.make_archive(tmp_path / "set", "zip", folder)
    dataset = ImageListDataset(ROWS, root=archive)
    assert dataset[0]["img"].max() == 17
    with open(archive, "ab") as file:
        file.write(b"more")
    with pytest.raises(ReadError, match=r"Item 0: .*set\.zip: it changed"):
        dataset[0]


def test_one_truncated_jpeg_is_named_with_its_index(folder):
    path = folder / "cut.jpg"
    Image.effect_noise((64, 64), 60).save(path)
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(ReadError, match=r"Item 3: .*cut\.jpg.*truncated"):
        list(ImageListDataset([*ROWS, (path, 0, 0)], root=folder))


def test_a_public_list_gives_its_photographs(real_data):
    index = real_data / "dreambooth_objects" / "index.csv"
    truth = [line.split(",") for line in index.read_text().splitlines()[1:]]
    for item, (name, pid, *_) in zip(ImageListDataset(index), truth, strict=True):
        assert item["pid"] == int(pid)
        with Image.open(index.parent / name) as image:
            assert np.array_equal(item["img"].permute(1, 2, 0), image)
