"""A batch's remote items are fetched together, and are exactly those of reading one by one."""
# ruff: noqa: F811 (a test names the fixtures that it imports)

import io
import threading
import zipfile

import numpy as np
import pytest
import torch
from torch.utils import data

import mpdata
from tests.helpers import drain
from tests.servers import web  # noqa: F401
from tests.storage.test_remote import PIXELS, ROWS, SOUND, audio, picture, saved

COUNT = 8


@pytest.fixture
def url(web):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for n in range(COUNT):
            web.put(f"audio/{n}.wav", audio(SOUND + n))
            web.put(f"images/{n}.png", picture(PIXELS ^ n))
            archive.writestr(f"{n}.wav", audio(SOUND + n))
    web.put("set.zip", packed.getvalue())
    web.put("rows.npy", saved(lambda file: np.save(file, ROWS)))
    return web.url


def plain(items):
    return mpdata.to_plain(items)


def compare(web, dataset, method=None, batch_size=COUNT):
    """Check against torch's loader. The server's counters are left at those of mpdata's."""
    workers = {"num_workers": 2, "multiprocessing_context": method} if method else {}
    results = []
    for cls, latency in ((data.DataLoader, 0), (mpdata.DataLoader, 0.05)):
        torch.manual_seed(0)
        web.reset_counters()
        web.latency = latency
        batches = drain(iter(cls(dataset, batch_size, collate_fn=plain, **workers)))
        results.append((batches, torch.rand(1).item()))
    web.latency = 0
    assert results[0] == results[1]


def test_every_dataset_is_read_at_once_through_wrappers(web, url, start_methods):
    parts = [
        mpdata.AudioChunkDataset(f"{url}/audio", 50),
        mpdata.AudioChunkDataset(f"{url}/set.zip", 50, seed=1),
        mpdata.ImageListDataset([(f"{url}/images/{n}.png", n) for n in range(COUNT)]),
        mpdata.ArrayDataset(f"{url}/rows.npy"),
    ]
    for part in parts:
        compare(web, part)
        assert web.most_at_once > 2 and len(web.requests) == COUNT
    whole = data.Subset(data.ConcatDataset(parts), [*range(-1, -4 * COUNT, -2), 3, 3])
    for method in start_methods:
        compare(web, whole, method)
        assert web.most_at_once > 2


@pytest.mark.parametrize("is_steady", [True, False])
def test_crops_stay_the_same_when_a_transform_draws_too(web, url, is_steady):
    def noisy(item):
        return item["audio"] + torch.randn(50), torch.rand(3 if is_steady else item["clip"])

    dataset = mpdata.AudioChunkDataset(f"{url}/audio", 50, transform=noisy)
    compare(web, dataset)
    assert not is_steady or (web.most_at_once > 2 and len(web.requests) == COUNT)


def test_users_code_runs_in_order_in_the_calling_thread(web, url):
    calls = []

    class Subclass(mpdata.AudioChunkDataset):
        def __getitem__(self, index):
            calls.append((index, threading.get_ident()))
            return super().__getitem__(index)["audio"]

    class Wrapper(data.Dataset):
        def __init__(self):
            self.inner = Subclass(f"{url}/audio", 50)

        def __len__(self):
            return COUNT

        def __getitem__(self, index):
            return -self.inner[index]

    compare(web, Wrapper())
    assert web.most_at_once > 2
    assert calls == [(n, threading.get_ident()) for n in range(COUNT)] * 2


def test_a_subclass_may_change_itself_or_read_other_items(web, url):
    class Restless(mpdata.AudioChunkDataset):
        def __getitem__(self, index):
            self.set_chunk_length(10 + index)
            return super().__getitem__(index), super().__getitem__((index + 3) % COUNT)

    for seed in (None, 0):
        compare(web, Restless(f"{url}/audio", 50, seed=seed), batch_size=4)


def test_a_bad_item_is_replaced_or_named_as_when_read_alone(web, url):
    replacing = mpdata.AudioChunkDataset(f"{url}/audio", 50, on_error="replace")
    raising = mpdata.AudioChunkDataset(f"{url}/audio", 50)
    web.broken["audio/3.wav"] = 404
    with pytest.warns(UserWarning, match=r"3\.wav"):
        compare(web, replacing)
    with pytest.raises(mpdata.ReadError, match=r"Item 3: Cannot read .*3\.wav"):
        list(mpdata.DataLoader(raising, COUNT))
    with pytest.raises(IndexError, match="Index 99 is out of range"):
        list(mpdata.DataLoader(raising, batch_sampler=[[0, 99]]))
