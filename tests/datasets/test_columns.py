"""Sources and their columns: fields, labels, folders of classes, select and aligned audio."""

import json
import pickle
import re
import zipfile
from pathlib import PurePosixPath

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
from PIL import Image

import mpdata
from mpdata import AudioChunkDataset, ImageListDataset
from tests.servers import web  # noqa: F401
from tests.storage.test_every_store import members, packed, saved

KINDS = ["dog", "cat", "Owl", "cat", "dog", "cat"]
NUMBERS = [2, 1, 0, 1, 2, 1]


def sound(n, length=None):
    return (np.arange(length or 400 + 100 * n) * (n + 1) % 999 / 32768).astype(np.float32)


def write(path, values, rate=8000):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".png":
        Image.new("RGB", (4, 6), (values, 0, 0)).save(path)
    else:
        soundfile.write(path, values, rate, subtype="PCM_16")
    return path


@pytest.fixture(params=["audio", "images"])
def media(request, tmp_path):
    """A class, the rows of six files, and a function from an item to its file's number."""
    is_audio = request.param == "audio"
    rows = []
    for n, kind in enumerate(KINDS):
        name = f"{kind}/{n}.{'wav' if is_audio else 'png'}"
        write(tmp_path / "data" / name, sound(n) if is_audio else n)
        rows.append({"path": name, "kind": kind, "fold": n % 3, "score": n / 2, "note": f"n, {n}"})
    if is_audio:
        return AudioChunkDataset, rows, lambda item: round(item["audio"][0, 1].item() * 32768) - 1
    return ImageListDataset, rows, lambda item: item["img"][0, 0, 0].item()


def as_source(form, rows, folder):
    frame = pd.DataFrame(rows)
    if form == "csv":
        frame.to_csv(folder / "all.csv", index=False)
    elif form == "semicolons":
        frame.rename(columns=str.upper).to_csv(
            folder / "all.csv", index=False, sep=";", decimal=","
        )
    elif form == "jsonl":
        (folder / "all.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return folder / "all.jsonl"
    elif form == "glob":
        frame[:2].to_csv(folder / "part2.csv", index=False)
        frame[2:][frame.columns[::-1]].to_csv(folder / "part10.csv", index=False)
        return str(folder / "part*.csv")
    elif form == "records":
        return mpdata.Records(frame)
    held = {"dicts": rows, "iterator": iter(rows), "frame": frame}
    return held.get(form, folder / "all.csv")


@pytest.mark.parametrize(
    "form", ["csv", "semicolons", "jsonl", "glob", "dicts", "iterator", "frame", "records"]
)
def test_every_source_gives_the_same_columns(media, form, tmp_path):
    cls, rows, number = media
    fields = ["fold", "score", "note"]
    source = as_source(form, rows, tmp_path)
    dataset = cls(source, root=tmp_path / "data", label="kind", fields=fields)
    assert dataset.classes == ["Owl", "cat", "dog"]
    assert dataset.targets.tolist() == NUMBERS
    for n, item in enumerate(dataset):
        assert (number(item), item["label"]) == (n, NUMBERS[n])
        assert [repr(item[name]) for name in fields] == [repr(rows[n][name]) for name in fields]
        assert "pid" not in item


def test_workers_give_the_columns_of_a_selection(media, tmp_path, start_method):
    cls, rows, number = media
    whole = cls(rows, root=tmp_path / "data", label="kind", fields=["fold", "note"])
    part = pickle.loads(pickle.dumps(whole.select(whole.records.column("fold") != 2)))
    loader = torch.utils.data.DataLoader(
        part, None, num_workers=2, multiprocessing_context=start_method
    )
    got = [(number(item), item["label"], item["note"]) for item in loader]
    assert got == [(n, NUMBERS[n], f"n, {n}") for n in (0, 1, 3, 4)]
    assert (type(part), part.classes, len(whole)) == (cls, whole.classes, 6)


def test_select_reads_no_file_and_refuses_odd_rows(media, tmp_path):
    cls, rows, number = media
    whole = cls(rows, root=tmp_path / "data", fields="kind")
    (tmp_path / "data").rename(tmp_path / "away")
    by_index, by_mask = (
        whole.select([-1, 2, 2]),
        whole.select(whole.records.column("kind") == "dog"),
    )
    (tmp_path / "away").rename(tmp_path / "data")
    assert (list(map(number, by_index)), list(map(number, by_mask))) == ([5, 2, 2], [0, 4])
    for odd in ([], [True], [6], [0.5], np.zeros(6, bool), 3):
        with pytest.raises(mpdata.ArgumentError, match="rows"):
            whole.select(odd)


def test_numbers_stay_as_labels_and_classes_fix_the_order(media, tmp_path):
    cls, rows, _ = media
    scores = cls(rows, root=tmp_path / "data", label="score")
    assert [item["label"] for item in scores] == [n / 2 for n in range(6)]
    assert not hasattr(scores, "classes")
    order = ["dog", "yak", "Owl", "cat"]
    fixed = cls(rows, root=tmp_path / "data", label="kind", classes=order)
    assert [order[item["label"]] for item in fixed] == KINDS


def test_unknown_columns_and_classes_come_in_one_error(media, tmp_path):
    cls, rows, _ = media
    rows[3]["kind"] = None
    source = as_source("csv", rows, tmp_path)
    with pytest.raises(mpdata.RecordError) as caught:
        cls(source, root=tmp_path / "data", label="kind", classes=["cat", "dog"], fields=["fodl"])
    for part in ("3 problems", "'fodl'", "'fold'", "line 4) has the label 'Owl'", "line 5) has no"):
        assert part in str(caught.value)


@pytest.mark.parametrize("zipped", [False, True])
def test_a_folder_of_classes_is_numbered_in_sorted_order(media, zipped, tmp_path):
    cls, rows, number = media
    root = tmp_path / "data"
    if zipped:
        with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
            for row in rows:
                archive.write(root / row["path"], f"train/{row['path']}")
        root = tmp_path / "set.zip" / "train"
    dataset = cls.from_folder(root)
    assert dataset.classes == ["Owl", "cat", "dog"]
    expected = [(2, 0), (1, 1), (3, 1), (5, 1), (0, 2), (4, 2)]
    assert [(number(item), item["label"]) for item in dataset] == expected
    assert "label: Owl" in dataset._repr_html_()


def test_pairs_and_lists_with_no_header_give_a_label(tmp_path):
    pairs = [(write(tmp_path / f"{n}.png", n), kind) for n, kind in enumerate(KINDS)]
    (tmp_path / "all.txt").write_text("".join(f"{path.name} {kind}\n" for path, kind in pairs))
    for source in (pairs, tmp_path / "all.txt"):
        assert ImageListDataset(source, label="label").targets.tolist() == NUMBERS


def test_ids_stay_beside_fields(tmp_path):
    rows = [
        {"img": write(tmp_path / f"{n}.png", n), "pid": 9 - n, "cam": n, "age": n} for n in (0, 1)
    ]
    item = ImageListDataset(rows, fields=["age"], relabel=True).select([1])[0]
    assert {key: item[key] for key in ("pid", "camid", "age")} == {"pid": 0, "camid": 1, "age": 1}
    assert "dsetid" not in item


def test_a_folder_of_images_needs_no_pids_with_empty_fields(tmp_path):
    write(tmp_path / "a.png", 3)
    with pytest.raises(mpdata.RecordError, match=r"from_folder.*fields=\[\]"):
        ImageListDataset(tmp_path)
    dataset = ImageListDataset(tmp_path, fields=[])
    assert list(dataset[0]) == ["img", "impath"]
    assert mpdata.scan(dataset).ok


def test_a_subclass_keeps_its_own_classes_and_targets(tmp_path):
    class Later:
        classes = ("from", "a", "mixin")

    class Own(AudioChunkDataset, Later):
        def __init__(self, source):
            super().__init__(source)
            self.targets, self.select, self.read = [7, 8], "mine", False

    paths = [write(tmp_path / f"{n}.wav", sound(n)) for n in (0, 1)]
    own = Own(paths)
    assert (own.targets, own.classes, own[1]["length"]) == ([7, 8], Later.classes, 500)
    assert not hasattr(AudioChunkDataset(paths), "targets")
    with pytest.warns(UserWarning, match=r"does not cut Own\.targets"):
        AudioChunkDataset.select(own, [0])


def test_targets_have_one_label_for_each_window(tmp_path):
    rows = [(write(tmp_path / f"{n}.wav", sound(n)), kind) for n, kind in enumerate(KINDS)]
    dataset = AudioChunkDataset(rows, 200, stride=200, label="label")
    assert len(dataset) == 18
    assert dataset.targets.tolist() == [item["label"] for item in dataset]


def test_records_of_segments_are_not_taken_for_whole_files(tmp_path):
    path = write(tmp_path / "a.wav", sound(0, 8000))
    assert AudioChunkDataset(AudioChunkDataset(path).records)[0]["length"] == 8000
    for start in (0, 0.25):
        cut = AudioChunkDataset([{"path": path, "start": start, "end": 0.5}])
        with pytest.raises(mpdata.RecordError, match="select"):
            AudioChunkDataset(cut.records)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"chunk_length": 450},
        {"chunk_length": 300, "stride": 250, "join": True},
        {"chunk_length": 128, "peak": 0.5},
        {"chunk_length": 256, "sample_rate": 16000, "resample": True},
    ],
)
def test_aligned_audio_has_the_same_window(options, tmp_path):
    for n in range(4):
        write(tmp_path / "noisy" / f"s{n % 2}" / f"{n // 2}.wav", sound(n))
        write(tmp_path / "clean" / f"s{n % 2}" / f"{n // 2}.flac", -sound(n))
    aligned = {
        "clean": tmp_path / "clean",
        "again": lambda path: path.replace("noisy", "clean").replace(".wav", ".flac"),
    }
    dataset = AudioChunkDataset(tmp_path / "noisy", aligned=aligned, **options)
    for item in [*dataset, *dataset.select([3, 0])]:
        assert item["audio"].any()
        assert torch.equal(item["clean"], -item["audio"])
        assert torch.equal(item["again"], item["clean"])


def test_every_bad_partner_is_named_in_one_error(tmp_path):
    for name in ("absent", "short", "slow", "broken", "good"):
        write(tmp_path / "noisy" / f"{name}.wav", sound(0))
    write(tmp_path / "clean" / "good.wav", sound(0))
    write(tmp_path / "clean" / "short.wav", sound(0, 399))
    write(tmp_path / "clean" / "slow.wav", sound(0), 4000)
    (tmp_path / "clean" / "broken.wav").write_bytes(b"no audio")
    with pytest.raises(mpdata.RecordError) as caught:
        AudioChunkDataset(tmp_path / "noisy", aligned={"clean": tmp_path / "clean"}, fields="x")
    named = set(re.findall(r"(\w+)\.wav", str(caught.value)))
    assert named == {"absent", "short", "slow", "broken"}
    assert "no column 'x'" in str(caught.value)


def test_one_partner_for_two_files_is_refused(tmp_path):
    for folder in ("noisy/a", "noisy/b", "clean"):
        write(tmp_path / folder / "0.wav", sound(0))
    with pytest.raises(mpdata.RecordError, match="would serve both"):
        AudioChunkDataset(tmp_path / "noisy", aligned={"clean": tmp_path / "clean"})


def test_read_gives_exactly_the_samples_asked_for(tmp_path):
    paths = [write(tmp_path / f"{n}.{end}", sound(n)) for n, end in enumerate(["wav", "flac"])]
    dataset = AudioChunkDataset(paths, 64, output="numpy")
    for clip in (0, 1, -1):
        truth = sound(clip % 2)[None]
        np.testing.assert_array_equal(dataset.read(clip), truth)
        np.testing.assert_array_equal(dataset.read(clip, 7, 100), truth[:, 7:107])
        assert dataset.read(clip, truth.shape[1]).shape == (1, 0)
    with pytest.raises(mpdata.ArgumentError, match="has 400 samples"):
        dataset.read(0, 399, 2)


def test_a_column_of_a_parquet_file_is_aligned_by_row(tmp_path):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    for shard in (0, 1):
        columns = {
            name: [{"bytes": write(tmp_path / "x.wav", sign * sound(n)).read_bytes(), "path": name}]
            for name, sign, n in (("noisy", 1, shard), ("clean", -1, shard))
        }
        parquet.write_table(arrow.table(columns), tmp_path / f"{shard}.parquet")
    dataset = AudioChunkDataset(str(tmp_path / "*.parquet"), aligned={"clean": "clean"})
    for n in (0, 1):
        np.testing.assert_array_equal(dataset[n]["clean"][0], -sound(n))


def test_one_error_shows_each_kind_of_problem_and_holds_them_all(tmp_path):
    rows = [{"path": tmp_path / f"{n}.wav", "label": "owl"} for n in range(6)]
    for row in rows:
        write(row["path"], sound(0))
    with pytest.raises(mpdata.RecordError, match=r"(?s)not in classes.*0\.wav\.gone") as caught:
        AudioChunkDataset(rows, label="label", classes=["cat"], aligned={"c": "{}.gone".format})
    assert len(caught.value.problems) == 12
    with pytest.raises(mpdata.ArgumentError, match=r"stride=.* is too large"):
        AudioChunkDataset(rows, 10, stride=10**30)


def test_a_remote_shard_is_cached_and_its_columns_are_shown_without_secrets(web, tmp_path):  # noqa: F811
    about = b'{"Page URL": "https://host/a?sig=hidden"}'
    url = web.put(
        "a.tar", packed("tar", {"cat/0.png": members("png")["0.png"], "cat/0.json": about})
    )
    for _ in range(2):
        web.reset_counters()
        images = ImageListDataset.from_folder(url, fields=["page_url"], cache=tmp_path)
    assert web.sent < len(web.files["a.tar"]) / 2
    assert images[0]["page_url"] == "https://host/a?sig=hidden"
    assert "https://host/a" in (page := images._repr_html_()) and "sig=" not in page


def test_a_scan_names_a_missing_mask_behind_a_signed_url(web):  # noqa: F811
    for name in ("photos/0.png", "masks/0.png"):
        web.put(name, saved(lambda file: Image.new("L", (4, 4)).save(file, "PNG")))
    images = ImageListDataset(f"{web.url}/photos?sig=1", masks=f"{web.url}/masks?sig=1")
    web.broken["masks/0.png"] = 404
    assert "masks/0.png" in str(mpdata.scan(images, workers=1, progress=False).to_dict()["errors"])
    with pytest.raises(mpdata.ArgumentError, match=r"photos/0\.png'\)\.$"):
        AudioChunkDataset("a.wav", root=PurePosixPath(f"{web.url}/photos/0.png?sig=1"))


def test_the_names_of_a_parquet_class_label_are_the_classes(tmp_path):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    image = {"bytes": write(tmp_path / "x.png", 1).read_bytes(), "path": "x.png"}
    features = {"kind": {"_type": "ClassLabel", "names": ["yak", "owl", "cat"]}}
    stated = {"huggingface": json.dumps({"info": {"features": features}})}
    table = arrow.table({"image": [image] * 2, "kind": [2, 0]}, metadata=stated)
    parquet.write_table(table, path := tmp_path / "a.parquet")
    dataset = ImageListDataset(path, label="kind")
    assert (dataset.classes, dataset.targets.tolist()) == (["yak", "owl", "cat"], [2, 0])
    assert ImageListDataset(path, label="kind", classes=["cat", "yak"]).targets.tolist() == [0, 1]
