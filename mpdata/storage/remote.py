"""Files behind URLs, through fsspec."""

import asyncio
import collections
import contextlib
import errno
import functools
import math
import re
import uuid
from collections.abc import Callable, Coroutine, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, BinaryIO, TypeVar, cast

import numpy as np

from mpdata.errors import ReadError, unreadable, without_secrets
from mpdata.storage import network
from mpdata.storage.clients import Client, Entries, client_for
from mpdata.storage.network import Failure, Refused, Unreachable
from mpdata.storage.paths import WEB, absolute, is_hidden, is_pattern, split_url
from mpdata.storage.replies import NOT_A_FILE, Reply, Status
from mpdata.storage.store import CUT_SHORT, STORES, Range, Store, stamp_of
from mpdata.storage.streams import PAGE, Piece, RemoteFile, noting_failure, pieces, visit, widened

T = TypeVar("T")
Request = Callable[[Client], Coroutine[Any, Any, T]]

CHANGED = "it changed after the dataset was made. Make it anew."
GAP = 2**13  # Ranges that are closer than this share a request.
LISTED_AT = {8**n for n in range(1, 9)}  # A folder is listed after so many lookups in it,
LISTED_EACH = 125  # up to this many files for each lookup, so that a huge one costs little.
DEEPEST = 32  # A server may follow a link that leads back up.
# No request is spent on asking whether these are folders. Other names take one.
FILE_NAME = re.compile(r"(?i)\.(wav|flac|mp3|ogg|opus|jpe?g|png|webp|np[yz]|h5|hdf5|zip|tar)$")


@STORES.register
class RemoteStore(Store):
    """All URLs of one scheme.

    Each response states the file's size and version, and each read compares them with the stamp.
    So ``stat`` and ``check`` can answer from the last response or listing, with no request.
    """

    is_remote = True
    priority = -1  # A store that is made for a scheme comes first.

    def __init__(self, scheme: str = "", options: Mapping[str, object] | None = None) -> None:
        self.prefix, self._options = f"{scheme}://", dict(options or {})
        self._is_web, self._name = scheme in WEB, uuid.uuid4().hex
        self._known: Entries = {}  # By path. A web page lists files without their sizes.
        self._lookups: collections.Counter[str] = collections.Counter()  # By folder.
        self._failures = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteStore, (self.prefix.removesuffix("://"), self._options)

    @classmethod
    def for_url(cls, url: str, options: Mapping[str, object]) -> Store:
        return cls(url.partition("://")[0], options)

    def stat(self, path: str) -> Status:
        if (status := self._known.get(path) or self._look_up(path)) is None:
            # Not HEAD, which a signature for GET does not allow.
            reply = self._get(path, [(0, PAGE if visit.is_open else 1)])[0]
            if len(reply.data) > 1:
                pieces().add(self._key(path, reply.status), (reply.start, reply.data))
            self._known[path] = status = reply.status
        return status

    def open(self, path: str) -> BinaryIO:
        status = self.stat(path)
        fetch = functools.partial(self._piece, path, status)
        return RemoteFile(self._key(path, status), status[0], fetch)  # type: ignore[return-value]

    def read(self, path: str, stamp: int | None, limit: int) -> bytes | None:
        (reply,) = self._get(path, [(0, limit)], whole=True)
        self._require(path, reply.status, stamp)
        if reply.status[0] > limit:
            return None
        if len(reply.data) != reply.status[0]:
            raise unreadable(path, CHANGED)
        return reply.data

    def read_ranges(
        self, path: str, ranges: Sequence[Range], stamp: int | None, file: BinaryIO | None = None
    ) -> None:
        wanted = sorted(((int(at), a) for at, a in ranges if a.size), key=lambda each: each[0])
        if not wanted:
            return self.check(path, stamp)
        spans: list[tuple[int, int]] = []
        for start, array in wanted:
            stop = start + array.nbytes
            if spans and start - spans[-1][1] <= GAP:
                start, stop = spans[-1][0], max(stop, spans.pop()[1])
            spans.append((start, stop))
        with noting_failure(path):
            found = iter(zip(spans, self._pieces(path, spans, stamp), strict=True))
        end = 0
        for start, array in wanted:
            if start >= end:
                (_, end), (offset, data) = next(found)
            if start + array.nbytes > offset + len(data):
                raise unreadable(path, CUT_SHORT)
            target = array.reshape(-1).view(np.uint8)
            target[:] = np.frombuffer(data, np.uint8, array.nbytes, start - offset)

    def is_file(self, path: str) -> bool:
        """Only an answer says no. A server that cannot be reached is an error."""
        try:
            self._look_up(path)
            return path in self._known or self.stat(path)[0] >= 0
        except FileNotFoundError:
            return False
        except Refused:  # Many servers answer so for a missing file. Reading it will say so.
            if path.lower().endswith((".zip", ".tar")):
                raise
            return False

    def is_folder(self, path: str) -> bool:
        if FILE_NAME.search(path) or self._known.get(path):
            return False
        if not self._is_web:
            try:
                return bool(self._entries(path, deep=False, most=1))
            except FileNotFoundError:
                return False
            except Refused:
                pass
        # A folder that cannot be listed may still hold files that can be read.
        return not is_pattern(path) and not self.is_file(path)

    def exists(self, path: str) -> bool:
        """A signed URL is taken on trust. A list of them would otherwise be tried one by one."""
        is_signed = bool(split_url(path)[3]) and not is_pattern(path)
        return is_signed or self.is_file(path) or self.is_folder(path)

    def glob(self, pattern: str) -> Iterable[str]:
        return super().glob(absolute(pattern)) if is_pattern(pattern) else [absolute(pattern)]

    def list(self, folder: str) -> Iterator[str | ReadError]:
        def entries(path: str) -> Entries | ReadError:
            try:
                return self._entries(path, deep=True, most=math.inf)
            except FileNotFoundError:
                reason = "there is no such file, and no page that lists it as a folder"
                return unreadable(path, reason) if self._is_web else {}
            except ReadError as error:
                return error

        folders, seen = [folder.removesuffix("/")], set()
        for _ in range(DEEPEST):
            listed = network.map_at_once(entries, folders) if folders[1:] else map(entries, folders)
            folders = []
            for found in listed:
                if isinstance(found, ReadError):
                    yield found
                    continue
                for path in (path for path in found if path not in seen):
                    seen.add(path)
                    if not path.endswith("/"):
                        yield path
                    elif self._is_web and not is_hidden(path[len(folder) :]):
                        folders.append(path[:-1])
        if folders:
            yield unreadable(folders[0], f"it lies {DEEPEST} folders deep. Does a link lead back?")

    def _entries(self, folder: str, deep: bool, most: float) -> Entries:
        """A folder's files by path, up to about ``most``. Their sizes are remembered."""
        folder, size, token = folder.removesuffix("/"), int(min(most, 1000)), ""
        found: Entries = {}
        while True:
            request = functools.partial(_page, folder, deep, size, token)
            ((page, token),) = self._send(folder, [request])
            found |= {f"{folder}/{name}": status for name, status in page.items()}
            if not token or len(found) >= most:
                break
        for path, status in found.items():
            if not path.endswith("/") and not self._known.get(path):
                self._known[path] = status
        return found

    def _look_up(self, path: str) -> Status | None:
        """List the folder of an unknown file, once enough of its files have been asked for."""
        if path not in self._known and not visit.is_open and not split_url(path)[3]:
            self._lookups[folder := path.rpartition("/")[0]] += 1
            if (count := self._lookups[folder]) in LISTED_AT:
                with contextlib.suppress(OSError):
                    self._entries(folder, deep=False, most=count * LISTED_EACH)
        return self._known.get(path)

    def _key(self, path: str, status: Status) -> Hashable:
        return self._name, path, status

    def _require(self, path: str, status: Status, stamp: int | None) -> None:
        if stamp is not None and stamp_of(*status) != stamp:
            raise unreadable(path, CHANGED)

    def _piece(self, path: str, status: Status, start: int, stop: int) -> Piece:
        with noting_failure(path):
            (reply,) = self._get(path, [(start, stop)])
            self._require(path, reply.status, stamp_of(*status))
            if reply.start + len(reply.data) < stop:
                raise unreadable(path, CUT_SHORT)
        return reply.start, reply.data

    def _pieces(
        self, path: str, spans: Sequence[tuple[int, int]], stamp: int | None
    ) -> Sequence[Piece]:
        """A piece for each span, all of one version of the file."""
        if status := self.stat(path) if visit.indexed is not None else self._known.get(path):
            kept = [pieces().find(self._key(path, status), *span) for span in spans]
            if all(kept) and stamp in (None, stamp_of(*status)):
                return [piece for piece in kept if piece]
            if visit.indexed is not None:
                spans = [widened(start, stop, status[0]) for start, stop in spans]
            # A caller with no stamp has checked the file, against the version that is known.
            stamp = stamp_of(*status) if stamp is None else stamp
        replies = self._get(path, spans)
        for (start, stop), reply in zip(spans, replies, strict=True):
            self._require(path, reply.status, stamp_of(*replies[0].status))
            self._require(path, reply.status, stamp)
            if visit.indexed is not None or len(reply.data) > stop - start:
                pieces().add(self._key(path, reply.status), (reply.start, reply.data))
        return [(reply.start, reply.data) for reply in replies]

    def _get(
        self, path: str, spans: Sequence[tuple[int, int]], whole: bool = False
    ) -> Sequence[Reply]:
        known = self._known.get(path)
        replies = self._send(path, [functools.partial(_span, path, known, whole, s) for s in spans])
        # A worker that reads a million files must not grow. Only ``stat`` adds to what is known.
        if known and known != replies[-1].status:
            self._known[path] = replies[-1].status
        return replies

    def _send(self, path: str, requests: Sequence[Request[T]]) -> Sequence[T]:
        """Run the requests together, with retries. The first failure becomes the error."""
        tries = network.TRIES if self._failures < network.OUTAGE else 1

        async def attempt(request: Request[T]) -> T:
            try:
                return await request(client)
            except Failure:
                raise
            except Exception as error:
                raise client.failure(error, path) from None

        async def send() -> Sequence[T | Failure]:
            each = (network.retried(functools.partial(attempt, one), tries) for one in requests)
            return await asyncio.gather(*each)

        results: Sequence[Any]
        try:
            client = client_for(path, self._options)
            results = network.run(send())
        except Failure as error:
            results = [error]
        failure = next((each for each in results if isinstance(each, Failure)), None)
        self._failures = self._failures + 1 if failure and failure.cost else 0
        if failure is None:
            return cast(Sequence[T], results)
        if failure.status == NOT_A_FILE:
            raise FileNotFoundError(errno.ENOENT, str(failure), without_secrets(path))
        refusal = Refused if failure.status in (401, 403) else ReadError
        kind = Unreachable if failure.cost else refusal
        raise kind(f"Cannot read {path}: {failure}", path, str(failure))


async def _page(
    folder: str, deep: bool, size: int, token: str, client: Client
) -> tuple[Entries, str]:
    return await client.page(folder, deep, size, token)


async def _span(
    path: str, known: Status | None, whole: bool, span: tuple[int, int], client: Client
) -> Reply:
    """All of a span that the file has. A server may send a long range in several parts."""
    reply = await client.get(path, *span, whole)
    if known and not reply.is_framed and reply.status[0] < known[0] and reply.status[1] == known[1]:
        raise Failure("the body is shorter than the file", cost=1)
    while reply.data and (end := reply.start + len(reply.data)) < min(span[1], reply.status[0]):
        more = await client.get(path, end, span[1])
        if more.status != reply.status or more.start + len(more.data) <= end:
            raise Failure(CHANGED)
        reply = reply._replace(data=reply.data + more.data[end - more.start :])
    return reply
