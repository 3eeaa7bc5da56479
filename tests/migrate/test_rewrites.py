"""Each rewrite turns a program that fails in real workers into one that gives the right items."""

import json
import textwrap
import zipfile

import h5py
import lmdb
import nbformat
import numpy as np
import pytest

from tests.helpers import PICKLING, needs_fork, python
from tests.migrate.checking import dataset, migrate, write
from tests.notebooks import run_cells

ITEMS = [10, 11, 12, 13]
IMPORTS = "import zipfile\nimport h5py, lmdb, numpy as np\nfrom torch.utils.data import Dataset\n"
CONFIG = """
class Config(dict):
    {}
    def __init__(self):
        self["first"] = 10
        self.note = "an instance attribute makes pickle ask for __setstate__"
"""
ALIAS = "__getattr__ = dict.__getitem__"
METHOD = "def __getattr__(self, key):\n        return self[key]"
ON_FIRST_USE = "if self.f is None:\n    self.f = h5py.File('x.h5')\nreturn self.f['x'][i]"
# What the rewrite must put in, and the dataset.
PROGRAMS = {
    "hdf5": ("@mpdata", dataset("self.f = h5py.File('x.h5')", "return self.f['x'][i]")),
    "npz": ("@mpdata", dataset("self.f = np.load('x.npz')", "return self.f['x'][i]")),
    "zips": (
        "@mpdata",
        dataset(
            "self.f = [zipfile.ZipFile(p) for p in ['x.zip']]", "return self.f[0].read('x')[i]"
        ),
    ),
    "lmdb": (
        "@mpdata",
        dataset(
            "self.f = lmdb.open('x.lmdb', readonly=True, lock=False)",
            "with self.f.begin() as rows:\n    return rows.get(b'x')[i]",
        ),
    ),
    "first_use": ("lazy(h5py.File", dataset("self.f = None", ON_FIRST_USE)),
    "part": ("@mpdata", dataset("f = h5py.File('x.h5')\nself.x = f['x']", "return self.x[i]")),
    "type_test": (
        "@mpdata",
        dataset(
            "self.f = h5py.File('x.h5')",
            "assert isinstance(self.f, h5py.File)\nreturn self.f['x'][i]",
        ),
    ),
    "handed_on": (
        "@mpdata",
        dataset(
            "self.store = h5py.File('x.h5')",
            "return self.store['x'][i]",
            after="assert isinstance(Rows(None).store, h5py.File)",
        ),
    ),
    "property": (
        "lazy(h5py.File",
        "import functools\n"
        + dataset(
            item="return self.f['x'][i]",
            more="@functools.cached_property\ndef f(self):\n    return h5py.File('x.h5')",
        ),
    ),
    "reader": (
        "@mpdata.worker_safe\nclass Reader",
        "class Reader:\n    def __init__(self):\n        self.x = h5py.File('x.h5')['x']\n"
        + dataset("self.reader = Reader()", "return self.reader.x[i]"),
    ),
    "function": ("@mpdata", dataset("self.f = lambda i: i + 10", "return self.f(i)")),
    "alias": (
        "except",
        CONFIG.format(ALIAS) + dataset("self.c = Config()", "return self.c.first + i"),
    ),
    "method": (
        "except",
        CONFIG.format(METHOD) + dataset("self.c = Config()", "return self.c.first + i"),
    ),
}
RUNNER = """
import importlib, json, multiprocessing, sys
from torch.utils.data import DataLoader

def attempt(name, **options):
    try:
        rows = importlib.import_module(name).Rows(None)
        rows[0]
        return [int(x) for x in DataLoader(rows, None, sampler=range(4), **options)]
    except Exception as error:
        return repr(error)

if __name__ == "__main__":
    multiprocessing.set_forkserver_preload(["torch", "numpy.random", "h5py", "lmdb"])
    name, *methods = sys.argv[1:]
    print(json.dumps({
        f"{name} {method}": attempt(name, **({} if method == "none" else dict(
            num_workers=2 if method == "fork" else 1, multiprocessing_context=method
        )))
        for name in name.split(",") for method in methods
    }))
"""


def run_all(folder, names, *methods):
    return json.loads(python("runner.py", ",".join(names), *methods, cwd=folder).stdout)


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory, start_methods):
    """The folder, and the items before and after. One interpreter runs all, to share its start."""
    folder = tmp_path_factory.mktemp("programs")
    with h5py.File(folder / "x.h5", "w") as file:
        file["x"] = ITEMS
    np.savez(folder / "x.npz", x=ITEMS)
    with zipfile.ZipFile(folder / "x.zip", "w") as file:
        file.writestr("x", bytes(ITEMS))
    with lmdb.open(str(folder / "x.lmdb")) as base, base.begin(write=True) as rows:
        rows.put(b"x", bytes(ITEMS))
    write(folder, {f"p_{name}.py": IMPORTS + text for name, (_, text) in PROGRAMS.items()})
    write(folder, {"runner.py": RUNNER})
    names = [f"p_{name}" for name in PROGRAMS]
    before = run_all(folder, names, PICKLING)
    assert migrate(folder) == []
    return folder, before, run_all(folder, names, "none", *start_methods)


@pytest.mark.parametrize("name", PROGRAMS)
def test_failing_dataset_gives_its_items_after_the_rewrite(name, outcomes):
    folder, before, after = outcomes
    assert PROGRAMS[name][0] in (folder / f"p_{name}.py").read_text()
    assert any(word in before[f"p_{name} {PICKLING}"] for word in ("pickle", "exited", "KeyError"))
    results = [items for key, items in after.items() if key.startswith(f"p_{name} ")]
    assert len(results) > 1 and all(items == ITEMS for items in results), results


@needs_fork
def test_global_file_stops_sharing_its_position(tmp_path):
    (tmp_path / "x.bin").write_bytes(bytes(ITEMS))
    # Each item reads from the start of a file of its own, unless another process has moved on.
    item = "if not SEEN:\n    SEEN.extend(F.read())\nreturn SEEN[i] if SEEN else -1"
    source = IMPORTS + "F, SEEN = None, []\nF = open('x.bin', 'rb')\n" + dataset(item=item)
    write(tmp_path, {"rows.py": source, "runner.py": RUNNER.replace("rows[0]", "pass")})
    assert -1 in run_all(tmp_path, ["rows"], "fork")["rows fork"]
    assert migrate(tmp_path) == []
    assert run_all(tmp_path, ["rows"], "fork") == {"rows fork": ITEMS}


SCRIPT = '''\
"""A script with no guard."""
import argparse
from torch.utils.data import DataLoader

def add_options(to):
    to.add_argument("--first", type=int)

parser = argparse.ArgumentParser()
add_options(parser)
args = parser.parse_args()
with open("runs.txt", "a") as log:
    log.write("""once
""")
TABLE = {}
for n in range(4):
    TABLE[n] = n + args.first

class Rows:
    def __len__(self):
        return 4
    def __getitem__(self, i):
        return TABLE[i]

def report():
    print(items)

loader = DataLoader(Rows(), None, num_workers=1, multiprocessing_context="spawn")
# The work.
items = [item for item in loader]
report()
'''


def test_guard_keeps_the_names_that_workers_and_functions_read(tmp_path):
    write(tmp_path, {"train.py": SCRIPT})
    assert "bootstrapping" in python("train.py", "--first=10", cwd=tmp_path, check=False).stderr
    (tmp_path / "runs.txt").unlink()
    assert migrate(tmp_path) == []
    assert python("train.py", "--first=10", cwd=tmp_path).stdout == f"{ITEMS}\n"
    assert (tmp_path / "runs.txt").read_text() == "once\n"


def test_guard_keeps_the_names_that_another_module_imports(tmp_path):
    source = "import torch\nprint(1)\nSIZE = int('4')\n"
    source += "list(torch.utils.data.DataLoader([], num_workers=2))\n"
    write(tmp_path, {"train.py": source, "other.py": "from train import SIZE"})
    assert migrate(tmp_path) == []
    assert "\nSIZE = int('4')\nif __name__" in (tmp_path / "train.py").read_text()


def test_import_goes_after_what_sets_up_the_other_imports(tmp_path):
    head = "import os\nos.environ['OMP_NUM_THREADS'] = '1'\n" + IMPORTS
    write(tmp_path, {"a.py": head + dataset("self.f = h5py.File(path)") + "import json\n"})
    assert migrate(tmp_path) == []
    assert (tmp_path / "a.py").read_text().startswith(head + "import mpdata\n@mpdata")


def test_file_that_cannot_run_is_checked_but_not_rewritten(tmp_path):
    source = IMPORTS + dataset("self.f = h5py.File(path)", after="x.cuda(async=True)")
    write(tmp_path, {"a.py": source, "b.py": "def f[T = int](x: T) -> T: yield from"})
    left = migrate(tmp_path)
    assert [finding.code for finding in left] == ["MP101", "MP100", "MP100"]
    assert "non_blocking" in left[1].fix and "may be newer than Python" in left[2].message
    assert (tmp_path / "a.py").read_text() == source


@pytest.mark.parametrize(("given", "is_changed"), [("Other()", False), ("build()", True)])
def test_notebook_class_is_changed_only_if_workers_may_get_it(given, is_changed, tmp_path):
    write(tmp_path, {"other.py": "class Other: pass"})
    cells = [IMPORTS + "import torch\nfrom other import Other", dataset()]
    cells.append(f"torch.utils.data.DataLoader({given}, num_workers=2)")
    cells = [nbformat.v4.new_code_cell(cell) for cell in cells]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "a.ipynb")
    assert migrate(tmp_path) == []
    assert ("worker_safe" in (tmp_path / "a.ipynb").read_text()) == is_changed


LOOP = "for row in torch.utils.data.DataLoader(Rows(''), num_workers=2): pass"


@pytest.mark.parametrize(
    "source",
    [
        dataset("self.f = h5py.File(path, 'w')"),
        dataset("self.f = open(path, transform)"),
        dataset("self.f = lmdb.open(path, readonly=True)\nself.rows = self.f.begin()"),
        dataset("self.f = cv2.VideoCapture(path)\nself.f.set(1, 100)"),
        "X = np.random.rand(4)\n" + dataset(item="return X[i]", after=LOOP),
        "LOG = open('log', 'w')\n" + dataset(item="LOG.write('x')", after=LOOP),
        dataset(item="return row", after=LOOP),
        dataset("self.f = [openslide.OpenSlide(p) for p in path]", "return self.f[i].level_count"),
        dataset("self.f = openslide.OpenSlide(fetch(path))", "return self.f.level_count"),
        dataset("self.f = path", "return tile(self.f)", after="Rows(openslide.OpenSlide('a'))"),
        dataset("self.f = open(path)", "return self.f.readline()"),
        dataset("self.f = open(path)", "return next(self.f)"),
        dataset("self.f = cv2.VideoCapture(path)", "return self.f.read()"),
        "F = open('a', 'rb')\n" + dataset(item="return F.read(8)"),
        "import sqlite3\n"
        + dataset("self.c = sqlite3.connect(path).execute('...')", "return self.c.fetchone()"),
        CONFIG.format(ALIAS) + "try:\n    rate = Config().rate\nexcept KeyError:\n    rate = 1\n",
        dataset(
            item="return json.loads(i)", after=f"try:\n    import json\n    {LOOP}\nfinally: 1"
        ),
    ],
)
def test_what_no_small_edit_cures_is_listed_and_untouched(source, tmp_path):
    source = "import cv2, openslide, torch\n" + IMPORTS + source
    write(tmp_path, {"a.py": source})
    assert [finding.severity for finding in migrate(tmp_path)] == ["error"]
    assert (tmp_path / "a.py").read_text() == source


def test_notebook_class_loads_in_a_real_kernel_after_the_rewrite(tmp_path):
    cells = [
        "%env A=1\nfrom torch.utils.data import DataLoader, Dataset",
        "%%time\n" + dataset(item="return i + 10"),
        """
        loader = DataLoader(
            Rows(""), None, sampler=range(4), num_workers=1, multiprocessing_context="spawn"
        )
        try:
            print(list(loader))
        except RuntimeError as error:
            print(error)
        """,
    ]
    path = tmp_path / "a.ipynb"
    cells = [nbformat.v4.new_code_cell(textwrap.dedent(cell)) for cell in cells]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), path)

    def printed():
        done = run_cells(tmp_path, [cell.source for cell in nbformat.read(path, 4).cells])
        return "".join(o.text for o in done[-1].outputs if o.get("name") == "stdout")

    assert "exited unexpectedly" in printed()
    assert migrate(tmp_path) == []
    assert printed() == f"{ITEMS}\n"


def test_a_guard_gets_the_usual_indent_of_its_file(tmp_path):
    source = "def a():\n     pass\ndef b():\n  pass\ndef c():\n  pass\n"
    write(tmp_path, {"a.py": IMPORTS + source + "list(DataLoader([], num_workers=2))\n"})
    migrate(tmp_path)
    assert '"__main__":\n  list(' in (tmp_path / "a.py").read_text()


def migrated(folder, source):
    write(folder, {"a.py": source})
    assert migrate(folder) == []
    return (folder / "a.py").read_text()


@pytest.mark.parametrize(
    "source",
    [
        dataset("self.f = h5py.File(path)") + "Rows('absent')",
        dataset("self.f = gzip.open(path, 'rb')") + "Rows('absent')",
        dataset("self.f = path") + "Rows(gzip.open('absent'))",
        dataset("self.f = path") + "for row in [Rows(gzip.open('absent'))]: pass",
        "def read(path):\n    return gzip.open(path)\n"
        + dataset("self.f = read(path)", after="Rows('absent')"),
        "F = zipfile.ZipFile('absent')\n" + dataset(item="return F.read(i)"),
    ],
)
def test_missing_file_still_fails_at_construction(source, tmp_path):
    repaired = migrated(tmp_path, "import gzip\n" + IMPORTS + source)
    assert "mpdata." in repaired
    with pytest.raises(FileNotFoundError, match="absent"):
        exec(repaired, {"__name__": "repaired"})


def test_every_class_that_keeps_a_handle_from_one_function_is_repaired(tmp_path):
    reader = "import h5py\ndef rows(path):\n    return h5py.File(path)['x']\n"
    holder = "from reader import rows\n" + IMPORTS + dataset("self.x = rows(path)")
    write(tmp_path, {"reader.py": reader, "a.py": holder, "b.py": holder})
    assert migrate(tmp_path) == []
    assert all("@mpdata.worker_safe" in (tmp_path / name).read_text() for name in ("a.py", "b.py"))


TORCH = "from torch.utils.data import "
CALL = "{}(range(4), num_workers=2, collate_fn=lambda rows: rows)\n"


@pytest.mark.parametrize(
    ("old", "called", "new", "new_called"),
    [
        (TORCH + "DataLoader  # Note.", "DataLoader", "from mpdata import DataLoader  # Note.", ""),
        (TORCH + "DataLoader as L", "L", "from mpdata import DataLoader as L", ""),
        (
            TORCH + "Dataset, DataLoader",
            "DataLoader",
            TORCH + "Dataset\nfrom mpdata import DataLoader",
            "",
        ),
        (
            TORCH + "(\n    DataLoader,\n    Dataset,\n)",
            "x: DataLoader = DataLoader",
            TORCH + "(\n    Dataset,\n)\nfrom mpdata import DataLoader",
            "",
        ),
        (
            "import torch",
            "torch.utils.data.DataLoader",
            "import torch\nimport mpdata",
            "mpdata.DataLoader",
        ),
        (
            TORCH + "DataLoader\nisinstance(1, DataLoader)",
            "DataLoader",
            TORCH + "DataLoader\nimport mpdata\nisinstance(1, DataLoader)",
            "mpdata.DataLoader",
        ),
    ],
)
def test_local_callback_is_repaired_by_the_loader(old, called, new, new_called, tmp_path):
    expected = f"{new}\n{CALL.format(new_called or called)}"
    assert migrated(tmp_path, f"{old}\n{CALL.format(called)}") == expected


def test_another_librarys_loader_is_not_replaced_or_offered_the_import(tmp_path):
    write(tmp_path, {"a.py": "from paddle.io import DataLoader\n" + CALL.format("DataLoader")})
    assert [finding.fix for finding in migrate(tmp_path)] == ["Move it to the top of a module."]


WORK = "list(DataLoader([], num_workers=2))\n"
GUARD = 'if __name__ == "__main__":\n'


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (
            f"step(1)\ndef f(): pass\n{WORK}import json\nclass A: pass\nf()\n",
            f"def f(): pass\nimport json\nclass A: pass\n{GUARD}    step(1)\n    {WORK}    f()\n",
        ),
        (
            f"step(1)\n# Training\n\n# For the log\nimport json\n{WORK}",
            f"\n# For the log\nimport json\n{GUARD}    step(1)\n    # Training\n    {WORK}",
        ),
        (
            f"step(1)\nclass A:\n    @no_grad()\n    def f(self): pass\n{WORK}",
            f"class A:\n    @no_grad()\n    def f(self): pass\n{GUARD}    step(1)\n    {WORK}",
        ),
        (f"{WORK}{GUARD}    step(2)\n", f"{GUARD}    {WORK}    step(2)\n"),
        # The rest need their order: a name is defined again, or a step may prepare a file.
        (
            f"def f(): 1\nf()\ndef f(): 2\n{WORK}",
            f"def f(): 1\n{GUARD}    f()\ndef f(): 2\n{GUARD}    {WORK}",
        ),
        (
            f"fetch()\nclass A: rows = load()\n{WORK}",
            f"{GUARD}    fetch()\nclass A: rows = load()\n{GUARD}    {WORK}",
        ),
        (
            f"os.chdir('a')\nimport local\n{WORK}",
            f"{GUARD}    os.chdir('a')\nimport local\n{GUARD}    {WORK}",
        ),
    ],
)
def test_script_gets_one_guard_unless_its_order_matters(old, new, tmp_path):
    head = TORCH + "DataLoader\n"
    assert migrated(tmp_path, head + old) == head + new


def test_no_guard_lets_each_worker_start_an_experiment(tmp_path):
    script = "import wandb\nrun = wandb.init()\n" + dataset(item="return run.config.scale") + WORK
    write(tmp_path, {"a.py": IMPORTS + script})
    assert [finding.code for finding in migrate(tmp_path)] == ["MP107"]
    assert (tmp_path / "a.py").read_text(encoding="utf-8") == IMPORTS + script
