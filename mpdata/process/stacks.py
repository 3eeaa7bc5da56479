"""Get the stack of another process, even of one that is stuck in C and holds the GIL."""

import contextlib
import faulthandler
import linecache
import mmap
import os
import re
import signal
import time
from typing import NamedTuple

from mpdata.process.shared import SharedFile

# A process ignores this signal by default, and job schedulers do not use it. Windows has none.
SIGNAL: int | None = getattr(signal, "SIGURG", None)
PATIENCE, POLL = 2.0, 0.02  # Seconds.
FRAME = re.compile(r'  File "(.*)", line (\d+) in (.*)')


class Frame(NamedTuple):
    file: str
    line: int
    function: str

    def __str__(self) -> str:
        code = linecache.getline(self.file, self.line).strip()
        return f'  File "{self.file}", line {self.line}, in {self.function}\n    {code}'.rstrip()


def threads_in(dump: str) -> list[list[Frame]]:
    """The frames of each thread in the last of faulthandler's dumps, innermost last."""
    threads = dump.replace("\r\n", "\n").rpartition("Timeout (")[2].split("\n\n")
    return [
        [Frame(_unescaped(file), int(line), name) for file, line, name in reversed(frames)]
        for frames in map(FRAME.findall, threads)
        if frames
    ]


def _unescaped(path: str) -> str:
    """Faulthandler writes ASCII. A Windows path is left alone, as it has backslashes of its own."""
    with contextlib.suppress(UnicodeError):
        return path.encode("ascii").decode("unicode_escape") if os.sep == "/" else path
    return path


class StackFile:
    """A nameless file in which one child process writes its stack for the parent."""

    def __init__(self) -> None:
        self._file = SharedFile.create(0, prefer_memory=True)
        self._read = 0

    def listen(self) -> None:
        """In the child, answer the parent's requests from now on."""
        if SIGNAL is not None:
            faulthandler.unregister(SIGNAL)  # A forked child inherits its parent's registration.
            # Other threads may be running, and it is not safe to read their frames meanwhile.
            faulthandler.register(SIGNAL, self._file.fd, all_threads=False, chain=True)

    def write_after(self, seconds: float) -> None:
        """In the child, where no signal can ask: write the stack unless called again in time."""
        if SIGNAL is None:
            faulthandler.dump_traceback_later(seconds, repeat=True, file=self._file.fd)

    def ask(self, pid: int) -> list[Frame]:
        """In the parent, the stack of the child's main thread. It is empty if none comes."""
        size = os.fstat(self._file.fd).st_size
        if SIGNAL is not None:
            self._read = size
            with contextlib.suppress(OSError):
                os.kill(pid, SIGNAL)
            for _ in range(round(PATIENCE / POLL)):
                time.sleep(POLL)
                earlier, size = size, os.fstat(self._file.fd).st_size
                if self._read < earlier == size:
                    break
        if size == self._read:
            return []
        # A read would move the position in the file, which the child shares.
        with mmap.mmap(self._file.fd, size, access=mmap.ACCESS_READ) as dumps:
            threads = threads_in(dumps[self._read :].decode("ascii", "replace"))
        return threads[-1] if threads else []
