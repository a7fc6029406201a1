"""What the rows of SQLite's tables look like. Its pages have no checksums, so this tells damage."""

import json
import re
import zlib
from collections.abc import Callable
from datetime import date
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from sqlalchemy import Connection

from presence_ws.history.sqlite_pages import Record

ROWID = "rowid"
# A NUL, or a byte that is not UTF-8.
_NO_TEXT = re.compile("[\x00\udc80-\udcff]")
# From 1987 to 2109.
_MOMENTS = range(2**39, 2**42)


def _parses(parse: Callable[[Any], object], value: object) -> bool:
    try:
        parse(value)
    except (TypeError, ValueError, KeyError, OSError, zlib.error):
        return False
    return True


def is_json(value: object) -> bool:
    return _parses(json.loads, value)


def is_sketch(value: object) -> bool:
    return value in (b"", None) or _parses(zlib.decompress, value)


def is_zone(value: object) -> bool:
    return _parses(ZoneInfo, value)


def _is_integer(value: object) -> bool:
    return type(value) is int


def _is_text(value: object) -> bool:
    return type(value) is str and not _NO_TEXT.search(value)


_CHECKS: dict[str, Callable[[Any], bool]] = {
    "INTEGER": _is_integer,
    "BIGINT": _is_integer,
    "BOOLEAN": lambda value: value in (0, 1),
    "VARCHAR": _is_text,
    "TEXT": _is_text,
    "DATE": lambda value: _parses(date.fromisoformat, value),
    "JSON": lambda value: _is_text(value) and is_json(value),
    "BLOB": lambda value: type(value) is bytes,
}


class Field(NamedTuple):
    name: str
    fits: Callable[[Any], bool]
    # A row that was written before a migration added this column has no value for it.
    may_lack: bool = False
    default: int | None = None


class Shape:
    """The records of one table or index."""

    def __init__(self, name: str, fields: list[Field], has_rowids: bool, alias: str = "") -> None:
        self.name = name
        self.has_rowids = has_rowids
        self.columns = [field.name for field in fields]
        self._fields = fields
        # An INTEGER PRIMARY KEY is the rowid, and is stored as null.
        self._alias = self.columns.index(alias) if alias else None
        if has_rowids and not alias:
            self.columns.append(ROWID)

    def row_of(self, record: Record) -> tuple[Any, ...] | None:
        """In the order of `columns`, or None if the record cannot be one of ours."""
        values, lacking = record.values.copy(), self._fields[len(record.values) :]
        if len(values) > len(self._fields) or not all(field.may_lack for field in lacking):
            return None
        if self._alias is not None:
            if values[self._alias] is not None:
                return None
            values[self._alias] = record.rowid
        values += (field.default for field in lacking)
        for field, value in zip(self._fields, values, strict=True):
            if not field.fits(value):
                return None
        return (*values, record.rowid) if len(values) < len(self.columns) else tuple(values)


class TableShapes(NamedTuple):
    rows: Shape
    indexes: list[Shape]
    key: list[str]  # the columns by which each index names a row


def shapes_of(connection: Connection, table: str) -> TableShapes:
    """As a sound database has that table."""
    run = connection.exec_driver_sql
    columns = run(f"PRAGMA table_info({table})").all()
    primary = sorted((each for each in columns if each.pk), key=lambda each: each.pk)
    sql = run("SELECT sql FROM sqlite_master WHERE name = ?", (table,)).scalar_one()
    has_rowids = "WITHOUT ROWID" not in sql
    is_alias = has_rowids and [each.type for each in primary] == ["INTEGER"]
    alias = primary[0].name if is_alias else ""
    if not has_rowids:
        columns = primary + [each for each in columns if not each.pk]
    fields = {each.name: _field(each) for each in columns}
    rowid = Field(alias or ROWID, _is_integer)
    indexes = []
    for index in run(f"PRAGMA index_list({table})").all():
        # Without rowids, the index of the primary key is the table itself.
        # A partial index cannot tell all that its table has lost.
        if (has_rowids or index.origin != "pk") and not index.partial:
            held = run(f"PRAGMA index_xinfo({index.name})").all()
            whole = [fields.get(each.name, rowid)._replace(may_lack=False) for each in held]
            indexes.append(Shape(index.name, whole, has_rowids=False))
    key = [rowid.name] if has_rowids else [each.name for each in primary]
    return TableShapes(Shape(table, list(fields.values()), has_rowids, alias), indexes, key)


def _field(column: Any) -> Field:
    check = _CHECKS[column.type.partition("(")[0]]
    if column.name in ("at", "joined_at", "left_at"):
        return Field(column.name, lambda value: check(value) and value in _MOMENTS)
    if column.name == "timezone":
        return Field(column.name, is_zone)
    if not column.notnull:
        return Field(column.name, lambda value: value is None or check(value), may_lack=True)
    if column.dflt_value is None:
        return Field(column.name, check)
    return Field(column.name, check, may_lack=True, default=int(column.dflt_value.strip("'")))
