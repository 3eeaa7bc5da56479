"""JSON Lines, as in NeMo manifests, and one JSON array of rows."""

import json
import re

from mpdata.errors import line_error
from mpdata.formats.lists.dialect import DIALECTS, Dialect, Expected, Table
from mpdata.formats.lists.text import ListText

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")


@DIALECTS.register
class JsonRows(Dialect):
    suffixes = (*JSON_SUFFIXES, ".manifest")
    priority = -1

    def recognises(self, text: ListText, expected: Expected) -> bool:
        lines = _without_comments(text.lines)
        first = next((line.strip() for line in lines if line.strip()), "")
        is_name = re.match(r"\[\d[^,]*\]", first)  # Such as "[1] take.wav".
        starts_so = re.match(r'\{\s*("|$)|\[\s*(["{[\d]|$)', first) and not is_name
        under_title = any(line.startswith('{"') for line in lines[:5])  # The title is then refused.
        return bool(starts_so) or under_title or text.path.lower().endswith(JSON_SUFFIXES)

    def read(self, text: ListText, expected: Expected) -> Table:
        path, lines, values = text.path, _without_comments(text.lines), []
        try:
            whole = json.loads("\n".join(lines))
        except (ValueError, RecursionError):
            whole = None
        if isinstance(whole, list) and all(isinstance(value, dict | list) for value in whole):
            values = list(enumerate(whole, 1))
            text.counts_lines = False
        else:
            for number, line in enumerate(lines, 1):
                try:
                    values += [(number, json.loads(line))] if line.strip() else []
                except (ValueError, RecursionError) as error:
                    problem = f"it is not one whole JSON value ({getattr(error, 'msg', error)})."
                    raise line_error(path, number, problem) from None
        numbers, rows = [number for number, _ in values], [row for _, row in values]
        for number, row in values:
            if not isinstance(row, dict | list) or type(row) is not type(rows[0]):
                problem = "every line must be an object, or every line an array."
                raise line_error(path, number, problem)
        if not rows or isinstance(rows[0], list):
            return Table(path, None, rows, numbers)
        header = list(dict.fromkeys(key for row in rows for key in row))
        return Table(path, header, [[row.get(key) for key in header] for row in rows], numbers)


def _without_comments(lines: list[str]) -> list[str]:
    # No line of JSON can begin with either mark.
    return ["" if line.lstrip().startswith(("#", "//")) else line for line in lines]
