"""The members of a tar file, in the ustar, GNU or PAX format.

A tar has no directory, so all its headers are read once. ``tarfile`` is not used for that: it is
slower, and takes a damaged header for the end of the archive.
"""

import bisect
import os
import posixpath
import re
import shlex
import zlib
from collections.abc import Iterator

from mpdata.errors import warn, without_secrets
from mpdata.storage.archive import LONGEST_READ, ArchiveStore
from mpdata.storage.directory import NO_CRC, STORED, Members, plain_name
from mpdata.storage.paths import is_url
from mpdata.storage.store import STORES, Store

BLOCK = 512
ZEROS = bytes(BLOCK)
LOCAL_READ = 256 << 10
ADLER_MODULUS = 65521
# gzip, bzip2, xz and Zstandard
COMPRESSED = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")

HARD_LINK, SOFT_LINK, LONG_NAME, LONG_LINK, GNU_SPARSE, CONTINUED = b"12LKSM"
ABOUT_THE_NEXT, WITHOUT_DATA, NOT_FILES = b"xXLK", b"123456", b"3456gDNV"
SPARSE, DANGLING, PARTIAL = -1, -2, -3
AGAIN = "Copy or write it again."
PAX_RECORD = re.compile(rb"(\d+) ([^=]+)=")

# A member's type, its name, the name that it links to, and the offset and size of its data.
Header = tuple[int, str, str, int, int]


@STORES.register
class TarStore(ArchiveStore):
    """It is one block, so that a sampler can read shard by shard."""

    suffixes = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")
    priority = 1  # A tar whose last member is a zip looks like a zip too.
    noun = "tar"
    refusals = {  # noqa: RUF012
        SPARSE: "it is stored as a sparse file. Unpack the tar, or make it without --sparse.",
        DANGLING: "it is a link to something outside the tar. Make the tar with --dereference.",
        PARTIAL: "it begins in another volume of the tar. Unpack the volumes first.",
    }

    @classmethod
    def for_archive(cls, outer: Store, path: str) -> Store | None:
        store = cls(outer, path)
        head = store.fetch(outer.stamp(path), 0, min(BLOCK, outer.stat(path)[0]))
        is_named = path.lower().endswith(cls.suffixes)
        if _is_header(head) or (is_named and head == ZEROS):
            return store
        if is_named and head.startswith(COMPRESSED):
            raise ValueError(_how_to_unpack(path))
        return None

    def block(self, path: str) -> int:
        return 0

    def read_members(self, stamp: int) -> Members:
        members: dict[str, tuple[int, ...]] = {}
        links: dict[str, str] = {}
        repeated = []
        for kind, stored, target, offset, size in self._headers(stamp):
            name, method = plain_name(stored), STORED
            if kind in NOT_FILES or stored.endswith("/") or not name:
                continue
            if kind in (GNU_SPARSE, CONTINUED):
                method = SPARSE if kind == GNU_SPARSE else PARTIAL
            elif kind in (HARD_LINK, SOFT_LINK):
                method = DANGLING
            member: tuple[int, ...] = (offset, size, size, method, NO_CRC)
            if kind == HARD_LINK:  # It means the file that had that name so far.
                member = members.get(plain_name(target), member)
            if members.setdefault(name, member) is not member:
                members[name] = member
                links.pop(name, None)
                repeated.append(name)
            if kind == SOFT_LINK:
                links[name] = posixpath.normpath(posixpath.join(posixpath.dirname(name), target))
        _follow(links, members)
        if repeated:
            warn(
                f"{without_secrets(self.archive)} repeats the names of {len(repeated):,} of its "
                f"files, such as {repeated[0]}. The last of each name is used, as in unpacking.",
                stacklevel=2,
            )
        return members

    def _headers(self, stamp: int) -> Iterator[Header]:
        """It reads on after an end marker, since tars may have been joined with ``cat``."""
        total = self.outer.stat(self.archive)[0]
        data, start, position, count, has_ended = b"", 0, 0, 0, False
        stated: dict[bytes, bytes] = {}  # What earlier headers have said about the next member.

        def take(offset: int, size: int) -> bytes:
            nonlocal data, start
            if offset + size > start + len(data):
                if offset + size > total:
                    raise ValueError(f"it is cut short, at byte {total:,}. {AGAIN}")
                # Small members are read through, and large ones are skipped.
                ahead = LONGEST_READ if self.is_remote else LOCAL_READ
                ahead = ahead if offset <= count * self.gap else self.gap // 4
                length = min(max(size, ahead), total - offset)
                data, start = self.fetch(stamp, offset, length), offset
            return data[offset - start : offset - start + size]

        while not (has_ended and position + BLOCK > total):
            header, offset = take(position, BLOCK), position + BLOCK
            count += 1
            if has_ended := header == ZEROS:
                position = offset
                continue
            if not _is_header(header):
                raise ValueError(f"it is damaged at byte {position:,}. {AGAIN}")
            kind, size = header[156], _number(header[124:136])
            if kind in (LONG_NAME, LONG_LINK):
                text = take(offset, size).partition(b"\0")[0]
                stated[b"path" if kind == LONG_NAME else b"linkpath"] = text
            elif kind in ABOUT_THE_NEXT:
                stated.update(_pax_records(take(offset, size)))
            else:
                name = header[:100].partition(b"\0")[0]
                if header[345] and header[257:263] == b"ustar\0":
                    name = header[345:500].partition(b"\0")[0] + b"/" + name
                goes_on = kind == GNU_SPARSE and header[482]
                while goes_on:  # The map of its holes takes more blocks.
                    goes_on, offset = take(offset, BLOCK)[504], offset + BLOCK
                target = header[157:257].partition(b"\0")[0] if header[157] else b""
                if stated:
                    name = stated.get(b"GNU.sparse.name") or stated.get(b"path") or name
                    target = stated.get(b"linkpath") or target
                    size = int(stated.get(b"size") or size)
                    if b"GNU.sparse.size" in stated or b"GNU.sparse.realsize" in stated:
                        kind = GNU_SPARSE
                    stated = {}
                size = 0 if kind in WITHOUT_DATA else size
                yield kind, _text(name), _text(target) if target else "", offset, size
            if size < 0:
                raise ValueError(f"it is damaged at byte {position:,}. {AGAIN}")
            position = offset + size + -size % BLOCK


def _is_header(block: bytes) -> bool:
    """Whether a block has its own checksum: the sum of its bytes, with spaces in that field."""
    try:
        stated = _number(field := block[148:156]) - 8 * ord(" ") + sum(field)
    except (ValueError, IndexError):
        return False
    # The low half of Adler-32 is that sum plus one, and takes a tenth of the time.
    if zlib.adler32(block) & 0xFFFF == (stated + 1) % ADLER_MODULUS:
        return True
    return stated == sum(memoryview(block).cast("b"))  # Some old tools add signed bytes.


def _number(field: bytes) -> int:
    if field[0] == 0x80:  # GNU tar writes a size of 8 GiB or more in binary.
        return int.from_bytes(field[1:], "big")
    return int(field.partition(b"\0")[0].strip() or b"0", 8)


def _text(name: bytes) -> str:
    return name.decode("utf-8", "surrogateescape")


def _pax_records(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each is ``<its length> <key>=<value>`` and a newline."""
    at = 0
    while at < len(data) and data[at]:
        match = PAX_RECORD.match(data, at)
        if match is None or not match.end() < (at := at + int(match[1])) <= len(data):
            raise ValueError(f"one of its PAX headers is damaged. {AGAIN}")
        yield match[2], data[match.end() : at - 1]


def _follow(links: dict[str, str], members: dict[str, tuple[int, ...]]) -> None:
    """Give each symbolic link the data of its target, or the files of its target's folder."""
    before: dict[str, str] = {}
    while links != before:
        before = dict(links)
        for name in [name for name, target in links.items() if target in members]:
            if links[name] not in links:
                members[name] = members[links.pop(name)]
        if links != before:
            continue
        names = sorted(members)
        for name, target in [*links.items()]:
            first, last = (bisect.bisect_left(names, target + end) for end in "/0")
            inside = {name + file[len(target) :]: file for file in names[first:last]}
            # If a link in that folder was just replaced, the next round has its files.
            is_current = all(file in members for file in inside.values())
            if inside and is_current and not name.startswith(target + "/"):  # Not back up.
                del links[name], members[name]
                members |= {alias: members[file] for alias, file in inside.items()}
                links |= {alias: links[file] for alias, file in inside.items() if file in links}


def _how_to_unpack(path: str) -> str:
    file = posixpath.basename(path) if is_url(path) else path
    quoted = f'"{file}"' if os.name == "nt" else shlex.quote(file)
    return (
        "it is a compressed tar, which cannot be read out of order. "
        f"{'Download it, and unpack' if is_url(path) else 'Unpack'} it with: tar -xf {quoted}"
    )
