"""The pickler that a protected dataset travels in.

Unlike pickle, it sends classes and functions by value, sends handles as recipes to reopen them,
copes with a faulty ``__getattr__``, and names the attribute path in its errors.
"""

import collections
import copyreg
import functools
import io
import marshal
import pickle
import pkgutil
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any, Literal, NoReturn

import cloudpickle

from mpdata.errors import TransferError
from mpdata.process import culprits, definitions, kinds, private, protected, shared
from mpdata.process.spawn import reads, tensors
from mpdata.process.walk import attributes, is_users

PROTOCOL = 5
DEFINITIONS = (type, types.FunctionType, definitions.CachedFunction)
# Torch seeds these in each worker. A copy of one would give the same draws in all.
GLOBAL_GENERATORS = {
    "Random": "random:random.__self__",
    "RandomState": "numpy.random:random.__self__",
    "Generator": "torch:default_generator",
}
PICKLE_METHODS = ("__reduce_ex__", "__reduce__", "__getstate__", "__getnewargs__")

Purpose = Literal["launch", "store", "deepcopy", "definition"]


class Pickler(cloudpickle.Pickler):
    """Pickles one object after another, with one memo.

    Whatever the surrounding pickler handles best, such as a shared tensor, is left out and
    returned separately. Each descriptor is then passed once, however many objects hold it.
    """

    def __init__(
        self, purpose: Purpose, copied: dict[int, Any] | None = None, shares_tensors: bool = False
    ) -> None:
        self._file = io.BytesIO()
        super().__init__(self._file, PROTOCOL)
        self._purpose = purpose
        self._copied = copied or {}
        self._outside: list[Any] = []
        self._shares_tensors = shares_tensors
        self.small_tensors = tensors.SmallTensors()
        self.code: dict[int, Any] = {}  # The classes and functions that a launch has met.
        # The globals that functions sent by value use, and whether each went with its function.
        self.globals_used: dict[reads.Key, bool] = {}
        self.last_seen: object = None  # After a failure, this is the value that caused it.

    def pack(self, root: object) -> tuple[bytes, list[Any]]:
        """The pickle of ``root``, and the values left out of it."""
        self._root = root
        self._has_shared = not self._shares_tensors or hasattr(type(root), "_mpdata_isolated")
        try:
            self.dump(root)
            return self._file.getvalue(), self._outside
        except Exception as error:
            raise _transfer_error(root, self.last_seen, error) from error
        finally:
            self._file.seek(0)
            self._file.truncate()
            self._outside = []

    def reducer_override(self, value: Any) -> Any:
        if value is outside:
            return NotImplemented
        self.last_seen = value
        if (reduced := kinds.recipe(value)) is not None:
            return reduced
        if (reduced := _reduce_global_generator(value)) is not None:
            return reduced
        if self._purpose == "launch" and self.small_tensors.takes(value):
            if not self._has_shared and self.small_tensors.can_share:
                self._has_shared = True
                self.small_tensors.share_first(self._root)
            if not value.is_shared():
                return self.small_tensors.reduce(value)
        if value is not self._root and self._stays_outside(value):
            self._outside.append(value)
            return outside, (len(self._outside) - 1,)
        if issubclass(type(value), DEFINITIONS):
            return self._reduce_definition(value)
        if self._purpose == "launch" and type(value) is types.CodeType:
            return marshal.loads, (marshal.dumps(value),)  # cloudpickle drops its file name
        if type(value) is functools.cached_property:  # it holds a lock before Python 3.12
            return definitions.cached_property, (value.func, value.attrname)
        if protected.is_protected(value):
            return protected.keep_protected(value, natural_reduce(value))
        return _reduce_without_probing(value) or NotImplemented

    def _stays_outside(self, value: Any) -> bool:
        cls = type(value)
        if self._purpose == "definition":
            return False
        if self._purpose == "deepcopy":
            atomic = issubclass(cls, (*DEFINITIONS, weakref.ref, property))
            copies_itself = hasattr(cls, "__deepcopy__") and getattr(value, "dtype", None) != "O"
            return atomic or copies_itself or id(value) in self._copied
        if issubclass(cls, shared.SharedFile if self._purpose == "launch" else shared.Block):
            return True
        if str(cls.__module__).startswith("multiprocessing."):
            return True
        if cls in (functools.partial, types.MethodType) or issubclass(cls, DEFINITIONS):
            return False
        if self._purpose == "launch" and tensors.is_tensor(value) and not value.is_leaf:
            raise ValueError("it is part of an autograd graph. Keep tensor.detach()")
        return private.has_process_reducer(cls)

    def _reduce_definition(self, value: Any) -> Any:
        if value is getattr(sys.modules.get("lmdb"), "open", None):
            return pkgutil.resolve_name, ("lmdb:open",)  # a class that misnames its module
        if self._purpose == "launch":
            is_function = type(value) is types.FunctionType
            self.code.setdefault(id(value.__code__ if is_function else value), value)
            if definitions.reimported(value):
                return NotImplemented
        if self._purpose == "store" and definitions.in_main(value):
            try:
                copy: bytes | None = Pickler("definition").pack(value)[0]
            except TransferError:
                copy = None  # It then loads only in a program that defines it, as with pickle.
            return definitions.from_main, (value.__qualname__, copy)
        if type(value) is definitions.CachedFunction:
            if definitions.in_main(value) or "<locals>" in value.__qualname__:
                return definitions.cached_function, (value.__wrapped__, value.cache_parameters())
            return NotImplemented
        reduced = super().reducer_override(value)
        if isinstance(value, type) and reduced is not NotImplemented and len(reduced) == 6:
            publish = self._purpose == "launch" and definitions.in_main(value)
            return definitions.by_value(value, reduced, publish)
        is_function = type(value) is types.FunctionType and reduced is not NotImplemented
        if is_function and self._purpose == "launch":
            return self._with_module_globals(value, reduced)
        return reduced

    def _with_module_globals(self, function: Any, reduced: tuple[Any, ...]) -> tuple[Any, ...]:
        """Change cloudpickle's reduction, which gives a function its own copy of its globals."""
        module = definitions.module_of(function)
        if module is None or (module != "__main__" and not definitions.is_imported(module)):
            return reduced
        make, (code, identity, *args), state, _, _, fill = reduced
        used = private.take_function_globals(state)
        if definitions.is_imported(module):
            # The import defines the others, and ``variables`` mends those that have changed.
            late = definitions.assigned_under_guard() if module == "__main__" else ()
            values = {name: value for name, value in used.items() if name in late}
        else:
            values = {**identity, **used}
        if is_users(types.SimpleNamespace(__module__=module)):
            self.globals_used |= {reads.Key(module, "", name): name in values for name in used}
        self.small_tensors.globals.update(map(id, values.values()))
        build, parts = (module, make, code, *args), (fill, state, module, values)
        return definitions.function_in, build, parts, None, None, definitions.fill_function


def outside(position: int, *details: object) -> NoReturn:
    """A placeholder for a value that was left out. ``Unpickler`` supplies the real one."""
    raise pickle.UnpicklingError("This pickle is one part of a dataset, and cannot load alone.")


class Unpickler(pickle.Unpickler):
    """Loads pickles that share a memo, in order, and calls ``supply`` in place of ``outside``."""

    def __init__(self, supply: Callable[..., object]) -> None:
        self._file, self._supply = io.BytesIO(), supply
        super().__init__(self._file)

    def unpack(self, payload: bytes | memoryview) -> Any:
        self._file.write(payload)
        self._file.seek(0)
        try:
            return self.load()
        finally:
            self._file.seek(0)
            self._file.truncate()

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self._supply if found is outside else found


def natural_reduce(value: object) -> Any:
    """How the value reduces when it is not protected."""
    own = protected.own_reducers.get(type(value))
    if own is not None:
        return own(value)
    return _reduce_without_probing(value) or value.__reduce_ex__(2)


def _reduce_without_probing(value: Any) -> tuple[Any, ...] | None:
    """Reduce an object that has a ``__getattr__``, such as a dot-dict.

    Pickle asks the instance for ``__getstate__``, and the empty copy for ``__setstate__``. That
    ends in a KeyError or endless recursion.
    """
    cls = type(value)
    if not hasattr(cls, "__getattr__") or hasattr(cls, "__setstate__"):
        return None
    if cls in copyreg.dispatch_table and cls not in protected.own_reducers:
        return None
    base: Any = next(c for c in cls.__mro__ if c.__module__ in ("builtins", "collections"))
    if base not in (object, dict, collections.OrderedDict, collections.defaultdict):
        return None
    for name in PICKLE_METHODS:
        if getattr(cls, name, None) is not getattr(base, name, None):
            return None
    if base is object and not _is_plain_python(cls):
        return None
    found = attributes(value)
    if base is collections.defaultdict:
        found["default_factory"] = value.default_factory
    items = [] if base is object else list(base.items(value))
    is_own_dict = bool(cls.__dictoffset__) and object.__getattribute__(value, "__dict__") is value
    state = (base, items, None if is_own_dict else found)
    return make_bare, (base, cls), state, None, None, fill_bare


def _is_plain_python(cls: type) -> bool:
    """Whether all of an instance's state is in its dict and slots, and none in C."""
    return all(
        "__slots__" in vars(c)
        or "__dict__" in vars(c)
        or c.__basicsize__ <= c.__mro__[1].__basicsize__
        for c in cls.__mro__[:-1]
    )


def make_bare(base: Any, cls: type) -> Any:
    return base.__new__(cls)


def fill_bare(value: object, state: tuple[Any, ...]) -> None:
    base, items, found = state
    for key, item in items:
        base.__setitem__(value, key, item)
    for name, item in ({"__dict__": value} if found is None else found).items():
        slot = getattr(type(value), name, None)
        if name == "__dict__" or isinstance(slot, types.MemberDescriptorType):
            object.__setattr__(value, name, item)
        else:
            object.__getattribute__(value, "__dict__")[name] = item


def _reduce_global_generator(value: Any) -> tuple[Any, ...] | None:
    """Refer to a global random generator, or to a method of one such as ``random.randint``."""
    is_method = type(value) in (types.MethodType, types.BuiltinMethodType)
    generator = value.__self__ if is_method else value
    name = GLOBAL_GENERATORS.get(type(generator).__name__, "")
    if name.partition(":")[0] not in sys.modules or pkgutil.resolve_name(name) is not generator:
        return None
    return (getattr, (generator, value.__name__)) if is_method else (pkgutil.resolve_name, (name,))


def _transfer_error(root: object, culprit: object, error: Exception) -> TransferError:
    what = f"{type(culprit).__module__}.{type(culprit).__qualname__}".removeprefix("builtins.")
    name = getattr(type(root), "_mpdata_name", "dataset")
    path = culprits.path_to(culprit, {name: root}) or f"A value in {name}"
    if isinstance(error, RecursionError) or isinstance(error.__cause__, RecursionError):
        problem = f"{name} is nested too deeply to pickle, near {path}"
        return culprits.Explanation(path, problem, "Flatten that structure.").error(" ")
    if "for writing" not in str(error):
        fix = "Create it where it is used, or wrap what makes it: mpdata.lazy(opener, *args)."
    else:
        fix = "Open it read-only, close it first, or use mpdata.lazy(opener, *args)."
    problem = f"{path} ({what}) cannot go to another process: {str(error).rstrip('.')}"
    return culprits.Explanation(path, problem, fix).error()
