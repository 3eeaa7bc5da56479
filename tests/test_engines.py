"""Lightning, Accelerate and torchdata, with real workers."""

import itertools

import pytest
import torch
from torch.utils.data import BatchSampler, DistributedSampler, Subset, TensorDataset

import mpdata
from tests import engines
from tests.engines import SIZE, WORKERS, Draws, by_identity, fit, identities, items, two_passes
from tests.helpers import PICKLING
from tests.ranks import needs_torchrun, torchrun

pytestmark = pytest.mark.filterwarnings("error:The first", "ignore::UserWarning:lightning")
IN_ORDER = [range(n, n + 4) for n in range(0, SIZE, 4)]


def needs(name):
    return pytest.importorskip(name, reason=f"{name} is not installed; see the extra 'engines'")


def shuffled(**options):
    generator = torch.Generator().manual_seed(1)
    return mpdata.DataLoader(Draws(seed=0), 4, shuffle=True, generator=generator, **options)


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("make", [shuffled, by_identity])
def test_lightning_resumes_in_and_between_epochs_to_the_same_batches(make, persistent, tmp_path):
    needs("lightning")
    options = {**WORKERS, "persistent_workers": persistent}
    whole = fit(make(**options), callbacks=engines.saving(tmp_path))
    plain = make(**options)
    assert whole == [batch.tolist() for _ in range(3) for batch in plain]
    options["num_workers"] = 2
    for step in (8, 12):
        assert fit(make(**options), tmp_path / f"step={step}.ckpt") == whole[step:]
    for name, done in {"step=8": 8, "epoch=0": 6}.items():
        resumed = engines.fit_with_hooks(lambda: make(**options), tmp_path / f"{name}.ckpt")
        assert resumed == whole[done:]
    # Without the hooks, whole epochs follow, but the first is epoch 0 again.
    unaided = fit(make(**options), tmp_path / "epoch=0.ckpt")
    assert (len(unaided), unaided[:6]) == (12, whole[:6])


def test_lightning_advances_the_identity_sampler_in_torchs_loader_too():
    needs("lightning")
    seen = fit(by_identity(torch.utils.data.DataLoader))
    expected = [batch for epoch in range(3) for batch in identities(epoch)]
    assert torch.tensor(seen)[..., 0].equal(torch.tensor(expected)[..., 0])


def test_batches_outlive_persistent_workers_that_lightning_ends_and_starts_again():
    needs("lightning")
    rows = torch.arange(4.0)[:, None].repeat(1, 20_000)
    order = [0, 1]
    loader = mpdata.DataLoader(
        TensorDataset(rows), sampler=order, persistent_workers=True, **WORKERS
    )
    module = engines.model()
    engines.trainer().validate(module, loader, verbose=False)
    order[:] = 2, 3
    engines.trainer().validate(module, loader, verbose=False)
    assert torch.cat([batch for (batch,) in module.seen]).equal(rows)


def test_accelerate_keeps_the_datasets_guarantees_and_sets_its_epoch():
    accelerator = needs("accelerate").Accelerator(cpu=True)
    dataset = Draws(seed=0)
    dataset.unpicklable = lambda: None
    options = {"num_workers": 1, "multiprocessing_context": PICKLING, "persistent_workers": True}
    prepared = accelerator.prepare(mpdata.DataLoader(dataset, 4, **options))
    assert not isinstance(prepared, mpdata.DataLoader)
    assert two_passes(prepared) == [items(IN_ORDER, 0), items(IN_ORDER, 1)]
    rest = accelerator.skip_first_batches(accelerator.prepare(by_identity(**WORKERS)), 2)
    rest.set_epoch(1)
    rest.dataset.set_epoch(1)
    assert [batch.tolist() for batch in rest] == identities(1)[2:]


def test_under_accelerate_a_wrapped_dataset_needs_set_epoch():
    accelerator = needs("accelerate").Accelerator(cpu=True)
    dataset = Draws(seed=0)
    prepared = accelerator.prepare(mpdata.DataLoader(Subset(dataset, range(SIZE)), 4, **WORKERS))
    assert two_passes(prepared) == [items(IN_ORDER, 0)] * 2
    assert two_passes(prepared, dataset.set_epoch) == [items(IN_ORDER, 0), items(IN_ORDER, 1)]


@pytest.mark.parametrize("workers", [{}, WORKERS])
def test_torchdatas_loader_resumes_a_seeded_dataset_with_the_identity_sampler(workers):
    kind = needs("torchdata.stateful_dataloader").StatefulDataLoader
    first, second = by_identity(kind, **workers), by_identity(kind, **workers)
    for loader in (first, second):
        loader.dataset.set_epoch(3)
        loader.batch_sampler.set_epoch(3)
    seen = list(itertools.islice(first, 2))
    second.load_state_dict(first.state_dict())
    assert [batch.tolist() for batch in [*seen, *second]] == identities(3)


ON_RANKS = """
    import json, os, pathlib
    import accelerate, torch, mpdata
    from tests.engines import *

    def shuffled(seed=0):
        return mpdata.DataLoader(Draws(seed=seed), 4, shuffle=True, **WORKERS)

    if __name__ == "__main__":
        ddp = {"devices": 2, "strategy": "ddp"}
        report = {
            "whole": fit(shuffled(), callbacks=saving("saved"), **ddp),
            "middle": fit(shuffled(), "saved/step=4.ckpt", **ddp),
            "end": fit_with_hooks(shuffled, "saved/epoch=0.ckpt", **ddp),
            "identities": fit(by_identity(**WORKERS), use_distributed_sampler=False, **ddp),
        }
        accelerator = accelerate.Accelerator(cpu=True)
        report["prepared"] = two_passes(accelerator.prepare(shuffled()))
        loader = accelerator.prepare(by_identity(**WORKERS))
        report["prepared identities"] = len(loader), two_passes(loader, loader.dataset.set_epoch)
        loader = accelerator.prepare(shuffled(seed=None))
        torch.manual_seed(0)
        report["unseeded"] = two_passes(loader)
        pathlib.Path(os.environ["RANK"] + ".json").write_text(json.dumps(report))
"""


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    needs("lightning"), needs("accelerate")
    return torchrun(tmp_path_factory.mktemp("ranks"), ON_RANKS)[1]


@needs_torchrun
def test_lightnings_own_sampler_splits_the_data_and_each_rank_resumes(reports):
    for rank, report in enumerate(reports):
        sampler, expected = DistributedSampler(range(SIZE), 2, rank), []
        for epoch in range(3):
            sampler.set_epoch(epoch)
            expected += items(BatchSampler(sampler, 4, False), epoch)
        assert report["whole"] == expected
        assert (report["middle"], report["end"]) == (expected[4:], expected[3:])


@needs_torchrun
def test_both_engines_give_each_rank_its_whole_share_of_the_identity_batches(reports):
    for rank, report in enumerate(reports):
        shares = [identities(epoch)[rank::2] for epoch in range(3)]
        assert report["identities"] == list(itertools.chain(*shares))
        assert report["prepared identities"] == [3, shares[:2]]


@needs_torchrun
def test_accelerates_ranks_split_each_epoch_and_draw_differently(reports):
    for epoch in range(2):
        seen = [item for report in reports for b in report["prepared"][epoch] for item in b]
        assert [sorted(seen)] == items([range(SIZE)], epoch)
    draws = torch.tensor([report["unseeded"] for report in reports])[..., 1]
    assert len(draws.unique()) == 2 * SIZE
