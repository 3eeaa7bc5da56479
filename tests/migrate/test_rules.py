"""For each rule, code that it leaves alone and code that it names, at the marked line."""

import re

import pytest

from tests.helpers import ROOT
from tests.migrate.checking import IMPORTS, dataset, found_and_marked

H5 = "self.f = h5py.File(path)"
ON_FIRST_USE = "if self.f is None:\n    self.f = h5py.File(self.path){}\nreturn self.f['x'][i]"
STREAM = "class Rows(IterableDataset):\n    def __iter__(self):{}\n        {}\n"
DEFAULT = """
class Rows(Dataset):
    def __init__(self, change=lambda x: x):{}
        self.change = change
"""
CODEC = """
class Codec(torch.nn.Module):
    def encode(self, x): return 2 * x
    def decode(self, x): return x.cuda(){}
    def forward(self, x): return self.decode(x)
"""
LIGHTNING = """
class Model(lightning.LightningModule):
    def train_dataloader(self):
        return DataLoader([], num_workers=2)
lightning.Trainer().{}
"""
REID = """
from torchreid.data import ImageDataset
class People(ImageDataset):
    def __init__(self, root):
        super().__init__(self.rows(root), [], [])
    def rows(self, root):
        rows = []
        for name in os.listdir(root):
            pid = name.split("_")[0]
            {}
        return rows
"""


def main(*lines):
    return "if __name__ == '__main__':\n" + "".join(f"    {line}\n" for line in lines)


NEAR_MISSES = {
    "MP101": [
        dataset(item="return h5py.File(self.path)['x'][i]"),
        dataset(item="self.f = open(self.path)\nreturn self.f.read()"),
        dataset("with h5py.File(path) as f:\n    self.n = len(f['x'])"),
        dataset("f = h5py.File(path)\nself.n = f['x'].shape[0]\nf.close()"),
        dataset(H5 + "\nself.n = len(self.f)\nself.f.close()"),
        dataset(H5 + "\nself.n = len(self.f)\ndel self.f"),
        dataset(H5 + "\nself.n = len(self.f)\nself.f = None"),
        dataset("self.open()\nself.f = None", more="def open(self):\n    self.f = h5py.File('a')"),
        dataset("self.x = h5py.File(path)['x'][:]\nself.y = h5py.File(path)['y'][()]"),
        dataset("self.x = np.array(h5py.File(path)['x'])"),
        dataset("f = h5py.File(path)\nself.keys = list(f.keys())\nself.n = f.attrs['n']"),
        dataset("x = h5py.File(path)['x']\nx = x[...]\nself.x = x"),
        dataset("self.x = np.load('a.npz')['x']\nself.y = dict(np.load('a.npz'))"),
        dataset("self.x = np.load(path)", "return self.x[i]"),
        dataset("self.x = np.load(path, allow_pickle=True).item()", "return self.x['a']"),
        dataset("self.rows = open(path).readlines()\nself.more = [r for r in open(path)]"),
        dataset("self.rows = []\nfor row in open(path):\n    self.rows.append(row)"),
        dataset("self.f = mpdata.lazy(h5py.File, path)\nself.n = len(self.f['x'])"),
        dataset(H5, head="@mpdata.worker_safe\nclass Rows(Dataset):"),
        dataset(H5, head="class Rows(mpdata.LazyFileDataset):"),
        dataset(H5, after="rows = mpdata.worker_safe(Rows('a'))"),
        dataset(H5, after="rows = Rows('a')\nlist(mpdata.DataLoader(rows, num_workers=2))"),
        dataset(H5, more="def __getstate__(self):\n    return {}"),
        dataset(H5 + "  # mpdata: ignore[MP102, MP101]"),
        dataset("self.f = h5py.File(\n    path\n)  # mpdata: ignore[MP101]"),
        dataset("self.f = open(path)", head="from mine import open\nclass Rows(Dataset):"),
        "class Log:\n    def __init__(self):\n        self.f = open('log')\n",
    ],
    "MP102": [
        "F = open('a')\n" + dataset(),
        "F = open('a')\n" + dataset(item="F = [1]\nreturn F[i]"),
        "F = mpdata.lazy(open, 'a')\n" + dataset(item="return F.read()"),
        "ROWS = open('a').readlines()\n" + dataset(item="return ROWS[i]"),
    ],
    "MP103": [
        dataset("self.f = None", "if self.pid != os.getpid():\n    self.f = h5py.File('a')"),
        dataset(item=ON_FIRST_USE.format(""), head="class Rows(mpdata.LazyFileDataset):"),
    ],
    "MP104": [
        dataset("self.rows = sorted(path, key=lambda row: row[0])"),
        dataset(item="return (lambda x: x)(i)"),
        dataset("self.f = lambda x: x", head="class Rows(mpdata.LazyFileDataset):"),
        "DataLoader([], collate_fn=lambda rows: rows)",
        DEFAULT.format("") + "Rows(abs)",
        "more = dict(num_workers=0)\nDataLoader([], collate_fn=lambda rows: rows, **more)",
        "mpdata.DataLoader([], num_workers=2, collate_fn=lambda rows: rows)",
        "DataLoader([], num_workers=2, collate_fn=lambda r: r, multiprocessing_context='fork')",
        "def join(rows): pass\nDataLoader([], num_workers=2, collate_fn=join)",
    ],
    "MP105": [
        main("class Rows(Dataset): pass", "DataLoader(Rows())"),
        main("class Rows(mpdata.LazyFileDataset): pass", "DataLoader(Rows(), num_workers=2)"),
    ],
    "MP106": [
        """
        class Config(dict):
            def __getattr__(self, name):
                if name in self:
                    return self[name]
                raise AttributeError(name)
        """,
        "class Config(dict):\n    def __init__(self):\n        self.__dict__ = self",
        "class Registry:\n    def __getattr__(self, name):\n        return self.table[name]",
    ],
    "MP107": [
        main("for batch in DataLoader([], num_workers=2): pass"),
        "for batch in DataLoader([]): pass",
        LIGHTNING.format("test(Model())"),
        "more = {'batch_size': 2}\nfor batch in DataLoader([], **more): pass",
        "N = 0\nfor batch in DataLoader([], num_workers=N): pass",
        "loader = DataLoader([], num_workers=2)\nprint(len(loader))",
        "for batch in mpdata.DataLoader([], num_workers=2): pass",
        "def train():\n    list(DataLoader([], num_workers=2))\n" + main("train()"),
    ],
    "MP108": [
        dataset("self.rng = np.random.default_rng(0)\nself.order = self.rng.permutation(9)"),
        dataset(item="self.rng = random.Random(i)\nreturn self.rng.random()"),
        dataset("self.rng = random.Random()", "self.rng.seed(i)\nreturn self.rng.random()"),
        dataset(
            "self.rng = random.Random()",
            "return self.rng.random()",
            after="def start(n):\n    torch.utils.data.get_worker_info().dataset.rng.seed(n)",
        ),
    ],
    "MP109": [
        STREAM.format("", "yield torch.utils.data.get_worker_info().id"),
        STREAM.format("", "while True: yield random.random()"),
        STREAM.format("", "raise NotImplementedError"),
        STREAM.format("", "yield 1") + "DataLoader(Rows(), num_workers=1)",
    ],
    "MP110": [
        dataset(item="return torch.ones(1).to(torch.float32).to('cpu')"),
        dataset(item="return torch.ones(1, device=self.x.device)"),
        dataset(item="return paddle.to_tensor(i, place=paddle.CPUPlace())"),
        CODEC.format("") + dataset("self.codec = Codec()", "return self.codec.encode(i)"),
        dataset(after="def step(batch):\n    return batch.cuda()"),
    ],
    "MP111": [
        REID.format("rows.append((name, int(pid), 0))"),
        REID.format("pid = int(pid)\n            rows.append((name, pid, 0))"),
        "mpdata.ImageListDataset([('a.jpg', '0', '0')], coerce=True)",
    ],
    "MP112": [
        dataset("self.rows = list(row for row in path)"),
        dataset("self.rows = list(path.itertuples(name=None))"),
        dataset("self.rows = [row.name for row in path.itertuples()]"),
        dataset("self.lock = mpdata.lazy(threading.Lock)"),
        dataset("self.lock = threading.Lock()", more="def __getstate__(self):\n    return {}"),
    ],
    "MP113": [
        "SCALE = 2\n" + dataset(item="return SCALE"),
        "CACHE = {}\n" + dataset(item="CACHE[i] = 1\nreturn CACHE[i]"),
        dataset("self.scale = SCALE", "return self.scale", after=main("SCALE = 2")),
    ],
}

OPENERS = [
    "h5py.File(path, 'r')",
    "h5py.File(path)['x']",
    "h5py.File(path)[path][f'{path}_x']",
    "h5py.File(path).get('x')",
    "np.load(path + '.npz')",
    "zipfile.ZipFile(path)",
    "tarfile.open(path)",
    "open(path, 'rb')",
    "sf.SoundFile(path)",
    "lmdb.open(path, readonly=True)",
    "lmdb.open(path).begin()",
    "sqlite3.connect(path).cursor()",
    "cv2.VideoCapture(path)",
    "torch.video.VideoReader(path)",
    "(path / 'rows.txt').open()",
    "[h5py.File(p) for p in path]",
    "{p: h5py.File(p)['x'] for p in path}",
    "mpdata.lazy(h5py.File, path)['x']",
]
HITS = [
    *(dataset(f"self.f = {opener}  # MP101") for opener in OPENERS),
    "from h5py import File as F\n" + dataset("self.f = F(path)  # MP101"),
    dataset("f = h5py.File(path)  # MP101\ngroup = f['a']\nself.x, self.n = group['x'], 1"),
    dataset("self.all = []\nf = open(path)  # MP101\nself.all.append(f)"),
    dataset("self.f = np.load(path)  # MP101", "return self.f['x'][i]"),
    dataset("self.f = np.load(path, mmap_mode='r')  # MP101?", "return self.f[i]"),
    dataset("self.x = path", after="f = h5py.File('a')  # MP101\nRows(path=f['x'])"),
    dataset("self.f = load(path)", after="def load(p):\n    return h5py.File(p)  # MP101"),
    dataset(H5 + "  # MP101", more="def __del__(self):\n    self.f.close()"),
    dataset(H5 + "  # MP101 # mpdata: ignore[MP102]"),
    dataset(H5 + "  # MP101", head="class Rows:", more="def __len__(self):\n    return 1"),
    dataset(H5 + "  # MP101??", head="class Table:"),
    dataset("self.f = cv2.VideoCapture(path)  # MP101", head="class R(mpdata.LazyFileDataset):"),
    "class Reader:\n    def __init__(self):\n        self.f = open('a')  # MP101\n"
    + dataset("self.reader = Reader()"),
    {
        "pack/__init__.py": "from .base import Base",
        "pack/base.py": "from torch.utils import data\nclass Base(data.Dataset): pass",
        "pack/rows.py": "import pack, h5py\nclass Rows(pack.Base):\n    def __init__(self):\n"
        "        self.f = h5py.File('a')  # MP101",
    },
    {
        "rows.py": IMPORTS + dataset("self.x = path"),
        "train.py": "import h5py, rows\nrows.Rows(h5py.File('a')['x'])  # MP101",
    },
    {
        "rows.py": IMPORTS + dataset("self.x = path"),
        "train.py": "import h5py\nfrom rows import Rows as R\nR(h5py.File('a')['x'])  # MP101",
    },
    """
    class Store:
        def __init__(self):
            self.db = sqlite3.connect("a")  # MP101
    class Rows(Dataset):
        def __init__(self, store: Store):
            self.store = store
    """,
    """
    class Archives:
        opened = {}
        @staticmethod
        def get(path):
            table = Archives.opened
            if path not in table:
                table[path] = zipfile.ZipFile(path)  # MP102?
            return table[path]
    def fetch(name):
        return Archives.get("a.zip").read(name)
    class Rows(Dataset):
        def __init__(self, read=fetch):
            self.read = read
        def __getitem__(self, i):
            return self.read(i)
    """,
    dataset(
        item="return self.f['x'][i]",
        more="@cached_property\ndef f(self):\n    return h5py.File('a')  # MP103?",
    ),
    DEFAULT.format("  # MP104") + "Rows(abs), Rows()",
    {"ROWS.PY": IMPORTS + dataset(H5 + "  # MP101")},
    "more = {'num_workers': 2}\nlist(DataLoader([], **more))  # MP107",
    "more = {}\nmore['num_workers'] = 2\nlist(DataLoader([], **more))  # MP107",
    "more = {}\nmore.update(num_workers=2)\nlist(DataLoader([], **more))  # MP107",
    STREAM.format("  # MP109??", "yield from range(9)") + "DataLoader(Rows())",
    dataset("self.rows = [row for row in path.itertuples()]  # MP112"),
    {"a.py": "# coding: future_fstrings\n" + IMPORTS + dataset(H5 + "  # MP101")},
    dataset(H5 + "  # MP101", after="x.cuda(async=True)  # MP100"),
    "F = zipfile.ZipFile('a')  # MP102\n" + dataset(item="return F.read(i)"),
    "F = h5py.File('a')  # MP102?\n" + dataset(item="return F['x'][i]"),
    dataset(item="return self.f.read()", more="f = open('a')  # MP102"),
    dataset("Rows.f = open(path)  # MP102", "return Rows.f.read()"),
    dataset("self.f = None", ON_FIRST_USE.format("  # MP103?")),
    dataset(more="def __len__(self):\n    if not self.f:\n        self.f = open('a')  # MP103"),
    dataset("self.f = lambda x: x  # MP104"),
    dataset("def f(x): pass  # MP104\nself.f = f"),
    dataset("self.f = transform", after="Rows('a', Compose([Lambda(lambda x: x)]))  # MP104"),
    "DataLoader([], num_workers=2, collate_fn=lambda rows: rows)  # MP104",
    "def f(n):\n    def g(i): pass  # MP104\n    DataLoader([], num_workers=n, worker_init_fn=g)",
    "def f():\n    class Rows(Dataset): pass  # MP104\n    DataLoader(Rows(), num_workers=2)",
    """
    from torchvision import datasets
    rows = datasets.MNIST(".", transform=lambda x: x)  # MP104
    DataLoader(rows, num_workers=2)
    """,
    main("class Rows(Dataset): pass  # MP105", "DataLoader(Rows(), num_workers=2)"),
    main("def join(rows): pass  # MP105", "DataLoader([], num_workers=2, collate_fn=join)"),
    "class Config(dict):\n    __getattr__ = dict.__getitem__  # MP106",
    "class Config(dict):\n    __getattr__ = dict.get  # MP106?",
    "class Config(dict):\n    def __getattr__(self, key):  # MP106\n        return self[key]",
    "class Config(dict):\n    def __getattr__(self, key):  # MP106\n        raise KeyError(key)",
    dataset(
        "self.inner = path", more="def __getattr__(self, n):  # MP106\n    return self.inner.n"
    ),
    "loader = DataLoader([], num_workers=2)\nfor i, batch in enumerate(loader): pass  # MP107",
    "next(iter(DataLoader([], num_workers=2)))  # MP107",
    "def train(rows):\n    for row in rows: pass\ntrain(DataLoader([], num_workers=2))  # MP107",
    LIGHTNING.format("fit(Model())  # MP107"),
    "trainer.fit(model, DataLoader([], num_workers=2))  # MP107",
    dataset("self.rng = np.random.RandomState(0)  # MP108", "return self.rng.rand()"),
    """
    class Noise:
        def __init__(self):
            self.rng = np.random.default_rng()  # MP108
        def __call__(self, x):
            return x + self.rng.random()
    """.replace("\n    ", "\n")
    + dataset("self.f = transform", after="Rows('a', transform=Noise())"),
    STREAM.format("  # MP109", "yield from range(9)"),
    dataset(item="return torch.ones(1).cuda()  # MP110"),
    dataset(item="return torch.ones(1, device='cuda:0')  # MP110"),
    dataset(item="return paddle.to_tensor(i)  # MP110", head="class Rows(paddle.io.Dataset):"),
    dataset("self.at = torch.device('cuda')", "return torch.ones(1).to(self.at)  # MP110"),
    dataset("self.device = path", "return torch.ones(1).to(self.device)  # MP110??"),
    dataset(item="return self.move(i)", more="def move(self, x):\n    return x.cuda()  # MP110"),
    CODEC.format("  # MP110") + dataset("self.codec = Codec()", "return self.codec(i)"),
    REID.format("rows.append((name, pid, 0))  # MP111"),
    REID.format("rows += [(name, 0, '0')]  # MP111"),
    "mpdata.ImageListDataset([('a.jpg', '0', '0')])  # MP111",
    dataset("self.lock = threading.Lock()  # MP112"),
    dataset("self.rows = (row for row in path)  # MP112"),
    dataset("table = {}\nself.keys = table.keys()  # MP112"),
    dataset(item="return SCALE", after=main("SCALE = 2  # MP113")),
    "SCALE = 1\n"
    + dataset(
        item="return SCALE",
        after="def main():\n    global SCALE\n    SCALE = 2  # MP113\n"
        "    DataLoader(Rows('a'), num_workers=2)",
    ),
]


@pytest.mark.parametrize(
    "source", [pytest.param(s, id=code) for code, table in NEAR_MISSES.items() for s in table]
)
def test_near_miss_is_left_alone(source, tmp_path):
    assert found_and_marked(tmp_path, source)[0] == []


@pytest.mark.parametrize("source", HITS, ids=range(len(HITS)))
def test_fault_is_named_at_its_line(source, tmp_path):
    found, marked = found_and_marked(tmp_path, source)
    assert found == marked != []


RULES = "".join(path.read_text("utf-8") for path in ROOT.glob("mpdata/migrate/rules/*.py"))


@pytest.mark.parametrize("code", sorted({*re.findall(r"MP1\d\d", RULES), *NEAR_MISSES}))
def test_rule_has_both_tables_and_a_section_in_the_docs(code):
    assert code in NEAR_MISSES and f"# {code}" in str(HITS)
    assert f"\n## {code}" in (ROOT / "docs" / "rules.md").read_text(encoding="utf-8")
