"""The attributes with which netCDF, MATLAB and PyTables change what stored values mean.

The values are always served as stored, as h5py gives them, because programs that know their files
convert them already. These functions say where that is not the whole truth.
"""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from h5py import Dataset

# MATLAB keeps the contents of its cells and objects in these groups.
INTERNAL_GROUPS = ("#refs#", "#subsystem#")
NO_VARIABLE = "This is a netCDF dimension but not a netCDF variable"

# Attributes by their name in lower case without underscores, since writers spell them many ways.
# Each has the value that changes nothing, if there is one, and its effect.
MULTIPLY, ADD = (1, "multiply the values by it"), (0, "add it to the values after any scaling")
ABSENT, INVALID = (None, "that value stands for no data"), (None, "values beyond it are invalid")
EFFECTS: dict[str, tuple[object, str]] = {
    **dict.fromkeys(["scalefactor", "scalingfactor", "slope"], MULTIPLY),
    **dict.fromkeys(["addoffset", "intercept"], ADD),
    **dict.fromkeys(["fillvalue", "missingvalue", "nodata", "nodatavalue"], ABSENT),
    **dict.fromkeys(["validrange", "validmin", "validmax"], INVALID),
    "pseudoatom": (None, "each row is the encoded form of a text or a pickled object"),
}


def placeholder(data: "Dataset") -> str:
    """What the array stands for if its values are no data at all, or else ""."""
    if data.shape is None:
        return "an HDF5 dataset with no values"
    names = _names(data)
    if "MATLAB_empty" in names and _value(data, "MATLAB_empty"):
        return "an empty MATLAB array"  # Its values are its sizes.
    if "NAME" in names and str(_value(data, "NAME")).startswith(NO_VARIABLE):
        return "a netCDF dimension that has no values"
    return ""


def refusal(data: "Dataset") -> str:
    """Why the array's values cannot be served, or ""."""
    if "MATLAB_object_decode" in _names(data):
        what = f"a MATLAB {_value(data, 'MATLAB_class')} object, which only MATLAB can decode"
    elif not (what := placeholder(data)):
        return ""
    return f"is {what}. Leave it out with keys=."


def remarks(data: "Dataset") -> list[str]:
    """A phrase for each attribute that the user must apply."""
    found = []
    for name in _names(data):
        plain = str(name).lower().replace("_", "")
        if plain in EFFECTS:
            (neutral, effect), value = EFFECTS[plain], _value(data, name)
            if value != neutral and value == value:  # NaN says by itself that it is no data.
                found.append(f"{name}={value} ({effect})")
        elif plain == "unsigned" and data.dtype.kind in "iu":
            is_unsigned = str(_value(data, name)).lower() in ("true", "1")
            if is_unsigned != (data.dtype.kind == "u"):
                meant = f"{'u' * is_unsigned}int{8 * data.dtype.itemsize}"
                found.append(f"{name}={_value(data, name)} (view the values as {meant})")
        elif name == "MATLAB_class" and _value(data, name) == "char":
            found.append("MATLAB_class=char (the values are UTF-16 codes of text)")
    return found


def _names(data: "Dataset") -> list[str]:
    """Most arrays have no attribute, and counting is several times as quick as listing."""
    from h5py import h5a

    return list(data.attrs) if h5a.get_num_attrs(data.id) else []


def _value(data: "Dataset", name: str) -> object:
    try:
        values = np.ravel(data.attrs[name])[:8].tolist()
    except (OSError, TypeError):  # It has a type that h5py cannot read.
        return "?"
    values = [one.decode(errors="replace") if isinstance(one, bytes) else one for one in values]
    return values[0] if len(values) == 1 else values
