import copy
import pickle

import pytest
from torch.utils import data

import mpdata
from tests import helpers
from tests.helpers import QUICK, as_is


class Draws(mpdata.LazyFileDataset):
    train = True

    def __len__(self):
        return 12

    def __getitem__(self, i):
        return int(self.rng(i).integers(2**62))


def at_epoch(epoch):
    dataset = Draws(seed=0)
    dataset.set_epoch(epoch)
    return [dataset[i] for i in range(len(dataset))]


def loader(dataset, method=None, **options):
    if method is not None:
        options |= {"num_workers": 1, "multiprocessing_context": method}
    return mpdata.DataLoader(dataset, None, collate_fn=as_is, **options)


@pytest.mark.spawn
def test_each_pass_is_the_next_epoch_through_wrappers_and_persistent_workers(method):
    wrapped = data.ConcatDataset([data.Subset(Draws(seed=0), range(12)), Draws(seed=0)])
    passes = loader(wrapped, method, persistent_workers=method is not None)
    assert [list(passes) for _ in range(3)] == [at_epoch(epoch) * 2 for epoch in range(3)]


@pytest.mark.parametrize("method", [None, QUICK])
def test_a_pass_keeps_the_epoch_that_it_began_with(method):
    dataset = Draws(seed=0)
    passes = loader(dataset, method)
    outer = iter(passes)
    first = next(outer)
    assert list(passes) == at_epoch(1)
    dataset.set_epoch(7)
    assert [first, *outer] == at_epoch(0)


def test_the_users_epoch_wins():
    dataset = Draws(seed=0)
    passes = loader(dataset, QUICK, persistent_workers=True)
    for epoch in (5, 5, 0):
        dataset.set_epoch(epoch)
        assert list(passes) == at_epoch(epoch)
    assert list(passes) == at_epoch(0)


def shuffled(epoch):
    sampler = data.DistributedSampler(range(12), 1, 0)
    sampler.set_epoch(epoch)
    return [at_epoch(epoch)[i] for i in sampler]


def test_a_sampler_advances_too_until_the_user_sets_it_and_then_the_dataset_follows():
    dataset = Draws(seed=0)
    sampler = data.DistributedSampler(dataset, 1, 0)
    batches = data.BatchSampler(sampler, 12, drop_last=False)
    passes = mpdata.DataLoader(dataset, batch_sampler=batches, collate_fn=as_is)
    assert [*passes, *passes] == [shuffled(0), shuffled(1)]
    for epoch in (0, 0, 9):
        sampler.set_epoch(epoch)
        assert list(passes) == [shuffled(epoch)]


def test_a_subclass_hears_of_each_epoch():
    class Listens(Draws):
        def set_epoch(self, epoch):
            super().set_epoch(epoch)
            heard.append(epoch)

    heard = []
    passes = loader(Listens(seed=0))
    assert [list(passes), list(passes)] == [at_epoch(0), at_epoch(1)]
    assert heard == [0, 1]


def test_the_identity_sampler_advances():
    sampler, twin = (mpdata.IdentitySampler([n // 4 for n in range(40)], 8) for _ in range(2))
    passes = mpdata.DataLoader(range(40), batch_sampler=sampler, collate_fn=as_is)
    for epoch in range(3):
        twin.set_epoch(epoch)
        assert list(passes) == list(twin)


def sampled(sampler, **options):
    return mpdata.DataLoader(Draws(seed=0), None, sampler=sampler, collate_fn=as_is, **options)


def distributed():
    return data.DistributedSampler(range(12), 1, 0)


def test_a_samplers_epoch_stays_a_plain_int_and_is_that_of_the_running_pass():
    sampler = distributed()
    passes = sampled(sampler)
    seen = [{(type(sampler.epoch), sampler.epoch) for _ in passes} for _ in range(2)]
    assert seen == [{(int, 0)}, {(int, 1)}] and type(sampler.epoch) is int


def test_after_a_peek_the_user_can_ask_for_epoch_0_again():
    sampler = distributed()
    passes = sampled(sampler)
    next(iter(passes))
    for epoch in (0, 1, 1):
        sampler.set_epoch(epoch)
        assert list(passes) == shuffled(epoch)


def test_a_pass_that_is_dropped_late_does_not_move_a_newer_one():
    passes = sampled(distributed())
    passes.dataset.set_epoch(5)
    batches = iter(passes)
    batches = iter(passes)
    assert list(batches) == shuffled(5)


@pytest.mark.parametrize("sets_it", [False, True])
def test_a_new_loader_for_each_epoch_goes_on_with_the_same_sampler(sets_it):
    sampler = distributed()
    for epoch in range(3):
        if sets_it:
            sampler.set_epoch(epoch)
        assert list(sampled(sampler)) == shuffled(epoch)


def test_the_identity_sampler_keeps_its_last_epoch_and_hears_set_epoch_0():
    sampler = mpdata.IdentitySampler([n // 4 for n in range(40)], 8)
    passes = mpdata.DataLoader(range(40), batch_sampler=sampler, collate_fn=as_is)
    first = list(passes)
    assert first == list(sampler)
    sampler.set_epoch(0)
    assert [list(passes), list(passes)] == [first, first]


def test_with_auto_epoch_off_nothing_is_set():
    sampler = distributed()
    passes = sampled(sampler, auto_epoch=False)
    assert [list(passes), list(passes)] == [shuffled(0)] * 2 and sampler.epoch == 0
    passes.dataset.set_epoch(3)
    assert list(passes) == [at_epoch(3)[i] for i in distributed()]


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
@pytest.mark.parametrize("workers", [0, 1])
def test_a_copied_loader_goes_on_as_the_original_does(clone, workers):
    passes = sampled(distributed(), num_workers=workers, persistent_workers=bool(workers))
    list(passes)
    twin = clone(passes)
    assert [*twin, *twin] == [*passes, *passes] == shuffled(1) + shuffled(2)


class Pairs(Draws):
    def __init__(self):
        self.parts = {"left": Draws(seed=0), "right": data.Subset(Draws(seed=0), range(12))}
        self.parts["left"].owner = self

    def __getitem__(self, i):
        return [part[i] for part in self.parts.values()]


def test_set_epoch_reaches_wrapped_datasets_in_running_workers(start_method):
    pairs = Pairs()
    passes = helpers.loader(pairs, start_method, persistent_workers=True)
    for epoch in (0, 4, 2):
        pairs.set_epoch(epoch)
        assert list(passes) == [[value, value] for value in at_epoch(epoch)]


def test_the_loader_leaves_a_wrapped_dataset_in_the_epoch_that_the_user_chose():
    pairs = Pairs()
    pairs.parts["right"].dataset.set_epoch(3)
    passes = loader(pairs)
    for _ in range(2):
        assert [right for _, right in passes] == at_epoch(3)
