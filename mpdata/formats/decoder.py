"""What the decoders of audio, arrays and images have in common."""

import re
from collections.abc import Iterable
from typing import Protocol, TypeVar

from mpdata.errors import unreadable
from mpdata.storage.store import Store

HEAD = 64
# What a checkout or a download leaves in place of the file that was wanted.
STAND_INS = {
    rb"version https://git-lfs\.": "a Git LFS pointer. Fetch its data with `git lfs pull`",
    rb"(?:\.\./)*(?:\.git)?/annex/objects/": "a git-annex pointer. Fetch it with `git annex get`",
    rb"<(?:!doctype html|html|head|body|title|meta|script|!--)": "an HTML page. Download it again",
    rb"(?:<\?xml[^>]*>\s*)?<Error>": "a server's XML error page. Download it again",
}
STAND_IN = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:(%s))" % b")|(".join(STAND_INS), re.IGNORECASE)


class Decoder(Protocol):
    """One file format. ``AudioDecoder``, ``ArrayDecoder`` and ``ImageDecoder`` add the rest."""

    suffixes: tuple[str, ...]  # In lower case. Folders are searched for files that end in one.
    priority: int = 0  # The decoder with the lowest gets the files that none recognises.

    def recognises(self, head: bytes) -> bool:
        """Whether a file that starts with these bytes, up to 64 of them, is in this format."""


D = TypeVar("D", bound=Decoder)


def choose(decoders: Iterable[D], head: bytes, path: str = "") -> D:
    """The decoder that recognises the content, or else the suffix, or else the last one.

    Raises:
        ValueError: The file is a pointer or an error page. The message says which.
    """
    if match := STAND_IN.match(head):
        raise ValueError(f"it is {[*STAND_INS.values()][(match.lastindex or 1) - 1]}")
    for decoder in decoders:
        if decoder.recognises(head):
            return decoder
    return next((one for one in decoders if path.lower().endswith(one.suffixes)), decoder)


def decoder_for(decoders: Iterable[D], store: Store, path: str) -> D:
    with store.open(path) as file:
        head = file.read(HEAD)
    try:
        return choose(decoders, head, path)
    except ValueError as error:
        raise unreadable(path, error) from None


def suffixes_of(decoders: Iterable[Decoder]) -> tuple[str, ...]:
    return tuple(suffix for decoder in decoders for suffix in decoder.suffixes)
