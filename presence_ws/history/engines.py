"""From `--database` to an engine whose transactions behave alike on every database."""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

import orjson
from sqlalchemy import URL, Connection, Dialect, Engine, create_engine, event, make_url, text
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from presence_ws.core.errors import StartupError
from presence_ws.history.driver_options import TRANSLATIONS
from presence_ws.settings import Settings

SQLITE_FILE = "history.db"
_DRIVERS = {
    "sqlite": ("sqlite", "pysqlite"),
    "postgres": ("postgresql", "psycopg"),
    "postgresql": ("postgresql", "psycopg"),
    "mysql": ("mysql", "pymysql"),
    "mariadb": ("mysql", "pymysql"),
}
_BUSY_SECONDS = 20
# The log is cut back to this whenever it starts over. It grows beyond only under a long query.
SQLITE_LOG_BYTES = 128 * 2**20
# For every connection that writes to the file, if only by a checkpoint.
SQLITE_WRITES = (
    # Redis drops what SQL has committed, so a commit must outlast a power cut.
    "PRAGMA synchronous = FULL",
    # A plain fsync on macOS leaves the data in the drive's cache.
    "PRAGMA fullfsync = ON",
    "PRAGMA secure_delete = ON",
)
# A node that is frozen, or cut off, in the middle of a write must not hold the lock for ever.
_SESSIONS = {
    "sqlite": (
        f"PRAGMA busy_timeout = {_BUSY_SECONDS * 1000}",
        *SQLITE_WRITES,
        "PRAGMA cache_size = -16000",
        "PRAGMA wal_autocheckpoint = 16000",
        f"PRAGMA journal_size_limit = {SQLITE_LOG_BYTES}",
    ),
    "postgresql": (),
    "mysql": ("SET SESSION wait_timeout = 60", "SET SESSION innodb_lock_wait_timeout = 30"),
}
# Behind a pooler, the session is somebody else's once the transaction ends. So these are local.
# Every value of synchronous_commit but `off` outlasts a power cut, and is the operator's choice.
# Compiling (`jit`) takes our queries longer than it saves them.
_POSTGRESQL_TRANSACTION = """
    SELECT set_config('idle_in_transaction_session_timeout', '60s', true),
        set_config('lock_timeout', '30s', true),
        set_config('jit', 'off', true),
        CASE current_setting('synchronous_commit')
            WHEN 'off' THEN set_config('synchronous_commit', 'local', true)
        END
"""
# Beside the five that are kept. Enough that archiving never waits for one behind reports and jobs.
_SPARE_CONNECTIONS = 20
_CONNECT_OPTIONS: dict[str, dict[str, str]] = {
    "pysqlite": {},
    "psycopg": {
        "connect_timeout": "5",
        "keepalives_idle": "10",
        "keepalives_interval": "5",
        "tcp_user_timeout": "30000",
        "client_encoding": "utf8",
    },
    "pymysql": {
        "connect_timeout": "5",
        "read_timeout": "600",
        "write_timeout": "60",
        "charset": "utf8mb4",
    },
}
# How a session learns its number, and how another stops its statement. Neither needs a privilege.
_INTERRUPTS = {
    "postgresql": ("SELECT pg_backend_pid()", "SELECT pg_cancel_backend({:d})"),
    "mysql": ("SELECT CONNECTION_ID()", "KILL QUERY {:d}"),
}
_MIGRATION_LOCK = 0x70726573  # any number that other programs are unlikely to pick


def database_url(settings: Settings) -> URL:
    if settings.database is None:
        return URL.create("sqlite", database=str(settings.data_dir / SQLITE_FILE))
    try:
        url = make_url(settings.database)
    except (ArgumentError, ValueError):
        raise StartupError(
            "--database is not a URL such as postgresql://user:password@host/name"
        ) from None
    scheme, _, driver = url.drivername.lower().partition("+")
    if scheme not in _DRIVERS:
        raise StartupError(
            f"--database cannot be {scheme}://; use sqlite, postgresql, mysql or mariadb"
        )
    if "@" in (url.host or ""):
        raise StartupError("--database has a bare @ in its password; write it %40, and % as %25")
    backend, usual = _DRIVERS[scheme]
    if backend == "sqlite" and url.database in (None, "", ":memory:"):
        raise StartupError("--database needs a file for SQLite, as in sqlite:////path/history.db")
    query = dict(url.query)
    for name, values in url.normalized_query.items():
        # Of an option that is repeated the last counts, but PostgreSQL takes several servers.
        if name not in ("host", "port"):
            query[name] = values[-1]
    defaults = _CONNECT_OPTIONS.get(driver or usual, {})
    return url.set(drivername=f"{backend}+{driver or usual}", query={**defaults, **query})


def make_engine(url: URL) -> Engine:
    backend = url.get_backend_name()
    try:
        # The connection used last has the warm cache.
        engine = create_engine(
            url,
            pool_use_lifo=True,
            max_overflow=_SPARE_CONNECTIONS,
            pool_pre_ping=backend != "sqlite",
            hide_parameters=True,
            json_serializer=_to_json,
            json_deserializer=orjson.loads,
        )
    except ImportError as error:
        usual = url.get_driver_name() in _CONNECT_OPTIONS
        package = f"'.[{backend}]' in the checkout, or pip install " if usual else ""
        name = "'psycopg[binary]'" if error.name == "psycopg" else error.name
        raise StartupError(
            f"--database needs the driver {error.name}; run pip install {package}{name}"
        ) from None
    except (SQLAlchemyError, TypeError, ValueError) as error:
        raise _unusable(error) from None
    if engine.dialect.is_async:
        raise StartupError(f"--database names an asyncio driver; write just {backend}://")

    translate = TRANSLATIONS.get(url.get_driver_name(), dict)
    driver = engine.dialect.loaded_dbapi

    @event.listens_for(engine, "do_connect")
    def connect(dialect: Dialect, _: object, arguments: Any, options: dict[str, Any]) -> Any:
        try:
            return dialect.connect(*arguments, **translate(options))
        except Exception as error:
            # A driver reports the server's state with errors of its own. Any other is about an
            # option, as is a ProgrammingError before there has been a statement.
            explained = isinstance(error, driver.Error | StartupError)
            if explained and not isinstance(error, driver.ProgrammingError):
                raise
            raise _unusable(error) from None

    @event.listens_for(engine, "connect")
    def prepare(connection: Any, _: object) -> None:
        if backend == "sqlite":
            connection.isolation_level = None
            _use_wal(connection)
        cursor = connection.cursor()
        for statement in _SESSIONS[backend]:
            cursor.execute(statement)
        connection.commit()

    return engine


def _to_json(value: Any) -> str:
    return orjson.dumps(value).decode()


def _use_wal(connection: sqlite3.Connection) -> None:
    """Of two that convert a new file at once, SQLite refuses one without letting it wait."""
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
        time.sleep(0.01)


def _unusable(error: Exception) -> StartupError:
    reason = str(error).partition("\n")[0]
    return StartupError(f"--database cannot be used: {reason}; check the URL and its options")


def begin(connection: Connection, *, writing: bool) -> None:
    """A reader sees one moment throughout. A writer sees all that was committed before its lock."""
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writing else "BEGIN")
    else:
        level = "READ COMMITTED" if writing else "REPEATABLE READ"
        connection.exec_driver_sql(f"SET TRANSACTION ISOLATION LEVEL {level}")
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql(_POSTGRESQL_TRANSACTION)


def interrupter(connection: Connection) -> Callable[[], object]:
    """Within a transaction. Another thread may call the result, to stop the running statement."""
    name = connection.dialect.name
    if name == "sqlite":
        return cast(sqlite3.Connection, connection.connection.dbapi_connection).interrupt
    ask, stop = _INTERRUPTS[name]
    statement = stop.format(connection.exec_driver_sql(ask).scalar_one())

    def interrupt() -> None:
        with connection.engine.connect() as other:
            other.exec_driver_sql(statement)

    return interrupt


@contextmanager
def migration_lock(connection: Connection) -> Iterator[None]:
    """For one transaction, which this commits."""
    begin(connection, writing=True)
    name = connection.dialect.name
    if name == "postgresql":
        connection.execute(text(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})"))
    if name == "mysql" and not connection.scalar(text("SELECT GET_LOCK('presence-ws', 60)")):
        raise SQLAlchemyError("another node has been migrating the database for a minute")
    try:
        yield
        connection.commit()
    finally:
        if name == "mysql":
            connection.rollback()
            connection.execute(text("SELECT RELEASE_LOCK('presence-ws')"))
