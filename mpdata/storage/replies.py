"""From an HTTP response, which S3 gives too, to a file's bytes and version, or to a failure."""

import asyncio
import hashlib
import http
import os
import re
import time
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from mpdata.storage import network
from mpdata.storage.network import Failure

KEPT_WHOLE = 2**25  # If a server ignores Range, a file up to this size is fetched once and kept.
MOST_UNSIZED = 2**30  # A body of unknown size must be read to its end, in memory.
SLOWEST = 1024  # In bytes a second. A slower body counts as timed out.
NOT_A_FILE = 404

Status = tuple[int, int]  # A file's size and version.


class Reply(NamedTuple):
    """Some bytes of a file. They begin at or before the ones asked for, and may end early."""

    status: Status
    start: int
    data: bytes
    is_framed: bool = True  # False if nothing but the end of the connection gave the size.


async def read_reply(
    headers: Mapping[str, str], body: Any, start: int, stop: int, whole: bool, is_plain: bool
) -> Reply:
    """Read what is needed of a response, which holds either a range or all of the file."""
    version = version_of(headers.get("etag") or headers.get("last-modified", ""))
    if part := re.fullmatch(r"bytes (\d+)-(\d+)/(\d+)", headers.get("content-range", "")):
        first, last, size = map(int, part.groups())
        if not first <= start <= last < size or (whole and last + 1 < size):
            raise Failure("the server sent other bytes than were asked for", cost=1)
        data = await _read(body, 0, last + 2 - first)
        if len(data) != last + 1 - first:
            raise Failure("the body is not as long as its header says", cost=1)
        return Reply((size, version), first, data)
    if is_plain and "content-length" in headers:
        size = int(headers["content-length"])
        if whole and size > stop:
            return Reply((size, version), 0, b"")
        first, last = (0, size) if whole or size <= KEPT_WHOLE else (start, min(stop, size))
        if len(data := await _read(body, first, last)) < last - first:
            raise Failure("the body is not as long as its header says", cost=1)
        return Reply((size, version), first, data)
    data = await _read(body, 0, MOST_UNSIZED)
    if not is_plain and len(data) < MOST_UNSIZED:
        data = _inflated(data, headers["content-encoding"])
    if len(data) >= MOST_UNSIZED:
        raise Failure("it is over 1 GiB, and the server sends neither its size nor ranges")
    return Reply((len(data), version), 0, data, not is_plain or "transfer-encoding" in headers)


async def _read(body: Any, start: int, stop: int) -> bytes:
    parts, at, began = [], 0, time.monotonic()
    while at < stop and (part := await body.read(min(stop - at, 2**20))):
        parts.append(part[max(0, start - at) :])
        at += len(part)
        if time.monotonic() - began > 2 * network.TIMEOUT + at / SLOWEST:
            raise asyncio.TimeoutError
    return b"".join(parts)


def _inflated(data: bytes, encoding: str) -> bytes:
    if encoding.lower() not in ("gzip", "x-gzip", "deflate"):
        raise Failure(f"the server compresses it with {encoding}, though it was asked not to")
    result = b""
    while len(result) < MOST_UNSIZED:  # gzip allows several members, end to end.
        inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
        result += inflater.decompress(data, MOST_UNSIZED - len(result))
        if not inflater.eof and len(result) < MOST_UNSIZED:
            raise Failure("the compressed body is cut short", cost=1)
        if not (data := inflater.unused_data):
            break
    return result


def past_the_end(start: int) -> Reply:
    """The file is empty or, if more was expected, has shrunk. Its stamp differs either way."""
    return Reply((0, 0), start, b"")


def require_success(status: int, headers: Mapping[str, str]) -> None:
    if status not in (200, 206):
        raise refusal(status, headers)


def refusal(status: int, headers: Mapping[str, str], code: str = "") -> Failure:
    """The server's own words are left out, since they may repeat a signature."""
    phrase = next((known.phrase for known in http.HTTPStatus if known == status), "")
    wait = headers.get("retry-after", "")
    return Failure(
        f"the server answered {status} {code if code.isalpha() else phrase}".strip(),
        NOT_A_FILE if status == 410 else status,
        cost=status in (408, 429) or status >= 500,
        wait=float(wait) if wait.isdecimal() else 0,
    )


def version_of(tag: object) -> int:
    """Servers mark the ETag of a compressed response, though the file is the same."""
    text = str(tag).removeprefix("W/").strip('"').removesuffix("-gzip")
    return int.from_bytes(hashlib.blake2b(os.fsencode(text), digest_size=7).digest(), "little")
