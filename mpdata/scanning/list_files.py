"""Find all bad lines of a list, where a dataset stops at the first."""

import re
from collections.abc import Callable
from typing import TypeVar

from mpdata.errors import Problem, RecordError, without_secrets
from mpdata.formats.audio.decoder import AUDIO_DECODERS
from mpdata.formats.decoder import suffixes_of
from mpdata.formats.images.decoder import IMAGE_DECODERS
from mpdata.formats.lists.dialect import SAMPLE, Expected, dialect_of
from mpdata.formats.lists.text import ListText

T = TypeVar("T")

# A reader stops at a line that it cannot parse, so each such line costs one more reading.
LINES_REREAD = 500_000
FEWEST_REREADS, MOST_REREADS = 10, 1000


def names_images(text: ListText) -> bool:
    if "pid" in (text.columns or ()):
        return True
    endings = re.findall(r"\.\w+", "\n".join(text.lines[: 10 * SAMPLE]).lower())
    images, audio = suffixes_of(IMAGE_DECODERS), suffixes_of(AUDIO_DECODERS)
    if dialect_of(text, Expected("images", images, (), lambda name: False)).media == "images":
        return True
    return sum(end in images for end in endings) > sum(end in audio for end in endings)


def read_good_lines(text: ListText, read: Callable[[], T], errors: list[Problem]) -> T:
    """What ``read`` gives once the bad lines are blank. Each of those is added to ``errors``."""
    rereads = 0
    while True:
        try:
            return read()
        except RecordError as error:
            bad = next(iter(error.problems), Problem(text.path, str(error)))
            can_skip = error.can_skip
        files = {without_secrets(one.path): one for one in (text, *text.others.values())}
        name = without_secrets(bad.path)
        allowed = LINES_REREAD // max(1, sum(len(file.lines) for file in files.values()))
        has_time = rereads < min(MOST_REREADS, max(FEWEST_REREADS, allowed))
        errors += [bad] if bad.line else []
        if not (bad.line and can_skip and has_time and name in files and text.counts_lines):
            path, reason = (text.path, "") if bad.line else (bad.path, f"{bad.cause} ")
            cause = f"{reason}No file was decoded. Mend the list, and scan again."
            raise RecordError(cause, [Problem(path, cause)])
        files[name].lines[bad.line - 1] = ""
        rereads += 1
