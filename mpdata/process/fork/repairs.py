"""What happens at a fork, once any object is protected.

A fork pickles nothing: parent and child share each descriptor, and with it a file's position or a
connection. ``inherited`` cures that without looking at any object. The child then searches a
fixed number of objects for what no descriptor shows, and leaves those to ``held``.
"""

import gc
import re
import socket
import sys
import threading
import warnings
from collections.abc import Iterable
from itertools import islice

from mpdata.process import epoch, handles, kinds, private, protected
from mpdata.process.fork import held, hooks
from mpdata.process.fork.held import Found
from mpdata.process.fork.inherited import Inherited
from mpdata.process.walk import is_sampled, walk

BUDGET = 400  # How many objects a child looks at.
LARGE_BUDGET = 10_000  # For an LMDB lock file that the first search does not account for.

_local = threading.local()


def install() -> None:
    """Repair every later fork."""
    iter(kinds.KINDS)  # This imports the kinds now, because an import in a fork hook can deadlock.
    hooks.on_fork(_before, _in_parent, _in_child)


def _before() -> None:
    _local.fork = Fork()


def _in_parent() -> None:
    vars(_local).pop("fork").resume()


def _in_child() -> None:
    # Collecting the parent's garbage can hang, as when a decoder waits for its threads to end.
    collects = gc.isenabled()
    gc.disable()
    try:
        vars(_local).pop("fork").repair()
    finally:
        if collects:
            gc.enable()


class Fork:
    """One fork. The parent makes this just before it, and the child calls ``repair``."""

    def __init__(self) -> None:
        self.has_threads = threading.active_count() > 1
        self.cached = handles.cached()
        self.failure = ""
        self.switch_interval: float | None = None
        try:
            self.disposable = handles.disposable()
            epoch.share_all()
            self.inherited = Inherited()
            if self.has_threads and self.inherited.has_sqlite():
                self.switch_interval = sys.getswitchinterval()
                held.let_threads_leave_sqlite()
        except Exception as error:
            self.disposable, self.failure = set(), f"Cannot prepare for a fork: {error}"

    def resume(self) -> None:
        if self.switch_interval is not None:
            sys.setswitchinterval(self.switch_interval)

    def repair(self) -> None:
        self.resume()
        private.abandon_imports()
        private.abandon_pyav_converter()
        worker = private.ForkedWorker.find()
        try:
            if worker and not self.failure:
                self._repair_worker(worker)
            elif not self.failure:
                self._repair_other()
        except Exception as error:
            self.failure = f"Cannot repair what a forked process inherits: {error}"
        if self.failure and worker:
            worker.replace_dataset(held.Refusal(held.Stuck(None, self.failure)))
        elif self.failure:
            found = _search(_all_protected(), BUDGET)
            shared = [v for _, v in found if (kind := kinds.kind_of(v)) and not kind.pickles]
            held.refuse([held.Stuck(handle, self.failure) for handle in shared], found)
        handles.forget_inherited([h for h in self.cached if id(h) not in self.disposable])

    def _repair_worker(self, worker: private.ForkedWorker) -> None:
        roots = [(worker.dataset, "dataset"), (worker.collate_fn, "loader.collate_fn")]
        if protected.is_protected(worker.init_fn):  # The setup of mpdata's loader holds them all.
            roots = [(worker.init_fn, "loader")]
        found = _search(roots, BUDGET)
        values = [value for _, value in found]
        if not any(map(protected.is_protected, values)):
            # Torch's loader over a plain dataset stays as it is, unless the search was partial.
            if is_sampled(values, BUDGET):
                self._repair_other()
            return
        problems, peers = self.inherited.own_files(), {}
        if worker.count > 1:
            peers = self.inherited.drop_connections(private.store_ports(values))
        for path, value in found:
            if issubclass(type(value), socket.socket) and value.fileno() in peers:
                peers[value.fileno()] += f" ({path})"
        if problems or peers:
            worker.add_to_errors(lambda text: [*problems, *_lost_connections(text, peers)])
        held.refuse(held.without_threads(found), found)
        if stuck := self._recover(roots, found):
            self.failure = stuck[0].message
        gc.freeze()

    def _repair_other(self) -> None:
        """Such a child may never read a dataset, so only a handle that is stuck refuses."""
        if not (roots := _all_protected()):
            return
        problems = self.inherited.own_files()
        if self.has_threads or "lmdb" in sys.modules:
            found = _search(roots, BUDGET)
            held.refuse(self._recover(roots, found), found)
        for problem in problems:
            warnings.warn(problem, stacklevel=1)

    def _recover(self, roots: list[tuple[object, str]], found: Found) -> list[held.Stuck]:
        stuck = held.renew_locks(found, self.cached) if self.has_threads else []
        if "lmdb" in sys.modules:
            cached = _search([(handle, "a cached handle") for handle in self.cached], BUDGET)
            if held.misses_environments(found + cached, self.inherited.paths()):
                found = _search(roots, LARGE_BUDGET)
            stuck += held.reopen_environments(found, cached, self.has_threads)
        return stuck


def _all_protected() -> list[tuple[object, str]]:
    instances = protected.instances(BUDGET)
    return [(one, getattr(type(one), "_mpdata_name", "dataset")) for one in instances]


def _search(roots: Iterable[tuple[object, str]], budget: int) -> Found:
    seen: set[int] = set()
    every = (found for root, name in roots for found in walk(root, name, seen, budget=budget))
    return list(islice(every, budget))


def _lost_connections(error: str, peers: dict[int, str]) -> list[str]:
    """What to add to a worker's error, if it may come from a connection that the worker lost."""
    if not peers or not re.search("connect|socket|broken pipe", error, re.IGNORECASE):
        return []
    named = ", ".join(sorted(set(peers.values()), key=len, reverse=True)[:5])
    return [
        f"This forked worker gave up the main process's connections to {named}, because workers "
        "that share one get each other's answers. If the error comes from a client that cannot "
        "reconnect, give each worker its own: self.client = mpdata.lazy(connect, *args)."
    ]
