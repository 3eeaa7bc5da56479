"""An unloaded image's ``tile`` list, which tells Pillow how to unpack each part of the file."""

from typing import Any


def raw_mode(tile: Any) -> str:
    """Pillow's name for the layout of the stored pixels, or "" if the decoder takes none."""
    first = tile[3][0] if isinstance(tile[3], tuple) and tile[3] else tile[3]
    return first if isinstance(first, str) else ""


def with_raw_mode(tile: Any, mode: str) -> Any:
    args = mode if isinstance(tile[3], str) else (mode, *tile[3][1:])
    # Older versions of Pillow have plain tuples.
    return tile._replace(args=args) if hasattr(tile, "_replace") else (*tile[:3], args)
