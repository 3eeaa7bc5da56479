"""Each fix that a source rule suggests is applied: the finding goes, and workers give the items."""

import gzip
import importlib
import runpy
import textwrap

import h5py
import lmdb
import pytest
from PIL import Image

import mpdata
from mpdata.migrate.run import check_paths
from tests.helpers import PICKLING, QUICK, drain
from tests.migrate.checking import dataset, write
from tests.migrate.test_evidence import CASES as EVIDENCE
from tests.migrate.test_rules import HITS, IMPORTS

ITEMS = [10, 11, 12, 13]
HEAD = """\
import gzip, itertools, threading
import h5py, lmdb, mpdata, numpy as np, torch
from torch.utils.data import Dataset, IterableDataset
from torch.utils.data import DataLoader
"""
MAIN = """
def main(method):
    {before}
    return DataLoader({data}, None, num_workers=2, multiprocessing_context=method{more})
"""
LENGTH = "def __len__(self):\n    return 4"
SWITCH = {"torch.utils.data import DataLoader": "mpdata import DataLoader"}
DECORATE = {"class Rows": "@mpdata.worker_safe\nclass Rows"}
LAZY_LMDB = "mpdata.lazy(lmdb.open, 'x.lmdb', readonly=True, lock=False)"
LIBRARY = "lib.CallersDataset(lambda i: i + 10)"
IMPORT = "from mpdata import DataLoader"


def program(init="pass", item="return i + 10", data="Rows(None)", before="", more="", top=""):
    return top + dataset(init, item, more=LENGTH) + MAIN.format(data=data, before=before, more=more)


def annotated(annotation, item):
    """The handle comes by a route that the rules do not follow."""
    source = program("self.f = path", item, data="eval('Rows')(eval('opened'))")
    return source.replace("path, transform=None", f"path: {annotation}")


HDF5 = program("self.x = h5py.File('x.h5')['x']", "return self.x[i]")
SEEK = "{0}.seek(i)\nreturn {0}.read(1)[0]"
GLOBAL = program(item=SEEK.format("F"), top="F = open('x.bin', 'rb', buffering=0)\n")
LAMBDA = program("self.f = lambda i: i + 10", "return self.f(i)")
CALLBACK = program(more=", collate_fn=lambda row: row", top="def same(row): return row\n")
RANDOM = program("self.rng = np.random.default_rng(0)", "return self.rng.integers(2**62)")
SETTING = program("self.n = path", "return i + N", before="global N; N = 10", top="N = 0\n")
LOCK = program("self.lock = threading.Lock()", "with self.lock:\n    return i + 10")
STREAM = """
class Rows(IterableDataset):
    def __iter__(self):
        return iter([10, 11, 12, 13])
""" + MAIN.format(data="Rows()", before="", more="")
RANDOM_STREAM = """
class Rows(IterableDataset):
    def __init__(self):
        self.rng = np.random.default_rng(0)
    def __iter__(self):
        for _ in range(2):
            yield self.rng.integers(2**62)
""" + MAIN.format(data="Rows()", before="", more="")
SHARE = """info = torch.utils.data.get_worker_info()
        return itertools.islice([10, 11, 12, 13], info.id, None, info.num_workers)"""
# The code, words of its fix, the faulty program, and the replacements that follow those words.
ADVICE = [
    ("MP101", IMPORT, HDF5, SWITCH),
    ("MP101", "@mpdata.worker_safe on Rows", HDF5, DECORATE),
    (
        "MP101",
        "to map it again",
        program("self.x = np.memmap('x.bin', mode='r')", "return self.x[i]"),
        DECORATE,
    ),
    (
        "MP101",
        "in each process: mpdata.lazy(",
        program("self.f = gzip.open('x.gz')", SEEK.format("self.f")),
        {"gzip.open(": "mpdata.lazy(gzip.open, "},
    ),
    (
        "MP101",
        "Keep only a read-only mpdata.lazy(",
        program("self.x = h5py.File('x.h5', 'a')['x']", "return self.x[i]"),
        {"h5py.File('x.h5', 'a')['x']": "mpdata.lazy(h5py.File, 'x.h5')", "x[i]": "x['x'][i]"},
    ),
    (
        "MP101",
        "Go to the row of the index",
        program("self.f = open('x.bin', 'rb')", "return self.f.read(1)[0]"),
        {"open(": "mpdata.lazy(open, ", "return self.f": "self.f.seek(i); return self.f"},
    ),
    (
        "MP101",
        "call begin() in __getitem__",
        program("self.db = lmdb.open('x.lmdb').begin()", "return self.db.get(b'x')[i]"),
        {
            "lmdb.open('x.lmdb').begin()": LAZY_LMDB,
            "db.get": "db.begin().get",
        },
    ),
    (
        "MP101",
        "Pass it mpdata.lazy(",
        annotated("gzip.GzipFile", SEEK.format("self.f")),
        {"eval('Rows')(eval('opened'))": "Rows(mpdata.lazy(gzip.open, 'x.gz'))"},
    ),
    ("MP102", IMPORT, GLOBAL, SWITCH),
    ("MP102", "in each process: mpdata.lazy(", GLOBAL, {"open(": "mpdata.lazy(open, "}),
    (
        "MP103",
        "in each process: mpdata.lazy(",
        program(
            "self.f = None", "if not self.f:\n    self.f = h5py.File('x.h5')\nreturn self.f['x'][i]"
        ),
        {"h5py.File(": "mpdata.lazy(h5py.File, "},
    ),
    ("MP104", IMPORT, LAMBDA, SWITCH),
    ("MP104", "@mpdata.worker_safe on Rows", LAMBDA, DECORATE),
    ("MP104", IMPORT, CALLBACK, SWITCH),
    ("MP104", "move it to the top of a module", CALLBACK, {"lambda row: row": "same"}),
    (
        "MP104",
        "wrap the dataset in mpdata.worker_safe(",
        "import tests.migrate.test_advice as lib\n" + program(data=LIBRARY),
        {LIBRARY: f"mpdata.worker_safe({LIBRARY})"},
    ),
    ("MP108", "reseed=True", RANDOM, {**SWITCH, "=method": "=method, reseed=True"}),
    ("MP108", "the global generators", RANDOM, {"self.rng.integers": "np.random.randint"}),
    (
        "MP108",
        "If they should differ, draw from the global generators",
        RANDOM_STREAM,
        {"self.rng.integers": "np.random.randint"},
    ),
    ("MP109", "itertools.islice(rows, info.id", STREAM, {"return iter([10, 11, 12, 13])": SHARE}),
    (
        "MP110",
        "Return CPU tensors",
        program(item="return torch.tensor(i + 10).cuda()"),
        {".cuda()": ""},
    ),
    (
        "MP112",
        "Create it where it is used",
        LOCK,
        {"self.lock = threading.Lock()": "pass", "self.lock": "threading.Lock()"},
    ),
    ("MP112", "mpdata.lazy(maker", LOCK, {"threading.Lock()": "mpdata.lazy(threading.Lock)"}),
    ("MP113", IMPORT, SETTING, SWITCH),
    ("MP113", "pass the value to the dataset", SETTING, {"i + N": "i + self.n", "(None)": "(N)"}),
]
# The fixes that need a script or a notebook, or no workers, and the file that applies them.
ELSEWHERE = {
    "MP100": "below",
    "MP105": "below, and test_rewrites.py",
    "MP106": "test_rewrites.py and test_suggested_fixes.py",
    "MP107": "below, and test_rewrites.py",
    "MP111": "below",
}
ALSO_APPLIED = ("a list of its values", 'to_dict("records")')  # in test_suggested_fixes.py


class CallersDataset:
    """It stands for a library's dataset, whose source the rules do not see."""

    def __init__(self, function):
        self.function = function

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self.function(index)


def replaced(source, replacements):
    for old, new in replacements.items():
        assert old in source
        source = source.replace(old, new)
    return source


def apply(folder, name, code, words, source, replacements):
    """See that the fix is suggested, apply it, and see that the finding goes."""
    write(folder, {name: source})
    findings = check_paths([str(folder)]).findings
    assert any(one.code == code and words.lower() in one.fix.lower() for one in findings), findings
    write(folder, {name: replaced(source, replacements)})
    assert check_paths([str(folder)]).findings == []


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    (folder / "x.bin").write_bytes(bytes(ITEMS))
    (folder / "x.gz").write_bytes(gzip.compress(bytes(ITEMS)))
    with h5py.File(folder / "x.h5", "w") as file:
        file["x"] = ITEMS
    with lmdb.open(str(folder / "x.lmdb")) as base, base.begin(write=True) as rows:
        rows.put(b"x", bytes(ITEMS))
    return folder


@pytest.mark.parametrize("number", range(len(ADVICE)))
def test_fix_satisfies_its_rule_and_real_workers(number, data, tmp_path, monkeypatch):
    code, words, source, replacements = ADVICE[number]
    apply(tmp_path, f"advice_{number}.py", code, words, HEAD + source, replacements)
    monkeypatch.chdir(data)
    monkeypatch.syspath_prepend(tmp_path)
    method = QUICK if code in ("MP102", "MP108", "MP109", "MP110") else PICKLING
    items = [int(item) for item in drain(importlib.import_module(f"advice_{number}").main(method))]
    assert len(set(items)) == 4 if code == "MP108" else items == ITEMS


UNDER_GUARD = """
if __name__ == "__main__":
    def same(row): return row
    print(list(DataLoader(range(2), None, num_workers=1, collate_fn=same)))
"""


@pytest.mark.parametrize(
    ("code", "words", "source", "replacements"),
    [
        ("MP105", IMPORT, UNDER_GUARD, SWITCH),
        (
            "MP105",
            "move it to a module",
            UNDER_GUARD,
            {"def same(row): return row": "from copy import copy as same"},
        ),
        ("MP107", IMPORT, "list(DataLoader(range(2), num_workers=1))", SWITCH),
        ("MP100", "non_blocking= for async=", "x.cuda(async=True)", {"async": "non_blocking"}),
    ],
)
def test_fix_for_a_script_satisfies_its_rule(code, words, source, replacements, tmp_path):
    """loader/test_starting.py runs such scripts, which takes an interpreter for each."""
    apply(tmp_path, "a.py", code, words, HEAD + source, replacements)


def test_dot_dict_whose_key_error_is_caught_keeps_its_default_after_the_fix(tmp_path):
    source = """
        class Config(dict):
            __getattr__ = dict.__getitem__
        try:
            rate = Config().rate
        except KeyError:
            rate = 7
    """
    method = """def __getattr__(self, name):
                try:
                    return self[name]
                except KeyError as error:
                    raise AttributeError(name) from error"""
    fixes = {"except KeyError:": "except AttributeError:", "__getattr__ = dict.__getitem__": method}
    apply(tmp_path, "a.py", "MP106", "Then catch that too at", source, fixes)
    assert runpy.run_path(str(tmp_path / "a.py"))["rate"] == 7


def test_ids_that_are_converted_collate_to_a_tensor(tmp_path):
    Image.new("RGB", (4, 4)).save(tmp_path / "a.png")
    source = f"rows = mpdata.ImageListDataset([({str(tmp_path / 'a.png')!r}, '0', 0)])"
    apply(tmp_path, "a.py", "MP111", "int()", HEAD + source, {"'0'": "int('0')"})
    rows = runpy.run_path(str(tmp_path / "a.py"))["rows"]
    assert next(iter(mpdata.DataLoader(rows)))["pid"].tolist() == [0]


def test_every_fix_that_the_rules_give_is_applied(tmp_path):
    for number, case in enumerate([*HITS, *EVIDENCE.values()]):
        folder = tmp_path / str(number)
        write(folder, case if isinstance(case, dict) else {"a.py": IMPORTS + textwrap.dedent(case)})
        for one in check_paths([str(folder)]).findings:
            applied = [*(words for _, words, _, _ in ADVICE), *ALSO_APPLIED, "run each query where"]
            assert one.code in ELSEWHERE or any(w.lower() in one.fix.lower() for w in applied), one
