"""Send classes and functions that another process cannot import."""

import ast
import contextlib
import contextvars
import functools
import importlib
import pickle
import sys
import threading
import tokenize
import types
import weakref
from collections.abc import Callable
from typing import Any

from mpdata.process.walk import walk

CachedFunction = type(functools.cache(len))
# Code that uses one of these may mean its result to depend on the process.
PROCESS_AWARE = {"get_worker_info", "getpid", "current_process", "parent_process", "initial_seed"}

# Whether the processes that this thread starts leave the main script alone.
skips_main = contextvars.ContextVar("skips_main", default=False)
# Classes that are already complete here. cloudpickle would overwrite their methods with copies.
_complete: "weakref.WeakSet[type]" = weakref.WeakSet()


def in_main(definition: object) -> bool:
    """Whether a class or function can be found by its name in ``__main__``."""
    if getattr(definition, "__module__", None) not in ("__main__", "__mp_main__"):
        return False
    return _find(getattr(definition, "__qualname__", "<>")) is definition


def script_file() -> str | None:
    """The main script, if multiprocessing would import it again. A notebook has none."""
    main = sys.modules["__main__"]
    module = getattr(getattr(main, "__spec__", None), "name", "")
    # multiprocessing skips a package's __main__.py.
    return None if module.rpartition(".")[2] == "__main__" else getattr(main, "__file__", None)


def main_script() -> str | None:
    """The file that the process that is being spawned imports again."""
    return None if skips_main.get() else script_file()


def main_sources() -> list[ast.Module]:
    """The main script, or the cells of a notebook that have run."""
    scope = vars(sys.modules["__main__"])
    cells = scope.get("In") if "get_ipython" in scope else None
    trees = map(_parse_cell, cells) if type(cells) is list else [_parse(scope.get("__file__"))]
    return [tree for tree in trees if tree is not None]


def running_lines() -> list[int]:
    """The lines of the main script that the main thread is in, the outermost last."""
    lines = []
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame is not None:
        if frame.f_globals is vars(sys.modules["__main__"]):
            lines.append(frame.f_lineno)
        frame = frame.f_back
    return lines


def reimported(definition: Any) -> bool:
    """Whether a spawned process defines this again when it imports the main script."""
    if not in_main(definition) or not is_imported("__main__"):
        return False
    return definition.__qualname__.partition(".")[0] not in assigned_late()


def usual_name(module: str) -> str:
    return "__main__" if module == "__mp_main__" else module


def is_imported(module: str) -> bool:
    """Whether a spawned process gets the module's contents by importing it."""
    if module == "__main__":
        return _parse(main_script()) is not None
    return getattr(sys.modules.get(module), "__spec__", None) is not None


def is_importable(cls: type) -> bool:
    """Whether the class goes to a spawned process by name."""
    if usual_name(cls.__module__) == "__main__":
        return reimported(cls)
    return is_imported(cls.__module__) and _find(cls.__qualname__, cls.__module__) is cls


def module_of(function: types.FunctionType) -> str | None:
    """The module whose globals the function has. None for code that ``exec`` gave its own."""
    scope = function.__globals__
    name = scope.get("__name__")
    if name == "__mp_main__" or getattr(sys.modules.get(name or ""), "__dict__", None) is scope:
        return usual_name(str(name))
    return None


def globals_of(module: str) -> dict[str, Any]:
    """The dict that the module's functions use as their globals."""
    if module != "__main__":
        return vars(importlib.import_module(module))
    return _script_globals(sys.modules["__main__"])


@functools.lru_cache(maxsize=1)
def _script_globals(main: types.ModuleType) -> dict[str, Any]:
    """In a spawned process, ``__main__`` holds only a copy of the script's globals."""
    if main.__name__ == "__mp_main__":
        values = [value for name, value in vars(main).items() if not name.startswith("__")]
        found = (value for root in values for _, value in walk(root, budget=200))
        for value in (function for part in (values, found) for function in part):
            if type(value) is types.FunctionType and module_of(value) == "__main__":
                return value.__globals__
    return vars(main)


def set_globals(module: str, values: dict[str, Any]) -> None:
    globals_of(module).update(values)
    vars(sys.modules[module]).update(values)


def functions_of(member: Any) -> list[types.FunctionType]:
    """The functions that a member of a class or module consists of."""
    cls = type(member)
    if cls is property:
        parts = [member.fget, member.fset]
    elif cls is functools.cached_property:
        parts = [member.func]
    elif cls in (staticmethod, classmethod, CachedFunction):
        return functions_of(member.__wrapped__)
    else:
        parts = [member]
    return [part for part in parts if type(part) is types.FunctionType]


@functools.cache
def _parse(path: str | None) -> ast.Module | None:
    try:
        with tokenize.open(path or "") as file:
            return ast.parse(file.read())
    except (OSError, SyntaxError, ValueError):
        return None


@functools.lru_cache(maxsize=1024)
def _parse_cell(source: str) -> ast.Module | None:
    with contextlib.suppress(SyntaxError, ValueError, TypeError):
        return ast.parse(source)
    return None


def main_guards(path: str | None) -> list[ast.If]:
    """Each ``if __name__ == "__main__"`` of a script."""
    return guards_in(_parse(path))


@functools.lru_cache(maxsize=1024)
def guards_in(tree: ast.Module | None) -> list[ast.If]:
    nodes = ast.walk(tree or ast.Pass())
    return [
        node for node in nodes if isinstance(node, ast.If) and "__main__" in ast.dump(node.test)
    ]


def assigned_under_guard() -> set[str]:
    """The names that the main script binds under its main guard."""
    return _assigned(_parse(main_script()))[0]


def assigned_late() -> set[str]:
    """Those, and the names that its functions declare to be global."""
    return _assigned(_parse(main_script()))[1]


@functools.cache
def _assigned(tree: ast.Module | None) -> tuple[set[str], set[str]]:
    names = set()
    for node in (inner for guard in guards_in(tree) for inner in ast.walk(guard)):
        if isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            names.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    nodes = ast.walk(tree or ast.Pass())
    return names, names | {name for n in nodes if isinstance(n, ast.Global) for name in n.names}


def asks_which_process(module: str, name: str) -> bool:
    """Whether the module's source computes the name from the identity of its process."""
    tree = _parse(getattr(sys.modules.get(module), "__file__", None))
    return name in _set_by_process(tree)


@functools.cache
def _set_by_process(tree: ast.Module | None) -> set[str]:
    """The names whose values, or the top-level ``if`` around them, ask which process this is."""
    names: set[str] = set()
    for node in ast.walk(tree or ast.Pass()):
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value is not None:
            known = names if node.col_offset == 0 else set()  # Elsewhere a name may be a local.
            if _asks(node.value, known) or "'__main__'" in ast.unparse(node.value):
                names |= _bound_in(node)
        elif isinstance(node, ast.If) and node.col_offset == 0 and _asks(node.test, names):
            names |= _bound_in(node)
    return names


def _asks(value: ast.expr, aware: set[str]) -> bool:
    used = {
        getattr(n, "id", getattr(n, "attr", getattr(n, "value", None))) for n in ast.walk(value)
    }
    return not used.isdisjoint({*PROCESS_AWARE, "__mp_main__", *aware})


def _bound_in(node: ast.AST) -> set[str]:
    return {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and type(n.ctx) is ast.Store}


def _find(qualname: str, module: str = "__main__") -> object:
    found: object = sys.modules[module]
    for name in qualname.split("."):
        found = getattr(found, name, None)
    return found


def from_main(qualname: str, copy: bytes | None) -> object:
    """The loading program's own definition, as pickle would give, or else the stored copy."""
    found = _find(qualname)
    if found is None and copy is None:
        raise AttributeError(f"{qualname} is not defined in this program. Define or import it.")
    return pickle.loads(copy or b"") if found is None else found


def by_value(cls: type, reduced: tuple[Any, ...], publish: bool) -> tuple[Any, ...]:
    """cloudpickle's reduction of a class, changed to end in ``fill_class``."""
    _complete.add(cls)
    make, args, state, _, _, fill = reduced
    return make, args, (fill, state, cls.__qualname__, publish), None, None, fill_class


def fill_class(cls: type, parts: tuple[Any, ...]) -> None:
    fill, state, qualname, publish = parts
    if cls not in _complete:
        fill(cls, state)
        cls.__qualname__ = qualname
        _complete.add(cls)
    # An item of this class is pickled by name on its way back. If that fails, the loader waits
    # for ever.
    if publish and "." not in qualname:
        set_globals("__main__", {qualname: cls})


def function_in(module: str, make: Callable[..., Any], code: Any, *args: Any) -> Any:
    """A function that shares its globals with the rest of its module."""
    return make(code, globals_of(module), *args)


def fill_function(function: types.FunctionType, parts: tuple[Any, ...]) -> None:
    fill, state, module, values = parts
    fill(function, state)
    set_globals(module, values)


def cached_function(function: Callable[..., Any], options: dict[str, Any]) -> Callable[..., Any]:
    return functools.lru_cache(**options)(function)


def cached_property(function: Callable[..., Any], name: str) -> functools.cached_property[Any]:
    made = functools.cached_property(function)
    made.attrname = name
    return made
