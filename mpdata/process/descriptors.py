"""Find the file behind a descriptor or a name that was relative when it was opened."""

import contextlib
import os
import stat
import sys

# The working directories in which datasets were made: a relative name was opened in one of them.
folders: set[str] = set()


def open_files() -> dict[int, os.stat_result]:
    """The descriptors of this process that are regular files. Empty on Windows."""
    found = {}
    with contextlib.suppress(OSError):
        for fd in map(int, os.listdir("/dev/fd") if os.name == "posix" else ()):
            with contextlib.suppress(OSError):  # The listing's own descriptor is closed by now.
                if stat.S_ISREG((status := os.fstat(fd)).st_mode):
                    found[fd] = status
    return found


def path_of(fd: int) -> str:
    """Where the system says that a descriptor's file is now, or "" if it cannot say."""
    with contextlib.suppress(OSError):
        if sys.platform == "linux":
            return os.readlink(f"/proc/self/fd/{fd}")
        if sys.platform == "darwin":
            import fcntl

            return os.fsdecode(fcntl.fcntl(fd, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
    return ""


def locate(name: object, fd: int | None = None) -> str:
    """The absolute path of a file that is open under ``name``, even after a ``chdir``."""
    text = os.fsdecode(name) if isinstance(name, str | bytes | os.PathLike) else ""
    guesses = [os.path.join(folder, text) for folder in (os.getcwd(), *folders)]
    if fd is not None:
        found = _among([*guesses, path_of(fd)], [os.fstat(fd)])[:1]
    elif os.path.isabs(text):
        found = _among([text], list(open_files().values()))
    else:
        files = open_files()
        tail = os.sep + os.path.normpath(text).rpartition(".." + os.sep)[2]
        found = _among(guesses, list(files.values()))
        found = found or _among([p for p in map(path_of, files) if p.endswith(tail)], [])
    if len(found) != 1:
        raise OSError(f"its file, {name!r}, was moved, replaced or deleted, or has no clear path")
    return found[0]


def _among(paths: list[str], wanted: list[os.stat_result]) -> list[str]:
    """The distinct files among the paths. If ``wanted`` is not empty, only those that are in it."""
    found: dict[str, str] = {}
    for path in filter(os.path.isfile, paths):
        status = os.stat(path)
        if not wanted or any(os.path.samestat(status, other) for other in wanted):
            found.setdefault(os.path.realpath(path), path)
    return list(found.values())
