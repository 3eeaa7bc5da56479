"""SQLite's connections and cursors."""

import contextlib
import os
import re
import sqlite3
from pathlib import Path
from typing import Any

from mpdata.errors import TransferError
from mpdata.process import sqlite_settings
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
            settings = vars(sqlite_settings.read(cursor, files))
        files = {name: locate(path) for name, path in files.items()}
        return sqlite_connection, (files, connection.row_factory, connection.text_factory, settings)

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
        state = cursor.row_factory, cursor.arraysize, cursor.description
        return sqlite_cursor, (cursor.connection, *state)

    def file_name(self, cursor: sqlite3.Cursor, inner: list[object]) -> str:
        return ""


class Connection(sqlite3.Connection):
    """A connection that closes without a warning when its last user lets go of it."""

    def __del__(self) -> None:
        self.close()


class PartialConnection(Connection):
    """A copy that lacks the original's functions or collations, and says so if one is needed."""

    lost: tuple[str, ...] = ()

    def cursor(self, factory: Any = None) -> Any:
        return super().cursor(factory or PartialCursor)

    def execute(self, *args: Any) -> Any:
        return self.cursor().execute(*args)


class PartialCursor(sqlite3.Cursor):
    """A cursor that raises an error where something of the original's is missing."""

    columns: Any = None  # These describe the original's query, until this cursor runs its own.

    @property
    def description(self) -> Any:
        return self.columns or super().description

    def execute(self, *args: Any) -> Any:
        self.columns = None
        try:
            return super().execute(*args)
        except sqlite3.OperationalError as error:
            problem, _, name = str(error).partition(": ")
            if "no such" in problem and name.lower() in getattr(self.connection, "lost", ()):
                raise TransferError(
                    f"The SQLite function or collation {name!r} cannot go to another process.\n"
                    "Connect and create it in one function, and keep mpdata.lazy(that_function)."
                ) from error
            raise

    def _rows(self) -> Any:
        if self.columns:
            raise TransferError(
                f"The rows of a SQLite cursor ({', '.join(c[0] for c in self.columns)}) cannot go "
                "to another process.\nKeep cursor.fetchall(), or run the query where it is used."
            )
        return super()

    def fetchone(self) -> Any:
        return self._rows().fetchone()

    def fetchmany(self, *args: Any, **kwargs: Any) -> Any:
        return self._rows().fetchmany(*args, **kwargs)

    def fetchall(self) -> Any:
        return self._rows().fetchall()

    def __next__(self) -> Any:
        return self._rows().__next__()


def sqlite_connection(
    files: dict[str, str], row_factory: Any, text_factory: Any, settings: dict | None = None
) -> Connection:
    state = sqlite_settings.Settings(**settings or {})
    # A UNC path must keep its host in the URI's path: SQLite refuses any authority.
    uri = re.sub("^file://(?!/)", "file:////", Path(files["main"]).as_uri())
    connection = (PartialConnection if state.lost else Connection)(
        f"{uri}?mode=ro", uri=True, check_same_thread=False, detect_types=state.detect_types
    )
    vars(connection).update(lost=state.lost)
    connection.execute("PRAGMA schema_version")  # A file that is not a database fails here.
    for name, path in files.items():  # Their order decides which table a bare name means.
        if name != "main":
            connection.execute("ATTACH DATABASE ? AS ?", (path, name))
    state.apply(connection)
    connection.row_factory, connection.text_factory = row_factory, text_factory
    return connection


def sqlite_cursor(
    connection: sqlite3.Connection, row_factory: Any, arraysize: int = 1, columns: Any = None
) -> sqlite3.Cursor:
    cursor = connection.cursor(PartialCursor) if columns else connection.cursor()
    cursor.row_factory, cursor.arraysize = row_factory, arraysize
    if columns:
        vars(cursor).update(columns=columns)
    return cursor
