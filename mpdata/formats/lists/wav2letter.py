"""The lists of wav2letter and Flashlight: an id, a path, the audio's size, and then the words."""

from mpdata.errors import line_error
from mpdata.formats.lists.dialect import NUMBER, SAMPLE, SCHEMAS, Expected, Schema, Table, most
from mpdata.formats.lists.text import ListText


@SCHEMAS.register
class Wav2letter(Schema):
    def recognises(self, table: Table, expected: Expected) -> bool:
        ids, paths, sizes, words = ([*map(str, table.column(at, SAMPLE))] for at in range(4))
        # Elsewhere a whole number may be a speaker, or the first word of the text.
        is_size = table.path.lower().endswith(".lst") or most(not s.isdigit() for s in sizes)
        return (
            table.header is None
            and is_size
            and most(map(NUMBER.fullmatch, sizes))
            and not most(map(NUMBER.fullmatch, words))  # Two numbers may be a start and an end.
            and any(map(expected.is_file, paths))
            and not any(map(expected.has_suffix, ids))
        )

    def apply(self, table: Table, text: ListText, expected: Expected) -> None:
        if table.separator == " ":
            table.join_from(3)
        table.name_columns("id", "path", "size", "text")
        table.has_roles = True
        for line, size in zip(table.lines, table.column(2), strict=True):
            if not NUMBER.fullmatch(str(size)):
                raise line_error(table.path, line, "it must be '<id> <path> <size> <words>'.")
