"""SpeechBrain's manifests: one JSON object that is keyed by id, or CSV with an ID column."""

import json
import re
from collections import Counter
from typing import Any

from mpdata.errors import Problem, RecordError, line_error
from mpdata.formats.lists.dialect import (
    DIALECTS,
    SAMPLE,
    SCHEMAS,
    Dialect,
    Expected,
    Schema,
    Table,
    plain_name,
)
from mpdata.formats.lists.json_rows import json_text, table_of
from mpdata.formats.lists.text import ListText
from mpdata.formats.lists.unnamed import path_column

KEYED = re.compile(r'\s*\{\s*"[^"]*"\s*:\s*\{')
# A recipe fills in {data_root} or $data_root. Here the path starts from the root instead.
PLACEHOLDER = re.compile(r"^(\{\w+\}|\$[\w.]+)[/\\]+")


@DIALECTS.register
class KeyedJson(Dialect):
    media = "audio"

    def recognises(self, text: ListText, expected: Expected) -> bool:
        if not KEYED.match(whole := json_text(text)):
            return False
        try:
            return all(isinstance(row, dict) for row in json.loads(whole).values())
        except (ValueError, RecursionError):
            return False

    def read(self, text: ListText, expected: Expected) -> Table:
        def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
            if len(found := dict(pairs)) < len(pairs):
                key = Counter(key for key, _ in pairs).most_common(1)[0][0]
                cause = f"the key {key!r} occurs more than once in one object. Keep one of them."
                raise RecordError(f"{text.path}: {cause}", [Problem(text.path, cause)])
            return found

        text.counts_lines = False
        keyed = json.loads(json_text(text), object_pairs_hook=unique)
        rows = [_flat(text.path, n, *item) for n, item in enumerate(keyed.items(), 1)]
        return table_of(text.path, rows, list(range(1, len(rows) + 1)))


def _flat(path: str, number: int, key: str, row: dict[str, Any]) -> dict[str, Any]:
    """``wav: {file, start, stop}`` becomes the columns wav, wav.start and wav.stop."""
    flat: dict[str, Any] = {"ID": key}
    for name, value in row.items():
        if isinstance(value, dict) and value.keys() & {"file", "files"}:
            file = value.get("file", value.get("files"))
            if isinstance(file, list) and len(file) != 1:
                problem = f"{key!r} joins {len(file)} files as channels. A clip must be one file."
                raise line_error(path, number, problem)
            flat[name] = file[0] if isinstance(file, list) else file
            flat |= {f"{name}.{part}": value.get(part) for part in ("start", "stop")}
        else:
            flat.setdefault(name, value)
    return flat


@SCHEMAS.register
class SpeechBrain(Schema):
    def recognises(self, table: Table, expected: Expected) -> bool:
        usual = all(table.find(name) is not None for name in ("id", "duration", "wav"))
        return (usual or "ID" in (table.header or ())) and table.find("audiofilepath") is None

    def apply(self, table: Table, text: ListText, expected: Expected) -> None:
        at, header = _audio_column(table, text, expected), table.header or []
        table.roles["path"] = at
        if (words := table.find("text", "wrd", "words")) not in (None, at):
            table.roles["text"] = words
        if f"{header[at]}.start" in header and f"{header[at]}.stop" in header:
            start, stop = (header.index(f"{header[at]}.{part}") for part in ("start", "stop"))
            table.roles |= {"start_sample": start, "end_sample": stop}
        elif _counts_samples(table):
            table.roles |= {"start_sample": table.find("start"), "end_sample": table.find("stop")}
        table.locate(
            expected,
            lambda row: PLACEHOLDER.sub("", row[at]) if isinstance(row[at], str) else row[at],
            lambda row: row[at],
        )


def _audio_column(table: Table, text: ListText, expected: Expected) -> int:
    """The column that the user chose, for a manifest may have several, or else the likeliest."""
    chosen = text.columns.get("path") if isinstance(text.columns, dict) else None
    if chosen and (at := table.find(plain_name(chosen))) is not None:
        return at
    named = (table.find(name) for name in ("wav", *expected.path_names) if name != "id")
    places = [*(at for at in named if at is not None), *range(len(table.header or ()))]
    return path_column(table, expected, places)


def _counts_samples(table: Table) -> bool:
    """Most recipes give start and stop in samples, and some in seconds, as the duration is."""
    places = [table.find("start"), table.find("stop"), table.find("duration", "length")]
    if None in places:
        return False
    columns = (table.column(at, SAMPLE) for at in places if at is not None)
    for cells in zip(*columns, strict=True):
        try:
            start, stop, seconds = (float("".join(str(c).split()).replace(",", ".")) for c in cells)
        except ValueError:
            continue
        in_milliseconds = abs(stop - start - 1000 * seconds) <= 10
        if stop - start > 2 * seconds + 1 and seconds > 0 and not in_milliseconds:
            return True
    return False
