"""A worker that is stuck is named with its stack, and the fixes that are offered work."""

import contextlib
import ctypes
import multiprocessing
import os
import signal
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import mpdata
from mpdata import DataLoader
from mpdata.loader import stalls
from mpdata.process import stacks
from tests.helpers import QUICK, needs_fork

needs_signals = pytest.mark.skipif(sys.platform == "win32", reason="this needs POSIX")


class Calls(torch.utils.data.Dataset):
    """Item 1, which is the second worker's, calls the function."""

    def __init__(self, function, *args):
        self.function, self.args = function, args

    def __len__(self):
        return 4

    def __getitem__(self, i):
        if i == 1:
            self.function(*self.args)
        return i


def wait_in_python():
    threading.Event().wait()


def wait_in_c_with_the_gil():
    while True:
        ctypes.PyDLL(None).sleep(1000)


def timeout_of(dataset, method=QUICK, **options):
    options = {"num_workers": 2, "multiprocessing_context": method, **options}
    with killed_afterwards(), pytest.raises(RuntimeError) as caught:
        batches = iter(DataLoader(dataset, None, timeout=1 if method != "spawn" else 30, **options))
        list(batches)
    assert caught.type is RuntimeError
    return str(caught.value)


@contextlib.contextmanager
def killed_afterwards():
    """Torch would wait 5 seconds for each worker that is stuck."""
    others = set(multiprocessing.active_children())
    try:
        yield
    finally:
        for worker in set(multiprocessing.active_children()) - others:
            worker.terminate()
            worker.join()


@needs_signals
def test_a_timeout_holds_the_stack_of_a_worker_that_is_stuck_in_c():
    first, *rest = timeout_of(Calls(wait_in_c_with_the_gil)).splitlines()
    assert first.startswith("DataLoader timed out after") and "worker 1 (pid" in first
    assert rest[0].endswith("in __getitem__")
    assert rest[3] == "    ctypes.PyDLL(None).sleep(1000)"


def test_a_timeout_holds_the_stack_of_worker_init_fn():
    assert "in wait_in_python" in timeout_of(range(4), worker_init_fn=lambda _: wait_in_python())


@needs_fork
def test_without_signals_the_worker_writes_its_stack_unasked(monkeypatch):
    monkeypatch.setattr(stacks, "SIGNAL", None)
    assert "in wait_in_c_with_the_gil" in timeout_of(Calls(wait_in_c_with_the_gil), "fork")


@needs_signals
def test_a_worker_that_cannot_answer_is_still_named(monkeypatch):
    def go_deaf():
        signal.pthread_sigmask(signal.SIG_BLOCK, [stacks.SIGNAL])
        wait_in_python()

    monkeypatch.setattr(stacks, "PATIENCE", 0.1)
    assert "which gave no stack" in timeout_of(Calls(go_deaf))


def wait_for_file(path):
    while not os.path.exists(path):
        time.sleep(0.01)


@needs_signals
def test_silence_gets_one_warning_and_the_pass_goes_on(start_method, tmp_path, monkeypatch):
    def show(message, *where):
        messages.append(str(message))
        release.touch()

    messages, release = [], tmp_path / "release"
    monkeypatch.setattr(stalls, "SILENCE", 0.3)
    options = {"multiprocessing_context": start_method, "persistent_workers": True}
    loader = DataLoader(Calls(wait_for_file, release), None, num_workers=2, **options)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.filterwarnings("always", "The loader has waited")
        warnings.showwarning = show
        assert list(loader) == [0, 1, 2, 3]
        release.unlink()
        threading.Timer(0.7, release.touch).start()
        assert list(loader) == [0, 1, 2, 3]
    [message] = messages
    assert "in wait_for_file" in message or "still be starting" in message
    assert "timeout=" in message


class Pooled(torch.utils.data.Dataset):
    def __init__(self, pool):
        self.pool = pool

    def __len__(self):
        return 4

    def __getitem__(self, i):
        return self.pool.submit(int, i).result()


@needs_fork
def test_a_thread_lost_in_the_fork_is_suspected_and_lazy_cures_it():
    with ThreadPoolExecutor(1) as pool:
        Pooled(pool)[0]
        message = timeout_of(Pooled(pool), "fork")
    assert "lost in the fork" in message and "mpdata.lazy" in message
    cured = Pooled(mpdata.lazy(ThreadPoolExecutor, 1))
    cured[0]
    loader = DataLoader(cured, None, num_workers=2, multiprocessing_context="fork", timeout=60)
    assert list(loader) == [0, 1, 2, 3]
    cured.pool.shutdown()


LOCK = threading.Lock()


def take_the_lock():
    with LOCK:
        pass


@needs_fork
def test_spawn_cures_a_lock_that_was_held_at_the_fork():
    with LOCK:
        assert 'multiprocessing_context="spawn"' in timeout_of(Calls(take_the_lock), "fork")
        loader = DataLoader(
            Calls(take_the_lock), None, num_workers=1, multiprocessing_context="spawn"
        )
        assert list(loader) == [0, 1, 2, 3]


class FillsThePipe:
    def __len__(self):
        return 100

    def __getitem__(self, index):
        return os.getpid(), bytes(1_000_000)


@pytest.mark.skipif(os.name != "posix", reason="a Windows pipe carries whole messages")
@pytest.mark.timeout(90)
def test_a_worker_that_is_killed_in_the_middle_of_a_message_is_named(start_method):
    options = {"num_workers": 1, "multiprocessing_context": start_method}
    batches = iter(mpdata.DataLoader(FillsThePipe(), None, **options))
    pid, _ = next(batches)
    time.sleep(0.3)  # The worker has begun to write the next item, and waits for room.
    with pytest.raises(RuntimeError, match=rf"DataLoader worker \(pid.*{pid}"):
        os.kill(pid, signal.SIGKILL)
        list(batches)
