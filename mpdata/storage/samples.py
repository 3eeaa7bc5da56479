"""WebDataset's layout: members whose names agree up to their first dot are one sample."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence

Parse = Callable[[bytes], object]


def _class(data: bytes) -> int:
    try:
        return int(data)
    except ValueError:
        raise ValueError(f"a .cls file must hold a whole number, not {data[:40]!r}") from None


def _keys(data: bytes) -> dict[str, object]:
    value = json.loads(data)
    return value if isinstance(value, dict) else {"json": value}


PARSERS: dict[str, Parse] = {"cls": _class, "txt": bytes.decode, "json": _keys}


def columns(
    members: Iterable[str],
    wanted: Sequence[str],
    names: Sequence[str] | None,
    read: Callable[[Iterable[int], Parse, Sequence[int]], Mapping[int, object]],
) -> dict[str, list[object]]:
    """The columns of some members' samples, as ``Store.columns`` gives them.

    Args:
        members: The names of all members.
        wanted: The names of those that the columns are for.
        names: The columns to read, or None for all.
        read: Gives the parsed contents of members, by their positions in ``members``. It also
            gets the positions of all that hold any column of these samples.
    """
    rows: dict[str, dict[str, int]] = {suffix: {} for suffix in PARSERS}
    for row, member in enumerate(members):
        key, suffix = _split(member)
        if suffix in rows:
            rows[suffix][key] = row
    keys = [_split(member)[0] for member in wanted]
    every = sorted({each[key] for each in rows.values() for key in keys if key in each})

    def values_of(suffix: str) -> list[object]:
        places = [*map(rows[suffix].get, keys)]
        values = read({row for row in places if row is not None}, PARSERS[suffix], every)
        return [None if row is None else values[row] for row in places]

    own = (name for name in ("cls", "txt") if rows[name] and (names is None or name in names))
    found = {name: values_of(name) for name in own}
    if names is None or any(name not in found or None in found[name] for name in names):
        for at, sample in enumerate(values_of("json")):
            for name, value in sample.items() if isinstance(sample, dict) else ():
                if name not in found and (names is None or name in names):
                    found[name] = [None] * len(keys)
                if name in found and found[name][at] is None:
                    found[name][at] = value
    return found


def _split(name: str) -> tuple[str, str]:
    """A member's key, and all of its suffixes in lower case. A folder's dots do not count."""
    dot = name.find(".", name.rfind("/") + 1)
    return (name, "") if dot < 0 else (name[:dot], name[dot + 1 :].lower())
