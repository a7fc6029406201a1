"""Tells whether SQLite's file is damaged. Much damage gives wrong answers, and never an error."""

import sqlite3
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from math import inf
from time import monotonic
from typing import Any

from sqlalchemy import JSON, Column, Table
from sqlalchemy.exc import SQLAlchemyError

from presence_ws.history import schema
from presence_ws.history.migrating import is_revision
from presence_ws.history.sqlite_file import SqliteFile
from presence_ws.history.sqlite_shapes import is_json, is_sketch, is_zone

# An error that keeps coming has the file checked for at most this share of the time.
CHECKING_SHARE = 0.05

_OUR_TABLES = {*schema.metadata.tables, schema.REVISION_TABLE}
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
# What code raises when it is given a garbled value, or finds no row where there must be one.
_SUSPICIOUS = (SQLAlchemyError, ValueError, TypeError, LookupError, ArithmeticError, zlib.error)
_EXPLAINED = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_FULL, sqlite3.SQLITE_CANTOPEN)


class DamageWatch:
    def __init__(self, file: SqliteFile) -> None:
        self._file = file
        self._rests_until = 0.0

    @contextmanager
    def suspecting(self) -> Iterator[None]:
        """Around a use of the file. If that fails because of damage, it is marked for repair."""
        try:
            yield
        except _SUSPICIOUS as error:
            cause = getattr(error, "orig", None) or error
            damage = _damage_in(cause)
            if not damage and _code_of(cause) not in _EXPLAINED:
                damage = self._find_damage()
            if damage:
                raise self._file.report_damage(damage) from error
            raise

    def check(self) -> None:
        """Read the whole file. Raises DatabaseDown if it is damaged."""
        with self._file.in_use():
            if damage := self._find_damage():
                raise self._file.report_damage(damage)

    def _find_damage(self) -> str | None:
        if (started := monotonic()) < self._rests_until:
            return None
        self._rests_until = inf
        try:
            with closing(sqlite3.connect(self._file.path, isolation_level=None)) as connection:
                return _first_fault(connection)
        except (sqlite3.Error, UnicodeDecodeError) as error:
            if _code_of(error) == sqlite3.SQLITE_ERROR or isinstance(error, UnicodeDecodeError):
                return "its header or its list of tables is garbled"
            return _damage_in(error)
        finally:
            self._rests_until = started + (monotonic() - started) / CHECKING_SHARE


def _code_of(error: BaseException) -> int:
    # The low byte is the kind of error, and the rest is detail.
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def _damage_in(error: BaseException) -> str | None:
    # The driver's own message would quote the text, which may be a viewer's id.
    if isinstance(error, sqlite3.OperationalError) and str(error).startswith("Could not decode"):
        return "some of its text is not UTF-8"
    return str(error).partition("\n")[0][:200] if _code_of(error) in _DAMAGE else None


def _first_fault(connection: sqlite3.Connection) -> str | None:
    listed = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
    names = {name for (name,) in listed}
    # A sound table of somebody else's may need a function or collation of theirs, so beside one
    # ours are checked singly. Otherwise the argument is how many faults to look for.
    for argument in ["1"] if names <= _OUR_TABLES else ["sqlite_master", *(names & _OUR_TABLES)]:
        if connection.execute(f"PRAGMA integrity_check({argument})").fetchone() != ("ok",):
            return "it fails SQLite's integrity check"
    revisions = [
        revision
        for table in (schema.VERSION_TABLE, schema.REVISION_TABLE)
        if table in names
        for (revision,) in connection.execute(f"SELECT version_num FROM {table}")
    ]
    if not all(map(is_revision, revisions)):
        return "the number of its schema is garbled"
    # Until it is migrated, it need not have all tables and columns.
    if max(revisions, default="") == schema.REVISION:
        for table in schema.metadata.sorted_tables:
            if column := _unreadable_column(connection, table):
                return f"{table.name} has a value of {column} that cannot be read"
    return None


def _unreadable_column(connection: sqlite3.Connection, table: Table) -> str | None:
    for column in table.c:
        name = f'{table.name}."{column.name}"'
        # For most columns it is enough that this raises no error.
        values = connection.execute(f"SELECT {name} FROM {table.name} WHERE {name} NOT NULL")
        with closing(values):
            is_sound = _test_for(column)
            if is_sound and not all(is_sound(value) for (value,) in values):
                return column.name
    return None


def _test_for(column: Column[Any]) -> Callable[[object], bool] | None:
    if isinstance(column.type, JSON):
        return is_json
    if column.name.endswith("sketch"):
        return is_sketch
    return is_zone if column.name == "timezone" else None
