"""Find the audio that is aligned with each clip, and name any that does not match."""

from collections.abc import Collection, Mapping, Sequence

from mpdata.datasets.audio.clips import Clip
from mpdata.datasets.audio.headers import clips_in
from mpdata.datasets.indexing import Indexer
from mpdata.datasets.partners import Partners, find_partners
from mpdata.errors import ArgumentError, ReadError
from mpdata.formats.arrays.decoder import ARRAY_DECODERS
from mpdata.formats.audio.decoder import AUDIO_DECODERS
from mpdata.formats.audio.resample import resampled_length
from mpdata.formats.decoder import suffixes_of
from mpdata.formats.signals import Signal


def check_aligned(aligned: object, taken: Collection[str]) -> Mapping[str, Partners]:
    if aligned is None:
        return {}
    if not isinstance(aligned, Mapping) or not all(isinstance(key, str) for key in aligned):
        raise ArgumentError(f"aligned must be like {{'clean': folder}}, not {aligned!r}.")
    if clashes := [key for key in aligned if key in taken]:
        raise ArgumentError(f"Items have a key {clashes[0]!r} already. Use another in aligned.")
    return aligned


def find_aligned(
    key: str,
    where: Partners,
    clips: Sequence[Clip],
    resample_to: int,
    indexer: Indexer,
    problems: list[str],
) -> list[Signal]:
    """One signal for each clip, unless it adds to ``problems``.

    Args:
        resample_to: The items' rate, or 0 if files of another rate are refused.
    """
    suffixes = suffixes_of(AUDIO_DECODERS if clips[0].signal.rate else ARRAY_DECODERS)
    files = [clip.signal.path for clip in clips]
    partners = find_partners(indexer.storage, f"aligned[{key!r}]", where, files, suffixes, problems)
    paths = list(dict.fromkeys(partners.values()))
    headers = indexer.read_headers(paths, clips_in, Signal, "aligned audio")
    by_name: dict[tuple[str, str | None], Signal] = {}
    for path, header in zip(paths, headers, strict=True):
        if isinstance(header, ReadError):
            problems.append(f"{header} (aligned[{key!r}])")
        else:
            by_name |= {(path, signal.key): signal for signal in header}
            by_name[path, None] = header[0]
    found, faults = [], []
    for clip in clips:
        own, path = clip.signal, partners.get(clip.signal.path, "")
        if other := by_name.get((path, own.key)):
            found.append(other)
            if not _matches(clip, other, resample_to):
                faults.append(f"{other.name} has {_size(other)}, but {own.name} has {_size(own)}")
        elif (path, None) in by_name:
            faults.append(f"{path} holds nothing that matches {own.name}")
    problems += dict.fromkeys(faults)  # A file may have many segments.
    return found


def _matches(clip: Clip, other: Signal, rate: int) -> bool:
    own = clip.signal
    if own.rate == other.rate:
        return own.samples == other.samples
    if not (rate and own.rate and other.rate) or clip.is_segment:
        return False
    return len({resampled_length(one.samples, one.rate, rate) for one in (own, other)}) == 1


def _size(signal: Signal) -> str:
    return f"{signal.samples:,} samples" + (f" at {signal.rate} Hz" if signal.rate else "")
