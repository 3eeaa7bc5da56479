"""LJSpeech's metadata.csv: ``id|text|normalized text``, where the id names the audio."""

from mpdata.formats.lists.dialect import SAMPLE, SCHEMAS, Expected, Schema, Table, most
from mpdata.formats.lists.text import ListText
from mpdata.formats.lists.unnamed import is_speech


@SCHEMAS.register
class LJSpeech(Schema):
    def recognises(self, table: Table, expected: Expected) -> bool:
        if not table.has_width(3) or table.separator == " ":
            return False
        ids, texts, normalized = ([*map(str, table.column(at, SAMPLE))] for at in range(3))
        if any(map(expected.has_suffix, ids + texts + normalized)):
            return False
        if not any(map(expected.is_file, ids)) and any(map(expected.is_file, texts + normalized)):
            return False
        if most(a == b for a, b in zip(texts, normalized, strict=True)):
            return True
        if table.separator in (",", ";"):  # The two may be the halves of one text.
            return False
        # Piper has id|speaker|text, in which a speaker may have a name of two words.
        are_texts = is_speech(texts) and len(set(texts)) >= len(set(normalized))
        return are_texts and (is_speech(normalized) or not any(normalized))

    def apply(self, table: Table, text: ListText, expected: Expected) -> None:
        table.name_columns("id", "text", "normalized_text")
        table.has_roles, table.roles["path"] = True, 0
