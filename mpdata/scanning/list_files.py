"""The files that a list names, and all of its bad rows, where a dataset shows only the first."""

import os
import re
import tempfile
from collections.abc import Callable
from typing import Any, TypeVar

from mpdata.datasets.images import ids as image_ids
from mpdata.datasets.images import rows as image_records
from mpdata.datasets.images.fields import FIELDS
from mpdata.datasets.images.root import ImageRoot
from mpdata.errors import ArgumentError, ReadError, RecordError
from mpdata.formats.images import reader as images
from mpdata.formats.lists import audio_columns as audio_lists
from mpdata.formats.lists import delimited as lists
from mpdata.formats.lists.text import read_lines
from mpdata.process.openers import AUDIO_SUFFIXES
from mpdata.report.scan.result import Problem
from mpdata.scanning.decoding import ImageJob, Plan, problem, zip_reader

T = TypeVar("T")

KALDI_FILES = ("segments", "text", "utt2spk")
# A reader stops at a line that it cannot parse, so each such line costs one more reading.
LINES_REREAD = 500_000
FEWEST_REREADS, MOST_REREADS = 10, 1000
LINE_ERROR = re.compile(r"(.*?), line ([0-9]+): (.*)", re.DOTALL)
ABOUT_ALL_LINES = re.compile("Add a header|it has one field")


def add_list(plan: Plan, path: str, root: Any) -> None:
    if root is not None and not (isinstance(root, str | os.PathLike) and os.path.exists(root)):
        raise ArgumentError(f"root must be a folder or a zip file, and there is none at {root}")
    try:
        if _names_images(path):
            _add_images(plan, path, root)
            return
        if root is not None and not os.path.isdir(root):
            raise ArgumentError(f"For a list of audio, root must be a folder, not {root}")
        entries = _read(plan, path, root and os.path.abspath(root), audio_lists.read_entries)
    except ReadError as error:
        plan.errors.append(problem(error.path or path, error))
    except RecordError as error:
        plan.errors.append(_located(error, path))
    else:
        for entry in entries:
            plan.add_entry(entry._replace(source=_beside(path, entry.source)))


def _names_images(path: str) -> bool:
    text = "\n".join(read_lines(path)[: 10 * lists.SAMPLE]).lower()
    endings = re.findall(r"\.\w+", text)
    return sum(e in images.SUFFIXES for e in endings) > sum(e in AUDIO_SUFFIXES for e in endings)


def _add_images(plan: Plan, path: str, root: Any) -> None:
    def split(file: str, start: Any) -> image_records.Columns:
        return image_records.split(file, None if start is None else ImageRoot(start))

    place = ImageRoot(root)
    read: Callable[[str], Any] = images.ImageReader().read
    if place.is_zip:
        read = zip_reader(place, plan.closing.enter_context(place.open_zip()))
    columns = _read(plan, path, root, split)
    values = columns.values
    causes: dict[int, list[str]] = {}
    for name in FIELDS[1:]:
        column = values.get(name, [])
        invalid = dict(image_ids.faults(column, coerce=True))
        for row in invalid:
            causes.setdefault(row, []).append(f"{name} is {image_ids.describe(column[row])}")
        if loose := [r for r, _ in image_ids.faults(column, coerce=False) if r not in invalid]:
            said = f"{name} is {image_ids.describe(column[loose[0]])}"
            cause = f"{said}. Such rows ({len(loose):,}) need coerce=True"
            plan.warnings.append(Problem(path, cause, columns.lines[loose[0]]))
    for row, (file, pid, camid) in enumerate(
        zip(values["path"], values["pid"], values["camid"], strict=True)
    ):
        if not file or not isinstance(file, str):
            causes.setdefault(row, []).append("it names no file")
        else:
            ids = (None, None) if row in causes else (pid, camid)
            plan.images.append(ImageJob(place.locate(file), read, *ids))
    plan.errors += [Problem(path, "; ".join(causes[r]), columns.lines[r]) for r in sorted(causes)]


def _read(plan: Plan, path: str, root: Any, reader: Callable[[str, Any], T]) -> T:
    """What the reader gives. After an error, it goes on in a copy whose bad lines are blank."""
    try:
        return reader(path, root)
    except RecordError as error:
        bad = _located(error, path)
    kaldi = KALDI_FILES if os.path.basename(path).lower() == "wav.scp" else ()
    files = [path, *filter(os.path.isfile, (_beside(path, name) for name in kaldi))]
    lines = {file: read_lines(file) for file in files}
    # In one JSON array, the numbers count rows and not lines.
    is_array = re.match(r"\s*\[\s*[{[]", "".join(lines[path][:5]))
    rereads = LINES_REREAD // max(1, sum(map(len, lines.values())))
    start = root or _likely_root(path, lines[path])
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(min(MOST_REREADS, max(FEWEST_REREADS, rereads))):
            if (
                not bad.line
                or bad.path not in lines
                or is_array
                or ABOUT_ALL_LINES.search(bad.cause)
            ):
                break
            plan.errors.append(bad)
            lines[bad.path][bad.line - 1] = ""
            for file, kept in lines.items():
                with open(os.path.join(folder, os.path.basename(file)), "wb") as copy:
                    copy.write("\n".join(kept).encode())
            try:
                return reader(os.path.join(folder, os.path.basename(path)), start)
            except RecordError as error:
                bad = _located(str(error).replace(folder, os.path.dirname(path)), path)
    if bad.line:
        plan.errors.append(bad)
    reason = "" if bad.line else f"{bad.cause} "
    raise RecordError(f"{reason}No file was decoded. Mend the list, and scan again.")


def _likely_root(path: str, lines: list[str]) -> str:
    """Where the paths start, which a copy in another folder no longer tells."""
    words = re.findall(r'[^\s,;|"]+', "\n".join(lines[: lists.SAMPLE]))
    return max(
        [os.path.dirname(path), os.getcwd()],
        key=lambda folder: sum(os.path.isfile(lists.locate(word, [folder])) for word in words),
    )


def _beside(path: str, other: str) -> str:
    return os.path.join(os.path.dirname(path), os.path.basename(other))


def _located(error: object, path: str) -> Problem:
    if match := LINE_ERROR.fullmatch(str(error)):
        return Problem(match[1], match[3], int(match[2]))
    return Problem(path, str(error).replace(f"{path} ", "it ").removeprefix(f"{path}, "))
