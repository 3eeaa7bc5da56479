"""Zip and tar files give what their unpacked files do, or are refused by name."""

import io
import json
import os
import shlex
import shutil
import subprocess
import tarfile
import threading
import zipfile

import h5py
import numpy as np
import pytest
import soundfile
from PIL import Image

import mpdata
from mpdata.storage.mounts import Storage
from mpdata.storage.store import STORES, Store
from tests.helpers import PICKLING, QUICK, load
from tests.servers import web  # noqa: F401
from tests.storage.test_every_store import packed

RANDOM = np.random.default_rng(0)
SOUND = RANDOM.integers(-9999, 9999, 40_000).astype("<i2")
PIXELS = RANDOM.integers(0, 256, (4, 6, 3), np.uint8)
ROWS = RANDOM.random((6, 30_000))  # Over a megabyte, so that it is not inflated whole.
LONG = "é" * 40 + "/" + "n" * 90 + ".bin"


def saved(write):
    write(file := io.BytesIO())
    return file.getvalue()


def write_hdf5(file):
    with h5py.File(file, "w") as hdf5:
        hdf5.create_dataset("x", data=ROWS, chunks=(1, 30_000))


PNG = saved(lambda file: Image.fromarray(PIXELS).save(file, "PNG"))
MEDIA = {
    "wavs/a.wav": saved(lambda file: soundfile.write(file, SOUND, 8000, format="WAV")),
    "wavs/b.flac": saved(lambda file: soundfile.write(file, SOUND, 8000, format="FLAC")),
    "mels/a.npy": saved(lambda file: np.save(file, ROWS[:, :400])),
    "mels/b.npy": saved(lambda file: np.save(file, ROWS[:, :400])),
    "rows/1.npy": saved(lambda file: np.save(file, ROWS)),
    "rows/2.npz": saved(lambda file: np.savez(file, x=ROWS)),
    "rows/3.h5": saved(write_hdf5),
    "pictures/a.png": PNG,
}


def tar(members, **options):
    """Each value is a file's contents, or the attributes of its header."""
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", **options) as archive:
        for name, value in members.items() if isinstance(members, dict) else members:
            info, data = tarfile.TarInfo(name), value if isinstance(value, bytes) else b""
            info.size = len(data)
            for attribute in value if isinstance(value, dict) else ():
                setattr(info, attribute, value[attribute])
            archive.addfile(info, io.BytesIO(data))
    return file.getvalue()


def zipped(members, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        for number, (name, data) in enumerate(members.items()):
            # This lengthens the member's own header, and not its entry in the directory.
            with archive.open(name, "w", force_zip64=number % 3 == 1) as member:
                member.write(data)
    return file.getvalue()


def written(path, data):
    path.write_bytes(data)
    return str(path)


def contents(archive, storage=None):
    store = (storage or Storage()).inside(archive)
    files = {path[len(store.prefix) :].replace(os.sep, "/"): path for path in store.list(archive)}
    return {name: store.read(path, store.stamp(path), 10**9) for name, path in files.items()}


@STORES.register
class Far(Store):
    """A remote store that notes its requests."""

    prefix, is_remote = "far://", True
    files, requests, barrier = {}, [], None

    @classmethod
    def for_url(cls, url, options):
        return cls() if url.startswith(cls.prefix) else None

    def list(self, folder):
        return [path for path in self.files if path.startswith(folder + "/")]

    def stat(self, path):
        if path not in self.files:
            raise FileNotFoundError(2, "no such file", path)
        return len(self.files[path]), 0

    def read_ranges(self, path, ranges, stamp, file=None):
        if self.barrier:
            self.barrier.wait(60)
        for offset, array in ranges:
            self.requests.append(array.nbytes)
            data = self.files[path][offset : offset + array.nbytes]
            array.reshape(-1).view(np.uint8)[:] = np.frombuffer(data, np.uint8)


@pytest.fixture
def far(monkeypatch):
    monkeypatch.setattr(Far, "files", {})
    monkeypatch.setattr(Far, "requests", [])
    return Far


KINDS = {
    "set.tar": tar,
    "set.zip": zipped,
    "deflated.zip": lambda members: zipped(members, zipfile.ZIP_DEFLATED),
    "outer.tar/set.zip": lambda members: tar({"set.zip": zipped(members)}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_dataset_reads_an_archive_in_workers_and_after_a_copy(tmp_path, kind):
    file, path = written(tmp_path / kind.split("/")[0], KINDS[kind](MEDIA)), tmp_path / kind
    audio = mpdata.AudioChunkDataset(
        path, 10_000, stride=10_000, features=path / "mels", hop_length=100
    )
    rows = mpdata.ArrayDataset(path / "rows", "x")
    images = mpdata.ImageListDataset([("a.png", 1)], root=path / "pictures")
    for method in (None, PICKLING if kind == "set.tar" else QUICK, None):
        items = load(audio + rows + images, method)
        assert np.array_equal(np.hstack([i["audio"][0] for i in items[:8]]) * 2**15, [*SOUND] * 2)
        assert np.allclose(np.hstack([i["features"] for i in items[4:8]]), ROWS[:, :400])
        assert np.array_equal([i["x"] for i in items[8:-1]], np.tile(ROWS, (3, 1)))
        assert np.array_equal(items[-1]["img"].permute(1, 2, 0), PIXELS)
        os.utime(file, (1, 1))
    handles = mpdata.LazyFileDataset([path / "rows/3.h5", path / "mels/a.npy", path / "wavs/a.wav"])
    assert np.array_equal(handles.handle(0)["x"], ROWS)
    assert np.array_equal(handles.handle(1), ROWS[:, :400])
    assert np.array_equal(handles.handle(2).read(dtype="int16"), SOUND)

    written(tmp_path / kind.split("/")[0], KINDS[kind]({"first": ROWS.tobytes(), **MEDIA}))
    for dataset, index in ((audio, 0), (audio, 7), (rows, 0), (rows, 17), (images, 0)):
        with pytest.raises(mpdata.ReadError, match="it changed"):
            dataset[index]


@pytest.mark.parametrize("kind", KINDS)
def test_an_open_member_acts_as_a_file_of_its_own(tmp_path, kind):
    data = ROWS.tobytes()
    written(tmp_path / kind.split("/")[0], KINDS[kind]({"a": b"1", "b": data, "c": b"2"}))
    store = Storage().of(path := str(tmp_path / kind / "b"))
    with store.open(path) as ours, io.BytesIO(data) as truth:
        for step, size in RANDOM.integers([-9000, 0], [9000, 100_000], (40, 2)).tolist():
            for file in (ours, truth):
                file.seek(min(len(data), max(0, file.tell() + step)))
            assert (ours.read(size), ours.readline()) == (truth.read(size), truth.readline())
        assert ours.seek(-3, os.SEEK_END) == len(data) - 3 and ours.read(9) == data[-3:]
    with pytest.raises(mpdata.ReadError, match="ends before"):
        store.read_ranges(path, [(len(data) - 1, np.empty(2, np.uint8))], None)


@pytest.mark.parametrize("form", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_long_names_and_links_give_the_files_that_they_mean(tmp_path, form):
    def link(target, kind=tarfile.SYMTYPE):
        return {"type": kind, "linkname": target}

    target = "./d/a" if form == tarfile.USTAR_FORMAT else LONG
    members = {
        "./d": {"type": tarfile.DIRTYPE},
        "pipe": {"type": tarfile.FIFOTYPE},
        "chain": link("d/e/soft"),
        "./d/a": b"one",
        LONG: b"one",
        "empty": b"",
        "hard": link(target, tarfile.LNKTYPE),
        "d/e/soft": link("../a"),
        "d/f": link("e"),
        "g": link("d"),
    }
    names = ["chain", LONG, "hard", *(f"{d}/{n}" for d in "dg" for n in ("a", "e/soft", "f/soft"))]
    found = contents(written(tmp_path / "a.tar", tar(members, format=form)))
    assert found == {"empty": b"", **dict.fromkeys(names, b"one")}
    for target in ("/etc", "../outside", "link", "."):
        with pytest.raises(mpdata.ReadError, match="link: it is a link to something outside"):
            contents(written(tmp_path / "b.tar", tar({"d/link": link(target)}, format=form)))


def test_joined_tars_are_read_to_the_end_and_the_last_of_one_name_counts(tmp_path):
    path = written(tmp_path / "a.tar", tar({"a": b"1", "b": b"2"}) + tar({"a": b"3", "c": b"4"}))
    with pytest.warns(UserWarning, match="repeats the names of 1 of its files, such as a"):
        assert contents(path) == {"a": b"3", "b": b"2", "c": b"4"}
    assert contents(written(tmp_path / "empty.tar", tar({}))) == {}


def test_a_size_may_be_binary_or_in_a_pax_header():
    for form in (tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        (huge := tarfile.TarInfo("huge")).size = 2**33
        header, rest = huge.tobuf(form), tar({"after": b"1"})

        class Hollow(Far):
            def stat(self, path, size=len(header) + huge.size + len(rest)):  # noqa: B008
                return size, 0

            def read_ranges(self, path, ranges, stamp, header=header, rest=rest):
                for offset, array in ranges:
                    data = header[offset:] if offset < 2**33 else rest[offset - self.stat("")[0] :]
                    array[:] = np.frombuffer(data.ljust(array.size, b"\0")[: array.size], np.uint8)

        store = Storage([Hollow()]).inside("far://a.tar")
        assert store.stat("far://a.tar/huge")[0] == 2**33
        assert store.read("far://a.tar/after", None, 9) == b"1"


def test_a_tar_that_is_cut_or_damaged_is_refused(tmp_path):
    whole = tar({"a": b"1" * 600, "b": b"2" * 600})
    for size in (700, 1536, 1600, 2100, 3072):
        with pytest.raises(mpdata.ReadError, match=r"a\.tar: it is cut short"):
            contents(written(tmp_path / "a.tar", whole[:size]))
    with pytest.raises(mpdata.ReadError, match=r"a\.tar: it is damaged at byte 1,536"):
        contents(written(tmp_path / "a.tar", whole[:1536] + b"c" + whole[1537:]))


def has_gnu_tar():
    return shutil.which("tar") and b"GNU" in subprocess.check_output(["tar", "--version"])


@pytest.mark.skipif(os.name == "nt" or not has_gnu_tar(), reason="it needs GNU tar")
@pytest.mark.parametrize("form", ["-Hgnu", "--sparse-version=0.0", "--sparse-version=1.0"])
def test_a_sparse_member_is_refused_and_the_next_one_is_read(tmp_path, form):
    with open(tmp_path / "holes", "wb") as file:
        for number in range(40):
            file.seek(number << 17)
            file.write(b"x")
    if (tmp_path / "holes").stat().st_blocks > 4000:
        pytest.skip("this file system keeps no holes")
    (tmp_path / "next").write_bytes(b"1")
    subprocess.run(["tar", "-Hpax", form, "-Scf", "a.tar", "holes", "next"], cwd=tmp_path)
    store = Storage().inside(str(tmp_path / "a.tar"))
    assert store.read(store.prefix + "next", None, 9) == b"1"
    with pytest.raises(mpdata.ReadError, match="holes: it is stored as a sparse file"):
        store.open(store.prefix + "holes")


@pytest.mark.skipif(os.name == "nt", reason="its shell quotes in another way")
@pytest.mark.parametrize(("suffix", "kind"), [("tgz", "gz"), ("tar.bz2", "bz2"), ("tar", "xz")])
def test_a_compressed_tar_is_refused_with_its_command(tmp_path, suffix, kind):
    tarfile.open(path := tmp_path / f"it's $x.{suffix}", f"w:{kind}").close()
    with pytest.raises(mpdata.ReadError, match="compressed tar") as caught:
        mpdata.AudioChunkDataset(tmp_path)
    assert shlex.split(str(caught.value).split("with: ")[1]) == ["tar", "-xf", str(path)]


def test_a_zip_may_follow_other_data_and_has_its_checksums_compared(tmp_path):
    members = {f"{'n' * n}.txt": b"text %d" % n for n in range(1, 9)}
    data = zipped(members)
    assert contents(written(tmp_path / "a.zip", b"#!/bin/sh\n" + data)) == members
    with pytest.raises(ValueError, match="checksum"):
        contents(written(tmp_path / "b.zip", data.replace(b"text 5", b"text 6")))
    store = Storage().inside(written(tmp_path / "c.zip", b"?" + data[1:]))
    assert store.read(store.prefix + "nnnn.txt", None, 9) == b"text 4"
    with pytest.raises(mpdata.ReadError, match=r"n\.txt: the zip is damaged"):
        store.open(store.prefix + "n.txt")


@pytest.mark.parametrize("kind", ["set.tar", "set.zip"])
def test_a_remote_archive_takes_few_requests_and_then_one_for_each_item(far, kind):
    small = {f"{n}.{suffix}": b"%d" % n for n in range(500) for suffix in ("bin", "cls")}
    far.files[url := f"far://x/{kind}"] = KINDS[kind](small | MEDIA)
    store = Storage().inside(url)
    assert store.columns([f"{url}/{n}.bin" for n in range(500)], None) == {"cls": [*range(500)]}
    assert len(far.requests) < 10
    audio = mpdata.AudioChunkDataset(f"{url}/wavs/a.wav", 1000, stride=1000)
    rows = mpdata.ArrayDataset(f"{url}/rows/1.npy", "x")
    images = mpdata.ImageListDataset([(f"{url}/pictures/a.png", 1)])
    far.requests.clear()
    assert np.array_equal(audio[3]["audio"][0] * 2**15, SOUND[3000:4000])
    assert np.array_equal(rows[4]["x"], ROWS[4]) and images[0]["pid"] == 1
    assert far.requests == [2000, ROWS[4].nbytes, len(PNG)]


@pytest.mark.parametrize("kind", ["set.tar", "deflated.zip"])
def test_a_signed_url_of_an_archive_is_read_and_its_replacement_is_refused(web, kind):  # noqa: F811
    url = web.put(kind, KINDS[kind](MEDIA))
    web.guard = lambda request: request.query == "key=secret"
    audio = mpdata.AudioChunkDataset(f"{url}?key=secret", 20_000, stride=20_000)
    items = load(audio, QUICK)
    assert np.array_equal(np.hstack([i["audio"][0] for i in items]) * 2**15, [*SOUND] * 2)
    web.put(kind, KINDS[kind]({"first": PNG * 200, **MEDIA}))
    for index in (0, 3):
        with pytest.raises(mpdata.ReadError, match="it changed") as caught:
            audio[index]
        assert "secret" not in str(caught.value) and "@" not in str(caught.value)


def test_remote_shards_are_indexed_at_once(far, monkeypatch):
    far.files |= {f"far://x/{n}.tar": tar({"a.png": PNG}) for n in range(4)}
    monkeypatch.setattr(Far, "barrier", threading.Barrier(4))
    assert len(Storage().glob("far://x/*.tar/*.png")) == 4


def test_the_cache_keeps_a_directory_until_the_archive_changes(far, tmp_path):
    far.files[url := "far://x/a.tar"] = tar({"a": b"1"})

    def bytes_read():
        far.requests.clear()
        assert contents(url, Storage(cache=tmp_path))["a"] == b"1"
        return sum(far.requests)

    assert bytes_read() > 10_000 > 1000 > bytes_read()
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:-8] + b"damaged!")
    assert bytes_read() > 10_000 > 1000 > bytes_read()
    far.files[url] = tar({"b": bytes(20_000), "a": b"1"})
    assert set(contents(url, Storage(cache=tmp_path))) == {"a", "b"}


@pytest.mark.parametrize("kind", ["set.tar", "deflated.zip"])
def test_members_with_one_stem_give_columns(tmp_path, kind):
    members = {
        "v1.0/a.left.png": PNG,
        "v1.0/a.CLS": b"7\n",
        "v1.0/a.txt": "é\n".encode(),
        "v1.0/a.json": json.dumps({"cls": 0, "box": [1, 2]}).encode(),
        "v1.0/b.png": PNG,
        "v1.0/b.other.txt": b"not its text",
        "v1.0/b.json": b'{"cls": 3}',
        "c.png": PNG,
        "c.cls": b"1",
        "c.json": b"{",
    }
    store = Storage().inside(written(tmp_path / kind, KINDS[kind](members)))
    a, b, c = (str(tmp_path / kind / name) for name in members if name.endswith(".png"))
    expected = {"cls": [3, 7], "txt": [None, "é\n"], "box": [None, [1, 2]]}
    assert store.columns([b, a], None) == expected
    assert store.columns([b, a], ["box", "absent"]) == {"box": expected["box"]}
    assert store.columns([c, a], ["cls"]) == {"cls": [1, 7]}
    with pytest.raises(mpdata.ReadError, match=r"c\.json: Expecting"):
        store.columns([c], None)
    assert store.block(a) == store.block(c) == (0 if kind == "set.tar" else None)


def test_scan_reads_shards_and_names_bad_members_and_bad_shards(tmp_path):
    written(tmp_path / "0.tar", tar(MEDIA))
    written(tmp_path / "1.zip", zipped({"cut.png": PNG[:40], "b.png": PNG}))
    written(tmp_path / "2.tar", tar(MEDIA)[:9000])
    for source in (tmp_path, tmp_path / "*"):
        found = (report := mpdata.scan(source)).to_dict()
        assert sorted(os.path.basename(e.path) for e in report.errors) == ["2.tar", "cut.png"]
        assert (found["audio"]["count"], found["images"]["count"]) == (2, 2)
    assert mpdata.scan(tmp_path / "0.tar/wavs").to_dict()["audio"]["count"] == 2


def test_all_columns_of_a_remote_shard_take_one_download_and_none_with_the_cache(web, tmp_path):  # noqa: F811
    def build(text):
        files = {}
        for n in range(3):
            about = json.dumps({"fold": n, "kind": "ba"[n % 2]}).encode()
            files |= {f"{n}.png": PNG, f"{n}.txt": text * n, f"{n}.json": about}
        url = web.put("a.tar", packed("tar", files))
        web.reset_counters()
        images = mpdata.ImageListDataset(url, fields=["txt", "fold"], label="kind", cache=tmp_path)
        assert [row[1:] for row in images.records] == [
            (text.decode() * n, n, 1 - n % 2) for n in range(3)
        ]
        return web.sent / len(web.files["a.tar"])

    assert 1 < build(b"a") < 2.1
    assert build(b"a") < 0.1
    assert build(b"b") > 1
