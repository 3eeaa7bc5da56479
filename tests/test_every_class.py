"""Every class gives what was written, under every start method, cold and after a read."""

import copy
import io
import pickle

import numpy as np
import pytest
import soundfile
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, Dataset

import mpdata
from tests.files import ROWS, SUFFIXES, open_plain, opener, read, write_all
from tests.helpers import load

EVERY_KIND = [dict.fromkeys(SUFFIXES, row.tobytes()) for row in ROWS]


class ByHandle(mpdata.LazyFileDataset):
    def __len__(self):
        return len(ROWS)

    def __getitem__(self, i):
        return {suffix: read(suffix, self.handle(n), i) for n, suffix in enumerate(SUFFIXES)}


class Holder(Dataset):
    def __init__(self, handles):
        self.handles = handles

    def __len__(self):
        return len(ROWS)

    def __getitem__(self, i):
        return {suffix: read(suffix, handle, i) for suffix, handle in self.handles.items()}


class Rebased(Holder, mpdata.LazyFileDataset):
    pass


@mpdata.worker_safe
class Decorated(Holder):
    pass


def opened(folder):
    return {suffix: open_plain(suffix, path) for suffix, path in write_all(folder).items()}


def by_handle(folder):
    return ByHandle(write_all(folder).values()), EVERY_KIND


def changed_base(folder):
    return Rebased(opened(folder)), EVERY_KIND


def safe_instance(folder):
    return mpdata.worker_safe(Holder(opened(folder))), EVERY_KIND


def safe_class(folder):
    return Decorated(opened(folder)), EVERY_KIND


def lazy_handles(folder):
    paths = write_all(folder)
    handles = {s: mpdata.lazy(opener(s)[0], paths[s], **opener(s)[1]) for s in SUFFIXES}
    return Holder(handles), EVERY_KIND


def audio(folder):
    for i, row in enumerate(ROWS[:6]):
        soundfile.write(folder / f"clip é {i}.{'flac' if i % 2 else 'wav'}", row, 8000)
    windows = (ROWS[:6] / 2**15).astype("float32").reshape(-1, 1, 2000)
    dataset = mpdata.AudioChunkDataset(folder, 2000, stride=2000, transform=lambda x: x["audio"])
    return dataset, list(windows)


def images(folder):
    pixels = ROWS[:6].view("uint8").reshape(6, 80, 50, 3)
    rows = [(str(folder / f"bïld {i}.png"), i // 2, i % 2) for i in range(6)]
    for row, array in zip(rows, pixels, strict=True):
        Image.fromarray(array).save(row[0])
    return mpdata.ImageListDataset(rows), [
        {"img": array.transpose(2, 0, 1), "pid": pid, "camid": camid, "impath": path}
        for array, (path, pid, camid) in zip(pixels, rows, strict=True)
    ]


MAKERS = [by_handle, changed_base, safe_instance, safe_class, lazy_handles, audio, images]


def assert_same(got, expected):
    def plain(value):
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        return np.asarray(value).tolist() if hasattr(value, "shape") else value

    assert len(got) == len(expected)
    assert [i for i, item in enumerate(got) if plain(item) != plain(expected[i])] == []


@pytest.mark.parametrize("make", MAKERS)
def test_items_match_what_was_written_cold_and_after_a_read(make, method, tmp_path):
    dataset, expected = make(tmp_path)
    assert_same(load(dataset, method), expected)
    assert_same([dataset[3]], [expected[3]])
    assert_same(load(dataset, method), expected)
    assert_same([dataset[i] for i in range(len(dataset))], expected)


@pytest.mark.spawn
def test_all_classes_travel_together_after_a_chdir(start_method, tmp_path, monkeypatch):
    made = []
    for make in MAKERS:
        (tmp_path / make.__name__).mkdir()
        monkeypatch.chdir(tmp_path)
        relative = type(tmp_path)(make.__name__)
        made.append(make(tmp_path / relative if make is images else relative))
    monkeypatch.chdir(tmp_path.parent)
    got = load(ConcatDataset([dataset for dataset, _ in made]), start_method)
    assert_same(got, [item for _, expected in made for item in expected])


def saved(dataset):
    file = io.BytesIO()
    torch.save(dataset, file)
    file.seek(0)
    return torch.load(file, weights_only=False)


def pickled(dataset):
    return pickle.loads(pickle.dumps(dataset))


@pytest.mark.parametrize("duplicate", [pickled, saved, copy.deepcopy, copy.copy])
@pytest.mark.parametrize("make", MAKERS)
def test_copies_work_after_reads(make, duplicate, tmp_path):
    dataset, expected = make(tmp_path)
    dataset[0]
    twin = duplicate(dataset)
    assert twin is not dataset
    assert type(twin) is type(dataset)
    assert_same([twin[i] for i in range(len(twin))], expected)
    assert_same([dataset[1]], [expected[1]])
