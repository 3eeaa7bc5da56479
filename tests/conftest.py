"""Fixtures for all tests, and the choice of start methods.

A test that takes ``method``, ``start_method`` or ``pickling_method`` runs under each start method.
Its spawn case runs only if the test is marked with ``pytest.mark.spawn``, if the platform has no
forkserver, or with ``--all-start-methods``. Mark a test of what differs under spawn: importing
``__main__`` again, a fresh interpreter's state, or the passing of descriptors.
"""

import gc
import multiprocessing
import os
import weakref
from pathlib import Path

import pytest
from hypothesis import settings
from torch.utils.data.dataloader import _MultiProcessingDataLoaderIter

from tests.files import write_all
from tests.helpers import PICKLING, START_METHODS, with_tmpfs

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # Its import would look for updates online.

METHOD_FIXTURES = ("method", "start_method", "pickling_method")


def pytest_addoption(parser):
    parser.addoption(
        "--all-start-methods",
        action="store_true",
        help="also run the spawn case of the tests that are not marked with pytest.mark.spawn",
    )


def pytest_collection_modifyitems(config, items):
    if not spawns_everywhere(config):
        config.hook.pytest_deselected(items=list(filter(is_optional_spawn_case, items)))
        items[:] = [item for item in items if not is_optional_spawn_case(item)]
    # The slow files go first, so that no core is left waiting for one at the end.
    items.sort(key=starts_interpreters, reverse=True)


def starts_interpreters(item):
    return any(hasattr(item.module, name) for name in ("python", "run_cells", "script", "torchrun"))


def spawns_everywhere(config):
    return PICKLING == "spawn" or config.getoption("--all-start-methods")


def is_optional_spawn_case(item):
    """Spawn sends the same pickle as forkserver, and takes seconds to import torch."""
    params = item.callspec.params if hasattr(item, "callspec") else {}
    spawns = any(params.get(name) == "spawn" for name in METHOD_FIXTURES)
    return spawns and not item.get_closest_marker("spawn")


@pytest.fixture(scope="module", autouse=True)
def frozen_imports():
    """Each full collection would otherwise visit every object that the imports have made."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def preloaded_forkserver():
    """Start the server before any test changes folder. Its workers start in milliseconds."""
    if "forkserver" in START_METHODS:
        from multiprocessing import forkserver

        multiprocessing.set_forkserver_preload(["torch", "tests.preload"])
        forkserver.ensure_running()
        # Each `mpdata.check` starts a server of its own, which needs none of the rest.
        multiprocessing.set_forkserver_preload(["torch"])


@pytest.fixture(autouse=True)
def stop_abandoned_workers():
    """Stop the workers of every pass that the test left unfinished.

    A caught exception keeps torch's iterator in a reference cycle. The garbage collector closes
    its queues first, so torch then waits 5 seconds for each worker, in some later test.
    Torch has no public way to stop them.
    """
    passes, start = weakref.WeakSet(), _MultiProcessingDataLoaderIter.__init__

    def start_and_remember(self, loader):
        start(self, loader)
        passes.add(self)

    _MultiProcessingDataLoaderIter.__init__ = start_and_remember
    yield
    _MultiProcessingDataLoaderIter.__init__ = start
    for unfinished in list(passes):
        unfinished._shutdown_workers()


@pytest.fixture(params=[None, *START_METHODS], ids=lambda method: method or "no-workers")
def method(request):
    """Each way to load: no workers, then every start method that this platform has."""
    return request.param


@pytest.fixture(params=START_METHODS)
def start_method(request):
    """Every start method that this platform has."""
    return request.param


@pytest.fixture(params=[method for method in START_METHODS if method != "fork"])
def pickling_method(request):
    """Every start method that pickles the dataset."""
    return request.param


@pytest.fixture(scope="session")
def start_methods(pytestconfig):
    """The methods for a test that loops over them itself, to share one costly setup."""
    return [name for name in START_METHODS if name != "spawn" or spawns_everywhere(pytestconfig)]


@pytest.fixture
def real_data():
    """Public files that nobody here made. They are kept beside the checkout, not in it."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the folder of public data, ../shared/data, is absent")
    return folder


@pytest.fixture
def files(tmp_path):
    """Suffix to path, for one file of every kind."""
    return write_all(tmp_path)


@pytest.fixture
def small_shm():
    """A command prefix that gives a program a 64 MB /dev/shm of its own, as containers have."""
    return with_tmpfs("/dev/shm", "size=64m")
