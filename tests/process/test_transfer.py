import collections
import copy
import functools
import multiprocessing
import pickle
import sys
import threading
import types

import pytest
import torch
from torch.utils.data import ConcatDataset, get_worker_info

import mpdata
from tests.helpers import PICKLING, load, loader, python, script
from tests.process.test_safe import Items


class Holds(mpdata.LazyFileDataset):
    """Item ``i`` is ``function(value)``."""

    def __init__(self, value, function=lambda value: value):
        self.value, self.function = value, function

    def __len__(self):
        return 1

    def __getitem__(self, i):
        return self.function(self.value)


class DotDict(dict):
    __getattr__ = dict.__getitem__
    __setattr__ = dict.__setitem__


class Config(DotDict):
    def __init__(self, rate):
        self.audio = DotDict(rate=rate)
        object.__setattr__(self, "source", "file")


class Forgiving(collections.OrderedDict):
    __getattr__ = dict.get


class Tree(collections.defaultdict):
    __getattr__ = collections.defaultdict.__getitem__


class Forwarder:
    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        return getattr(self.inner, name)


def through_worker(dataset):
    return load(dataset, PICKLING, workers=1)[0]


def test_an_error_in_a_lambda_shows_its_file_and_line():
    dataset = Holds(0, lambda value: 1 / value)
    line = dataset.function.__code__.co_firstlineno
    with pytest.raises(ZeroDivisionError, match=rf'test_transfer.py", line {line}, in <lambda>'):
        through_worker(dataset)


@pytest.mark.parametrize(
    "carry",
    [through_worker, lambda d: pickle.loads(pickle.dumps(d))[0], lambda d: copy.deepcopy(d)[0]],
    ids=["worker", "pickle", "deepcopy"],
)
def test_objects_with_a_getattr_travel(carry):
    config = Config(22050)
    config.itself = config
    value = config, Forgiving(b=1, a=2), Tree(list, x=[3]), Forwarder(config)

    def look(value):
        config, forgiving, tree, forwarder = value
        same = config.itself is config is forwarder.inner and type(config) is Config
        return same, config.source, list(forgiving), dict(tree), tree.y, forwarder.audio.rate

    assert carry(Holds(value, look)) == (True, "file", ["b", "a"], {"x": [3]}, [], 22050)


@pytest.mark.skipif(sys.version_info >= (3, 11), reason="object has __getstate__ from Python 3.11")
def test_a_plain_dot_dict_fails_on_python_3_10_and_then_is_cured():
    dataset = Items(DotDict(rate=22050), look_up_rate, 1)
    with pytest.raises(KeyError, match="__getstate__"):
        load(dataset, "spawn", workers=1)
    assert load(mpdata.worker_safe(dataset), "spawn", workers=1) == [22050]


def look_up_rate(config, index):
    return config.rate


def test_a_local_class_with_cached_members_travels(start_method):
    @functools.cache
    def double(x):
        return 2 * x

    class Local(mpdata.LazyFileDataset):
        @functools.cached_property
        def base(self):
            return 20

        def __getitem__(self, i):
            return double(self.base + i), type(self).__qualname__

    expected = [(40, Local.__qualname__), (42, Local.__qualname__)]
    assert load(Local(["a", "b"]), start_method, workers=1) == expected


def test_loading_a_pickle_does_not_rewrite_a_local_class():
    calls = []

    class Local(mpdata.LazyFileDataset):
        def __getitem__(self, i):
            calls.append(i)

    pickle.loads(pickle.dumps(Local()))[5]
    assert calls == [5]


@pytest.mark.spawn
def test_shared_values_stay_shared_across_datasets_and_the_init_function(start_method):
    tensor = torch.zeros(2).share_memory_()
    counter = multiprocessing.get_context(start_method).Value("i", 0)
    common = [1, 2]

    def count(value):
        value[0][0] += 1
        value[1].value += 1
        first, second = get_worker_info().dataset.datasets
        return first.value[2] is second.value[2]

    dataset = ConcatDataset([Holds((tensor, counter, common), count) for _ in range(2)])
    init = functools.partial(mark, tensor)
    assert load(dataset, start_method, workers=1, worker_init_fn=init) == [True, True]
    assert (tensor.tolist(), counter.value) == ([2, 1], 2)


def mark(tensor, worker):
    tensor[1] = 1


def test_hundreds_of_small_tensors_travel():
    tensors = [torch.tensor([i]) for i in range(400)]
    assert through_worker(Holds(tensors, lambda value: int(sum(value)))) == sum(range(400))


class Steps:
    def __init__(self, bad):
        self.steps = [None, None, types.SimpleNamespace(lock=bad)]


def closes_over(lock):
    return lambda: lock


@pytest.mark.parametrize(
    ("value", "path"),
    [
        (Steps(threading.Lock()), "dataset.value.steps[2].lock (_thread.lock)"),
        ({"rows": (i for i in [1])}, "dataset.value['rows'] (generator)"),
        (DotDict(a=[threading.Event()]), "dataset.value['a'][0]._cond._lock"),
        (closes_over(threading.RLock()), "dataset.value.<closure>.lock"),
        (torch.ones(1, requires_grad=True) * 2, "dataset.value (torch.Tensor)"),
    ],
    ids=["nested", "generator", "dot-dict", "closure", "graph"],
)
def test_what_cannot_travel_is_named_by_its_attribute_path(value, path):
    with pytest.raises(mpdata.TransferError) as caught:
        load(Holds(value), "spawn")
    assert str(caught.value).startswith(path)


def test_a_failed_start_prints_nothing_and_does_not_disturb_the_next(tmp_path):
    source = """
        import threading, mpdata

        for dataset in ([threading.Lock()], [7]):
            try:
                print(*mpdata.DataLoader(dataset, num_workers=1, multiprocessing_context="spawn"))
            except mpdata.TransferError:
                print("refused")
    """
    result = script(tmp_path, source)
    assert result.stdout.split() == ["refused", "tensor([7])"]
    assert "Traceback" not in result.stderr


class BreaksOnLoad:
    def __reduce__(self):
        return int, ("no number",)


def test_a_failure_to_rebuild_reaches_the_parent_with_its_cause():
    with pytest.raises(mpdata.TransferError, match="no number"):
        through_worker(Holds(BreaksOnLoad()))


def test_own_pickle_methods_are_respected():
    class Drops(Holds):
        def __getstate__(self):
            return {**vars(self), "value": "dropped"}

    assert through_worker(Drops(threading.Lock())) == "dropped"


def test_copy_is_shallow_and_deepcopy_is_deep():
    dataset = Holds([torch.zeros(1)])
    dataset.itself = dataset
    owner = {"dataset": dataset, "tensor": dataset.value[0]}
    deep = copy.deepcopy(owner)
    assert copy.copy(dataset).value is dataset.value
    assert deep["dataset"].value[0] is deep["tensor"] is not owner["tensor"]
    assert deep["dataset"].itself is deep["dataset"]
    assert deep["dataset"].function is dataset.function


def test_classes_of_a_script_work_above_and_under_its_guard(tmp_path):
    source = """
        import collections, threading, mpdata
        from tests.helpers import load

        LOCK = threading.Lock()  # only a class that goes by reference can use this

        class Above(mpdata.LazyFileDataset):
            def __getitem__(self, i):
                with LOCK:
                    return i

        if __name__ == "__main__":
            Item = collections.namedtuple("Item", "value")
            offset = 10

            class Under(Above):
                def __getitem__(self, i):
                    return Item(super().__getitem__(i) + offset)

            items = load(Under(["a", "b"]), "spawn", workers=1)
            print(items, type(items[0]) is Item)
    """
    assert script(tmp_path, source).stdout.strip() == "[Item(value=10), Item(value=11)] True"


def test_a_pickle_loads_in_an_unrelated_process_after_the_first_has_exited(tmp_path):
    source = """
        import os, pickle, mpdata

        class Names(mpdata.LazyFileDataset):
            def __getitem__(self, i):
                return os.path.basename(self.paths[i]), self._mpdata_epoch.get()

        dataset = Names(map(str, range(50_000)))
        dataset.set_epoch(3)
        with open("dataset.pickle", "wb") as file:
            pickle.dump(dataset, file)
    """
    script(tmp_path, source)
    loads = "import pickle; print(pickle.load(open('dataset.pickle', 'rb'))[-1])"
    assert python("-c", loads, cwd=tmp_path).stdout.strip() == "('49999', 3)"


def test_a_large_dataset_in_a_script_with_no_guard_fails_instead_of_hanging(tmp_path):
    source = """
        from tests.helpers import load
        from tests.process.test_transfer import Holds

        load(Holds(bytes(5_000_000)), "spawn", workers=1)
    """
    assert "if __name__ == '__main__'" in script(tmp_path, source, check=False).stderr


def test_a_large_dataset_arrives_in_each_worker_of_each_pass():
    passes = loader(ConcatDataset([Holds(bytes(5_000_000), len)] * 2), PICKLING)
    assert [*passes, *passes] == [5_000_000] * 4
