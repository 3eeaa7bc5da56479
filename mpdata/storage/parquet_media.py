"""Which columns of a Parquet file hold media, and the file name that each of their rows gets."""

import json
import re
from typing import Any, NamedTuple

from mpdata.process.records.table import Records, TextColumn
from mpdata.storage.row_groups import Field, RowGroups

BINARY = ("binary", "large_binary", "binary_view")
# Datasets choose their files by suffix, so a row that states none gets one from the first bytes
# of its column. Decoders go by content, so the rows of a column may still differ in format.
SIGNATURES = {
    ".wav": rb"(RIFF|RIFX|RF64)....WAVE",
    ".flac": rb"fLaC",
    ".ogg": rb"OggS",
    ".mp3": rb"ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]",
    ".aiff": rb"FORM....AIF",
    ".m4a": rb"....ftypM4A",
    ".jpg": rb"\xff\xd8\xff",
    ".png": rb"\x89PNG",
    ".webp": rb"RIFF....WEBP",
    ".tif": rb"II[*+]\0|MM\0[*+]",
    ".bmp": rb"BM....\0\0\0\0",
    ".npy": rb"\x93NUMPY",
    ".npz": rb"PK\x03\x04.{26,99}\.npy",
    ".h5": rb"\x89HDF",
}
SUFFIXES = (*SIGNATURES, ".jpeg", ".tiff", ".opus")
FEATURE_SUFFIXES = {"Audio": ".wav", "Image": ".png"}  # For a format that has no signature here.


class Media(NamedTuple):
    """A column whose values are files."""

    field: Field
    names: TextColumn
    is_listed: bool  # Whether the file as a whole stands for this column.


def find_media(groups: RowGroups, file_stem: str) -> dict[str, Media]:
    """The columns of ``{bytes, path}``, and then those of plain bytes in a known format."""
    schema, every = groups.schema(), range(len(groups.starts) - 1)
    features, count = column_features(schema), groups.starts[-1]
    media: dict[str, Media] = {}
    kinds: set[object] = set()
    for column in sorted(schema, key=lambda column: str(column.type) in BINARY):
        inner = {one.name: str(one.type) for one in _children(column.type)}
        field: Field = (column.name, "bytes") if inner.get("bytes") in BINARY else (column.name,)
        if len(field) == 1 and str(column.type) not in BINARY:
            continue
        has_names = inner.get("path", "").startswith(("string", "large_string"))
        stated = groups.values((column.name, "path"), every) if has_names else [None] * count
        names = [_plain(name or "") or _plain(f"{file_stem}-{n}") for n, name in enumerate(stated)]
        kind = features.get(column.name, {}).get("_type")
        if not all(name.lower().endswith(SUFFIXES) for name in names):
            suffix = _suffix_by_content(groups, field) or FEATURE_SUFFIXES.get(str(kind), "")
            if not suffix and len(field) == 1:
                continue
            names = [n if n.lower().endswith(SUFFIXES) else n + suffix for n in names]
        table = Records.from_columns({"name": names}).column(0)
        is_listed = kind not in kinds and (kind is not None or not media)
        media[_plain(column.name.replace("/", "_")) or "_"] = Media(field, table, is_listed)
        kinds.add(kind)
    if not media:
        raise ValueError(
            f"none of its columns {schema.names[:20]} holds audio, images or arrays as encoded "
            "files. If it lists paths, pass pandas.read_parquet(path) as the source."
        )
    return media


def _suffix_by_content(groups: RowGroups, field: Field) -> str:
    values = (value for n in range(len(groups.starts) - 1) for value in groups.values(field, [n]))
    for _, value in zip(range(8), filter(None, values), strict=False):  # A few may be damaged.
        for suffix, signature in SIGNATURES.items():
            if re.match(signature, value, re.DOTALL):
                return suffix
    return ""


def _plain(stated: str) -> str:
    """The last part of a path, as a name that is neither hidden nor special on any system."""
    path = stated.partition("::")[0]  # The Hub writes a member as zip://name::archive.
    path = path.partition("?")[0] if "://" in path else path  # A query may hold a credential.
    return path.replace("\\", "/").rpartition("/")[2].lstrip(".")


def _children(arrow_type: Any) -> list[Any]:
    return [arrow_type.field(at) for at in range(arrow_type.num_fields)]


def holds_files(arrow_type: Any) -> bool:
    inner = (child.type for child in _children(arrow_type))
    return str(arrow_type) in BINARY or any(map(holds_files, inner))


def column_features(schema: Any) -> dict[str, dict[str, Any]]:
    """What Hugging Face ``datasets`` says of each column, if it wrote the file."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name: one for name, one in features.items() if isinstance(one, dict)}
    except (TypeError, KeyError, ValueError, AttributeError):
        return {}
