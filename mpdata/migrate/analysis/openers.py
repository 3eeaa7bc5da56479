"""The calls that open a handle, and what is known of each kind."""

import ast
from typing import Any, NamedTuple

from mpdata.migrate.analysis import flow, names
from mpdata.migrate.analysis.names import Step


class Kind(NamedTuple):
    label: str
    reopens: bool = False  # worker_safe knows how
    seeks: bool = True  # forked readers move one another's position
    pickles: bool = False
    # The methods and attributes that give something which is still tied to the handle.
    parts: tuple[str, ...] = ()


HDF5 = Kind("HDF5 file", True, False, parts=("get", "keys", "values", "items", "attrs"))
NPZ = Kind("npz file", True, parts=("keys", "values", "items", "f"))
MAPPED = Kind("memory map", True, False, pickles=True)
FILE = Kind("file", True)
LMDB = Kind("LMDB environment", True, False, parts=("begin", "cursor", "open_db"))
TRANSACTION = Kind("LMDB transaction", seeks=False)
SQLITE = Kind("SQLite connection", True, parts=("cursor", "execute"))
VIDEO = Kind("video reader")

_KINDS = {
    "h5py.File": HDF5,
    "numpy.load": NPZ,
    "numpy.memmap numpy.lib.format.open_memmap": MAPPED,
    "open io.open builtins.open": FILE,
    "gzip.open gzip.GzipFile bz2.open bz2.BZ2File lzma.open codecs.open": Kind("file"),
    "zipfile.ZipFile": Kind("zip file", True),
    "tarfile.open tarfile.TarFile tarfile.TarFile.open": Kind("tar file", True),
    "soundfile.SoundFile": Kind("sound file", True),
    "wave.open": Kind("sound file"),
    "lmdb.open lmdb.Environment": LMDB,
    "sqlite3.connect": SQLITE,
    "mmap.mmap": Kind("memory map", seeks=False),
    "cv2.VideoCapture decord.VideoReader av.open imageio.get_reader": VIDEO,
    "tables.open_file tables.File pandas.HDFStore": Kind("HDF5 file", parts=("root", "get_node")),
    "netCDF4.Dataset": Kind("netCDF file"),
    "rasterio.open osgeo.gdal.Open gdal.Open openslide.OpenSlide openslide.open_slide": Kind(
        "image"
    ),
    "tifffile.TiffFile": Kind("TIFF file"),
    "pysam.FastaFile pysam.Fastafile pysam.AlignmentFile pysam.TabixFile": Kind("genome file"),
    "pyBigWig.open pyfaidx.Fasta": Kind("genome file"),
    "pyarrow.parquet.ParquetFile": Kind("Parquet file", seeks=False),
    "mxnet.recordio.MXIndexedRecordIO": Kind("RecordIO file", pickles=True),
    "shelve.open dbm.open plyvel.DB leveldb.LevelDB": Kind("database"),
    "psycopg2.connect pymysql.connect pymongo.MongoClient": Kind("database connection"),
}
KINDS = {name: kind for group, kind in _KINDS.items() for name in group.split()}


def kind_of(node: Any) -> Kind | None:
    """The kind of handle that a call opens. For ``numpy.load`` it may prove to be none."""
    if not isinstance(node, ast.Call):
        return None
    if names.is_mpdata(node.func, "lazy"):
        return None
    kind = KINDS.get(names.qualified(node.func))
    if kind is None and names.qualified(node.func).endswith((".VideoCapture", ".VideoReader")):
        return None if names.definition(node.func) else VIDEO  # many libraries copy these two
    if kind is None and names.last_name(node.func) == "open":
        return FILE if any(map(_is_path, flow.values(getattr(node.func, "value", None)))) else None
    return kind


def _is_path(node: Any) -> bool:
    if isinstance(node, ast.BinOp):
        return isinstance(node.op, ast.Div)  # no number has an open()
    return isinstance(node, ast.Call) and names.qualified(node.func) == "pathlib.Path"


def writes(call: Any) -> bool:
    """Whether the call may open for writing, so that to run it again could destroy data."""
    name = names.qualified(call.func)
    if name == "numpy.load":
        return bool({"r+", "w+"} & set(flow.texts(names.argument(call, "mmap_mode", 1))))
    if KINDS.get(name) is LMDB:
        return not any(flow.constants(names.argument(call, "readonly")))
    position = {"numpy.memmap": 2}.get(name, 1 if name in KINDS else 0)
    mode = names.argument(call, "mode", position)
    if mode is None or name.startswith(("sqlite3", "decord", "cv2", "mmap", "imageio")):
        return name in ("numpy.memmap", "pandas.HDFStore", "shelve.open")
    modes = [text.partition(":")[0] for text in flow.texts(mode)]
    return not modes or any(set(text) & set("wax+") for text in modes)


def is_tied(kind: Kind, steps: tuple[Step, ...]) -> bool:
    """Whether these steps from a handle end at something that still needs it open."""
    for position, (step, key) in enumerate(steps):
        if step == "item" and kind is HDF5:
            # A key of the file itself names a group or a dataset. Deeper down, only text does.
            if position and not _is_text(key):
                return False
        elif step == "each" or key not in kind.parts:
            return False
        elif key in ("keys", "values", "items", "attrs", "f"):
            return position == len(steps) - 1
    return True


def _is_text(key: Any) -> bool:
    if isinstance(key, ast.Constant) or not hasattr(key, "source"):
        return isinstance(getattr(key, "value", None), str)
    return any(
        isinstance(value, ast.JoinedStr)
        or isinstance(getattr(value, "value", None), str)
        or (isinstance(value, ast.BinOp) and _is_text(value.left))
        or names.last_name(getattr(value, "func", None)) in ("str", "format")
        for value in flow.values(key)
    )


def loaded_kind(call: Any, uses: list[Any]) -> tuple[Kind | None, bool]:
    """What ``numpy.load`` gives, by its path and by how the result is used; and if that is sure."""
    paths = flow.texts(names.argument(call, "file", 0))
    if any(path.endswith("npz") for path in paths):
        return NPZ, True
    if not any(path.endswith(("npy", "pkl")) for path in paths):
        for use in (use.parent for use in uses):
            keyed = isinstance(use, ast.Subscript) and _is_text(use.slice)
            if keyed or names.last_name(use) in ("files", "keys"):
                return NPZ, names.argument(call, "allow_pickle") is None
    return (MAPPED if any(flow.constants(names.argument(call, "mmap_mode", 1))) else None), False


def is_read_in_order(kind: Kind, uses: list[Any]) -> bool:
    """Whether each read goes on from the last, so that a handle per worker would repeat rows."""
    if not kind.seeks or kind is SQLITE:
        return False
    done = {names.last_name(use.parent) for use in uses}
    for use in (use for use in uses if isinstance(use.parent.parent, ast.Call)):
        is_whole = names.last_name(use.parent) == "read" and not use.parent.parent.args
        if names.last_name(use.parent) == "read" and kind is not VIDEO:
            is_by_name = kind.label == "zip file"
            done.add("whole" if is_whole or is_by_name else "next")
    done |= {names.last_name(getattr(use.parent, "func", None)) for use in uses}
    onward = {"readline", "__next__", "next", "grab", *["read"] * (kind is VIDEO)}
    return bool(done & onward) and not done & {"seek", "set", "setpos", "rewind"}


IN_ORDER = (
    "It is read in order, so a handle per worker would repeat rows. Go to the row of the index "
    "in __getitem__, then keep {}."
)


def suits_lazy(call: Any, uses: list[Any]) -> bool:
    """Whether a stand-in serves every use: none hands it on, tests its type or writes to it."""
    if names.qualified(call.func) not in KINDS or writes(call):
        return False
    inputs = [value for given in names.arguments(call) for value in flow.values(given)]
    if any(kind_of(v) or names.last_name(getattr(v, "func", None)) == "fileno" for v in inputs):
        return False
    for use in uses:
        outer = use.parent
        if isinstance(outer, ast.Attribute | ast.Subscript) and outer.value is use:
            if not isinstance(outer.ctx, ast.Load):
                return False
        elif isinstance(outer, ast.Call):
            if names.dotted(outer.func) not in ("len", "list", "sorted", "enumerate", "print"):
                return False
        elif isinstance(use.ctx, ast.Load) and not isinstance(
            outer, ast.Compare | ast.For | ast.comprehension | ast.If | ast.UnaryOp
        ):
            return False
    return True
