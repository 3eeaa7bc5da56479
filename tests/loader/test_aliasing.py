"""Memory that has two names, or two users, still gives the right batch."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.utils import data

from tests.helpers import needs_fork
from tests.loader.test_buffers import Numbers, is_whole, loader


class Prefixes(Numbers):
    """Arrays that begin at one address become storages of different sizes."""

    def __getitem__(self, i):
        tokens = np.arange(self.length) + i
        return tokens[:0], tokens[:-1], tokens


@pytest.mark.parametrize("length", [9, 9000], ids=["pipe", "buffer"])
def test_arrays_that_begin_at_one_address_arrive_whole(length):
    [batch] = loader(dataset=Prefixes(length), batch_size=None, sampler=[1])
    assert [part.tolist() for part in batch] == [part.tolist() for part in Prefixes(length)[1]]


def with_first_row(items):
    batch = data.default_collate(items)
    return torch.from_numpy(batch.numpy()[0]), batch


def test_a_stacked_batch_arrives_whole_after_an_array_of_its_first_row():
    for n, (row, batch) in enumerate(loader(batch_size=2, collate_fn=with_first_row)):
        assert is_whole(row, 2 * n) and is_whole(batch[0], 2 * n) and is_whole(batch[1], 2 * n + 1)


def test_an_array_outlasts_the_move_of_its_batch_to_shared_memory():
    # Putting a batch in a multiprocessing queue moves it too.
    batches = iter(loader())
    batch = next(batches)
    array = batch.numpy()
    batch.share_memory_()
    for _ in range(20):
        next(batches)
    assert is_whole(array, 0) and is_whole(batch, 0)


def count_wrong_stacks(number):
    items = [torch.full((3000,), number)]
    return sum(not is_whole(data.default_collate(items), number) for _ in range(2000))


def stack_in_threads(_):
    sys.setswitchinterval(1e-6)
    with ThreadPoolExecutor(4) as pool:
        return sum(pool.map(count_wrong_stacks, range(4)))


def test_threads_of_a_worker_stack_into_memory_of_their_own():
    assert list(loader(dataset=Numbers(1), collate_fn=stack_in_threads)) == [0]


def stack_beside_a_child(items):
    data.default_collate(items)  # leaves a free slot, which both processes know of
    wait, go = os.pipe()
    if (child := os.fork()) == 0:
        os.read(wait, 1)
        data.default_collate([-1 - item for item in items])
        os._exit(0)
    batch = data.default_collate(items)
    os.write(go, b"x")
    os.waitpid(child, 0)
    return batch


@needs_fork
@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_a_child_of_a_worker_stacks_into_memory_of_its_own():
    [batch] = loader(dataset=Numbers(1), collate_fn=stack_beside_a_child)
    assert is_whole(batch, 0)
