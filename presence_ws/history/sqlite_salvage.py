"""Copies all that can be read of a damaged SQLite file into a new one.

Indexes are built anew, so damage to one costs nothing. Where a table is damaged, its indexes say
which rows are missing, and often hold all of their values.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, NullPool, create_engine, inspect

from presence_ws.history import schema
from presence_ws.history.failures import DatabaseDown
from presence_ws.history.migrating import is_revision, upgrade
from presence_ws.history.sqlite_cells import KINDS, TABLE_INTERIOR, TABLE_LEAF
from presence_ws.history.sqlite_losses import Loss, Origin, account_for
from presence_ws.history.sqlite_pages import PageFile
from presence_ws.history.sqlite_shapes import Shape, TableShapes, shapes_of

ROWS_PER_INSERT = 2000
_SCHEMA_ROOT = 1


def salvage(damaged: Path, target: Path, origin: Origin) -> str:
    """Fill the empty file `target`. Returns what was lost, as a sentence."""
    engine = create_engine(URL.create("sqlite", database=str(target)), poolclass=NullPool)
    with ExitStack() as files, engine.connect() as connection:
        # Whoever is interrupted here begins again, so nothing needs to be undone or synced.
        for setting in ("journal_mode = OFF", "synchronous = OFF", "secure_delete = ON"):
            connection.exec_driver_sql(f"PRAGMA {setting}")
        log = None
        with suppress(FileNotFoundError):
            log = files.enter_context(Path(f"{damaged}-wal").open("rb")).fileno()
        source = PageFile(files.enter_context(damaged.open("rb")).fileno(), log)
        copier = _Copier(source, connection)
        upgrade(connection, copier.revision())
        losses = copier.copy()
        upgrade(connection)
        summary = account_for(connection, losses, origin)
        connection.commit()
    return summary


def _roots_in(source: PageFile) -> dict[str, int]:
    """The first page of each table and index, by its name."""
    pages = list(source.tree(_SCHEMA_ROOT, has_rowids=True))
    if not all(page.is_whole for page in pages):
        # The rest of the list may be anywhere. Roots never move, so an old copy of it will do.
        for number in range(2, source.count + 1):
            if b"CREATE " in source.bytes_of(number):
                pages.append(source.page(number, has_rowids=True))
    roots: dict[str, int] = {}
    for page in pages:
        for record in page.records:
            # Damage to the root's number would hardly spare the values on both sides of it.
            match record.values:
                case [_, str(name), str(table), int(root), str() | None as sql]:
                    if table in name and (sql is None or sql.startswith("CREATE ")):
                        roots.setdefault(name, root)
    return roots


class _Copier:
    def __init__(self, source: PageFile, connection: Connection) -> None:
        self._source = source
        self._connection = connection
        self._claimed: set[int] = set()  # pages that are known to belong to a tree
        self._damaged: set[str] = set()  # tables and indexes
        self._roots = _roots_in(source)

    def revision(self) -> str:
        """That of the damaged file, or the newest if it cannot be read."""
        pages = self._source.tree(self._roots.get(schema.REVISION_TABLE, 0), has_rowids=True)
        found = [str(values[0]) for page in pages for _, values in page.records]
        if not (found and is_revision(found[0])):
            return schema.REVISION
        if found[0] > schema.REVISION:
            raise DatabaseDown(f"only a newer release can repair its schema, {found[0]}")
        return found[0]

    def copy(self) -> dict[str, Loss]:
        """Returns the tables that lack rows, or may."""
        names = set(inspect(self._connection).get_table_names())
        names -= {schema.REVISION_TABLE, schema.VERSION_TABLE}
        tables = {name: shapes_of(self._connection, name) for name in sorted(names)}
        # To build an index at once is many times as quick as to add to it row by row.
        indexes = self._connection.exec_driver_sql(
            "SELECT name, sql FROM sqlite_master WHERE sql LIKE 'CREATE INDEX%'"
        ).all()
        for index in indexes:
            self._connection.exec_driver_sql(f"DROP INDEX {index.name}")
        for table in tables.values():
            self._insert(table.rows, self._rows(table.rows))
        damaged = [table for name, table in tables.items() if name in self._damaged]
        if damaged:
            self._adopt_strays([table.rows for table in damaged])
        losses = {table.rows.name: self._restore_from_indexes(table) for table in damaged}
        for index in indexes:
            self._connection.exec_driver_sql(index.sql)
        return {name: loss for name, loss in losses.items() if loss.rows or not loss.is_exact}

    def _rows(self, shape: Shape) -> Iterator[tuple[Any, ...]]:
        for page in self._source.tree(self._roots.get(shape.name, 0), shape.has_rowids):
            rows = [row for record in page.records if (row := shape.row_of(record))]
            if not page.is_whole or len(rows) < len(page.records):
                self._damaged.add(shape.name)
            if rows:
                self._claimed.add(page.number)
            yield from rows

    def _insert(self, shape: Shape, rows: Iterable[tuple[Any, ...]]) -> None:
        marks = ", ".join("?" * len(shape.columns))
        columns = ", ".join(f'"{name}"' for name in shape.columns)
        sql = f"INSERT OR IGNORE INTO {shape.name} ({columns}) VALUES ({marks})"
        rows = iter(rows)
        while some := list(islice(rows, ROWS_PER_INSERT)):
            if self._connection.exec_driver_sql(sql, some).rowcount < len(some):
                self._damaged.add(shape.name)

    def _adopt_strays(self, damaged: list[Shape]) -> None:
        """The pages below a damaged one belong to no tree. Their rows show whose they are."""
        taken = self._claimed | self._source.free_pages()
        for number in range(2, self._source.count + 1):
            kind = next(iter(self._source.bytes_of(number)), None)
            if number in taken or kind not in KINDS:
                continue
            has_rowids = kind in (TABLE_INTERIOR, TABLE_LEAF)
            candidates = [shape for shape in damaged if shape.has_rowids == has_rowids]
            if not candidates:
                continue
            records = self._source.page(number, has_rowids).records
            fitting = [shape for shape in candidates if any(map(shape.row_of, records))]
            if len(fitting) == 1:
                self._insert(fitting[0], filter(None, map(fitting[0].row_of, records)))

    def _restore_from_indexes(self, table: TableShapes) -> Loss:
        shape = table.rows
        condition = " AND ".join(f'"{name}" = ?' for name in table.key)
        find = f"SELECT 1 FROM {shape.name} WHERE {condition}"
        # The driver's own cursor is ten times as quick, and this runs for every entry.
        cursor = self._connection.connection.cursor()
        missing: dict[tuple[Any, ...], dict[str, Any]] = {}
        for index in table.indexes:
            for entry in self._rows(index):
                values = dict(zip(index.columns, entry, strict=True))
                key = tuple(values[name] for name in table.key)
                cursor.execute(find, key)
                if not cursor.fetchone():
                    missing.setdefault(key, {}).update(values)
        if "away" in shape.columns:
            # No index has it, and a visit is whole enough without.
            missing = {key: row | {"away": None} for key, row in missing.items()}
        whole = [row for row in missing.values() if len(row) == len(shape.columns)]
        self._insert(shape, (tuple(row[name] for name in shape.columns) for row in whole))
        return Loss(
            [row for row in missing.values() if len(row) < len(shape.columns)],
            is_exact=any(index.name not in self._damaged for index in table.indexes),
        )
