import multiprocessing
from pathlib import Path

import pytest
from hypothesis import settings

from tests.files import write_all
from tests.helpers import START_METHODS, with_tmpfs

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

# Forkserver workers then start in milliseconds instead of importing torch each.
if "forkserver" in START_METHODS:
    multiprocessing.set_forkserver_preload(["torch"])


@pytest.fixture(params=[None, *START_METHODS], ids=lambda method: method or "no-workers")
def method(request):
    """Each way to load: no workers, then every start method that this platform has."""
    return request.param


@pytest.fixture(params=START_METHODS)
def start_method(request):
    return request.param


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
