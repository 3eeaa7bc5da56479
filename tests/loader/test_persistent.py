"""Pins the private attribute in which torch keeps its persistent workers."""

from torch.utils.data import DataLoader

from mpdata.process import private
from tests.helpers import QUICK


def test_torch_keeps_persistent_workers_where_we_look():
    options = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": QUICK}
    loader = DataLoader(range(2), **options)
    assert getattr(loader, private.PERSISTENT_ITERATOR) is None
    list(loader)
    assert getattr(loader, private.PERSISTENT_ITERATOR) is not None
