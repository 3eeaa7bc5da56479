"""Where the audio that a list names lies."""

import itertools
import os
import re
from collections.abc import Sequence

from mpdata.datasets.sources import local_files, locate
from mpdata.formats.audio.decoder import AUDIO_DECODERS
from mpdata.formats.decoder import suffixes_of
from mpdata.formats.lists.text import ListText
from mpdata.storage.local import NO_STAMP
from mpdata.storage.network import map_at_once
from mpdata.storage.paths import absolute, as_prefix, is_url, split_url

# Where LJSpeech and Common Voice keep the audio, and what may follow a bare id.
SUBFOLDERS = ("", "wavs", "clips")
ENDINGS = ("", ".wav", ".flac")
SPELT_OTHERWISE = re.compile(r"[^ -\[\]-}]")  # ``locate`` has other spellings for \, ~ and accents.


class Finder:
    """Turns the names in one list into paths."""

    def __init__(self, text: ListText, root: str) -> None:
        self._storage = text.storage
        bases = [root] if root else [os.path.dirname(text.path), os.getcwd()]
        folders = (absolute(sub, base) for sub in SUBFOLDERS for base in dict.fromkeys(bases))
        self._folders = list(filter(self._storage.is_folder, folders)) or bases

    def find(self, name: str) -> str | None:
        if "\0" in name:
            return None
        if is_url(name):  # Indexing will ask for it, together with the others.
            return absolute(name)
        paths = (locate(self._storage, name + ending, self._folders) for ending in ENDINGS)
        return next(filter(self._storage.is_file, paths), None)

    def exists(self, name: str) -> bool:
        if is_url(name):  # Any cell may hold a link, and its server must not be asked.
            return split_url(name)[2].lower().endswith(suffixes_of(AUDIO_DECODERS))
        return self.find(name) is not None

    def paths(self, names: Sequence[str]) -> list[str]:
        """A missing file gets the path that it would have if it lay as the others do."""
        found: dict[str, str | None] = dict.fromkeys(names)
        found |= self._find_plain([name for name in found if not SPELT_OTHERWISE.search(name)])
        rest = [name for name, path in found.items() if path is None]
        find_all = map_at_once if any(map(is_url, self._folders)) else map
        found |= zip(rest, find_all(self.find, rest), strict=True)
        name, path = next(((n, p) for n, p in found.items() if p), ("", ""))
        ending = next((e for e in ENDINGS if path.endswith(name[-1:] + e)), "")
        folders = [f for f in self._folders if locate(self._storage, name + ending, [f]) == path]
        return [
            found[n] or locate(self._storage, n + ending, folders or self._folders) for n in names
        ]

    def _find_plain(self, names: list[str]) -> dict[str, str]:
        """What ``find`` gives for the names that it finds, unless any may be in another store."""
        found: dict[str, str] = {}
        if not self._storage.are_local([*map(as_prefix, self._folders), *names]):
            return found
        for ending, folder in itertools.product(ENDINGS, self._folders):
            files, stamps = local_files(self._storage, [name + ending for name in names], folder)
            are_there = stamps != NO_STAMP
            found.update(itertools.compress(zip(names, files, strict=True), are_there.tolist()))
            names = list(itertools.compress(names, (~are_there).tolist()))
        return found
