"""The same assertions on every store, with real servers on loopback."""

import io
import os
import pickle
import tarfile
import zipfile

import numpy as np
import pytest
import soundfile
from PIL import Image

import mpdata
from tests.helpers import START_METHODS, load
from tests.servers import bucket, web  # noqa: F401

RNG = np.random.default_rng(0)
SOUNDS = RNG.integers(-9999, 9999, (3, 4000), np.int16)
PICTURES = RNG.integers(0, 256, (3, 6, 8, 3), np.uint8)
TABLES = RNG.random((3, 4, 5))
FORMS = ["folder", "zip", "tar", "parquet"]


def saved(write):
    write(file := io.BytesIO())
    return file.getvalue()


def members(kind, shorter=False):
    def write(file, n):
        if kind == "wav":
            soundfile.write(file, SOUNDS[n][: 3000 if shorter else None], 8000, format="WAV")
        elif kind == "png":
            Image.fromarray(PICTURES[n]).save(file, "PNG")
        else:
            np.save(file, TABLES[n])

    return {f"{n}.{kind}": saved(lambda file, n=n: write(file, n)) for n in range(3)}


def packed(form, files):
    if form == "parquet":
        arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
        table = arrow.table({"x": [{"bytes": data, "path": name} for name, data in files.items()]})
        return saved(lambda file: parquet.write_table(table, file, row_group_size=2))
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") if form == "zip" else tarfile.open(None, "w", file) as archive:
        for name, data in files.items():
            if form == "zip":
                archive.writestr(name, data)
            else:
                member = tarfile.TarInfo(name)
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


class Disk:
    options = None

    def __init__(self, folder):
        self.folder, self.url = folder, str(folder)

    def put(self, name, data):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_bytes(data)


@pytest.fixture(params=["disk", "web", "bucket"])
def place(request, tmp_path):
    return Disk(tmp_path) if request.param == "disk" else request.getfixturevalue(request.param)


def put(place, form, kind, **options):
    """Store three files of a kind in this form, and give the source that names them."""
    files = members(kind, **options)
    if form != "folder":
        place.put(f"{kind}.{form}", packed(form, files))
        return f"{place.url}/{kind}.{form}"
    for name, data in files.items():
        place.put(f"{kind}/{name}", data)
    return f"{place.url}/{kind}"


def datasets(place, form):
    options = {"storage_options": place.options}
    return (
        mpdata.AudioChunkDataset(put(place, form, "wav"), 2000, stride=2000, **options),
        mpdata.ImageListDataset(put(place, form, "png"), fields=[], **options),
        mpdata.ArrayDataset(put(place, form, "npy"), "x", **options),
    )


def assert_right(items):
    """The items of ``datasets``, end to end, once or more."""
    assert len(items) % 21 == 0 < len(items)
    for at in range(0, len(items), 21):
        audio = [item["audio"] * 2**15 for item in items[at : at + 6]]
        assert np.array_equal(np.reshape(audio, (3, -1)), SOUNDS)
        assert np.array_equal([i["img"].permute(1, 2, 0) for i in items[at + 6 : at + 9]], PICTURES)
        assert np.array_equal([i["x"] for i in items[at + 9 : at + 21]], TABLES.reshape(12, 5))


def test_workers_read_every_form_after_the_parent_has(place):
    # All forms share one pass for each start method, since a spawn takes seconds.
    parts = [dataset for form in FORMS for dataset in datasets(place, form)]
    whole = sum(parts[1:], parts[0])
    for method in (None, *(name for name in START_METHODS if name != "forkserver"), None):
        assert_right(load(whole, method))


@pytest.mark.parametrize("form", FORMS)
def test_pickling_handles_scan_and_a_replaced_file(place, form):
    audio, images, arrays = datasets(place, form)
    assert_right(load(pickle.loads(pickle.dumps(audio + images + arrays)), None))
    assert np.array_equal(audio.select([2]).read(0, 5, 7)[0] * 2**15, SOUNDS[2, 5:12])

    handles = mpdata.LazyFileDataset(arrays.paths, storage_options=place.options)
    assert np.array_equal(handles.handle(1), TABLES[1])
    report = mpdata.scan(put(place, form, "png"), storage_options=place.options, progress=False)
    assert report.ok and report.to_dict()["images"]["count"] == 3

    source = put(place, form, "wav", shorter=True)
    if form == "parquet" and not isinstance(place, Disk):  # Its row group is still in memory.
        assert np.array_equal(audio[5]["audio"][0] * 2**15, SOUNDS[2, 2000:])
        return
    with pytest.raises(mpdata.ReadError, match="changed") as caught:
        audio[5]
    assert source.replace(os.sep, "/") in str(caught.value).replace(os.sep, "/")
