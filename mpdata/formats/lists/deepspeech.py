"""Manifests of deepspeech.pytorch: the audio's path, then its transcript's."""

from mpdata.formats.lists.dialect import SAMPLE, SCHEMAS, Expected, Schema, Table, most
from mpdata.formats.lists.text import ListText


@SCHEMAS.register
class DeepSpeech(Schema):
    def recognises(self, table: Table, expected: Expected) -> bool:
        return table.has_width(2) and any(_holds_transcripts(table, n, expected) for n in (0, 1))

    def apply(self, table: Table, text: ListText, expected: Expected) -> None:
        names = ("path", "text_path")
        table.name_columns(*(names if _holds_transcripts(table, 1, expected) else names[::-1]))
        table.has_roles = True


def _holds_transcripts(table: Table, at: int, expected: Expected) -> bool:
    names = map(str, table.column(at, SAMPLE))
    # A sentence may end in the name of a file too.
    are_files = (n.lower().endswith(".txt") and (" " not in n or expected.exists(n)) for n in names)
    return most(are_files) and any(map(expected.is_file, table.column(1 - at, SAMPLE)))
