"""A spawned worker has the parent's globals and small tensors, or the user is told."""

import argparse
import ast
import multiprocessing.pool
import os
import pickle
import random
import sys
import threading
import tracemalloc
import types
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset

import mpdata
from mpdata.process import definitions, transfer
from mpdata.process.spawn import libraries, reads, variables
from mpdata.process.spawn.reads import Key, Variable
from mpdata.process.spawn.summary import summarise
from tests.helpers import PICKLING, as_is, load, loader
from tests.process import settings
from tests.process.test_transfer import Holds, through_worker

THIS = sys.modules[__name__]
GAIN = 1
OPTIONS = argparse.Namespace(size=1)
FOLDER = f"scratch-{os.getpid()}"
RNG = np.random.default_rng()
LOCK = threading.Lock()
CACHE = {}
LARGE = list(range(50_000))
UNSET = object()
is_ready = False
SCRATCH = torch.zeros(200, 200)
POOL = ThreadPoolExecutor(1)
SEEN = {}
calls = 0
model = None


def prepare():
    global is_ready
    was_ready, is_ready = is_ready, True
    return was_ready


class Base:
    offset = 0

    def __len__(self):
        return 2

    def helper(self):
        return [settings.scaled(n) for n in [1]]


class Reads(Base):
    def __setstate__(self, state):
        self.gain = GAIN

    def __getitem__(self, i):
        return self.gain, OPTIONS.size, self.offset, self.helper(), settings.NAMES


class OwnState(Base):
    def __getitem__(self, i):
        with LOCK:
            if "pid" not in CACHE:
                CACHE["pid"] = os.getpid()
        is_own = CACHE["pid"] == os.getpid() and FOLDER.endswith(f"-{os.getpid()}")
        return is_own, prepare(), RNG.random(), len(LARGE)


class Reader:
    def __init__(self):
        self.lock, self.blocks, self.gain = threading.Lock(), {}, 1

    def block(self, i):
        if not hasattr(self, "pid"):
            self.pid = os.getpid()
        self.blocks[i] = np.zeros(1 << 18)
        return self.gain


READER = Reader()


def forget():
    global model
    model = None
    SEEN.clear()


class UsesHelpers(Base):
    def __getitem__(self, i):
        global calls, model
        calls, model, SEEN[i] = calls + 1, model or [1], i
        return POOL.submit(READER.block, i).result()


def by_either_loader(dataset, method, ours):
    if not ours:
        return load(mpdata.worker_safe(dataset), method)
    options = {"num_workers": 2, "multiprocessing_context": method, "collate_fn": as_is}
    return list(mpdata.DataLoader(dataset, None, **options))


@pytest.mark.parametrize("ours", [True, False], ids=["mpdata", "stock"])
def test_changed_globals_and_class_attributes_reach_workers(monkeypatch, pickling_method, ours):
    monkeypatch.setattr(THIS, "GAIN", 2)
    monkeypatch.setattr(OPTIONS, "size", 3)
    monkeypatch.setattr(Base, "offset", 4)
    monkeypatch.setattr(settings, "SCALE", 5)
    monkeypatch.setitem(settings.NAMES, "six", 6)
    dataset = Reads()
    dataset.gain = None
    assert by_either_loader(dataset, pickling_method, ours) == [(2, 3, 4, [5], {"six": 6})] * 2


def test_a_replaced_function_reaches_workers(monkeypatch):
    monkeypatch.setattr(settings, "scaled", lambda n: -n)
    assert through_worker(Holds(Base(), Base.helper)) == [-1]


def test_a_worker_keeps_its_own_pid_cache_flag_and_generator():
    dataset = OwnState()
    dataset[0]
    one, two = by_either_loader(dataset, PICKLING, ours=True)
    assert one[:2] == two[:2] == (True, False) and one[2] != two[2]


def test_helpers_that_the_parent_has_used_get_no_warning_but_a_changed_setting_does(monkeypatch):
    def use_fresh_globals():
        fresh = {"READER": Reader(), "POOL": ThreadPoolExecutor(1), "SEEN": {}, "model": None}
        for name, value in {**fresh, "calls": 0}.items():
            monkeypatch.setattr(THIS, name, value)

    def warnings_for(gain):
        use_fresh_globals()
        READER.gain = gain
        UsesHelpers()[0]
        found = reads.variables([UsesHelpers])
        sent = [variables.describe(key, variable) for key, variable in found.items()]
        POOL.shutdown()
        use_fresh_globals()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            variables.receive(sent, pickle.loads)
        return [str(one.message).split()[0] for one in caught]

    assert warnings_for(gain=1) == []
    assert warnings_for(gain=2) == [f"{__name__}.READER"]


def test_a_change_inside_a_librarys_data_is_noticed():
    pandas = pytest.importorskip("pandas")
    makers = [
        lambda n: pandas.DataFrame({"x": np.arange(6)[::2] + n, "y": ["a", "b", "c"]}),
        lambda n: torch.nn.Embedding.from_pretrained(torch.full((2, 2), float(n))),
        lambda n: argparse.Namespace(lock=LOCK, n=n),
    ]
    for make in makers:
        assert summarise(make(0)).digest == summarise(make(0)).digest != summarise(make(1)).digest


@pytest.mark.parametrize("is_imported", [True, False], ids=["module", "notebook"])
def test_each_worker_has_a_global_buffer_to_itself(monkeypatch, is_imported):
    dataset = Holds(0, lambda _: SCRATCH.is_shared())
    if not is_imported:
        main = types.ModuleType("__main__")
        main.SCRATCH = SCRATCH
        monkeypatch.setitem(sys.modules, "__main__", main)
        dataset = Holds(0, eval("lambda _: SCRATCH.is_shared()", vars(main)))
    assert load(ConcatDataset([dataset] * 2), PICKLING) == [False, False]
    assert not SCRATCH.is_shared()


def test_a_value_that_a_module_chooses_by_process_stays_the_workers_own():
    assert settings.DEVICE == "main"
    assert through_worker(Holds(0, lambda _: settings.DEVICE)) == "worker"


def test_an_arrow_table_is_compared_without_a_copy():
    arrow = pytest.importorskip("pyarrow")
    zeros, same, ones = (arrow.table({"x": np.full(1 << 20, n)}) for n in (0, 0, 1))
    assert summarise(zeros).digest == summarise(same).digest != summarise(ones).digest
    tracemalloc.start()
    try:
        summarise(zeros)
        assert tracemalloc.get_traced_memory()[1] < zeros.nbytes / 8
    finally:
        tracemalloc.stop()


def test_an_assignment_to_what_a_library_made_at_run_time_is_skipped_quietly(monkeypatch):
    tree = ast.parse("library.run.name = 'first'; library.OPTION = 2")
    monkeypatch.setattr(definitions, "main_sources", lambda: [tree])
    monkeypatch.setattr(sys.modules["__main__"], "library", argparse, raising=False)
    monkeypatch.setattr(argparse, "run", types.SimpleNamespace(name="first"), raising=False)
    monkeypatch.setattr(argparse, "OPTION", 2, raising=False)
    monkeypatch.setattr(libraries, "_received", [])
    steps = libraries.script_steps()
    argparse.run = argparse.OPTION = None
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        libraries.receive(steps, {})
    assert (argparse.run, argparse.OPTION) == (None, 2)


def test_the_search_goes_only_so_far_into_a_large_package(monkeypatch):
    large = types.ModuleType("large")
    steps = [f"def step{n}(): return step{2 * n}(), step{2 * n + 1}()" for n in range(2, 3000)]
    source = ["NEAR = 1", "def step1(): return NEAR, step2(), step3()", *steps]
    exec("\n".join(source), vars(large))
    monkeypatch.setitem(sys.modules, "large", large)
    found = reads.variables([large.step1, Reads])
    assert {Key("large", "", "NEAR"), Key(settings.__name__, "", "SCALE")} <= set(found)
    assert len(found) < 2 * reads.MOST_FUNCTIONS


def test_a_global_that_multiprocessing_refuses_does_not_stop_the_workers(monkeypatch):
    context = multiprocessing.get_context(PICKLING)
    monkeypatch.setattr(definitions, "assigned_late", lambda: {"STATE"})
    monkeypatch.setattr(definitions, "is_imported", lambda module: True)
    key = Key("__main__", "", "STATE")

    def sent(value):
        monkeypatch.setattr(reads, "variables", lambda _: {key: Variable(value, *[False] * 3)})
        launch = transfer.LaunchPickler(context.Process())
        return pickle.loads(launch.pack(Base())[1][0])[0]

    assert sent([context.Lock(), context.Value("i"), context.Queue()]).parcel is not None
    with multiprocessing.pool.ThreadPool(1) as pool:
        refused = sent({"pool": pool})
    assert refused.parcel is None and "pool objects cannot be passed" in refused.reason


def test_a_marker_that_a_lambda_and_the_dataset_share_stays_one_object():
    assert through_worker(Holds(UNSET, lambda value: value is UNSET))


def test_a_lambda_may_use_its_modules_lock():
    assert through_worker(Holds(0, lambda value: LOCK.locked())) is False


@pytest.mark.parametrize(
    ("parents", "workers", "is_written", "warning"),
    [
        (list(range(1, 50_001)), LARGE, False, "it is large"),
        (np.ones(1 << 20), np.zeros(1 << 20), False, "it is large"),
        ({"lock": LOCK, "n": 2}, {"lock": LOCK, "n": 1}, False, "needs its own"),
        (10, 1, True, "is 10 in the main process, but is 1 in this worker"),
        (list(LARGE), LARGE, False, None),
        ({"a": 1}, {}, True, None),
        (os.getpid(), -1, True, None),
        (np.random.default_rng(), RNG, False, None),
    ],
    ids=["list", "array", "lock", "written", "equal", "cache", "pid", "generator"],
)
def test_a_difference_that_is_not_sent_is_named(monkeypatch, parents, workers, is_written, warning):
    monkeypatch.setattr(THIS, "GAIN", workers)
    sent = variables.describe(
        Key(__name__, "", "GAIN"), Variable(parents, is_written, False, False)
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        variables.receive([sent], pickle.loads)
    assert GAIN is workers and len(caught) == (warning is not None)
    assert all(f"{__name__}.GAIN" in str(w.message) and warning in str(w.message) for w in caught)


def test_using_an_albumentations_transform_is_no_change_but_another_setting_is():
    library = pytest.importorskip("albumentations")
    used, fresh, other = (library.Compose([library.HorizontalFlip(p=p)]) for p in (1, 1, 0))
    used(image=np.zeros((2, 2, 3), np.uint8))
    assert summarise(used).digest == summarise(fresh).digest != summarise(other).digest


@pytest.mark.parametrize("is_stored", [False, True], ids=["direct", "stored"])
def test_each_worker_draws_from_its_own_global_generators(is_stored):
    def draw(value):
        randint, uniform, rand, numpys, torchs = value
        last = torch.rand(1, generator=torchs).item()
        return randint(0, 2**60), uniform(), rand(), numpys.rand(), last

    numpys = np.random.rand.__self__
    held = random.randint, random.random, np.random.rand, numpys, torch.default_generator
    dataset = pickle.loads(pickle.dumps(Holds(held, draw))) if is_stored else Holds(held, draw)
    one, two = load(ConcatDataset([dataset] * 2), PICKLING)
    assert not set(one) & set(two)


def test_thousands_of_views_and_tensors_keep_their_values_and_storages():
    wholes = [torch.arange(12.0).reshape(4, 3) + n for n in range(600)]
    views = [(whole[1:, 1], whole.T, whole.view(torch.int32)) for whole in wholes]
    others = [torch.nn.Parameter(torch.ones(1)) for _ in range(300)]
    others += [torch.ones(0), torch.ones(2, dtype=torch.uint16), torch.tensor(1j).conj()]

    def look(value):
        views, others = value
        storages = {view.untyped_storage().data_ptr() for group in views for view in group}
        values = [view.tolist() for group in views for view in group]
        return len(storages), values, [repr(other) for other in others]

    assert through_worker(Holds((views, others), look)) == look((views, others))


def test_persistent_workers_see_a_change_in_place_or_a_warning_says_so():
    dataset = Holds([torch.zeros(1) for _ in range(1000)])
    dataset.function = torch.nn.Linear(1, 1).requires_grad_(False)
    dataset.rows, dataset.value = dataset.value, torch.ones(1)
    options = {"num_workers": 1, "multiprocessing_context": PICKLING, "persistent_workers": True}
    ours, stock = mpdata.DataLoader(dataset, None, **options), loader(dataset, None)
    assert list(ours) == list(stock)
    dataset.value.fill_(2)
    dataset.function.bias.fill_(3)
    assert list(ours) == list(stock)
    next(row for row in dataset.rows if not row.is_shared()).fill_(1)
    with pytest.warns(RuntimeWarning, match="share_memory_"):
        list(ours)
