"""The files, and parts of files, that an audio source names. No audio is opened."""

import glob
import os
from typing import Any

from mpdata.datasets import sources
from mpdata.errors import ArgumentError, RecordError
from mpdata.formats.arrays import reader as arrays
from mpdata.formats.lists import audio_columns as audio_lists
from mpdata.formats.lists.entries import Entry
from mpdata.process.openers import AUDIO_SUFFIXES, HDF5_SUFFIXES


def find_entries(source: Any, root: Any = None) -> list[Entry]:
    """What a source names, with absolute paths. Names given one by one keep their order."""
    names = sources.names_in(source)
    if root is not None:
        if not isinstance(root, str | os.PathLike) or not os.path.isdir(os.path.expanduser(root)):
            raise ArgumentError(f"root must be a folder, not {root!r}.")
        root = os.path.abspath(os.path.expanduser(root))
    return [entry for name in names for entry in _expand(name, root)]


def _expand(name: str, root: str | None) -> list[Entry]:
    path = os.path.join(root or "", name)
    is_pattern = glob.escape(name) != name and not any(map(os.path.lexists, (name, path)))
    if is_pattern:
        return _search(os.path.join(glob.escape(root or ""), name), arrays.SUFFIXES)
    if audio_lists.is_list(name) and not os.path.isdir(path):
        return audio_lists.read_entries(name if os.path.lexists(name) else path, root)
    if not os.path.isdir(path):
        return [Entry(os.path.abspath(path))]
    try:
        return _search(path, HDF5_SUFFIXES)  # in a folder, npy files are features
    except RecordError:
        if not os.path.isfile(kaldi := os.path.join(path, "wav.scp")):
            raise
    return audio_lists.read_entries(kaldi, root)


def _search(name: str, array_suffixes: tuple[str, ...]) -> list[Entry]:
    paths = sources.find_files(name, AUDIO_SUFFIXES, array_suffixes)
    # ParallelWaveGAN keeps the means and scales of its features among its clips.
    clips = [p for p in paths if stem(p) != "stats" or p.lower().endswith(AUDIO_SUFFIXES)]
    if not clips:
        raise RecordError(f"{name} holds statistics, but no clips.")
    return [Entry(path) for path in clips]


def stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]
