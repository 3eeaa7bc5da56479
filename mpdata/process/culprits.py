"""Find which value failed to pickle. The search is costly, so run it only after a failure."""

import io
import pickle
from collections.abc import Callable, Mapping
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple

from mpdata.errors import TransferError
from mpdata.process.walk import walk


class Explanation(NamedTuple):
    """The facts of a ``TransferError``, for code that reports them in its own way."""

    path: str
    problem: str
    fix: str

    def error(self, separator: str = "\n") -> TransferError:
        error = TransferError(f"{self.problem}.{separator}{self.fix}")
        vars(error)["explanation"] = self
        return error


def path_to(culprit: object, roots: Mapping[str, object], or_instance: bool = False) -> str | None:
    """The attribute path of a value, from the first of the named roots that holds it."""
    for name, root in roots.items():
        for path, value in walk(root, name):
            if value is culprit or (or_instance and type(value) is culprit):
                return path
    return None


def innermost(
    root: object, name: str, fails: Callable[[object], object], enter_callables: bool = True
) -> tuple[str, object]:
    """The path and value of the deepest part of ``root`` that fails, or else of ``root``."""
    where, culprit = name, root
    for path, value in walk(root, name):
        # A function's ".<closure>" and ".<global>" are not pickled with it.
        if path.startswith((f"{where}.", f"{where}[")) and ".<" not in path and fails(value):
            where, culprit = path, value
            if callable(value) and not enter_callables:
                break
    return where, culprit


def queue_error(value: object, skip: Callable[[object], bool], load: bool = False) -> str | None:
    """Why a multiprocessing queue could not send the value, or with ``load``, receive it."""
    file = io.BytesIO()
    try:
        _SkippingPickler(file, skip).dump(value)
        if load:
            pickle.loads(file.getvalue())
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


class _SkippingPickler(ForkingPickler):
    def __init__(self, file: io.BytesIO, skip: Callable[[object], bool]) -> None:
        super().__init__(file)
        self._skip = skip

    def reducer_override(self, value: object) -> Any:
        return (int, ()) if self._skip(value) else NotImplemented
