"""A batch that anything can still see is never overwritten."""

import ctypes
import functools
import multiprocessing
import operator
import os
import signal
import sys

import psutil
import pytest
import torch
from torch.utils import data

import mpdata
from mpdata.loader import leases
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
    assert not any(lease.array() is not None for lease in leases.of_this_process().held)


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
        short = loader("fork", 1, Numbers(2))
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


class Sized(Numbers):
    """An item is a size, in 64 KB, and ``make_batch`` builds it from pieces on the heap."""

    def __init__(self, sizes):
        self.sizes, self.length = sizes, len(sizes)

    def __getitem__(self, i):
        return i, self.sizes[i]


def make_batch(item):
    number, size = item
    return torch.stack([torch.full((8192,), number) for _ in range(size)])


def sized(*sizes):
    return loader(dataset=Sized(sizes), batch_size=None, collate_fn=make_batch)


def megabytes_in_buffers():
    links = [f"/proc/self/fd/{fd}" for fd in os.listdir("/proc/self/fd")]
    files = [os.stat(link) for link in links if "memfd:mpdata" in os.path.realpath(link)]
    return sum({file.st_ino: file.st_blocks for file in files}.values()) / 2048


needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux can free part of one")


@needs_linux
def test_buffers_and_heap_shrink_after_a_huge_batch_and_can_grow_again():
    before, others = megabytes_in_buffers(), set(psutil.Process().children())
    batches = iter(sized(1, 1, 1, 1, 1600, *[1] * 20, 1600))
    (worker,) = set(psutil.Process().children()) - others
    next(batches)
    heap = worker.memory_info().rss
    kept = [batch for i, batch in zip(range(1, 21), batches, strict=False) if i in (3, 8, 9)]
    assert megabytes_in_buffers() - before < 5
    assert worker.memory_info().rss - heap < 30 << 20
    assert all(is_whole(batch, i) for i, batch in enumerate(batches, 21))
    assert all(map(is_whole, kept, (3, 8, 9)))


@needs_linux
@pytest.mark.parametrize("index", [0, 7])
def test_a_small_tensor_that_outlives_its_pass_pins_only_itself(index):
    before = megabytes_in_buffers()
    kept = [b for i, b in enumerate(sized(1, 300, 300, 1, 1, 1, 1, 1, 300)) if i == index]
    assert megabytes_in_buffers() - before < 1
    assert is_whole(kept[0], index)


@needs_fork
def test_a_forked_child_keeps_its_batch_after_the_pass_has_ended():
    context = multiprocessing.get_context("fork")
    held, go, results = list(loader(dataset=Numbers(3))), context.Event(), context.SimpleQueue()

    def look():
        held.pop()
        go.wait()
        results.put(is_whole(held[1], 1))

    child = context.Process(target=look)
    child.start()
    del held[1]
    list(loader(dataset=Numbers(2)))
    go.set()
    assert results.get()
    child.join()
    assert is_whole(held[1], 2)


@pytest.mark.skipif(sys.platform == "win32", reason="it needs the C library's kill")
def test_ctrl_c_while_a_batch_is_dropped_is_raised():
    batches = iter(loader())
    held = [next(batches)]
    ctrl_c = functools.partial(ctypes.CDLL(None).kill, os.getpid(), int(signal.SIGINT))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):  # No Python code runs between the two calls.
            list(map(operator.methodcaller("__call__"), [ctrl_c, held.clear]))
    finally:
        signal.signal(signal.SIGINT, previous)
    assert all(is_whole(batch, i) for i, batch in enumerate(batches, 1))
