"""Send classes and functions that another process cannot import."""

import ast
import functools
import pickle
import sys
import tokenize
import weakref
from collections.abc import Callable
from typing import Any

# Classes that are already complete here. cloudpickle would overwrite their methods with copies.
_complete: "weakref.WeakSet[type]" = weakref.WeakSet()


def in_main(definition: object) -> bool:
    """Whether a class or function can be found by its name in ``__main__``."""
    if getattr(definition, "__module__", None) not in ("__main__", "__mp_main__"):
        return False
    return _find(getattr(definition, "__qualname__", "<>")) is definition


def main_script() -> str | None:
    """The file that a spawned process imports again. A notebook has none."""
    main = sys.modules["__main__"]
    module = getattr(getattr(main, "__spec__", None), "name", "")
    # multiprocessing skips a package's __main__.py.
    return None if module.rpartition(".")[2] == "__main__" else getattr(main, "__file__", None)


def reimported(definition: Any) -> bool:
    """Whether a spawned process defines this again when it imports the main script."""
    guarded = _guarded_names(main_script()) if in_main(definition) else None
    return guarded is not None and definition.__qualname__.partition(".")[0] not in guarded


@functools.cache
def _parse(path: str | None) -> ast.Module | None:
    try:
        with tokenize.open(path or "") as file:
            return ast.parse(file.read())
    except (OSError, SyntaxError, ValueError):
        return None


def main_guards(path: str | None) -> list[ast.If]:
    """Each ``if __name__ == "__main__"`` of a script."""
    nodes = ast.walk(_parse(path) or ast.Pass())
    return [
        node for node in nodes if isinstance(node, ast.If) and "__main__" in ast.dump(node.test)
    ]


@functools.cache
def _guarded_names(path: str | None) -> set[str] | None:
    """The names that a script defines only when it is the main one. None if it has no file."""
    if (tree := _parse(path)) is None:
        return None
    names = {name for n in ast.walk(tree) if isinstance(n, ast.Global) for name in n.names}
    for node in (inner for guard in main_guards(path) for inner in ast.walk(guard)):
        if isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            names.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    return names


def _find(qualname: str) -> object:
    found: object = sys.modules["__main__"]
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
        setattr(sys.modules["__main__"], qualname, cls)


def cached_function(function: Callable[..., Any], options: dict[str, Any]) -> Callable[..., Any]:
    return functools.lru_cache(**options)(function)


def cached_property(function: Callable[..., Any], name: str) -> functools.cached_property[Any]:
    made = functools.cached_property(function)
    made.attrname = name
    return made
