"""Kaldi's wav.scp, with the segments, text and utt2spk files beside it."""

import os
from collections.abc import Collection

from mpdata.errors import line_error, listing, warn
from mpdata.formats.lists.dialect import DIALECTS, Dialect, Expected, Table
from mpdata.formats.lists.text import ListText

HEADER = ["id", "text", "speaker", "path", "offset", "end"]

Keyed = dict[str, tuple[int, list[str]]]  # By id: the line's number and its cells.


@DIALECTS.register
class Kaldi(Dialect):
    suffixes = (".scp",)
    media = "audio"
    priority = 1  # Its suffix says more than the look of a first line does.

    def recognises(self, text: ListText, expected: Expected) -> bool:
        return text.path.lower().endswith(self.suffixes)

    def read(self, text: ListText, expected: Expected) -> Table:
        """One row for each segment or, without a segments file, for each recording."""
        clips: Keyed = {}
        for key, (line, [name]) in _keyed(text).items():
            if name.endswith("|"):
                problem = "it is a shell command, and mpdata runs none. Convert the audio to files."
                raise line_error(text.path, line, problem)
            if not name:
                raise line_error(text.path, line, "it must be '<id> <path>'.")
            clips[key] = line, [name[1:-1] if name[0] == name[-1] == '"' else name, "", ""]
        # Another scp file in the folder, such as noise.scp, has other ids.
        is_main = os.path.basename(text.path).lower() == "wav.scp"
        segments, words, speakers = (
            text.beside(name) if is_main else None for name in ("segments", "text", "utt2spk")
        )
        if segments:
            clips = _cut(clips, segments)
        texts, names = _values(words, clips), _values(speakers, clips)
        rows = [[k, texts.get(k, ""), names.get(k, ""), *cells] for k, (_, cells) in clips.items()]
        lines = [line for line, _ in clips.values()]
        return Table((segments or text).path, HEADER, rows, lines, has_roles=True)


def _cut(recordings: Keyed, segments: ListText) -> Keyed:
    clips: Keyed = {}
    for key, (line, [rest]) in _keyed(segments).items():
        if len(fields := rest.split()) != 3:
            raise line_error(segments.path, line, "it must be '<id> <recording> <start> <end>'.")
        if fields[0] not in recordings:
            raise line_error(segments.path, line, f"wav.scp has no recording {fields[0]!r}.")
        clips[key] = line, [recordings[fields[0]][1][0], *fields[1:]]
    return clips


def _keyed(text: ListText) -> Keyed:
    """Each line's first word is its id, and the rest of the line is its one cell."""
    rows: Keyed = {}
    for number, line in enumerate(text.lines, 1):
        key, rest = [*line.strip().split(maxsplit=1), "", ""][:2]
        if key in rows:
            raise line_error(text.path, number, f"the id {key!r} is on line {rows[key][0]} too.")
        if key not in ("", "#"):
            rows[key] = number, [rest]
    return rows


def _values(text: ListText | None, ids: Collection[str]) -> dict[str, str]:
    values = {key: rest for key, (_, [rest]) in _keyed(text).items()} if text else {}
    if text and (absent := [key for key in ids if key not in values]):
        headline = f"{text.path} has no line for {len(absent):,} of {len(ids):,} clips."
        warn(listing(headline, absent, "Their value is left empty."), stacklevel=2)
    return values
