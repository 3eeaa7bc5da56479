"""Pickle what a worker is sent, as spawn would, and name every value that fails."""

import pickle
import sys
import types
from multiprocessing import context
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch

from mpdata.diagnose.faults import Symptom
from mpdata.diagnose.inspect.held_objects import handle_fix, is_handle, type_name
from mpdata.diagnose.target import CheckTarget
from mpdata.errors import TransferError
from mpdata.process import definitions, registry
from mpdata.process.culprits import path_to
from mpdata.process.pickler import Pickler
from mpdata.process.walk import attributes, is_users
from mpdata.report.findings import ERROR, NOTE, WARNING

MAX_ATTEMPTS = 8
FORK_ONLY = "created in a fork context"


class _FakeProcess:
    """Takes the place of a new process and of the pipe to it."""

    size = 0

    def write(self, data: bytes) -> None:
        self.size += memoryview(data).nbytes

    def duplicate_for_child(self, fd: int) -> int:
        return fd

    DupFd = int


class _TrialPickler(ForkingPickler):
    """The stock pickler. It leaves out the culprits that are known, so as to reach the next."""

    def __init__(
        self, process: _FakeProcess, culprits: dict[int, Symptom], target: CheckTarget
    ) -> None:
        super().__init__(process)
        self.process, self.culprits, self.target = process, culprits, target
        self.last: object = None
        self.ours = Pickler("launch")

    def reducer_override(self, value: Any) -> Any:
        if id(value) in self.culprits or is_sendable_tensor(value):
            return int, ()
        self.last = value
        if registry.is_protected(value):
            return self.pickle_as_protected(value)
        if is_handle(value):
            pickle.dumps(value)  # so that the handle gets the blame, and not a part of it
        elif _is_lost_with_main(value) and self.target.unguarded_at is None:
            raise pickle.PicklingError
        elif _trips_pickle(value):
            path = _path_of(self.target, value)
            message = (
                f"{path} is a {type_name(value)}, whose __getattr__ does not raise "
                "AttributeError when pickle asks for __setstate__"
            )
            fails_here = attributes(value) or sys.version_info < (3, 11)
            message += "" if fails_here else ", so it cannot reach a worker on Python 3.10"
            severity = ERROR if fails_here else WARNING
            self.culprits[id(value)] = Symptom("MP204", path, message, severity)
            return int, ()
        return NotImplemented

    def pickle_as_protected(self, value: Any) -> Any:
        """Pickle the value with mpdata's pickler, and pass on what that leaves out."""
        try:
            payload, outside = self.ours.pack(value)
        except TransferError as error:
            self.last = self.ours.last_seen
            raise error.__cause__ or error from None
        self.process.size += len(payload)
        return list, (outside,)


def is_sendable_tensor(value: Any) -> bool:
    """Whether torch can send this tensor. Trying it would fill shared memory for nothing."""
    return issubclass(type(value), torch.Tensor) and (value.is_leaf or not value.requires_grad)


def try_pickling(target: CheckTarget) -> tuple[list[Symptom], int]:
    """The symptoms, without their start methods, and the size of the pickle."""
    culprits: dict[int, Symptom] = {}
    alive = []  # Keeping the culprits alive stops their ids from being reused.
    parts = list(target.parts().values())
    for _ in range(MAX_ATTEMPTS):
        process = _FakeProcess()
        pickler = _TrialPickler(process, culprits, target)
        # Locks, queues and shared tables can be pickled only while a process is being started.
        context.set_spawning_popen(process)  # type: ignore[arg-type]
        try:
            pickler.dump(
                pickler.pickle_as_protected(parts)[1] if target.uses_mpdata_loader else parts
            )
            break
        except Exception as error:
            if id(pickler.last) in culprits:  # mpdata's pickler cannot skip a known culprit
                break
            alive.append(pickler.last)
            culprits[id(pickler.last)] = _explain(target, pickler.last, error)
        finally:
            context.set_spawning_popen(None)
    return list(culprits.values()), process.size


def _is_lost_with_main(value: object) -> bool:
    is_definition = issubclass(type(value), type | types.FunctionType)
    return is_definition and definitions.in_main(value) and not definitions.reimported(value)


def _trips_pickle(value: object) -> bool:
    cls: Any = type(value)
    if not (hasattr(cls, "__getattr__") and is_users(cls)) or hasattr(cls, "__setstate__"):
        return False
    if cls.__reduce_ex__ is not object.__reduce_ex__ or cls.__reduce__ is not object.__reduce__:
        return False
    try:
        cls.__new__(cls).__setstate__  # noqa: B018
    except (AttributeError, TypeError):
        return False
    except Exception:
        pass
    return True


def _path_of(target: CheckTarget, culprit: object) -> str:
    """A class is named by its first instance, since that is what the user can find."""
    return path_to(culprit, target.parts(), or_instance=True) or "a value in dataset"


def _explain(target: CheckTarget, culprit: Any, error: Exception) -> Symptom:
    path, what = _path_of(target, culprit), type_name(culprit)
    if FORK_ONLY in str(error):
        message = f"{path} was made for forked processes, so no other kind of worker was tried"
        fix = "To check those too, make it with multiprocessing.get_context('spawn')."
        return Symptom("MP220", path, message, NOTE, fix=fix)
    if is_handle(culprit):
        message = f"{path} is a handle ({what}), which cannot be pickled for a worker"
        return Symptom("MP201", path, message, fix=handle_fix(culprit))
    if issubclass(type(culprit), type | types.FunctionType):
        name = culprit.__qualname__
        if name.endswith("<lambda>"):
            why = "is a lambda"
        elif "<locals>" in name:
            why = f"needs {culprit.__name__}, which is defined inside a function"
        elif not definitions.in_main(culprit):
            why = f"needs {name}, which is not what its module has under that name"
        elif getattr(sys.modules["__main__"], "__file__", None):
            why = f"needs {name}, which only the main process defines"
        else:
            why = f"needs {name}, which is defined in a notebook or at the prompt"
        code = getattr(culprit, "__code__", None)
        place = (code.co_filename, code.co_firstlineno) if code else None
        fix = (
            "Use mpdata.DataLoader, call mpdata.worker_safe(dataset), "
            "or define it at the top level of a module."
        )
        fix = fix if path.startswith("dataset") else ""
        message = f"{path} {why}, so a worker cannot import it"
        return Symptom("MP202", path, message, fix=fix, place=place)
    if isinstance(error, KeyError) and hasattr(type(culprit), "__getattr__"):
        return Symptom("MP204", path, f"{path} is a {what}, whose __getattr__ raises {error!r}")
    reason = str(error).partition("\n")[0].rstrip(".")
    return Symptom("MP203", path, f"{path} ({what}) cannot be pickled for a worker: {reason}")
