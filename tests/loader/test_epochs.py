import pytest
from torch.utils import data

import mpdata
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
