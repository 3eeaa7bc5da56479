"""Find each clip's feature file, and refuse one that does not match its audio."""

import os
from collections.abc import Sequence
from typing import Any

from mpdata.datasets.audio_clips import attempt, require_same
from mpdata.errors import ArgumentError, ReadError, RecordError, listing, unreadable
from mpdata.formats.arrays import stored_arrays
from mpdata.formats.signals import Signal


def find_features(
    features: Any,
    clips: Sequence[Signal],
    lengths: Sequence[int],
    hop_length: int,
    tolerance: int | None,
) -> list[Signal]:
    """One signal for each clip. ``lengths`` are the clips' samples after any resampling."""
    found, problems = [], []
    owners: dict[str, str] = {}
    for clip, samples in zip(clips, lengths, strict=True):
        path = _feature_path(features, clip)
        signal, expected = attempt(_probe, path), samples // hop_length
        if isinstance(signal, ReadError):
            problems.append(f"{signal} (the features of {clip.name})")
        elif not callable(features) and owners.setdefault(path, clip.name) != clip.name:
            problems.append(
                f"{path} would serve both {owners[path]} and {clip.name}; "
                "pass a function as features= to tell them apart"
            )
        elif abs(signal.samples - expected) > _allowed(expected, tolerance):
            problems.append(
                f"{path} has {signal.samples:,} frames of {signal.channels:,} bins, but the "
                f"{samples:,} samples of {clip.name} make {expected:,} at hop_length={hop_length}"
            )
        else:
            found.append(signal)
    if problems:
        headline = f"{len(problems):,} of {len(clips):,} clips have no matching features."
        fix = (
            "Each needs an npy file of shape [bins, frames], made with this hop_length and rate. "
            "If the audio was padded to make them, raise frame_tolerance."
        )
        raise RecordError(listing(headline, problems, fix))
    require_same(found, lambda one: f"{one.channels} bins", "Compute them with the same settings.")
    return found


def _allowed(expected: int, tolerance: int | None) -> int:
    # Centring and window length move the count by a few frames. In a short clip, so does a
    # wrong hop.
    return min(8, max(3, expected // 5)) if tolerance is None else tolerance


def _feature_path(features: Any, clip: Signal) -> str:
    if not callable(features):
        stem = clip.key or os.path.splitext(os.path.basename(clip.path))[0]
        return os.path.abspath(os.path.join(os.fsdecode(features), f"{stem}.npy"))
    if clip.key:
        raise ArgumentError(
            f"features must be a folder of <key>.npy, since the clips of {clip.path} share a path."
        )
    path = features(clip.path)
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"features gave {type(path).__name__} for {clip.path}, not a path.")
    return os.path.abspath(path)


def _probe(path: str) -> Signal:
    stored = stored_arrays(path)
    if len(stored) != 1:
        raise unreadable(path, f"it holds {len(stored)} arrays, not one")
    return stored[0].as_signal(time_axis=len(stored[0].shape) - 1)
