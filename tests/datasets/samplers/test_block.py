"""``BlockSampler`` shuffles, and still lets each worker of each rank read its own blocks."""

import collections
import itertools

import h5py
import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import Subset, TensorDataset

import mpdata
from mpdata import ArgumentError, BlockSampler
from tests.helpers import load
from tests.servers import web  # noqa: F401


def decodes(batches, block_of, keep):
    """The blocks that a process would decode if it kept those that it used last."""
    kept, count = collections.OrderedDict(), 0
    for block in map(block_of, itertools.chain.from_iterable(batches)):
        count += not kept.pop(block, False)
        kept[block] = True
        if len(kept) > keep:
            kept.popitem(last=False)
    return count


@pytest.mark.filterwarnings("ignore:.*leaves out")
@given(
    st.lists(st.integers(0, 99), min_size=4, max_size=300),
    st.integers(1, 20),
    st.integers(1, 40),
    st.integers(1, 4),
)
def test_ranks_share_all_items_in_equally_many_batches(owners, size, blocks, ranks):
    samplers = [BlockSampler(owners, size, blocks=blocks, shard=(n, ranks)) for n in range(ranks)]
    shares = list(map(list, samplers))
    assert list(map(len, shares)) == [len(samplers[0])] * ranks
    assert all(0 < len(batch) <= size for share in shares for batch in share)
    assert all(len(batch) == size for share in shares for batch in share[:-2])
    items = sorted(n for share in shares for batch in share for n in batch)
    if len(items) < len(owners):  # Only batches of one item cannot be evened out.
        assert len(set(items)) == len(samplers[0]) * ranks == len(owners) // ranks * ranks
    else:
        assert items == list(range(len(owners)))


@pytest.mark.parametrize(
    ("blocks", "workers", "ranks"), [(16, 1, 1), (16, 2, 1), (16, 2, 3), (24, 3, 1), (64, 8, 2)]
)
def test_all_workers_of_all_ranks_together_decode_each_block_about_once(blocks, workers, ranks):
    owners, total = np.arange(40_000) // 50, 0
    for rank in range(ranks):
        batches = list(BlockSampler(owners, 32, blocks=blocks, shard=(rank, ranks)))
        keep = 8 if workers > 1 else 24
        total += sum(decodes(batches[n::workers], owners.item, keep) for n in range(workers))
        assert np.mean([len(set(owners[batch])) for batch in batches]) > 7
    assert 800 <= total <= 820


def test_each_epoch_mixes_other_blocks_in_another_order():
    sampler, epochs = BlockSampler(np.arange(6400) // 100, 64), []
    for epoch in (0, 1, 0):
        sampler.set_epoch(epoch)
        epochs.append(np.concatenate(list(sampler)))
    assert np.array_equal(epochs[0], epochs[2]) and np.mean(np.diff(epochs[0]) == 1) < 0.01
    first, second = (set(order[:256] // 100) for order in epochs[:2])
    assert len(first) == len(second) == 16 and len(first & second) < 10


def test_compressed_hdf5_is_fetched_about_once_and_gives_the_rows(tmp_path, web, start_methods):  # noqa: F811
    rows = np.random.default_rng(0).random((400, 4096))
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        file.create_dataset("x", data=rows, chunks=(40, 4096), compression="lzf")
        file.create_dataset("y", data=np.arange(400), chunks=(300,), compression="gzip")
    dataset = mpdata.ArrayDataset(web.put("rows.h5", (tmp_path / "rows.h5").read_bytes()))
    sampler = BlockSampler(dataset, 20)
    assert list(sampler) == list(BlockSampler(np.arange(400) // 40, 20))
    for method in (*start_methods, None):
        web.reset_counters()
        batches = load(dataset, method, workers=1, batch_sampler=sampler)
        assert [batch["y"].tolist() for batch in batches] == list(sampler)
        assert all(np.array_equal(batch["x"], rows[batch["y"]]) for batch in batches)
        assert web.sent < 1.3 * rows.nbytes
    dataset[0]["x"].zero_()  # An item is a copy of what is kept.
    assert np.array_equal(dataset[0]["x"], rows[0])


def test_the_blocks_of_files_windows_and_wrapped_datasets(tmp_path):
    for n in range(6):
        soundfile.write(tmp_path / f"{n}.wav", np.zeros(100 * (n + 1)), 8000)
    np.save(tmp_path / "rows.npy", np.zeros((10, 2**18), np.uint8))
    windows = mpdata.AudioChunkDataset(tmp_path, 50, stride=50)
    both = Subset(windows, range(1, 42)) + mpdata.ArrayDataset(tmp_path / "rows.npy")
    owners = [windows[n]["clip"] for n in range(1, 42)] + [6 + n // 4 for n in range(10)]
    assert list(BlockSampler(both, 4, blocks=2)) == list(BlockSampler(owners, 4, blocks=2))


def test_the_loader_advances_the_epoch_and_resumes():
    def make():
        return mpdata.DataLoader(range(500), batch_sampler=BlockSampler(np.arange(500) // 9, 8))

    loader, resumed, sampler = make(), make(), make().batch_sampler
    list(loader)
    begun = list(itertools.islice(batches := iter(loader), 5))
    resumed.load_state_dict(loader.state_dict())
    sampler.set_epoch(1)
    assert [batch.tolist() for batch in [*begun, *resumed]] == list(sampler)
    assert len(list(batches)) == len(sampler) - 5


@pytest.mark.parametrize(
    ("dataset", "options", "message"),
    [
        (TensorDataset(torch.zeros(1)), {}, "Cannot find the blocks of this TensorDataset"),
        ([[1], [1, 2]], {}, "Cannot find the blocks of this list"),
        ([], {}, "dataset is empty"),
        ([1], {"blocks": 0}, "blocks must be an int"),
    ],
)
def test_bad_arguments_are_named(dataset, options, message):
    with pytest.raises(ArgumentError, match=message):
        BlockSampler(dataset, 2, **options)
