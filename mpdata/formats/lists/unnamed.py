"""The roles of an audio list's columns where neither a header nor a schema gives them."""

import re
from collections import Counter

from mpdata.errors import line_error, warn
from mpdata.formats.lists.dialect import NUMBER, SAMPLE, Expected, Table, most, plain_name

# A space, the end of a sentence, or a run that is too long for a name in a script without spaces.
SPEECH = re.compile(r"\s|[.!?。！？，、…]$|[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]{6}")
FILE_NAME = re.compile(r"\.(npy|npz|pt|txt|lab|json|textgrid)$", re.I)
ROW_NUMBERS = ("", "unnamed0", "index")  # What pandas calls the column that it adds.
ENOUGH_ROWS = 20  # In a list of this many, some speaker speaks twice.


def is_speech(cells: list[str]) -> bool:
    return any(map(SPEECH.search, cells))


def path_column(table: Table, expected: Expected, candidates: list[int]) -> int:
    """The first of these columns that has a file's suffix, or else that names a file."""
    # Not a count: missing files must not hand the choice to another column of paths.
    by_suffix = (n for n in candidates if any(map(expected.has_suffix, table.column(n, SAMPLE))))
    by_file = (
        n for n in candidates[:SAMPLE] if any(map(expected.is_file, table.column(n, SAMPLE)))
    )
    if (found := next(by_suffix, None)) is not None:
        return found
    found, header = next(by_file, candidates[0]), list(map(plain_name, table.header or ()))
    if found >= len(header) or header[found] in expected.path_names:
        return found

    def likelihood(at: int) -> tuple[bool, int]:
        return header[at] not in ROW_NUMBERS, len(set(map(str, table.column(at))))

    # Where the files are 0.wav, 1.wav and so on, labels and row numbers seem to name them too.
    return max([found, *by_file], key=likelihood)


def name_by_content(table: Table, expected: Expected) -> None:
    """Give the table a header of roles. Warn if they are in doubt, and refuse to guess many."""
    at = path_column(table, expected, list(range(max(1, *map(len, table.rows[:SAMPLE])))))
    words = (cell for row in table.rows for cell in row[at + 1 :])
    if table.separator == " " and not all(map(NUMBER.fullmatch, words)):
        table.join_from(at + 1)
    widths = Counter(map(len, table.rows))
    width = max(at + 1, max(widths, key=lambda width: (widths[width], width)))
    for line, row in zip(table.lines, table.rows, strict=True):
        if any(row[width:]):
            problem = f"it has {len(row)} fields, but most rows have {width}."
            raise line_error(table.path, line, f"{problem} Does its text hold the separator?")
    others = {n: list(map(str, table.column(n))) for n in range(min(width, 5)) if n != at}
    names = {at: "path"}
    if at == 1 and _are_ids(others[0]) and (width == 2 or table.separator != "|"):
        names[0] = "id"
        del others[0]
    numbers = all(NUMBER.fullmatch(cell) for cells in others.values() for cell in cells)
    # Two numbers may be a start and an end.
    if len(others) > 2 or (len(others) == 2 and numbers and table.separator != "|"):
        problem = (
            "its columns are unclear. Add a header that names them, such as path, speaker, text, "
            "start and end, or pass those names as mpdata.ListFile(path, columns=[...])."
        )
        raise line_error(table.path, table.lines[0], problem, can_skip=False)
    roles = _roles(list(others.values()))
    names |= dict(zip(others, roles, strict=True))
    table.name_columns(*(names[n] for n in range(width)))
    table.has_roles = True
    if doubt := _doubt(dict(zip(roles, others.values(), strict=True)), table.separator, expected):
        warn(
            f"{table.path}: it has no header, and is read as {', '.join(table.header or ())}, but "
            f"{doubt}. Pass it as mpdata.ListFile(path, columns={table.header}) to confirm that, "
            "or with the right names to correct it.",
            stacklevel=2,
        )


def _are_ids(cells: list[str]) -> bool:
    return len(set(cells)) == len(cells) and not any(" " in cell for cell in cells)


def _roles(columns: list[list[str]]) -> tuple[str, ...]:
    """What the columns beside the path hold."""
    if len(columns) < 2:
        return ("text",) * len(columns)
    first, second = columns
    same = sum(a != "" and a.casefold() == b.casefold() for a, b in zip(*columns, strict=True))
    # A speaker may happen to say their own name or number.
    if same and (is_speech(first) or 2 * same > len(first)):
        return "text", "normalized_text"
    if is_speech(first) and not is_speech(second):
        return "text", "speaker"
    return "speaker", "text"


def _doubt(columns: dict[str, list[str]], separator: str, expected: Expected) -> str:
    """What speaks against these roles, or "" if nothing does."""
    texts, speakers = columns.get("text", []), columns.get("speaker", [])
    if len(columns) == 2 and separator in (",", ";"):
        return f"the two beside the path may be one text that holds {separator!r} and needs quotes"
    for role, cells in columns.items():
        if most(expected.has_suffix(cell) or FILE_NAME.search(cell) for cell in cells):
            return f"the {role} column holds names of files"
    if most(map(NUMBER.fullmatch, texts)):
        return "the text column holds numbers"
    if separator == " " and most(NUMBER.fullmatch(text.partition(" ")[0]) for text in texts):
        return "the texts start with a number, which may be a column of its own"
    different = len(set(speakers))
    if most(NUMBER.fullmatch(name) and not name.lstrip("-").isdigit() for name in speakers):
        return "the speaker column holds fractions"
    if different == len(speakers) >= ENOUGH_ROWS:
        return "no speaker has two clips"
    if is_speech(texts):
        if is_speech(speakers) and different >= len(set(texts)):
            return "the speaker column may be a text too"
        if different > len(set(texts)):
            return "there are more speakers than texts"
    elif speakers:
        if different >= len(set(texts)) and not all(map(str.isdigit, speakers)):
            return "the speaker and the text may be the other way round"
    elif len(columns) == 1 and any(texts) and len(set(texts)) < len(texts):
        return "the texts are single words that repeat, as speakers or labels do"
    return ""
