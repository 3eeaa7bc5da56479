"""SQLite's connections and cursors."""

import contextlib
import os
import re
import sqlite3
from pathlib import Path
from typing import Any

from mpdata.process.descriptors import locate
from mpdata.process.kinds import KINDS, HandleKind, Recipe, closed_file, require_read_only


@KINDS.register
class Sqlite(HandleKind):
    label = "SQLite connection"
    classes = ("sqlite3.Connection",)
    openers = ("sqlite3.connect",)
    parts = ("cursor", "execute")
    suffixes = (".sqlite", ".sqlite3", ".db", ".db3")
    tracks_changes = True

    def open(self, path: str) -> sqlite3.Connection:
        return sqlite_connection({"main": path}, None, str)

    def recipe(self, connection: sqlite3.Connection) -> Recipe:
        try:
            changes = connection.total_changes
        except sqlite3.ProgrammingError:  # This is the only sign that it is closed.
            return closed_file, ()
        # Python cannot ask for a connection's mode, and few people open one read-only. So one with
        # nothing left to commit counts as a reader.
        require_read_only(not (connection.in_transaction and changes))
        with contextlib.closing(connection.cursor()) as cursor:
            cursor.row_factory = None
            query = "SELECT CAST(name AS BLOB), CAST(file AS BLOB) FROM pragma_database_list"
            files = {name.decode(): os.fsdecode(path) for name, path in cursor.execute(query)}
            files.pop("temp", None)
            temporary = cursor.execute("SELECT count(*) FROM sqlite_temp_master").fetchone()[0]
        if temporary or not all(files.values()):
            raise OSError("it has tables that exist only in this process's memory")
        files = {name: locate(path) for name, path in files.items()}
        return sqlite_connection, (files, connection.row_factory, connection.text_factory)

    def close(self, handle: sqlite3.Connection | sqlite3.Cursor) -> None:
        with contextlib.suppress(sqlite3.ProgrammingError):  # It belongs to another thread.
            handle.close()

    def file_name(self, connection: sqlite3.Connection, inner: list[object]) -> str | None:
        with contextlib.suppress(Exception):  # It may belong to another thread.
            return "" if connection.execute("PRAGMA database_list").fetchone()[2] else None
        return "" if connection.total_changes >= 0 else None  # This raises if it is closed.


@KINDS.register
class Cursor(HandleKind):
    classes = ("sqlite3.Cursor",)
    reads_from = ("connection",)
    tracks_changes = True
    close = Sqlite.close

    def recipe(self, cursor: sqlite3.Cursor) -> Recipe:
        return sqlite_cursor, (cursor.connection, cursor.row_factory)

    def file_name(self, cursor: sqlite3.Cursor, inner: list[object]) -> str:
        return ""


class Connection(sqlite3.Connection):
    """A connection that closes without a warning when its last user lets go of it."""

    def __del__(self) -> None:
        self.close()


def sqlite_connection(files: dict[str, str], row_factory: Any, text_factory: Any) -> Connection:
    # A UNC path must keep its host in the URI's path: SQLite refuses any authority.
    uri = re.sub("^file://(?!/)", "file:////", Path(files["main"]).as_uri())
    connection = Connection(f"{uri}?mode=ro", uri=True, check_same_thread=False)
    connection.execute("PRAGMA schema_version")  # A file that is not a database fails here.
    for name in files.keys() - {"main"}:
        connection.execute("ATTACH DATABASE ? AS ?", (files[name], name))
    connection.row_factory, connection.text_factory = row_factory, text_factory
    return connection


def sqlite_cursor(connection: sqlite3.Connection, row_factory: Any) -> sqlite3.Cursor:
    cursor = connection.cursor()
    cursor.row_factory = row_factory
    return cursor
