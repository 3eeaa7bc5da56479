"""A list's path, with what its user knows about it."""

import codecs
import os
from collections.abc import Mapping, Sequence

from mpdata.errors import ArgumentError
from mpdata.storage.paths import AnyPath

ColumnNames = list[str] | dict[str, str | None]


class ListFile(os.PathLike[str]):
    """A list file whose columns or encoding are stated. It stands wherever a list's path does.

    Args:
        path: The file, whatever its suffix.
        columns: For a file with no header, the names of its columns in order, as a header would
            give them. For a file with a header, a dict from role to the file's own name, or to
            ``None`` if no column has that role. Other roles are still found by name. Audio has
            ``path``, ``id``, ``speaker``, ``text``, ``normalized_text``, ``text_path``, ``start``,
            ``end`` and ``duration`` in seconds, and ``start_sample`` and ``end_sample``. Images
            have ``path``, ``pid``, ``camid`` and ``dsetid``.
        encoding: A Python codec, such as ``"gbk"``. It also applies to the files that belong to
            the list, such as Kaldi's ``text``. By default it is detected.

    Example:
        ``AudioChunkDataset(ListFile("train.txt", columns=["speaker", "path", "text"]))``
    """

    def __init__(
        self,
        path: AnyPath,
        *,
        columns: Sequence[str] | Mapping[str, str | None] | None = None,
        encoding: str | None = None,
    ) -> None:
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise ArgumentError(f"path must be the path of a list file, not {path!r}.")
        self.path = os.fsdecode(path)
        self.columns = None if columns is None else _checked_columns(columns)
        self.encoding = None if encoding is None else _checked_encoding(encoding)

    def __fspath__(self) -> str:
        return self.path

    def __repr__(self) -> str:
        stated = {"columns": self.columns, "encoding": self.encoding}
        options = "".join(f", {name}={value!r}" for name, value in stated.items() if value)
        return f"ListFile({self.path!r}{options})"


def _checked_columns(columns: object) -> ColumnNames:
    if isinstance(columns, Mapping):
        names = [*columns, *(name for name in columns.values() if name is not None)]
        if names and all(isinstance(name, str) for name in names):
            return dict(columns)
    elif isinstance(columns, list | tuple) and columns and all(isinstance(n, str) for n in columns):
        if len(set(columns)) < len(columns):
            raise ArgumentError(f"columns must give each column its own name, not {columns!r}.")
        return list(columns)
    raise ArgumentError(
        "columns must be a list of names, such as ['path', 'text'], or a dict from role to the "
        f"file's own name, such as {{'text': 'caption'}}, not {columns!r}."
    )


def _checked_encoding(encoding: str) -> str:
    try:
        "".encode(codecs.lookup(encoding).name)  # This refuses codecs such as base64 too.
    except (LookupError, TypeError, ValueError):
        raise ArgumentError(
            f"encoding must name a text encoding, such as 'utf-8' or 'gbk', not {encoding!r}."
        ) from None
    return encoding
