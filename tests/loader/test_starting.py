"""Changing the import alone cures the datasets and scripts that fail with torch's loader."""

import functools
import multiprocessing.spawn
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.utils import data

import mpdata
from mpdata.loader import starting
from mpdata.process import private
from tests.helpers import PICKLING, START_METHODS, script
from tests.notebooks import run_cells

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


def test_only_the_thread_that_is_starting_workers_skips_the_main_script(monkeypatch):
    def imports_main():
        return any("main" in key for key in multiprocessing.spawn.get_preparation_data("name"))

    def start_too():
        before = imports_main()
        with starting.starting("spawn"):
            return before, imports_main()

    monkeypatch.setattr(starting, "is_unguarded", True)
    main, preload = sys.modules["__main__"], private.forkserver_preload()
    monkeypatch.setattr(main, "__file__", __file__, raising=False)  # xdist's workers have none.
    with starting.starting(PICKLING), ThreadPoolExecutor(1) as pool:
        assert pool.submit(start_too).result(60) == (True, False)
        assert not imports_main() and sys.modules["__main__"] is main
    assert imports_main() and private.forkserver_preload() == preload


def test_an_unguarded_scripts_imports_and_settings_reach_its_workers(tmp_path):
    (tmp_path / "plugin.py").write_text("import mimetypes\nmimetypes.add_type('a/b', '.ab')")
    source = f"""
        import mimetypes, multiprocessing, os, tarfile, warnings, xml.dom.minidom
        from random import randint
        import numpy as np, torch, mpdata
        import plugin
        from numpy.random import rand
        from PIL import ImageFile

        torch.set_default_dtype(torch.float64)
        np.seterr(divide="raise")
        ImageFile.LOAD_TRUNCATED_IMAGES = True
        tarfile.TarFile.errorlevel = 2
        warnings.filterwarnings("error", "undone")
        warnings.resetwarnings()
        warnings.filterwarnings("error", "mine")
        OFFSET = 0

        def start(worker):
            global OFFSET
            OFFSET = 5

        def state(offset):
            import sys, PIL.ImageFile, tarfile
            return (
                mimetypes.guess_type("x.ab")[0], "xml.dom.minidom" in sys.modules,
                torch.ones(1).dtype, np.geterr(), PIL.ImageFile.LOAD_TRUNCATED_IMAGES,
                tarfile.TarFile.errorlevel, os.environ.get("LATE"), offset,
                [text.pattern for action, text, *_ in warnings.filters if action == "error"],
            )

        def collate(items):
            return state(OFFSET), randint(0, 2**60), rand()

        for late in "ab":
            os.environ["LATE"] = late
            one, two = mpdata.DataLoader(
                range(2), num_workers=2, collate_fn=collate, worker_init_fn=start,
                multiprocessing_context="{PICKLING}",
            )
            assert one[0] == two[0] == state(5), (one, state(5))
            assert one[1] != two[1] and one[2] != two[2]
            if "{PICKLING}" == "spawn":
                break
    """
    assert "could not repeat" not in script(tmp_path, source).stderr


def test_a_guarded_scripts_code_shares_its_globals_and_sees_their_changes(tmp_path):
    source = f"""
        import multiprocessing, os, threading
        import numpy as np, torch, mpdata

        GAIN, OFFSET, LOCK, PID = 1, 0, threading.Lock(), os.getpid()
        IS_PARENT = __name__ == "__main__"

        def start(worker):
            global OFFSET
            OFFSET = 100
            config["worker"] = worker

        def configure():
            global TABLE
            TABLE = list(range(100_000))

        class Rows(list):
            def __getitem__(self, i):
                same = self.config is config
                return self.shift(GAIN), TABLE[-1], ROWS[-1], same, PID == os.getpid(), IS_PARENT

        def draws(pipe):
            pipe.send((torch.rand(1).item(), np.random.rand()))

        if __name__ == "__main__":
            GAIN, ROWS, config = 10, np.arange(500_000), {{}}
            configure()
            rows = Rows([0])
            rows.config, rows.shift = config, lambda x: LOCK and x + OFFSET
            context = multiprocessing.get_context("{PICKLING}")
            if "{PICKLING}" == "forkserver":  # A recent Python's server would import this script.
                context.set_forkserver_preload([])
            options = dict(num_workers=1, worker_init_fn=start, multiprocessing_context=context)
            [item] = mpdata.DataLoader(rows, None, **options)
            assert item == [110, 99_999, 499_999, True, True, False], item

            ours, theirs = context.Pipe()
            for _ in range(2):
                context.Process(target=draws, args=[theirs]).start()
            assert not set(ours.recv()) & set(ours.recv())
    """
    assert "not sent" not in script(tmp_path, source).stderr


def test_a_notebooks_imports_and_globals_reach_its_workers(tmp_path):
    (tmp_path / "plugin.py").write_text("import mimetypes\nmimetypes.add_type('a/b', '.ab')")
    cells = [
        "import mimetypes, mpdata, plugin\nGAIN = 1",
        "def collate(items):\n    return mimetypes.guess_type('x.ab')[0], GAIN",
        "%time GAIN = 3",
        "list(mpdata.DataLoader([0], num_workers=1, collate_fn=collate, "
        f"multiprocessing_context='{PICKLING}'))",
    ]
    assert run_cells(tmp_path, cells)[-1].outputs[-1]["data"]["text/plain"] == "[('a/b', 3)]"
