"""Control what a process that is not forked imports as it starts."""

import contextlib
import multiprocessing
import sys
import threading
import types
from collections.abc import Iterator

from mpdata.process import definitions, private

# Safe to import before a fork. The forkserver gets those that this process has imported.
PRELOADED = ("torch", "numpy.random", "h5py", "soundfile", "soxr", "PIL.Image", "simplejpeg")

is_unguarded = False


@contextlib.contextmanager
def starting(method: str) -> Iterator[None]:
    """While this is open, new processes start quickly and never run the user's loop again."""
    global is_unguarded
    if method == "forkserver":
        ours = [
            name for name in list(sys.modules) if name.startswith("mpdata.") or name in PRELOADED
        ]
        names = dict.fromkeys([*private.forkserver_preload(), *ours])
        names.pop("mpdata.__main__", None)
        multiprocessing.set_forkserver_preload(list(names))
    main = sys.modules["__main__"]
    # The flag stays set: importing the script for a later, guarded loader would run this one too.
    is_unguarded = is_unguarded or unguarded_at() is not None
    if method == "fork" or not is_unguarded:
        yield
        return
    # With no file to import, the script's classes and functions go by value, as a notebook's do.
    stand_in = types.ModuleType("__main__")
    vars(stand_in).update(vars(main), __spec__=None, __file__=None)
    sys.modules["__main__"] = stand_in
    try:
        yield
    finally:
        sys.modules["__main__"] = main


def unguarded_at() -> tuple[str, int] | None:
    """The main script's current file and line, if no main guard encloses that line."""
    main = sys.modules["__main__"]
    path = definitions.main_script()
    if path is None or multiprocessing.parent_process() is not None:
        return None
    lines = []
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame is not None:
        if frame.f_globals is vars(main):
            lines.append(frame.f_lineno)
        frame = frame.f_back
    guards = definitions.main_guards(path)
    if any(guard.lineno <= line <= (guard.end_lineno or 0) for guard in guards for line in lines):
        return None
    return (path, lines[-1]) if lines else None
