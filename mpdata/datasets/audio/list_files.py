"""What the columns of an audio list mean. No audio file is opened."""

import math
import re
import warnings
from collections import Counter
from typing import Any

from mpdata.datasets.audio.entries import Entry
from mpdata.datasets.audio.finder import Finder
from mpdata.errors import line_error
from mpdata.formats.audio.decoder import AUDIO_DECODERS
from mpdata.formats.decoder import suffixes_of
from mpdata.formats.lists.dialect import NUMBER, SAMPLE, Expected, Table, plain_name, read_table
from mpdata.formats.lists.text import ListText

# What a header may call each column, as ``plain_name`` gives it, the likeliest first.
NAMES = {
    role: names.split()
    for role, names in {
        "path": "audiofilepath path filepath audiopath wavpath audiofile wavfile wavfilename "
        "filename file audio wav clip id",
        "id": "id uttid utteranceid utt",
        "speaker": "speaker speakerid speakername spk spkid clientid",
        "text": "text sentence transcript transcription",
        "normalized_text": "normalizedtext normalisedtext normalized normalised",
        "offset": "offset start starttime begin begintime onset",
        "end": "end endtime stop stoptime",
        "duration": "duration",
    }.items()
}
SECONDS = re.compile(r"(offset|onset|start|begin|end|stop|time|duration)(s|secs?|seconds)$")
TIME_LIKE = re.compile(r"(offset|start|begin|end|stop)(time)?(ms|msec|milli|sample|frame)")
ADD_HEADER = "Add a header that names the columns, such as path, speaker, text, start and end."


def read_entries(text: ListText, root: str) -> list[Entry]:
    """The clips that a list names, in its order. Their files need not exist.

    Args:
        root: The folder of the audio. If empty, the list's own and then the working directory.
    """
    finder = Finder(text, root)
    expected = Expected(
        "audio", (*suffixes_of(AUDIO_DECODERS), ".npy"), NAMES["path"], finder.exists
    )
    table = read_table(text, expected)
    if table.has_roles:
        columns = {role: at for at, role in enumerate(table.header or ())}
    else:
        columns = (_by_content if table.header is None else _by_name)(table, expected)
    rows = [{role: _cell(row, at) for role, at in columns.items()} for row in table.rows]
    for line, row in zip(table.lines, rows, strict=True):
        if not row["path"] or not isinstance(row["path"], str):
            raise line_error(table.path, line, "it names no audio file.")
    paths = finder.paths([row["path"] for row in rows])
    return [_entry(table.path, *found) for found in zip(table.lines, paths, rows, strict=True)]


def _cell(row: list[Any], at: int) -> Any:
    return "" if at >= len(row) or row[at] is None else row[at]


def _entry(source: str, line: int, path: str, row: dict[str, Any]) -> Entry:
    offset, duration = _segment(row.get("offset"), row.get("end"), source, line)
    if row.get("end", "") == "":
        # To NeMo, a duration of 0 means the rest of the file.
        duration = _seconds(row.get("duration"), "the duration", source, line) or None
    texts = (str(row.get(role, "")) for role in ("id", "speaker", "text", "normalized_text"))
    return Entry(path, source, line, offset, duration, *texts)


def _seconds(value: object, what: str, path: str, line: int, minimum: float = 0) -> float | None:
    """A cell as a time, or None if it is blank."""
    if value is None or value == "":
        return None
    text = str(value)
    try:
        # A decimal comma, unless it could as well mark thousands.
        thousands = re.fullmatch(r"[1-9]\d{0,2},\d{3}", text)
        number = float(text if thousands else text.replace(",", "."))
    except ValueError:
        number = math.nan
    if not minimum <= number < math.inf:
        raise line_error(path, line, f"{what} is {text[:40]!r}, not seconds such as 1.25.")
    return number


def _segment(start: object, end: object, path: str, line: int) -> tuple[float, float | None]:
    """The offset and duration for two cells. An end of -1 means the rest of the file."""
    first = _seconds(start, "the start", path, line) or 0.0
    last = _seconds(end, "the end", path, line, minimum=-1)
    if last is None or last == -1:
        return first, None
    if last <= first:
        raise line_error(path, line, f"the end, {last:g} s, is not after the start, {first:g} s.")
    return first, last - first


def _path_column(table: Table, expected: Expected, candidates: list[int]) -> int:
    def score(at: int) -> int:
        # Not a count: missing files must not hand the choice to another column of paths.
        cells = [str(_cell(row, at)) for row in table.rows[:SAMPLE]]
        if any(cell.lower().endswith(expected.suffixes) for cell in cells):
            return 2
        return any(map(expected.exists, filter(None, cells)))

    return max(candidates, key=score)


def _by_name(table: Table, expected: Expected) -> dict[str, int]:
    header = [SECONDS.sub(r"\1", plain_name(name)) for name in table.header or ()]
    if other_units := [name for name in table.header or () if TIME_LIKE.match(plain_name(name))]:
        problem = f"the columns {other_units} are ignored. Segments need start and end in seconds."
        warnings.warn(f"{table.path}: {problem}", stacklevel=2)
    found = {
        role: [at for name in names for at in range(len(header)) if header[at] == name]
        for role, names in NAMES.items()
    }
    columns = {role: places[0] for role, places in found.items() if places}
    columns["path"] = _path_column(table, expected, [*found["path"], *range(len(header))])
    if columns.get("id") == columns["path"]:
        del columns["id"]
    # Outside a NeMo manifest, a duration with no offset only describes the file.
    if "offset" not in columns and header[columns["path"]] != "audiofilepath":
        columns.pop("duration", None)
    # Beside an onset, as in lists of sound events, the offset is the end.
    if "onset" in header and "offset" in header:
        columns |= {"offset": header.index("onset"), "end": header.index("offset")}
    return columns


def _by_content(table: Table, expected: Expected) -> dict[str, int]:
    at = _path_column(table, expected, list(range(max(1, *map(len, table.rows[:SAMPLE])))))
    words = (cell for row in table.rows for cell in row[at + 1 :])
    if table.separator == " " and not all(map(NUMBER.fullmatch, words)):  # they are one text
        table.rows = [[*row[: at + 1], " ".join(row[at + 1 :])] for row in table.rows]
    widths = Counter(map(len, table.rows))
    width = max(widths, key=lambda width: (widths[width], width))
    for line, row in zip(table.lines, table.rows, strict=True):
        if any(row[width:]):
            problem = f"it has {len(row)} fields, but most rows have {width}."
            raise line_error(table.path, line, f"{problem} Does its text hold the separator?")
    others = {n: [str(_cell(row, n)) for row in table.rows] for n in range(width) if n != at}
    columns = {"path": at}
    if at == 1 and _are_ids(others[0]) and (width == 2 or table.separator != "|"):
        columns["id"] = 0
        del others[0]
    bare_ids = not any(
        str(_cell(row, at)).lower().endswith(expected.suffixes) for row in table.rows
    )
    numbers = all(NUMBER.fullmatch(cell) for cells in others.values() for cell in cells)
    # Two numbers may be a start and an end.
    if len(others) > 2 or (len(others) == 2 and numbers and table.separator != "|"):
        problem = f"its columns are unclear. {ADD_HEADER}"
        raise line_error(table.path, table.lines[0], problem, can_skip=False)
    roles = _roles(list(others.values()), bare_ids)
    if len(roles) == 2 and table.separator in (",", ";"):  # speech has these marks too
        warnings.warn(
            f"{table.path}: the two fields beside the path are read as {' and '.join(roles)}, but "
            f"they may be one text that holds {table.separator!r}. If so, quote it. {ADD_HEADER}",
            stacklevel=2,
        )
    return columns | dict(zip(roles, others, strict=True))


def _are_ids(cells: list[str]) -> bool:
    return len(set(cells)) == len(cells) and not any(" " in cell for cell in cells)


def _roles(columns: list[list[str]], bare_ids: bool) -> tuple[str, ...]:
    """What the unnamed columns beside the path hold."""
    if len(columns) < 2:
        return ("text",) * len(columns)
    first, second = columns
    first_words, second_words = (any(" " in cell for cell in cells) for cells in (first, second))
    same = sum(a != "" and a.casefold() == b.casefold() for a, b in zip(*columns, strict=True))
    # A speaker may happen to say their own name or number.
    if same and (first_words or 2 * same > len(first)):
        return "text", "normalized_text"
    if bare_ids and (first_words or not second_words):
        return "text", "normalized_text"
    if first_words and not second_words:
        return "text", "speaker"
    return "speaker", "text"
