"""Give a new process the imports and the library settings that the program has made."""

import ast
import contextlib
import functools
import importlib
import importlib.util
import os
import pickle
import pkgutil
import re
import sys
import types
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

from mpdata.process import definitions
from mpdata.process.walk import is_users


class Setting(NamedTuple):
    """Without a ``setter``, ``name`` is an attribute. With one, it is the function that reads."""

    module: str
    name: str
    setter: str = ""


# These are read from the library itself, so it does not matter what code has set them.
SETTINGS = (
    Setting("torch", "get_default_dtype", "set_default_dtype"),
    Setting("torch", "get_float32_matmul_precision", "set_float32_matmul_precision"),
    Setting("torch.multiprocessing", "get_sharing_strategy", "set_sharing_strategy"),
    Setting("torchvision", "get_image_backend", "set_image_backend"),
    Setting("numpy", "geterr", "seterr"),
    Setting("PIL.Image", "MAX_IMAGE_PIXELS"),
    Setting("PIL.ImageFile", "LOAD_TRUNCATED_IMAGES"),
    Setting("PIL.PngImagePlugin", "MAX_TEXT_CHUNK"),
    Setting("csv", "field_size_limit", "field_size_limit"),
    Setting("decimal", "getcontext", "setcontext"),
    Setting("socket", "getdefaulttimeout", "setdefaulttimeout"),
    Setting("sys", "getrecursionlimit", "setrecursionlimit"),
)
# Importing these only to give them their defaults would slow each worker's start.
DEFAULTS = {
    "get_image_backend": "PIL",
    "MAX_IMAGE_PIXELS": 89_478_485,
    "LOAD_TRUNCATED_IMAGES": False,
    "MAX_TEXT_CHUNK": 1 << 20,
}
# The library functions that are safe to call again, where the script calls them at its top level.
REPEATED = re.compile(
    r"register_\w+|setNumThreads|setUseOpenCL|filterwarnings|simplefilter|set_option|setlocale"
    r"|resetwarnings|set_printoptions|set_flush_denormal|use_deterministic_algorithms"
)

Step = tuple[str, bytes]  # What the step is called in a warning, and a pickled call.

# A process that was itself given a script's steps passes them on to its own workers.
_received: list[Step] = []


def current_settings() -> dict[Setting, Any]:
    found = {}
    for setting in SETTINGS:
        # The library may be absent, and torch has no one precision if it was set by device.
        with contextlib.suppress(KeyError, AttributeError, RuntimeError):
            value = getattr(sys.modules[setting.module], setting.name)
            found[setting] = value() if setting.setter else value
    return found


def script_steps() -> list[Step]:
    """What the main script did to libraries, in the parts that a new process does not run."""
    steps = list(_received)
    for name, call in _calls():
        with contextlib.suppress(Exception):  # It involves an object of the script's own.
            steps.append((name, pickle.dumps(call)))
    return steps


def receive(steps: list[Step], environment: dict[str, str]) -> None:
    """In the new process, repeat the script's steps."""
    os.environ.update(environment)
    _received[:] = steps
    for name, call in steps:
        with _warning_on_failure(name):
            pickle.loads(call)()


def apply_settings(settings: dict[Setting, Any]) -> None:
    ours = current_settings()
    for setting, value in settings.items():
        if value == ours.get(setting, DEFAULTS.get(setting.name, ...)):
            continue
        with _warning_on_failure(f"{setting.module}.{setting.setter or setting.name}"):
            module = importlib.import_module(setting.module)
            if not setting.setter:
                setattr(module, setting.name, value)
            elif isinstance(value, dict):
                getattr(module, setting.setter)(**value)
            else:
                getattr(module, setting.setter)(value)


@contextlib.contextmanager
def _warning_on_failure(name: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        message = f"This worker could not repeat the program's `{name}`: {error!r}."
        fix = "If the dataset needs it, do it in worker_init_fn."
        warnings.warn(f"{message} {fix}", RuntimeWarning, stacklevel=1)


def _calls() -> Iterator[tuple[str, functools.partial[Any]]]:
    scope = vars(sys.modules["__main__"])
    trees = definitions.main_sources()
    is_skipped = definitions.main_script() is None
    if is_skipped:
        names = {name for tree in trees for name in _imports(tree, scope.get("__package__"))}
        if not trees:
            names = {v.__name__ for v in list(scope.values()) if type(v) is types.ModuleType}
        for name, module in list(sys.modules.items()):
            if name in names and name != "__main__" and getattr(module, "__spec__", None):
                yield f"import {name}", functools.partial(importlib.import_module, name)
    for tree in trees:
        for target in _assigned_attributes(tree):
            with contextlib.suppress(Exception):  # That line has not run.
                place, value = _library_name(target.value, scope), _evaluate(target, scope)
                kind = type(_evaluate(target.value, scope)).__name__
                step = functools.partial(_assign, place, kind, target.attr, value)
                yield ast.unparse(target), step
        for call in _top_level_calls(tree) if is_skipped else ():
            with contextlib.suppress(Exception):
                function = _evaluate(call.func, scope)
                if REPEATED.fullmatch(function.__name__) and _is_library_function(function):
                    args = [_evaluate(arg, scope) for arg in call.args]
                    options = {str(k.arg): _evaluate(k.value, scope) for k in call.keywords}
                    yield ast.unparse(call), functools.partial(function, *args, **options)


@functools.lru_cache(maxsize=1024)
def _imports(tree: ast.Module, package: str | None) -> set[str]:
    """The modules that import statements may name, apart from those under a main guard."""
    guarded = {node for guard in definitions.guards_in(tree) for node in ast.walk(guard)}
    names = set()
    for node in set(ast.walk(tree)) - guarded:
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            with contextlib.suppress(ImportError):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                names |= {base, *(f"{base}.{alias.name}" for alias in node.names)}
    return names


@functools.lru_cache(maxsize=1024)
def _assigned_attributes(tree: ast.Module) -> list[ast.Attribute]:
    nodes = ast.walk(tree)
    return [n for n in nodes if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store)]


def _top_level_calls(tree: ast.Module) -> Iterator[ast.Call]:
    """The calls that stand alone at the top level, or in a ``try`` there, and have been reached."""
    reached = min(definitions.running_lines(), default=0) if definitions.script_file() else 0
    for outer in tree.body:
        for node in [*outer.body, *outer.orelse] if isinstance(outer, ast.Try) else [outer]:
            has_run = not reached or node.lineno < reached
            if has_run and isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
                yield node.value


def _evaluate(node: ast.expr, scope: dict[str, Any]) -> Any:
    """The value of a literal or a dotted name."""
    if isinstance(node, ast.Attribute):
        return getattr(_evaluate(node.value, scope), node.attr)
    if isinstance(node, ast.Name):
        return scope[node.id] if node.id in scope else getattr(sys.modules["builtins"], node.id)
    return ast.literal_eval(node)


def _library_name(node: ast.expr, scope: dict[str, Any]) -> str:
    """How another process finds what a dotted name means, if it starts at an installed module."""
    first, *rest = ast.unparse(node).split(".")
    module = scope[first]
    # Assigning to sys.stdout, sys.argv and their like concerns one process.
    is_module = issubclass(type(module), types.ModuleType) and module is not sys
    if not is_module or is_users(types.SimpleNamespace(__module__=module.__name__)):
        raise LookupError(first)
    return ".".join([module.__name__, *rest])


def _is_library_function(function: Any) -> bool:
    holder = getattr(function, "__self__", None)
    if isinstance(function, types.BuiltinFunctionType):
        return holder is None or isinstance(holder, types.ModuleType)
    return holder is None and not is_users(function)


def _assign(place: str, kind: str, name: str, value: object) -> None:
    """An object that the program had the library make, as ``wandb.run`` is, is not here to set."""
    holder = pkgutil.resolve_name(place)
    if type(holder).__name__ == kind:
        setattr(holder, name, value)
