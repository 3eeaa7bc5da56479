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


@pytest.mark.parametrize("order", ["generator", "global"])
def test_persistent_workers_resume_between_epochs_to_the_same_order(order):
    first, second = (make(order, 1, persistent_workers=True) for _ in range(2))
    list(first)
    second.load_state_dict(through_a_file(first.state_dict()))
    generator = torch.get_rng_state()
    expected = [*first, *first]
    torch.set_rng_state(generator)
    assert [*second, *second] == expected


def test_a_state_taken_before_the_first_batch_resumes_to_the_same_order():
    first, second = make("generator", 0), make("generator", 0)
    list(first)
    run = iter(first)
    second.load_state_dict(through_a_file(first.state_dict()))
    assert list(second) == list(run)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_failed_batch_is_retried_unless_the_user_went_on(workers):
    def inverses():
        return mpdata.DataLoader([1, 0, 2, 4], num_workers=workers, collate_fn=lambda x: 1 / x[0])

    first, retried, resumed = inverses(), inverses(), inverses()
    run = iter(first)
    next(run)
    with pytest.raises(ZeroDivisionError):
        next(run)
    retried.load_state_dict(first.state_dict())
    with pytest.raises(ZeroDivisionError):
        next(iter(retried))
    next(run)
    resumed.load_state_dict(first.state_dict())
    assert list(resumed) == [1 / 4]


@pytest.mark.parametrize("stop", [1, 3, 4])
def test_another_batch_size_is_noticed_wherever_the_run_stopped(stop):
    first, second = make("sequential", 0), mpdata.DataLoader(Draws(seed=3), 4)
    list(itertools.islice(first, stop))
    second.load_state_dict(first.state_dict())
    with pytest.warns(UserWarning, match="not those of the saved run"):
        list(second)


def test_an_endless_sampler_resumes_and_moves_to_another_epoch():
    def endless():
        options = {"sampler": itertools.cycle(range(12)), "generator": torch.Generator()}
        return mpdata.DataLoader(Draws(seed=3), 2, collate_fn=as_is, **options)

    first, second, third = endless(), endless(), endless()
    run = iter(first)
    next(run)
    for loader in (second, third):
        loader.load_state_dict(first.state_dict())
    assert next(iter(second)) == next(run)
    third.dataset.set_epoch(1)
    assert len(next(iter(third))) == 2


def test_a_sampler_set_to_epoch_0_after_its_last_batch_has_nothing_left():
    first, second = make("distributed", 0), make("distributed", 0)
    list(itertools.islice(first, len(first)))
    second.load_state_dict(first.state_dict())
    second.sampler.set_epoch(0)
    assert list(second) == []


class DrawsAsItGoes(data.Sampler):
    def __len__(self):
        return 12

    def __iter__(self):
        return (random.randrange(10**6) for _ in range(12))


@pytest.mark.filterwarnings("error:The first")
@pytest.mark.parametrize(("before", "after"), [(0, 0), (1, 1), (1, 0), (0, 1)])
@pytest.mark.parametrize("stop", [0, 1, 4])
def test_a_sampler_that_draws_as_it_goes_repeats_no_batch(before, after, stop):
    first, second = (
        mpdata.DataLoader(range(10**6), 2, sampler=DrawsAsItGoes(), collate_fn=list, num_workers=n)
        for n in (before, after)
    )
    run = iter(first)
    list(itertools.islice(run, stop))
    state, generator = through_a_file(first.state_dict()), random.getstate()
    rest = list(run)
    second.load_state_dict(state)
    random.setstate(generator)
    assert list(second) == rest
