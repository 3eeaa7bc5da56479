"""What a scan found, as Python values and as text."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from mpdata.errors import Problem
from mpdata.formats.drawing import counted, duration, printable

JSON_FORMAT = 1
COMMONEST = 6
WARNINGS_PRINTED = 20


class Clip(NamedTuple):
    """Audio or features that were read to the end."""

    samples: int
    channels: int
    rate: int
    speaker: str | None = None


class Picture(NamedTuple):
    """An image that was decoded."""

    width: int
    height: int
    pid: object = None
    camid: object = None


@dataclass(repr=False)
class Summary:
    """All of a ``ScanReport`` but its web page."""

    source: str
    errors: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    passed_over: Counter[str] = field(default_factory=Counter)
    _base: str = ""  # the folder that is left out of the names shown
    _clips: list[Clip] = field(default_factory=list)
    _features: list[Clip] = field(default_factory=list)
    _pictures: list[Picture] = field(default_factory=list)
    _array_rows: list[int] = field(default_factory=list)
    _items: int = 0  # of datasets whose files are not known
    _waveforms: list[str] = field(default_factory=list)
    _thumbnails: list[str] = field(default_factory=list)
    needs: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        """True if the scan found no error. Warnings do not count.

        Example:
            >>> from PIL import Image
            >>> Image.new("RGB", (8, 8)).save("good.jpg")
            >>> mpdata.scan(".").ok
            True
        """
        return not self.errors

    def to_dict(self) -> dict[str, Any]:
        """Convert the report to values that ``json.dumps`` can write.

        Returns:
            A dict of the errors and warnings, with statistics of the files that could be read.

        Example:
            >>> from PIL import Image
            >>> Image.new("RGB", (8, 8)).save("good.jpg")
            >>> mpdata.scan(".").to_dict()["images"]["count"]
            1
        """
        clips, features, pictures = self._clips, self._features, self._pictures
        return {
            "format": JSON_FORMAT,
            "source": self.source,
            "ok": self.ok,
            "needs": sorted(set(self.needs)),
            "errors": [problem._asdict() for problem in self.errors],
            "warnings": [problem._asdict() for problem in self.warnings],
            "passed_over": dict(self.passed_over.most_common()),
            "audio": {
                "count": len(clips),
                "rates": _tally(clip.rate or None for clip in clips),
                "channels": _tally(clip.channels for clip in clips),
                "seconds": _range(self._seconds()),
                "samples": _range([clip.samples for clip in clips]),
                "speakers": _tally(clip.speaker for clip in clips),
            },
            "features": {
                "count": len(features),
                "bins": _tally(one.channels for one in features),
                "frames": _range([one.samples for one in features]),
            },
            "images": {
                "count": len(pictures),
                "sizes": _tally(f"{one.width}x{one.height}" for one in pictures),
                "width": _range([one.width for one in pictures]),
                "height": _range([one.height for one in pictures]),
                "ids": _tally(one.pid for one in pictures),
                "cameras": _tally(one.camid for one in pictures),
            },
            "arrays": {"count": len(self._array_rows), "rows": _range(self._array_rows)},
            "items": {"count": self._items},
        }

    def __repr__(self) -> str:
        lines = [f"Scanned {self.source}"]
        for title, facts in self._facts().items():
            lines += ["", title, *(f"  {name:<10} {value}" for name, value in facts.items())]
        if self.passed_over:
            lines += ["", self._passed_over()]
        # The worst comes last, where a terminal leaves it in sight.
        kinds = [("warning", self.warnings, WARNINGS_PRINTED), ("error", self.errors, None)]
        for noun, problems, most in kinds:
            if problems:
                lines += ["", counted(len(problems), noun)]
                lines += [
                    f"  {self._where(problem)}: {problem.cause}" for problem in problems[:most]
                ]
            if most and len(problems) > most:
                lines.append(f"  ... and {len(problems) - most:,} more, in the JSON and the page")
        return "\n".join(map(printable, [*lines, "", self._verdict()]))

    def _seconds(self) -> list[float]:
        return [clip.samples / clip.rate for clip in self._clips if clip.rate]

    def _where(self, problem: Problem) -> str:
        name = problem.path.removeprefix(self._base)
        return name if problem.line is None else f"{name}, line {problem.line}"

    def _verdict(self) -> str:
        read = {
            "clip": len(self._clips),
            "feature file": len(self._features),
            "image": len(self._pictures),
            "array": len(self._array_rows),
            "item": self._items,
        }
        good = ", ".join(counted(count, noun) for noun, count in read.items() if count) or "nothing"
        errors = counted(len(self.errors), "error") if self.errors else "No errors"
        needs = " and ".join(sorted(set(self.needs)))
        needs = needs and f" A dataset refuses this data unless it is given {needs}."
        return f"{errors}, {counted(len(self.warnings), 'warning')}. Decoded {good}.{needs}"

    def _passed_over(self) -> str:
        files = counted(self.passed_over.total(), "file")
        return f"Passed over {files} of other kinds: {_commonest(self.passed_over, most=12)}"

    def _facts(self) -> dict[str, dict[str, str]]:
        """For each kind of file that was found, its summary in words."""
        summary = self.to_dict()
        kinds = {"Audio": _audio_facts, "Features": _feature_facts, "Images": _image_facts}
        found = {title: summary[title.lower()] for title in kinds}
        return {title: dict(kinds[title](part)) for title, part in found.items() if part["count"]}


def _tally(values: Iterable[object]) -> dict[str, int]:
    return dict(Counter(str(value) for value in values if value is not None).most_common())


def _range(values: Sequence[float]) -> dict[str, float] | None:
    if not values:
        return None
    median = float(np.median(values))
    return {"min": min(values), "median": median, "max": max(values), "total": sum(values)}


def _commonest(counts: dict[str, int], unit: str = "", most: int = COMMONEST) -> str:
    top = Counter(counts).most_common(most)
    rest = f", and {len(counts) - most:,} more" if len(counts) > most else ""
    return ", ".join(f"{name}{unit} ({count:,})" for name, count in top) + rest


def _span(values: dict[str, float], show: Callable[[float], str] = "{:,.0f}".format) -> str:
    if values["min"] == values["max"]:
        return show(values["min"])
    return f"{show(values['min'])} to {show(values['max'])}, median {show(values['median'])}"


def _groups(counts: dict[str, int], members: str) -> str:
    return f"{len(counts):,}; {members} of each: {_span(_range(list(counts.values())) or {})}"


def _audio_facts(audio: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield "clips", f"{audio['count']:,}"
    if audio["seconds"]:
        yield "total", duration(audio["seconds"]["total"])
        yield "durations", _span(audio["seconds"], duration)
        yield "rates", _commonest(audio["rates"], " Hz")
    if sum(audio["rates"].values()) < audio["count"]:  # arrays state no rate
        yield "samples", _span(audio["samples"])
    yield "channels", _commonest(audio["channels"])
    if audio["speakers"]:
        yield "speakers", _groups(audio["speakers"], "clips")


def _feature_facts(features: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield "files", f"{features['count']:,}"
    yield "bins", _commonest(features["bins"])
    yield "frames", _span(features["frames"])


def _image_facts(images: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield "images", f"{images['count']:,}"
    yield "sizes", _commonest(images["sizes"], most=4)
    yield "width", _span(images["width"])
    yield "height", _span(images["height"])
    if images["ids"]:
        yield "ids", _groups(images["ids"], "images")
    if images["cameras"]:
        yield "cameras", _groups(images["cameras"], "images")
