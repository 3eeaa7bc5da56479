"""A list's path, with what its user knows about it."""

import codecs
import os
from collections.abc import Mapping, Sequence

from mpdata.errors import ArgumentError
from mpdata.storage.paths import AnyPath

ColumnNames = list[str] | dict[str, str | None]


class ListFile(os.PathLike[str]):
    """The path of a list file, together with its columns or its encoding.

    mpdata usually detects both. When it cannot, pass a ``ListFile`` in place of the plain path.

    A column's role is what the dataset uses it for. The roles for audio are ``path``, ``id``,
    ``speaker``, ``text``, ``normalized_text``, ``text_path``, ``start_sample``, ``end_sample``, and
    in seconds ``start``, ``end`` and ``duration``. The roles for images are ``path``, ``pid``,
    ``camid`` and ``dsetid``.

    Args:
        path: The list file. Its suffix does not matter.
        columns: If the file has no header, a list of its columns' names, in order. If it has one, a
            dict from role to the name in the header, or to None if no column has that role. Roles
            that the dict leaves out are still found by name.
        encoding: The text encoding, such as ``"gbk"``. It also applies to files that belong to the
            list, such as Kaldi's ``text``. By default it is detected.

    Raises:
        ArgumentError: ``path`` is not a path, ``columns`` is neither a list of different names nor
            such a dict, or the encoding is unknown.

    Example:
        >>> import soundfile
        >>> soundfile.write("a.wav", np.zeros(8000), 8000)
        >>> with open("train.txt", "w") as file:
        ...     print("anna|a.wav|Good morning.", file=file)
        >>> source = mpdata.ListFile("train.txt", columns=["speaker", "path", "text"])
        >>> mpdata.AudioChunkDataset(source, fields=["text"])[0]["text"]
        'Good morning.'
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
