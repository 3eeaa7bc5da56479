import csv
import io
import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpdata import MpdataError, RecordError
from mpdata.datasets.sources import locate
from mpdata.formats.lists import text
from mpdata.formats.lists.dialect import Expected, read_table
from mpdata.storage.mounts import Storage

HEADER = ["path", "pid", "camid"]
ROWS = [["my café/a 1.jpg", "1", "0"], ["b.JPG", "2", "1"], ["c.jpg", "-1", "1"]]


def read(folder, content, present=(), suffixes=(".jpg", ".wav")):
    (folder / "list").write_bytes(content if isinstance(content, bytes) else content.encode())
    expected = Expected("audio", suffixes, {"path", "file"}, set(present).__contains__)
    return read_table(text.ListText(Storage(), str(folder / "list")), expected)


def joined(rows, separator, ending="\n"):
    return "".join(separator.join(row) + ending for row in rows)


@pytest.mark.parametrize("header", [None, HEADER, ["Name", "Who", "Where"]])
@pytest.mark.parametrize("separator", [",", ", ", ";", "\t", "|", " ", "   "])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", "\n\n"])
def test_any_separator_and_line_ending_gives_the_same_rows(header, separator, ending, tmp_path):
    table = read(tmp_path, joined([header, *ROWS] if header else ROWS, separator, ending))
    assert (table.header, table.rows) == (header, ROWS)


@pytest.mark.parametrize(
    "encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_any_encoding_gives_the_same_rows(encoding, tmp_path):
    table = read(tmp_path, joined([HEADER, *ROWS], ",").encode(encoding))
    assert (table.header, table.rows) == (HEADER, ROWS)


@pytest.mark.parametrize(
    "top", ["My file, version 2\n\n", "File;;\n;;\n", "sep=;\n", "# made by hand\n", "[1] list\n"]
)
def test_what_stands_above_the_header_is_left_out(top, tmp_path):
    table = read(tmp_path, top + joined([HEADER, ROWS[0], [""] * 3, HEADER, *ROWS[1:]], ";"))
    assert (table.header, table.rows) == (HEADER, ROWS)
    assert table.lines[0] == top.count("\n") + 2


def test_a_title_with_no_header_is_left_out_with_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="line 1"):
        assert read(tmp_path, "Training set,,\n" + joined(ROWS, ",")).rows == ROWS


def test_a_doubtful_first_row_stays_a_row(tmp_path):
    assert read(tmp_path, "a.jgp,1,0\nb.jpg,2,1\n").rows[0] == ["a.jgp", "1", "0"]
    assert read(tmp_path, "a|one\nb.wav|two\n").rows[0] == ["a", "one"]


def test_empty_columns_are_left_out(tmp_path):
    assert read(tmp_path, joined([["", *row, "", ""] for row in ROWS], ",")).rows == ROWS


def test_the_files_that_exist_settle_the_separator(tmp_path):
    assert read(tmp_path, "a,b.wav\nc,d.wav\n", ["a,b.wav"]).rows == [["a,b.wav"], ["c,d.wav"]]
    assert read(tmp_path, "a,b.wav\nc,d.wav\n", ["b.wav"]).rows == [["a", "b.wav"], ["c", "d.wav"]]
    assert read(tmp_path, "1 0 a.jpg\n", ["a.jpg"]).rows == [["1", "0", "a.jpg"]]


@pytest.mark.parametrize("separator", "|\t")
def test_quotes_in_a_speech_list_are_literal(separator, tmp_path):
    rows = [["x1", '"Yes, so; it', 'it was,"'], ["x2", '"All of it."', "b\u2028c"]]
    assert read(tmp_path, joined(rows, separator), ["x1", "x2"]).rows == rows


CELL = st.text('ab ,;"é', min_size=1).map(str.strip).filter(bool)


@given(st.lists(st.tuples(CELL, CELL), min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_what_a_csv_writer_quotes_comes_back(tmp_path_factory, cells, separator):
    rows = [[f"{name}.wav", words] for name, words in cells]
    content = io.StringIO()
    csv.writer(content, delimiter=separator).writerows([["path", "text"], *rows])
    table = read(tmp_path_factory.mktemp("list"), content.getvalue(), [row[0] for row in rows])
    assert table.rows == rows


def test_json_lines_and_arrays_keep_their_values(tmp_path):
    rows = [{"path": "a.jpg", "pid": 1}, {"pid": "2", "path": "b.jpg", "more": 0.5}]
    for content in ("\n\n".join(map(json.dumps, rows)), json.dumps(rows, indent=1)):
        table = read(tmp_path, content)
        assert table.header == ["path", "pid", "more"]
        assert table.rows == [["a.jpg", 1, None], ["b.jpg", "2", 0.5]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "lists no files"),
        ("path,pid\n", "lists no files"),
        ("path,text\na.wav,one, two\n", "line 2: it has 3 fields"),
        ('path,text\na.wav,"one\nb.wav,two"\n', "line 2: a quote opens"),
        ('{"path": "a.jpg"}\n{"path": \n', "line 2: it is not one whole JSON"),
        ('{\n"data": [],\n"n": 0\n}', "line 1: it is one JSON object"),
        ('[\n{"path": "a.jpg"},\n{"path": }\n]', "line 3: it is not valid JSON"),
        (b"PK\x03\x04....", "Save the list as CSV"),
        (b"a.jpg,1\nRIFF\0\0\0\0WAVEfmt ", "list: it is not text"),
        ("a.jpg,1\n" + "x" * (text.MAX_LINE + 1), "line 2: it is over the limit"),
    ],
    ids=range(10),
)
def test_a_bad_list_is_refused_by_line(content, message, tmp_path):
    with pytest.raises(MpdataError, match=message):
        read(tmp_path, content)


@given(st.binary(max_size=60) | st.text('a.jpg,;|"\n\t 1#{[', max_size=40))
def test_any_content_gives_a_table_or_an_mpdata_error(tmp_path_factory, content):
    try:
        table = read(tmp_path_factory.mktemp("list"), content)
    except (RecordError, OSError) as error:
        assert isinstance(error, MpdataError) and "list" in str(error)
    else:
        assert len(table.rows) == len(table.lines) > 0


def test_a_name_is_tried_in_each_folder_with_either_slash(tmp_path):
    (tmp_path / "second" / "x").mkdir(parents=True)
    (tmp_path / "second" / "x" / "a.wav").touch()
    folders = [str(tmp_path / "first"), str(tmp_path / "second")]
    assert locate(Storage(), "x\\a.wav", folders) == os.path.join(folders[1], "x", "a.wav")
    assert locate(Storage(), "x/b.wav", folders) == os.path.join(folders[0], "x", "b.wav")


@pytest.mark.parametrize(("separator", "stated"), [("|", "|"), (", ", ","), ("   ", " ")])
def test_a_table_states_its_separator(tmp_path, separator, stated):
    assert read(tmp_path, joined(ROWS, separator)).separator == stated


@pytest.mark.parametrize(("stored", "listed"), [("\xe9", "e\u0301"), ("e\u0301", "\xe9")])
def test_a_name_is_found_however_its_accents_are_composed(tmp_path, stored, listed):
    (tmp_path / stored).touch()
    assert os.path.samefile(locate(Storage(), listed, [str(tmp_path)]), tmp_path / stored)


def test_a_json_list_with_a_bad_first_line_is_not_read_as_csv(tmp_path):
    (tmp_path / "a.jsonl").write_text('clips\n{"path": "a.wav", "text": "x"}\n')
    with pytest.raises(RecordError, match=r"line 1: .*JSON"):
        read_table(
            text.ListText(Storage(), str(tmp_path / "a.jsonl")),
            Expected("audio", (".wav",), {"path"}, os.path.isfile),
        )
