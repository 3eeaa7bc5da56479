"""The seam for audio codecs."""

from typing import Any, Protocol

import numpy as np

from mpdata.errors import unreadable
from mpdata.formats.audio import tags
from mpdata.formats.decoder import HEAD, Decoder, choose
from mpdata.formats.signals import Signal
from mpdata.plugins import Registry
from mpdata.storage.store import Store


class AudioDecoder(Decoder, Protocol):
    """A new codec subclasses this, and is decorated with ``@AUDIO_DECODERS.register``.

    Any exception that it raises becomes a ``ReadError`` that names the file. ``recognises`` gets
    the bytes that follow any ID3 tag.
    """

    def read_header(self, store: Store, path: str) -> Signal:
        """The file's exact length, its channels and its rate. The caller fills in the stamp."""

    def open(self, store: Store, path: str) -> Any:
        """What ``decode`` reads from. It must have ``close``. One thread keeps and reuses it."""
        return store.open(path)

    def decode(self, handle: Any, signal: Signal, start: int, stop: int) -> np.ndarray:
        """Samples ``start`` to ``stop`` of a full decode, as float32 ``[channels, samples]``."""


AUDIO_DECODERS: Registry[AudioDecoder] = Registry(__package__)


def probe(store: Store, path: str) -> Signal:
    """Describe an audio file."""
    stamp = store.stamp(path)
    try:
        return _decoder_for(store, path).read_header(store, path)._replace(stamp=stamp)
    except Exception as error:
        raise unreadable(path, error) from error


def _decoder_for(store: Store, path: str) -> AudioDecoder:
    with store.open(path) as file:
        if (head := file.read(HEAD)).startswith(b"ID3"):
            head = tags.read_at(file, tags.skip(file, 0), HEAD)
    return choose(AUDIO_DECODERS, head, path)


class AudioReader:
    """Reads spans of one audio file, for one thread."""

    def __init__(self, store: Store, path: str) -> None:
        self._decoder = _decoder_for(store, path)
        self._handle = self._decoder.open(store, path)

    def read(self, signal: Signal, start: int, stop: int) -> np.ndarray:
        try:
            return self._decoder.decode(self._handle, signal, start, stop)
        except Exception as error:
            raise unreadable(signal.path, error) from error

    def close(self) -> None:
        if hasattr(self, "_handle"):  # Opening may have failed.
            self._handle.close()

    __del__ = close
