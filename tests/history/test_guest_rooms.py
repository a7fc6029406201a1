"""`--max-guest-rooms`: made-up rooms are forgotten early, in Redis and in SQL."""

import pytest
from sqlalchemy import select

from presence_ws.core.ids import SHARDS
from presence_ws.features.counts.store import add_to_counter
from presence_ws.history import schema
from presence_ws.history.archiving import guest_bounds
from tests.history.harness import names, pick, sqlite_only
from tests.history.test_erasure import everything_in
from tests.history.test_gaps import marked

MADE_UP = [names(f"made-up-{n}-", 1)[0] for n in range(6)]
SIGNED, FEATURED, OCCUPIED = names("real", 3)
TWO_A_SHARD = 2 * SHARDS


async def visit(harness, *rooms, viewer="guest:a", seconds=1):
    for room in rooms:
        await harness.join(room, viewer)
        await harness.wait(seconds)
        await harness.leave(room, viewer)


async def use_real_rooms(harness):
    await visit(harness, SIGNED, FEATURED, OCCUPIED)
    await visit(harness, SIGNED, viewer="ann")
    await add_to_counter(harness.store, FEATURED, "sales", 1, None)
    await harness.join(OCCUPIED, "guest:b")


async def in_redis(harness, rooms):
    return [room for room in rooms if await harness.live(room) != (0, 0, {})]


def in_sql(harness):
    with harness.database.reading() as connection:
        return set(connection.scalars(select(schema.rooms.c.name))) - {""}


@sqlite_only
@pytest.mark.parametrize("used_by", ["visit", "like"])
async def test_without_history_redis_keeps_the_most_recently_used(open_harness, used_by):
    harness = await open_harness(max_guest_rooms=TWO_A_SHARD)
    harness.store.configure(archive=False)
    await use_real_rooms(harness)
    for room in MADE_UP[1:]:
        for used in (MADE_UP[0], room):
            if used_by == "visit":
                await visit(harness, used)
            else:
                harness.node.add_to_counter(used, "likes", 1)
                await harness.wait(1)
    assert await in_redis(harness, MADE_UP) == [MADE_UP[0], MADE_UP[-1]]
    assert await in_redis(harness, [SIGNED, FEATURED, OCCUPIED]) == [SIGNED, FEATURED, OCCUPIED]


@sqlite_only
async def test_without_history_made_up_rooms_push_no_watched_room_out(open_harness):
    harness = await open_harness(max_guest_rooms=TWO_A_SHARD)
    harness.store.configure(archive=False)
    await visit(harness, MADE_UP[0], seconds=8)
    await visit(harness, *MADE_UP[1:])
    assert await in_redis(harness, MADE_UP) == [MADE_UP[0], MADE_UP[-1]]


@sqlite_only
async def test_redis_forgets_only_what_is_archived_and_gets_it_back(open_harness):
    harness = await open_harness(max_guest_rooms=TWO_A_SHARD)
    await visit(harness, *MADE_UP)
    assert await in_redis(harness, MADE_UP) == MADE_UP
    await harness.archive()
    assert await in_redis(harness, MADE_UP) == MADE_UP[-2:]

    await visit(harness, MADE_UP[0], viewer="guest:b")
    await harness.archive()
    assert (await harness.live(MADE_UP[0])).total == 2
    assert pick(harness.stats(MADE_UP[0]), "pv", "uv") == (2, 2)
    assert pick(harness.stats(), "pv", "watch_seconds") == (7, 7)


@sqlite_only
async def test_a_forgotten_room_leaves_no_key_or_member_behind(open_harness, own_redis):
    harness = await open_harness(redis=own_redis, max_guest_rooms=1)
    await visit(harness, *MADE_UP)
    await harness.archive()
    # This lists the last few hundred rooms that changed, whatever became of them.
    own_redis.call("DEL", *own_redis.call("KEYS", "*}:changes"))
    stored = everything_in(own_redis)
    assert [room for room in MADE_UP if room.encode() in stored] == MADE_UP[-1:]


async def test_sql_keeps_the_most_watched_and_the_sites_figures(open_harness, monkeypatch, caplog):
    monkeypatch.setattr(guest_bounds, "ROOMS_PER_BATCH", 3)
    harness = await open_harness("2026-05-01T23:59")
    await use_real_rooms(harness)
    await visit(harness, *MADE_UP[:2], seconds=5)
    await visit(harness, *MADE_UP[2:])
    await harness.archive()
    await harness.until("2026-05-02T00:01")
    # Yesterday is over, but not wholly archived.
    harness.enforce(max_rooms=2)
    assert in_sql(harness) >= set(MADE_UP)

    await harness.settle()
    harness.enforce(max_rooms=len(MADE_UP))
    assert in_sql(harness) >= set(MADE_UP)
    assert not caplog.messages
    # Today's cannot go yet, and nothing goes in their place.
    await visit(harness, "today", "today too")
    await harness.archive()
    before = harness.stats(first="2026-05-01", last="2026-05-02")
    harness.enforce(max_rooms=2)
    assert in_sql(harness) == {SIGNED, FEATURED, OCCUPIED, *MADE_UP[:2], "today", "today too"}
    assert harness.stats(first="2026-05-01", last="2026-05-02") == before
    [warning] = caplog.messages
    assert "the 4 least watched rooms" in warning
    assert "--max-guest-rooms" in warning

    # Redis still has these rooms' records, and their views must not count again.
    await harness.copy(MADE_UP[-3])
    await visit(harness, MADE_UP[-1])
    await harness.archive()
    assert harness.stats(first="2026-05-01", last="2026-05-02")["pv"] == before["pv"] + 1

    of_all_rooms = {"rooms", "site visits"}
    for room in MADE_UP[-2:]:
        assert marked(harness, "2026-05-01", room) == {"stats", "series", "visits", *of_all_rooms}
        assert marked(harness, "2026-05-02", room) == set()
    for room in (MADE_UP[0], "never used"):
        assert marked(harness, "2026-05-01", room) == of_all_rooms
