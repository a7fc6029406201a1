"""The database: opening and migrating it, transactions, and writing rows in bulk."""

import secrets
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import lru_cache
from itertools import chain
from operator import itemgetter
from pathlib import Path
from time import monotonic
from typing import Any, TypeVar, cast

from sqlalchemy import (
    Connection,
    Date,
    Dialect,
    Insert,
    LargeBinary,
    Row,
    Select,
    Table,
    bindparam,
    select,
)
from sqlalchemy.dialects import mysql, postgresql, sqlite
from sqlalchemy.exc import SQLAlchemyError

from presence_ws.core.errors import StartupError
from presence_ws.core.ids import SHARDS
from presence_ws.history import engines, schema
from presence_ws.history.address_digests import first_secret
from presence_ws.history.failures import DatabaseDown, OtherDeployment, explain
from presence_ws.history.migrating import migrate
from presence_ws.history.rows import RoomRow, ShardRow
from presence_ws.history.sqlite_check import DamageWatch
from presence_ws.history.sqlite_file import SqliteFile
from presence_ws.history.sqlite_losses import Origin
from presence_ws.history.sqlite_salvage import salvage
from presence_ws.history.sqlite_shapes import is_zone
from presence_ws.history.sqlite_wipe import shorten_log, wipe
from presence_ws.settings import Settings

T = TypeVar("T")
Changes = Callable[[Any], dict[str, Any]]
Converter = Callable[[Any], Any]
# SQLite before 3.32 takes 999 parameters in a statement, and a list is not the only one.
IN_LIST = 900
# Seconds. Waiting for the pool and connecting have shorter limits, but the pool's ping has none.
LONGEST_CONNECT = 45.0
# Nor has a statement on PostgreSQL. Far above any real work, which would be cut short every time.
LONGEST_TRANSACTION = 600.0
# Drivers keep each statement that they have prepared, so frequent lists are padded to these sizes.
SHORT_LIST, MIDDLE_LIST, LONG_LIST = 20, 80, 300
ROWS_PER_INSERT = 20
# To build a statement costs more than to run it, and leaves cycles for the garbage collector.
STATEMENTS_KEPT = 32

_WRITE_LOCK = select(schema.archive.c.id).with_for_update()


class Database:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        url = engines.database_url(settings)
        self.engine = engines.make_engine(url)
        is_file = url.get_backend_name() == "sqlite" and "uri" not in url.query
        self._file = SqliteFile(url.database or "") if is_file else None
        self._watch = self._file and DamageWatch(self._file)
        self._identity: str | None = None
        self.address_secret: bytes | None = None
        # Threads queue here in turn. SQLite's own lock would let the busiest starve the rest.
        self._writer = threading.Lock()
        self._writing_since: float | None = None
        # By thread.
        self._connecting_since: dict[int, float] = {}
        self._in_use_since: dict[int, float] = {}

    def open(self) -> str:
        """Migrate and check the database, and return the id that tells it from any other."""
        if self._file:
            self._file.adopt(self.engine.dispose, self._salvage)
        try:
            return self._open()
        except DatabaseDown:
            if not (self._file and self._file.needs_repair()):
                raise
            self._file.adopt(self.engine.dispose, self._salvage)
            return self._open()

    def _salvage(self, damaged: Path, target: Path) -> str:
        origin = Origin(self._new_identity(), self._settings.prefix, self._settings.timezone)
        try:
            return salvage(damaged, target, origin)
        except SQLAlchemyError as error:
            reason = explain(error, connected=True)
            raise DatabaseDown(f"cannot repair the damaged {damaged}: {reason}") from error

    def _new_identity(self) -> str:
        """A file that replaces a lost one keeps its id, by which the other workers know it."""
        return (self._file and self._identity) or secrets.token_hex(8)

    def _open(self) -> str:
        with self._connect() as connection, engines.migration_lock(connection):
            _check_encoding(connection)
            migrate(connection)
            self._identity = self._adopt(connection)
            self.address_secret = self._stored_secret(connection)
            return self._identity

    @property
    def repair_note(self) -> str | None:
        """What a repair of SQLite's file did, until the operator deletes the original."""
        return self._file.repair_note if self._file else None

    def look_after(self) -> None:
        """Check SQLite's file, and wipe rows that expired or whose erasure was only queued."""

        def work() -> None:
            self.check()
            self.wipe()

        if self._file:
            self._file.run_alone(work)

    def check(self) -> None:
        """Look for damage in all of SQLite's file. A server does that for itself."""
        if self._watch:
            self._watch.check()

    def wipe(self) -> None:
        """Leave nothing of deleted rows in SQLite's file. A server's files are beyond us."""
        if self._file:
            with self._file.in_use():
                wipe(self._file.path)

    def is_log_full(self) -> bool:
        """Whether work that can wait should: a long query keeps SQLite from reusing its log."""
        if not self._file:
            return False
        with self._file.in_use():
            return not shorten_log(self._file.path)

    def write_duration(self) -> float:
        """Seconds for which the current write has run or waited. A lock raises no error."""
        since = self._writing_since
        return 0 if since is None else monotonic() - since

    def has_dead_connection(self, now: float) -> bool:
        """A frozen server's kernel, or a proxy, keeps a connection open and never answers."""
        return (
            _longest(self._connecting_since, now) > LONGEST_CONNECT
            or _longest(self._in_use_since, now) > LONGEST_TRANSACTION
        )

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._connect() as connection:
            engines.begin(connection, writing=False)
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """One writer at a time in the whole deployment, so a row can be read and then changed."""
        with self._writer:
            self._writing_since = monotonic()
            try:
                with self._connect() as connection:
                    engines.begin(connection, writing=True)
                    connection.execute(_WRITE_LOCK)
                    yield connection
                    connection.commit()
            finally:
                self._writing_since = None

    @contextmanager
    def _connect(self) -> Iterator[Connection]:
        with self._file.in_use() if self._file else nullcontext():
            connected = False
            try:
                with (
                    self._watch.suspecting() if self._watch else nullcontext(),
                    self._check_out() as connection,
                    _timed(self._in_use_since),
                ):
                    connected = True
                    yield connection
            except SQLAlchemyError as error:
                failure = explain(error, connected=connected)
                if isinstance(failure, DatabaseDown):
                    # Connections to a standby pass the pool's ping for ever.
                    self.engine.dispose()
                raise failure from error

    def _check_out(self) -> Connection:
        with _timed(self._connecting_since):
            return self.engine.connect()

    def _adopt(self, connection: Connection) -> str:
        prefix, timezone = self._settings.prefix, self._settings.timezone
        found = connection.execute(select(schema.archive)).first()
        if found is None:
            identity = self._new_identity()
            row = {"id": 1, "identity": identity, "prefix": prefix, "timezone": timezone}
            connection.execute(schema.archive.insert(), row | {"last_id": schema.SITE_ID})
            connection.execute(schema.shards.insert(), [vars(ShardRow(n)) for n in range(SHARDS)])
            connection.execute(
                schema.rooms.insert(), vars(RoomRow(schema.SITE_ID, "", -1, kept=True))
            )
            return identity
        if self._file and not (found.prefix and is_zone(found.timezone)):
            # This has the file checked. The refusals below would name a remedy that cannot work.
            raise ValueError(f"the row of {schema.archive.name} is garbled")
        if found.prefix != prefix:
            raise OtherDeployment(
                f"this database holds the history of --prefix {found.prefix}; "
                "give each deployment a --database of its own"
            )
        if found.timezone != timezone:
            if connection.execute(select(schema.days.c.day).limit(1)).first():
                fresh = f"move {self._file.path} away" if self._file else "use an empty --database"
                raise StartupError(
                    f"the history in this database counts days in {found.timezone}, not "
                    f"{timezone}, and its days cannot be cut anew; set --timezone {found.timezone} "
                    f"to keep it, or stop every node and {fresh} to begin a new history"
                )
            connection.execute(schema.archive.update().values(timezone=timezone))
        return str(found.identity)

    def _stored_secret(self, connection: Connection) -> bytes:
        secret: bytes | None = connection.scalar(select(schema.archive.c.address_secret))
        if secret is None:
            secret = self.address_secret or first_secret(self._settings.api_key)
            connection.execute(schema.archive.update().values(address_secret=secret))
        return secret


@contextmanager
def _timed(starts: dict[int, float]) -> Iterator[None]:
    thread = threading.get_ident()
    starts[thread] = monotonic()
    try:
        yield
    finally:
        starts.pop(thread, None)


def _longest(starts: dict[int, float], now: float) -> float:
    return now - min(starts.copy().values(), default=now)


def _check_encoding(connection: Connection) -> None:
    """One name that the database cannot hold would stop all archiving, and anybody can send one."""
    if connection.dialect.name == "postgresql":
        encoding = connection.exec_driver_sql("SHOW server_encoding").scalar()
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise StartupError(
                f"the database's encoding is {encoding}, which cannot hold every name; use a "
                "--database made by CREATE DATABASE name ENCODING 'UTF8' TEMPLATE template0"
            )


def chunks(items: Iterable[T], size: int = IN_LIST) -> Iterator[list[T]]:
    listed = list(items)
    return (listed[start : start + size] for start in range(0, len(listed), size))


def select_in(
    connection: Connection, query: Select[*tuple[Any, ...]], key: Any, values: Iterable[Any]
) -> Iterator[Row[*tuple[Any, ...]]]:
    query = query.where(key.in_(bindparam("some", expanding=True)))
    for some in chunks(values):
        yield from connection.execute(query, {"some": some}).all()


def execute_among(connection: Connection, sql: str, values: Iterable[int | str]) -> list[Any]:
    """Run SQL that ends in IN, without SQLAlchemy's work per value. Returns any rows it gives."""
    rows: list[Any] = []
    for some in chunks(values, LONG_LIST):
        size = next(each for each in (SHORT_LIST, MIDDLE_LIST, LONG_LIST) if len(some) <= each)
        padded = (*some, *some[-1:] * (size - len(some)))
        result = connection.exec_driver_sql(f"{sql} {_marks(connection, size)}", padded)
        if result.returns_rows:
            rows += result.all()
    return rows


def insert_tuples(connection: Connection, target: Table, rows: Sequence[tuple[Any, ...]]) -> None:
    """The quickest way in, for plain numbers and text in the order of the table's columns."""
    if not rows:
        return
    into = f"INTO {target.name} ({', '.join(target.c.keys())}) VALUES"
    marks = _marks(connection, len(target.c))
    # The other drivers batch rows by themselves.
    if connection.dialect.name == "sqlite" and len(rows) > ROWS_PER_INSERT:
        *full, rows = chunks(rows, ROWS_PER_INSERT)
        # OR FAIL spares SQLite a journal for each statement. An error ends the transaction anyway.
        connection.exec_driver_sql(
            f"INSERT OR FAIL {into} {','.join([marks] * ROWS_PER_INSERT)}",
            [tuple(chain.from_iterable(some)) for some in full],
        )
    connection.exec_driver_sql(f"INSERT {into} {marks}", list(rows))


def _marks(connection: Connection, count: int) -> str:
    mark = "?" if connection.dialect.paramstyle == "qmark" else "%s"
    return f"({','.join([mark] * count)})"


def insert(connection: Connection, statement: Insert, rows: Sequence[Mapping[str, Any]]) -> None:
    """Rows have every column. They go to the driver as one list, converted a column at a time.

    SQLAlchemy's own work for each row would cost more than the database's.
    """
    if not rows:
        return
    sql, converters = _compile(statement, connection.dialect)
    columns = []
    for name, convert in converters.items():
        column = map(itemgetter(name), rows)
        columns.append(map(convert, column) if convert else column)
    values: list[Any] = list(zip(*columns, strict=True))
    if not connection.dialect.positional:
        values = [dict(zip(converters, row, strict=True)) for row in values]
    connection.exec_driver_sql(sql, values)


@lru_cache(STATEMENTS_KEPT)
def _compile(statement: Insert, dialect: Dialect) -> tuple[str, dict[str, Converter | None]]:
    """The SQL, and its parameters in order, each with what makes a value fit for the driver."""
    converters = {column.name: _converter(column, dialect) for column in statement.table.c}
    return str(statement.compile(dialect=dialect)), converters


def _converter(column: Any, dialect: Dialect) -> Converter | None:
    kind = column.type
    if isinstance(kind, LargeBinary):
        # Every driver takes this, and for any other bytes SQLite's first looks for an adapter.
        return (lambda value: value and bytearray(value)) if column.nullable else bytearray
    convert: Converter | None = kind.dialect_impl(dialect).bind_processor(dialect)
    # SQLite's dates are slow to format, and nearly all are the same.
    return lru_cache(4)(convert) if convert and isinstance(kind, Date) else convert


def upsert(
    connection: Connection,
    target: Table,
    rows: Sequence[Mapping[str, Any]],
    changes: Changes | None = None,
) -> None:
    insert(connection, _upserting(connection.dialect.name, target, changes), rows)


@lru_cache(STATEMENTS_KEPT)
def _upserting(dialect: str, target: Table, changes: Changes | None = None) -> Insert:
    """Insert rows, or replace them. Given the new columns, `changes` says what to set instead."""

    def replace(new: Any) -> dict[str, Any]:
        return {each.name: new[each.name] for each in target.c if not each.primary_key}

    changes = changes or replace
    if dialect == "mysql":
        duplicate = mysql.insert(target)
        return cast(Insert, duplicate.on_duplicate_key_update(changes(duplicate.inserted)))
    conflict = (sqlite if dialect == "sqlite" else postgresql).insert(target)
    statement: Insert = conflict.on_conflict_do_update(
        index_elements=list(target.primary_key), set_=changes(conflict.excluded)
    )
    return statement
