"""Find out how a SQLite connection was set up, most of which Python has no attribute for."""

import contextlib
import dataclasses
import re
import sqlite3
from collections.abc import Iterable
from typing import Any

from mpdata.process import private

# Those that belong to a connection, not to its file, and that matter to a reader.
PRAGMAS = (
    *("automatic_index", "busy_timeout", "cache_size", "cell_size_check", "foreign_keys"),
    *("full_column_names", "mmap_size", "query_only", "read_uncommitted", "recursive_triggers"),
    *("reverse_unordered_selects", "short_column_names", "temp_store", "threads", "trusted_schema"),
)


@dataclasses.dataclass
class Settings:
    """Stored pickles hold these fields by name."""

    detect_types: int = 0
    pragmas: dict[str, int] = dataclasses.field(default_factory=dict)
    attributes: dict[str, Any] = dataclasses.field(default_factory=dict)
    converters: dict[str, Any] = dataclasses.field(default_factory=dict)
    adapters: dict[type, Any] = dataclasses.field(default_factory=dict)
    lost: tuple[
        str, ...
    ] = ()  # The user's functions and collations, which SQLite never gives back.

    def apply(self, connection: sqlite3.Connection) -> None:
        for name, value in self.pragmas.items():
            connection.execute(f"PRAGMA {name} = {value:d}")
        for name, value in self.attributes.items():
            if hasattr(connection, name):
                setattr(connection, name, value)
        # These two are global, so whatever this process has registered for itself stays.
        for name in self.converters.keys() - _converters().keys():
            sqlite3.register_converter(name, self.converters[name])
        for cls in self.adapters.keys() - _adapters().keys():
            sqlite3.register_adapter(cls, self.adapters[cls])


def read(cursor: sqlite3.Cursor, databases: Iterable[str]) -> Settings:
    """The settings of the cursor's connection. The cursor must have no ``row_factory``."""
    connection = cursor.connection
    rows = {name: cursor.execute(f"PRAGMA {name}").fetchone() for name in PRAGMAS}
    pragmas = {name: row[0] for name, row in rows.items() if row}
    if not cursor.execute("SELECT 'a' LIKE 'A'").fetchone()[0]:
        pragmas["case_sensitive_like"] = 1
    names = [name for name in ("isolation_level", "autocommit") if hasattr(connection, name)]
    attributes = {name: getattr(connection, name) for name in names}
    detect_types = _detect_types(cursor, databases)
    converters = _converters() if detect_types else {}
    return Settings(detect_types, pragmas, attributes, converters, _adapters(), _lost(cursor))


def _converters() -> dict[str, Any]:
    return {name: one for name, one in sqlite3.converters.items() if _is_users(one)}


def _adapters() -> dict[type, Any]:
    return {cls: one for (cls, _), one in sqlite3.adapters.items() if _is_users(one)}


def _is_users(function: object) -> bool:
    return getattr(function, "__module__", None) != "sqlite3.dbapi2"


def _detect_types(cursor: sqlite3.Cursor, databases: Iterable[str]) -> int:
    """The flags that have an effect: ``PARSE_DECLTYPES`` needs a column with a converter."""
    by_name = cursor.execute('SELECT 1 AS "x [mpdata]"').description[0][0] == "x"
    flags = sqlite3.PARSE_COLNAMES if by_name else 0
    for database in databases:
        schema = _quoted(database)
        query = f"SELECT CAST(name AS BLOB) FROM {schema}.sqlite_master WHERE type = 'table'"
        for (table,) in _texts(cursor, query):
            query = "SELECT CAST(name AS BLOB), CAST(type AS BLOB) FROM pragma_table_xinfo(?, ?)"
            for column, declared in _texts(cursor, query, table, database):
                if re.split("[ (]", declared)[0].upper() in sqlite3.converters:
                    source = f"{schema}.{_quoted(table)}"
                    cursor.execute(f"SELECT {_quoted(column)} AS x FROM {source} LIMIT 0")
                    return flags | (sqlite3.PARSE_DECLTYPES if private.converts(cursor) else 0)
    return flags


def _lost(cursor: sqlite3.Cursor) -> tuple[str, ...]:
    with contextlib.closing(sqlite3.connect(":memory:")) as plain:
        stock = _routines(plain.cursor())
        plain.execute("PRAGMA case_sensitive_like = 1")  # This defines LIKE anew.
        likes = _routines(plain.cursor()) - stock
    added = _routines(cursor) - stock
    own = {row[0] for row in (added - likes if likes <= added else added)}
    replaced = own & {row[0] for row in stock}
    # The lists do not show these two, which people replace to ignore the case of all letters.
    for name, test in (("nocase", "'ä' = 'Ä' COLLATE NOCASE"), ("like", "'ä' LIKE 'Ä'")):
        if cursor.execute(f"SELECT {test}").fetchone()[0]:
            replaced.add(name)
    if replaced:  # A copy would quietly use SQLite's own.
        raise OSError(f"it has its own {', '.join(sorted(replaced))}, which SQLite cannot copy")
    return tuple(sorted({*own, *getattr(cursor.connection, "lost", ())}))


def _routines(cursor: sqlite3.Cursor) -> set[tuple[str, ...]]:
    """The name and the details of each function and collation."""
    details = "CAST(builtin || ' ' || narg || ' ' || flags AS BLOB)"
    rows = _texts(cursor, f"SELECT CAST(name AS BLOB), {details} FROM pragma_function_list")
    rows += _texts(cursor, "SELECT CAST(name AS BLOB) FROM pragma_collation_list")
    return {(name.lower(), *rest) for name, *rest in rows}


def _texts(cursor: sqlite3.Cursor, query: str, *values: str) -> list[tuple[str, ...]]:
    """Rows of text that the query casts to bytes, to get past the user's ``text_factory``."""
    try:
        rows = cursor.execute(query, values).fetchall()
    except sqlite3.OperationalError as error:
        if "no such" not in str(error):  # SQLite is old, or lacks a virtual table's module.
            raise
        return []
    return [tuple(value.decode() for value in row) for row in rows]


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
