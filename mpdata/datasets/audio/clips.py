"""The clips of a source, as a table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mpdata.datasets.audio.entries import UNLISTED, Entries, Entry
from mpdata.datasets.audio.headers import FIELDS, header_probe
from mpdata.datasets.indexing import Indexer
from mpdata.errors import (
    IN_MEMORY,
    ArgumentError,
    Problem,
    RecordError,
)
from mpdata.formats.audio.resample import resampled_length
from mpdata.formats.lists.dialect import Table
from mpdata.formats.signals import Signal, Signals

NO_SAMPLES = "it holds no samples"


class Clip(NamedTuple):
    """The part of a signal that an entry names, in the signal's own samples."""

    signal: Signal
    entry: Entry
    first: int
    samples: int

    @property
    def is_segment(self) -> bool:
        return self.samples != self.signal.samples

    @property
    def name(self) -> str:
        span = f"[{self.first}:{self.first + self.samples}]" if self.is_segment else ""
        return self.signal.name + span


@dataclass
class Clips(Sequence[Clip]):
    """Many clips, by column."""

    signals: Signals
    entries: list[Entry]
    first: np.ndarray
    samples: np.ndarray
    peaks: np.ndarray  # Of each whole signal, if they were asked for.

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, row: int) -> Clip:  # type: ignore[override]
        return Clip(
            self.signals[row], self.entries[row], self.first.item(row), self.samples.item(row)
        )

    def __iter__(self) -> Iterator[Clip]:
        return map(Clip, self.signals, self.entries, self.first.tolist(), self.samples.tolist())

    def take(self, rows: np.ndarray) -> "Clips":
        entries = [self.entries[row] for row in rows.tolist()]
        columns = (column[rows] for column in (self.first, self.samples, self.peaks))
        return Clips(self.signals.take(rows), entries, *columns)

    def lengths(self, rate: int) -> np.ndarray:
        """The samples of each clip at this rate."""
        lengths, rates = self.samples.copy(), self.signals.columns["rate"]
        for row in np.flatnonzero((rates != rate) & (rates != 0)).tolist():
            lengths[row] = resampled_length(lengths.item(row), rates.item(row), rate)
        return lengths

    def gains(self, peak: float | None) -> np.ndarray:
        """What each clip is multiplied by to give its signal this peak."""
        if not peak:
            return np.ones(len(self))
        if ints := next((c for c in self if np.dtype(c.signal.dtype).kind != "f"), None):
            raise ArgumentError(f"peak needs float audio, but {ints.name} holds ints.")
        return np.array([float(peak) / own if own else 1.0 for own in self.peaks.tolist()])


def find_clips(
    entries: Entries, indexer: Indexer, *, allow_empty: bool, peak_of: str | int | None
) -> Clips:
    """The entries' clips. The indexer refuses the bad ones, or leaves them out.

    Args:
        peak_of: A channel rule, to decode each file and find the peak of those channels.
    """
    paths, listed, how = entries.paths, entries.listed, header_probe(peak_of)
    if len(set(paths)) == len(paths):
        table, errors = indexer.read_table(paths, how, entries.stamps)
    else:
        table, errors = indexer.read_table(paths := list(dict.fromkeys(paths)), how)
        position = {path: at for at, path in enumerate(paths)}
        table = table.take(np.array([position[path] for path in entries.paths]))
    owners = np.repeat(np.arange(len(listed)), table.counts)  # The entry of each clip.
    signals = Signals(table.columns[:FIELDS]) if len(owners) else Signals.of([])
    clips = Clips(
        signals,
        listed if (table.counts == 1).all() else [listed[at] for at in owners.tolist()],
        np.zeros(len(owners), np.int64),
        signals.columns["samples"].astype(np.int64),
        table.columns[FIELDS] if table.columns[FIELDS:] else np.zeros(len(owners)),
    )
    faults = _cut_to_segments(clips)
    for row in [] if allow_empty else np.flatnonzero(clips.samples == 0).tolist():
        sentence = f"{clips[row].name} holds no samples{clips.entries[row].where}"
        faults.setdefault(row, (sentence, Problem(signals[row].name, NO_SAMPLES)))
    bad = {(owners.item(row), row): fault for row, fault in faults.items()}
    for at in np.flatnonzero(table.counts == 0).tolist():
        error = errors[path := entries.paths[at]]
        bad[at, 0] = f"{error}{listed[at].where}", Problem(path, error.reason)
    if faults:
        clips = clips.take(np.delete(np.arange(len(clips)), list(faults)))
    all_listed = not clips and listed[0].source
    hint = " If the audio lies in another folder, pass it as root=." if all_listed else ""
    indexer.settle([bad[at] for at in sorted(bad)], len(clips), "clips", hint)
    return clips


def _cut_to_segments(clips: Clips) -> dict[int, tuple[str, Problem]]:
    """Set each clip's span to what its entry asks for. Gives the faults of those that cannot be."""
    faults, rates = {}, clips.signals.columns["rate"]
    for row, entry in enumerate(clips.entries):
        if entry is not UNLISTED and (entry.offset or entry.duration is not None):
            try:
                span = entry.span(clips.samples.item(row), rates.item(row))
                clips.first[row], clips.samples[row] = span
            except ValueError as error:
                cause = f"{clips.signals[row].name}: {error}"
                faults[row] = cause + entry.where, Problem(entry.source, cause, entry.line)
    return faults


def as_columns(clips: Clips, lengths: np.ndarray) -> dict[str, Any]:
    """The columns of ``records``."""
    column, entries = clips.signals.columns, clips.entries
    return {
        "path": column["path"].tolist(),
        "samples": lengths,
        "channels": column["channels"],
        "sample_rate": column["rate"],
        "key": column["key"].tolist(),
        "offset": clips.first,
        "id": [entry.id for entry in entries],
        "speaker": [entry.speaker for entry in entries],
        "text": [entry.text for entry in entries],
        "normalized_text": [entry.normalized_text for entry in entries],
    }


def is_records(table: Table) -> bool:
    """Whether rows in memory are another audio dataset's ``records``."""
    return table.path == IN_MEMORY and {"samples", "key", "offset"} <= set(table.header or ())


def check_records(clips: Clips, lengths: np.ndarray) -> None:
    """Refuse another dataset's ``records`` unless they are whole files, as the clips now are."""
    table, _ = clips[0].entry.origin or (None, 0)
    if table is None or not is_records(table):
        return
    for clip, length in zip(clips, lengths.tolist(), strict=True):
        _, at = clip.entry.origin or (None, 0)
        row = dict(zip(table.header or (), table.rows[at], strict=True))
        is_whole = not row["offset"] and row["samples"] in (clip.samples, length)
        if not is_whole or (row["key"] or "") != clip.signal.key:
            raise RecordError(
                f"Row {at} of these records is only a part of {clip.signal.path}, or is "
                "resampled. To take some of a dataset's clips, call its select()."
            )
