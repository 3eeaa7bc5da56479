"""Manifests of deepspeech.pytorch: the audio's path, then its transcript's."""

from mpdata.formats.lists.dialect import SAMPLE, SCHEMAS, Expected, Schema, Table, most
from mpdata.formats.lists.text import ListText


@SCHEMAS.register
class DeepSpeech(Schema):
    def recognises(self, table: Table, expected: Expected) -> bool:
        names = map(str, table.column(1, SAMPLE))
        return (
            table.has_width(2)
            and most(
                n.lower().endswith(".txt") and (" " not in n or expected.exists(n)) for n in names
            )
            and any(map(expected.is_file, table.column(0, SAMPLE)))
        )

    def apply(self, table: Table, text: ListText, expected: Expected) -> None:
        table.name_columns("path", "text_path")
        table.has_roles = True
