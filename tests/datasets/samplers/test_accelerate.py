"""Under Accelerate each rank gets its share once. One process plays each of two ranks in turn."""

import pytest

import mpdata
from tests.helpers import as_is

PIDS = [n // 4 for n in range(96)]


class Counts(mpdata.IdentitySampler):
    def __iter__(self):
        yield from super().__iter__()
        self.epoch += 1


@pytest.fixture(params=[0, 1])
def rank(request):
    from torch import distributed
    from torch.testing._internal.distributed.fake_pg import FakeStore

    distributed.init_process_group("fake", store=FakeStore(), rank=request.param, world_size=2)
    yield request.param
    distributed.destroy_process_group()


def share(rank, epoch=0):
    sampler = mpdata.IdentitySampler(PIDS, 8, shard=(0, 1))
    sampler.set_epoch(epoch)
    return list(sampler)[rank::2]


@pytest.fixture
def accelerate():
    module = pytest.importorskip("accelerate.data_loader")
    yield module
    module.PartialState._reset_state()


@pytest.mark.parametrize("cls", [mpdata.IdentitySampler, Counts])
def test_a_prepared_loader_and_the_original_both_give_the_ranks_share(accelerate, rank, cls):
    sampler = cls(PIDS, 8)
    loader = mpdata.DataLoader(range(96), batch_sampler=sampler, collate_fn=as_is)
    prepared = accelerate.prepare_data_loader(loader, num_processes=2, process_index=rank)
    assert len(prepared) == len(loader) == 6
    assert [list(prepared), list(prepared)] == [share(rank, 0), share(rank, 1)]
    sampler.set_epoch(0)
    assert list(loader) == share(rank)


@pytest.mark.parametrize("is_prepared", [False, True])
def test_skipping_batches_leaves_the_rest_of_the_ranks_share(accelerate, rank, is_prepared):
    sampler = mpdata.IdentitySampler(PIDS, 8)
    loader = mpdata.DataLoader(range(96), batch_sampler=sampler, collate_fn=as_is)
    if is_prepared:
        loader = accelerate.prepare_data_loader(loader, num_processes=2, process_index=rank)
    assert list(accelerate.skip_first_batches(loader, 2)) == share(rank)[2:]
