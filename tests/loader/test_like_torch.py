"""Whatever a program does with a loader, it sees what it would see with torch's."""

import inspect
import queue
import random
import re
import threading
import warnings

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils import data

import mpdata
from tests.helpers import PICKLING, QUICK


class Numbers(data.Dataset):
    def __init__(self, size, bad):
        self.size, self.bad = size, bad

    def __len__(self):
        return self.size

    def __getitem__(self, i):
        if i == self.bad:
            raise KeyError(f"no item {i}")
        return {"index": i, "noise": torch.rand(3), "python": random.random()}


class Stream(Numbers, data.IterableDataset):
    def __iter__(self):
        info = data.get_worker_info()
        share = range(info.id, self.size, info.num_workers) if info else range(self.size)
        return map(self.__getitem__, share)


class Lazy(data.Sampler):
    def __init__(self, size):
        self.size = size

    def __iter__(self):
        return (random.randrange(self.size) for _ in range(self.size))


ORDERS = {
    "sequential": lambda size: {},
    "shuffled": lambda size: {"shuffle": True},
    "generator": lambda size: {"shuffle": True, "generator": torch.Generator().manual_seed(1)},
    "list": lambda size: {"sampler": [0, size - 1, 0]},
    "lazy": lambda size: {"sampler": Lazy(size)},
    "weighted": lambda size: {"sampler": data.WeightedRandomSampler(range(1, size + 1), 5)},
    "distributed": lambda size: {"sampler": data.DistributedSampler(range(size), 2, 1)},
    "batches": lambda size: {"batch_sampler": data.BatchSampler(Lazy(size), 2, False)},
    "stream": lambda size: {},
}
STEPS = ["pass", "peek", "break", "nested", "len", "go on", "set_epoch"]


def run(cls, order, size, bad, options, steps):
    """All that the steps see: batches, errors and the global generators."""
    torch.manual_seed(0)
    random.seed(0)
    seen, options = [], options | ORDERS[order](size)

    def take(batches, count=99):
        for _ in range(count):
            try:
                seen.append(mpdata.to_plain(next(batches)))
            except StopIteration:
                return seen.append("end")
            except KeyError as error:
                seen.append(re.findall(r"no item \d+", str(error))[-1])

    try:
        loader = cls((Stream if order == "stream" else Numbers)(size, bad), **options)
        kept = iter(())
        for number, step in enumerate(steps):
            if step == "len":
                seen.append(len(loader))
            elif step == "go on":
                take(kept, 2)
            elif step == "set_epoch":
                getattr(loader.sampler, "set_epoch", int)(number)
            elif step == "nested":
                take(outer := iter(loader), 1), take(iter(loader)), take(outer)
            elif step == "break":
                take(kept := iter(loader), 2)
            else:
                take(iter(loader), 1 if step == "peek" else 99)
            seen.append((torch.rand(1).item(), random.random()))
    except (TypeError, ValueError) as error:
        seen.append((type(error), str(error).replace("TrackedSampler", "Lazy")))
    return seen


@settings(max_examples=120)
@given(
    order=st.sampled_from(list(ORDERS)),
    size=st.integers(1, 7),
    bad=st.none() | st.integers(0, 6),
    options=st.fixed_dictionaries(
        {"num_workers": st.sampled_from([0, 0, 1, 2])},
        optional={
            "batch_size": st.none() | st.integers(1, 3),
            "drop_last": st.booleans(),
            "persistent_workers": st.booleans(),
            "prefetch_factor": st.none() | st.integers(1, 3),
            "collate_fn": st.just(repr),
        },
    ),
    steps=st.lists(st.sampled_from(STEPS), min_size=1, max_size=4),
)
def test_any_use_gives_torchs_batches_and_errors(order, size, bad, options, steps):
    if options["num_workers"] and QUICK != "fork":  # Hundreds of spawns would take an hour.
        options = options | {"num_workers": 0}
    # Advancing a sampler's epoch is the one difference that is meant.
    ours = options | {"auto_epoch": order != "distributed"}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        expected = run(data.DataLoader, order, size, bad, options, steps)
        assert run(mpdata.DataLoader, order, size, bad, ours, steps) == expected


class Trainer:
    def __init__(self, method):
        options = {"num_workers": 1, "multiprocessing_context": method, "persistent_workers": True}
        self.loader = mpdata.DataLoader(range(6), 3, collate_fn=self.collate, **options)

    def collate(self, rows):
        loader = self.loader
        return rows, type(loader.dataset), type(loader.batch_sampler), loader.worker_init_fn


@pytest.mark.parametrize("method", sorted({QUICK, PICKLING}))
def test_workers_see_the_loader_as_the_user_made_it(method):
    rest = [range, data.BatchSampler, None]
    assert list(map(list, Trainer(method).loader)) == [[[0, 1, 2], *rest], [[3, 4, 5], *rest]]


def test_a_sampler_sees_the_loader_as_the_user_made_it():
    class Looks(data.Sampler):
        def __iter__(self):
            seen.append((loader.sampler, loader.collate_fn))
            return iter([0])

    seen, sampler = [], Looks()
    loader = mpdata.DataLoader([5], None, sampler=sampler, collate_fn=abs, num_workers=1)
    assert list(loader) == [5] and set(seen) == {(sampler, abs)}


@pytest.mark.parametrize("workers", [0, 1])
def test_a_sampler_may_wait_for_a_loader_in_another_thread(workers):
    class Waits(data.Sampler):
        def __iter__(self):
            indices = queue.Queue()
            threading.Thread(target=lambda: indices.put([*mpdata.DataLoader([1, 0], None)])).start()
            return iter(indices.get(timeout=20))

    assert list(mpdata.DataLoader([7, 8], None, sampler=Waits(), num_workers=workers)) == [8, 7]


def test_a_subclass_keeps_its_overrides_and_is_deleted_once():
    class Mine(mpdata.DataLoader):
        def check_worker_number_rationality(self):
            calls.append("checked")

    class Closes(mpdata.DataLoader):
        def __del__(self):
            calls.append("closed")

    calls = []
    loader = Closes([1], None)
    assert list(Mine([1], None, num_workers=1)) == list(loader) == [1]
    assert calls == ["checked"] * 2


def test_the_signature_is_torchs_and_then_ours():
    stock = list(inspect.signature(data.DataLoader).parameters)
    ours = ["auto_epoch", "reseed", "worker_method"]
    assert list(inspect.signature(mpdata.DataLoader).parameters) == [*stock, *ours]
