"""Faults of the database and its file: each is named, and passes with nobody there."""

import asyncio
import sqlite3
import sys
from datetime import date
from time import monotonic

import pytest
from sqlalchemy import event

from loadtest.rig import Proxy
from presence_ws.child_process import ChildProcess, ProcessGroup
from presence_ws.core.errors import StoreUnavailable
from presence_ws.core.ids import SHARDS, shard_of
from presence_ws.features.restoring import put_back
from presence_ws.history.archive_service import ArchiveService
from presence_ws.history.archive_store import CONSUMER, ArchiveStore
from presence_ws.history.database import LONGEST_CONNECT, Database
from presence_ws.history.failures import DatabaseDown
from presence_ws.history.lazy_link import LazyLink
from presence_ws.history.watchdog import usage_of
from presence_ws.presence.store import NewerFormat, Store
from presence_ws.settings import Settings
from tests.history.harness import sqlite_only
from tests.support import eventually

LOST_HISTORY = "lacks history that was archived"


def execute(harness, *statements):
    with harness.database.writing() as connection:
        for statement in statements:
            connection.exec_driver_sql(statement)


def on_connect(harness, action):
    event.listen(harness.database.engine, "connect", lambda connection, _: action(connection))
    harness.database.engine.dispose()


@pytest.fixture
async def start_service():
    """`await start_service(harness)` starts one more node's archiving, and gives its reports."""
    running = []

    async def start_service(harness):
        store = Store(harness.store.link, harness.settings, clock=lambda: harness.now)
        database, reports = Database(harness.settings), []
        service = ArchiveService(
            harness.settings, database, ArchiveStore(store, [CONSUMER], put_back), reports.append
        )
        await service.open()
        running.append((asyncio.create_task(service.run()), database))
        await eventually(lambda: reports and reports[-1].complete_at == harness.now)
        return reports

    yield start_service
    for task, database in running:
        task.cancel()
        await asyncio.wait([task])
        database.engine.dispose()


@pytest.mark.parametrize("database", ["postgresql", "mariadb"], indirect=True)
async def test_a_read_only_server_is_named_and_its_connections_are_dropped(
    open_harness, database, request
):
    harness = await open_harness()
    await harness.join("show", "ann")
    # As at a standby, a session that begins now stays read-only and answers every ping.
    if database.startswith("postgresql"):
        server = request.getfixturevalue("postgresql")
        switch = f"ALTER DATABASE {database.rpartition('/')[2]} SET default_transaction_read_only ="
    else:
        server, switch = request.getfixturevalue("mariadb"), "SET GLOBAL tx_read_only ="
    server.execute(f"{switch} on")
    try:
        harness.database.engine.dispose()
        with harness.database.reading(), harness.database.reading():
            pass
        with pytest.raises(DatabaseDown, match=r"(?i)refuses the work: .*read.only"):
            await harness.archive()
    finally:
        server.execute(f"{switch} off")
    assert await harness.archive() == {}
    assert harness.stats("show")["pv"] == 1


async def test_a_page_that_breaks_a_constraint_holds_up_only_its_shard(open_harness, database):
    harness = await open_harness()
    table, kind = "presence_open_visits", database.partition(":")[0]
    if kind == "sqlite":
        rule = f"CREATE UNIQUE INDEX picky ON {table} (room_id)"
        remedy = "DROP INDEX picky"
    else:
        rule = f"ALTER TABLE {table} ADD CONSTRAINT picky CHECK (viewer <> 'mallory')"
        remedy = f"ALTER TABLE {table} DROP CONSTRAINT picky"
    execute(harness, rule)
    others = [f"room{n}" for n in range(9) if shard_of(f"room{n}") != shard_of("bad")]
    for room in ("bad", *others):
        await harness.join(room, "ann")
    await harness.join("bad", "mallory")

    [(shard, reason)] = (await harness.archive()).items()
    assert shard == shard_of("bad")
    assert reason.startswith("a constraint in the database refuses")
    assert "mallory" not in reason
    assert harness.stats(*others)["pv"] == len(others)
    shows = [
        harness.report("shows", name=r, off_air=False, after=None, limit=1)
        for r in ("bad", others[0])
    ]
    assert [each.coverage.complete_at for each in shows] == [0, harness.now]

    execute(harness, remedy)
    assert await harness.archive() == {}
    assert harness.present("bad") == ["ann", "mallory"]


@sqlite_only
async def test_an_sqlite_with_999_parameters_is_enough(open_harness):
    harness = await open_harness()
    on_connect(harness, lambda raw: raw.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999))
    crowd = [f"user{n}" for n in range(2500)]
    await harness.join("show", *crowd)
    assert await harness.archive() == {}
    await harness.leave("show", *crowd)
    for n in range(1000):
        harness.node.join(f"room{n}", "ann")
    await harness.wait(1)
    assert await harness.archive() == {}
    assert (harness.distinct("show"), harness.present("show")) == (2500, [])
    assert len(harness.visits(viewer="ann")) == 1000
    day = date(2026, 5, 1)
    assert len(harness.stats_by_room(first=day, last=day)) == 1001
    assert harness.returning(*(f"{year}-05-01" for year in range(2000, 2400))) == []


@sqlite_only
async def test_a_full_disk_is_named_and_loses_nothing(open_harness):
    harness = await open_harness()
    pages = 1  # SQLite raises this to the size that the file has
    on_connect(harness, lambda raw: raw.execute(f"PRAGMA max_page_count = {pages}"))
    await harness.join("show", *(f"user{n}" for n in range(300)))
    with pytest.raises(DatabaseDown, match="disk is full"):
        await harness.archive()
    pages = 100_000
    await harness.archive()
    assert harness.stats("show")["pv"] == len(harness.present("show")) == 300


@sqlite_only
async def test_a_newer_format_is_named_and_waited_out(open_harness):
    harness = await open_harness()
    await harness.join("show", "ann")
    shard = shard_of("show")

    async def set_format(number):
        for key in (harness.store.key(0, "group"), harness.store.key(shard, "meta")):
            await harness.store.link.command("HSET", key, "format", number)

    await set_format(3)
    with pytest.raises(NewerFormat, match="format 3"):
        await harness.archive()
    with pytest.raises(NewerFormat):
        await asyncio.to_thread(harness.archiver.copy, shard)
    await set_format(2)
    assert await harness.archive() == {}
    assert harness.present("show") == ["ann"]


@sqlite_only
@pytest.mark.parametrize("part", ["header", "tables"])
async def test_a_damaged_file_is_set_aside_and_redis_refills_the_next(
    open_harness, tmp_path, caplog, part
):
    harness = await open_harness()
    harness.node.add_to_counter("show", "likes", 4)
    await harness.join("show", "ann", "bob")
    for _ in range(2):
        await harness.archive()
    assert LOST_HISTORY not in caplog.text
    harness.database.engine.dispose()
    file = tmp_path / "history.db"
    kept = 0 if part == "header" else 4096
    damaged = file.read_bytes()[:kept].ljust(file.stat().st_size, b"?")
    file.write_bytes(damaged)

    harness.database = Database(harness.settings)
    harness.archiver = harness.new_archiver()
    harness.database.open()
    await harness.archive()
    await harness.settle()
    [aside] = tmp_path.glob("history.db.damaged-*[0-9]")
    assert aside.read_bytes() == damaged
    assert caplog.text.count(str(aside)) == caplog.text.count(LOST_HISTORY) == 1
    assert harness.present("show") == ["ann", "bob"]
    assert await harness.live("show") == (2, 2, {"likes": 4})
    harness.database.engine.dispose()


@sqlite_only
async def test_workers_move_together_from_a_deleted_file_to_a_new_one(
    open_harness, start_service, tmp_path, caplog
):
    harness = await open_harness(archive_interval=0.05)
    workers = [await start_service(harness) for _ in range(2)]
    (tmp_path / "history.db").unlink()
    await eventually(lambda: all(any(s.state == "down" for s in each) for each in workers))
    await harness.wait(1)
    await harness.join("show", "ann")
    await eventually(lambda: all(each[-1].state == "ok" for each in workers))
    harness.database.open()
    await eventually(lambda: harness.present("show") == ["ann"])
    assert {status.state for each in workers for status in each} == {"ok", "down"}
    assert LOST_HISTORY in caplog.text


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
async def test_every_node_names_a_read_only_database_and_none_flaps(
    open_harness, start_service, postgresql, database
):
    harness = await open_harness(archive_interval=0.05)
    nodes = [await start_service(harness) for _ in range(2)]
    name = database.rpartition("/")[2]
    switch = f"ALTER DATABASE {name} SET default_transaction_read_only ="
    postgresql.execute(f"{switch} on")
    postgresql.execute(
        f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'"
    )
    await harness.wait(60)
    await eventually(lambda: all("read-only" in (each[-1].detail or "") for each in nodes))
    for each in nodes:
        each.clear()
    await eventually(lambda: all(len(each) > 10 for each in nodes))
    assert {status.state for each in nodes for status in each} == {"down"}
    postgresql.execute(f"{switch} off")
    await eventually(lambda: all(each[-1][:3] == ("ok", None, harness.now) for each in nodes))


@sqlite_only
async def test_a_follower_archives_for_a_leader_that_only_renews(open_harness, start_service):
    harness = await open_harness(archive_interval=0.05, lease=600)
    assert await harness.archive_store.elect(harness.database.open(), healthy=True) == "leader"
    await harness.join("show", "ann")
    await start_service(harness)
    assert harness.present("show") == ["ann"]


async def test_a_silent_pooled_connection_shows(postgresql):
    with Proxy(postgresql.port) as proxy:
        url = postgresql.new_database().replace(f":{postgresql.port}/", f":{proxy.port}/")
        database = Database(Settings(database=url))
        database.open()
        proxy.black_hole()
        waiting = asyncio.create_task(asyncio.to_thread(database.open))
        await eventually(lambda: database.has_dead_connection(monotonic() + LONGEST_CONNECT - 0.1))
        proxy.heal()
        await waiting
        assert not database.has_dead_connection(monotonic() + LONGEST_CONNECT + 1)
        database.engine.dispose()


async def test_a_connection_that_goes_silent_within_a_transaction_is_given_up(postgresql):
    with Proxy(postgresql.port) as proxy:
        url = postgresql.new_database().replace(f":{postgresql.port}/", f":{proxy.port}/")
        database = Database(Settings(database=url))
        database.open()

        def write():
            with database.writing():
                proxy.black_hole()

        writing = asyncio.create_task(asyncio.to_thread(write))
        await eventually(lambda: not proxy.connections())
        verdicts = [database.has_dead_connection(monotonic() + later) for later in (60, 601)]
        proxy.heal()
        with pytest.raises(DatabaseDown):
            await writing
        assert verdicts == [False, True]
        assert not database.has_dead_connection(monotonic() + 601)


async def test_the_link_to_redis_is_made_when_redis_comes(own_redis, prefix):
    own_redis.kill()
    link = LazyLink(own_redis.url)
    redis = ArchiveStore(Store(link, Settings(prefix=prefix)), [CONSUMER], put_back)
    with pytest.raises(StoreUnavailable, match=own_redis.address):
        await redis.statuses()
    own_redis.start()
    assert len((await redis.statuses())[0]) == SHARDS
    await link.close()


@pytest.mark.parametrize(
    ("script", "wants_core"), [("while True: pass", True), ("import signal; signal.pause()", False)]
)
async def test_a_process_that_wants_a_core_is_told_from_one_that_waits(script, wants_core):
    group = ProcessGroup("KILL")
    process = ChildProcess("a child", group)
    process.start([sys.executable, "-S", "-c", script])
    try:
        await eventually(lambda: usage_of(process.pid)[1] is wants_core)
        await eventually(lambda: not wants_core or usage_of(process.pid)[0] > 0.05)
    finally:
        process.kill()
        group.close()
