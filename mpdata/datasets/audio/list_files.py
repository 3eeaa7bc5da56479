"""What the columns of an audio list mean. No audio file is opened."""

import math
import re
from collections.abc import Collection
from typing import Any

from mpdata.datasets.audio.entries import Entry
from mpdata.datasets.audio.finder import Finder
from mpdata.errors import MpdataError, line_error, listing, warn
from mpdata.formats.audio.decoder import AUDIO_DECODERS
from mpdata.formats.decoder import suffixes_of
from mpdata.formats.lists.dialect import (
    ROLES,
    Expected,
    Table,
    as_name,
    as_written,
    plain_name,
    read_table,
)
from mpdata.formats.lists.text import ListText, read_lines
from mpdata.formats.lists.unnamed import name_by_content, path_column

# What a header may call each column, as ``plain_name`` gives it, the likeliest first.
NAMES = {
    role: names.split()
    for role, names in {
        "path": "audiofilepath path filepath audiopath wavpath audiofile wavfile wavfilename "
        "filename slicefilename file audio wav clip id",
        "id": "id uttid utteranceid utt",
        "speaker": "speaker speakerid speakername spk spkid clientid",
        "text": "text sentence transcript transcription",
        "normalized_text": "normalizedtext normalisedtext normalized normalised",
        "text_path": "textpath textfilepath transcriptpath",
        "offset": "offset start starttime begin begintime onset",
        "end": "end endtime stop stoptime",
        "duration": "duration",
    }.items()
}
SECONDS = re.compile(r"(offset|onset|start|begin|end|stop|time|duration)(s|secs?|seconds)$")
TIME_LIKE = re.compile(r"(offset|start|begin|end|stop)(time)?(ms|msec|milli|sample|frame)")
SECONDS_ROLES, SAMPLE_ROLES = ("offset", "end", "duration"), ("start_sample", "end_sample")


def read_entries(text: ListText, root: str, asked: Collection[str] = ()) -> list[Entry]:
    """The clips that a list names, in its order. Their files need not exist.

    Args:
        root: The folder of the audio. If empty, the list's own and then the working directory.
        asked: The columns that the user wants in the items.
    """
    finder = Finder(text, root)
    suffixes = (*suffixes_of(AUDIO_DECODERS), ".npy")
    expected = Expected("audio", suffixes, NAMES["path"], finder.exists, bool(root), asked)
    table = read_table(text, expected)
    if is_unnamed := table.header is None:
        name_by_content(table, expected)
    columns = {role: table.column(at) for role, at in _roles(table, text, expected).items()}
    names = list(map(as_name, table.files or columns["path"]))
    for line, name in zip(table.lines, names, strict=True):
        if not name or not isinstance(name, str) or "\0" in name:
            raise line_error(table.path, line, "it names no audio file.")
    columns["path"] = finder.paths(names)
    if is_unnamed and not any(map(expected.has_suffix, names)):
        columns.setdefault("id", names)  # They are ids that stand for files, as in LJSpeech.
    if "text_path" in columns:
        texts = columns.get("text", [""] * len(names))
        columns["text"] = _read_transcripts(text, finder, columns["text_path"], texts)
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    return [_entry(table, at, row) for at, row in enumerate(rows)]


def _roles(table: Table, text: ListText, expected: Expected) -> dict[str, int]:
    """The column of each role. What the table states comes before what its names suggest."""
    if table.has_roles:
        named = {name: at for at, name in enumerate(table.header or ()) if name in ROLES["audio"]}
    else:
        named = _by_name(table, text, expected)
    if any(table.roles.get(role) is not None for role in SAMPLE_ROLES):
        named = {role: at for role, at in named.items() if role not in SECONDS_ROLES}
    taken = set(table.roles.values()) - {table.roles.get("path")}
    roles = {role: at for role, at in named.items() if role == "path" or at not in taken}
    merged = roles | table.roles
    # A duration cuts a clip if it has an offset to count from, or if the table says that it does.
    if merged.get("offset") is None and "duration" not in table.roles and not table.has_roles:
        merged.pop("duration", None)
    return {role: at for role, at in merged.items() if at is not None}


def _by_name(table: Table, text: ListText, expected: Expected) -> dict[str, int]:
    own = table.header or []
    header = [SECONDS.sub(r"\1", plain_name(name)) for name in own]
    found = {
        role: [at for name in names for at in range(len(header)) if header[at] == name]
        for role, names in NAMES.items()
    }
    columns = {role: places[0] for role, places in found.items() if places}
    columns["path"] = path_column(table, expected, [*found["path"], *range(len(header))])
    if columns.get("id") == columns["path"]:
        del columns["id"]
    # Beside an onset, as in lists of sound events, the offset is the end.
    if "onset" in header and "offset" in header:
        columns |= {"offset": header.index("onset"), "end": header.index("offset")}
    if isinstance(text.columns, list):
        columns |= {role: own.index(role) for role in SAMPLE_ROLES if role in own}
    elif not {"offset", *SAMPLE_ROLES} & table.roles.keys() and (
        other_units := [name for name in own if TIME_LIKE.match(plain_name(name))]
    ):
        warn(
            f"{table.path}: the columns {other_units} are ignored. Segments need start and end in "
            "seconds. If these count samples, pass the list as mpdata.ListFile(path, "
            "columns={'start_sample': ..., 'end_sample': ...}).",
            stacklevel=2,
        )
    return columns


def _read_transcripts(
    text: ListText, finder: Finder, names: list[Any], texts: list[Any]
) -> list[Any]:
    """The texts, in which each blank one is read from the file that its row names."""
    texts, absent = list(texts), []
    for row, name in enumerate(names):
        if name == "" or texts[row] != "":
            continue
        path = finder.find(str(name)) or str(name)
        try:
            texts[row] = " ".join(read_lines(text.storage.of(path), path, text.encoding)).strip()
        except MpdataError as error:
            absent.append(str(error))
    if absent:
        headline = f"{text.path}: {len(absent):,} of {len(names):,} transcripts cannot be read."
        warn(listing(headline, absent, "Their text is left empty."), stacklevel=2)
    return texts


def _entry(table: Table, at: int, row: dict[str, Any]) -> Entry:
    source, line = table.path, table.lines[at]
    in_samples = any(row.get(role, "") != "" for role in SAMPLE_ROLES)
    if in_samples:
        offset, duration = _samples(row.get("start_sample"), row.get("end_sample"), source, line)
    else:
        offset, duration = _segment(row.get("offset"), row.get("end"), source, line)
        if row.get("end", "") == "":
            # To NeMo, a duration of 0 means the rest of the file.
            duration = _seconds(row.get("duration"), "the duration", source, line) or None
    name, speaker = (str(row.get(role, "")) for role in ("id", "speaker"))
    text, normalized = (as_written(row.get(role, "")) for role in ("text", "normalized_text"))
    listed = name, speaker, text, normalized
    return Entry(row["path"], source, line, offset, duration, *listed, in_samples, (table, at))


def _samples(start: object, end: object, path: str, line: int) -> tuple[float, float | None]:
    """The first sample and the count. An end that equals the start means the rest of the file."""
    numbers: list[int] = []
    for what, cell in (("start", start), ("end", end)):
        if cell in (None, ""):
            numbers.append(numbers[0] if numbers else 0)
        elif whole := re.fullmatch(r"([0-9]{1,15})([.,]0{1,2})?", str(cell)):
            numbers.append(int(whole[1]))
        else:
            problem = f"the {what} is {str(cell)[:40]!r}, not a number of samples such as 16000."
            raise line_error(path, line, problem)
    first, last = numbers
    if last < first:
        raise line_error(path, line, f"the end, sample {last}, is before the start, {first}.")
    return first, last - first or None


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
