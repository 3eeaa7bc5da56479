import copy
import multiprocessing
import os
import random

import numpy as np
import pytest
import soundfile
import torch
from PIL import Image
from torch.utils.data import ConcatDataset

import mpdata
from tests.helpers import PICKLING, QUICK, load, loader, python


class Draws(mpdata.LazyFileDataset):
    def __len__(self):
        return 6

    def __getitem__(self, i):
        return int(self.rng(i).integers(2**62))


def global_draws(value):
    return random.random(), np.random.rand(), torch.rand(1).item()


def chunk_and_draws(item):
    return item["start"], *global_draws(item)


@pytest.fixture
def seeded(tmp_path):
    for i in range(3):
        soundfile.write(tmp_path / f"{i}.wav", np.zeros(50_000), 8000)
    Image.new("RGB", (4, 4)).save(tmp_path / "a.png")
    return [
        Draws(seed=1),
        mpdata.AudioChunkDataset(tmp_path, 100, seed=1, transform=chunk_and_draws),
        mpdata.ImageListDataset([(tmp_path / "a.png", 0, 0)] * 3, seed=1, transform=global_draws),
    ]


@pytest.mark.parametrize(("workers", "persistent"), [(1, True), (2, False), (2, True)])
def test_seeded_items_ignore_the_workers_and_differ_by_epoch(
    seeded, start_method, workers, persistent
):
    joined = ConcatDataset(seeded)
    passes = loader(joined, start_method, workers, persistent_workers=persistent)
    epochs = []
    for epoch in (0, 1):
        for dataset in seeded:
            dataset.set_epoch(epoch)
        epochs.append(list(passes))
        assert epochs[-1] == load(joined, None)
    assert all(first != second for first, second in zip(*epochs, strict=True))


def test_a_seeded_transform_puts_the_global_generators_back(seeded):
    def draws(between):
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(0)
        between()
        return global_draws(None)

    assert draws(lambda: (seeded[1][0], seeded[2][0])) == draws(lambda: None)


@pytest.mark.parametrize("persistent", [False, True])
def test_unseeded_draws_differ_by_worker_and_epoch_and_follow_torch(persistent):
    def run(seed):
        torch.manual_seed(seed)
        passes = loader(Draws(), QUICK, sampler=[0] * 4, persistent_workers=persistent)
        return [*passes, *passes]

    first = run(0)
    assert len(set(first)) == 8
    assert run(0) == first != run(1)


def test_a_negative_or_numpy_index_draws_as_the_plain_one():
    dataset = Draws(seed=0)
    assert dataset[-1] == dataset[np.int64(5)] == dataset[5] != Draws(seed=1)[5]


def test_only_the_epoch_reaches_a_running_worker(start_method):
    class Flag(Draws):
        def __getitem__(self, i):
            return self.train

    dataset = Flag()
    dataset.train = True
    passes = loader(dataset, start_method, workers=1, persistent_workers=True)
    assert all(passes)
    dataset.train = False
    assert all(passes)


def rank(dataset, results):
    passes = loader(dataset, QUICK, workers=1, persistent_workers=True)
    list(passes)
    dataset.set_epoch(9)
    results.put(list(passes))


@pytest.mark.parametrize("method", sorted({QUICK, PICKLING}))
def test_a_child_sets_the_epoch_of_its_own_workers_and_not_of_its_parent(method):
    dataset, context = Draws(seed=0), multiprocessing.get_context(method)
    before, results = load(dataset, None), context.Queue()
    child = context.Process(target=rank, args=(dataset, results))
    child.start()
    got = results.get(timeout=120)
    child.join()
    assert load(dataset, None) == before
    dataset.set_epoch(9)
    assert load(dataset, None) == got


def test_a_copy_has_its_own_epoch():
    dataset = Draws(seed=0)
    twin = copy.copy(dataset)
    twin.set_epoch(1)
    assert twin[0] != dataset[0] == Draws(seed=0)[0]


def test_paths_are_absolute_strings_from_one_path_or_many(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert mpdata.LazyFileDataset("a").paths == [os.path.abspath("a")]
    many = mpdata.LazyFileDataset(tmp_path / name for name in "ab")
    assert (len(many), many.paths[-1]) == (2, str(tmp_path / "b"))
    with pytest.raises(IndexError):
        many.handle(2)


def test_a_subclass_that_skips_init_and_has_its_own_paths_works(tmp_path, monkeypatch):
    class Old(mpdata.LazyFileDataset):
        def __init__(self):
            self.paths = ["a.txt"]

    (tmp_path / "a.txt").write_text("text")
    monkeypatch.chdir(tmp_path)
    dataset = Old()
    monkeypatch.chdir(tmp_path.parent)
    dataset.set_epoch(1)
    assert dataset.handle(0).read() == b"text"
    assert 0 <= dataset.rng(0).random() < 1


def test_the_base_owns_only_the_documented_names():
    names = {name for name in dir(mpdata.LazyFileDataset("a")) if not name.startswith("_")}
    assert names == {"paths", "handle", "open_file", "rng", "set_epoch", "close"}


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: Draws(5), "paths"),
        (lambda: Draws([None]), "paths"),
        (lambda: Draws(seed="1"), "seed"),
        (lambda: Draws().set_epoch(1.5), "epoch"),
    ],
)
def test_a_bad_argument_is_named(call, name):
    with pytest.raises(mpdata.ArgumentError, match=name):
        call()


def test_importing_loads_nothing_heavy_and_changes_nothing_global():
    source = """if True:
        import copyreg, multiprocessing, sys, mpdata
        heavy = {"torch", "h5py", "soundfile", "PIL", "libcst"}
        mpdata.Records, mpdata.lazy, mpdata.worker_safe
        assert not heavy & set(sys.modules)
        import torch
        before = dict(copyreg.dispatch_table), torch.get_rng_state().tolist()
        mpdata.LazyFileDataset, mpdata.AudioChunkDataset, mpdata.ImageListDataset
        assert heavy & set(sys.modules) == {"torch"}
        assert before == (dict(copyreg.dispatch_table), torch.get_rng_state().tolist())
        assert all(getattr(mpdata, name).__doc__ for name in mpdata.__all__)
        print(multiprocessing.get_start_method(allow_none=True))
    """
    assert python("-c", source).stdout.strip() == "None"
