"""An error needs proof, and a fault is found by whichever route the source shows it."""

import sys

import pytest

from mpdata.migrate.analysis import flow
from mpdata.migrate.run import check_paths
from tests.migrate.checking import IMPORTS, dataset, found_and_marked, write


def main(*lines):
    return "if __name__ == '__main__':\n" + "".join(f"    {line}\n" for line in lines)


def load(data, workers=2, more=""):
    return main(f"list(DataLoader({data}, num_workers={workers}{more}))")


def stream(body, mark="", name="Rows", base="IterableDataset"):
    return (
        f"class {name}({base}):\n    def __init__(self, rows=()):\n        self.rows = rows\n"
        f"    def __iter__(self):{mark}\n        {body}\n"
    )


def files(**sources):
    return {name.replace("__", "/") + ".py": IMPORTS + text for name, text in sources.items()}


SPLIT = stream("yield torch.utils.data.get_worker_info().id", name="Split", base="")
WHOLE = stream("yield from range(9)", name="Whole", base="")
KEEPS = dataset("self.f = path")
PASSES = "class Step:\n    def __init__(self, f):\n        self.f = f\n"
MOVES = """
class Move:
    def __init__(self, to):
        self.to = to
    def __call__(self, x):
        return x.to(self.to){}
"""
ZEROS = "def zeros(device={}):\n    return torch.zeros(1, device=device){}\n"
TABLE = """
class Table:
    def row(self, i):
        if self.pid != os.getpid():
            self.f, self.pid = open("a"), os.getpid(){}
        self.f.seek(i)
    def close(self):
        self.f = None
"""
CACHED = "@functools.lru_cache(8)\ndef archive():\n    return zipfile.ZipFile('a'){}\n"
CONFIG = "from yacs.config import CfgNode\n_C = CfgNode()\ncfg = _C\nSIZE = 1\n"
READS = "import config\nfrom config import cfg\n" + dataset(item="return cfg.A.B * config.SIZE")
JOBS = "jobs = {}\ncount = 0 if jobs <= 1 else jobs\nlist(DataLoader([], num_workers=count))"


def reopened(middle, mark=""):
    """A dataset that opens a file in one arm of an ``if``, and then keeps the variable."""
    return dataset(f"x = None\nif path:\n    x = open(path){mark}\n{middle}\nself.x = x")


def configured(change, config=""):
    head = "import config\nfrom config import *\nfrom rows import Rows\n"
    train = head + main(change, "list(DataLoader(Rows(''), num_workers=2))")
    return files(config=CONFIG + config, rows=READS, train=train)


CASES = {
    # Streams
    "held_object_splits": SPLIT + stream("yield from self.rows") + load("Rows(Split())"),
    "new_object_splits": SPLIT + stream("return map(abs, Split())") + load("Rows()"),
    "held_object_repeats": WHOLE
    + stream("yield from self.rows", "  # MP109")
    + load("Rows(Whole())"),
    "unknown_argument": stream("yield from self.rows", "  # MP109??"),
    "library_stream": "import datasets\n"
    + stream("yield from datasets.load_dataset('a')", "  # MP109??")
    + load("Rows()"),
    "lines_of_a_file": stream("yield from open('a')", "  # MP109") + load("Rows()"),
    "step_of_a_pipeline": stream("yield 1", "  # MP109??") + load("pipeline(Rows())"),
    "endless_draws": stream("while True: yield random.choice(self.rows)") + load("Rows([1])"),
    # Devices
    "device_of_a_tensor": dataset(item="_, device = i.dtype, i.device\nreturn i.to(device)"),
    "device_left_out": ZEROS.format(None, "")
    + dataset(item="return zeros()", after="zeros('cuda')"),
    "device_by_default": ZEROS.format("'cuda'", "  # MP110") + dataset(item="return zeros()"),
    "device_overridden": ZEROS.format("'cuda'", "") + dataset(item="return zeros('cpu')"),
    "another_instance_on_gpu": MOVES.format("")
    + dataset("self.f = Move('cpu')", "return self.f(i)", after="Move('cuda')"),
    "own_instance_on_gpu": MOVES.format("  # MP110")
    + dataset("self.f = Move('cuda')", "return self.f(i)", after="Move('cpu')"),
    "gpu_if_there_is_one": dataset(
        item="return i.to('cuda' if torch.cuda.is_available() else 'cpu')  # MP110"
    ),
    "gpu_by_choice": dataset(item="return i.to('cuda' if self.fast else 'cpu')  # MP110??"),
    "gpu_in_optional_helper": dataset(
        item="return self.move(i) if self.fast else i",
        more="def move(self, x):\n    return x.cuda()  # MP110??",
    ),
    "gpu_without_workers": dataset(item="return i.cuda()  # MP110??", after=load("Rows(1)", 0)),
    "gpu_in_spawned_workers": dataset(
        item="return i.cuda()", after=load("Rows(1)", more=", multiprocessing_context='spawn'")
    ),
    # What never meets a worker
    "container_of_datasets": dataset("self.f = lambda: 1  # MP104??", head="class DatasetList:"),
    "dataset_by_its_name": dataset("self.f = lambda: 1  # MP104", head="class DatasetFromList:"),
    "container_that_is_loaded": dataset(
        "self.f = lambda: 1  # MP104", head="class DatasetList:", after=load("DatasetList(1)")
    ),
    "constants_choose_no_workers": JOBS.format(1),
    "constants_choose_workers": JOBS.format(2) + "  # MP107",
    "setting_chooses_workers": JOBS.format("1\njobs += os.cpu_count()") + "  # MP107",
    "handle_without_workers": dataset("self.f = open(path)  # MP101??", after=load("Rows(1)", 0)),
    "lambda_for_another_loader": KEEPS + load("Rows(abs)") + load("Rows(lambda: 1)", 0),
    "lambda_in_a_script_without_workers": files(
        rows=KEEPS,
        demo="from rows import Rows\n" + load("Rows(lambda: 1).shuffle()", 0)[:-1] + "  # MP104??",
    ),
    "lambda_of_another_instance": PASSES + dataset("self.f = Step(abs)", after="Step(lambda: 1)"),
    "lambda_of_a_sibling": PASSES
    + "class A(Step, Dataset):\n    def __init__(self):\n        super().__init__(abs)\n"
    + "class B(Step):\n    def __init__(self):\n        super().__init__(lambda: 1)\n",
    "lambda_of_another_call": "def same(x):\n    return x\n"
    + dataset("self.f = same(abs)", after="same(lambda: 1)"),
    "lambda_under_another_key": KEEPS + "Rows(**{'path': 1, 'transform': lambda: 1})",
    "options_that_may_hold_workers": "def f(**more):\n"
    "    DataLoader([], collate_fn=lambda rows: rows, **more)  # MP104??",
    "part_that_pickle_never_sees": "class Map:\n    def __init__(self):\n"
    "        self.f = h5py.File('a')\n"
    + dataset("self.part = Map()", more="def __getstate__(self):\n    return {}"),
    "dot_dict_that_no_dataset_holds": "class Config(dict):\n"
    "    __getattr__ = dict.__getitem__  # MP106??\n" + load("[1]"),
    "loader_of_another_script": files(
        loop="def train(rows):\n    for row in rows: pass\n",
        a="from loop import train\ntrain(DataLoader([]))",
        b="from loop import train\ntrain(DataLoader([], num_workers=2))  # MP107",
    ),
    "helper_of_another_caller": files(
        rows="def listed(rows):\n    return list(rows)\n"
        "def train():\n    listed(DataLoader([], num_workers=2))\n",
        data="from rows import listed\nlisted([1])",
    ),
    "script_that_leaves_workers_at_zero": files(
        loop="def train(n=0):\n    list(DataLoader([], num_workers=n))\n",
        a="from loop import train\ntrain()",
        b="from loop import train\ntrain(2)  # MP107",
    ),
    "dataset_made_in_a_worker": KEEPS + stream("yield Rows(n for n in [1])", "  # MP109", "S"),
    "name_that_only_has_the_word": "class MathDatasetTeacher:\n    def __init__(self):\n"
    "        self.lock = threading.Lock()\nclass Default(MathDatasetTeacher): pass",
    "reader_that_no_loader_gets": dataset(
        "self.f = h5py.File(path)  # MP101??",
        head="class Reader:",
        more="def __len__(self):\n    return 1",
        after=load("[1]"),
    ),
    "generator_that_a_hook_reseeds": dataset(
        "self.rng = random.Random()",
        "return self.rng.random()",
        after="def reseed(rows):\n    rows.rng.seed()\n"
        "def start(n):\n    reseed(torch.utils.data.get_worker_info().dataset)",
    ),
    "stand_in_for_a_missing_library": "class Missing:\n    def __init__(self):\n"
    "        self.error = ImportError()\n    def __getattr__(self, name):\n"
    "        raise self.error\n" + dataset("self.library = Missing()"),
    "writer_that_a_method_starts": "class Writer:\n    def __init__(self):\n"
    "        self.lock = threading.Lock()  # MP112??\n"
    + dataset(more="def record(self):\n    self.writer = Writer()"),
    "made_beside_a_loader_without_workers": dataset("self.lock = threading.Lock()  # MP112??")
    + "def make():\n    return Rows(1)\n"
    + load("registry()", 0),
    "opener_that_is_overridden": dataset(
        head="class Base:", more="def load(self):\n    self.f = open('a')"
    )
    + "class Mine(Base, Dataset):\n    def load(self): pass\n"
    + load("Mine(1)"),
    "generator_of_a_stream": stream("while True: yield self.rng.random()").replace(
        "self.rows = rows", "self.rng = random.Random(0)  # MP108??"
    ),
    "indented_cell": {"a.ipynb": '{"cells": [{"cell_type": "code", "source": " a = 1\\n b = 2"}]}'},
    "newer_syntax": {"a.py": "def f[T](x: T): pass" + "  # MP100?" * (sys.version_info < (3, 12))},
    # Tests
    "fixture_for_a_librarys_loader": files(
        rows=KEEPS + "def batches(rows, n):\n    return DataLoader(rows, num_workers=n)",
        test_a="import rows\ndef test_a(): rows.batches(rows.Rows(lambda: 1), n=0)  # num_workers",
    ),
    "lambda_from_a_test": files(
        rows=KEEPS, test_a="import rows\ndef test_a(): rows.Rows(lambda: 1)"
    ),
    "fixture": files(tests__stubs=dataset("self.f = open(path)") + stream("yield 1", name="S")),
    "test_with_workers": files(
        test_a=dataset("self.f = open(path)  # MP101")
        + "def test_a():\n    list(DataLoader(Rows(1), num_workers=2))"
    ),
    "test_without_workers_hides_nothing": files(
        rows=dataset("self.f = open(path)  # MP101"),
        test_a="import rows\ndef test_a(): DataLoader(rows.Rows(1))",
    ),
    "evaluation_script": files(
        test_net=dataset("self.f = open(path)  # MP101") + "def test_epoch(): 1\n" + main("1")
    ),
    # Globals
    "config_attribute": configured("cfg.A.B = 2  # MP113"),
    "config_item": configured("cfg['A']['B'] = 2  # MP113"),
    "config_merged": configured("cfg.merge_from_file('a')  # MP113"),
    "module_attribute": configured("config.SIZE = 2  # MP113"),
    "config_set_by_a_function": configured("set_b()", "def set_b():\n    _C.A.B = 2  # MP113?\n"),
    "config_passed_on": configured("fill(cfg)  # MP113", "def fill(to):\n    to.A = 2\n"),
    "other_setting": configured("cfg.A.C = 2"),
    "config_only_read": configured("cfg.freeze(); print(cfg.A.B)"),
    "imported_name_set": configured("SIZE = 2"),
    "config_set_on_import_too": configured("set_b()", "def set_b():\n    _C.A.B = 2\nset_b()\n"),
    "setter_that_nothing_calls": configured("pass", "def set_b():\n    _C.A.B = 2\n"),
    # Handles
    "replaced_in_its_branch": reopened("    x = list(x)"),
    "replaced_in_another_branch": reopened("else:\n    x = []", "  # MP101"),
    "replaced_only_sometimes": reopened("    if transform:\n        x = list(x)", "  # MP101"),
    "passed_on_in_its_branch": reopened("    x = [x]", "  # MP101"),
    "pid_check_and_a_read": TABLE.format("  # MP101") + dataset("self.t = Table()\nself.t.row(0)"),
    "pid_check_and_no_read": TABLE.format("") + dataset("self.t = Table()", "self.t.row(i)"),
    "pid_check_read_and_closed": TABLE.format("")
    + dataset("self.t = Table()\nself.t.row(0)\nself.t.close()"),
    "pid_check_in_len": dataset(
        more="def __len__(self):\n    if self.pid != os.getpid():\n"
        "        self.f = h5py.File('a')  # MP103"
    ),
    "given_in_a_with": KEEPS + "with h5py.File('a') as f:  # MP101\n    Rows(f['x'])",
    "given_in_options": KEEPS + "more = dict(path=open('a'))  # MP101\nRows(**more)",
    "given_through_kwargs": KEEPS
    + "def make(*args, **more):\n    return Rows(*args, **more)\n"
    + "make(path=open('a'))  # MP101\nmake(open('b'))  # MP101\nmake(1, open('c'))",
    "given_by_a_classmethod": dataset(
        "self.f = path", more="@classmethod\ndef at(cls):\n    return cls(open('a'))  # MP101"
    ),
    "annotated": KEEPS.replace("path, transform=None):", "path: h5py.Group | None):  # MP101?"),
    "annotated_as_a_choice": KEEPS.replace("path, transform=None", "path: h5py.File | str"),
    "annotated_as_an_array": KEEPS.replace("path, transform=None", "path: np.ndarray"),
    "from_a_property": dataset(
        "self.x = self.f['x']", more="@property\ndef f(self):\n    return h5py.File('a')  # MP101"
    ),
    "copied_from_a_property": dataset(
        "self.x = self.f['x'][:]", more="@property\ndef f(self):\n    return h5py.File('a')"
    ),
    "opener_in_a_variable": "from gzip import open as unzip\n"
    + dataset("opener = unzip if transform else print\nself.f = opener(path)  # MP101"),
    "cache_that_init_fills": CACHED.format("  # MP102") + dataset("archive()", "archive().read(i)"),
    "cache_that_workers_fill": CACHED.format("") + dataset(item="archive().read(i)"),
    # Local functions
    "star_arguments": KEEPS + "def join(*steps):\n    return [abs, *steps]\n"
    "Rows(join(lambda: 1))  # MP104",
    "joined_lists": KEEPS + "Rows([abs] + [lambda: 1])  # MP104",
    "list_filled_in_place": KEEPS + "def add(to):\n    to.append(lambda: 1)  # MP104\n"
    "steps = []\nadd(steps)\nRows(steps)",
    "method_of_an_object": KEEPS + "class Maker:\n    def step(self):\n"
    "        return lambda: 1  # MP104\nmaker = Maker()\nRows(maker.step())",
}


@pytest.mark.parametrize("name", CASES)
def test_findings_are_those_that_are_marked(name, tmp_path):
    found, marked = found_and_marked(tmp_path, CASES[name])
    assert found == marked


def test_work_grows_in_proportion_to_the_source(tmp_path, monkeypatch):
    """Every script passes a value to one base class, which is what made the search quadratic."""
    steps, trace = [], flow._earlier

    def counting(origin):
        for earlier in trace(origin):
            steps.append(1)
            yield earlier

    def work(count):
        script = "from rows import Rows\nclass Mine(Rows): pass\n" + load("Mine([abs])")
        write(tmp_path / str(count), files(rows=KEEPS, **{f"s{n}": script for n in range(count)}))
        steps.clear()
        done = []
        check_paths([str(tmp_path / str(count))], lambda *state: done.append(state))
        assert done[-1] == (count + 1, count + 1)
        return len(steps)

    monkeypatch.setattr(flow, "_earlier", counting)
    assert work(120) < 4.5 * work(30)
