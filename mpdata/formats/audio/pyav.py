"""M4A, AAC, WebM, the sound of videos and other formats of FFmpeg, through PyAV.

Headers and timestamps do not give exact positions in these formats. So a file is decoded when it
is indexed, which counts its samples and notes the packets at which decoding can start again.
"""

import itertools
import json
import os
import re
import zlib
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, BinaryIO, NamedTuple, cast

import numpy as np

from mpdata.formats.audio import tags
from mpdata.formats.audio.decoder import AUDIO_DECODERS, AudioDecoder
from mpdata.formats.audio.parts import Part, View, mixed
from mpdata.formats.decoder import HEAD
from mpdata.formats.signals import Signal
from mpdata.storage.store import Store

AUDIO_SUFFIXES = (
    *(".m4a", ".m4b", ".aac", ".webm", ".weba", ".mka", ".wma", ".amr", ".awb", ".3ga", ".ac3"),
    *(".eac3", ".dts", ".ape", ".wv", ".tta", ".spx"),
)
VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".3g2", ".mkv", ".avi", ".wmv", ".asf", ".flv", ".ogv"),
    *(".mpg", ".mpeg", ".vob", ".m2ts"),
)
# How a file starts, its format's name, and FFmpeg's demuxer. FFmpeg is never left to choose one,
# because some of them open the files and URLs that a playlist names.
FORMATS = [
    (re.compile(pattern, re.DOTALL), name, demuxer)
    for pattern, name, demuxer in [
        (rb"\0...(ftyp|styp|moov|free|skip|wide)|....mdat", "MP4 (M4A, MOV or 3GP)", "mov"),
        (rb"\x1a\x45\xdf\xa3", "WebM or Matroska", "matroska"),
        (rb"\xff[\xf0\xf1\xf8\xf9]", "AAC", "aac"),
        (rb"\x30\x26\xb2\x75\x8e\x66", "WMA or WMV", "asf"),
        (rb"RIFF....AVI ", "AVI", "avi"),
        (rb"RIFF....WAVEfmt ....(\xff\0|\0\x20|\x8f\x02|[\x60\x61]\x01)", "compressed WAV", "wav"),
        (rb"caff.{24}(aac[ hp]|opus|flac|ima4)", "compressed CAF", "caf"),
        (rb"OggS.{24}(\x7fFLAC|Speex|\x80theora|fishead)", "Ogg FLAC, Speex or video", "ogg"),
        (rb"FLV\x01", "Flash video", "flv"),
        (rb"\0\0\x01\xba", "MPEG video", "mpeg"),
        (rb"([^RF]...)?\x47\x40[\0\x11][\x10-\x3f]", "MPEG-TS", "mpegts"),
        (rb"#!AMR", "AMR", "amr"),
        (rb"\x0b\x77...[\0-\x57]", "AC-3", "ac3"),
        (rb"\x0b\x77", "E-AC-3", "eac3"),
        (rb"\x7f\xfe\x80\x01", "DTS", "dts"),
        (rb"MAC ", "Monkey's Audio", "ape"),
        (rb"wvpk", "WavPack", "wv"),
        (rb"TTA1", "True Audio", "tta"),
    ]
]
ANY_FORMAT = re.compile(b"|".join(pattern.pattern for pattern, _, _ in FORMATS), re.DOTALL)
# The bytes at the start of a file that another of its kind would repeat.
SIGNATURES = {
    "wav": slice(8, 16),
    "caf": slice(12),
    "asf": slice(16),
    "flv": slice(9),
    "tta": slice(10),
    "ape": slice(12),
}
TOLERANCE = 1e-3
RUN_UP, SPACING = 1, 4  # In seconds.
# These decoders add noise of their own, which depends on all that they have decoded.
NOISY_CODECS = ("aac", "ac3", "eac3", "opus", "wmav1", "wmav2")
NOISY_SPACING = 60
MAX_BOXES = 2**20


class Restart(NamedTuple):
    """A place from which a new decoder gives the right samples."""

    sample: int = 0
    run_up: int = 0  # The packets to decode and discard first.
    # The first of those: its number in the stream, its timestamp and what tells it from others.
    packet: int = 0
    pts: int | None = None
    mark: int = 0


@AUDIO_DECODERS.register
class PyAV(AudioDecoder):
    """A file's plan lists each ``Restart`` after the first."""

    suffixes = (*AUDIO_SUFFIXES, *VIDEO_SUFFIXES)

    def recognises(self, head: bytes) -> bool:
        return ANY_FORMAT.match(head) is not None

    def read_header(self, store: Store, path: str) -> Signal:
        with closing(self.open(store, path)) as track:
            return _survey(track)

    def open(self, store: Store, path: str) -> "Track":
        return Track(store, path)

    def decode(self, handle: "Track", signal: Signal, start: int, stop: int) -> np.ndarray:
        restarts = [Restart(), *(Restart(*row) for row in json.loads(signal.plan or "[]"))]
        ends = [*(restart.sample for restart in restarts[1:]), signal.samples]
        samples = np.empty((signal.channels, stop - start), np.float32)
        # A sample always comes from the same restart, so a chunk is that slice of the whole clip.
        for restart, end in zip(restarts, ends, strict=True):
            if (first := max(start, restart.sample)) < (last := min(stop, end)):
                handle.fill(samples[:, first - start : last - start], restart, first)
        return samples


class Track:
    """The first audio track of a file. A read goes on from the last one if it can."""

    def __init__(self, store: Store, path: str) -> None:
        self.store, self.path = store, path
        self._frames: Generator[Any, None, None] | None = None
        self._restart, self._at = Restart(), 0
        self._frame: Any = None  # The one that starts at that sample.

    def close(self) -> None:
        if self._frames is not None:
            self._frames.close()
        self._frames = self._frame = None

    def fill(self, samples: np.ndarray, restart: Restart, start: int) -> None:
        """Fill ``[channels, count]`` with the samples from ``start`` on."""
        if self._frames is None or restart != self._restart or start < self._at:
            self.close()
            self._frames, self._restart, self._at = self._decode(restart), restart, restart.sample
        stop = start + samples.shape[1]
        try:
            while True:
                if self._frame is None and (frame := next(self._frames, None)) is not None:
                    self._frame = frame
                if self._frame is None:
                    raise ValueError(f"it ends at sample {self._at:,}, earlier than when indexed")
                at, end = self._at, self._at + self._frame.samples
                if (first := max(start, at)) < (last := min(stop, end)):
                    values = _values(self._frame)[:, first - at : last - at]
                    samples[:, first - start : last - start] = values
                if end >= stop:
                    return
                self._at, self._frame = end, None
        except BaseException:
            self.close()
            raise

    def _decode(self, restart: Restart) -> Generator[Any, None, None]:
        if restart.pts is not None:
            with self.stream() as stream:
                if (packets := _seek(stream, restart)) is not None:
                    yield from _frames(packets, restart.run_up)
                    return
        with self.stream() as stream:
            packets = itertools.islice(stream.container.demux(stream), restart.packet, None)
            yield from _frames(packets, restart.run_up)

    @contextmanager
    def stream(self, check: bool = False) -> Iterator[Any]:
        """The track in a new container. ``check`` refuses files that would be read only in part."""
        with self.store.open(self.path) as whole:
            start = tags.skip(whole, 0)
            # A view has no name, from which FFmpeg could find other files.
            part = Part(start, max(start, tags.trim(whole, start, whole.seek(0, os.SEEK_END))))
            file = cast(BinaryIO, View(whole, part))
            head = file.read(HEAD)
            found = next((row[1:] for row in FORMATS if row[0].match(head)), None)
            if found is None:
                raise ValueError("its content is in no known audio or video format")
            name, demuxer = found
            try:
                import av
            except ImportError:
                raise ValueError(
                    f'it is {name}, which needs PyAV. Run: pip install "mpdata[codecs]"'
                ) from None
            if check and _count_headers(file, head, demuxer) > 1:
                raise ValueError(f"it is several {name} files joined byte for byte. Split it")
            file.seek(0)
            options = {"protocol_whitelist": "none"}  # Not even "file".
            # Before release 19, PyAV fails on a tag that is not UTF-8 unless it is told not to.
            is_strict = int(av.__version__.partition(".")[0]) < 19
            extra: dict[str, Any] = {"metadata_errors": "ignore"} if is_strict else {}
            try:
                with av.open(file, "r", demuxer, container_options=options, **extra) as container:
                    yield _first_track(container, name)
            except av.FFmpegError as error:
                raise ValueError(f"FFmpeg cannot decode it as {name}: {error.strerror}") from None


def _first_track(container: Any, name: str) -> Any:
    import av

    if not container.streams.audio:
        raise ValueError(f"it is {name} with no audio track")
    stream = container.streams.audio[0]
    if stream.codec_context is None:
        raise ValueError("FFmpeg has no decoder for its audio track")
    stream.codec_context.thread_count = 1  # A decoder's threads do not survive a fork.
    for other in container.streams:
        if other.index != stream.index and hasattr(av.stream, "Discard"):  # It is new in PyAV 18.
            other.discard = av.stream.Discard.all
    return stream


def _count_headers(file: BinaryIO, head: bytes, demuxer: str) -> int:
    """How many files lie end to end, in the formats of which FFmpeg reads only the first."""
    at, count, end = 0, 0, file.seek(0, os.SEEK_END)
    if demuxer in SIGNATURES:
        return sum(1 for _ in tags.find_all(file, head[SIGNATURES[demuxer]], 0, end))
    for _ in range(MAX_BOXES if demuxer == "mov" else 0):
        head = tags.read_at(file, at, 16)
        count += head[4:8] == b"moov"
        size = int.from_bytes(head[8:] if head[:4] == b"\0\0\0\1" else head[:4], "big")
        if size < 8 or (at := at + size) >= end:
            break
    return count


def _mark(packet: Any) -> int:
    return zlib.crc32(bytes(packet), (packet.pos or 0) % 2**32)


def _seek(stream: Any, restart: Restart) -> Iterator[Any] | None:
    """The packets from the restart's first, or None if a seek does not find that one."""
    import av

    assert restart.pts is not None
    with suppress(av.FFmpegError):
        stream.container.seek(restart.pts - int(1 / stream.time_base), stream=stream)
        packets = stream.container.demux(stream)
        for packet in packets:
            if packet.pts == restart.pts and _mark(packet) == restart.mark:
                return itertools.chain([packet], packets)
            if packet.pts is None or packet.pts > restart.pts:
                break
    return None


def _frames(packets: Iterator[Any], run_up: int) -> Iterator[Any]:
    import av

    for packet in itertools.islice(packets, run_up):
        with suppress(av.InvalidDataError):  # It may need packets that came before it.
            packet.decode()
    for packet in packets:
        yield from packet.decode()


def _values(frame: Any) -> np.ndarray:
    """A frame as ``[channels, samples]``, scaled as libsndfile scales."""
    from av.audio.plane import AudioPlane

    kinds = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}
    kind, channels = kinds[frame.format.name.removesuffix("p")], frame.layout.nb_channels
    # Not to_ndarray, which in some releases reads past the planes if there are eight or more.
    is_planar = frame.format.is_planar
    planes: list[Any] = [AudioPlane(frame, n) for n in range(channels if is_planar else 1)]
    if is_planar:
        values = np.array([np.frombuffer(plane, kind, frame.samples) for plane in planes])
    else:
        values = np.frombuffer(planes[0], kind, frame.samples * channels)
        values = values.reshape(-1, channels).T
    if kind[0] == "f":
        return values
    return (values.astype(np.float32) - 128 * (kind == "u1")) * 2.0 ** (1 - 8 * values.itemsize)


def _survey(track: Track) -> Signal:
    """Decode a file, and compare what each restart gives with that."""
    restarts, total, form, agrees = [Restart()], 0, None, True
    recent: deque[tuple[int, int, Any]] = deque()  # The packets of the run-up, and their places.
    block: list[np.ndarray] = []  # The samples since the last restart.
    with track.stream(check=True) as stream:
        codec = stream.codec_context.name
        for number, packet in enumerate(stream.container.demux(stream)):
            rate = form[1] if form else 0
            while len(recent) > 1 and total - recent[1][0] >= RUN_UP * rate:
                recent.popleft()
            if rate and packet.size and total - restarts[-1].sample >= SPACING * rate:
                agrees, block = agrees and _agrees(track, restarts[-1], block), []
                _, first, early = recent[0]
                restarts.append(Restart(total, number - first, first, early.pts, _mark(early)))
            recent.append((total, number, packet))
            for frame in packet.decode():
                found = frame.layout.nb_channels, frame.sample_rate
                if found != (form := form or found):
                    raise mixed(form, found)
                total += frame.samples
                if agrees and len(restarts) > 1:
                    block.append(_values(frame))
    if form is None:
        raise ValueError("its audio track holds no samples")
    if not (agrees and _agrees(track, restarts[-1], block)):
        restarts = restarts[:: NOISY_SPACING // SPACING] if codec in NOISY_CODECS else []
    return Signal(track.path, 0, total, *form, plan=json.dumps(restarts[1:]))


def _agrees(track: Track, restart: Restart, block: list[np.ndarray]) -> bool:
    if not block:
        return True
    truth = np.concatenate(block, axis=1)
    samples = np.empty(truth.shape, np.float32)
    try:
        track.fill(samples, restart, restart.sample)
    except ValueError:
        return False
    return bool(np.abs(samples - truth).max(initial=0) <= TOLERANCE)
