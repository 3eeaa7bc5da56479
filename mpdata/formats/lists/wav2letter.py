"""The lists of wav2letter and Flashlight: an id, a path, the audio's size, and then the words."""

from mpdata.formats.lists.dialect import NUMBER, SAMPLE, SCHEMAS, Expected, Schema, Table, most
from mpdata.formats.lists.text import ListText


@SCHEMAS.register
class Wav2letter(Schema):
    def recognises(self, table: Table, expected: Expected) -> bool:
        if table.header is not None or table.separator not in (" ", "\t"):
            return False
        ids, paths, sizes, words = (table.column(at, SAMPLE) for at in range(4))
        return (
            all(map(NUMBER.fullmatch, table.column(2)))
            # Elsewhere a whole number may be a speaker, or the first word of the text.
            and (table.path.lower().endswith(".lst") or not most(map(str.isdigit, sizes)))
            # Two numbers may be a start and an end, and one alone may be anything.
            and any(word and not NUMBER.fullmatch(word) for word in words)
            and any(map(expected.is_file, paths))
            and not any(map(expected.has_suffix, ids))
        )

    def apply(self, table: Table, text: ListText, expected: Expected) -> None:
        if table.separator == " ":
            table.join_from(3)
        table.name_columns("id", "path", "size", "text")
        table.has_roles = True
