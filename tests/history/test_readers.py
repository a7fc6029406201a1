"""Reports that are slow, or that nobody waits for. These queries would run for hours."""

import asyncio
from contextlib import closing

import pytest
from sqlalchemy import create_engine, text

from presence_ws.core.errors import StoreUnavailable
from presence_ws.history import readers
from presence_ws.history.database import Database
from presence_ws.history.readers import SLOW_PLACES, Readers
from presence_ws.settings import Settings
from tests.history.harness import sqlite_only
from tests.support import PATIENCE, eventually

ENDLESS = "SELECT sum(a.id * b.id + c.id * d.id + e.id * f.id + g.id * h.id) FROM " + ", ".join(
    f"presence_shards {name}" for name in "abcdefgh"
)
RUNNING = {
    "postgresql": "SELECT query FROM pg_stat_activity WHERE state = 'active'",
    "mysql": "SELECT info FROM information_schema.processlist",
}


@pytest.fixture
def opened(database):
    opened = Database(Settings(database=database))
    opened.open()
    yield opened
    opened.engine.dispose()


class Endless:
    def __init__(self):
        self.begun = self.ended = 0

    def __call__(self, connection):
        self.begun += 1
        try:
            connection.execute(text(ENDLESS))
        finally:
            self.ended += 1


def quick(connection):
    return connection.scalar(text("SELECT 42"))


def running(engine, part):
    with engine.connect() as connection:
        return sum(part in (each or "") for each in connection.scalars(text(RUNNING[engine.name])))


async def cancel(*tasks):
    for task in tasks:
        task.cancel()
    _, going_on = await asyncio.wait(tasks, timeout=PATIENCE)
    assert not going_on


async def test_a_query_that_is_given_up_stops_in_the_database(opened):
    pool, read, is_server = Readers(opened), Endless(), opened.engine.name in RUNNING
    task = asyncio.create_task(pool.run(read))
    await eventually(lambda: running(opened.engine, ENDLESS) if is_server else read.begun)
    await cancel(task)
    assert read.ended == 1
    assert not (is_server and running(opened.engine, ENDLESS))
    assert await pool.run(quick) == 42


async def test_slow_reports_leave_room_for_quick_ones_and_take_turns(opened, monkeypatch):
    monkeypatch.setattr(readers, "QUICK_SECONDS", 0.1)
    pool, reads = Readers(opened), [Endless() for _ in range(12)]
    tasks = {read: asyncio.create_task(pool.run(read)) for read in reads}

    def at_work():
        return [read for read in reads if read.begun > read.ended]

    try:
        await eventually(lambda: pool._slow_waiting == len(reads) - SLOW_PLACES)
        monkeypatch.setattr(readers, "QUICK_SECONDS", PATIENCE)
        assert await asyncio.wait_for(pool.run(quick), PATIENCE) == 42
        await eventually(lambda: len(at_work()) == SLOW_PLACES)
        await cancel(tasks[first := at_work()[0]])
        await eventually(lambda: len(at_work()) == SLOW_PLACES and first not in at_work())
    finally:
        await cancel(*tasks.values())
    assert not at_work()


@sqlite_only
async def test_only_so_many_slow_reports_wait(opened, monkeypatch):
    monkeypatch.setattr(readers, "QUICK_SECONDS", 0.01)
    monkeypatch.setattr(readers, "MOST_SLOW_WAITING", 1)
    pool = Readers(opened)
    tasks = [asyncio.create_task(pool.run(Endless())) for _ in range(SLOW_PLACES + 2)]
    [refused], _ = await asyncio.wait(tasks, timeout=PATIENCE, return_when="FIRST_COMPLETED")
    await cancel(*tasks)
    with pytest.raises(StoreUnavailable, match="too many slow reports"):
        refused.result()


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
async def test_a_server_stops_the_query_of_a_caller_who_has_left_or_timed_out(
    serve, operator, database
):
    api = operator(serve(database=database, archive_interval=3600))
    engine = create_engine(database.replace("postgresql:", "postgresql+psycopg:"))
    await api.post("/v1/rooms/a/heartbeats", json={"viewers": ["ann"]})
    await api.sees("/v1/rooms/a", count=1)
    with closing(engine.connect()) as locker:
        locker.execute(text("LOCK presence_profiles"))
        request = asyncio.create_task(api.get("/v1/profiles"))
        await eventually(lambda: running(engine, "presence_profiles.folded"))
        await cancel(request)
        await eventually(lambda: not running(engine, "presence_profiles.folded"))

        # A live list waits only a second for its profiles.
        request = asyncio.create_task(api.get("/v1/rooms/a/viewers"))
        await eventually(lambda: running(engine, "presence_profiles.issued_at"))
        assert (await request).status_code == 200
        await eventually(lambda: not running(engine, "presence_profiles.issued_at"))
    engine.dispose()
