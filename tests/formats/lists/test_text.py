import pytest

from mpdata import ArgumentError, ListFile, RecordError
from mpdata.formats.lists.text import read_lines
from mpdata.storage.local import LOCAL

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def read(folder, data, encoding=None):
    (folder / "list").write_bytes(data)
    return read_lines(LOCAL, str(folder / "list"), encoding)


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
@pytest.mark.parametrize("line", ["a.wav|~{x~} +AGE-", "a.wav|Zoë", "a.wav|门开着。"])
def test_unicode_is_read_without_a_warning(tmp_path, encoding, line):
    assert read(tmp_path, f"{line}\r\nb.wav|x\r\n".encode(encoding)) == [line, "b.wav|x"]


@pytest.mark.parametrize(
    ("encoding", "named", "line"),
    [
        *(("cp1252", "cp1252", f"{w}.jpg,1") for w in ("Zoë", "Muñoz", "così è", "don’t", "£5 €6")),
        ("gbk", "gb18030", "a.wav|今天早上的天气很好。"),
        ("shift_jis", "cp932", "a.wav|きょうはいい天気ですね。"),
        ("euc_kr", "cp949", "a.wav|오늘은 날씨가 좋습니다."),
    ],
)
def test_a_guess_that_is_not_unicode_is_named(tmp_path, encoding, named, line):
    with pytest.warns(UserWarning, match=f"read as {named}.*encoding="):
        assert read(tmp_path, line.encode(encoding)) == [line]


def test_an_accent_far_down_a_list_counts(tmp_path):
    lines = ["a.wav|plain words"] * 20_000 + ["b.wav|Zoë"]
    assert read(tmp_path, "\n".join(lines).encode()) == lines
    with pytest.warns(UserWarning, match="Zoë"):
        assert read(tmp_path, "\n".join(lines).encode("cp1252")) == lines


def test_another_code_page_needs_its_name(tmp_path):
    data = "a.wav|доброе утро".encode("cp1251")
    with pytest.warns(UserWarning, match="encoding="):
        read(tmp_path, data)
    assert read(tmp_path, data, "cp1251") == ["a.wav|доброе утро"]


def test_a_wrong_encoding_is_refused_by_line(tmp_path):
    with pytest.raises(RecordError, match=r"line 2: it is not utf-8.*encoding="):
        read(tmp_path, "a.jpg\né.jpg\n".encode("cp1252"), "utf-8")


def test_the_marks_of_dos_and_of_joined_files_are_dropped(tmp_path):
    assert read(tmp_path, b"a.wav\r\nb.wav\x1a") == ["a.wav", "b.wav"]
    assert read(tmp_path, "a.wav\n".encode("utf-8-sig") * 2) == ["a.wav"] * 2


@pytest.mark.parametrize("encoding", ["no such", "base64", 8, ""])
def test_an_unknown_encoding_is_refused_at_once(encoding):
    with pytest.raises(ArgumentError, match="encoding"):
        ListFile("a.txt", encoding=encoding)
