"""Symptoms that show in what a dataset holds. A trial can miss these by luck."""

import contextlib
import dis
import types
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch

from mpdata.diagnose.faults import Symptom
from mpdata.diagnose.target import CheckTarget, contents
from mpdata.process import registry
from mpdata.process.kinds import HandleKind, kind_of, threaded_methods
from mpdata.process.walk import ATOMS, attributes, walk
from mpdata.report.findings import ERROR, NOTE, WARNING

# What the caller prints to. A dataset may hold one, and it is not a data file.
CALLERS_STREAMS: list[object] = []


class Handle(NamedTuple):
    path: str
    value: object
    identity: tuple[str, str]  # its class and its file
    kind: HandleKind


def type_name(value: object) -> str:
    cls, kind = type(value), kind_of(value)
    package = str(cls.__module__).partition(".")[0].lstrip("_")
    if kind and package == "builtins":  # Some extension types do not name their library.
        package = kind.classes[0].partition(".")[0]
    hidden = package in ("builtins", "main__", "mp_main__")
    return cls.__name__ if hidden else f"{package}.{cls.__name__}"


def is_handle(value: object) -> bool:
    """Whether the value is a handle that plain pickle refuses."""
    return (kind := kind_of(value)) is not None and not kind.pickles


def handle_fix(value: object) -> str:
    """The fix for a handle, or "" where the usual one works."""
    kind = kind_of(value)
    if kind and kind.reopens and _is_writable(kind, value):
        return "Open it read-only, close it first, or use mpdata.lazy(opener, *args)."
    return kind.advice(type_name(value)) if kind else ""


def open_handles(held: Iterable[tuple[str, object]]) -> list[Handle]:
    """The outermost open handles: a zip file, and not the file that it reads from."""
    found: list[Handle] = []
    inner: set[int] = set()
    for path, value in held:
        if (kind := kind_of(value)) and not kind.pickles and id(value) not in inner:
            parts = [part for _, part in walk(value, seen={id(type(value))})]
            inner.update(map(id, parts))
            with contextlib.suppress(Exception):  # Each library has its own error for "closed".
                file = kind.file_name(value, parts)
                if file is not None and value not in CALLERS_STREAMS:
                    found.append(Handle(path, value, (type_name(value), file), kind))
    return found


def _is_writable(kind: HandleKind, value: object) -> bool:
    with contextlib.suppress(Exception):
        return bool(set(kind.mode(value)) & set("wax+"))
    return False


def shared_by_fork(target: CheckTarget) -> Iterator[tuple[Handle, Symptom]]:
    """The handles that a forked worker would inherit and that mpdata does not repair."""
    held = list(target.held())
    is_protected = target.uses_mpdata_loader or any(registry.is_protected(v) for _, v in held)
    names_used = target.names_used()
    for handle in open_handles(held):
        path, value, (name, _), kind = handle
        is_cured = (kind.reopens or kind.seeks) and not _is_writable(kind, value)
        if is_protected and is_cured and not threaded_methods(value):
            continue
        message, severity = f"{path} is an open {name} that all workers share", WARNING
        if not kind.is_safe_to_share(value, names_used):
            message += ", so their reads can return wrong data with no error"
            severity = ERROR
        yield handle, Symptom("MP201", path, message, severity, ("fork",), fix=handle_fix(value))


def accelerator_tensors(target: CheckTarget) -> Iterator[Symptom]:
    for path, value in target.held():
        if issubclass(type(value), torch.Tensor) and value.device.type not in ("cpu", "meta"):
            yield Symptom("MP210", path, f"{path} is a tensor on {value.device}")
            return


def stale_epochs(target: CheckTarget) -> Iterator[Symptom]:
    """A ``set_epoch`` that only assigns an attribute changes the parent's copy alone."""
    if target.has_loader and not target.is_persistent:
        return
    for path, value in contents(target.dataset, "dataset", set()):
        method = getattr(type(value), "set_epoch", None)
        if type(method) is not types.FunctionType or method.__module__.startswith("mpdata."):
            continue
        state = attributes(value)
        if "super" in method.__code__.co_names or any(map(_is_shared, state.values())):
            continue
        steps = dis.get_instructions(method)
        for name in (step.argval for step in steps if step.opname == "STORE_ATTR"):
            if issubclass(type(state.get(name, getattr(type(value), name, None))), ATOMS):
                message = (
                    f"{path}.set_epoch assigns {path}.{name} in the parent only, so persistent "
                    "workers stay in their first epoch"
                )
                severity = ERROR if target.is_persistent else NOTE
                place = method.__code__.co_filename, method.__code__.co_firstlineno
                yield Symptom("MP208", f"{path}.set_epoch", message, severity, place=place)
                return


def _is_shared(value: Any) -> bool:
    if issubclass(type(value), torch.Tensor):
        return value.numel() == 1 and value.is_shared()
    return str(type(value).__module__).startswith("multiprocessing.")
