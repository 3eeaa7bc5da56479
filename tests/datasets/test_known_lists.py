"""Well-known lists are recognised, doubtful ones draw a warning, and ListFile settles the rest."""

import ast
import json
import re

import numpy as np
import pytest
import soundfile
from PIL import Image

from mpdata import (
    ArgumentError,
    AudioChunkDataset,
    ImageListDataset,
    ListFile,
    RecordError,
    ReidSplits,
    scan,
)
from mpdata.formats.lists.dialect import Expected, read_table
from mpdata.formats.lists.text import ListText
from mpdata.storage.mounts import Storage

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

RAMP = np.arange(8000, dtype=np.float32) / 8000


def save(path, *lines, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), encoding)
    return path


def record(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / name, RAMP, 8000, "FLOAT")
    return [str(folder / name) for name in names]


def draw(folder, *names):
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        Image.new("L", (2, 2)).save(folder / name)
    return [str(folder / name) for name in names]


def assert_spans(dataset, *spans):
    for item, (start, stop) in zip(dataset, spans, strict=True):
        np.testing.assert_array_equal(item["audio"][0], RAMP[start:stop])


def filled(dataset):
    """The text columns that hold anything."""
    names = ("id", "speaker", "text", "normalized_text")
    columns = {name: list(dataset.records.column(name)) for name in names}
    return {name: cells for name, cells in columns.items() if any(cells)}


@pytest.fixture
def folder(tmp_path):
    record(tmp_path, "a.wav", "b.wav", "s1/v/a.wav", "s1/v/b.wav")
    save(tmp_path / "a.txt", "Up we go")
    save(tmp_path / "b.txt", "And", "down")
    return tmp_path


SAID = {"text": ["Up we go", "And down"]}
BY_ONE = {**SAID, "speaker": ["s1", "s1"]}


@pytest.mark.parametrize(
    ("name", "lines", "truth"),
    [
        ("w.lst", ["u a.wav 1000 Up we go", "v b.wav 1000 And down"], {**SAID, "id": ["u", "v"]}),
        (
            "w.txt",
            ["u\ta.wav\t1.5\tUp we go", "v\tb.wav\t2.5\t"],
            {"text": ["Up we go", ""], "id": ["u", "v"]},
        ),
        ("w.lst", ['u a.wav 10.5 say "no" twice'], {"text": ['say "no" twice'], "id": ["u"]}),
        ("vox.txt", ["s1 s1/v/a.wav", "s1 s1/v/b.wav"], {"speaker": ["s1", "s1"]}),
        ("vox.txt", ["s1 s1/v/a.wav"], {"speaker": ["s1"]}),
        ("g.list", ["a.wav|s1|EN|Up we go", "b.wav|s1|yue|And down"], BY_ONE),
        ("d.csv", ["a.wav,a.txt", "b.wav,b.txt"], SAID),
        ("d.csv", ["a.txt,a.wav", "b.txt,b.wav"], SAID),
        (
            "n.json",
            ['{"audio_filename": "a.wav", "duration": 1, "text_filepath": "a.txt"}'],
            {"text": ["Up we go"]},
        ),
        (
            "lj.csv",
            ["a|At 9|At nine", "b|Go on|Go on"],
            {"id": ["a", "b"], "text": ["At 9", "Go on"], "normalized_text": ["At nine", "Go on"]},
        ),
        (
            "piper.csv",
            ["a|Jo Li|Up we go", "b|Jo Li|And down"],
            {**SAID, "id": ["a", "b"], "speaker": ["Jo Li"] * 2},
        ),
        (
            "b.csv",
            [
                "ID,duration,wav,spk_id,wrd",
                "u,1,$top/a.wav,s1,Up we go",
                "v,1,$top/b.wav,s1,And down",
            ],
            {**BY_ONE, "id": ["u", "v"]},
        ),
        (
            "t.txt",
            ["a.wav|门已经关上了|3", "b.wav|好|3"],
            {"text": ["门已经关上了", "好"], "speaker": ["3", "3"]},
        ),
        (
            "t.txt",
            ["a.wav|小明|好。", "b.wav|小红|走吧。"],
            {"text": ["好。", "走吧。"], "speaker": ["小明", "小红"]},
        ),
        (
            "q.csv",
            ["path,speaker,text", '" a.wav"," s1 "," up "', "b.wav, s1 , down "],
            {"text": [" up ", "down"], "speaker": ["s1"] * 2},
        ),
    ],
)
def test_a_known_list_gives_each_column_its_role(folder, name, lines, truth):
    assert filled(AudioChunkDataset(save(folder / name, *lines))) == truth


def test_fairseq_paths_start_at_root_else_the_first_line_else_the_list(tmp_path):
    far, near, own = (record(tmp_path / top, "x/a b.wav") for top in ("far", "near", "own"))
    listed = save(tmp_path / "near" / "train.tsv", tmp_path / "far", "x/a b.wav\t8000")
    dataset = AudioChunkDataset(listed)
    assert dataset.records.column("path") == far and not filled(dataset)
    assert AudioChunkDataset(listed, root=tmp_path / "own").records.column("path") == own
    save(listed, "/moved/away", "x/a b.wav\t8000")
    assert AudioChunkDataset(listed).records.column("path") == near


def test_gpt_sovits_paths_from_another_machine_are_found_under_root(folder):
    listed = save(folder / "g.list", "D:\\voice\\b.wav|s1|zh|好。")
    assert AudioChunkDataset(listed, root=folder).records[0][0] == str(folder / "b.wav")


def test_urbansound8k_slices_are_whole_files_in_their_folds(tmp_path):
    files = record(tmp_path / "audio", "fold1/7-0.wav", "fold10/7-1.wav")
    header = "slice_file_name,fsID,start,end,fold,class"
    listed = save(
        tmp_path / "metadata" / "u.csv", header, "7-0.wav,7,0.5,1,1,x", "7-1.wav,7,60,61,10,y"
    )
    for root in (None, tmp_path, tmp_path / "audio"):
        dataset = AudioChunkDataset(listed, root=root)
        assert dataset.records.column("path") == files
        assert_spans(dataset, (0, 8000), (0, 8000))
    expected = Expected("audio", (".wav",), (), lambda name: False)
    table = read_table(ListText(Storage(), str(listed)), expected)
    assert table.header == header.split(",") and table.column(5) == ["x", "y"]


@pytest.mark.parametrize("indent", [None, 2])
def test_speechbrain_json_cuts_by_samples(folder, indent):
    parts = [{"start": 10, "stop": 75}, {"start": 7000}, {"start": 5, "stop": 5}, {"stop": 8100}]
    rows = {f"u{n}": {"wav": {"file": "{data_root}/a.wav", **p}} for n, p in enumerate(parts)}
    rows["whole"] = {"wav": "b.wav", "words": "Go on"}
    dataset = AudioChunkDataset(save(folder / "t.json", json.dumps(rows, indent=indent)))
    assert_spans(dataset, (10, 75), (7000, 8000), (5, 8000), (0, 8000), (0, 8000))
    assert filled(dataset) == {"id": list(rows), "text": ["", "", "", "", "Go on"]}


def test_a_chosen_speechbrain_column_brings_its_own_span(folder):
    row = {n: {"file": "{top}/a.wav", "start": s} for n, s in (("wav", 10), ("clean", 20))}
    listed = save(folder / "t.json", json.dumps({"u": row}))
    assert_spans(AudioChunkDataset(ListFile(listed, columns={"path": "clean"})), (20, 8000))


@pytest.mark.parametrize("times", ["2000,6000", "0.25,0.75"])
def test_speechbrain_csv_times_are_samples_or_seconds(folder, times):
    listed = save(folder / "t.csv", "ID,duration,wav,start,stop", f"u,0.5,a.wav,{times}")
    assert_spans(AudioChunkDataset(listed), (2000, 6000))


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("t.json", '{"u": {"wav": "a.wav"}, "u": {"wav": "b.wav"}}', "'u' occurs more than once"),
        ("t.json", '{"u": {"wav": {"files": ["a.wav", "b.wav"]}}}', "joins 2 files"),
        ("t.json", '{"u": {"wav": {"file": "a.wav", "start": 0.5}}}', "not a number of samples"),
        ("t.json", '{"u": {"wav": {"file": "a.wav", "start": 9000}}}', "has 8,000 samples"),
        ("t.csv", "take,start,end\n-,s,s\na.wav,0.25,0.5", "line 2"),
    ],
)
def test_a_bad_row_of_a_known_list_is_refused(folder, name, content, words):
    with pytest.raises(RecordError, match=words):
        AudioChunkDataset(save(folder / name, content))


def test_only_an_offset_moves_the_start_of_a_nemo_clip(folder):
    row = {"audio_filepath": "a.wav", "duration": 0.5, "start_time": 0.25, "end_time": 0.3}
    listed = save(folder / "t.json", json.dumps(row))
    with pytest.warns(UserWarning, match="'start_time' is ignored.*columns="):
        assert_spans(AudioChunkDataset(listed), (0, 4000))
    assert_spans(AudioChunkDataset(ListFile(listed, columns={"offset": None})), (0, 4000))
    moved = ListFile(listed, columns={"offset": "start_time"})
    assert_spans(AudioChunkDataset(moved), (2000, 6000))
    assert_spans(AudioChunkDataset(save(listed, json.dumps(row | {"offset": 0.5}))), (4000, 8000))


def test_a_missing_transcript_is_left_empty_with_a_warning(folder):
    with pytest.warns(UserWarning, match=r"1 of 2 transcripts(.|\n)*gone\.txt"):
        dataset = AudioChunkDataset(save(folder / "d.csv", "a.wav,a.txt", "b.wav,gone.txt"))
    assert filled(dataset) == {"text": ["Up we go", ""]}


def test_vehicleid_images_are_found_from_the_list_or_a_root(tmp_path):
    files = draw(tmp_path / "image", "0000005.jpg", "0000019.jpg")
    listed = save(tmp_path / "train_test_split" / "train_list.txt", "0000005 31", "0000019 4")
    for root in (None, tmp_path, tmp_path / "image"):
        assert ImageListDataset(listed, root=root).records == [(files[0], 31, 0), (files[1], 4, 0)]
    assert "Decoded 2 images" in str(scan(listed, progress=False))


@pytest.mark.parametrize(
    "lines",
    [
        ["a.wav\t8000", "b.wav\t7000"],
        ["ann a.wav", "ann b.wav"],
        ["a.wav,dog", "b.wav,dog"],
        ["a.wav|b.wav", "b.wav|a.wav"],
        ["1 a.wav b.wav", "0 b.wav a.wav", "1 b.wav b.wav"],
        ["a.wav|1.5|Up we go", "b.wav|2.5|And down"],
        ["a.wav|Up we go|ap wi gou", "b.wav|And down|and daun"],
        ["a.wav|yes|ann", "b.wav|no|ann"],
        ["a.wav|Jo Li|yes", "b.wav|Jo Li|no"],
        ["u a.wav 1.5 Up", "v a.wav 1.5 we", "w a.wav go on"],
        ["a.wav 3 Up we go", "b.wav 4 And down"],
        [f"u{n}|a.wav|Take {n}" for n in range(20)],
    ],
)
def test_a_doubtful_list_warns_with_the_columns_that_confirm_it(folder, lines):
    listed = save(folder / "list.txt", *lines)
    with pytest.warns(UserWarning, match="no header") as caught:
        guessed = AudioChunkDataset(listed)
    columns = ast.literal_eval(re.search(r"columns=(\[.*?\])", str(caught[0].message))[1])
    assert AudioChunkDataset(ListFile(listed, columns=columns)).records == guessed.records


@pytest.mark.parametrize(
    ("lines", "columns", "span"),
    [
        (
            ["s1 x a.wav 0.25 0.5 Up we go"],
            ["speaker", "mood", "path", "start", "end", "text"],
            (2000, 4000),
        ),
        (
            ["Up we go;a.wav;5;9;s1"],
            ["text", "path", "start_sample", "end_sample", "speaker"],
            (5, 9),
        ),
        (['["s1", "a.wav", "Up we go"]'], ["speaker", "path", "text"], (0, 8000)),
        (
            ["who,take,said", "s1,a.wav,Up we go"],
            {"speaker": "who", "path": "take", "text": "said"},
            (0, 8000),
        ),
        (
            ["path,text,speaker,len", "a.wav,s1,Up we go,0.5"],
            {"speaker": "text", "text": "speaker", "duration": "len"},
            (0, 4000),
        ),
        (
            ["path,speaker,text,start,end", "a.wav,s1,Up we go,60,61"],
            {"start": None, "end": None},
            (0, 8000),
        ),
    ],
)
def test_stated_columns_replace_every_guess(folder, lines, columns, span):
    dataset = AudioChunkDataset(ListFile(save(folder / "no suffix", *lines), columns=columns))
    assert filled(dataset) == {"speaker": ["s1"], "text": ["Up we go"]}
    assert_spans(dataset, span)


@pytest.mark.parametrize(
    ("content", "columns", "error", "words"),
    [
        ("a.wav|x", "path", ArgumentError, "list of names"),
        ("a.wav|x", ["path", "path"], ArgumentError, "its own name"),
        ("a.wav|x", ["path", "speaker", "text"], RecordError, "3 names"),
        ("a.wav|x|y", ["path", "text"], RecordError, "line 1: it has 3 fields"),
        ("a.wav|x", {"text": "said"}, ArgumentError, "no header"),
        ("path|said\na.wav|x", {"said": "text"}, ArgumentError, "no role"),
        ("path|said\na.wav|x", {"text": "told"}, ArgumentError, "'told'.*'said'"),
    ],
)
def test_columns_that_do_not_fit_are_refused(folder, content, columns, error, words):
    with pytest.raises(error, match=words):
        AudioChunkDataset(ListFile(save(folder / "list.txt", content), columns=columns))


def test_a_listfile_stands_among_other_sources_and_in_scan(folder):
    for part in "12":
        save(folder / f"part{part}.dat", "да нет|a.wav", encoding="cp1251")
    stated = ListFile(folder / "part*.dat", columns=["text", "path"], encoding="cp1251")
    dataset = AudioChunkDataset(iter([folder / "b.wav", stated]))
    assert filled(dataset) == {"text": ["", "да нет", "да нет"]}
    assert scan([stated, folder / "b.wav"], progress=False).ok
    with pytest.raises(ArgumentError, match="is a folder"):
        AudioChunkDataset(ListFile(folder))


def test_a_stated_encoding_holds_for_the_files_beside_a_list(folder):
    save(folder / "text", "r да", encoding="cp1251")
    stated = ListFile(save(folder / "wav.scp", "r a.wav"), encoding="cp1251")
    assert filled(AudioChunkDataset(stated)) == {"id": ["r"], "text": ["да"]}


def test_image_lists_take_stated_columns(tmp_path):
    a, b, c = draw(tmp_path, "a.png", "b.png", "c.png")
    train = ListFile(save(tmp_path / "t", "2 x 9 a.png"), columns=["camid", "note", "pid", "path"])
    own = {"path": "shot", "pid": "who", "camid": "label"}
    query = ListFile(save(tmp_path / "q", "label,who,shot", "1,5,b.png"), columns=own)
    lines = "path,pid,camera", "c.png,5,1"
    gallery = ListFile(save(tmp_path / "g", *lines), columns={"camid": None})
    splits = ReidSplits(train, query, gallery, relabel=False)
    records = [list(one.records) for one in (splits.train, splits.query, splits.gallery)]
    assert records == [[(a, 9, 2)], [(b, 5, 1)], [(c, 5, 0)]]
    assert scan([train, query], progress=False).ok
    with pytest.raises(ArgumentError, match="is the pid"):
        ImageListDataset(ListFile(train, columns=["camid", "note", "who", "path"]))
