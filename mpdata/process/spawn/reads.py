"""Find the globals and class attributes that a dataset's code reads, which no pickle carries."""

import collections
import contextlib
import dataclasses
import dis
import functools
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from mpdata.process import definitions
from mpdata.process.walk import ATOMS, is_users, walk

BUDGET = 1000  # How many objects to look at under each value.
# Of one package. A library that is installed from a checkout looks like the program's own code.
MOST_FUNCTIONS = 300
CONSTRUCTORS = ("__init__", "__new__", "__post_init__")
FILLERS = {"add", "append", "extend", "insert", "setdefault", "update"}
EMPTIERS = {"clear", "pop", "popitem"}
ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR")


class Key(NamedTuple):
    """Where a variable is. ``owner`` is a class's qualified name, or "" for a global."""

    module: str
    owner: str
    name: str

    def __str__(self) -> str:
        return ".".join(filter(None, self)).removeprefix("__main__.")


@dataclasses.dataclass
class Variable:
    value: Any
    is_set_in_workers: bool  # The code that makes items writes to it, as to a cache.
    is_set_elsewhere: bool  # Another function of its module or class puts something in it.
    is_holder: bool  # The code that makes items assigns to an attribute of it.
    filled: frozenset[str] = frozenset()  # The attributes, of any object, that this code writes to.


@dataclasses.dataclass
class Names:
    """The names in some code. An attribute's name begins with a dot."""

    read: set[str] = dataclasses.field(default_factory=set)
    written: set[str] = dataclasses.field(default_factory=set)
    filled: set[str] = dataclasses.field(default_factory=set)  # written, and not only emptied
    holders: set[str] = dataclasses.field(default_factory=set)  # the x of ``x.name = ...``
    imported: set[str] = dataclasses.field(default_factory=set)


def held_by(root: object) -> Iterator[Any]:
    """The objects nearest to ``root``, without those that only a class or a global leads to."""
    return (value for _, value in walk(root, "<root>", budget=BUDGET, only_held=True))


def variables(held: Iterable[object]) -> dict[Key, Variable]:
    """What the program's own code reads when a worker uses these objects, classes or functions."""
    search = _Search()
    search.add(
        value
        for value in held
        if not (type(value) is types.FunctionType and value.__name__ in CONSTRUCTORS)
    )
    search.finish()
    run = set(search.functions)
    # A library or ``getattr`` may call the remaining methods, unless they serve the constructor.
    building = _names_of(f for _, name, f in search.methods() if name in CONSTRUCTORS).read
    search.add(
        function
        for _, name, function in search.methods()
        if name not in CONSTRUCTORS and f".{name}" not in building
    )
    search.finish()

    found = {}
    everywhere = _names_of(run)
    changed = _names_of(f for f in run if f.__name__ not in CONSTRUCTORS).written
    filled = frozenset(name[1:] for name in changed if name.startswith("."))
    by_scope = collections.defaultdict(list)
    for function in run:
        by_scope[id(function.__globals__)].append(function)
    names_in = collections.defaultdict(Names, {k: _names_of(v) for k, v in by_scope.items()})
    for key, (value, scope) in search.found.items():
        name = f".{key.name}" if key.owner else key.name
        own = everywhere if key.owner else names_in[id(scope)]
        is_set = name in own.written or (key in search.dotted and f".{name}" in everywhere.written)
        others = _names_of(_functions_in(scope) - run if is_set else ())
        found[key] = Variable(value, is_set, name in others.filled, name in own.holders, filled)
    return found


class _Search:
    """Follows names from function to function. An attribute is matched by its name alone."""

    def __init__(self) -> None:
        self.functions: list[types.FunctionType] = []
        self.found: dict[Key, tuple[Any, Any]] = {}  # the value, and the dict that holds it
        self.dotted: set[Key] = set()  # the globals that are read as ``module.name``
        self._classes: list[type] = []
        self._unused: dict[int, list[str]] = {}  # By the id of a class, its members not yet noted.
        self._overrides: dict[int, set[str]] = {}
        self._modules: list[types.ModuleType] = []
        self._named: set[int] = set()  # ids of the values of globals, which code may call
        self._seen: set[int] = set()
        self._followed = collections.Counter[str]()  # functions, by package

    def add(self, values: Iterable[Any]) -> None:
        for value in list(values):
            cls = type(value)
            if cls is types.FunctionType:
                module = definitions.module_of(value)
                if module and self._has_room(module) and _is_program(value) and self._is_new(value):
                    self._followed[module.partition(".")[0]] += 1
                    self.functions.append(value)
            elif issubclass(cls, types.ModuleType):
                if _is_program(value) and self._is_new(value):
                    self._modules.append(value)
            else:
                for base in (value if issubclass(cls, type) else cls).__mro__:
                    if self._is_new(base) and is_users(base):
                        self._add_class(base)

    def _add_class(self, cls: type) -> None:
        self._classes.append(cls)
        self._unused[id(cls)] = list(vars(cls))
        inherited = {name for base in cls.__mro__ if not is_users(base) for name in vars(base)}
        self._overrides[id(cls)] = inherited.intersection(vars(cls)) - {"_abc_impl"}

    def methods(self) -> Iterator[tuple[type, str, types.FunctionType]]:
        for cls in self._classes:
            for name, member in list(vars(cls).items()):
                yield from ((cls, name, function) for function in definitions.functions_of(member))

    def finish(self) -> None:
        done, size = 0, None
        while size != (size := (len(self._seen), len(self.found))):
            batch, done = self.functions[done:], len(self.functions)
            for function in batch:
                module, scope = definitions.module_of(function) or "", function.__globals__
                names = _names(function.__code__)
                for name in sorted(names.read & scope.keys()):
                    self._note(Key(module, "", name), scope)
                self.add(sys.modules.get(name) for name in names.imported)
            read = _names_of(self.functions).read
            for holder in list(self._modules):
                for name in [name for name in list(vars(holder)) if f".{name}" in read]:
                    key = Key(definitions.usual_name(holder.__name__), "", name)
                    self.dotted.add(key)
                    self._note(key, vars(holder))
            for cls in list(self._classes):
                for name in list(self._unused[id(cls)]):
                    if self._is_used(cls, name, read):
                        self._unused[id(cls)].remove(name)
                        module = definitions.usual_name(cls.__module__)
                        self._note(Key(module, cls.__qualname__, name), vars(cls), cls)

    def _is_used(self, cls: type, name: str, read: set[str]) -> bool:
        if name in CONSTRUCTORS:
            return any(id(other) in self._named and cls in other.__mro__ for other in self._classes)
        if name.startswith("__"):
            return bool(definitions.functions_of(vars(cls).get(name)))
        # A library's base class uses the members that its subclasses override.
        return f".{name}" in read or name in self._overrides[id(cls)]

    def _note(self, key: Key, scope: Any, cls: type | None = None) -> None:
        value = scope.get(key.name)
        if key in self.found or (cls is None and key.name.startswith("__")):
            return
        if definitions.functions_of(value) and not self._has_room(key.module):
            return
        if cls is None or definitions.is_importable(cls):
            self.found[key] = value, scope
        if cls is None:
            self._named.add(id(value))
        if not issubclass(type(value), ATOMS):
            is_code = issubclass(type(value), type | types.ModuleType)
            self.add([value] if is_code else [*definitions.functions_of(value), *held_by(value)])

    def _has_room(self, module: str) -> bool:
        return self._followed[module.partition(".")[0]] < MOST_FUNCTIONS

    def _is_new(self, value: object) -> bool:
        is_new = id(value) not in self._seen
        self._seen.add(id(value))
        return is_new


def _is_program(value: Any) -> bool:
    """Whether a module, or the module that a function's globals belong to, is the user's."""
    scope = value.__globals__ if type(value) is types.FunctionType else vars(value)
    return is_users(types.SimpleNamespace(__module__=scope.get("__name__")))


def _functions_in(scope: Any) -> set[types.FunctionType]:
    values = list(scope.values())
    for cls in [value for value in values if issubclass(type(value), type) and is_users(value)]:
        values += vars(cls).values()
    return {function for value in values for function in definitions.functions_of(value)}


def _names_of(functions: Iterable[types.FunctionType]) -> Names:
    return _joined(_names(function.__code__) for function in functions)


def _joined(parts: Iterable[Names]) -> Names:
    names = Names()
    for part in parts:
        names.read |= part.read
        names.written |= part.written
        names.filled |= part.filled
        names.holders |= part.holders
        names.imported |= part.imported
    return names


@functools.lru_cache(maxsize=4096)
def _names(code: types.CodeType) -> Names:
    names = _joined(_names(const) for const in code.co_consts if type(const) is types.CodeType)
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for n, step in enumerate(steps):
        is_global = step.opname in ("LOAD_GLOBAL", "LOAD_NAME")
        if is_global or step.opname in (*ATTRIBUTE_LOADS, "IMPORT_FROM"):
            name = step.argval if is_global else f".{step.argval}"
            names.read.add(name)
            if _fills_top_of_stack(steps[n + 1 : n + 30]):
                names.filled.add(name)
            elif steps[n + 1].opname in ATTRIBUTE_LOADS and steps[n + 1].argval in EMPTIERS:
                names.written.add(name)
            elif steps[n + 1].opname == "STORE_ATTR":
                names.holders.add(name)
        elif step.opname in ("STORE_GLOBAL", "STORE_ATTR"):
            is_global = step.opname == "STORE_GLOBAL"
            group = names.written if is_global and _gives_blank(steps[n - 1]) else names.filled
            group.add(step.argval if is_global else f".{step.argval}")
        elif step.opname == "IMPORT_NAME":
            names.imported.add(step.argval)
        elif step.opname == "LOAD_CONST" and type(step.argval) is str:
            names.read.add(f".{step.argval}")  # It may be for ``getattr``.
    names.written |= names.filled
    return names


def _gives_blank(step: dis.Instruction) -> bool:
    """Whether the instruction gives None, False or an empty container."""
    if step.opname == "LOAD_CONST":
        return step.argval is None or step.argval is False
    return step.opname in ("BUILD_MAP", "BUILD_LIST") and step.arg == 0


def _fills_top_of_stack(steps: list[dis.Instruction]) -> bool:
    """Whether these instructions do ``x[key] = ...`` or ``x.append(...)`` to what was loaded."""
    if steps and steps[0].opname in ATTRIBUTE_LOADS:
        return steps[0].argval in FILLERS
    depth = 1
    with contextlib.suppress(ValueError):
        for step in steps:
            if step.opname == "STORE_SUBSCR":
                return depth == 2
            depth += dis.stack_effect(step.opcode, step.arg, jump=False)
            if depth <= 1:
                break
    return False
