"""``worker_method="thread"``, compared with processes and with no workers."""

import _thread
import io
import mmap
import pickle
import random
import threading
import time

import numpy as np
import pytest
import soundfile
import torch

import mpdata
from mpdata.errors import ArgumentError
from mpdata.process.shared import share
from tests.files import ROWS, SUFFIXES, open_plain, opener, read, write_all
from tests.helpers import QUICK


def threaded(dataset, batch_size=None, **options):
    return mpdata.DataLoader(dataset, batch_size, num_workers=2, worker_method="thread", **options)


def workers():
    return [thread for thread in threading.enumerate() if thread.name == "mpdata-worker"]


def plain(batches):
    return [{key: np.asarray(value).tolist() for key, value in one.items()} for one in batches]


class Calls(torch.utils.data.Dataset):
    def __init__(self, function, size=12, held=None):
        self.function, self.size, self.held = function, size, held

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.function(index)


@pytest.fixture(autouse=True)
def no_thread_is_left():
    yield
    assert workers() == []


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    for n, row in enumerate(ROWS[:12]):
        soundfile.write(folder / f"{n}.wav", row, 8000)
    return folder


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return write_all(tmp_path_factory.mktemp("kinds"))


@pytest.mark.parametrize("persistent", [False, True])
def test_order_and_unseeded_crops_are_those_of_processes(clips, persistent):
    def run(**options):
        torch.manual_seed(3)
        options |= {"shuffle": True, "num_workers": 2, "persistent_workers": persistent}
        loader = mpdata.DataLoader(mpdata.AudioChunkDataset(clips, 16), 2, **options)
        return plain(loader), plain(loader), torch.rand(1).item()

    assert run(worker_method="thread") == run(multiprocessing_context=QUICK)


def test_remote_items_are_read_ahead_with_the_crops_of_local_ones(clips, monkeypatch):
    def run():
        torch.manual_seed(3)
        return plain(threaded(mpdata.AudioChunkDataset(clips, 16), 4))

    expected, started, start = run(), [], mpdata.datasets.read_ahead.Job.start
    for module in (mpdata.loader.loader, mpdata.datasets.read_ahead):
        monkeypatch.setattr(module, "is_remote", lambda dataset: True)
    monkeypatch.setattr(
        mpdata.datasets.read_ahead.Job, "start", lambda job: started.append(start(job))
    )
    assert run() == expected and started


def draws(value=None):
    time.sleep(0.0005)  # Any other thread gets its turn.
    return {"draws": [random.random(), np.random.rand(), torch.rand(1).item()]}


def test_a_seeded_transform_and_the_loop_do_not_disturb_each_other(clips):
    dataset = mpdata.AudioChunkDataset(clips, 16, seed=1, transform=draws)

    def run(loader):
        random.seed(0), np.random.seed(0), torch.manual_seed(0)
        return [(batch, draws()) for batch in loader]

    expected = run(mpdata.DataLoader(dataset, None))
    with pytest.warns(UserWarning, match="one batch at a time"):
        assert run(threaded(dataset)) == expected


def test_a_seeded_transform_is_not_disturbed_by_another_loaders_threads(clips):
    dataset = mpdata.AudioChunkDataset(clips, 16, seed=1, transform=draws)
    expected = [dataset[n] for n in range(12)]
    assert [dataset[n] for n, _ in enumerate(threaded(Calls(draws)))] == expected


def test_a_pass_keeps_its_epoch_and_resumes_with_no_workers(clips):
    def make(**options):
        dataset = mpdata.AudioChunkDataset(clips, 16, seed=1)
        generator = torch.Generator().manual_seed(5)
        return mpdata.DataLoader(dataset, 1, shuffle=True, generator=generator, **options)

    truth, loader, resumed = make(), make(num_workers=2, worker_method="thread"), make()
    assert plain(loader) == plain(truth)
    expected, batches = plain(truth), iter(loader)
    first = [next(batches), next(batches)]
    resumed.load_state_dict(loader.state_dict())
    again = make(num_workers=2, worker_method="thread")
    again.load_state_dict(loader.state_dict())
    loader.dataset.set_epoch(9)
    assert len(batches) == 12 and plain([*first, *batches]) == expected
    assert plain(resumed) == plain(again) == expected[2:]


def test_errors_come_in_order_and_the_pass_goes_on():
    batches, seen = iter(threaded(Calls(lambda n: 12 // (n % 3), 6))), []
    for _ in range(6):
        try:
            seen.append(next(batches))
        except ZeroDivisionError:
            seen.append("error")
    assert seen == ["error", 12, 6] * 2
    assert list(batches) == list(batches) == [] == workers()


def test_a_break_an_error_and_a_dropped_iterator_end_the_threads():
    cores = torch.get_num_threads()
    for _ in threaded(range(99)):
        assert len(workers()) == 2
        break
    assert workers() == []
    with pytest.raises(ZeroDivisionError):
        list(threaded(Calls(lambda n: 1 / 0)))
    for thread in workers():  # One of them may be the last to let go of the error.
        thread.join(10)
    assert workers() == []
    iter(threaded(range(99)))
    assert torch.get_num_threads() == cores


def test_ctrl_c_ends_the_threads_of_an_iterator_that_is_still_held():
    def interrupt(index):
        if index == 0:
            time.sleep(0.05)
            _thread.interrupt_main()
            time.sleep(0.3)

    batches = iter(threaded(Calls(interrupt)))
    with pytest.raises(KeyboardInterrupt):
        next(batches)
    assert workers() == []
    with pytest.raises(RuntimeError, match="was stopped"):
        next(batches)


def test_a_batch_that_timed_out_comes_later_and_few_are_read_ahead():
    gate, asked = threading.Event(), []
    dataset = Calls(lambda n: (asked.append(n), n or gate.wait(), n)[-1])
    batches = iter(threaded(dataset, timeout=0.2, prefetch_factor=3))
    with pytest.raises(RuntimeError, match="timed out"):
        next(batches)
    assert set(asked) <= {0, 1, 3, 5}
    gate.set()
    assert list(batches) == list(range(12))


@pytest.mark.skipif(not hasattr(mpdata.DataLoader([]), "in_order"), reason="torch is too old")
def test_out_of_order_batches_pass_a_slow_one():
    gate = threading.Event()
    batches = iter(threaded(Calls(lambda n: (n or gate.wait(), n)[-1]), in_order=False))
    first = [next(batches) for _ in range(5)]
    gate.set()
    assert first == [1, 3, 4, 5, 6] and sorted([*first, *batches]) == list(range(12))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_handle_with_a_position_is_refused_until_it_is_lazy(paths, suffix):
    handle = open_plain(suffix, paths[suffix])
    dataset = Calls(lambda n: read(suffix, dataset.held, n), held=handle)
    if suffix not in ("h5", "npy", "lmdb"):
        with pytest.raises(ArgumentError, match=r"dataset\.held is an open .*mpdata\.lazy"):
            iter(threaded(dataset))
        handle.close()
        function, options = opener(suffix)
        dataset.held = mpdata.lazy(function, paths[suffix], **options)
        dataset.closed = handle
    assert list(threaded(dataset)) == [row.tobytes() for row in ROWS[:12]]
    getattr(dataset.held, "close", bool)()


def test_a_memory_map_is_refused_only_if_the_code_seeks():
    with mmap.mmap(-1, 12) as held:
        assert list(threaded(Calls(lambda n: held[n]))) == [0] * 12
        with pytest.raises(ArgumentError, match=r"held is an open mmap"):
            iter(threaded(Calls(lambda n: held.seek(n) or held.read(1))))


def test_the_memory_maps_of_mpdatas_tables_are_not_refused(clips):
    dataset = mpdata.AudioChunkDataset(clips, 16)
    own = Calls(lambda n: dataset.handle(n).seek(n), held=dataset)
    own.block = share(bytes(8))
    with dataset:
        assert list(threaded(own)) == list(range(12))


def test_a_handle_that_is_opened_on_first_use_is_refused_before_any_batch():
    dataset = Calls(lambda n: setattr(dataset, "held", io.BytesIO(b"rows")))
    with pytest.raises(ArgumentError, match=r"dataset\.held is an open BytesIO"):
        next(iter(threaded(dataset)))


def test_what_threads_cannot_honour_is_refused():
    refused = {"worker_init_fn": print, "multiprocessing_context": "spawn", "reseed": True}
    for name, value in refused.items():
        with pytest.raises(ArgumentError, match=name):
            threaded(range(3), **{name: value})
    with pytest.raises(ArgumentError, match="iterable"):
        threaded(torch.utils.data.ChainDataset([]))
    with pytest.raises(ArgumentError, match="'process' or 'thread'"):
        mpdata.DataLoader(range(3), worker_method="threads")
    assert list(mpdata.DataLoader(range(3), None, worker_method="thread")) == [0, 1, 2]


@pytest.mark.filterwarnings("ignore:.*pin_memory")
def test_a_pickled_loader_keeps_its_threads():
    loader = threaded(range(4), 2, persistent_workers=True, pin_memory=True)
    list(loader)
    batches = iter(pickle.loads(pickle.dumps(loader)))
    assert len(workers()) == 2 and [batch.tolist() for batch in batches] == [[0, 1], [2, 3]]


@pytest.mark.skipif(QUICK != "fork", reason="the check would start an interpreter")
def test_check_reports_a_shared_handle_and_not_what_cannot_be_pickled(paths):
    with open(paths["bin"], "rb") as file:
        report = mpdata.check(threaded(Calls(lambda n: n, held=[threading.Lock(), file])))
    assert [(f.code, f.where) for f in report.findings] == [
        ("MP201", "dataset.held[1]"),
        ("MP220", "dataset"),
    ]
