"""Work that the archiver does in bulk: many visits in a statement, many shards in a transaction."""

import asyncio
import gc
import re
from collections import Counter

import pytest
from sqlalchemy import event

from presence_ws.core.ids import SHARDS, shard_of
from presence_ws.history import archive_store
from presence_ws.history.archive_store import ArchivePage
from presence_ws.history.archiving import archiver, events
from presence_ws.history.archiving.archiver import read_shards
from presence_ws.history.database import LONG_LIST, ROWS_PER_INSERT
from tests.history.harness import pick, sqlite_only


async def test_visits_of_any_number_are_stored_once_and_in_order(open_harness, monkeypatch):
    monkeypatch.setattr(events, "MOST_COLLECTED", LONG_LIST + 1)
    harness = await open_harness()
    for size in (1, ROWS_PER_INSERT, ROWS_PER_INSERT + 1, 2 * ROWS_PER_INSERT, 2 * LONG_LIST + 7):
        room, viewers = f"room{size}", [f"100%s'?{size}-{n}" for n in range(size)]
        await harness.join(room, *viewers)
        assert await harness.archive() == {}
        assert harness.present(room) == sorted(viewers)
        await harness.leave(room, *viewers[1:])
        assert await harness.archive() == {}
        assert harness.present(room) == viewers[:1]
        assert [visit["viewer"] for visit in harness.visits(room)] == viewers


@sqlite_only
async def test_a_quiet_shard_that_fails_holds_no_other_up(open_harness):
    harness = await open_harness()
    await harness.join("show", *(f"user{n}" for n in range(200)))
    failing = (shard_of("show") + 1) % SHARDS
    with harness.database.writing() as connection:
        connection.exec_driver_sql(
            f"CREATE TRIGGER refuse BEFORE UPDATE ON presence_shards WHEN NEW.id = {failing} "
            "BEGIN SELECT RAISE(ABORT, 'refused'); END"
        )
    assert list(await harness.archive()) == [failing]
    statuses, _ = await harness.archive_store.statuses()
    with harness.database.reading() as connection:
        rows = read_shards(connection)
    for shard, status in statuses.items():
        assert status.cursor == rows[shard].number == (0 if shard == failing else status.head)


@sqlite_only
async def test_pages_are_freed_without_the_garbage_collector(open_harness):
    harness = await open_harness()
    await harness.join("show", "ann", "bob")

    def pages():
        return sum(type(each) is ArchivePage for each in gc.get_objects())

    gc.disable()
    try:
        before = pages()
        await harness.archive()
        await harness.archive()
        assert pages() <= before
    finally:
        gc.enable()


async def visit_rooms(harness, rooms, turn):
    """A guest comes to each room, and the one of the turn before leaves."""
    for room in rooms:
        harness.node.join(room, f"guest:{room}-{turn}")
        harness.node.view(room, f"address-{room}-{turn}")
        if turn:
            harness.node.leave(room, f"guest:{room}-{turn - 1}")
    await harness.wait(1)


async def redis_calls(harness):
    """How many scripts Redis has run, and how many commands in all."""
    stats = (await harness.store.link.command("INFO", "commandstats")).decode()
    calls = {name: int(n) for name, n in re.findall(r"cmdstat_(\S+):calls=(\d+)", stats)}
    return Counter(scripts=calls["evalsha"], commands=sum(calls.values()))


async def test_a_round_over_many_rooms_takes_few_statements_and_calls(open_harness, own_redis):
    harness = await open_harness(redis=own_redis)
    rooms = [f"room-{n}" for n in range(400)]
    await visit_rooms(harness, rooms, 0)
    await harness.settle()
    await visit_rooms(harness, rooms, 1)

    statements, commits = [], []
    engine = harness.database.engine
    event.listen(engine, "before_cursor_execute", lambda *call: statements.append(call[2]))
    event.listen(engine, "commit", commits.append)
    before = await redis_calls(harness)
    assert await asyncio.to_thread(harness.archiver.round) == {}
    used = await redis_calls(harness) - before

    # One copy, and the note of how far history is complete.
    assert len(commits) == 2
    # Only the search for open visits is made shard by shard.
    assert len(statements) <= SHARDS + 35
    assert used["scripts"] == 3
    assert used["commands"] <= 3 * len(rooms) + 30 * SHARDS
    assert pick(harness.stats(rooms[-1]), "pv", "uv") == (2, 2)
    assert harness.stats()["pv"] == 2 * len(rooms)
    assert harness.present(rooms[0]) == ["guest:room-0-1"]


@sqlite_only
@pytest.mark.parametrize("bound", ["EVENTS_PER_COPY", "ROOMS_PER_COPY", "SKETCH_BYTES"])
async def test_no_transaction_takes_more_than_its_bounds(open_harness, monkeypatch, bound):
    harness = await open_harness()
    await harness.settle()
    rooms = [f"room-{n}" for n in range(300)]
    await visit_rooms(harness, rooms, 0)
    module, limit = (archive_store, 4000) if bound == "SKETCH_BYTES" else (archiver, 100)
    monkeypatch.setattr(module, bound, limit)
    take, sizes = harness.archive_store.take, []

    async def measured_take(*arguments):
        pages = await take(*arguments)
        events = sum(page.through - page.cursor for page in pages.values())
        records = sum(len(page.records) for page in pages.values())
        sizes.append(events if bound == "EVENTS_PER_COPY" else records)
        return pages

    monkeypatch.setattr(harness.archive_store, "take", measured_take)
    assert await harness.archive() == {}
    # A record of one viewer has about 70 bytes of sketches.
    assert 1 < max(sizes) <= 100
    assert harness.stats()["pv"] == len(rooms)


@sqlite_only
async def test_a_shard_that_redis_cannot_read_holds_no_other_up(open_harness):
    harness = await open_harness()
    rooms = [f"room-{n}" for n in range(100)]
    await visit_rooms(harness, rooms, 0)
    failing = shard_of(rooms[0])
    key = harness.store.key(failing, f"figures:{rooms[0]}")
    await harness.store.link.command("SET", key, "not a hash")
    assert list(await harness.archive()) == [failing]
    assert harness.stats()["pv"] == sum(shard_of(room) != failing for room in rooms)
