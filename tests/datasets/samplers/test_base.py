"""What every epoch sampler gets from its base: epochs, an exact length and shards."""

import pickle

import numpy as np
import pytest
import torch.distributed as dist

from mpdata import ArgumentError, DataLoader, IdentitySampler
from mpdata.datasets.samplers.base import EpochSampler

PIDS = [pid for pid in range(13) for _ in range(2 + pid)]


class Uneven(EpochSampler):
    """Its number of batches differs from one epoch to the next."""

    made = 0

    def _make_batches(self, rng):
        self.made += 1
        return np.array_split(rng.permutation(60), rng.integers(5, 20))


def identities(**options):
    return IdentitySampler(PIDS, 8, **options)


@pytest.mark.parametrize("make", [Uneven, identities])
@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_shards_take_turns_through_the_unsharded_batches(make, ranks):
    whole, shards = make(seed=3), [make(seed=3, shard=(rank, ranks)) for rank in range(ranks)]
    for epoch in range(4):
        for sampler in (whole, *shards):
            sampler.set_epoch(epoch)
        batches = list(whole)
        assert [len(shard) for shard in shards] == [len(batches) // ranks] * ranks
        turns = [batch for step in zip(*shards, strict=True) for batch in step]
        assert turns == batches[: len(batches) // ranks * ranks]
        assert {type(index) for batch in turns for index in batch} == {int}


def test_len_makes_the_batches_once_for_each_epoch():
    sampler = Uneven()
    for epoch in range(3):
        sampler.set_epoch(epoch)
        assert len(sampler) == len(sampler) and sampler.made == epoch + 1


def test_len_of_an_identity_sampler_makes_no_batches(monkeypatch):
    expected = len(list(identities()))
    monkeypatch.setattr(IdentitySampler, "_make_batches", None)
    assert len(identities()) == expected


def test_the_loader_advances_the_epoch_of_a_subclass():
    loader, twin = DataLoader(range(60), batch_sampler=Uneven()), Uneven()
    for epoch in range(2):
        twin.set_epoch(epoch)
        assert [batch.tolist() for batch in loader] == list(twin)


def test_a_shard_overrides_the_process_group(monkeypatch):
    whole = list(identities())
    monkeypatch.setattr(dist, "is_initialized", lambda: True)
    monkeypatch.setattr(dist, "get_rank", lambda: 1)
    monkeypatch.setattr(dist, "get_world_size", lambda: 2)
    assert list(identities()) == whole[1::2]
    assert list(identities(shard=(0, 1))) == whole


@pytest.mark.parametrize("shard", [0, "01", (0,), (0, 1, 2), (2, 2), (-1, 2), (0, 0), (0.0, 2)])
def test_a_bad_shard_is_refused_by_name(shard):
    with pytest.raises(ArgumentError, match="shard"):
        identities(shard=shard)


def test_more_ranks_than_batches_is_an_error():
    with pytest.raises(ArgumentError, match=r"99 ranks, but images for only \d+ batches"):
        len(identities(shard=(0, 99)))


def test_a_sampler_pickled_without_a_shard_is_unsharded():
    old = identities()
    del old.shard
    assert list(pickle.loads(pickle.dumps(old))) == list(identities())
