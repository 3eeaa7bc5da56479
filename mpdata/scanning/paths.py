"""From folders, globs and zips to the files to decode."""

import glob
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from torch.utils.data import DataLoader, Dataset

from mpdata.datasets.images.root import ImageRoot
from mpdata.datasets.reid.unsplit import NO_IDENTITY, WITH_CAMERA
from mpdata.datasets.sources import as_paths, is_hidden, natural_order, walk
from mpdata.errors import ArgumentError, ReadError
from mpdata.formats.arrays import reader as arrays
from mpdata.formats.images import reader as images
from mpdata.formats.lists import audio_columns as audio_lists
from mpdata.formats.lists.entries import Entry
from mpdata.formats.signals import stamp_of
from mpdata.process.openers import AUDIO_SUFFIXES, HDF5_SUFFIXES
from mpdata.report.scan.result import Problem
from mpdata.scanning.decoding import ImageJob, Plan, problem, zip_reader
from mpdata.scanning.list_files import add_list

WHAT = "a folder, a glob, a file, or a dataset with a length"


def path_names(data: Any) -> list[str] | None:
    """The paths or globs that ``data`` is, or None if it is something else."""
    # Iterating over a dataset would read it.
    is_indexed = hasattr(data, "__getitem__") and not hasattr(data, "__iter__")
    if is_indexed or isinstance(data, Dataset | DataLoader):
        return None
    try:
        names = as_paths(data, "data")
    except ArgumentError:
        return None
    if not names or "" in names:
        raise ArgumentError(f"There is nothing to scan. Pass {WHAT}.")
    return [os.path.expanduser(name) for name in names]


def add_paths(plan: Plan, names: Sequence[str], root: Any) -> str:
    """Add what the names stand for, and return a title for them."""
    listed = False
    for name in names:
        path = os.path.abspath(name)
        if os.path.isfile(kaldi := os.path.join(path, "wav.scp")):
            path = kaldi
        if os.path.isdir(path):
            _add_found(plan, _walk(plan, path), HDF5_SUFFIXES)
        elif not os.path.lexists(path):
            if "\0" in name or not (matches := glob.glob(name, recursive=True)):
                raise ArgumentError(f"No file or folder matches {path}")
            files = {os.path.abspath(match) for match in matches if not os.path.isdir(match)}
            _add_found(plan, files, arrays.SUFFIXES)
        elif audio_lists.is_list(path):
            add_list(plan, path, root)
            listed = True
        else:
            _add_file(plan, path, alone=len(names) == 1)
    if root is not None and not listed:
        raise ArgumentError("root is where the paths of a list file start, but none was given.")
    title = names[0] + (f" and {len(names) - 1:,} more" if len(names) > 1 else "")
    if not (plan.unopened or plan.images or plan.errors):
        others = f", only: {', '.join(plan.passed_over)}" if plan.passed_over else ""
        raise ArgumentError(
            f"There are no audio files or images in {title}{others}\n"
            "Give a list, a zip or an array file by its own name."
        )
    return title


def _walk(plan: Plan, folder: str) -> Iterator[str]:
    """The files that a dataset finds. Where it would stop at a folder, this notes the error."""
    return walk(
        folder,
        on_error=lambda error: plan.errors.append(problem(error.path or folder, error)),
        on_hidden=lambda _: plan.passed_over.update(["hidden"]),
    )


def _add_found(plan: Plan, found: Iterable[str], array_suffixes: tuple[str, ...]) -> None:
    """Arrays are clips only where there is nothing else: beside audio, they are its features."""
    paths = sorted(found, key=lambda path: (natural_order(path), path))
    has_media = any(path.lower().endswith((*AUDIO_SUFFIXES, *images.SUFFIXES)) for path in paths)
    clip_suffixes = AUDIO_SUFFIXES if has_media else array_suffixes
    pictures = []
    for path in paths:
        stem = os.path.splitext(os.path.basename(path))[0]
        if path.lower().endswith(clip_suffixes) and (has_media or stem != "stats"):
            plan.add_entry(Entry(path))
        elif path.lower().endswith(images.SUFFIXES):
            pictures.append(path)
        else:
            _pass_over(plan, path)
    _add_images(plan, pictures, images.ImageReader().read)


def _pass_over(plan: Plan, path: str) -> None:
    plan.passed_over[os.path.splitext(path)[1].lower() or "no suffix"] += 1


def _add_file(plan: Plan, path: str, alone: bool) -> None:
    read = images.ImageReader().read
    if path.lower().endswith(".zip"):
        _add_zip(plan, path)
    elif path.lower().endswith(images.SUFFIXES):
        _add_images(plan, [path], read)
    elif path.lower().endswith((*AUDIO_SUFFIXES, *arrays.SUFFIXES)):
        plan.add_entry(Entry(path))
    elif not alone:  # a shell has expanded a glob
        _pass_over(plan, path)
    else:  # datasets go by content when they are given a file's name
        try:
            read(path)
        except ReadError:
            plan.add_entry(Entry(path))
        else:
            _add_images(plan, [path], read)


def _add_zip(plan: Plan, path: str) -> None:
    try:
        stamp_of(path)
        root = ImageRoot(path)
        archive = plan.closing.enter_context(root.open_zip())
    except OSError as error:
        plan.errors.append(
            Problem(path, f"it cannot be opened as a zip: {error.__cause__ or error}")
        )
        return
    paths = []
    names = {info.filename.replace("\\", "/") for info in archive.infolist()}
    for name in sorted(names, key=lambda name: (natural_order(name), name)):
        if name.endswith("/"):
            continue
        if is_hidden(name):
            plan.passed_over["hidden"] += 1
        elif name.lower().endswith(images.SUFFIXES):
            # Not a join, by which a name that is absolute would lead out of the zip.
            paths.append(root.path + os.sep + name.replace("/", os.sep))
        else:
            _pass_over(plan, name)
    _add_images(plan, paths, zip_reader(root, archive))


def _add_images(plan: Plan, paths: list[str], read: Callable[[str], Any]) -> None:
    """Ids come from names such as ``0001_c1``, or else from one folder for each identity."""
    named = [WITH_CAMERA.match(os.path.basename(path)) for path in paths]
    folders = {os.path.dirname(path) for path in paths}
    siblings = len(folders) > 1 and len({os.path.dirname(folder) for folder in folders}) == 1
    are_splits = any(NO_IDENTITY.fullmatch(os.path.basename(folder)) for folder in folders)
    by_folder = siblings and not any(named) and not are_splits
    for path, match in zip(paths, named, strict=True):
        if match:
            plan.images.append(ImageJob(path, read, int(match[1]), int(match[2]) - 1))
        else:
            folder = os.path.basename(os.path.dirname(path))
            plan.images.append(ImageJob(path, read, folder if by_folder else None))
