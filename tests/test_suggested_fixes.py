"""Each fix that a message about workers suggests is applied here, and cures the fault.

A case first draws the advice, and checks that it still has the words that the case follows.
"""

import importlib
import multiprocessing
import pickle
import pkgutil
import re
import sqlite3
import tempfile
import threading
import time
from types import SimpleNamespace

import lmdb
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler, get_worker_info

import mpdata
from mpdata.diagnose.faults import FIXES
from mpdata.migrate.run import check_paths
from mpdata.process import shared
from mpdata.process.kinds import KINDS, kind_of
from tests.diagnose import broken
from tests.diagnose.broken import Plain, Stream
from tests.helpers import PICKLING, QUICK, load, needs_fork
from tests.migrate.checking import IMPORTS, dataset


def in_workers(data, method=PICKLING):
    return load(mpdata.worker_safe(data), method)


# The findings of `check`


class AttributeDict(dict):
    def __getattr__(self, name):
        if name not in self:
            raise AttributeError(name)
        return self[name]


class Seeded(mpdata.LazyFileDataset):
    def __len__(self):
        return 40

    def __getitem__(self, index):
        return self.rng(index).random()


class SharedEpoch(Plain):
    def set_epoch(self, epoch):
        self.epoch.fill_(epoch)


def kept_scale(self, index):
    return index * self.scale


def own_lock(self, index):
    with threading.Lock():
        return index


def lazy_lock(self, index):
    with self.lock:
        return index


def with_gradient(self, index):
    return torch.ones(1, requires_grad=True) * index


def seed_from_torch(worker):
    np.random.seed(torch.initial_seed() % 2**32)


def loaded(data, **options):
    return DataLoader(data, num_workers=2, **options)


def reading(function):
    return lambda: mpdata.worker_safe(Plain(function))


def persistent(data):
    return loaded(data, persistent_workers=True)


def texts():
    return [f"{n:0100}" for n in range(200_000)]


# Code, start method, the faulty target, and from the words of each fix to the target with that fix.
CHECKED = [
    (
        "MP202",
        PICKLING,
        lambda: Plain(lambda self, index: index),
        {
            "worker_safe(dataset)": reading(lambda self, index: index),
            "top level of a module": lambda: Plain(own_lock),
        },
    ),
    (
        "MP203",
        PICKLING,
        lambda: Plain(lazy_lock, lock=threading.Lock()),
        {
            "where it is used": lambda: Plain(own_lock),
            "mpdata.lazy(": lambda: Plain(lazy_lock, lock=mpdata.lazy(threading.Lock)),
        },
    ),
    (
        "MP204",
        PICKLING,
        lambda: Plain(options=broken.DotDict(a=1)),
        {
            "Raise AttributeError": lambda: Plain(options=AttributeDict(a=1)),
            "worker_safe(dataset)": lambda: mpdata.worker_safe(Plain(options=broken.DotDict(a=1))),
        },
    ),
    (
        "MP207",
        QUICK,
        lambda: Plain(broken.kept_numpy, transform=SimpleNamespace(rng=np.random.default_rng())),
        {"global generators": lambda: Plain(broken.augmented), "self.rng(index)": Seeded},
    ),
    (
        "MP207",
        QUICK,
        lambda: loaded(Plain(broken.augmented), worker_init_fn=broken.seed_alike),
        {"initial_seed()": lambda: loaded(Plain(broken.augmented), worker_init_fn=seed_from_torch)},
    ),
    (
        "MP208",
        QUICK,
        lambda: persistent(broken.CountsEpochs()),
        {
            "LazyFileDataset": lambda: persistent(Seeded()),
            "shared tensor": lambda: persistent(SharedEpoch(epoch=torch.zeros(1).share_memory_())),
        },
    ),
    (
        "MP209",
        QUICK,
        lambda: Stream(broken.every_row),
        {"islice": lambda: Stream(broken.own_share)},
    ),
    (
        "MP210",
        QUICK,
        reading(lambda self, index: torch.ones(1).cuda()),
        {"CPU tensors": reading(lambda self, index: torch.ones(1))},
    ),
    (
        "MP211",
        QUICK,
        reading(with_gradient),
        {
            "detached": reading(lambda self, index: with_gradient(self, index).detach()),
            "to_plain": reading(lambda self, index: mpdata.to_plain(with_gradient(self, index))),
        },
    ),
    (
        "MP215",
        QUICK,
        lambda: Plain(paths=texts()),
        {"numpy array": lambda: Plain(paths=np.array(texts(), "S"))},
    ),
]
# The file that applies the fix for each other code. Some codes only point at a traceback.
ELSEWHERE = {
    **dict.fromkeys(["MP201", "MP206", "MP213", "MP214", "MP216", "MP218", "MP219"], "below"),
    **dict.fromkeys(["MP200", "MP212", "MP220"], "nothing to apply"),
    "MP205": "migrate/test_rewrites.py and loader/test_starting.py",
    "MP217": "loader/test_buffers.py",
}


def advice(target, code, method=QUICK, **options):
    report = mpdata.check(target, start_methods=method, **options)
    return next(finding.fix for finding in report.findings if finding.code == code)


def test_every_code_has_its_fix_applied():
    assert {case[0] for case in CHECKED} | ELSEWHERE.keys() == FIXES.keys()


@pytest.mark.parametrize(
    ("code", "method", "faulty", "fixes"), CHECKED, ids=[c[0] for c in CHECKED]
)
def test_the_fixes_for_a_finding_leave_none(code, method, faulty, fixes):
    suggested = advice(faulty(), code, method)
    for words, fixed in fixes.items():
        assert words in suggested
        if method == QUICK:
            assert mpdata.check(fixed(), start_methods=method).findings == [], words
        else:  # A check would start a server of its own, which takes seconds.
            assert len(load(fixed(), method, workers=1)) == 40, words


@pytest.mark.parametrize("code", ["MP201", "MP202", "MP204"])
def test_mpdatas_loader_cures_what_pickle_refuses(code):
    with open(__file__, "rb") as file:
        held = {"MP201": file, "MP202": lambda: 0, "MP204": broken.DotDict(a=1)}[code]
        data = Plain(own_lock, 2, held=held)
        assert "Use mpdata.DataLoader" in advice(data, code, PICKLING)
        options = {"num_workers": 1, "multiprocessing_context": PICKLING}
        assert list(mpdata.DataLoader(data, None, **options)) == [0, 1]


def test_a_value_on_the_dataset_reaches_workers_where_a_changed_global_does_not(monkeypatch):
    monkeypatch.setattr(broken, "SCALE", 10)
    assert "Keep on the dataset" in FIXES["MP206"]
    assert load(Plain(broken.scaled, 2), PICKLING) == [0, 1]
    assert load(Plain(kept_scale, 2, scale=broken.SCALE), PICKLING) == [0, 10]


def test_tensors_and_records_are_not_part_of_what_a_worker_is_sent():
    assert "in tensors or mpdata.Records" in FIXES["MP216"]
    for data in (
        torch.zeros(40 << 20, dtype=torch.uint8),
        mpdata.Records([(bytes(1 << 20),)] * 40),
    ):
        # The lambda ends the check before it starts any worker.
        report = mpdata.check(Plain(data=data, stop=lambda: 0), start_methods=PICKLING)
        assert [finding.code for finding in report.findings] == ["MP202"]


def test_a_value_from_the_spawn_context_goes_to_workers_that_are_not_forked():
    counter = multiprocessing.get_context("spawn").Value("i", 7)
    assert in_workers(Plain(lambda s, i: s.counter.value, 2, counter=counter)) == [7, 7]


class Service:
    """Answers from a thread, which a fork does not copy."""

    def __init__(self, on_loss):
        self.thread, self.on_loss = threading.Thread(target=time.sleep, args=(30,)), on_loss
        self.thread.daemon = True
        self.thread.start()

    def ask(self, index):
        if get_worker_info() and not self.thread.is_alive():
            self.on_loss(SimpleNamespace(always=False), index)
        return index


@needs_fork
@pytest.mark.parametrize(
    ("code", "on_loss"), [("MP213", broken.hangs_in_workers), ("MP214", broken.crashes)]
)
def test_lazy_cures_an_object_that_hangs_or_crashes_a_forked_worker(code, on_loss):
    class Asks(Plain):
        def __getitem__(self, index):
            self.service = self.service or Service(on_loss)
            return self.service.ask(index)

    assert "mpdata.lazy" in advice(Asks(service=None), code, "fork", timeout=2)
    cured = Asks(service=mpdata.lazy(Service, on_loss))
    assert [cured[i] for i in range(40)] == load(cured, "fork")


def test_clones_of_kept_batches_hold_no_descriptor():
    assert "clone the tensors" in FIXES["MP218"]
    kept = [batch.clone() for batch in loaded(Plain(size=8), multiprocessing_context=QUICK)]
    assert len(kept) == 8 and not any(batch.is_shared() for batch in kept)


def test_a_range_for_each_rank_counts_every_item_once():
    data = Plain(size=10)
    padding = DistributedSampler(data, 3, 0, shuffle=False)
    assert "range(rank, len(dataset), world_size)" in advice(loaded(data, sampler=padding), "MP219")
    ranks = [mpdata.DataLoader(data, sampler=range(rank, len(data), 3)) for rank in range(3)]
    assert sorted(int(batch[0, 0]) for batches in ranks for batch in batches) == list(range(10))


# Handles


def suggested_opener(text):
    return re.search(r"mpdata\.lazy\(([\w.]+)", text)[1]


def write_video(path):
    import av

    with av.open(path, "w") as file:
        stream = file.add_stream("mjpeg", 25, width=16, height=16, pix_fmt="yuvj420p")
        for n in range(4):
            planes = np.repeat(np.uint8([60 * n, 128]), [256, 128]).reshape(24, 16)
            file.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuvj420p")))


def write_netcdf(path):
    import netCDF4

    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("row", 4)
        file.createVariable("x", "i4", ("row",))[:] = range(4)


def frame_by_av(self, index):
    self.file.seek(0)
    return round(list(self.file.decode(video=0))[index].to_ndarray()[:16].mean() / 60)


def frame_by_opencv(self, index):
    self.file.set(importlib.import_module("cv2").CAP_PROP_POS_FRAMES, index)
    return round(self.file.read()[1].mean() / 60)


@pytest.mark.parametrize(
    ("opener", "name", "write", "read"),
    [
        ("av.open", "a.avi", write_video, frame_by_av),
        ("cv2.VideoCapture", "a.avi", write_video, frame_by_opencv),
        ("netCDF4.Dataset", "a.nc", write_netcdf, lambda self, index: int(self.file["x"][index])),
    ],
)
def test_the_call_that_check_suggests_opens_the_handle(opener, name, write, read, tmp_path):
    for library in ("av", opener.partition(".")[0]):
        pytest.importorskip(library)
    write(path := str(tmp_path / name))
    suggested = advice(Plain(file=pkgutil.resolve_name(opener)(path)), "MP201", PICKLING)
    cured = Plain(
        read, 4, file=mpdata.lazy(pkgutil.resolve_name(suggested_opener(suggested)), path)
    )
    assert cured[1] == 1
    for method in (QUICK, PICKLING):
        assert load(mpdata.worker_safe(cured), method, timeout=30) == [0, 1, 2, 3]


def test_no_advice_names_a_class_that_only_its_library_can_call():
    """These classes are their own openers, though no source rule looks for them."""
    direct = {"decord.AudioReader", "torchcodec.decoders.VideoDecoder"}
    for kind in KINDS:
        for name in kind.classes:
            if "mpdata.lazy(" in (text := kind.advice(name)):
                openers = {opener for other in KINDS for opener in other.openers}
                assert suggested_opener(text) in openers | direct


def test_a_lazy_environment_replaces_an_lmdb_transaction(files):
    def row(self, index):
        with self.rows.begin() as transaction:
            return transaction.get(b"%d" % index)

    with lmdb.open(files["lmdb"], readonly=True) as environment, environment.begin() as held:
        right = [held.get(b"%d" % index) for index in range(4)]
        assert "lazy(lmdb.open, path, readonly=True)" in kind_of(held).advice("lmdb.Transaction")
    cured = Plain(row, 4, rows=mpdata.lazy(lmdb.open, files["lmdb"], readonly=True))
    assert in_workers(cured) == right


def refusal(data):
    with pytest.raises(mpdata.TransferError) as caught:
        in_workers(data)
    return str(caught.value)


def test_each_way_out_for_a_writable_file(tmp_path):
    (path := tmp_path / "a.bin").write_bytes(bytes(range(4)))
    with open(path, "r+b") as file:
        assert "read-only, close it first, or use mpdata.lazy" in refusal(Plain(file=file))
    assert len(in_workers(Plain(size=4, file=file))) == 4
    with open(path, "rb") as reader:
        for fixed in (reader, mpdata.lazy(open, path, "r+b")):
            assert b"".join(in_workers(Plain(broken.seek_and_read, 4, file=fixed))) == b"\0\1\2\3"


def test_the_fixes_for_sqlite_functions_and_unfetched_rows(files):
    def connect():
        database = sqlite3.connect(files["sqlite"])
        database.create_function("twice", 1, lambda x: 2 * x)
        return database

    def doubled(self, index):
        return self.database.execute("SELECT twice(?)", (index,)).fetchone()[0]

    assert "lazy(that_function)" in refusal(Plain(doubled, database=connect()))
    assert in_workers(Plain(doubled, 3, database=mpdata.lazy(connect))) == [0, 2, 4]
    cursor = connect().execute("SELECT i FROM t")
    assert "Keep cursor.fetchall()" in refusal(Plain(lambda s, i: next(s.rows), rows=cursor))
    assert in_workers(Plain(lambda s, i: s.rows[i], 2, rows=cursor.fetchall())) == [(0,), (1,)]


# Other values that cannot travel


def test_a_detached_tensor_travels():
    weights = torch.ones(1, requires_grad=True) * 2
    assert "Keep tensor.detach()" in refusal(Plain(weights=weights))
    assert in_workers(Plain(lambda s, i: int(s.weights), 2, weights=weights.detach())) == [2, 2]


def test_an_item_of_a_class_at_the_top_of_a_module_leaves_its_worker():
    class Local(AttributeDict):
        pass

    def items(cls):
        data = Plain(lambda self, index: cls(a=index), 2)
        options = {"num_workers": 1, "multiprocessing_context": QUICK, "collate_fn": lambda x: x}
        return list(mpdata.DataLoader(data, None, **options))

    with pytest.raises(mpdata.TransferError, match="top of a module"):
        items(Local)
    assert [item.a for item in items(AttributeDict)] == [0, 1]


def test_another_temporary_folder_takes_the_shared_tables(tmp_path, monkeypatch):
    rows = [(bytes(5 << 20),)]
    monkeypatch.setattr(shared, "_file_in_memory", lambda: -1)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    with pytest.raises(mpdata.TransferError, match="set TMPDIR"):
        mpdata.Records(rows)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", None)  # as in a new process
    assert list(mpdata.Records(rows)) == rows


# The source rules whose fix `migrate` leaves to the user. The other fixes are applied in
# migrate/test_advice.py and migrate/test_rewrites.py.

WRAPPER = """
class Wrapper:
    def __init__(self, inner):
        self.inner = inner
    def __getattr__(self, name):
        {}
        return getattr(self.inner, name)
"""
GUARD = 'if name.startswith("_"): raise AttributeError(name)'
STRICT = """
class Wrapper(dict):
    def __getattr__(self, name):
        if name in self:
            return self[name]
        raise {}(name)
"""
FRAME = "import pandas as pd\nself.x = {}".format
ROWS = "pd.DataFrame({'a': [7]})"
# The code, words of its fix, the faulty source, and the source with that fix. Item 0 is 7.
BY_HAND = [
    (
        "MP106",
        GUARD,
        *(
            WRAPPER.format(first) + dataset("self.x = Wrapper(7)", "return self.x.real")
            for first in ("", GUARD)
        ),
    ),
    (
        "MP106",
        "Raise AttributeError instead",
        *(
            STRICT.format(error) + dataset("self.x = Wrapper(a=7)\nself.x.b = 1", "return self.x.a")
            for error in ("ValueError", "AttributeError")
        ),
    ),
    (
        "MP112",
        "list of its values",
        dataset("self.x = (n for n in [7])", "return next(self.x)"),
        dataset("self.x = [n for n in [7]]", "return self.x[i]"),
    ),
    (
        "MP112",
        'to_dict("records")',
        dataset(FRAME(f"list({ROWS}.itertuples())"), "return self.x[i].a"),
        dataset(FRAME(f"{ROWS}.to_dict('records')"), "return self.x[i]['a']"),
    ),
    (
        "MP112",
        "itertuples(name=None)",
        dataset(FRAME(f"list({ROWS}.itertuples())"), "return self.x[i].a"),
        dataset(FRAME(f"list({ROWS}.itertuples(name=None))"), "return self.x[i][1]"),
    ),
    (
        "MP101",
        "run each query where",
        dataset(
            "self.rows = sqlite3.connect(path).execute('SELECT i FROM t WHERE i = 7')",
            "return self.rows.fetchone()[0]",
        ),
        dataset(
            "self.db = mpdata.lazy(sqlite3.connect, path)",
            "return self.db.execute('SELECT i FROM t WHERE i = 7').fetchone()[0]",
        ),
    ),
]


@pytest.mark.parametrize("number", range(len(BY_HAND)))
def test_a_fix_by_hand_satisfies_its_rule_and_pickle(number, files, tmp_path, monkeypatch):
    code, words, faulty, fixed = BY_HAND[number]
    imports = re.sub("cv2, |paddle, ", "", IMPORTS)
    path = tmp_path / f"by_hand_{number}.py"
    path.write_text(imports + faulty)
    assert any(f.code == code and words in f.fix for f in check_paths([str(path)]).findings)
    path.write_text(imports + fixed)
    assert check_paths([str(path)]).findings == []
    monkeypatch.syspath_prepend(tmp_path)
    rows = importlib.import_module(path.stem).Rows(files["sqlite"])
    assert pickle.loads(pickle.dumps(rows))[0] == 7
