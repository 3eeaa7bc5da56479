"""UrbanSound8K.csv. Its start and end are times in the recording that a slice was cut from."""

from mpdata.formats.lists.dialect import SCHEMAS, Expected, Schema, Table
from mpdata.formats.lists.text import ListText

# From the folder of the folds, the data set's own folder, and its metadata folder.
ABOVE_FOLDS = ("", "audio/", "../audio/")


@SCHEMAS.register
class UrbanSound8K(Schema):
    def recognises(self, table: Table, expected: Expected) -> bool:
        return None not in (table.find("slicefilename"), table.find("fsid", "classid", "fold"))

    def apply(self, table: Table, text: ListText, expected: Expected) -> None:
        name, fold = table.find("slicefilename"), table.find("fold")
        table.roles |= {"path": name, "offset": None, "end": None}
        if name is not None and fold is not None:
            in_folds = (
                lambda row, top=top: row[name] and f"{top}fold{_whole(row[fold])}/{row[name]}"
                for top in ABOVE_FOLDS
            )
            table.locate(expected, lambda row: row[name], *in_folds)


def _whole(fold: object) -> str:
    return str(fold).removesuffix(".0")  # pandas writes a column with a gap as floats.
