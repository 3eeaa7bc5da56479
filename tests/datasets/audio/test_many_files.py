"""What is done for all files at once equals what is done for each alone."""

import io
import os
import random
import struct
import warnings
import zipfile

import numpy as np
import pytest
import soundfile

from mpdata import AudioChunkDataset, ReadError, RecordError
from mpdata.datasets.audio.finder import Finder
from mpdata.datasets.audio.headers import clips_in
from mpdata.formats.audio import libsndfile
from mpdata.formats.lists.text import ListText
from mpdata.formats.spans import place_of
from mpdata.storage.local import LOCAL, NO_STAMP
from mpdata.storage.mounts import Storage
from mpdata.storage.paths import is_hidden, natural_order, naturally_sorted, without_hidden
from mpdata.storage.store import Store

FORMS = [
    *(("WAV", subtype) for subtype in ("PCM_16", "PCM_16", "PCM_U8", "PCM_24", "FLOAT", "ULAW")),
    *((form, "PCM_16") for form in ("WAVEX", "RF64", "FLAC")),
]


def sized(data, riff=None, samples=None):
    """A file whose header states these sizes. By default the outer one is right."""
    data, at = bytearray(data), data.find(b"data")
    data[4:8] = struct.pack("<I", len(data) - 8 if riff is None else riff)
    if samples is not None and at > 0:
        data[at + 4 : at + 8] = struct.pack("<I", samples)
    return bytes(data)


def with_chunk(data, size):
    at = data.find(b"data")
    return sized(data[:at] + b"JUNK" + struct.pack("<I", size) + bytes(size) + data[at:])


def with_first_samples(data, first):
    at = data.find(b"data") + 8
    return data[:at] + first + data[at + len(first) :]


CHANGES = [
    lambda data, rng: data[: rng.randrange(len(data))],
    lambda data, rng: sized(data[:-5]),
    lambda data, rng: sized(data[:-1], samples=len(data) - data.find(b"data") - 9),
    lambda data, rng: sized(data, 0, 0),
    lambda data, rng: sized(data, 2**32 - 1, 2**32 - 1),
    lambda data, rng: sized(data, samples=8),
    lambda data, rng: data * 2,
    lambda data, rng: sized(data * 2),
    lambda data, rng: data + rng.randbytes(rng.choice([1, 700])),
    lambda data, rng: sized(data + b"LIST\4\0\0\0INFO"),
    lambda data, rng: with_chunk(data, rng.choice([0, 600, 4044, 5000])),
    lambda data, rng: with_first_samples(data, rng.choice([b"wvpk", b"OggS"])),
    lambda data, rng: data[: (at := rng.randrange(44))] + rng.randbytes(1) + data[at + 1 :],
]


def write_any(path, rng):
    (form, subtype), file = rng.choice(FORMS), io.BytesIO()
    shape = rng.choice([1, 2, 50, 301, 3000]) + rng.randrange(3), rng.choice([1, 1, 2])
    values = np.random.default_rng(rng.getrandbits(32)).uniform(-1, 1, shape)
    soundfile.write(file, values, rng.choice([8000, 8000, 16000]), subtype, None, form)
    data = file.getvalue()
    path.write_bytes(rng.choice(CHANGES)(data, rng) if rng.random() < 0.4 else data)


def each_alone(paths, storage):
    """The signals and the bad files, with libsndfile asked about every one."""
    good, bad = [], []
    for path in paths:
        libsndfile._confirmed.clear()
        try:
            signals = clips_in(storage.of(path), path)
        except (ReadError, FileNotFoundError):
            signals = []
        good += [signal for signal in signals if signal.samples]
        bad += [path] * (not signals or not signals[0].samples)
    return good, bad


def assert_indexed_as_each_alone(source, paths, **options):
    good, bad = each_alone(paths, Storage())
    options |= {"sample_rate": 8000, "resample": True}
    with pytest.raises(RecordError) as caught:
        AudioChunkDataset(source, **options)
    assert [problem.path for problem in caught.value.problems] == bad
    with warnings.catch_warnings(record=True) as left_out:
        warnings.simplefilter("always")
        dataset = AudioChunkDataset(source, on_error="replace", **options)
    assert len(left_out) == len(bad)
    assert list(dataset._clip_signals) == good
    assert list(dataset._clip_places) == list(map(place_of, good))
    assert list(dataset.records.column("path")) == [signal.path for signal in good]


@pytest.mark.parametrize("seed", range(2))
def test_the_index_equals_probing_each_file_alone_as_files_change(tmp_path, seed):
    rng, folder = random.Random(seed), tmp_path / "data"
    folder.mkdir()
    for turn in range(3):
        for number in rng.sample(range(250), 30 if turn else 200):
            write_any(folder / f"{number}.wav", rng)
            os.utime(folder / f"{number}.wav", (0, 10**9 + turn))
        for path in rng.sample(sorted(folder.iterdir()), 5):
            path.unlink()
        paths = sorted(map(str, folder.iterdir()), key=natural_order)
        assert_indexed_as_each_alone(folder, paths, cache=tmp_path / "cache")
    named = rng.choices([*paths, str(folder / "absent.wav")], k=100)
    assert_indexed_as_each_alone(named, named, cache=tmp_path / "cache")
    assert_indexed_as_each_alone(paths[::-1], paths[::-1], cache=tmp_path / "cache")
    with zipfile.ZipFile(archive := tmp_path / "data.zip", "w") as file:
        for path in paths[:80]:
            file.write(path, os.path.basename(path), rng.choice([0, zipfile.ZIP_DEFLATED]))
    assert_indexed_as_each_alone(archive, [str(archive / name) for name in file.namelist()])


def test_a_wav_file_of_a_known_kind_with_the_name_of_an_array_is_refused(tmp_path):
    for name in ("a.wav", "b.npy"):
        soundfile.write(tmp_path / name, np.zeros(9), 8000, format="WAV")
    with pytest.raises(RecordError, match=r"1 of 2 clips(.|\n)*b\.npy"):
        AudioChunkDataset([tmp_path / "a.wav", tmp_path / "b.npy"])


def test_a_source_of_many_names_equals_each_name_alone(tmp_path, monkeypatch):
    for name in ("a.wav", "B.WAV", "x.wav/c.wav", "~/d.wav", "home/d.wav", "e[1].wav", "f.rare"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        soundfile.write(tmp_path / name, np.zeros(9), 8000, format="WAV")
    (tmp_path / "list.txt").write_text("a.wav\n")
    with zipfile.ZipFile(tmp_path / "z.zip", "w") as file:
        file.write(tmp_path / "a.wav", "g.wav")
    monkeypatch.chdir(tmp_path)
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    meanings = {
        **{name: name for name in ("a.wav", "B.WAV", "e[1].wav", "f.rare", "z.zip/g.wav")},
        **dict.fromkeys(["./a.wav", "home/../a.wav", tmp_path / "a.wav", b"a.wav"], "a.wav"),
        **dict.fromkeys(["a*.wav", "list.txt", f"{tmp_path}//a.wav"], "a.wav"),
        **{"x.wav": "x.wav/c.wav", "~/d.wav": "home/d.wav", "z.zip": "z.zip/g.wav"},
    }
    rng = random.Random(0)
    for _ in range(40):
        names = rng.choices(list(meanings), k=rng.randrange(1, 6))
        dataset = AudioChunkDataset(names, cache=tmp_path / "cache")
        assert list(dataset.paths) == [str(tmp_path / meanings[name]) for name in names]


def test_stamps_and_excerpts_of_local_files_are_those_of_any_store(tmp_path):
    paths = []
    for size, time in [(1, 0), (511, -5), (512, 1), (513, 10**10), (4100, 10**9), (9001, 7)]:
        paths.append(path := str(tmp_path / str(size)))
        (tmp_path / str(size)).write_bytes(random.Random(size).randbytes(size))
        os.utime(path, (0, time if os.name != "nt" else abs(time)))
        assert LOCAL.excerpt(path) == Store.excerpt(LOCAL, path)
        assert LOCAL.stamps([path]).tolist() == [LOCAL.stamp(path)]
    others = [str(tmp_path), str(tmp_path / "absent"), "a\0b"]
    assert LOCAL.stamps(paths + others).tolist() == [*map(LOCAL.stamp, paths), *[NO_STAMP] * 3]


def test_names_are_sorted_and_hidden_as_each_is_alone():
    rng = random.Random(0)
    pieces = [*"0019ab._-/\\ é\1\udc80😀", "10", "007", "__MACOSX", "9" * 30]
    for _ in range(300):
        rare = rng.choice([[], [], [], ["\0"], ["1" * 70]])
        names = [
            "".join(rng.choices(pieces + rare, k=rng.randrange(6)))
            for _ in range(rng.randrange(20))
        ]
        assert naturally_sorted(names) == sorted(names, key=natural_order)
        files = ["/.a/" + name for name in names]
        assert without_hidden(files, 4) == [file for file in files if not is_hidden(file[4:])]


def test_the_names_of_a_list_are_found_as_each_is_alone(tmp_path, monkeypatch):
    rng, stems = random.Random(0), ["a", "b", "c", "x/d", "é", "e[1]", "f.wav"]
    places = ["list", "list/wavs", "list/clips", "here", "here/wavs"]
    for place in places:
        (tmp_path / place / "x").mkdir(parents=True)
        for stem in rng.sample(stems, 4):
            (tmp_path / place / (stem + rng.choice(["", ".wav", ".flac"]))).touch()
    (tmp_path / "list" / "a.txt").write_text("a\n")
    monkeypatch.chdir(tmp_path / "here")
    finder = Finder(ListText(Storage(), str(tmp_path / "list" / "a.txt")), "")
    starts = ["", "./", "../here/", f"{tmp_path}/here//", "x/../"]
    names = [a + b + c for a in starts for b in [*stems, "x\\d", "x"] for c in ("", ".wav")]
    found = dict(zip(names, finder.paths(names), strict=True))
    assert {name: path for name, path in found.items() if os.path.isfile(path)} == {
        name: path for name in names if (path := finder.find(name))
    }
