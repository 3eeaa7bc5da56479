"""JSON Lines, and one JSON array of rows."""

import json
import re
from typing import Any

from mpdata.errors import line_error
from mpdata.formats.lists.dialect import DIALECTS, Dialect, Expected, Table, check_size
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
            whole = json.loads(json_text(text))
        except (ValueError, RecursionError) as error:
            whole = None
            if _is_indented(lines) and isinstance(error, json.JSONDecodeError):
                problem = f"it is not valid JSON ({error.msg})."
                raise line_error(path, error.lineno, problem, can_skip=False) from None
        if isinstance(whole, list) and all(isinstance(value, dict | list) for value in whole):
            values = list(enumerate(whole, 1))
            text.counts_lines = False
        elif isinstance(whole, dict) and _is_indented(lines):
            problem = (
                "it is one JSON object, whose values are not all rows. A list must be JSON Lines, "
                "an array of rows or, for audio, an object of rows that is keyed by id."
            )
            raise line_error(path, 1, problem, can_skip=False)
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
        return table_of(path, rows, numbers)


def table_of(path: str, rows: list[dict[str, Any]], lines: list[int]) -> Table:
    """A column for each key that any of the objects has."""
    header = list(dict.fromkeys(key for row in rows for key in row))
    check_size(path, len(header), rows)
    return Table(path, header, [[row.get(key) for key in header] for row in rows], lines)


def json_text(text: ListText) -> str:
    return "\n".join(_without_comments(text.lines))


def _is_indented(lines: list[str]) -> bool:
    return next(filter(None, map(str.strip, lines)), "") in ("{", "[")


def _without_comments(lines: list[str]) -> list[str]:
    # No line of JSON can begin with either mark.
    return ["" if line.lstrip().startswith(("#", "//")) else line for line in lines]
