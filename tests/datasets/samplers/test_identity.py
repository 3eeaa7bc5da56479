import json
import sys
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from torch.utils.data import ConcatDataset, Subset

from mpdata import ArgumentError, IdentitySampler, ImageListDataset
from tests.helpers import PICKLING, script

PIDS = [pid for pid in range(13) for _ in range(2 + pid)]


def most_batches(groups, width):
    """Always taking from the fullest identities is optimal."""
    count = 0
    while (groups := sorted(groups, reverse=True))[width - 1]:
        groups = [left - (at < width) for at, left in enumerate(groups)]
        count += 1
    return count


@given(st.lists(st.integers(1, 40), min_size=1, max_size=12), st.integers(1, 5), st.integers(1, 4))
def test_uneven_identities_give_exactly_len_full_batches(counts, width, instances):
    assume(width <= len(counts))
    pids = np.random.default_rng(0).permutation([-1, *np.repeat(range(len(counts)), counts)])
    sampler = IdentitySampler(pids, width * instances, instances)
    for epoch in range(3):
        sampler.set_epoch(epoch)
        batches = list(sampler)
        truth = most_batches([max(count // instances, 1) for count in counts], width)
        assert len(batches) == len(sampler) == truth
        for batch in batches:
            groups = pids[batch].reshape(width, instances)
            assert (groups == groups[:, :1]).all() and len(set(groups[:, 0]) - {-1}) == width
            assert len(set(batch)) == sum(min(counts[pid], instances) for pid in groups[:, 0])
        assert set(Counter(index for batch in batches for index in set(batch)).values()) == {1}


def test_the_order_depends_on_seed_and_epoch_alone():
    sampler = IdentitySampler(PIDS, 8)
    first = list(sampler)
    np.random.seed(5), torch.manual_seed(5)
    assert list(sampler) == first == list(IdentitySampler(PIDS, 8))
    assert list(IdentitySampler(PIDS, 8, seed=1)) != first
    running = iter(sampler)
    sampler.set_epoch(1)
    assert sampler.epoch == 1 and list(sampler) != first and list(running) == first


def test_every_image_and_every_pair_of_identities_comes_up():
    sampler, images, pairs = IdentitySampler(PIDS, 8), set(), set()
    for epoch in range(300):
        sampler.set_epoch(epoch)
        for batch in sampler:
            images.update(batch)
            pairs.add(frozenset(PIDS[index] for index in batch))
    assert (len(images), len(pairs)) == (len(PIDS), 13 * 12 // 2)


def test_pids_are_found_without_reading_images():
    rows = [(f"{at}.jpg", pid) for at, pid in enumerate(PIDS)]
    dataset = ImageListDataset(rows, check_files=False)
    parts = ConcatDataset([Subset(dataset, range(9)), Subset(dataset, range(9, len(rows)))])
    names = [f"p{pid:02}" for pid in PIDS]
    for source in (dataset, dataset.records, rows, parts, torch.tensor(PIDS), names):
        assert list(IdentitySampler(source, 8)) == list(IdentitySampler(PIDS, 8))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((PIDS, 10), "multiple of instances"),
        ((PIDS, 64), "needs 16 identities, but there are 13"),
        ((PIDS, 10**30, 10**30), "too large"),
        ((PIDS, 8, 0), "instances must be"),
        ((object(), 8), "Cannot find the pids"),
        (([], 8), "Cannot find the pids"),
    ],
)
def test_what_cannot_fill_a_batch_is_refused(arguments, cause):
    with pytest.raises(ArgumentError, match=cause):
        IdentitySampler(*arguments)


@pytest.mark.skipif(not torch.distributed.is_available(), reason="torch has no distributed")
@pytest.mark.skipif(sys.platform == "win32", reason="gloo cannot be held to loopback on Windows")
def test_two_ranks_get_equal_disjoint_shares(tmp_path):
    pids = [pid for pid in range(7) for _ in range(8)]
    source = f"""
        import json, multiprocessing, pathlib, sys, os
        import torch.distributed as dist
        import mpdata

        def rank(number):
            os.environ["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
            sampler = mpdata.IdentitySampler({pids}, 8)
            store = dist.FileStore(os.path.abspath("store"), 2)
            dist.init_process_group("gloo", store=store, rank=number, world_size=2)
            shares = [None, None]
            dist.all_gather_object(shares, (len(sampler), list(sampler)))
            pathlib.Path(f"{{number}}.json").write_text(json.dumps(shares))
            dist.destroy_process_group()

        if __name__ == "__main__":
            multiprocessing.set_forkserver_preload(["torch"])
            context = multiprocessing.get_context("{PICKLING}")
            ranks = [context.Process(target=rank, args=[n], daemon=True) for n in range(2)]
            [each.start() for each in ranks]
            [each.join(150) for each in ranks]
            sys.exit(any(each.exitcode != 0 for each in ranks))
    """
    script(tmp_path, source)
    shares = json.loads((tmp_path / "0.json").read_text())
    assert [(length, len(batches)) for length, batches in shares] == [(3, 3), (3, 3)]
    assert len(np.unique([batches for _, batches in shares])) == 6 * 8
