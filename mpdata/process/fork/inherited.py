"""The descriptors that a child shares with its parent, whichever library opened them.

The child puts a new descriptor onto the same number, so no object has to be found or changed.
"""

import contextlib
import os
import socket
import stat
import sys
from collections.abc import Collection

from mpdata.process import descriptors, private

SQLITE_HEADER = b"SQLite format 3\0"


class Inherited:
    """This process's files and sockets. The parent notes them, since its positions move on."""

    def __init__(self) -> None:
        self._files: dict[int, tuple[os.stat_result, int]] = {}  # With the position of each.
        self._sockets: dict[int, os.stat_result] = {}
        for fd in map(int, os.listdir("/dev/fd")):
            with contextlib.suppress(OSError):  # It has been closed since, or cannot seek.
                status = os.fstat(fd)
                if fd > 2 and stat.S_ISREG(status.st_mode):
                    self._files[fd] = status, os.lseek(fd, 0, os.SEEK_CUR)
                elif fd > 2 and stat.S_ISSOCK(status.st_mode):
                    self._sockets[fd] = status

    def paths(self) -> list[str]:
        return list(map(descriptors.path_of, self._files))

    def has_sqlite(self) -> bool:
        return any(map(_is_sqlite, self._files))

    def own_files(self, updated_too: bool = False) -> list[str]:
        """Get an own position in each read-only file, and in read-write ones if asked.

        A file that cannot be opened again becomes unreadable, so that it gives no wrong data.
        Returns a sentence about each of those.
        """
        import fcntl

        problems = []
        for fd, (status, position) in self._files.items():
            if not _is_still(fd, status):
                continue
            flags = fcntl.fcntl(fd, fcntl.F_GETFL)
            access = flags & (os.O_ACCMODE | os.O_APPEND)
            # SQLite opens for writing by default, but seeks before every read and write.
            if access == os.O_RDONLY or (access == os.O_RDWR and (updated_too or _is_sqlite(fd))):
                try:
                    _reopen(fd, access | flags & getattr(os, "O_DIRECT", 0), position)
                except OSError as error:
                    problems.append(
                        f"This forked process could not open {descriptors.path_of(fd)} again "
                        f"({error.strerror}), so it cannot read that file. Keep the file in place "
                        "and readable while workers start."
                    )
                    _replace(fd, os.open(os.devnull, os.O_WRONLY))
        return problems

    def drop_connections(self, kept_ports: Collection[int]) -> dict[int, str]:
        """Put an unconnected socket in place of each TCP connection. Returns each one's peer.

        A log's connection stays: it carries no answers, and its handler would lose records.
        """
        logs = {connection.fileno() for connection in private.log_sockets()}
        peers = {}
        timeout = socket.getdefaulttimeout()
        socket.setdefaulttimeout(None)  # Or wrapping a socket would make the parent's non-blocking.
        for fd, status in self._sockets.items():
            if fd in logs or not _is_still(fd, status):
                continue
            with (
                contextlib.suppress(OSError),  # It listens, or is not connected.
                contextlib.closing(socket.SocketType(fileno=os.dup(fd))) as old,
            ):
                if (
                    old.family in (socket.AF_INET, socket.AF_INET6)
                    and old.type == socket.SOCK_STREAM
                ):
                    host, port = old.getpeername()[:2]
                    if port not in kept_ports:
                        _replace(fd, socket.SocketType(old.family).detach())
                        peers[fd] = f"{host}:{port}"
        socket.setdefaulttimeout(timeout)
        return peers


def _is_still(fd: int, status: os.stat_result) -> bool:
    """Another thread or fork hook may have closed the descriptor, and used its number again."""
    try:
        return os.path.samestat(os.fstat(fd), status)
    except OSError:
        return False


def _is_sqlite(fd: int) -> bool:
    try:
        return os.pread(fd, len(SQLITE_HEADER), 0) == SQLITE_HEADER
    except OSError:
        return False


def _reopen(fd: int, flags: int, position: int) -> None:
    # On Linux this link reaches the file even after it was renamed or deleted.
    path = f"/proc/self/fd/{fd}" if sys.platform == "linux" else descriptors.path_of(fd)
    own = os.open(path, flags)
    if not os.path.sameopenfile(fd, own):
        os.close(own)
        raise OSError(0, "it was replaced")
    _replace(fd, own)
    os.lseek(fd, position, os.SEEK_SET)


def _replace(fd: int, new: int) -> None:
    os.dup2(new, fd, inheritable=os.get_inheritable(fd))
    os.close(new)
