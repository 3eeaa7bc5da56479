"""GPT-SoVITS lists: ``path|speaker|language|text``."""

import ntpath

from mpdata.formats.lists.dialect import SAMPLE, SCHEMAS, Expected, Schema, Table, most
from mpdata.formats.lists.text import ListText

LANGUAGES = ("zh", "en", "ja", "jp", "ko", "yue")


@SCHEMAS.register
class GptSovits(Schema):
    def recognises(self, table: Table, expected: Expected) -> bool:
        return (
            table.has_width(4)
            and table.separator != " "
            and most(str(cell).lower() in LANGUAGES for cell in table.column(2, SAMPLE))
            and any(map(expected.is_file, table.column(0, SAMPLE)))
        )

    def apply(self, table: Table, text: ListText, expected: Expected) -> None:
        table.name_columns("path", "speaker", "language", "text")
        table.has_roles = True
        if expected.has_root:  # Given an audio folder, GPT-SoVITS keeps only a path's last part.
            table.locate(expected, lambda row: row[0], lambda row: ntpath.basename(str(row[0])))
