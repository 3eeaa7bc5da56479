"""The media in a Parquet file, with paths such as ``/data/train.parquet/audio/17/yes.flac``.

A path gives the column, the row and the name that the row states. Any read decodes that column
for the whole row group, which then stays in a bounded cache.
"""

import errno
import functools
import glob
import io
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from mpdata.errors import ReadError, unreadable, without_secrets
from mpdata.storage.blocks import STORE_BLOCKS, Keep
from mpdata.storage.local import LOCAL
from mpdata.storage.parquet_media import Media, column_features, find_media, holds_files
from mpdata.storage.paths import AnyPath, as_prefix, stem
from mpdata.storage.row_groups import MAGIC, Field, RowGroups
from mpdata.storage.seekable import Seekable
from mpdata.storage.store import CUT_SHORT, STORES, Range, Store, matching

# Datasets keep many streams open, so only that of a small file may hold a copy of it.
SMALL_FILE = 512 << 10


class Contents(NamedTuple):
    groups: RowGroups
    media: dict[str, Media]  # By the name of the column's folder.


@STORES.register
class ParquetStore(Store):
    """Every member has the stamp of the whole file, and its row group as its block.

    Listing the file gives its first column of each kind, such as audio or images, because a second
    one holds masks or targets. Each column can be listed as a folder.
    """

    suffixes = (".parquet",)

    def __init__(self, outer: Store = LOCAL, archive: str = "") -> None:
        self._outer, self._archive, self.prefix = outer, archive, as_prefix(archive)
        self.is_remote = outer.is_remote
        self._known: Contents | None = None
        self._keep: Keep | None = None
        # Asking for a remote file's stamp is a request, so that waits until a read has failed.
        self._is_trusted = False

    @classmethod
    def for_archive(cls, outer: Store, path: str) -> Store | None:
        if not path.lower().endswith(cls.suffixes):
            with outer.open(path) as file:
                if file.read(len(MAGIC)) != MAGIC:
                    return None
        return cls(outer, path)

    def prepare(self, cache: AnyPath | None) -> None:
        self._contents()

    def list(self, folder: str) -> Iterator[str]:
        column, row, *_ = *self._parts(as_prefix(folder)), ""
        for name, media in self._contents().media.items():
            if name == column or (media.is_listed and not column):
                rows = range(len(media.names))
                rows = rows[int(row) :][:1] if row.isdecimal() else rows
                paths = (self._path(name, media, at) for at in rows)
                yield from (path for path in paths if path.startswith(as_prefix(folder)))

    def glob(self, pattern: str) -> Iterable[str]:
        """A column's name stands for its files, so that ``*.parquet/clean`` finds them."""
        wanted = pattern[len(glob.escape(self.prefix)) :].replace(os.sep, "/")
        column = wanted.partition("/")[0]
        paths = self.list(self.prefix + column * (column in self._contents().media))
        if wanted == column and column in self._contents().media:
            return paths
        names = matching(("/".join(self._parts(path)) for path in paths), wanted)
        return (self.prefix + name.replace("/", self.prefix[-1]) for name in names)

    def is_file(self, path: str) -> bool:
        try:
            return bool(self._find(self._contents(), path))
        except (OSError, ValueError):
            return False

    def is_folder(self, path: str) -> bool:
        return as_prefix(path) == self.prefix or super().is_folder(path)  # It may have no rows.

    def stat(self, path: str) -> tuple[int, int]:
        return len(self._bytes(path, None)), self.stamp(path)

    def stamp(self, path: str) -> int:
        self._find(contents := self._contents(), path)
        return contents.groups.stamp

    def check(self, path: str, stamp: int | None) -> None:
        if not (self._is_trusted and self._known and self._known.groups.stamp == stamp):
            self._outer.check(self._archive, stamp)

    def open(self, path: str) -> BinaryIO:
        contents = self._contents()
        if len(data := self._value(contents, path)) <= SMALL_FILE:
            return io.BytesIO(data)
        value = functools.partial(self._bytes, path, contents.groups.stamp)
        return io.BufferedReader(_Value(value), 64 << 10)

    def read(self, path: str, stamp: int | None, limit: int) -> bytes | None:
        data = self._bytes(path, stamp)
        return None if len(data) > limit else bytes(data)

    def read_ranges(
        self, path: str, ranges: Sequence[Range], stamp: int | None, file: BinaryIO | None = None
    ) -> None:
        data = np.frombuffer(self._bytes(path, stamp), np.uint8)
        for start, array in ranges:
            if not 0 <= start <= len(data) - array.nbytes:
                raise unreadable(path, CUT_SHORT)
            array.reshape(-1).view(np.uint8)[:] = data[start : start + array.nbytes]

    def columns(
        self, paths: Sequence[str], names: Sequence[str] | None
    ) -> Mapping[str, Sequence[object]]:
        """A column of media gives each row's path. Other bytes are read only if asked for."""
        groups, media = contents = self._contents()
        rows = [self._find(contents, path)[1] for path in paths]
        needed = sorted(set(map(groups.group_of, rows)))
        covered = [row for group in needed for row in range(*groups.starts[group : group + 2])]
        folders = {one.field[0]: folder for folder, one in media.items()}
        found: dict[str, Sequence[object]] = {}
        for column in groups.schema():
            if names is not None and column.name not in names:
                continue
            if folder := folders.get(column.name):
                found[column.name] = [self._path(folder, media[folder], row) for row in rows]
            elif names is not None or not holds_files(column.type):
                values = self._values(groups, (column.name,), needed)
                by_row = dict(zip(covered, values, strict=True))
                found[column.name] = [by_row[row] for row in rows]
        return found

    def classes(self, column: str) -> Sequence[str] | None:
        feature = column_features(self._contents().groups.schema()).get(column, {})
        return feature.get("names") if feature.get("_type") == "ClassLabel" else None

    def block(self, path: str) -> int:
        contents = self._known or self._contents()
        return contents.groups.group_of(self._find(contents, path)[1])

    def keep_blocks(self, keep: Keep) -> None:
        self._keep = keep

    def _bytes(self, path: str, stamp: int | None) -> memoryview:
        self.check(path, stamp)  # First, or a new file would seem only to lack this row.
        if (contents := self._known) is None or contents.groups.stamp != stamp:
            self._is_trusted &= stamp is None
            contents = self._contents()
        return self._value(contents, path)

    def _value(self, contents: Contents, path: str) -> memoryview:
        (media, row), groups = self._find(contents, path), contents.groups
        group = groups.group_of(row)

        def load() -> tuple[Sequence[Any], int]:
            values = self._values(groups, media.field, [group], as_buffers=True)
            return values, sum(map(len, filter(None, values))) + 256 * len(values)

        def keep() -> int:
            return (self._keep() if self._keep else 2) * len(contents.media)

        key = self._archive, groups.stamp, media.field, group
        values = STORE_BLOCKS.get(key, keep, load)
        if not (data := values[row - groups.starts[group]]):
            fix = "A file that the row only names is not read: embed it, or leave the row out."
            raise unreadable(path, f"its row holds no bytes. {fix}")
        return memoryview(data).cast("B")

    def _values(
        self, groups: RowGroups, field: Field, which: Sequence[int], as_buffers: bool = False
    ) -> Sequence[Any]:
        try:
            return [*groups.values(field, which, as_buffers)]
        except ReadError:
            self._is_trusted = False
            raise
        except Exception as error:  # pyarrow raises many kinds on damaged input.
            raise unreadable(self._archive, error) from error

    def _contents(self) -> Contents:
        """They are read again when the file has changed."""
        if self._known is None or not self._is_trusted:
            stamp = self._outer.stamp(self._archive)
            if self._known is None or self._known.groups.stamp != stamp:
                groups = RowGroups(self._outer, self._archive, stamp)
                self._known = Contents(groups, find_media(groups, stem(self._archive)))
            self._is_trusted = self.is_remote
        return self._known

    def _find(self, contents: Contents, path: str) -> tuple[Media, int]:
        match self._parts(path):
            case [column, number, name] if column in contents.media and number.isdecimal():
                media, row = contents.media[column], int(number)
                if row < len(media.names) and media.names.get(row) == name:
                    return media, row
        reason = "no such row in the Parquet file"
        raise FileNotFoundError(errno.ENOENT, reason, without_secrets(path))

    def _parts(self, path: str) -> Sequence[str]:
        return path[len(self.prefix) :].replace(os.sep, "/").split("/")

    def _path(self, folder: str, media: Media, row: int) -> str:
        return self.prefix + self.prefix[-1].join([folder, str(row), media.names.get(row)])


class _Value(Seekable, io.RawIOBase):
    """A stream that asks for its bytes at each read, so that only the cache holds them."""

    def __init__(self, value: Callable[[], memoryview]) -> None:
        self._value, self._size, self._position = value, len(value()), 0

    def readinto(self, target: Any) -> int:
        data = self._value()[self._position :][: len(target)]
        target[: len(data)] = data
        self._position += len(data)
        return len(data)
