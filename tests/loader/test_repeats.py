"""The loader's warnings of repeated draws and rows, and their fixes."""

import itertools
import multiprocessing
import random
import warnings

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, IterableDataset, get_worker_info

from mpdata import DataLoader
from tests.datasets.test_held_generators import MAKERS, draw
from tests.helpers import QUICK, as_is


def run(dataset, passes=1, **options):
    """The rows of all passes, and the text of each warning."""
    options = {"num_workers": 2, "multiprocessing_context": QUICK, "collate_fn": as_is, **options}
    loader = DataLoader(dataset, options.pop("batch_size", 2), **options)
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", category=UserWarning)
        warnings.filterwarnings("ignore", "This DataLoader will create")
        rows = [row for _ in range(passes) for batch in loader for row in batch]
    caught = [each for each in caught if each.category is UserWarning]
    assert all(each.filename == __file__ for each in caught)
    return rows, [str(each.message) for each in caught]


class Draws(torch.utils.data.Dataset):
    def __init__(self, read, length=8):
        self.held = {name: make() for name, make in MAKERS.items()}
        self.read, self.length = read, length

    def __len__(self):
        return self.length

    def __getitem__(self, i):
        return self.read(self.held, i)


def from_all(held, i):
    # The count varies, so two workers' generators do not end in one state.
    return [[draw(generator) for _ in range(1 + i)][-1] for generator in held.values()]


@pytest.mark.parametrize("name", MAKERS)
def test_only_the_generator_that_was_drawn_from_is_named_and_only_once(name):
    _, [message] = run(Draws(lambda held, i: from_all({name: held[name]}, i)), passes=2)
    assert message.startswith(f"dataset.held[{name!r}] is a random generator")
    assert "every worker" in message and "reseed=True" in message


def test_generators_are_named_under_every_start_method(start_method):
    _, [message] = run(Draws(from_all), multiprocessing_context=start_method)
    assert "dataset.held['Random']" in message and "2 more" in message


def test_rare_draws_long_draws_and_those_of_collate_fn_are_noticed():
    assert run(Draws(lambda held, i: i >= 12 and draw(held["Random"]), 16))[1]
    assert run(Draws(lambda held, i: held["RandomState"].randn(200_000 + i)[0], 4))[1]
    own = random.Random(0)
    _, [message] = run(range(8), collate_fn=lambda rows: [own.random()])
    assert message.startswith("loader.collate_fn.<closure>.own ")


def test_a_generator_beyond_the_first_search_is_noticed():
    dataset = Draws(lambda held, i: held["deep"][0][0].random(), 16)
    vars(dataset).update({f"table{n}": [] for n in range(200)})
    dataset.held = {"deep": [[random.Random(0)]]}
    assert run(dataset)[1][0].startswith("dataset.held['deep'][0][0] ")


def test_one_worker_repeats_by_epoch_unless_it_persists():
    assert run(Draws(from_all), num_workers=1)[1] == []
    assert "every epoch" in run(Draws(from_all), 2, num_workers=1)[1][0]
    assert run(Draws(from_all), 2, num_workers=1, persistent_workers=True)[1] == []


def seed_by_item(held, i):
    held["Random"].seed(i), held["RandomState"].seed(i), held["torch"].manual_seed(i + 2)
    held["Generator"].bit_generator.state = np.random.PCG64(i + 2).state
    return [draw(held[name]) for name in ("Random", "RandomState", "torch", "Generator")]


def seed_by_worker(worker):
    info = get_worker_info()
    info.dataset.held["Random"].seed(info.seed)


def test_draws_that_do_not_repeat_get_no_warning():
    def from_one(held, i):
        return draw(held["Random"])

    assert run(Draws(lambda held, i: random.random()), 2)[1] == []
    assert run(Draws(lambda held, i: seed_by_item(held, i + 10)), 2)[1] == []
    assert run(Draws(from_one), 2, worker_init_fn=seed_by_worker)[1] == []


@pytest.mark.parametrize("persistent", [False, True])
def test_reseed_gives_fresh_draws_that_follow_torchs_seed(start_method, persistent):
    def draws(seed):
        torch.manual_seed(seed)
        options = {"multiprocessing_context": start_method, "persistent_workers": persistent}
        rows, messages = run(Draws(from_all), 2, reseed=True, **options)
        assert messages == []
        return rows

    first = draws(0)
    assert len(np.unique(first)) == 2 * 8 * 7
    assert draws(0) == first


def test_reseeded_persistent_workers_do_not_depend_on_where_the_last_pass_was_left():
    def second_pass(batches_taken):
        torch.manual_seed(0)
        options = {"multiprocessing_context": QUICK, "persistent_workers": True, "reseed": True}
        loader = DataLoader(Draws(from_all, 20), None, num_workers=2, **options)
        list(itertools.islice(loader, batches_taken))
        return list(loader)

    assert second_pass(1) == second_pass(20)


def test_reseed_reaches_each_of_many_datasets_and_leaves_the_global_generators():
    def read(held, i):
        return draw(held["Generator"]), random.random(), np.random.random(), torch.rand(()).item()

    def rows(**options):
        torch.manual_seed(0)
        return np.array(run(ConcatDataset([Draws(read, 1) for _ in range(150)]), **options)[0])

    reseeded = rows(reseed=True)
    assert len(set(reseeded[:, 0])) == 150
    assert (reseeded[:, 1:] == rows()[:, 1:]).all()


class Stream(IterableDataset):
    def __init__(self, rows):
        self.rows, self.generator = rows, random.Random(0)

    def __iter__(self):
        return iter(self.rows(self))


def split(rows):
    info = get_worker_info()
    return itertools.islice(rows, info.id, None, info.num_workers)


def records(_):
    return ({"image": torch.full((3, 64, 64), n), "name": f"{n}.png"} for n in range(50))


def test_a_stream_that_is_not_split_gets_one_warning(start_method):
    _, [message] = run(Stream(records), 2, multiprocessing_context=start_method)
    assert message.startswith("Workers 0 and 1 give the same rows")


@pytest.mark.parametrize(
    "rows",
    [
        lambda _: range(3),
        lambda _: random.sample(range(100), 100),
        lambda _: [np.arange(100_000) + n for n in range(10)],
        lambda _: range(40 + 0 * get_worker_info().id),
    ],
    ids=["short", "shuffled", "large", "asks for its id"],
)
def test_other_streams_that_repeat_get_the_warning(rows):
    assert len(run(Stream(rows))[1]) == 1


def test_an_endless_stream_gets_the_warning():
    stream = Stream(lambda _: itertools.count())
    loader = DataLoader(stream, None, num_workers=2, multiprocessing_context=QUICK)
    with pytest.warns(UserWarning, match="same rows"):
        list(itertools.islice(loader, 70))


@pytest.mark.parametrize(
    "rows",
    [
        lambda _: split([7] * 100),
        lambda _: split(n // 2 for n in range(200)),
        lambda _: [0, 1] * 50,
        lambda _: [*range(10), *range(100 + get_worker_info().id, 200, 2)],
        lambda _: [(n, torch.rand(2)) for n in range(100)],
    ],
    ids=["constant", "alike", "hardly varied", "common header", "random"],
)
def test_streams_that_are_split_or_prove_nothing_get_no_warning(rows):
    assert run(Stream(rows))[1] == []


def test_rows_that_cannot_be_pickled_still_reach_collate_fn():
    stream = Stream(lambda _: [multiprocessing.Lock() for _ in range(4)])
    assert run(stream, collate_fn=lambda rows: [len(rows)]) == ([2] * 4, [])


def test_both_fixes_give_each_row_once():
    rows, messages = run(Stream(lambda _: split(range(40))))
    assert (sorted(rows), messages) == (list(range(40)), [])
    assert run(Stream(lambda _: range(40)), num_workers=1) == (list(range(40)), [])


def test_a_stream_keeps_equal_generators_to_shuffle_before_it_splits():
    stream = Stream(lambda self: split(self.generator.sample(range(40), 40)))
    rows, messages = run(stream, reseed=True)
    assert (sorted(rows), messages) == (list(range(40)), [])
