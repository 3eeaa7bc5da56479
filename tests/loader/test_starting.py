"""Changing the import alone cures the datasets and scripts that fail with torch's loader."""

import functools
import sys
import threading

import numpy as np
import pytest
import torch
from torch.utils import data

import mpdata
from mpdata.process import private
from tests.helpers import PICKLING, START_METHODS, script

UNGUARDED = """
    import collections, sys
    import numpy as np, torch
    from {package} import DataLoader

    print("top")
    Item = collections.namedtuple("Item", "value")

    class DotDict(dict):
        __getattr__ = dict.__getitem__

    class Rows(torch.utils.data.Dataset):
        def __init__(self):
            self.data, self.hp = np.load("rows.npz"), DotDict(scale=10)

        def __len__(self):
            return 3

        def __getitem__(self, i):
            return Item(self.data["x"][i] * self.hp.scale + len(__file__[-2:]))

    def main():
        for batch in DataLoader(Rows(), 3, num_workers=1, multiprocessing_context=sys.argv[1]):
            print(batch.value.tolist(), type(batch) is Item)

    main()
    if __name__ == "__main__":
        main()
"""


@pytest.mark.spawn
def test_a_script_with_no_guard_an_open_file_and_a_dot_dict_works(tmp_path, pickling_method):
    np.savez(tmp_path / "rows", x=[1, 2, 3])
    output = script(tmp_path, UNGUARDED.format(package="mpdata"), pickling_method).stdout
    assert output.splitlines() == ["top", "[12, 22, 32] True", "[12, 22, 32] True"]


def test_that_script_fails_with_torchs_loader(tmp_path):
    np.savez(tmp_path / "rows", x=[1, 2, 3])
    result = script(tmp_path, UNGUARDED.format(package="torch.utils.data"), "spawn", check=False)
    assert "cannot pickle" in result.stderr


def test_a_guarded_script_is_imported_again_as_in_torch(tmp_path):
    source = """
        import mpdata

        def collate(items):
            return __name__

        def main():
            options = dict(num_workers=1, multiprocessing_context="spawn", collate_fn=collate)
            print(*mpdata.DataLoader([0], **options))

        if __name__ == "__main__":
            main()
    """
    assert script(tmp_path, source).stdout.strip() == "__mp_main__"


@pytest.mark.skipif("forkserver" not in START_METHODS, reason="this platform has no forkserver")
def test_the_forkserver_has_torch_imported_and_keeps_the_users_modules(tmp_path):
    source = """
        import multiprocessing, os, sys, mpdata

        def libraries_of_the_server(items):
            with open(f"/proc/{os.getppid()}/maps") as maps:
                return "libtorch" in maps.read(), "wave" in sys.modules

        multiprocessing.set_forkserver_preload(["wave"])
        options = dict(num_workers=1, multiprocessing_context="forkserver")
        print(*mpdata.DataLoader([0], collate_fn=libraries_of_the_server, **options))
    """
    if sys.platform != "linux":
        pytest.skip("this looks into /proc")
    assert script(tmp_path, source).stdout.strip() == "(True, True)"


def test_lambdas_and_local_classes_reach_the_worker(start_method):
    class Local:
        offset = 0

    def start(worker):
        data.get_worker_info().dataset[0].offset = 5

    dataset = [Local()]
    loader = mpdata.DataLoader(
        dataset,
        num_workers=1,
        multiprocessing_context=start_method,
        worker_init_fn=start,
        collate_fn=lambda items: (items[0].offset, items[0] is dataset[0]),
    )
    assert list(loader) == [(5, True)]


class Sequential(data.Dataset):
    def __init__(self, file):
        self.file = file

    def __len__(self):
        return 2

    def __getitem__(self, i):
        return self.file.read(1)


def test_an_open_file_gets_its_own_position_in_each_worker(tmp_path, start_method):
    (tmp_path / "a").write_bytes(b"ab")
    with open(tmp_path / "a", "rb") as file:
        dataset = data.Subset(Sequential(file), [0, 1])
        loader = mpdata.DataLoader(
            dataset, None, num_workers=2, multiprocessing_context=start_method
        )
        assert list(loader) == [b"a", b"a"]


def test_what_cannot_travel_is_named():
    options = {"num_workers": 1, "multiprocessing_context": PICKLING}
    with pytest.raises(mpdata.TransferError, match=r"^loader\.dataset\.file "):
        iter(mpdata.DataLoader(Sequential(threading.Lock()), **options))
    collate = functools.partial(print, file=threading.Lock())
    with pytest.raises(mpdata.TransferError, match=r"^loader\.collate_fn\.keywords\['file'\]"):
        iter(mpdata.DataLoader([0], collate_fn=collate, **options))


def test_the_private_names_are_where_they_are_expected():
    steps = private.collate_steps()
    stock = steps[torch.Tensor]
    steps[torch.Tensor] = lambda batch, collate_fn_map: "ours"
    try:
        assert data.default_collate([{"x": np.ones(1)}]) == {"x": "ours"}
    finally:
        steps[torch.Tensor] = stock
    assert private.has_process_reducer(torch.Tensor) and not private.has_process_reducer(list)
    if "forkserver" in START_METHODS:
        assert "torch" in private.forkserver_preload()
