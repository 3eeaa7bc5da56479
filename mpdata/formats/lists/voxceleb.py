"""VoxCeleb's training lists: a speaker, then a path that leads through that speaker's folder."""

import re

from mpdata.formats.lists.dialect import SAMPLE, SCHEMAS, Expected, Schema, Table, most
from mpdata.formats.lists.text import ListText


@SCHEMAS.register
class VoxCeleb(Schema):
    def recognises(self, table: Table, expected: Expected) -> bool:
        rows = zip(table.column(0, SAMPLE), table.column(1, SAMPLE), strict=True)
        return table.has_width(2) and most(
            # A folder for each utterance would match too, so ask for a video's folder below it.
            speaker in re.split(r"[/\\]", str(path))[:-2] and expected.is_file(path)
            for speaker, path in rows
        )

    def apply(self, table: Table, text: ListText, expected: Expected) -> None:
        table.name_columns("speaker", "path")
        table.has_roles = True
