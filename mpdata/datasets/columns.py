"""``fields``, ``label`` and ``classes``: the source's columns that go into records and items."""

import json
import math
import numbers
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from mpdata.datasets.tables import SourceColumns
from mpdata.errors import (
    IN_MEMORY,
    ArgumentError,
    Problem,
    RecordError,
    listing,
    warn,
    without_secrets,
)
from mpdata.formats.lists.dialect import plain_name
from mpdata.formats.plain import to_plain
from mpdata.process.records.table import Records

LABEL = "label"
Names = str | Iterable[str] | None
Classes = Iterable[str | int] | None


class ItemColumns:
    """Which columns of a dataset's ``records`` each item gets.

    Args:
        taken: The keys that the dataset's items have already.
    """

    def __init__(
        self, fields: Names, label: str | None, classes: Classes, taken: Collection[str]
    ) -> None:
        self.fields, self.label = _names(fields), label
        if label is not None and not isinstance(label, str):
            raise ArgumentError(f"label must be the name of one column, not {label!r}.")
        if clashes := [name for name in [*self.fields, *[LABEL] * bool(label)] if name in taken]:
            raise ArgumentError(f"Items have a key {clashes[0]!r} already. Rename that column.")
        if label and LABEL in self.fields and plain_name(label) != LABEL:
            raise ArgumentError(
                f"label={label!r} and the field {LABEL!r} would have one key. Rename that column."
            )
        self.asked = list(dict.fromkeys([*self.fields, *filter(None, [label])]))  # Of the source.
        self.keys = list(dict.fromkeys([*self.fields, *[LABEL] * bool(label)]))
        self._classes = None if classes is None else _checked_classes(classes, label)
        self._as_json: set[str] = set()  # A table holds no lists, dicts or None.
        self._dtypes: dict[str, np.dtype[Any]] = {}  # Of the JSON columns that hold arrays.

    @property
    def classes(self) -> list[Any] | None:
        return None if self._classes is None else [json.loads(name) for (name,) in self._classes]

    @property
    def meaning(self) -> tuple[object, ...]:
        """It is equal for two datasets whose columns can be put end to end."""
        return self.keys, self.classes, self._as_json

    def extend(self, table: dict[str, Any], source: SourceColumns, problems: list[str]) -> None:
        """Add the columns to a table of records, and a sentence to ``problems`` for each fault."""
        # A text column that the dataset's own reader left empty may still be in the source.
        own = {name: values for name, values in table.items() if _has_values(values)}
        found: dict[str, Any] = {}
        has_names = self._classes is not None and all(type(c) is str for c in self.classes or ())
        for name in self.asked:
            is_label = name == self.label
            values = (
                source.get(name, is_label and has_names) if is_label or name not in own else None
            )
            found[name] = own.get(name) if values is None else values
        if absent := [name for name, values in found.items() if values is None]:
            known = list(dict.fromkeys([*source.names(), *own]))[:40]
            problems += [f"there is no column {name!r}, only {known}" for name in absent]
        for name in (name for name in self.fields if name not in own and name not in absent):
            table[name] = self._storable(name, found[name])
        if self.label and self.label not in absent:
            self._as_json.discard(LABEL)
            values = to_plain(list(found[self.label]))
            names = source.classes(self.label) if self._classes is None or has_names else None
            if names and set(values) <= set(range(len(set(names)))):  # A test set may have -1.
                values = [names[value] for value in values]
                self._classes = self._classes or _packed([*names])
            table[LABEL] = self._targets(values, source, problems)

    def _storable(self, name: str, values: list[Any]) -> Sequence[Any]:
        if all(getattr(value, "ndim", 0) for value in values):
            dtypes = {np.asarray(value).dtype for value in values}
            if all(dtype.kind in "biuf" for dtype in dtypes):
                self._dtypes[name] = np.result_type(*dtypes)
        values = values if set(map(type, values)) <= {str, int, float} else to_plain(values)
        kinds = set(map(type, values))
        if kinds <= {str, type(None)} or kinds <= {bytes, type(None)}:
            blank = b"" if bytes in kinds else ""
            return [blank if value is None else value for value in values]
        if kinds <= {int, bool, float, type(None)}:
            return [math.nan if value is None else value for value in values]
        self._as_json.add(name)
        return [json.dumps(value, default=str) for value in values]

    def _targets(
        self, values: list[Any], source: SourceColumns, problems: list[str]
    ) -> Sequence[Any]:
        """Numbers stay as they are, and names become positions in ``classes``."""
        bad = {row: "has no label" for row, v in enumerate(values) if v in (None, "") or v != v}
        for row, value in enumerate(values):
            if row not in bad and not isinstance(value, str | numbers.Real):
                bad[row] = f"has a {type(value).__name__} as its label, which only fields= can give"
        good = [value for row, value in enumerate(values) if row not in bad]
        if self._classes is None and any(isinstance(value, str) for value in good):
            names = sorted(set(map(_class_key, good)))
            self._classes = _packed(names)
            _warn_of_spellings(names)
        if (classes := self.classes) is not None:
            position = {_class_key(name): at for at, name in enumerate(classes)}
            position |= {str(int(c)): at for at, c in enumerate(classes) if isinstance(c, bool)}
            for row, value in enumerate(values):
                if row not in bad and _class_key(value) not in position:
                    bad[row] = f"has the label {value!r}, which is not in classes"
            values = [position.get(_class_key(value), 0) for value in values]
        problems += [f"{source.where(row)} {bad[row]}" for row in sorted(bad)]
        return values

    def caption(self, records: Records, row: int) -> str:
        """The label by its name, and the fields, for a notebook."""
        item: dict[str, Any] = {}
        self.add_to(item, records, row)
        if self._classes is not None:
            item[LABEL] = json.loads(self._classes[item[LABEL]][0])
        texts = (f"{name}: {without_secrets(str(value))[:200]}" for name, value in item.items())
        return " · ".join(texts)

    def add_to(self, item: dict[str, Any], records: Records, row: int) -> None:
        for name in self.keys:
            column = records.column(name)
            value = column.item(row) if isinstance(column, np.ndarray) else column.get(row)
            item[name] = self._decoded(name, value) if name in self._as_json else value

    def add_to_batch(self, batch: dict[str, Any], records: Records, rows: np.ndarray) -> None:
        """``add_to`` for the columns of a whole batch."""
        for name in self.keys:
            column = records.column(name)
            if isinstance(column, np.ndarray):
                batch[name] = column[rows].tolist()
            else:
                batch[name] = list(map(column.get, rows.tolist()))
            if name in self._as_json:
                batch[name] = [self._decoded(name, value) for value in batch[name]]

    def _decoded(self, name: str, text: str) -> Any:
        value = json.loads(text)
        return np.array(value, self._dtypes[name]) if name in self._dtypes else value


class WithLabel:
    """An attribute that a dataset has only with ``label=``. A subclass may set its own instead."""

    def __init__(self, get: Callable[[Any], Any]) -> None:
        self._get, self.__doc__ = get, get.__doc__

    def __get__(self, dataset: Any, owner: type | None = None) -> Any:
        columns = getattr(dataset, "_mpdata_columns", None)
        if columns and columns.label and (value := self._get(dataset)) is not None:
            return value
        name = self._get.__name__
        later = next((base for base in (owner or type).__mro__ if _has_own(base, name)), None)
        if later is not None:  # A mixin that comes after mpdata's class.
            value = vars(later)[name]
            return value.__get__(dataset, owner) if hasattr(value, "__get__") else value
        raise AttributeError(
            f"This dataset has no {name}. It needs label=, and for classes, labels that are names."
        )


def _class_key(value: object) -> str:
    """What a label and its class share. 1 and 1.0 are one class."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _warn_of_spellings(names: list[str]) -> None:
    first: dict[str, str] = {}
    for name in (name for name in names if len(name) > 1):  # Letters are classes in each case.
        plain = unicodedata.normalize("NFKC", name).casefold().strip(". ")
        if first.setdefault(plain, name) != name:
            warn(
                f"{first[plain]!a} and {name!a} are two classes. If they are one, spell them "
                "alike. If they are two, pass classes= to confirm it.",
                stacklevel=5,
            )
            return


def _has_values(column: Any) -> bool:
    return isinstance(column, np.ndarray) or any(value != "" for value in column)


def _has_own(base: type, name: str) -> bool:
    return name in vars(base) and not isinstance(vars(base)[name], WithLabel)


def refuse(problems: list[str]) -> None:
    """One error for all that does not fit among a dataset's columns and its partner files."""
    if problems:
        headline = f"{len(problems):,} problem{'s' * (len(problems) > 1)} in the source."
        # Few are shown, so the first of each kind leads. Those of a kind share their plain words.
        kinds = {(*filter(str.isalpha, one.split()),): one for one in reversed(problems)}
        firsts = set(kinds.values())
        ordered = sorted(problems, key=lambda one: one not in firsts)
        message = listing(headline, ordered, "Correct the source or the arguments.")
        raise RecordError(message, [Problem(IN_MEMORY, one) for one in problems], can_skip=False)


def selected(rows: Any, count: int) -> np.ndarray:
    """A mask or indices of ``count`` records, as indices."""
    if isinstance(rows, slice):
        rows = range(count)[rows]
    indices = np.asarray(rows if hasattr(rows, "__len__") or np.isscalar(rows) else list(rows))
    if indices.dtype == bool and indices.shape == (count,):
        indices = np.flatnonzero(indices)
    if indices.shape == (0,):
        raise ArgumentError("rows selects no record, and a dataset cannot be empty.")
    if indices.ndim != 1 or indices.dtype.kind not in "iu":
        raise ArgumentError(
            f"rows must be a mask of all {count:,} records or a list of their indices, "
            f"not {indices.dtype} of shape {indices.shape}."
        )
    # Columns hold True and False as 1 and 0, which ~ turns into -2 and -1.
    if len(indices) == count > 2 and any(np.isin(indices, two).all() for two in ([0, 1], [-1, -2])):
        raise ArgumentError(
            "rows looks like a mask, but holds ints, which would be taken as indices. "
            "Compare the column to get a mask, as in column == 1."
        )
    if not -count <= indices.min() <= indices.max() < count:
        raise ArgumentError(
            f"rows runs from {indices.min()} to {indices.max()}, of {count:,} records."
        )
    return indices.astype(np.int64) % count


def take(table: Records, rows: np.ndarray) -> Records:
    """A table of these rows of another."""
    names = table.names or list(map(str, range(len(table[0]))))
    columns = (table.column(at) for at in range(len(names)))
    parts = (
        c[rows] if isinstance(c, np.ndarray) else list(map(c.get, rows.tolist())) for c in columns
    )
    return Records.from_columns(dict(zip(names, parts, strict=True)))


def _names(fields: Names) -> list[str]:
    if fields is None or isinstance(fields, str):
        return [] if fields is None else [fields]
    names = list(fields) if isinstance(fields, Iterable) else [fields]
    if not all(isinstance(name, str) for name in names):
        raise ArgumentError(f"fields must be the names of columns, not {fields!r}.")
    return list(dict.fromkeys(names))


def _checked_classes(classes: Any, label: str | None) -> Records:
    if label is None:
        raise ArgumentError("classes needs label=, the column that holds them.")
    # A set has no order, and a dict's values would be ignored.
    is_ordered = isinstance(classes, Iterable) and not isinstance(
        classes, str | set | frozenset | Mapping
    )
    names = to_plain(list(classes)) if is_ordered else []
    is_valid = all(isinstance(name, str | int | float) for name in names)
    if not names or not is_valid or len(set(map(_class_key, names))) < len(names):
        raise ArgumentError(
            f"classes must be a list of different names, in order, not {classes!r}."
        )
    return _packed(names)


def _packed(classes: list[Any]) -> Records:
    """A table, since there may be a million classes, which workers should share."""
    return Records([(json.dumps(name),) for name in classes])
