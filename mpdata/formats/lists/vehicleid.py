"""VehicleID's lists: an image's number, which is its name without ".jpg", and then the vehicle."""

import re

from mpdata.errors import line_error
from mpdata.formats.lists.dialect import DIALECTS, Dialect, Expected, Table, first_lines, most
from mpdata.formats.lists.text import ListText

ROW = re.compile(r"([0-9]{7})\s+([0-9]+)")
# From the folder of the images, the data set's own folder, and its train_test_split folder.
ABOVE_IMAGES = ("", "image/", "../image/")


@DIALECTS.register
class VehicleId(Dialect):
    media = "images"

    def recognises(self, text: ListText, expected: Expected) -> bool:
        rows = list(map(ROW.fullmatch, first_lines(text)))
        return most(rows) and not any(row and expected.exists(row[1]) for row in rows)

    def read(self, text: ListText, expected: Expected) -> Table:
        table = Table(text.path, ["path", "pid"], [], [], " ", has_roles=True)
        for number, line in enumerate(map(str.strip, text.lines), 1):
            if row := ROW.fullmatch(line):
                table.rows.append([row[1], row[2]])
                table.lines.append(number)
            elif line and not line.startswith("#"):
                problem = "it must be an image's number and a vehicle's, such as '0000101 7'."
                raise line_error(text.path, number, problem)
        ways = (lambda row, top=top: f"{top}{row[0]}.jpg" for top in ABOVE_IMAGES)
        table.locate(expected, *ways)
        return table
