"""Find each clip's features and their orientation, and refuse those that do not match."""

import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

from mpdata.datasets.audio.agreement import commonest, require_same
from mpdata.datasets.audio.clips import Clip
from mpdata.datasets.audio.headers import FEATS, WAVE, within_limit
from mpdata.datasets.indexing import Indexer
from mpdata.errors import ArgumentError, ReadError, RecordError, listing, unreadable
from mpdata.formats.arrays.decoder import stored_arrays
from mpdata.formats.signals import Signal
from mpdata.storage.mounts import Storage
from mpdata.storage.paths import AnyPath, absolute, as_prefix, stem
from mpdata.storage.store import Store

Features = AnyPath | Callable[[str], AnyPath]
LAYOUTS = ("bins,frames", "frames,bins")


class _Readings(NamedTuple):
    """One array as each of ``LAYOUTS``."""

    bins_first: Signal
    frames_first: Signal


def find_features(
    features: Features,
    clips: Sequence[Clip],
    lengths: Sequence[int],
    *,
    hop_length: int,
    tolerance: int | None,
    layout: str,
    indexer: Indexer,
) -> list[Signal]:
    """One signal for each clip. ``lengths`` are the clips' samples after resampling and padding."""
    paths = [_feature_path(indexer.storage, features, clip) for clip in clips]
    headers = indexer.read_headers(
        paths, _probe, lambda *both: _Readings(*(Signal(*one) for one in both)), "features"
    )
    problems, usable = [], []
    owners: dict[str, tuple[str, str]] = {}
    for clip, samples, path, header in zip(clips, lengths, paths, headers, strict=True):
        if isinstance(header, ReadError):
            problems.append(f"{header} (the features of {clip.name})")
            continue
        # Windows and macOS give one file for names that differ in case.
        owner, owned = owners.setdefault(path.casefold(), (clip.name, path))
        if owner != clip.name and (owned == path or _is_one_file(indexer.storage, owned, path)):
            problems.append(f"{path} would serve both {owner} and {clip.name}; each needs its own")
        else:
            usable.append((clip, samples, header[0]))
    expected = [samples // hop_length for _, samples, _ in usable]
    if layout == "auto":
        layout = _find_layout([both for _, _, both in usable], expected, tolerance)
    found = [both[LAYOUTS.index(layout)] for _, _, both in usable]
    problems += [
        f"{signal.name} has {signal.samples:,} frames of {signal.channels:,} bins, but the "
        f"{samples:,} samples of {clip.name} make {frames:,} at hop_length={hop_length}"
        for (clip, samples, _), signal, frames in zip(usable, found, expected, strict=True)
        if not _fits(signal, frames, tolerance)
    ]
    if problems:
        headline = f"{len(problems):,} of {len(clips):,} clips have no matching features."
        fix = (
            f"Each needs an array of shape [{layout}], made with this hop_length and rate. "
            "If the audio was padded to make them, pass min_length or raise frame_tolerance."
        )
        raise RecordError(listing(headline, problems, fix))
    require_same(found, lambda one: f"{one.channels} bins", "Compute them with the same settings.")
    return found


def _is_one_file(storage: Storage, *paths: str) -> bool:
    one, other = (storage.of(path).local_path(path) for path in paths)
    return bool(one and other and os.path.samefile(one, other))


def _find_layout(arrays: list[_Readings], expected: list[int], tolerance: int | None) -> str:
    """The layout in which most clips have the frames that their audio makes, and equal bins."""
    if all(one == other for one, other in arrays):
        return LAYOUTS[0]
    scores = []
    for signals in zip(*arrays, strict=True):
        bins = commonest(signal.channels for signal in signals)
        pairs = [pair for pair in zip(signals, expected, strict=True) if pair[0].channels == bins]
        fitting = sum(_fits(signal, frames, tolerance) for signal, frames in pairs)
        exact = all(signal.samples - frames in (0, 1) for signal, frames in pairs)
        scores.append((fitting, len(pairs), exact))
    if scores[0] != scores[1]:
        return LAYOUTS[scores[1] > scores[0]]
    first = arrays[0].bins_first
    if first.key != FEATS and scores[0][0] == len(arrays):
        raise RecordError(
            f"{first.name} is {first.channels} by {first.samples}, and in every feature file "
            f"either axis could be the frames.\nPass feature_layout={LAYOUTS[0]!r} or "
            f"{LAYOUTS[1]!r}."
        )
    return LAYOUTS[first.key == FEATS]


def _fits(signal: Signal, expected: int, tolerance: int | None) -> bool:
    # Centring and window length move the count by a few frames. In a short clip, so does a
    # wrong hop.
    allowed = min(8, max(3, expected // 5)) if tolerance is None else tolerance
    return abs(signal.samples - expected) <= allowed


def _feature_path(storage: Storage, features: Features, clip: Clip) -> str:
    signal = clip.signal
    if callable(features):
        if signal.key not in ("", WAVE):
            raise ArgumentError(
                f"features must be a folder of <key>.npy: the clips of {signal.path} share a path."
            )
        path = features(signal.path)
        if not isinstance(path, str | os.PathLike):
            raise ArgumentError(
                f"features gave {type(path).__name__} for {signal.path}, not a path."
            )
        return absolute(path)
    folder = absolute(os.path.expanduser(features))
    names = [signal.key] if signal.key not in ("", WAVE) else [clip.entry.id, stem(signal.path)]
    paths = [absolute(n + end, folder) for n in names if n for end in (".npy", ".h5", ".hdf5")]
    if signal.key == WAVE and signal.path.startswith(as_prefix(folder)):
        paths.append(signal.path)
    paths += [absolute(n + ".pt", folder) for n in names if n]
    return next(filter(storage.is_file, paths), paths[0])


def _probe(store: Store, path: str) -> list[_Readings]:
    stored = stored_arrays(store, path)
    stored = [one for one in stored if one.key == FEATS] or [a for a in stored if a.key != WAVE]
    if len(stored) != 1:
        raise unreadable(path, f"it has no array named {FEATS!r}, nor just one that is not audio")
    last = len(stored[0].shape) - 1
    bins_first = within_limit(stored[0].as_signal(time_axis=last))
    return [_Readings(bins_first, stored[0].as_signal(time_axis=max(0, last - 1)))]
