"""Work that the archiver does in bulk: many visits in a statement, many shards in a transaction."""

import gc

from presence_ws.core.ids import SHARDS, shard_of
from presence_ws.history.archive_store import ArchivePage
from presence_ws.history.archiving import events
from presence_ws.history.archiving.archiver import read_shards
from presence_ws.history.database import LONG_LIST, ROWS_PER_INSERT
from tests.history.harness import sqlite_only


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
