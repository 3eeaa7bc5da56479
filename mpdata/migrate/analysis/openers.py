"""The calls that open a handle in source code, and how the code uses it."""

import ast
from typing import Any

from mpdata.migrate.analysis import flow, names
from mpdata.migrate.analysis.names import Step
from mpdata.process.kinds import KINDS, HandleKind, lmdb


def opened_by(name: str) -> HandleKind | None:
    """The kind of handle that a function opens, given its full name."""
    return next((kind for kind in KINDS if name in kind.openers), None)


# The kinds that the rules treat in a way of their own.
FILE, ZIP, HDF5 = map(opened_by, ("open", "zipfile.ZipFile", "h5py.File"))
NPZ, MAPPED, VIDEO = map(opened_by, ("numpy.load", "numpy.memmap", "cv2.VideoCapture"))
SQLITE, LMDB = map(opened_by, ("sqlite3.connect", "lmdb.open"))
TRANSACTION = lmdb.Transaction()


def kind_of(node: Any) -> HandleKind | None:
    """The kind of handle that a call opens. For ``numpy.load``, ask ``loaded_kind`` next."""
    if not isinstance(node, ast.Call) or names.is_mpdata(node.func, "lazy"):
        return None
    kind = opened_by(name := names.qualified(node.func))
    if kind is None and name.endswith((".VideoCapture", ".VideoReader")):
        return None if names.definition(node.func) else VIDEO  # Many libraries use these names.
    if kind is None and names.last_name(node.func) == "open":
        return FILE if any(map(_is_path, flow.values(getattr(node.func, "value", None)))) else None
    return kind


def _is_path(node: ast.AST) -> bool:
    if isinstance(node, ast.BinOp):
        return isinstance(node.op, ast.Div)  # It is a path, since no number has an open().
    return isinstance(node, ast.Call) and names.qualified(node.func) == "pathlib.Path"


def writes(call: Any) -> bool:
    """Whether the call may open for writing, so that to run it again could destroy data."""
    name = names.qualified(call.func)
    if name == "numpy.load":
        return bool({"r+", "w+"} & set(flow.texts(names.argument(call, "mmap_mode", 1))))
    if opened_by(name) is LMDB:
        return not any(flow.constants(names.argument(call, "readonly")))
    position = {"numpy.memmap": 2}.get(name, 1 if opened_by(name) else 0)
    mode = names.argument(call, "mode", position)
    if mode is None or name.startswith(("sqlite3", "decord", "cv2", "mmap", "imageio")):
        return name in ("numpy.memmap", "pandas.HDFStore", "shelve.open")
    modes = [text.partition(":")[0] for text in flow.texts(mode)]
    return not modes or any(set(text) & set("wax+") for text in modes)


def is_tied(kind: HandleKind, steps: tuple[Step, ...]) -> bool:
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


def loaded_kind(call: Any, uses: list[Any]) -> tuple[HandleKind | None, bool]:
    """The kind that ``numpy.load`` gives, judged by its path and uses, and whether it is sure."""
    paths = flow.texts(names.argument(call, "file", 0))
    if any(path.endswith("npz") for path in paths):
        return NPZ, True
    if not any(path.endswith(("npy", "pkl")) for path in paths):
        for use in (use.parent for use in uses):
            keyed = isinstance(use, ast.Subscript) and _is_text(use.slice)
            if keyed or names.last_name(use) in ("files", "keys"):
                return NPZ, names.argument(call, "allow_pickle") is None
    return (MAPPED if any(flow.constants(names.argument(call, "mmap_mode", 1))) else None), False


def is_read_in_order(kind: HandleKind, uses: list[Any]) -> bool:
    """Whether each read continues from the last, so that a handle per worker would repeat rows."""
    if not kind.seeks or kind is SQLITE:
        return False
    done = {names.last_name(use.parent) for use in uses}
    for use in (use for use in uses if isinstance(use.parent.parent, ast.Call)):
        is_whole = names.last_name(use.parent) == "read" and not use.parent.parent.args
        if names.last_name(use.parent) == "read" and kind is not VIDEO:
            done.add("whole" if is_whole or kind is ZIP else "next")
    done |= {names.last_name(getattr(use.parent, "func", None)) for use in uses}
    onward = {"readline", "__next__", "next", "grab", *["read"] * (kind is VIDEO)}
    return bool(done & onward) and not done & {"seek", "set", "setpos", "rewind"}


IN_ORDER = (
    "It is read in order, so a handle per worker would repeat rows. Go to the row of the index "
    "in __getitem__, then keep {}."
)


def suits_lazy(call: Any, uses: list[Any]) -> bool:
    """Whether ``lazy`` suits every use: none passes the handle on, tests its type or changes it."""
    if not opened_by(names.qualified(call.func)) or writes(call):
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
