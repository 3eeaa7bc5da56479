"""Give a new process the parent's globals and class attributes, or say which ones it lacks.

The parent cannot know what an import gives in the worker. So it sends a summary of each variable
and, where that is cheap, a pickle. The worker loads a pickle only if its own value differs.
"""

import collections
import dataclasses
import importlib
import reprlib
import sys
import warnings
from collections.abc import Callable
from typing import Any

from mpdata.process import definitions
from mpdata.process.spawn.reads import Key, Variable
from mpdata.process.spawn.summary import Summary, summarise

MISSING = object()
BLANKS = (type(None), int, float, dict, list, set, collections.deque)  # How a cache may start.


@dataclasses.dataclass
class Sent:
    """One variable, as the parent has it."""

    key: Key
    summary: Summary
    shown: str
    is_assigned: bool  # The main script assigns it in a part that no worker runs.
    is_workers_own: bool
    may_be_cache: bool
    filled: frozenset[str]  # The attributes that workers fill in themselves.
    parcel: Any = None  # What ``receive`` loads, if it was packed.
    reason: str = ""  # Why it was not packed.


def describe(key: Key, variable: Variable) -> Sent:
    """The variable without its parcel. It has a ``reason`` if it should not get one."""
    summary = summarise(variable.value, variable.filled)
    in_script = key[:2] == ("__main__", "")
    is_guarded = in_script and key.name in definitions.assigned_under_guard()
    keeps_handle = variable.is_holder and summary.has_own_parts
    is_own = (variable.is_set_in_workers or keeps_handle) and not is_guarded
    is_assigned = in_script and not is_own and key.name in definitions.assigned_late()
    may_be_cache = summary.has_own_parts or not variable.is_set_elsewhere
    sent = Sent(
        key, summary, shown(variable.value), is_assigned, is_own, may_be_cache, variable.filled
    )
    if is_own:
        sent.reason = "the code that workers run changes it too"
    elif summary.has_own_parts and not is_assigned:
        sent.reason = "it holds something that each process needs its own of"
    elif summary.is_large and not is_assigned:
        sent.reason = "it is large"
    return sent


def shown(value: Any) -> str:
    """A short text for the value. It runs none of the program's code."""
    if value is None or type(value) in (bool, int, float, str):
        return reprlib.repr(value)
    is_sized = type(value) in (list, tuple, dict, set)
    return f"a {type(value).__name__}" + (f" of {len(value):,}" if is_sized else "")


def receive(variables: list[Sent], load: Callable[[Any], object]) -> None:
    """In the new process, take each of the parent's values that is needed, or warn."""
    loaded: dict[int, object] = {}
    for sent in variables:
        try:
            ours = _scope(sent.key).get(sent.key.name, MISSING)
        except (ImportError, AttributeError):
            continue  # Then no code here can read it either.
        if not _is_stale(sent, ours):
            continue
        reason = sent.reason
        if sent.parcel is not None and not (sent.is_workers_own and ours is not MISSING):
            try:
                if id(sent.parcel) not in loaded:
                    loaded[id(sent.parcel)] = load(sent.parcel)
                assign(sent.key, loaded[id(sent.parcel)])
                continue
            except Exception as error:
                reason = f"it failed to load ({type(error).__name__}: {error})"
        there = "undefined" if ours is MISSING else shown(ours)
        there = "differs" if there == sent.shown else f"is {there}"
        warnings.warn(
            f"{sent.key} is {sent.shown} in the main process, but {there} in this worker. It was "
            f"not sent, because {reason}. Keep the value on the dataset, or set it in "
            "worker_init_fn.",
            RuntimeWarning,
            stacklevel=1,
        )


def assign(key: Key, value: object) -> None:
    if key.owner:
        setattr(_owner(key), key.name, value)
    else:
        definitions.set_globals(key.module, {key.name: value})


def _is_stale(sent: Sent, ours: Any) -> bool:
    if ours is MISSING:
        return sent.parcel is not None or not sent.is_workers_own
    theirs, summary = sent.summary, summarise(ours, sent.filled)
    if sent.parcel is not None and not sent.is_workers_own:
        # A digest does not show which memory is shared, nor all of a large value or a handle.
        is_unsure = theirs.is_large or (theirs.has_own_parts and sent.is_assigned)
        if theirs.is_shared or is_unsure:
            return True
    if summary.digest == theirs.digest or summary.digest_without_pid == theirs.digest_without_pid:
        return False
    if sent.parcel is None and summary.steady_digest == theirs.steady_digest:
        return False
    if sent.is_workers_own:
        is_blank = isinstance(ours, BLANKS) and not ours
        mentions_pid = theirs.digest != theirs.digest_without_pid
        return not (theirs.has_own_parts or mentions_pid or (is_blank and sent.may_be_cache))
    return sent.is_assigned or not definitions.asks_which_process(sent.key.module, sent.key.name)


def _scope(key: Key) -> Any:
    return vars(_owner(key)) if key.owner else definitions.globals_of(key.module)


def _owner(key: Key) -> object:
    owner = sys.modules.get(key.module) or importlib.import_module(key.module)
    for name in key.owner.split("."):
        owner = getattr(owner, name)
    return owner
