"""Control what a process that is not forked imports as it starts."""

import contextlib
import functools
import multiprocessing
import sys
from collections.abc import Iterator

from mpdata.process import definitions, private
from mpdata.process.locks import process_lock
from mpdata.process.spawn import tensors

# Safe to import before a fork. The forkserver gets those that this process has imported.
PRELOADED = ("h5py", "soundfile", "soxr", "PIL.Image", "simplejpeg")

is_unguarded = False


@contextlib.contextmanager
def starting(method: str) -> Iterator[None]:
    """While this is open, this thread's new processes never run the user's loop again.

    Other threads notice nothing, and no lock is held while the caller's code runs.
    """
    global is_unguarded
    # The flag stays set: importing the script for a later, guarded loader would run this one too.
    if not is_unguarded and unguarded_at() is not None:
        is_unguarded = True
    if method == "fork":
        yield
        return
    tensors.warn_of_old_copies()
    if is_unguarded:
        with process_lock("starting"):
            _allow_skipping_main()
    # With no file to import, the script's classes and functions go by value, as a notebook's do.
    token = definitions.skips_main.set(is_unguarded)
    try:
        if method == "forkserver":
            _start_forkserver()
        yield
    finally:
        definitions.skips_main.reset(token)


@functools.cache
def _allow_skipping_main() -> None:
    private.skip_main_when(definitions.skips_main.get)


def _start_forkserver() -> None:
    """Start the server, unless it runs already, with the modules that every worker needs."""
    from multiprocessing import forkserver

    ours = [name for name in list(sys.modules) if name.startswith("mpdata.") or name in PRELOADED]
    with process_lock("starting"):
        users = private.forkserver_preload()
        names = dict.fromkeys([*users, "mpdata.loader.server", *ours])
        names.pop("mpdata.__main__", None)
        multiprocessing.set_forkserver_preload(list(names))
        try:
            forkserver.ensure_running()
        finally:
            multiprocessing.set_forkserver_preload(users)


def unguarded_at() -> tuple[str, int] | None:
    """The main script's current file and line, if no main guard encloses that line."""
    path = definitions.script_file()
    if path is None or multiprocessing.parent_process() is not None:
        return None
    lines, guards = definitions.running_lines(), definitions.main_guards(path)
    if any(guard.lineno <= line <= (guard.end_lineno or 0) for guard in guards for line in lines):
        return None
    return (path, lines[-1]) if lines else None
