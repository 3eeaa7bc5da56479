"""Whatever a list holds, reading it ends in rows or an MpdataError, and its cost is linear."""

import json
import random
import time
import tracemalloc

import pytest

from mpdata import ListFile, MpdataError
from mpdata.datasets.audio.list_files import read_entries
from mpdata.datasets.images import rows as image_rows
from mpdata.datasets.images.root import ImageRoot
from mpdata.formats.lists.text import ListText
from mpdata.storage.mounts import Storage

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

KEYED = {"u": {"wav": {"file": "{root}/a.wav", "start": 0, "stop": 9}, "wrd": "x"}}
SEEDS = {
    "metadata.csv": "a|One, two.|One, two.\na|In 3|In three\n",
    "vits.txt": "a.wav|0|One two\na.wav|1|Three\n",
    "header.csv": 'path,start,end,text\na.wav,0.5,1," One, ""two"""\n',
    "wav.scp": "r a.wav\ns a.wav\n",
    "segments": "u r 0 1\nv s 0.5 -1\n",
    "nemo.json": '{"audio_filepath": "a.wav", "duration": 1, "text_filepath": "a.txt"}\n' * 2,
    "array.json": '[\n["a.wav", "x"],\n["a.jpg", 1]\n]',
    "fairseq.tsv": ".\na.wav\t80\na.wav\t90\n",
    "keyed.json": json.dumps(KEYED, indent=1),
    "brain.csv": "ID,duration,wav,start,stop\nu,1.0,$root/a.wav,0,8000\n",
    "letters.lst": "u a.wav 10.5 one two\nv a.wav 11.5 three\n",
    "vox.txt": "id1 id1/v/a.wav\nid2 id2/v/a.wav\n",
    "sovits.list": "a.wav|ann|en|One two\n",
    "urban.csv": "slice_file_name,fsID,start,end,fold\na.wav,7,3,4,1\n",
    "deep.csv": "a.wav,a.txt\na.wav,a.txt\n",
    "vehicles.txt": "0000101 7\n0000102 8\n",
    "people.csv": "path,pid,camid\na.jpg,1,0\na.jpg,2,1\n",
    "people.txt": "a.jpg 1 0\na.jpg 2 1\n",
}
PIECES = [
    *' \t\n\r,;|"#{}[]:/\\~$.-0é\0\x1a\ufeff',
    *("null", "[]", "{}", "true", "1e999", "9" * 5000, '"\\u0000"', '"\\ud800"', '"~\\u0000"'),
    *("a.wav", "a.jpg", "path", "ID", "sep=", "x://", "../"),
]
COLUMNS = [None] * 4 + [["path", "text"], ["pid", "path"], {"path": "wav"}, {"end": None}]


@pytest.fixture
def read(tmp_path):
    for name in ("a.wav", "a.jpg", "a.txt"):
        (tmp_path / name).write_text("words")

    def read(name, data, columns=None):
        (tmp_path / name).write_bytes(data)
        stated = ListFile(tmp_path / name.replace("segments", "wav.scp"), columns=columns)
        for parse in (
            lambda: read_entries(ListText(Storage(), stated.path, stated), ""),
            lambda: image_rows.split(stated, ImageRoot(None)).lines,
        ):
            try:
                assert parse()
            except MpdataError:
                pass
            except Exception as error:
                raise AssertionError(f"{data[:300]!r} with columns={columns}") from error

    (tmp_path / "wav.scp").write_text(SEEDS["wav.scp"])
    return read


def damaged(text, rng):
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(text) + 1)
        stop = start + rng.choice([0, 0, 1, 3, 7, 40])
        if rng.random() < 0.3 and (opening := text.find('"', start)) >= 0:  # A whole JSON string.
            start, stop = opening, max(opening, text.find('"', opening + 1)) + 1
        text = text[:start] + rng.choice(["", *PIECES]) + text[stop:]
    data = text.encode(rng.choice(["utf-8"] * 8 + ["utf-16"]))
    return data[:-1] if rng.random() < 0.05 else data


@pytest.mark.parametrize("name", SEEDS)
def test_a_damaged_list_gives_rows_or_an_mpdata_error(read, name):
    rng = random.Random(name)
    for _ in range(60):
        read(name, damaged(SEEDS[name], rng), rng.choice(COLUMNS))


LONG, MANY = 100_000, 3000
STRETCHED = {
    **{
        f"a run of {run!r}": f"a.wav|x\n{run * (LONG // len(run))}!\na.wav|x\n"
        for run in ("1", " ", '"', "1_/", "{", "[", "$a")
    },
    "numbers after a folder": "/x\na.wav" + " 1" * (LONG // 10) + "x\n",
    "open quotes": "a.wav," + ' "a' * (LONG // 10) + "\n",
    "one wide row": "a.wav,1\n" * MANY + "a.wav" + "," * LONG + "x\n",
    "a wide header": "path" + ",c" * (LONG // 10) + "\n" + "a.wav,1\n" * MANY,
    "a key for each row": "".join(f'{{"path": "a.wav", "k{n}": 1}}\n' for n in range(MANY)),
    "deep JSON": '{"u": ' * MANY + "1" + "}" * MANY,
}


@pytest.mark.parametrize("shape", STRETCHED)
def test_a_stretched_list_stays_within_bounds(read, shape):
    """The bounds are far above linear cost, and below quadratic. Load does not add CPU time."""
    read("list.txt", b"a.wav|x\n")  # The imports are not counted.
    data, start = STRETCHED[shape].encode(), time.process_time()
    tracemalloc.start()
    try:
        read("list.txt", data)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 50e6 and time.process_time() - start < 20
