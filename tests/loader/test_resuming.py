"""A run that is stopped, saved and started anew gives the batches of one that never stopped."""

import io
import itertools
import random

import pytest
import torch
from torch.utils import data

import mpdata
from tests.helpers import QUICK, as_is
from tests.loader.test_batches import Stream
from tests.loader.test_epochs import Draws


class Eager(data.Sampler):
    def __len__(self):
        return 12

    def __iter__(self):
        return iter(random.sample(range(12), 12))


ORDERS = {
    "sequential": lambda: {"batch_size": 2},
    "generator": lambda: {"batch_size": 2, "shuffle": True, "generator": torch.Generator()},
    "global": lambda: {"batch_size": 2, "shuffle": True},
    "unbatched": lambda: {"batch_size": None, "sampler": Eager()},
    "distributed": lambda: {"sampler": data.DistributedSampler(range(12), 2, 1)},
    "identities": lambda: {"batch_sampler": mpdata.IdentitySampler([0, 1, 2] * 4, 2, 1)},
}


def make(order, workers, **options):
    if workers:
        options |= {"num_workers": workers, "multiprocessing_context": QUICK}
    return mpdata.DataLoader(Draws(seed=3), collate_fn=as_is, **ORDERS[order](), **options)


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


def batches(loader):
    while True:
        yield from loader


@pytest.mark.filterwarnings("error:The first")
@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(("before", "after", "stop"), [(2, 0, 8), (0, 1, 1), (0, 0, 12), (0, 0, 0)])
def test_a_stopped_run_resumes_to_the_same_batches(order, before, after, stop):
    if order == "unbatched" and before != after:
        after = before  # torch asks such a sampler twice with workers, so later epochs differ
    first = make(order, before)
    run = batches(first)
    list(itertools.islice(run, stop))
    state = through_a_file(first.state_dict())
    generators = torch.get_rng_state(), random.getstate()
    expected = list(itertools.islice(run, 14))

    second = make(order, after)
    second.load_state_dict(state)
    torch.set_rng_state(generators[0])
    random.setstate(generators[1])
    assert list(itertools.islice(batches(second), 14)) == expected


def test_the_rest_of_an_epoch_needs_no_saved_global_generator_and_can_be_saved_again():
    first = make("global", 1, persistent_workers=True)
    run = batches(first)
    whole = list(itertools.islice(run, 8))
    state = first.state_dict()
    whole += itertools.islice(run, 4)
    for done in (8, 9, 10):
        torch.manual_seed(done)
        resumed = make("global", 2, persistent_workers=True)
        resumed.load_state_dict(state)
        assert next(iter(resumed)) == whole[done]
        state = resumed.state_dict()


def test_skipped_items_are_not_read():
    class Counts(Draws):
        def __getitem__(self, i):
            read.append(i)
            return i

    read = []
    loader = mpdata.DataLoader(Counts(), 4)
    next(iter(loader))
    loader.load_state_dict(loader.state_dict())
    list(loader)
    assert read == list(range(12))


def test_a_loop_that_sets_the_epoch_gets_the_rest_of_that_epoch_only():
    loader = make("sequential", 0)
    loader.dataset.set_epoch(4)
    expected = list(loader)
    next(iter(loader))
    state = loader.state_dict()
    for epoch, count in ((4, 5), (5, 6)):
        resumed = make("sequential", 0)
        resumed.load_state_dict(state)
        resumed.dataset.set_epoch(epoch)
        got = list(resumed)
        assert len(got) == count and (got == expected[1:]) == (epoch == 4)


def test_what_cannot_resume_says_so():
    loader, stream = make("sequential", 0), mpdata.DataLoader(Stream())
    list(itertools.islice(zip(loader, stream, strict=False), 2))
    other = mpdata.DataLoader(Draws(seed=3), 3)
    other.load_state_dict(loader.state_dict())
    with pytest.warns(UserWarning, match="not those of the saved run"):
        list(other)
    stream.load_state_dict(stream.state_dict())
    with pytest.warns(UserWarning, match="starts over"):
        assert len(list(stream)) == 11
    for state, message in (({"epoch": 1}, "must be"), ({"format": 2}, "Upgrade")):
        with pytest.raises(mpdata.ArgumentError, match=message):
            loader.load_state_dict(state)
