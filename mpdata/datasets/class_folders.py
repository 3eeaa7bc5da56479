"""Rows for data that has one folder for each class."""

import os
from collections.abc import Mapping
from typing import Any

from mpdata.datasets.sources import require_path, resolve
from mpdata.errors import ArgumentError, RecordError, listing, warn
from mpdata.storage.mounts import Storage
from mpdata.storage.paths import AnyPath, as_prefix


def class_rows(
    root: AnyPath, suffixes: tuple[str, ...], options: Mapping[str, Any]
) -> tuple[list[dict[str, str]], dict[str, Any]]:
    """The rows and the constructor's arguments. Both are in the order of torchvision's folders."""
    require_path(root)
    storage = Storage(options=options.get("storage_options"), cache=options.get("cache"))
    found = resolve(storage, os.path.expanduser(root))
    if found.kind != "folder":
        raise ArgumentError(f"root must be a folder with a folder for each class, not {found.path}")
    start = len(as_prefix(found.path))
    named = [
        (file[start:].replace(os.sep, "/").rpartition("/"), file) for file in found.select(suffixes)
    ]
    # By class, then by folder, then by name, each in plain order.
    files = sorted(
        (folder.partition("/")[0], folder, name, file) for (folder, _, name), file in named
    )
    rows = [{"path": file, "label": label} for label, _, _, file in files if label]
    if not rows:
        raise RecordError(f"The files of {found.path} lie in no folders. Give each class a folder.")
    if loose := [file for label, _, _, file in files if not label]:
        problem = "Files that lie beside the classes' folders are left out."
        warn(listing(problem, loose, "Move each into a folder."), stacklevel=3)
    classes = sorted({row["label"] for row in rows})
    if len(classes) == 1 and all(folder != label for label, folder, _, _ in files if label):
        inner = os.path.join(found.path, classes[0])
        warn(f"There is only one class. Are the classes in {inner}?", stacklevel=3)
    given = {name: value for name, value in options.items() if value is not None}
    return rows, {"label": "label", "classes": classes, **given}
