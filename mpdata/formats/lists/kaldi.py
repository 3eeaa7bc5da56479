"""Kaldi's wav.scp, with the segments, text and utt2spk files beside it."""

import os
import warnings

from mpdata.errors import RecordError, listing
from mpdata.formats.lists.entries import Entry, Finder, segment
from mpdata.formats.lists.text import line_error, read_lines


def read_kaldi(path: str, finder: Finder) -> list[Entry]:
    """One entry for each segment or, without a segments file, for each recording."""
    recordings = _keyed(path)
    for line, name in recordings.values():
        if name.endswith("|"):
            problem = "it is a shell command, and mpdata runs none. Convert the audio to files."
            raise line_error(path, line, problem)
        if not name:
            raise line_error(path, line, "it must be '<id> <path>'.")
    paths = finder.paths([_unquoted(name) for _, name in recordings.values()])
    entries = {
        key: Entry(found, path, line, id=key)
        for (key, (line, _)), found in zip(recordings.items(), paths, strict=True)
    }
    if segments := _beside(path, "segments"):
        entries = _cut(entries, segments)
    if not entries:
        raise RecordError(f"{segments or path} lists no clips.")
    texts, speakers = (_values(_beside(path, name), entries) for name in ("text", "utt2spk"))
    return [
        entry._replace(text=texts.get(key, ""), speaker=speakers.get(key, ""))
        for key, entry in entries.items()
    ]


def _cut(recordings: dict[str, Entry], path: str) -> dict[str, Entry]:
    entries = {}
    for key, (line, rest) in _keyed(path).items():
        fields = rest.split()
        if len(fields) != 3:
            raise line_error(path, line, "it must be '<id> <recording> <start> <end>'.")
        if fields[0] not in recordings:
            raise line_error(path, line, f"wav.scp has no recording {fields[0]!r}.")
        offset, duration = segment(fields[1], fields[2], path, line)
        entries[key] = Entry(recordings[fields[0]].path, path, line, offset, duration, key)
    return entries


def _beside(path: str, name: str) -> str | None:
    folder, own_name = os.path.split(path)
    other = os.path.join(folder, name)
    # Another scp file in the folder, such as noise.scp, has other ids.
    is_main = own_name.lower() == "wav.scp"
    return other if is_main and os.path.lexists(other) and not os.path.isdir(other) else None


def _keyed(path: str) -> dict[str, tuple[int, str]]:
    """Each line's first word, to its number and the rest of it."""
    rows: dict[str, tuple[int, str]] = {}
    for number, line in enumerate(read_lines(path), 1):
        key, rest = [*line.strip().split(maxsplit=1), "", ""][:2]
        if key in rows:
            raise line_error(path, number, f"the id {key!r} is on line {rows[key][0]} too.")
        if key not in ("", "#"):
            rows[key] = number, rest
    return rows


def _values(path: str | None, entries: dict[str, Entry]) -> dict[str, str]:
    if path is None:
        return {}
    values = {key: rest for key, (_, rest) in _keyed(path).items()}
    if absent := [key for key in entries if key not in values]:
        headline = f"{path} has no line for {len(absent):,} of {len(entries):,} clips."
        warnings.warn(listing(headline, absent, "Their value is left empty."), stacklevel=2)
    return values


def _unquoted(name: str) -> str:
    return name[1:-1] if name[0] == name[-1] == '"' else name
