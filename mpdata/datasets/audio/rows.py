"""The files, and parts of files, that an audio source names. No audio is opened."""

import os
from collections.abc import Collection, Iterable
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from mpdata.datasets.audio.clips import is_records
from mpdata.datasets.audio.entries import Entries
from mpdata.datasets.audio.list_files import read_entries
from mpdata.datasets.indexing import Indexer
from mpdata.datasets.sources import (
    Resolved,
    local_files,
    resolve,
    root_folder,
    sources_in,
    stated_lists,
)
from mpdata.datasets.tables import as_list, table_in
from mpdata.errors import RecordError, listing, warn
from mpdata.formats.arrays.decoder import ARRAY_DECODERS
from mpdata.formats.audio import pyav
from mpdata.formats.audio.decoder import AUDIO_DECODERS
from mpdata.formats.decoder import suffixes_of
from mpdata.formats.lists.dialect import HeldRows, is_list
from mpdata.formats.lists.list_file import ListFile
from mpdata.formats.lists.text import ListText
from mpdata.process.kinds import hdf5
from mpdata.storage import paths
from mpdata.storage.local import NO_STAMP
from mpdata.storage.mounts import Storage

# Media that no decoder looks for in a folder. Some of these suffixes have other uses too.
OTHER_MEDIA = (
    *(".ts", ".mts", ".mxf", ".rm", ".ra", ".shn", ".wv1", ".wv2", ".gsm", ".pcm", ".raw", ".ul"),
    *(".dsf", ".dff", ".mpc", ".tak", ".mpga", ".mpa", ".mp1", ".m4p", ".m4r", ".bwf", ".silk"),
)


class AudioRows(NamedTuple):
    """A source that is resolved already, and how to index it. ``scan`` passes one."""

    entries: Entries
    indexer: Indexer


def find_entries(
    storage: Storage, source: Any, root: paths.AnyPath | None, asked: Collection[str] = ()
) -> Entries:
    """What a source names, with absolute paths. Names given one by one keep their order."""
    if table := table_in(source := as_list(source)):
        if is_records(table):  # Their offsets count samples, so ``check_records`` sees to them.
            table.roles["offset"] = None
        return Entries(read_entries(HeldRows(storage, table), root_folder(storage, root)))
    is_many = isinstance(source, list | tuple | np.ndarray) and len(source)
    given = source if is_many else [stated or name for name, stated in sources_in(source)]
    folder, entries, done = root_folder(storage, root), Entries(), 0
    files, stamps = local_files(storage, _audio_names(given), folder)
    others = np.flatnonzero(stamps == NO_STAMP).tolist()
    for at in others:
        entries.add_files(files[done:at])
        _add_source(entries, storage, *sources_in([given[at]])[0], folder, asked)
        done = at + 1
    entries.add_files(files[done:])
    entries.stamps = None if others else stamps
    return entries


def _audio_names(given: Iterable[object]) -> list[str]:
    """The names that may simply be those of audio files. A folder's name stands for each other."""
    names = [
        one if isinstance(one, str) else str(one) if isinstance(one, PurePath) else ""
        for one in given
    ]
    are_audio = paths.have_suffix(names, suffixes_of(AUDIO_DECODERS))
    return [
        name if is_audio and name[0] != "~" else os.sep
        for name, is_audio in zip(names, are_audio, strict=True)
    ]


def _add_source(
    entries: Entries,
    storage: Storage,
    name: str,
    stated: ListFile | None,
    folder: str,
    asked: Collection[str],
) -> None:
    # The root is where a list's paths start. The list itself may lie elsewhere.
    may_be_own = stated or is_list(name)
    is_own = may_be_own and any(map(storage.is_file, resolve(storage, name).files))
    found = resolve(storage, name, "" if is_own else folder)
    files = stated_lists(found) if stated else clip_files(found)
    if stated or is_list(files[0]):  # Lists and clips never come together.
        for file in files:
            entries.add_listed(read_entries(ListText(storage, file, stated), folder, asked))
    else:
        entries.add_files(files)


def clip_files(found: Resolved) -> list[str]:
    """The audio files, or else the array files, a glob's or Kaldi folder's lists, or the videos.

    Media files that are left out are named in a warning.
    """
    if found.kind == "file":
        return found.select()
    if found.kind == "glob" and found.files and all(map(is_list, found.files)):
        return stated_lists(found)
    audio = tuple(one for one in suffixes_of(AUDIO_DECODERS) if one not in pyav.PyAV.suffixes)
    # In a folder, npy files are features.
    arrays = hdf5.SUFFIXES if found.kind == "folder" else suffixes_of(ARRAY_DECODERS)
    kaldi = paths.absolute("wav.scp", found.path)
    if kaldi in found.files:  # The list says what to take from any archives beside it.
        found.storage = None
    try:
        clips = found.select(audio, arrays, pyav.AUDIO_SUFFIXES, pyav.VIDEO_SUFFIXES)
        # ParallelWaveGAN keeps the means and scales of its features among its clips.
        if "stats." in "".join(clips):
            clips = [f for f in clips if paths.stem(f) != "stats" or not f.lower().endswith(arrays)]
        if not clips:
            raise RecordError(f"{found.path} holds statistics, but no clips.")
    except RecordError:
        if kaldi not in found.files:
            raise
        return [kaldi]
    if kaldi in found.files and clips[0].lower().endswith(pyav.PyAV.suffixes):
        return [kaldi]
    if len(clips) == len(found.files):
        return clips
    rest = Resolved(found.kind, found.path, list(set(found.files).difference(clips)))
    if clips[0].lower().endswith(audio) and (others := rest.having(pyav.AUDIO_SUFFIXES)):
        # Both a.wav and a.m4a.wav are taken to be converted from a.m4a, in whatever folder.
        stems = {paths.stem(clip) for clip in clips}
        others = [f for f in others if stems.isdisjoint([paths.stem(f), os.path.basename(f)])]
        clips = paths.naturally_sorted(clips + others)
        rest.files = list(set(rest.files).difference(others))
    if left := rest.having(pyav.PyAV.suffixes + OTHER_MEDIA):
        headline = f"{len(left):,} media file(s) in {found.path} are left out."
        fix = (
            "They are videos beside audio files, share a clip's name, or are of a rare kind. "
            'Choose the files with a glob, such as "**/*.wav" or "**/*.mp4", or name them.'
        )
        warn(listing(headline, left, fix), stacklevel=5)
    return clips
