"""``mpdata.check`` names each fault of a live dataset, and leaves healthy ones alone."""

import contextlib
import io
import multiprocessing
import os
import random
import sys
import tarfile
import tempfile
import threading
import zipfile
from pathlib import Path
from types import SimpleNamespace

import h5py
import lmdb
import numpy as np
import pytest
import soundfile
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, DataLoader, DistributedSampler, Subset

import mpdata
from mpdata.diagnose.faults import FIXES
from mpdata.diagnose.trial import sandbox
from tests.diagnose import broken
from tests.diagnose.broken import Plain, Stream
from tests.helpers import PICKLING, QUICK, ROOT, START_METHODS, needs_fork

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="this is about Linux")


def check(target, methods=QUICK, **options):
    return mpdata.check(target, start_methods=methods, **options)


def only(report, code, severity="error"):
    found = [f for f in report.findings if (f.code, f.severity) == (code, severity)]
    assert len(found) == 1, str(report)
    assert report.ok is all(f.severity != "error" for f in report.findings)
    return found[0]


@pytest.fixture
def hdf5(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["x"] = np.arange(40)
    return tmp_path / "x.h5"


@pytest.fixture
def leaves_nothing(tmp_path, monkeypatch):
    """Fails the test if a process that it started lives on, or a temporary file remains."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", folder := tempfile.mkdtemp())
    yield
    os.rmdir(folder)
    if sys.platform == "linux":
        here = []
        for link in Path("/proc").glob("[0-9]*/cwd"):
            with contextlib.suppress(OSError):
                here += [int(link.parent.name)] * link.samefile(tmp_path)
        assert here == [os.getpid()]


@pytest.fixture
def binary(tmp_path):
    (tmp_path / "x.bin").write_bytes(bytes(range(40)))
    return tmp_path / "x.bin"


def test_a_randomly_augmented_dataset_is_clean_under_every_start_method(leaves_nothing):
    report = mpdata.check(Plain(broken.augmented))
    assert (report.findings, list(report.tried)) == ([], START_METHODS)
    assert report and 0 < report.pickle_bytes < 1000


@pytest.mark.parametrize(
    "make",
    [
        Plain,
        lambda: Plain(size=1),
        lambda: Plain(broken.seeded_by_index),
        lambda: Plain(rng=np.random.default_rng(0)),
        lambda: Subset(ConcatDataset([Plain(), Plain(broken.augmented)]), [3, 50]),
        lambda: list(range(5)),
        lambda: Stream(broken.own_share),
        lambda: Stream(broken.own_share, size=None),
        lambda: DataLoader(Stream(broken.own_share, 21), batch_size=4, num_workers=2),
        lambda: DataLoader(Plain(broken.augmented), batch_size=16, shuffle=True, num_workers=2),
        lambda: DataLoader(Plain(), batch_size=None, num_workers=2),
    ],
)
def test_healthy_datasets_have_no_findings(make):
    assert check(make()).findings == []


def test_mpdatas_own_datasets_have_no_findings(tmp_path, hdf5):
    rng = np.random.default_rng(0)
    for n in range(3):
        soundfile.write(tmp_path / f"{n}.wav", rng.uniform(-1, 1, 900), 8000)
        Image.fromarray(rng.integers(0, 255, (8, 8, 3), np.uint8)).save(tmp_path / f"{n}.png")
    datasets = [
        mpdata.ArrayDataset(hdf5),
        mpdata.AudioChunkDataset(tmp_path, 100),
        mpdata.AudioChunkDataset(tmp_path, 100, seed=1),
        mpdata.ImageListDataset([(tmp_path / f"{n}.png", n, 0) for n in range(3)]),
    ]
    dataset = ConcatDataset([Subset(d, range(3)) for d in datasets])
    report = check(dataset, {QUICK, PICKLING})
    assert (report.findings, set(report.tried)) == ([], {QUICK, PICKLING})


def test_randomness_that_no_seed_fixes_is_not_called_corruption():
    assert check(Plain(broken.unseeded)).ok
    assert check(Stream(broken.noise)).ok


def test_a_stream_that_works_only_in_workers_is_no_error():
    assert only(check(Stream(broken.needs_a_worker)), "MP200", "warning")


def test_hdf5_handles_are_named_with_their_start_methods(hdf5):
    with h5py.File(hdf5) as file:
        report = check(Plain(file=file, rows=file["x"]), "spawn")
    assert [(f.code, f.where) for f in report.findings] == [
        ("MP201", "dataset.file"),
        ("MP201", "dataset.rows"),
    ]
    assert not report and "under spawn" in report.findings[0].message


def test_a_handle_opened_on_first_use_is_named_though_the_dataset_is_cold(hdf5):
    dataset = broken.OpensLate(path=hdf5)
    finding = only(check(dataset, "spawn"), "MP201")
    assert finding.where == "dataset.file" and "parent has read" in finding.message
    assert dataset.file is None


@needs_fork
@pytest.mark.parametrize("kind", ["zip", "npz", "tar", "file", "lmdb"])
def test_a_handle_that_forked_workers_share_is_named_even_if_reads_succeed(tmp_path, kind):
    np.savez(path := tmp_path / "x.npz", x=np.arange(3))
    with tarfile.open(tmp_path / "x.tar", "w") as tar:
        tar.add(path)
    handle = {
        "zip": lambda: zipfile.ZipFile(path),
        "npz": lambda: np.load(path),
        "tar": lambda: tarfile.open(tmp_path / "x.tar"),  # noqa: SIM115
        "file": lambda: open(path, "rb"),  # noqa: SIM115
        "lmdb": lambda: lmdb.open(str(tmp_path / "db")),
    }[kind]()
    with handle:
        finding = only(check(Plain(source=handle), "fork"), "MP201")
        assert finding.where == "dataset.source" and "under fork" in finding.message
        assert only(check(Plain(source=handle), "spawn"), "MP201").where == "dataset.source"


@needs_fork
def test_handles_that_are_cured_or_harmless_are_left_alone(binary):
    with open(binary, "rb") as file, zipfile.ZipFile(io.BytesIO(), "w") as in_memory:
        for target in (
            broken.OpensPerProcess(path=binary),
            Plain(archive=in_memory, stream=sys.stderr),
            Plain(broken.seek_and_read, file=mpdata.lazy(open, binary, "rb")),
            mpdata.worker_safe(Plain(broken.seek_and_read, file=file)),
            mpdata.DataLoader(Plain(broken.seek_and_read, file=file), num_workers=2),
        ):
            assert check(target, "fork").findings == []


@needs_fork
def test_a_video_capture_is_named_with_lazy_as_the_fix_unless_it_is_protected():
    capture = type("VideoCapture", (), {"__module__": "cv2"})()
    finding = only(check(Plain(video=capture), "fork"), "MP201")
    assert finding.where == "dataset.video" and "lazy(cv2.VideoCapture" in finding.fix
    assert check(mpdata.worker_safe(Plain(video=capture)), "fork").findings == []


@needs_fork
def test_a_real_video_capture_is_named_and_lazy_cures_it(tmp_path):
    cv2 = pytest.importorskip("cv2")
    path = str(tmp_path / "x.avi")
    writer = cv2.VideoWriter(path, cv2.VideoWriter_fourcc(*"MJPG"), 10, (16, 16))
    for n in range(40):
        writer.write(np.full((16, 16, 3), 5 * n, np.uint8))
    writer.release()

    def frame(self, index):
        self.video.set(cv2.CAP_PROP_POS_FRAMES, index)
        return self.video.read()[1]

    assert "lazy(cv2." in only(check(Plain(video=cv2.VideoCapture(path))), "MP201").fix
    assert check(mpdata.worker_safe(Plain(frame, video=mpdata.lazy(cv2.VideoCapture, path))))


def test_lambdas_and_local_classes_are_all_named_and_mpdatas_loader_cures_them():
    class Local:
        pass

    dataset = Plain(transform=lambda x: x, helper=Local())
    options = {"collate_fn": lambda b: b, "worker_init_fn": lambda _: None, "num_workers": 2}
    report = check(DataLoader(dataset, **options), PICKLING)
    assert {f.code for f in report.findings} == {"MP202"}
    assert {f.where for f in report.findings} == {
        "dataset.transform",
        "dataset.helper",
        "loader.collate_fn",
        "loader.worker_init_fn",
    }
    assert check(mpdata.DataLoader(dataset, **options), PICKLING).findings == []


@needs_fork
def test_a_loader_is_judged_as_it_is_set_up():
    dataset = Plain(transform=lambda x: x)
    forking = mpdata.check(DataLoader(dataset, num_workers=2, multiprocessing_context="fork"))
    assert forking.ok and forking.tried == ("fork",)
    assert not mpdata.check(DataLoader(dataset, num_workers=2))
    assert only(mpdata.check(DataLoader(dataset)), "MP202", "warning")


@pytest.mark.parametrize("wrap", [lambda d: d, mpdata.worker_safe, mpdata.DataLoader])
def test_an_unpicklable_value_three_objects_deep_is_named(wrap):
    steps = [1, 2, SimpleNamespace(lock=threading.Lock())]
    target = wrap(Plain(transform=SimpleNamespace(steps=steps)))
    severity = "warning" if wrap is mpdata.DataLoader else "error"  # it has no workers
    finding = only(check(target, "spawn"), "MP203", severity)
    assert finding.where == "dataset.transform.steps[2].lock"


@needs_fork
@pytest.mark.skipif(sys.version_info < (3, 11, 5), reason="older Pythons do not mark such a lock")
def test_a_lock_made_for_fork_is_no_error():
    counter = multiprocessing.get_context("fork").Value("i")
    report = mpdata.check(Plain(counter=counter))
    assert report.ok and report.tried == ("fork",)


def test_a_dot_dict_is_named():
    assert only(check(Plain(hp=broken.DotDict(a=1)), "spawn"), "MP204").where == "dataset.hp"


def test_a_global_changed_at_run_time_is_named(monkeypatch):
    monkeypatch.setattr(broken, "SCALE", 10)
    finding = only(check(Plain(broken.scaled), {QUICK, PICKLING}), "MP206")
    assert f"SCALE is 10 here and 1 there (under {PICKLING})" in finding.message


def test_a_changed_global_is_no_fault_where_mpdata_sends_it(monkeypatch):
    monkeypatch.setattr(broken, "SCALE", 10)
    assert not check(mpdata.worker_safe(Plain(broken.scaled)), PICKLING).findings


def test_a_copy_that_is_not_forked_finds_the_same(monkeypatch):
    monkeypatch.setattr(sandbox, "COPY_METHOD", "spawn")
    monkeypatch.setattr(broken, "SCALE", 10)
    assert "SCALE is 10 here" in only(check(Plain(broken.scaled), PICKLING), "MP206").message
    assert only(check(Plain(lock=threading.Lock()), PICKLING), "MP203").where == "dataset.lock"


@pytest.mark.parametrize(
    ("read", "make"),
    [
        (broken.kept_numpy, np.random.default_rng),
        (broken.kept_numpy, np.random.RandomState),
        (broken.kept_numpy, random.Random),
        (broken.kept_torch, torch.Generator),
    ],
)
def test_a_kept_generator_is_named(read, make):
    finding = only(check(Plain(read, transform=SimpleNamespace(rng=make()))), "MP207")
    assert finding.where == "dataset.transform.rng"


def test_worker_init_fn_can_cure_or_cause_repeated_draws():
    kept = Plain(broken.kept_numpy, transform=SimpleNamespace(rng=np.random.default_rng()))
    assert check(DataLoader(kept, num_workers=2, worker_init_fn=broken.reseed)).ok
    alike = DataLoader(Plain(broken.augmented), num_workers=2, worker_init_fn=broken.seed_alike)
    assert "numpy.random" in only(check(alike), "MP207").message


def test_reseed_cures_repeated_draws():
    kept = Plain(broken.kept_numpy, transform=SimpleNamespace(rng=np.random.default_rng()))
    only(check(mpdata.DataLoader(kept, num_workers=2)), "MP207")
    report = check(mpdata.DataLoader(kept, num_workers=2, reseed=True))
    assert report.ok and "MP207" not in [finding.code for finding in report.findings]


def test_set_epoch_that_cannot_reach_persistent_workers_is_named(hdf5):
    options = {"num_workers": 2, "persistent_workers": True}
    finding = only(check(DataLoader(broken.CountsEpochs(), **options)), "MP208")
    assert finding.where == "dataset.set_epoch"
    assert check(DataLoader(broken.CountsEpochs(), num_workers=2)).findings == []
    assert check(DataLoader(mpdata.ArrayDataset(hdf5), **options)).findings == []


def test_a_stream_that_ignores_the_worker_id_is_named():
    assert "20 rows alone and 40" in only(check(Stream(broken.every_row)), "MP209").message
    assert "same rows" in only(check(Stream(broken.every_row, size=None)), "MP209").message


@pytest.mark.parametrize(
    "read",
    [
        lambda self, index: torch.ones(1).cuda(),
        lambda self, index: torch.ones(1).to("cuda:0", torch.half),
        lambda self, index: torch.ones(1, device=torch.device("cuda")),
    ],
)
def test_an_accelerator_is_named_with_its_line_on_any_machine(read):
    finding = only(check(Plain(read), START_METHODS[0]), "MP210")
    assert (finding.file, finding.line) == (__file__, read.__code__.co_firstlineno)


def test_items_that_cannot_leave_a_worker_are_named():
    def stuck(make):
        dataset = mpdata.worker_safe(Plain(lambda self, index: {"y": index, "meta": [make()]}))
        return only(check(dataset), "MP211").where

    assert stuck(threading.Lock) == "item['meta'][0]"
    assert stuck(lambda: torch.ones(1, requires_grad=True) * 2) == "item['meta'][0]"
    assert stuck(lambda: broken.DotDict(a=1)) == "item['meta'][0]"


def test_a_long_list_of_strings_is_given_its_size():
    paths = [f"{n:0100}" for n in range(200_000)]
    size = (sum(map(sys.getsizeof, paths)) + sys.getsizeof(paths)) / 2**20
    finding = only(check(Plain(paths=paths)), "MP215", "warning")
    assert finding.where == "dataset.paths" and f"about {size:.0f} MB" in finding.message
    assert check(Plain(paths=mpdata.Records([(path,) for path in paths]))).findings == []


def test_a_large_pickle_is_given_its_size():
    report = check(Plain(data=np.zeros(40 << 20, np.uint8), stop=lambda: 0), "spawn")
    assert "40 MB" in only(report, "MP216", "warning").message


@linux_only
def test_the_descriptors_that_kept_batches_need_are_counted():
    dataset = Plain(size=6000)
    assert (
        "3,000 open" in only(check(DataLoader(dataset, 2, num_workers=2)), "MP218", "note").message
    )
    assert check(mpdata.DataLoader(dataset, 2, num_workers=2)).findings == []


def test_validation_items_that_ranks_count_twice_are_named():
    def on_ranks(ranks):
        sampler = DistributedSampler(dataset := Plain(size=10), ranks, 0, shuffle=False)
        return check(DataLoader(dataset, sampler=sampler, num_workers=2))

    assert "12 results for 10 items" in only(on_ranks(3), "MP219", "warning").message
    assert on_ranks(2).findings == []


def test_an_error_is_shown_with_where_it_was_raised():
    finding = only(check(Plain(broken.fails_in_workers)), "MP212")
    assert "KeyError: 'key'" in finding.message and "in fails_in_workers" in finding.message
    finding = only(check(Plain(broken.seek_and_read)), "MP200")
    assert "AttributeError" in finding.message and "in seek_and_read" in finding.message


@linux_only
@pytest.mark.parametrize(
    ("dataset", "code", "words"),
    [
        (Plain(broken.hangs_in_workers), "MP213", ["A worker", "in hangs_in_workers"]),
        (Plain(broken.hangs, spared=os.getpid()), "MP213", ["no workers", "in hangs"]),
        (Plain(broken.crashes, always=False), "MP214", ["A worker", "SIGSEGV", "in crashes"]),
        (Plain(broken.crashes, always=True), "MP214", ["no workers", "SIGSEGV", "in crashes"]),
    ],
)
def test_a_hang_or_crash_is_shown_with_its_stack(dataset, code, words, leaves_nothing):
    message = only(check(dataset, timeout=3 if code == "MP213" else 60), code).message
    assert all(word in message for word in words), message


@pytest.mark.skipif(sys.platform == "linux", reason="the test above does this sooner on Linux")
def test_a_spawned_worker_that_hangs_is_shown_with_its_stack(leaves_nothing):
    report = check(Plain(broken.hangs_in_workers), timeout=60)
    assert "in hangs_in_workers" in only(report, "MP213").message


def test_a_worker_that_dies_as_it_starts_is_reported_with_its_traceback(leaves_nothing):
    finding = only(check(Plain(part=broken.Unloadable()), PICKLING, timeout=200), "MP214")
    assert "not a number" in finding.message


def test_the_dataset_its_files_and_the_generators_are_left_as_they_were(binary):
    def states():
        numpy = np.random.get_state()
        return random.getstate(), numpy[1].tolist(), numpy[2], torch.get_rng_state().tolist()

    with open(binary, "rb", buffering=0) as file:
        file.seek(7)
        dataset = Plain(broken.seek_and_read, file=file, weights=torch.ones(100_000))
        loader = DataLoader(dataset, shuffle=True, num_workers=2)
        before = states(), dict(vars(dataset)), set(multiprocessing.active_children())
        assert not mpdata.check(loader)
        assert (states(), vars(dataset), set(multiprocessing.active_children())) == before
        assert file.tell() == 7
        assert dataset.weights.is_shared() == (sys.platform != "linux")  # where it is not forked


def test_an_empty_dataset_gets_a_warning():
    assert "no items" in only(check(Plain(size=0)), "MP220", "warning").message


@pytest.mark.parametrize(
    ("target", "options", "words"),
    [
        ("train.py", {}, "mpdata check PATH"),
        (Plain, {}, "not a type"),
        (Plain(), {"start_methods": ["thread"]}, "start_methods"),
        (Plain(), {"start_methods": []}, "start_methods"),
        (Plain(), {"timeout": 0}, "timeout"),
    ],
)
def test_misuse_is_refused(target, options, words):
    with pytest.raises(mpdata.ArgumentError, match=words):
        mpdata.check(target, **options)


def test_a_failed_assert_shows_the_findings():
    dataset = Plain(transform=lambda x: x)
    with pytest.raises(AssertionError, match=r"MP202 dataset\.transform"):
        assert check(dataset, "spawn")
    with pytest.raises(AssertionError, match=r"MP202 dataset\.transform"):
        assert check(dataset, "spawn").ok


def test_the_manual_lists_every_code():
    manual = (ROOT / "docs" / "check.md").read_text(encoding="utf-8")
    assert [code for code in FIXES if f"| {code} |" not in manual] == []
