"""NeMo's manifests: JSON Lines in which only ``offset`` and ``duration`` cut a clip."""

from mpdata.errors import warn
from mpdata.formats.lists.dialect import SAMPLE, SCHEMAS, Expected, Schema, Table
from mpdata.formats.lists.text import ListText

PATH_NAMES = ("audiofilepath", "audiofilename")


@SCHEMAS.register
class Nemo(Schema):
    def recognises(self, table: Table, expected: Expected) -> bool:
        at = table.find(*PATH_NAMES)
        if at is None or table.find("duration") is None:
            return False
        return any(map(expected.is_file, table.column(at, SAMPLE)))

    def apply(self, table: Table, text: ListText, expected: Expected) -> None:
        is_json = not table.separator
        if is_json or table.find("audiofilepath") is not None:
            table.roles["duration"] = table.find("duration")
        if not is_json:  # NeMo reads no CSV, so other columns of times mean what they say.
            return
        offset = table.find("offset")
        table.roles |= {"path": table.find(*PATH_NAMES), "offset": offset, "end": None}
        start = table.find("start", "starttime", "begin", "begintime", "onset")
        if table.header and offset is None and start is not None and not text.columns:
            name = table.header[start]
            warn(
                f"{table.path} is a NeMo manifest with no offset, so each clip starts where its "
                f"file does, and {name!r} is ignored. To confirm that, pass it as "
                "mpdata.ListFile(path, columns={'offset': None}). To start there instead, "
                f"pass columns={{'offset': {name!r}}}.",
                stacklevel=2,
            )
