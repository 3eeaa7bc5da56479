"""LMDB's environments, and what is opened from them. Its classes claim to be built in."""

import os
import weakref
from typing import Any

from mpdata.errors import unreadable
from mpdata.process.descriptors import locate
from mpdata.process.kinds import KINDS, HandleKind, Recipe, closed_file, require_read_only
from mpdata.process.locks import process_lock

# LMDB allows one environment for each path and process, so all datasets share it.
_environments: "weakref.WeakValueDictionary[str, Any]" = weakref.WeakValueDictionary()


@KINDS.register
class Environment(HandleKind):
    label = "LMDB environment"
    classes = ("lmdb.Environment", "builtins.Environment")
    openers = ("lmdb.open", "lmdb.Environment")
    parts = ("begin", "cursor", "open_db")
    suffixes, priority = (".lmdb", ".mdb"), 1  # It also takes every folder, whatever its name.
    seeks = False
    tracks_changes = True

    def matches(self, path: str) -> bool:
        return os.path.isdir(path) or super().matches(path)

    def open(self, path: str) -> object:
        return lmdb_environment(path, {})

    def recipe(self, environment: Any) -> Recipe:
        if not (flags := flags_of(environment)):
            return closed_file, ()
        require_read_only(flags["readonly"])
        path = environment.path()
        path = locate(os.path.join(path, "data.mdb") if flags["subdir"] else path)
        # A copy that is made in this process has to share the environment.
        remember(environment, os.path.dirname(path) if flags["subdir"] else path)
        options = {name: flags[name] for name in ("lock", "readahead", "meminit")}
        return lmdb_environment, (path, {**options, "max_readers": environment.max_readers()})

    def close(self, environment: object) -> None:
        """Datasets share an environment, so it closes with the last of them."""

    def file_name(self, environment: Any, inner: list[object]) -> str:
        return environment.path()


@KINDS.register
class Transaction(HandleKind):
    """It works in a forked worker, but cannot be sent to a spawned one."""

    label = "LMDB transaction"
    classes = tuple(
        f"{package}.{name}"
        for package in ("lmdb", "builtins")
        for name in ("Transaction", "Cursor", "_Database")
    )
    seeks = False
    tracks_changes = True

    def recipe(self, transaction: object) -> Recipe:
        raise OSError("it does not say which environment it belongs to. Keep the environment alone")

    def advice(self, name: str) -> str:
        return "Keep mpdata.lazy(lmdb.open, path, readonly=True), and begin() for each item."


def lmdb_environment(path: str, options: dict[str, Any]) -> object:
    """This process's one environment for a path."""
    if os.path.basename(path) == "data.mdb":
        path = os.path.dirname(path)
    is_folder = os.path.isdir(path)
    if is_folder and not os.path.exists(os.path.join(path, "data.mdb")):
        raise unreadable(path, "it is a folder, and no LMDB database. Pass the files in it.")
    try:
        import lmdb
    except ImportError:
        raise unreadable(path, "LMDB needs the lmdb package. Run: pip install lmdb") from None
    options = {"readonly": True, "lock": False, "subdir": is_folder, "max_dbs": 128, **options}
    with process_lock("lmdb"):
        return already_open(path) or remember(lmdb.open(path, **options), path)


def remember(environment: object, path: str) -> object:
    _environments[os.path.realpath(path)] = environment
    return environment


def already_open(path: str) -> object | None:
    environment = _environments.get(os.path.realpath(path))
    return environment if flags_of(environment) else None


def flags_of(environment: Any) -> dict[str, bool]:
    """Its flags, or none if it is closed."""
    try:
        return environment.flags()
    except Exception:  # lmdb.Error is the only sign that it is closed.
        return {}
