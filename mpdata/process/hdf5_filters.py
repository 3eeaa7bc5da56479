"""HDF5's compression filters that h5py does not come with, such as Blosc, LZ4 and Zstandard."""

import functools
import importlib
import warnings
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from h5py import Dataset, File

# Looking for missing filters costs more than opening a file, and a data set's files are alike.
# So the look ends after a few objects, and stops for good once a few files have been sound.
MAX_OBJECTS, MAX_SOUND_FILES = 64, 16
_sound_files: set[str] = set()


@functools.cache
def load_plugins() -> bool:
    """Give h5py the filters of hdf5plugin. Returns whether that is installed."""
    try:
        importlib.import_module("hdf5plugin")
    except ImportError:
        return False
    return True


def missing_filter(data: "Dataset") -> str:
    """Why the array cannot be decompressed in this process, or "" if it can."""
    from h5py import h5z

    settings = data.id.get_create_plist()
    for code, _, _, label in map(settings.get_filter, range(settings.get_nfilters())):
        if h5z.filter_avail(code) or (load_plugins() and h5z.filter_avail(code)):
            continue
        name = label.decode(errors="replace").partition(";")[0] or "unnamed"
        fix = "Install hdf5plugin, which has the common ones: pip install hdf5plugin"
        if load_plugins():
            fix = "hdf5plugin lacks it too. Set HDF5_PLUGIN_PATH to the folder that has it."
        return f"needs HDF5 filter {code} ({name}), which h5py lacks. {fix}"
    return ""


def name_missing_filters(file: "File") -> None:
    """For a file that the user will read through h5py, whose own error does not name the cause.

    It is refused if none of its arrays can be read, and draws a warning if some cannot.
    """
    from h5py import Dataset, h5, h5o

    if load_plugins() or len(_sound_files) >= MAX_SOUND_FILES:
        return
    names: list[bytes] = []

    def note(name: bytes) -> bool | None:
        names.append(name)
        return len(names) >= MAX_OBJECTS or None  # Any other value than None ends the visit.

    try:
        h5o.visit(file.id, note, order=h5.ITER_NATIVE)
        arrays = [one for name in names if isinstance(one := file[name], Dataset)]
        problems = [f"{one.name} {problem}" for one in arrays if (problem := missing_filter(one))]
    except Exception:  # The damaged part may be one that the user never reads.
        return
    if not problems:
        _sound_files.add(file.filename)
    elif len(problems) == len(arrays) and len(names) < MAX_OBJECTS:
        raise OSError(problems[0])
    else:
        warnings.warn(f"In {file.filename}, {problems[0]}", stacklevel=2)
