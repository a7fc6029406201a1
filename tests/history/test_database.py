"""Opening a database: migrations, and what is refused."""

import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from presence_ws.core.errors import StartupError
from presence_ws.history import schema
from presence_ws.history.archiving.archiver import read_shards
from presence_ws.history.database import Database
from presence_ws.history.failures import OtherDeployment
from presence_ws.history.migrating import upgrade
from presence_ws.history.rows import DayRow, ShardRow
from presence_ws.settings import Settings
from tests.history.harness import sqlite_only


@pytest.fixture
def connect(database):
    made = []

    def connect(**settings):
        made.append(Database(Settings(database=database, **settings)))
        return made[-1]

    yield connect
    for each in made:
        each.engine.dispose()


def test_nodes_that_start_together_migrate_once_and_to_the_schema(connect):
    nodes = [connect() for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(Database.open, nodes))) == 1
    with nodes[0].reading() as connection:
        lacking = schema.LONG_VISIT_INDEXES if connection.dialect.name == "mysql" else []
        options = {
            "version_table": schema.REVISION_TABLE,
            "include_object": lambda item, *_: item not in set(lacking),
        }
        context = MigrationContext.configure(connection, opts=options)
        assert context.get_current_revision() == schema.REVISION
        assert compare_metadata(context, schema.metadata) == []


def test_notes_that_were_kept_among_the_cursors_are_moved(connect):
    database = connect()
    cursors = [["epoch", 7], ["silent_until", 900], ["redraw_from", 500], ["cut:900", 400]]
    with database.engine.begin() as connection:
        upgrade(connection, "0003")
        for shard, doubt_at in enumerate((600, 0)):
            row = vars(ShardRow(shard, cursors=cursors, doubt_at=doubt_at))
            del row["redraw_from"], row["tried_at"]
            connection.execute(schema.shards.insert().values(row))
        upgrade(connection)
        found = read_shards(connection).values()
    assert [(row.cursors, row.redraw_from) for row in found] == [
        ([["epoch", 7]], 500),
        ([["epoch", 7]], 0),
    ]


def test_what_would_spoil_the_history_is_refused(connect):
    identity = connect(timezone="Europe/Paris").open()
    database = connect(timezone="Asia/Shanghai")
    assert database.open() == identity
    with database.writing() as connection:
        connection.execute(schema.days.insert(), vars(DayRow(1, date(2026, 5, 1))))
    with pytest.raises(StartupError, match="set --timezone Asia/Shanghai"):
        connect().open()
    with pytest.raises(OtherDeployment, match="--prefix presence"):
        connect(prefix="other").open()
    with database.writing() as connection:
        connection.exec_driver_sql(f"UPDATE {schema.VERSION_TABLE} SET version_num = '9999'")
    with pytest.raises(StartupError, match="schema 9999, which is newer"):
        database.open()


@sqlite_only
def test_sqlite_is_in_wal_mode(connect):
    with connect().reading() as connection:
        assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"


@sqlite_only
def test_sqlite_syncs_each_commit_and_overwrites_what_it_deletes(connect):
    with connect().reading() as connection:
        names = ("synchronous", "fullfsync", "secure_delete")
        found = [connection.exec_driver_sql(f"PRAGMA {name}").scalar() for name in names]
    assert found == [2, 1, 1]


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
@pytest.mark.parametrize(("default", "used"), [("off", "local"), ("remote_apply", "remote_apply")])
def test_postgresql_syncs_each_commit(connect, database, postgresql, default, used):
    name = database.rpartition("/")[2]
    postgresql.execute(f"ALTER DATABASE {name} SET synchronous_commit = {default}")
    (node := connect()).open()
    with node.writing() as connection:
        names = ("synchronous_commit", "lock_timeout", "idle_in_transaction_session_timeout")
        found = [connection.exec_driver_sql(f"SHOW {name}").scalar() for name in names]
    assert found == [used, "30s", "1min"]


async def test_both_remedies_for_another_time_zone_work(serve, join, operator, room, tmp_path):
    first = serve()
    await join(first, room, guest="a")
    await operator(first).sees(f"/v1/rooms/{room}/stats", pv=1)
    first.stop()
    refused = serve(timezone="Australia/Adelaide", wait=False)
    assert refused.wait() != 0
    assert "set --timezone UTC to keep it" in refused.log
    assert f"move {tmp_path / 'history.db'} away" in refused.log

    kept = serve(timezone="UTC")
    await operator(kept).sees(f"/v1/rooms/{room}/visits", distinct=1)
    kept.stop()
    (tmp_path / "history.db").rename(tmp_path / "old.db")
    anew = serve(timezone="Australia/Adelaide")
    await join(anew, "another", guest="a")
    await operator(anew).sees("/v1/rooms/another/stats", pv=1)
    await operator(anew).sees("/v1/health", timezone="Australia/Adelaide")


def test_a_database_that_cannot_hold_every_name_is_refused(postgresql):
    postgresql.execute("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0")
    database = Database(Settings(database=postgresql.url("latin")))
    with pytest.raises(StartupError, match=r"LATIN1.*ENCODING 'UTF8'"):
        database.open()
    database.engine.dispose()


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("postgres://u:secret@127.0.0.1/db", r"pip install '\.\[postgresql\]'"),
        ("mariadb://u:secret@127.0.0.1/db", r"driver pymysql; run pip install '\.\[mysql\]'"),
        ("oracle://u:secret@127.0.0.1/db", "use sqlite, postgresql, mysql or mariadb"),
        ("postgresql+nothing://u:secret@127.0.0.1/db", "cannot be used"),
        ("postgresql://u:secret@127.0.0.1:port/db", "is not a URL"),
        ("sqlite://", "needs a file"),
    ],
)
def test_a_url_that_cannot_work_is_refused_with_the_remedy(monkeypatch, url, words):
    for driver in ("psycopg", "pymysql"):
        monkeypatch.setitem(sys.modules, driver, None)
    with pytest.raises(StartupError, match=words) as refusal:
        Database(Settings(database=url))
    assert "secret" not in str(refusal.value)
