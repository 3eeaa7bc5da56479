"""Each fault ends in right data or a clear error, with no hang, leftover file or orphan."""

import contextlib
import os
import signal
import subprocess
import sys
import time

import h5py
import numpy as np
import psutil
import pytest
import soundfile
from PIL import Image

import mpdata
from tests.helpers import PYTHONPATH, QUICK, as_is, script, with_tmpfs

posix = pytest.mark.skipif(os.name != "posix", reason="this needs POSIX signals or limits")

TRAINER = """
import sys, time, torch, mpdata

class Slow(mpdata.LazyFileDataset):
    def __getitem__(self, i):
        time.sleep(0.02)
        return torch.full((50_000,), i), bytes(200_000)  # one by buffer, one that fills the pipe

dataset = Slow(map(str, range(10_000)))
loader = mpdata.DataLoader(dataset, num_workers=2, multiprocessing_context=sys.argv[1])
for step, (batch, _) in enumerate(loader):
    assert batch[0, -1] == step
    if step == 5:
        print("running", flush=True)
        if sys.stdin.readline() == "break\\n":
            break
"""


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextlib.contextmanager
def without_orphans(source, argument, temporary):
    """Start a script. It, and the processes that are added to the list, must end by themselves."""
    (main := temporary.with_name("main.py")).write_text(source)
    parent = psutil.Popen(
        [sys.executable, main, argument],
        env={**os.environ, "PYTHONPATH": PYTHONPATH, "TMPDIR": str(temporary)},
        **dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE),
        text=True,
        start_new_session=True,
    )
    family = [parent]
    try:
        yield family
        deadline = time.monotonic() + 30
        while any(map(is_running, family)) and time.monotonic() < deadline:
            time.sleep(0.05)
        assert list(filter(is_running, family)) == []
    finally:
        for process in filter(is_running, family):
            process.kill()


@pytest.mark.parametrize(
    "fault",
    ["break", "worker killed", pytest.param("parent killed", marks=pytest.mark.spawn), "Ctrl-C"],
)
def test_a_run_that_is_cut_short_leaves_nothing_behind(fault, start_method, tmp_path):
    if fault == "Ctrl-C" and os.name != "posix":
        pytest.skip("Ctrl-C on Windows needs a console")
    (temporary := tmp_path / "t").mkdir()
    with without_orphans(TRAINER, start_method, temporary) as family:
        (parent,) = family
        assert parent.stdout.readline() == "running\n"
        family += parent.children(recursive=True)
        if fault == "worker killed":
            max(family[1:], key=lambda process: (process.create_time(), process.pid)).kill()
        elif fault == "parent killed":
            parent.kill()
        elif fault == "Ctrl-C":
            os.killpg(parent.pid, signal.SIGINT)
        errors = parent.communicate("break\n" if fault == "break" else "\n", timeout=60)[1]
    expected = {"worker killed": "DataLoader worker (pid", "Ctrl-C": "KeyboardInterrupt"}
    assert expected.get(fault, "") in errors
    assert fault != "break" or (parent.returncode, errors) == (0, "")
    # multiprocessing's own folder for the forkserver's socket outlives a killed parent.
    left = [name for name in os.listdir(temporary) if not name.startswith("pymp-")]
    assert left == [] and (fault == "parent killed" or os.listdir(temporary) == [])


CHECKER = """
import sys, time, torch, mpdata

class Hangs(mpdata.LazyFileDataset):
    def __getitem__(self, i):
        while torch.utils.data.get_worker_info():
            open(self.paths[0], "w").close()
            time.sleep(1)
        return i

mpdata.check(Hangs([sys.argv[1]]), start_methods="spawn", timeout=200)
"""


def test_a_check_that_is_killed_while_a_read_hangs_leaves_no_orphan(tmp_path):
    (temporary := tmp_path / "t").mkdir()
    with without_orphans(CHECKER, tmp_path / "hung", temporary) as family:
        (parent,) = family
        while not (tmp_path / "hung").exists():
            assert parent.poll() is None, parent.stderr.read()
            time.sleep(0.05)
        family += parent.children(recursive=True)
        assert len(family) >= 3  # with the copy and its worker
        parent.kill()
    assert sys.platform == "win32" or os.listdir(temporary) == []


class Rows(mpdata.LazyFileDataset):
    def __len__(self):
        return 30

    def __getitem__(self, i):
        file = self.handle()
        return int((file if self.paths[0].endswith("npy") else file["x"])[i][-1])


def write(path, value):
    rows = np.full((30, 2000), value, "i2")
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file["x"] = rows
    elif path.suffix == ".png":
        Image.new("L", (value, value), value).save(path)
    elif path.suffix in (".npy", ".npz"):
        np.save(path, rows) if path.suffix == ".npy" else np.savez(path, x=rows)
    else:
        soundfile.write(path, rows.ravel(), 8000)


def last_value(key, scale=1):
    return lambda item: int(item[key].ravel()[-1] * scale)


def windows(path):
    return mpdata.AudioChunkDataset(path, 2000, stride=2000, transform=last_value("audio", 2**15))


READERS = {
    "a.h5": Rows,
    "a.npy": Rows,
    "a.npz": Rows,
    "b.h5": lambda path: mpdata.ArrayDataset(path, "x", transform=last_value("x")),
    "b.npy": lambda path: mpdata.ArrayDataset(path, "x", transform=last_value("x")),
    "a.wav": windows,
    "a.flac": windows,
    "a.png": lambda path: mpdata.ImageListDataset([(path, 0)] * 30, transform=lambda i: i.width),
}


@pytest.mark.parametrize("fault", ["deleted", "replaced", "rewritten", "cut"])
@pytest.mark.parametrize("name", READERS)
def test_a_file_that_changes_during_an_epoch_gives_right_data_or_is_named(name, fault, tmp_path):
    path, other = tmp_path / name, tmp_path / f"new{name}"
    write(path, 7)
    write(other, 9)
    os.utime(path, (0, 0))  # file times are coarse, and this file was not made just now
    options = {"num_workers": 1, "multiprocessing_context": QUICK, "prefetch_factor": 1}
    batches = iter(mpdata.DataLoader(READERS[name](path), None, collate_fn=as_is, **options))
    values = [next(batches)]
    time.sleep(0.1)  # the worker is between items
    try:
        if fault == "deleted":
            path.unlink()
        elif fault == "replaced":
            other.replace(path)
        elif fault == "rewritten":
            path.write_bytes(other.read_bytes())
        else:
            os.truncate(path, 40)
    except OSError:
        assert sys.platform == "win32"  # which guards an open file by itself
    try:
        values.extend(batches)
        assert len(values) == 30
    except mpdata.ReadError as error:
        assert name in str(error)
    assert {value["img"] if name == "a.png" else value for value in values} == {7}


@pytest.mark.parametrize("options", ["size=8k", "ro"], ids=["full", "read-only"])
def test_a_full_or_read_only_temporary_folder_is_no_obstacle(options, tmp_path):
    (folder := tmp_path / "t").mkdir()
    source = """
        import tempfile, torch, mpdata

        tempfile.tempdir = "t"  # or Python would go on to other folders

        class Names(mpdata.LazyFileDataset):
            def __getitem__(self, i):
                return torch.full((9000,), int(self.paths[i][-5:]))

        dataset = Names(f"{i:05}" for i in range(50_000))
        for method in ("fork", "spawn"):
            options = dict(num_workers=1, multiprocessing_context=method, sampler=[5, 49_999])
            print([int(batch[0, -1]) for batch in mpdata.DataLoader(dataset, **options)])
    """
    output = script(tmp_path, source, prefix=with_tmpfs(folder, options)).stdout
    assert output.splitlines() == ["[5, 49999]"] * 2


@posix
def test_1000_datasets_in_one_work_under_256_descriptors(tmp_path, start_methods):
    for i in range(1000):
        if i % 2:
            soundfile.write(tmp_path / f"{i}.flac", np.full(8, i, "i2"), 8000)
        else:
            with h5py.File(tmp_path / f"{i}.h5", "w") as file:
                file.create_dataset("x", data=[i], chunks=True)
    source = """
        import resource, sys, torch, mpdata
        from tests.test_faults import last_value

        def part(i):
            if i % 2:
                level = last_value("audio", 2**15)
                return mpdata.AudioChunkDataset(f"{i}.flac", 4, transform=level)
            return mpdata.ArrayDataset(f"{i}.h5", transform=last_value("x"))

        if __name__ == "__main__":
            resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
            joined = torch.utils.data.ConcatDataset(map(part, range(1000)))
            print([joined[i] for i in range(1000)] == list(range(1000)))
            for method in sys.argv[1:]:
                for cls in (mpdata.DataLoader, torch.utils.data.DataLoader):
                    loader = cls(joined, 1000, num_workers=1, multiprocessing_context=method)
                    print([batch.tolist() for batch in loader] == [list(range(1000))])
    """
    output = script(tmp_path, source, *start_methods).stdout
    assert output.split() == ["True"] * (1 + 2 * len(start_methods))


@pytest.mark.skipif(sys.platform != "linux", reason="400 spawned workers would take too long")
def test_descriptors_and_memory_stay_flat_over_200_epochs(tmp_path):
    np.save(tmp_path / "x.npy", np.ones((8, 100_000), "f4"))
    source = """
        import psutil, mpdata

        def usage():
            family = [psutil.Process(), *psutil.Process().children(recursive=True)]
            return sum(p.num_fds() for p in family), sum(p.memory_info().rss for p in family) >> 20

        dataset = mpdata.ArrayDataset("x.npy", seed=0)
        loaders = [
            mpdata.DataLoader(dataset, 2, num_workers=1, multiprocessing_context=method, **options)
            for method, options in [
                ("fork", {"persistent_workers": True}), ("fork", {}), ("forkserver", {})
            ]
        ]
        for epoch in range(200):
            held = [next(iter(loaders[0])), *loaders[1 + epoch % 2]]  # one batch across a fork
            if epoch in (19, 199):
                print(*usage())
    """
    early, late = (
        np.array(line.split(), int) for line in script(tmp_path, source).stdout.splitlines()
    )
    assert late[0] <= early[0] + 4, "descriptors"
    assert late[1] <= early[1] + 20, "megabytes"  # a leak of one batch an epoch would be 140
