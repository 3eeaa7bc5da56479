"""Which samples of which clips make each item. Arithmetic only: no file is read."""

import bisect
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mpdata.errors import ArgumentError, one_of, whole_number
from mpdata.process.records.table import Records


@dataclass(frozen=True)
class Chunking:
    """The arguments that say how to cut. ``AudioChunkDataset`` explains them."""

    chunk_length: int | None
    stride: int | None
    join: bool
    short: str
    tail: str
    hop_length: int | None
    feature_frames: int | None
    min_length: int | None

    def __post_init__(self) -> None:
        for name in ("chunk_length", "stride", "hop_length", "feature_frames", "min_length"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, whole_number(name, getattr(self, name)))
                if getattr(self, name) > 2**62:
                    raise ArgumentError(f"{name}={getattr(self, name)} is too large for any audio.")
        one_of("short", self.short, "pad", "drop", "error")
        one_of("tail", self.tail, "drop", "pad")
        if self.chunk_length is None and (self.stride or self.join):
            raise ArgumentError(f"{'stride' if self.stride else 'join=True'} needs a chunk_length.")
        if self.join and self.min_length:
            raise ArgumentError("join=True cannot go with min_length: joined clips are not padded.")
        if self.join and self.hop_length:
            raise ArgumentError(
                "join=True cannot go with features or hop_length: frames restart in each clip."
            )
        if self.stride and self.stride % self.hop:
            raise ArgumentError(
                f"stride={self.stride} must be a multiple of hop_length={self.hop}, "
                "so that each window begins on a frame."
            )
        if self.chunk_length and not self.frames:
            raise ArgumentError(
                f"chunk_length={self.chunk_length} is less than one hop_length={self.hop}."
            )

    @property
    def hop(self) -> int:
        return self.hop_length or 1

    @property
    def frames(self) -> int:
        """The feature frames of a chunk."""
        return self.feature_frames or (self.chunk_length or 0) // self.hop

    def padded(self, length: int) -> int:
        """The samples of an item that has this many before padding."""
        return self.chunk_length or max(length, self.min_length or 0)

    def frames_at(self, start: int, stored: int) -> tuple[int, int, int]:
        """An item's first frame of those ``stored``, and its frames before and after padding."""
        first, wanted = min(start // self.hop, stored), self.frames if self.chunk_length else stored
        return first, min(wanted, stored - first), wanted


class Windows:
    """Maps item numbers to places in clips, with one row per clip however many windows fit.

    Args:
        chunking: How to cut.
        samples: The length of each clip.
        frames: The feature frames of each clip, if there are features.
    """

    def __init__(self, chunking: Chunking, samples: np.ndarray, frames: np.ndarray | None) -> None:
        self.chunking = chunking
        ends = np.cumsum(samples)
        # A joined signal is cut as if it were one clip.
        spans = ends[-1:] if chunking.join else np.maximum(samples, chunking.min_length or 0)
        room = spans - (chunking.chunk_length or spans)  # the last start that needs no padding
        if frames is not None and chunking.chunk_length:
            room = np.minimum(room, (frames - chunking.frames) * chunking.hop)
        counts = self._count(spans, room)
        if chunking.join and not chunking.stride:
            counts = counts * (samples > 0)
        item_ends = np.cumsum(counts)
        self.count = int(item_ends[-1])
        self._is_one_each = bool((counts == 1).all())
        self._ends = Records.from_columns({"end": ends})
        self._items = Records.from_columns(
            {"end": item_ends, "room": np.broadcast_to(room, counts.shape).copy()}
        )

    def _count(self, spans: np.ndarray, room: np.ndarray) -> np.ndarray:
        length, stride = self.chunking.chunk_length, self.chunking.stride
        counts = np.ones_like(spans)
        if length and stride:
            if self.chunking.tail == "pad":
                # Up to the first window that reaches the end, but none that begins past it.
                counts = np.minimum(-((length - spans) // stride) + 1, -(-spans // stride))
            else:
                counts = room // stride + 1
        keep = (spans > 0) & ((room >= 0) | (self.chunking.short == "pad"))
        return np.maximum(counts, 1) * keep

    def by_item(self, values: np.ndarray) -> np.ndarray:
        """One value for each item, from one for each clip."""
        if self._is_one_each:
            return values
        return np.repeat(values, np.diff(self._items.column("end"), prepend=0))

    def short_clips(self) -> np.ndarray:
        """The clips that cannot fill one chunk."""
        return np.flatnonzero(np.asarray(self._items.column("room")) < 0)

    def locate(self, index: int, random: Callable[[], int]) -> tuple[int, int]:
        """The clip in which an item begins, and its start there."""
        chunking = self.chunking
        row, nth = (index, 0) if self._is_one_each else _find(self._items, index)
        if chunking.chunk_length is None:
            return row, 0
        if chunking.stride:
            start = nth * chunking.stride
        else:
            first, last = 0, max(0, self._items.column("room").item(row))
            if chunking.join:  # begin in this clip, if a whole chunk follows
                ends = self._ends.column("end")
                first = min(int(ends[row - 1]) if row else 0, last)
                last = min(int(ends[row]) - 1, last)
            start = first + random() % ((last - first) // chunking.hop + 1) * chunking.hop
        return _find(self._ends, start) if chunking.join else (row, start)

    def locate_many(
        self, indices: np.ndarray, bits: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """``locate`` of each index. Only random chunks have ``bits``."""
        chunking, clips, nth = self.chunking, indices, 0
        if chunking.join:
            random = iter([] if bits is None else bits.tolist()).__next__
            places = np.array([self.locate(index, random) for index in indices.tolist()], np.int64)
            return places[:, 0].copy(), places[:, 1].copy()
        if not self._is_one_each:
            ends = self._items.column("end")
            clips = ends.searchsorted(indices, "right")
            nth = indices - ends[clips - 1] * (clips > 0)
        if bits is None:
            starts = np.zeros_like(clips) + nth * (chunking.stride or 0)
        else:
            choices = np.maximum(self._items.column("room")[clips], 0) // chunking.hop + 1
            starts = (bits % choices.view(np.uint64)).view(np.int64) * chunking.hop
        return clips, starts

    def pieces(self, clip: int, start: int) -> list[tuple[int, int, int]]:
        """The ``(clip, start, stop)`` spans that make the item which begins there."""
        ends = self._ends.column("end")
        begin = ends.item(clip - 1) if clip else 0
        samples = ends.item(clip) - begin
        stop = start + (self.chunking.chunk_length or samples)
        if stop <= samples or not self.chunking.join:
            # Past the end, all of it is min_length's padding.
            return [(clip, start, min(stop, samples)) if start < samples else (clip, 0, 0)]
        pieces, position, stop = [], begin + start, min(begin + stop, ends.item(-1))
        while position < stop:
            end = ends.item(clip)
            if position < end:
                pieces.append((clip, position - begin, min(end, stop) - begin))
            clip, begin, position = clip + 1, end, end
        return pieces

    def lengths(self, clips: np.ndarray, starts: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """The samples in the ``pieces`` of each item, given those of the clip where it begins."""
        if self.chunking.join:
            ends = self._ends.column("end")
            samples = samples + (ends[-1] - ends[clips])
        left = np.maximum(samples - starts, 0)
        return np.minimum(left, self.chunking.chunk_length or left)


def _find(table: Records, position: int) -> tuple[int, int]:
    """The row whose range holds a position, and the offset in that range."""
    ends = table.column("end").data
    row = bisect.bisect_right(ends, position)
    return row, position - (ends[row - 1] if row else 0)
