"""What the decoders of audio, arrays and images have in common."""

from collections.abc import Iterable
from typing import Protocol, TypeVar

from mpdata.storage.store import Store

HEAD = 64


class Decoder(Protocol):
    """One file format. ``AudioDecoder``, ``ArrayDecoder`` and ``ImageDecoder`` add the rest."""

    suffixes: tuple[str, ...]  # In lower case. Folders are searched for files that end in one.
    priority: int = 0  # The decoder with the lowest gets the files that none recognises.

    def recognises(self, head: bytes) -> bool:
        """Whether a file that starts with these bytes, up to 64 of them, is in this format."""


D = TypeVar("D", bound=Decoder)


def choose(decoders: Iterable[D], head: bytes, path: str = "") -> D:
    """The decoder that recognises the content, or else the suffix, or else the last one."""
    for decoder in decoders:
        if decoder.recognises(head):
            return decoder
    return next((one for one in decoders if path.lower().endswith(one.suffixes)), decoder)


def decoder_for(decoders: Iterable[D], store: Store, path: str) -> D:
    with store.open(path) as file:
        return choose(decoders, file.read(HEAD), path)


def suffixes_of(decoders: Iterable[Decoder]) -> tuple[str, ...]:
    return tuple(suffix for decoder in decoders for suffix in decoder.suffixes)
