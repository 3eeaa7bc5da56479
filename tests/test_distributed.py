"""Datasets and tables in processes that share nothing but a disk."""

import json
import pickle
import subprocess
import sys

import numpy as np
import psutil
import pytest

import mpdata
from tests.files import ROWS
from tests.helpers import PICKLING, script
from tests.test_every_class import EVERY_KIND, assert_same, audio, images


def test_pickles_work_in_an_unrelated_process_after_the_first_has_exited(tmp_path):
    for name in ("first", "second", "temp", "audio", "images"):
        (tmp_path / name).mkdir()
    np.save(tmp_path / "rows.npy", ROWS)
    pictures = images(tmp_path / "images")[1]
    expected = [audio(tmp_path / "audio")[1], pictures, pictures[:2], list(ROWS), EVERY_KIND]
    expected.append([int(row[0]) for row in ROWS])
    first = """
        import pathlib, pickle, cloudpickle, mpdata
        from tests.test_every_class import by_handle

        class Firsts(mpdata.LazyFileDataset):
            def __len__(self):
                return len(self.handle())

            def __getitem__(self, i):
                return self.handle()[i, 0]

        class Draws(Firsts):
            def __getitem__(self, i):
                return self.rng(i).random()

        rows = [(f"../images/bïld {i}.png", i // 2, i % 2) for i in range(6)]
        draws = Draws("../rows.npy", seed=1)
        draws.set_epoch(3)
        datasets = [
            mpdata.AudioChunkDataset("../audio", 2000, stride=2000, transform=lambda x: x["audio"]),
            mpdata.ImageListDataset(rows),
            mpdata.ReidSplits(rows[:2], rows[2:3], rows[3:]).train,
            mpdata.ArrayDataset("../rows.npy"),
            by_handle(pathlib.Path())[0],
            Firsts("../rows.npy"),
            draws,
        ]
        pathlib.Path("../draws").write_text(repr([draws[i] for i in range(len(draws))]))
        [dataset[0] for dataset in datasets]
        for module in (pickle, cloudpickle):
            pathlib.Path("..", module.__name__ + ".pkl").write_bytes(module.dumps(datasets))
    """
    second = f"""
        import pathlib, pickle, mpdata, torch
        from tests.helpers import load

        if __name__ == "__main__":
            for name, method in (("pickle", "{PICKLING}"), ("cloudpickle", None)):
                datasets = pickle.loads(pathlib.Path("..", name + ".pkl").read_bytes())
                items = iter(load(torch.utils.data.ConcatDataset(datasets), method, workers=1))
                parts = [[next(items) for _ in range(len(dataset))] for dataset in datasets]
                pathlib.Path(name + ".items").write_bytes(pickle.dumps(parts))
    """
    script(tmp_path / "first", first, env={"TMPDIR": str(tmp_path / "temp")}, fresh=True)
    (tmp_path / "first" / "main.py").unlink()
    (tmp_path / "temp").rmdir()
    script(tmp_path / "second", second)
    expected.append(json.loads((tmp_path / "draws").read_text()))
    for name in ("pickle", "cloudpickle"):
        parts = pickle.loads((tmp_path / "second" / f"{name}.items").read_bytes())
        parts[3] = [value for item in parts[3] for value in item.values()]
        for got, wanted in zip(parts, expected, strict=True):
            assert_same(got, wanted)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux reports the sharing of each map")
def test_two_processes_share_one_copy_of_saved_records(tmp_path):
    path, rows = tmp_path / "table.records", 2_000_000
    mpdata.Records.from_columns({"n": np.arange(rows)}).save(path)
    source = (
        "import mpdata, sys; table = mpdata.Records.load(sys.argv[1]);"
        "print(table.column('n').sum(), flush=True); sys.stdin.read()"
    )

    def start():
        command = [sys.executable, "-c", source, path]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    with start() as first, start() as second:
        for process in (first, second):
            assert int(process.stdout.readline()) == rows * (rows - 1) // 2
        for process in (first, second):
            (held,) = (m for m in psutil.Process(process.pid).memory_maps() if m.path == str(path))
            # Pss divides each page among the processes that hold it.
            assert (held.rss, held.pss) == pytest.approx((8 * rows, 4 * rows), rel=0.01)


def test_an_image_dataset_takes_saved_records(tmp_path):
    dataset, expected = images(tmp_path)
    dataset.records.save(tmp_path / "train.records")
    loaded = mpdata.ImageListDataset(mpdata.Records.load(tmp_path / "train.records"))
    assert_same(list(loaded), expected)
