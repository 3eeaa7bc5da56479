"""Bytes that all workers map instead of copy.

They live in nameless temporary files, which need no /dev/shm and leave nothing behind after a
kill. Small blocks share a file, so that a thousand datasets cost two descriptors.
"""

import mmap
import os
import sys
import tempfile
import weakref
from collections.abc import Sequence
from multiprocessing import context, reduction
from typing import Any

from mpdata.errors import TransferError
from mpdata.process.locks import process_lock

SEGMENT_SIZE = 16 << 20
ALIGNMENT = 64

# Keyed by pid: a forked child must not append to its parent's file.
_filling: "weakref.WeakValueDictionary[int, Segment]" = weakref.WeakValueDictionary()


def launching() -> Any:
    """The process object that is being pickled for, while spawn or forkserver starts one."""
    return context.get_spawning_popen()


class Segment:
    """A mapped file. It owns the descriptor, and passes it to a process that is being spawned."""

    def __init__(self, fd: int, writable: bool = True) -> None:
        weakref.finalize(self, os.close, fd).atexit = False
        self.fd = fd
        self.writable = writable
        self.map = mmap.mmap(fd, 0, access=mmap.ACCESS_WRITE if writable else mmap.ACCESS_READ)
        self.used = 0

    def __reduce__(self) -> tuple[Any, ...]:
        if sys.platform == "win32":
            import msvcrt

            passed = launching().duplicate_for_child(msvcrt.get_osfhandle(self.fd))
        else:
            passed = reduction.DupFd(self.fd)
        return _attach, (passed, self.writable)

    def append(self, parts: Sequence[Any], size: int) -> "Block":
        # A full disk fails a write with an error, but a store into the map with SIGBUS.
        with open(self.fd, "wb", closefd=False) as file:
            file.seek(self.used)
            file.writelines(parts)
        block = Block(self, self.used, size)
        self.used += size + -size % ALIGNMENT
        # Pages that only a worker has touched would be reported as that worker's own memory.
        block.view[:: mmap.PAGESIZE].tobytes()
        return block


def _attach(passed: Any, writable: bool) -> Segment:
    if sys.platform == "win32":
        import msvcrt

        fd = msvcrt.open_osfhandle(passed, os.O_RDWR if writable else os.O_RDONLY)
    else:
        fd = passed.detach()
    os.set_inheritable(fd, False)
    return Segment(fd, writable)


class Block:
    """Part of a segment. A spawned process maps it; a plain pickle holds its bytes."""

    def __init__(self, segment: Segment, start: int, size: int) -> None:
        self.segment = segment
        self.start = start
        self.view = memoryview(segment.map)[start : start + size]

    def __reduce__(self) -> tuple[Any, ...]:
        if launching() is None:
            return share, (self.view.tobytes(),)
        return Block, (self.segment, self.start, len(self.view))

    def __deepcopy__(self, memo: dict[int, Any]) -> "Block":
        return self


def share(*parts: Any) -> Block:
    """Copy the buffers, end to end, to where workers can map them."""
    size = sum(memoryview(part).nbytes for part in parts)
    small = size <= SEGMENT_SIZE // 4
    pid = os.getpid()
    with process_lock("shared"):
        segment = _filling.get(pid)
        failure = None
        for place in (segment, _in_temporary_folder, _in_memory):
            try:
                if callable(place):
                    segment = place(SEGMENT_SIZE if small else size)
                elif not (small and segment and segment.used + size <= SEGMENT_SIZE):
                    continue
                assert segment is not None
                block = segment.append(parts, size)
            except OSError as error:
                failure = failure or error
                continue
            if small:
                _filling[pid] = segment
            return block
    raise TransferError(
        f"Cannot store {size:,} bytes for workers in the temporary folder: {failure}\n"
        "Free some space there, or set TMPDIR to a folder that can be written."
    )


def _in_temporary_folder(size: int) -> Segment:
    with tempfile.TemporaryFile(prefix="mpdata-", buffering=0) as file:
        file.truncate(size)
        return Segment(os.dup(file.fileno()))


def _in_memory(size: int) -> Segment:
    if sys.platform != "linux" or not hasattr(os, "memfd_create"):
        raise OSError("this system has no memory files")
    with open(os.memfd_create("mpdata"), "r+b", buffering=0) as file:
        file.truncate(size)
        return Segment(os.dup(file.fileno()))
