"""Datasets over Parquet files give what was written, and read each row group about once."""

import datetime
import gc
import io
import json
import os
import pickle
import sys
import tracemalloc
import zipfile

import numpy as np
import pytest
import soundfile
from PIL import Image

import mpdata
from mpdata.storage import blocks
from mpdata.storage.mounts import Storage
from tests.helpers import QUICK, load
from tests.servers import bucket, web  # noqa: F401

pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")


def sound(n, samples=300):
    return np.random.default_rng(n).integers(-9999, 9999, samples + n, np.int16)


def encoded(n, form="WAV", samples=300):
    soundfile.write(file := io.BytesIO(), sound(n, samples), 8000, format=form)
    return file.getvalue()


def picture(n):
    Image.new("RGB", (3, 2), (n, 0, 0)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def clips(numbers, form="WAV", samples=300):
    return [{"bytes": encoded(n, form, samples), "path": f"{n}.{form.lower()}"} for n in numbers]


def write(path, columns, features=None, row_group_size=4, **options):
    metadata = features and {"huggingface": json.dumps({"info": {"features": features}})}
    table = pa.table(columns, metadata=metadata)
    pq.write_table(table, path, row_group_size=row_group_size, **options)
    return path


def assert_sounds(items, numbers, samples=300):
    got = [(item["audio"][0] * 2**15).tolist() for item in items]
    assert got == [sound(n, samples).tolist() for n in numbers]


@pytest.fixture
def shards(tmp_path):
    (folder := tmp_path / "data").mkdir()
    for at, (form, packing) in enumerate([("WAV", "snappy"), ("FLAC", "none"), ("WAV", "zstd")]):
        numbers = range(11 * at, 11 * at + 11)
        columns = {"text": list(map(str, numbers)), "audio": clips(numbers, form)}
        write(folder / f"train-{at}.parquet", columns, compression=packing)
    return folder


@pytest.mark.spawn
def test_workers_read_after_the_parent_has(shards, start_method):
    dataset = mpdata.AudioChunkDataset(shards / "train-*.parquet", fields=["text"])
    pq.read_table(shards / "train-0.parquet")  # This starts pyarrow's threads.
    assert_sounds([dataset[32]], [32])
    items = load(dataset, start_method, workers=1 if start_method == "spawn" else 2)
    assert_sounds(items, range(33))
    assert [item["text"] for item in items] == list(map(str, range(33)))


def test_a_file_a_folder_an_archive_and_a_url_are_sources(shards, tmp_path, web, bucket):  # noqa: F811
    one = mpdata.AudioChunkDataset(shards / "train-1.parquet")
    assert one.paths[10] == str(shards / "train-1.parquet" / "audio" / "10" / "21.flac")
    assert_sounds(pickle.loads(pickle.dumps(one)), range(11, 22))
    assert_sounds(mpdata.AudioChunkDataset(shards), range(33))
    assert mpdata.scan(shards, workers=1, progress=False).ok
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        archive.write(shards / "train-2.parquet", "in/a.parquet")
    assert_sounds(mpdata.AudioChunkDataset(tmp_path / "set.zip/in/*.parquet"), range(22, 33))
    for place in (web, bucket):
        url = place.upload(shards, "data") + "/train-*.parquet"
        assert_sounds(mpdata.AudioChunkDataset(url, storage_options=place.options), range(33))


def test_a_shuffled_epoch_fetches_each_row_group_about_once(tmp_path, web, monkeypatch):  # noqa: F811
    monkeypatch.setattr(blocks.STORE_BLOCKS, "spare", 0)  # As if the row groups were large.
    data = write(tmp_path / "a.parquet", {"audio": clips(range(160), samples=4000)}).read_bytes()
    dataset = mpdata.AudioChunkDataset(web.put("a.parquet", data))
    sampler = mpdata.BlockSampler(dataset, 8)
    for method in (QUICK, None):
        web.reset_counters()
        batches = load(dataset, method, batch_sampler=sampler, collate_fn=list)
        assert web.sent < 1.1 * len(data)
        for batch, numbers in zip(batches, sampler, strict=True):
            assert_sounds(batch, numbers, 4000)


def test_building_keeps_no_media_and_reading_keeps_a_bounded_amount(tmp_path, monkeypatch):
    def held():
        return tracemalloc.get_traced_memory()[0] + pa.total_allocated_bytes()

    media = {"audio": clips(range(24), "FLAC", samples=350_000)}  # Each has about 0.7 MB.
    path = write(tmp_path / "a.parquet", media, row_group_size=2)
    mpdata.AudioChunkDataset(path)  # This imports all that is needed.
    monkeypatch.setattr(blocks.STORE_BLOCKS, "spare", 2_000_000)
    tracemalloc.start()
    try:
        before, dataset = held(), mpdata.AudioChunkDataset(path, 100)
        gc.collect()
        assert held() - before < 400_000
        items = list(dataset)
        assert held() - before < 6_000_000
    finally:
        tracemalloc.stop()
    for n, item in enumerate(items):
        assert np.array_equal(item["audio"][0] * 2**15, sound(n, 350_000)[item["start"] :][:100])


@pytest.mark.parametrize("binary", [pa.binary(), pa.large_binary()], ids=str)
def test_rows_without_a_usable_name_are_all_found(tmp_path, binary):
    names = [None, "", ".hidden", "C:\\x\\a.b", "a.wav", "a.wav", "https://h/a.wav?key=1", ".."]
    rows = [{"bytes": encoded(n, "FLAC"), "path": name} for n, name in enumerate(names)]
    media = pa.array(rows, pa.struct([("bytes", binary), ("path", pa.string())]))
    dataset = mpdata.AudioChunkDataset(write(tmp_path / "a.parquet", {"audio": media}))
    assert_sounds(dataset, range(8))
    assert "key" not in dataset.paths[6]
    plain = {"hash": [b"\0\1"] * 5, "wav": pa.array(list(map(encoded, range(5))), binary)}
    assert_sounds(mpdata.AudioChunkDataset(write(tmp_path / "b.parquet", plain)), range(5))


def test_a_row_group_that_is_decoded_in_pieces_gives_each_row(tmp_path, monkeypatch):
    monkeypatch.setattr("mpdata.storage.row_groups.DECODED_AT_ONCE", 2000)
    path = write(tmp_path / "a.parquet", {"audio": clips(range(9))}, row_group_size=8)
    assert_sounds(mpdata.AudioChunkDataset(path), range(9))


def test_the_first_column_of_each_kind_is_the_data_and_others_are_folders(tmp_path):
    images = [{"bytes": picture(n), "path": None} for n in range(5)]
    columns = {"image": images, "noisy": clips(range(5)), "clean": clips(range(5, 10))}
    kinds = {"image": {"_type": "Image"}, "noisy": {"_type": "Audio"}, "clean": {"_type": "Audio"}}
    path = write(tmp_path / "a.parquet", columns | {"n": range(5)}, kinds)
    assert_sounds(mpdata.AudioChunkDataset(path), range(5))
    assert_sounds(mpdata.AudioChunkDataset(path / "clean"), range(5, 10))
    assert_sounds(mpdata.AudioChunkDataset(tmp_path / "*.parquet/clean"), range(5, 10))
    assert_sounds(mpdata.AudioChunkDataset(path / "clean/*/[67].wav"), [6, 7])
    items = list(mpdata.ImageListDataset(path, label="n"))
    assert [(item["img"][0, 0, 0], item["label"]) for item in items] == [(n, n) for n in range(5)]


def test_arrays_are_read_from_npy_values(tmp_path):
    files = [io.BytesIO() for _ in range(6)]
    for n, file in enumerate(files):
        np.save(file, np.full((2, 3), n))
    path = write(tmp_path / "a.parquet", {"x": [file.getvalue() for file in files]})
    dataset = mpdata.ArrayDataset(path, "x")
    assert [item["x"].tolist() for item in dataset] == [[n // 2] * 3 for n in range(12)]
    assert list(mpdata.BlockSampler(dataset, 4)) == list(mpdata.BlockSampler([0] * 8 + [1] * 4, 4))


def test_columns_give_python_values_for_any_rows(tmp_path):
    columns = {
        "label": [n % 2 for n in range(9)],
        "a.b": [None if n == 8 else n / 2 for n in range(9)],
        "tokens": [list(range(n)) for n in range(9)],
        "more": [{"day": datetime.date(2020, 1, n + 1), "ok": True} for n in range(9)],
    }
    features = {"label": {"_type": "ClassLabel", "names": ["dog", "cat"]}}
    extra = {"audio": clips(range(9)), "blobs": [[b"x"]] * 9}
    store = Storage().inside(path := str(write(tmp_path / "a.parquet", columns | extra, features)))
    files, rows = list(store.list(path)), [8, 1, 8, 2]
    paths = [files[row] for row in rows]
    expected = {name: [values[row] for row in rows] for name, values in columns.items()}
    assert store.columns(paths, None) == expected | {"audio": paths}
    assert store.columns(paths, ["blobs", "absent"]) == {"blobs": [[b"x"]] * 4}
    assert (store.classes("label"), store.classes("tokens")) == (["dog", "cat"], None)
    assert list(map(store.block, paths)) == [2, 0, 2, 0]
    assert not store.is_file(os.path.join(path, "audio", "1", "2.wav"))


def test_rows_without_bytes_are_named(tmp_path):
    rows = [*clips([0]), {"bytes": None, "path": "elsewhere.wav"}, None]
    with pytest.raises(mpdata.RecordError, match=r"2 of 3.*\n.*elsewhere\.wav: its row holds no"):
        mpdata.AudioChunkDataset(write(tmp_path / "a.parquet", {"audio": rows}))


def test_a_file_that_cannot_be_used_is_named_with_its_fault(shards, monkeypatch):
    path = write(shards / "list.parquet", {"path": ["a.wav"]})
    with pytest.raises(mpdata.ReadError, match=r"list\.parquet: none of its columns \['path'\]"):
        mpdata.AudioChunkDataset(path)
    path.write_bytes((shards / "train-0.parquet").read_bytes()[:-9])
    with pytest.raises(mpdata.ReadError, match=r"list\.parquet: it has no Parquet footer"):
        mpdata.AudioChunkDataset(path)
    data = bytearray(write(path, {"a": clips(range(9))}, write_page_checksum=True).read_bytes())
    data[900] ^= 1
    path.write_bytes(data)
    with pytest.raises(mpdata.RecordError, match=r"4 of 9.*\n.*list\.parquet: .*checksum"):
        mpdata.AudioChunkDataset(path)
    write(path, {"a": clips(range(2))})
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(mpdata.ReadError, match=r"need pyarrow.*mpdata\[parquet\]"):
        mpdata.AudioChunkDataset(path)


def test_a_copied_file_is_read_and_a_rewritten_one_refused(shards):
    dataset = mpdata.AudioChunkDataset(path := shards / "train-0.parquet")
    assert_sounds(dataset, range(11))
    os.utime(path, (1, 1))
    assert_sounds(dataset, range(11))
    write(path, {"audio": clips(range(5, 16))})
    with pytest.raises(mpdata.ReadError, match="changed after the dataset was made"):
        dataset[10]


def test_a_users_own_dataset_still_opens_parquet_files_itself(shards):
    class Tables(mpdata.LazyFileDataset):
        def open_file(self, path):
            return pq.read_table(path)

    path = write(shards / "plain.parquet", {"x": [1, 2]})
    dataset = Tables([path])
    assert dataset.handle(dataset.paths[0])["x"].to_pylist() == [1, 2]
