"""The calls that open a handle in source code, and how the code uses it."""

import ast
from collections.abc import Sequence

from mpdata.migrate.analysis import flow, names, nodes
from mpdata.migrate.analysis.names import Steps
from mpdata.process.kinds import KINDS, HandleKind, lmdb


def opened_by(name: str) -> HandleKind | None:
    """The kind of handle that a function opens, given its full name."""
    return next((kind for kind in KINDS if name in kind.openers), None)


# The kinds that the rules treat in a way of their own.
FILE, ZIP, HDF5 = map(opened_by, ("open", "zipfile.ZipFile", "h5py.File"))
NPZ, MAPPED, VIDEO = map(opened_by, ("numpy.load", "numpy.memmap", "cv2.VideoCapture"))
SQLITE, LMDB = map(opened_by, ("sqlite3.connect", "lmdb.open"))
TRANSACTION = lmdb.Transaction()


@nodes.cached
def opener_name(call: ast.Call) -> str:
    """The full name of what a call calls. For a variable, that of an opener that it may be."""
    if (name := names.qualified(call.func)) or not isinstance(call.func, ast.Name):
        return name
    found = [o for o in flow.origins(call.func) if not o.steps]
    choices = [names.qualified(node) for one in found for node in (one.node, *one.route)]
    return next(filter(opened_by, choices), "")


@nodes.cached
def kind_of(node: ast.AST) -> HandleKind | None:
    """The kind of handle that a call opens. For ``numpy.load``, ask ``loaded_kind`` next."""
    if not isinstance(node, ast.Call) or names.is_mpdata(node.func, "lazy"):
        return None
    kind = opened_by(name := opener_name(node))
    if kind is None and name.endswith((".VideoCapture", ".VideoReader")):
        return None if names.definition(node.func) else VIDEO  # Many libraries use these names.
    if kind is None and nodes.last_name(node.func) == "open":
        for path in flow.values(getattr(node.func, "value", None)):
            # The result of a division is a path, since no number has an open().
            is_joined = isinstance(path, ast.BinOp) and isinstance(path.op, ast.Div)
            if is_joined or names.qualified_call(path) == "pathlib.Path":
                return FILE
    return kind


def annotated_kind(parameter: ast.arg) -> HandleKind | None:
    """The kind of handle that a parameter's annotation demands, with or without None."""
    parts = nodes.walk(parameter.annotation) if parameter.annotation else []
    whole = [part for part in parts if not isinstance(nodes.parent(part), ast.Attribute)]
    named = {names.qualified(part) for part in whole} - {"", "typing.Optional"}
    kinds = (kind for kind in KINDS if not kind.pickles and len(named) == 1)
    return next((kind for kind in kinds if named <= {*kind.classes, *kind.openers}), None)


def is_closed_by_with(origin: flow.Origin) -> bool:
    """Whether the handle is opened by a ``with``, and is not passed on from inside its block."""
    blocks = [nodes.parent(node) for node in origin.route if isinstance(node, ast.withitem)]
    around = {outer for call in origin.passed_by for outer in nodes.parents(call)}
    return not around.issuperset(blocks)


def writes(call: ast.Call) -> bool:
    """Whether the call may open for writing, so that running it again could destroy data."""
    name = opener_name(call)
    if name == "numpy.load":
        return bool({"r+", "w+"} & set(flow.strings(nodes.argument(call, "mmap_mode", 1))))
    if opened_by(name) is LMDB:
        return not any(flow.constants(nodes.argument(call, "readonly")))
    position = {"numpy.memmap": 2}.get(name, 1 if opened_by(name) else 0)
    mode = nodes.argument(call, "mode", position)
    if mode is None or name.startswith(("sqlite3", "decord", "cv2", "mmap", "imageio")):
        return name in ("numpy.memmap", "pandas.HDFStore", "shelve.open")
    modes = [text.partition(":")[0] for text in flow.strings(mode)]
    return not modes or any(set(text) & set("wax+") for text in modes)


def is_tied(kind: HandleKind, steps: Steps) -> bool:
    """Whether these steps from a handle end at something that still needs it open."""
    for position, (step, key) in enumerate(steps):
        if step == "item" and kind is HDF5:
            # A key of the file itself names a group or a dataset. Deeper down, only text does.
            if position and not _is_string(key):
                return False
        elif step == "each" or key not in kind.parts:
            return False
        elif key in ("keys", "values", "items", "attrs", "f"):
            return position == len(steps) - 1
    return True


def _is_string(key: object) -> bool:
    if isinstance(key, ast.Constant) or not isinstance(key, ast.AST):
        return nodes.is_string_literal(key)
    return any(
        nodes.is_string_literal(value)
        or (isinstance(value, ast.BinOp) and _is_string(value.left))
        or nodes.called_name(value) in ("str", "format")
        for value in flow.values(key)
    )


def loaded_kind(call: ast.Call, uses: Sequence[ast.AST]) -> tuple[HandleKind | None, bool]:
    """The kind that ``numpy.load`` gives, judged by its path and uses, and whether it is sure."""
    paths = flow.strings(nodes.argument(call, "file", 0))
    if any(path.endswith("npz") for path in paths):
        return NPZ, True
    if not any(path.endswith(("npy", "pkl")) for path in paths):
        for use in map(nodes.parent, uses):
            keyed = isinstance(use, ast.Subscript) and _is_string(use.slice)
            if keyed or nodes.last_name(use) in ("files", "keys"):
                return NPZ, nodes.argument(call, "allow_pickle") is None
    return (MAPPED if any(flow.constants(nodes.argument(call, "mmap_mode", 1))) else None), False


def is_read_in_order(kind: HandleKind, uses: Sequence[ast.AST]) -> bool:
    """Whether each read continues from the last, so that a handle per worker would repeat rows."""
    if not kind.seeks or kind is SQLITE:
        return False
    done = set()
    for outer in map(nodes.parent, uses):
        done |= {nodes.last_name(outer), nodes.called_name(outer)}
        if nodes.last_name(outer) == "read" and kind not in (VIDEO, ZIP):
            call = nodes.parent(outer)  # read(n) continues from the last read, as next() does
            done |= {"next"} if isinstance(call, ast.Call) and call.args else set()
    onward = {"readline", "__next__", "next", "grab", *["read"] * (kind is VIDEO)}
    return bool(done & onward) and not done & {"seek", "set", "setpos", "rewind"}


IN_ORDER = (
    "It is read in order, so a handle per worker would repeat rows. Go to the row of the index "
    "in __getitem__, then keep {}."
)
