"""No big job holds up history. With batches of two rows, a handful of visits is big."""

import asyncio
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest
from sqlalchemy import event, func, select

from presence_ws.core.days import DAY
from presence_ws.features.erasure.store import erase_room, erase_viewer
from presence_ws.features.shows.store import start_show
from presence_ws.history import schema, sqlite_wipe
from presence_ws.history.archiving import batches
from presence_ws.history.archiving.expiry import expire
from presence_ws.history.reports.users import last_visits
from presence_ws.history.upkeep import Upkeep
from tests.history.harness import sqlite_only
from tests.history.test_erasure import everything
from tests.support import PATIENCE, eventually

CROWD = [f"forget-{n}" for n in range(7)]


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(batches, "BATCH", 2)


def rows_in(harness, table, *conditions):
    with harness.database.reading() as connection:
        return connection.scalar(select(func.count()).select_from(table).where(*conditions))


def rows_without_a_room(harness):
    tables = [table for table in schema.metadata.sorted_tables if "room_id" in table.c]
    known = select(schema.rooms.c.id)
    return sum(rows_in(harness, table, table.c.room_id.not_in(known)) for table in tables)


def last_seen(harness, *users):
    with harness.database.reading() as connection:
        return last_visits(connection, users)


async def visit(harness, room, *viewers):
    await harness.join(room, *viewers)
    await harness.wait(2)
    await harness.leave(room, *viewers)
    await harness.wait(2)


async def archive_only(harness):
    assert await asyncio.to_thread(harness.archiver.round) == {}


async def with_an_erased_room(open_harness):
    harness = await open_harness()
    await visit(harness, "big", *CROWD)
    await visit(harness, "other", "bob")
    await harness.archive()
    await erase_room(harness.store, "big")
    await archive_only(harness)
    return harness


async def test_a_room_is_hidden_at_once_and_goes_in_batches_between_rounds(open_harness):
    harness = await with_an_erased_room(open_harness)
    left, newcomers = [len(CROWD)], []
    is_erased = schema.visits.c.viewer.in_(CROWD)
    assert rows_in(harness, schema.visits, is_erased) == len(CROWD)
    # Each step is a new job's first, as after a restart.
    while rows_in(harness, schema.erasures):
        assert [each["viewer"] for each in harness.visits("big")] == newcomers
        assert [each["viewer"] for each in harness.visits()] == ["bob", *newcomers]
        assert harness.distinct() == 1 + len(newcomers)
        assert last_seen(harness, *CROWD) == {}
        next(harness.erasing(), None)
        left.append(rows_in(harness, schema.visits, is_erased))
        newcomers.append(f"new-{len(left)}")
        await visit(harness, "big", newcomers[-1])
        await archive_only(harness)
    assert list(dict.fromkeys(left)) == [7, 5, 3, 1, 0]
    assert [viewer for _, viewer in harness.first("big")] == newcomers
    assert not rows_without_a_room(harness)


async def test_a_viewer_is_hidden_at_once_and_keeps_the_visits_made_since(open_harness):
    harness = await open_harness()
    for room in ("a", "b", "a", "b", "a"):
        await visit(harness, room, "kiosk", "bob")
    await harness.archive()
    await erase_viewer(harness.store, "kiosk", timeout=0)
    await archive_only(harness)
    await harness.wait(2)
    await visit(harness, "c", "kiosk")
    await archive_only(harness)
    left = []
    for _ in harness.erasing():
        left.append(rows_in(harness, schema.visits, schema.visits.c.viewer == "kiosk"))
        assert {each["viewer"] for each in harness.visits(limit=3)} == {"bob"}
        assert (harness.visits(viewer="kiosk"), harness.distinct(viewer="kiosk")) == ([], 0)
        assert [each["viewer"] for each in harness.attendance("a")] == ["bob"]
        assert last_seen(harness, "kiosk") == {}
    assert [number for number in dict.fromkeys(left) if number < 6] == [4, 2, 1]
    assert [each["room"] for each in harness.visits(viewer="kiosk")] == ["c"]


async def test_retention_deletes_before_it_settles_other_rooms(open_harness):
    harness = await open_harness(retention_days=1)
    await visit(harness, "old", *CROWD)
    await start_show(harness.store, "old", None, None)
    harness.now += 2 * DAY
    await visit(harness, "recent", "bob")
    await start_show(harness.store, "recent", None, None)
    await harness.archive()
    before, left = harness.shows("old"), []
    assert rows_in(harness, schema.shows, ~schema.shows.c.settled) == 2
    for _ in expire(harness.database, harness.store.calendar, harness.now, harness.retention):
        left.append(rows_in(harness, schema.visits))
    assert [number for number in dict.fromkeys(left) if number < 8] == [6, 4, 2, 1]
    assert rows_in(harness, schema.shows, ~schema.shows.c.settled) == 1
    assert harness.shows("old") == before


@sqlite_only
async def test_deleting_waits_while_a_long_query_makes_the_log_grow(open_harness, monkeypatch):
    monkeypatch.setattr(sqlite_wipe, "SQLITE_LOG_BYTES", 0)
    monkeypatch.setattr(sqlite_wipe, "CHECKPOINT_WAIT", 0.001)
    harness = await with_an_erased_room(open_harness)
    steps, before = harness.erasing(), everything(harness)
    with closing(sqlite3.connect(harness.database.engine.url.database)) as reader:
        rows = reader.execute("SELECT * FROM presence_visits")
        for _ in range(20):
            next(steps)
        assert everything(harness) == before
        await visit(harness, "other", "cid")
        await archive_only(harness)
        rows.close()
    list(steps)
    assert not rows_without_a_room(harness)


async def test_a_new_leader_finishes_an_erasure(open_harness):
    harness = await with_an_erased_room(open_harness)
    with closing(Upkeep(harness.settings, harness.database, harness.store)) as jobs:
        await jobs.tend(is_leader=True)
        await eventually(lambda: not rows_in(harness, schema.erasures))
    assert not rows_without_a_room(harness)


@sqlite_only
async def test_an_erasure_gives_way_to_archiving_and_outlasts_its_request(open_harness):
    harness, commits = await with_an_erased_room(open_harness), []
    event.listen(harness.database.engine, "commit", commits.append)
    settings = replace(harness.settings, archive_interval=600)
    with closing(Upkeep(settings, harness.database, harness.store)) as jobs:
        with jobs.giving_way():
            assert not await jobs.finish_erasures("big", timeout=0.2)
            await eventually(lambda: commits)
            assert len(commits) == 1
        assert await jobs.finish_erasures("big", PATIENCE)
    assert not rows_without_a_room(harness)
