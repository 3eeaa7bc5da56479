"""Bytes that all workers map instead of copy.

They live in nameless temporary files, which need no /dev/shm and leave nothing behind after a
kill. Small blocks share a file, so that a thousand datasets cost two descriptors.
"""

import contextlib
import ctypes
import mmap
import os
import sys
import tempfile
import weakref
from collections.abc import Sequence
from multiprocessing import context, reduction
from typing import Any, BinaryIO, TypeVar

from mpdata.errors import TransferError
from mpdata.process.locks import process_lock

File = TypeVar("File", bound="SharedFile")

SEGMENT_SIZE = 16 << 20
ALIGNMENT = 64
MFD_CLOEXEC = 1

# Keyed by pid: a forked child must not append to its parent's file.
_filling: "weakref.WeakValueDictionary[int, Segment]" = weakref.WeakValueDictionary()


def launching() -> Any:
    """The process object that is being pickled for, while spawn or forkserver starts one."""
    return context.get_spawning_popen()


class SharedFile:
    """Owns a descriptor, and passes it to a process that is being spawned."""

    def __init__(self, fd: int, writable: bool = True) -> None:
        weakref.finalize(self, os.close, fd).atexit = False
        self.fd = fd
        self.writable = writable

    @classmethod
    def create(cls: type[File], size: int, prefer_memory: bool = False) -> File:
        """A nameless file. Linux can keep one in memory, outside the limit of /dev/shm."""
        if prefer_memory and (fd := _file_in_memory()) >= 0:
            file: BinaryIO = open(fd, "r+b", buffering=0)  # noqa: SIM115
        else:
            file = tempfile.TemporaryFile(prefix="mpdata-", buffering=0)  # noqa: SIM115
        with file:
            file.truncate(size)
            return cls(os.dup(file.fileno()))

    def map_part(self, start: int, length: int) -> mmap.mmap:
        """Map a part, and lengthen the file to hold it. Windows does that by itself."""
        if sys.platform != "win32" and os.fstat(self.fd).st_size < start + length:
            os.ftruncate(self.fd, start + length)
        return mmap.mmap(self.fd, length, offset=start)

    def reserve(self, start: int, length: int) -> None:
        """Claim the space now, so that a full disk raises an error and not SIGBUS later."""
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(self.fd, start, length)
        elif sys.platform != "win32":
            with open(self.fd, "wb", closefd=False) as file:
                file.seek(start)
                file.write(bytes(length))

    def __reduce__(self) -> tuple[Any, ...]:
        if sys.platform == "win32":
            import msvcrt

            passed = launching().duplicate_for_child(msvcrt.get_osfhandle(self.fd))
        else:
            passed = reduction.DupFd(self.fd)
        return _attach, (type(self), passed, self.writable)


class Segment(SharedFile):
    """A file that is mapped whole, and filled from its start."""

    def __init__(self, fd: int, writable: bool = True) -> None:
        super().__init__(fd, writable)
        self.map = mmap.mmap(fd, 0, access=mmap.ACCESS_WRITE if writable else mmap.ACCESS_READ)
        self.used = 0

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


def _file_in_memory() -> int:
    """The descriptor of a new file in memory, or -1 if the system does not allow one."""
    # Conda's builds of Python lack os.memfd_create.
    create = getattr(ctypes.CDLL(None), "memfd_create", None) if sys.platform == "linux" else None
    return -1 if create is None else create(b"mpdata", MFD_CLOEXEC)


def _attach(cls: type[File], passed: Any, writable: bool) -> File:
    if sys.platform == "win32":
        import msvcrt

        fd = msvcrt.open_osfhandle(passed, os.O_RDWR if writable else os.O_RDONLY)
    else:
        fd = passed.detach()
    os.set_inheritable(fd, False)
    return cls(fd, writable)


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
    small, pid = size <= SEGMENT_SIZE // 4, os.getpid()
    with process_lock("shared"):
        segment = _filling.get(pid)
        if small and segment is not None and segment.used + size <= SEGMENT_SIZE:
            with contextlib.suppress(OSError):
                return segment.append(parts, size)
        for prefer_memory in (False, True):
            try:
                segment = Segment.create(SEGMENT_SIZE if small else size, prefer_memory)
                block = segment.append(parts, size)
            except OSError as error:
                failure = error
                continue
            if small:
                _filling[pid] = segment
            return block
    raise TransferError(
        f"Cannot store {size:,} bytes for workers in the temporary folder: {failure}\n"
        "Free some space there, or set TMPDIR to a folder that can be written."
    )
