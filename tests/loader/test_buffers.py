"""A batch that anything can still see is never overwritten."""

import multiprocessing
import os
import sys

import pytest
import torch
from torch.utils import data

import mpdata
from mpdata.loader import receiving
from tests.helpers import PICKLING, QUICK, needs_fork, script


class Numbers(data.Dataset):
    def __init__(self, length=40):
        self.length = length

    def __len__(self):
        return self.length

    def __getitem__(self, i):
        return torch.full((8000,), i)


def loader(method=QUICK, workers=1, dataset=None, **options):
    return mpdata.DataLoader(
        dataset or Numbers(), num_workers=workers, multiprocessing_context=method, **options
    )


def is_whole(values, number):
    return bool((torch.as_tensor(values) == number).all())


@pytest.mark.spawn
def test_buffers_are_used_again(start_method):
    assert len({batch.data_ptr() for batch in loader(start_method)}) <= 5
    assert not receiving._leases


KEEPERS = {
    "batch": lambda batch: batch,
    "view": lambda batch: batch[0, 5:9],
    "numpy": lambda batch: batch.numpy()[0],
    "detached": lambda batch: batch.detach(),
    "dlpack": lambda batch: torch.from_dlpack(batch),
}


@pytest.mark.parametrize("keep", KEEPERS.values(), ids=KEEPERS)
@pytest.mark.parametrize("every", [1, 19])
@pytest.mark.parametrize("persistent", [False, True])
def test_what_is_kept_outlasts_later_batches_epochs_and_the_loader(keep, every, persistent):
    passes = loader(persistent_workers=persistent)
    kept = [(i, keep(b)) for _ in range(2) for i, b in enumerate(passes) if i % every == 0]
    del passes
    assert all(is_whole(values, i) for i, values in kept)


def test_a_batch_saved_for_the_backward_pass_is_not_overwritten():
    weight = torch.ones(1, requires_grad=True)
    losses = [(batch.double() * weight).mean() for batch in loader(collate_fn=as_double)]
    sum(losses).backward()
    assert weight.grad.item() == sum(range(40))


def as_double(items):
    return data.default_collate([item.double() for item in items])


@pytest.mark.parametrize("persistent", [False, True])
def test_a_second_pass_inside_an_epoch_leaves_the_held_batch(persistent):
    passes = loader(persistent_workers=persistent)
    batches = iter(passes)
    held = [next(batches), next(batches)]
    assert all(is_whole(batch, i) for i, batch in enumerate(passes))
    assert is_whole(held[0], 0) and is_whole(held[1], 1)


class Remembers:
    """Returns the first batch that it stacked, again and again, beside the new one."""

    first = None

    def __call__(self, items):
        batch = data.default_collate(items)
        self.first = batch if self.first is None else self.first
        return self.first, batch


def test_a_tensor_that_the_worker_keeps_is_not_overwritten():
    for i, (first, batch) in enumerate(loader(collate_fn=Remembers())):
        assert is_whole(first, 0) and is_whole(batch, i)


class Growing(Numbers):
    def __getitem__(self, i):
        return torch.full((1 + i * 37 % 40 * 50_000,), i)


def test_batches_of_varying_size_arrive_whole():
    for i, batch in enumerate(loader(PICKLING, dataset=Growing())):
        assert batch.shape[1] == 1 + i * 37 % 40 * 50_000 and is_whole(batch, i)


def look_later(held, go, results):
    go.wait()
    results.put(is_whole(held[0], 0))


@needs_fork
def test_a_forked_child_keeps_its_batch_and_the_buffer_returns_when_it_ends():
    context = multiprocessing.get_context("fork")
    batches = iter(loader())
    held, go, results = [next(batches)], context.Event(), context.SimpleQueue()
    child = context.Process(target=look_later, args=(held, go, results))
    child.start()
    address = held.pop().data_ptr()
    assert address not in {next(batches).data_ptr() for _ in range(20)}
    go.set()
    assert results.get()
    child.join()
    assert address in {batch.data_ptr() for batch in batches}


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no descriptor limit to lower")
def test_5000_batches_and_one_from_each_of_150_epochs_fit_256_descriptors(tmp_path):
    source = """
        import resource
        from tests.loader.test_buffers import Numbers, is_whole, loader

        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        kept = list(loader("fork", 2, Numbers(5000)))
        print(all(is_whole(batch, i) for i, batch in enumerate(kept)))
        short = loader("fork", 2, Numbers(2))
        kept = [list(short) for _ in range(150)]
        print(all(is_whole(first, 0) and is_whole(second, 1) for first, second in kept))
    """
    assert script(tmp_path, source).stdout.split() == ["True", "True"]


def test_batches_larger_than_a_64_mb_dev_shm_arrive(tmp_path, small_shm):
    source = """
        import torch, mpdata

        class Large(torch.utils.data.Dataset):
            def __len__(self):
                return 8

            def __getitem__(self, i):
                return torch.full((10_000_000,), float(i))

        for cls in (mpdata.DataLoader, torch.utils.data.DataLoader):
            try:
                loader = cls(Large(), 2, num_workers=2, multiprocessing_context="fork")
                print([int(batch.min() + batch.max()) for batch in loader])
            except RuntimeError:
                print("failed")
    """
    output = script(tmp_path, source, prefix=small_shm).stdout
    assert output.splitlines() == ["[1, 5, 9, 13]", "failed"]


@pytest.mark.skipif(not hasattr(os, "posix_fallocate"), reason="space is claimed in another way")
def test_batches_go_through_the_pipe_when_there_is_no_room_for_a_buffer():
    def limit_file_size(worker):
        import resource
        import signal

        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    batches = list(loader(worker_init_fn=limit_file_size))
    assert len(batches) == 40 and all(is_whole(batch, i) for i, batch in enumerate(batches))
