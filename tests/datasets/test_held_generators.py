"""Built-in datasets reseed the generators that their transform holds."""

import functools
import random

import numpy as np
import pytest
import torch

import mpdata
from tests.helpers import QUICK, load

MAKERS = {
    "Random": lambda: random.Random(1),
    "Generator": lambda: np.random.default_rng(1),
    "Philox": lambda: np.random.Generator(np.random.Philox(1)),
    "MT19937": lambda: np.random.MT19937(1),
    "RandomState": lambda: np.random.RandomState(1),
    "RandomState of SFC64": lambda: np.random.RandomState(np.random.SFC64(1)),
    "torch": lambda: torch.Generator().manual_seed(1),
}


def draw(generator):
    if isinstance(generator, torch.Generator):
        return torch.rand((), dtype=torch.float64, generator=generator).item()
    if isinstance(generator, np.random.BitGenerator):
        return np.random.Generator(generator).random()
    return generator.random()


def draw_from_each(generators, item):
    return [draw(generator) for generator in generators]


def two_of_each():
    return functools.partial(draw_from_each, [make() for make in 2 * [*MAKERS.values()]])


def draw_from_globals(item):
    return random.random(), np.random.random(), torch.rand(()).item()


@pytest.fixture
def rows(tmp_path):
    np.save(tmp_path / "rows.npy", np.zeros((6, 8, 8, 3), np.uint8))
    return functools.partial(mpdata.ArrayDataset, tmp_path / "rows.npy", output="numpy")


def epochs(dataset, method, **options):
    return [dataset.set_epoch(n) or load(dataset, method, **options) for n in range(2)]


def test_seeded_draws_never_repeat_and_do_not_depend_on_workers(rows, start_method):
    alone = epochs(rows(transform=two_of_each(), seed=3), None)
    assert len(np.unique(alone)) == 2 * 6 * 14
    assert epochs(rows(transform=two_of_each(), seed=3), start_method) == alone
    assert epochs(rows(transform=two_of_each(), seed=4), None) != alone


def test_unseeded_workers_never_repeat_and_follow_torchs_seed(rows):
    def run(seed):
        torch.manual_seed(seed)
        dataset = rows(transform=two_of_each())
        return [load(dataset, QUICK, sampler=[0] * 4) for _ in range(2)]

    draws = run(0)
    assert len(np.unique(draws)) == 2 * 4 * 14
    assert run(0) == draws != run(1)


def test_without_a_seed_or_workers_the_generators_run_on(rows):
    twin = two_of_each()
    assert list(rows(transform=two_of_each())) == [twin(None) for _ in range(6)]


def test_generators_are_put_back_for_the_other_code_that_draws_from_them(rows):
    transform = two_of_each()
    rows(transform=transform, seed=0)[0]
    assert transform(None) == two_of_each()(None)


@pytest.mark.parametrize("seed", [None, 5])
def test_the_global_generators_draw_as_they_do_when_nothing_is_held(rows, seed):
    own, python, numpy = random.Random(0), random.random, np.random.random
    default = torch.default_generator

    def holding(item):
        own.random()
        return python(), numpy(), torch.rand((), generator=default).item()

    def run(transform):
        torch.manual_seed(0)
        return load(rows(transform=transform, seed=seed), QUICK)

    assert run(holding) == run(draw_from_globals)


def test_a_transform_that_is_assigned_or_extended_later_counts(rows):
    dataset, generators = rows(transform=draw_from_globals, seed=0), [random.Random(0)]
    list(dataset)
    dataset.transform = lambda item: draw_from_each(generators, item)
    assert dataset[0] == dataset[0] != dataset[1]
    generators.append(np.random.default_rng())
    dataset.set_epoch(1)
    assert dataset[0] == dataset[0]


def test_one_generator_among_many_steps_is_found(rows):
    class Step:
        generator = None

    steps = [Step() for _ in range(500)]
    steps[337].generator = random.Random()
    dataset = rows(transform=lambda item: steps[337].generator.random(), seed=0)
    assert dataset[0] == dataset[0]


def test_albumentations_follows_the_seed_of_the_dataset(rows, monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
    A = pytest.importorskip("albumentations")

    def run(method):
        steps = A.Compose([A.OneOf([A.GaussNoise(p=1)], p=1), A.HorizontalFlip()])
        grey = np.full((8, 8, 3), 128, np.uint8)
        dataset = rows(transform=lambda item: steps(image=grey)["image"].tobytes(), seed=0)
        return [image for epoch in epochs(dataset, method) for image in epoch]

    images = run(QUICK)
    assert len(set(images)) == 12
    assert images == run(None)
