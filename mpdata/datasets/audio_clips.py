"""Find the clips that a source names, and refuse those that do not belong together."""

import glob
import os
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from mpdata.errors import ArgumentError, ReadError, RecordError, listing, unreadable
from mpdata.formats import arrays, audio
from mpdata.formats.signals import Signal
from mpdata.process.openers import AUDIO_SUFFIXES

T = TypeVar("T")


def natural_order(text: str) -> list[Any]:
    """A sort key that puts ``arr_2`` before ``arr_10``, and is the same on every system."""
    pieces = re.split(r"([0-9]+)", text.replace(os.sep, "\0"))
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)]


def find_files(source: Any) -> list[str]:
    """The absolute paths of a source. Those given one by one keep their order."""
    single = isinstance(source, str | bytes | os.PathLike)
    try:
        names = [os.fsdecode(name) for name in ([source] if single else source)]
    except TypeError as error:
        raise ArgumentError(f"source must be a path or an iterable of paths: {error}") from None
    if not names or "" in names:
        raise ArgumentError("source is empty. Pass a folder, a glob, a file or a list of paths.")
    return [path for name in names for path in _expand(name)]


def _expand(name: str) -> list[str]:
    path = os.path.abspath(name)
    if os.path.isdir(path):
        found = _with_suffix(_walk(path), AUDIO_SUFFIXES)
    elif os.path.lexists(path) or not re.search(r"[*?[]", name):
        return [path]
    else:
        matches = [os.path.abspath(match) for match in glob.glob(name, recursive=True)]
        matches = [match for match in set(matches) if not os.path.isdir(match)]
        found = _with_suffix(matches, AUDIO_SUFFIXES) or _with_suffix(matches, arrays.SUFFIXES)
    if not found:
        raise RecordError(
            f"No audio files were found for {path}\nThe known suffixes are "
            f"{', '.join(AUDIO_SUFFIXES)}. Pass other files, such as npy clips, as a list of paths."
        )
    return sorted(found, key=lambda path: (natural_order(path), path))


def _with_suffix(paths: Iterable[str], suffixes: tuple[str, ...]) -> list[str]:
    return [path for path in paths if path.lower().endswith(suffixes)]


def _walk(folder: str, above: tuple[str, ...] = ()) -> Iterator[str]:
    """The files that are not hidden. Links are followed, unless they lead back up."""
    real = os.path.realpath(folder)
    if real in above:
        return
    try:
        entries = [entry for entry in os.scandir(folder) if not entry.name.startswith(".")]
    except OSError as error:
        raise unreadable(folder, error) from error
    for entry in entries:
        if entry.is_dir():
            yield from _walk(entry.path, (*above, real))
        else:
            yield entry.path


def attempt(read_header: Callable[[str], T], path: str) -> T | ReadError:
    """The result, or the error that names the file. Parsers raise many kinds on damaged input."""
    try:
        return read_header(path)
    except Exception as error:
        return error if isinstance(error, ReadError) else unreadable(path, error)


def clips_in(path: str) -> list[Signal]:
    """The clips of one file, from headers. In an array, time is the longest axis."""
    if not path.lower().endswith(arrays.SUFFIXES):
        return [audio.probe(path)]
    stored = sorted(arrays.stored_arrays(path), key=lambda array: natural_order(array.key))
    if not stored:
        raise unreadable(path, "it holds no arrays")
    return [array.as_signal(_time_axis(array.shape)) for array in stored]


def _time_axis(shape: tuple[int, ...]) -> int:
    return max(range(len(shape)), key=lambda axis: (not shape[axis], shape[axis], axis), default=0)


def find_clips(source: Any, *, skip_bad: bool, allow_empty: bool) -> list[Signal]:
    """Every clip of a source. Bad files raise one error, or with ``skip_bad`` a warning each."""
    clips: list[Signal] = []
    problems = []
    for path in find_files(source):
        found = attempt(clips_in, path)
        if isinstance(found, ReadError):
            problems.append(str(found))
            continue
        for clip in found:
            if clip.samples or allow_empty:
                clips.append(clip)
            else:
                problems.append(f"{clip.name} holds no samples")
    if problems and not (skip_bad and clips):
        headline = f"{len(problems):,} of {len(problems) + len(clips):,} clips cannot be used."
        fix = "Mend or remove them" + (", or pass on_error='replace'." if clips else ".")
        raise RecordError(listing(headline, problems, fix))
    for problem in problems:
        warnings.warn(f"{problem}\nIt is left out.", stacklevel=3)
    return clips


def commonest(values: Iterable[T]) -> T:
    return Counter(values).most_common(1)[0][0]


def require_same(
    signals: Sequence[Signal], describe: Callable[[Signal], str], fix: str, wanted: str = ""
) -> None:
    """Refuse by name the signals that are not as wanted, or else not like most."""
    wanted = wanted or commonest(map(describe, signals))
    odd = [f"{one.name} has {describe(one)}" for one in signals if describe(one) != wanted]
    if odd:
        headline = f"{len(odd):,} of {len(signals):,} clips do not have {wanted}."
        raise RecordError(listing(headline, odd, fix))


def common_rate(clips: Sequence[Signal], sample_rate: int | None, resample: bool) -> int | None:
    """The rate of the items. Arrays state none, so they are taken to have this one."""
    rated = [clip for clip in clips if clip.rate]
    if resample and len(rated) < len(clips):
        array = next(clip for clip in clips if not clip.rate)
        raise ArgumentError(f"resample=True needs audio files, but {array.name} states no rate.")
    if not rated:
        return sample_rate
    rate = sample_rate or commonest(clip.rate for clip in rated)
    if not resample:
        fix = f"Pass sample_rate={rate}, resample=True to convert them as they are read."
        require_same(rated, lambda clip: f"a rate of {clip.rate} Hz", fix, f"a rate of {rate} Hz")
    return rate


def check_channels(clips: Sequence[Signal], channels: str | int, chunked: bool) -> None:
    if isinstance(channels, int):
        few = [f"{clip.name} has {clip.channels}" for clip in clips if clip.channels <= channels]
        if few:
            headline = f"{len(few):,} clips have too few channels for channels={channels}."
            raise RecordError(listing(headline, few, "Channels count from 0."))
    elif channels == "all" and chunked:
        fix = "Their chunks cannot share a batch. Pass channels='mix' or the index of a channel."
        require_same(clips, lambda clip: f"{clip.channels} channel(s)", fix)
