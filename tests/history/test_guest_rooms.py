"""`--max-guest-rooms`: made-up rooms are forgotten early, in Redis and in SQL."""

import pytest
from sqlalchemy import select

from presence_ws.core.days import DAY
from presence_ws.core.ids import SHARDS
from presence_ws.history import schema
from presence_ws.history.archiving import erasure
from presence_ws.store import figures
from tests.history.stage import pick, sqlite_only
from tests.history.test_erasure import everything_in
from tests.store.stage import names

MADE_UP = [names(f"made-up-{n}-", 1)[0] for n in range(6)]
SIGNED, FEATURED, OCCUPIED = names("real", 3)
TWO_A_SHARD = 2 * SHARDS


async def visit(stage, *rooms, viewer="guest:a"):
    for room in rooms:
        await stage.join(room, viewer)
        await stage.wait(1)
        await stage.leave(room, viewer)


async def use_real_rooms(stage):
    await visit(stage, SIGNED, FEATURED, OCCUPIED)
    await visit(stage, SIGNED, viewer="ann")
    await figures.add_to_counter(stage.store, FEATURED, "sales", 1, None)
    await stage.join(OCCUPIED, "guest:b")


async def in_redis(stage, rooms):
    return [room for room in rooms if await stage.live(room) != (0, 0, {})]


def in_sql(stage):
    with stage.database.reading() as connection:
        return set(connection.scalars(select(schema.rooms.c.name))) - {""}


def expire(stage, limit):
    list(erasure.expire(stage.database, stage.store.calendar, stage.now, 90 * DAY, limit))


@sqlite_only
@pytest.mark.parametrize("used_by", ["visit", "like"])
async def test_without_history_redis_keeps_the_most_recently_used(open_stage, used_by):
    stage = await open_stage(max_guest_rooms=TWO_A_SHARD)
    stage.store.configure(archive=False)
    await use_real_rooms(stage)
    for room in MADE_UP[1:]:
        for used in (MADE_UP[0], room):
            if used_by == "visit":
                await visit(stage, used)
            else:
                stage.node.add(used, "likes", 1)
                await stage.wait(1)
    assert await in_redis(stage, MADE_UP) == [MADE_UP[0], MADE_UP[-1]]
    assert await in_redis(stage, [SIGNED, FEATURED, OCCUPIED]) == [SIGNED, FEATURED, OCCUPIED]


@sqlite_only
async def test_redis_forgets_only_what_is_archived_and_gets_it_back(open_stage):
    stage = await open_stage(max_guest_rooms=TWO_A_SHARD)
    await visit(stage, *MADE_UP)
    assert await in_redis(stage, MADE_UP) == MADE_UP
    await stage.archive()
    assert await in_redis(stage, MADE_UP) == MADE_UP[-2:]

    await visit(stage, MADE_UP[0], viewer="guest:b")
    await stage.archive()
    assert (await stage.live(MADE_UP[0])).total == 2
    assert pick(stage.stats(MADE_UP[0]), "pv", "uv") == (2, 2)
    assert pick(stage.stats(), "pv", "watch_seconds") == (7, 7)


@sqlite_only
async def test_a_forgotten_room_leaves_no_key_or_member_behind(open_stage, own_redis):
    stage = await open_stage(redis=own_redis, max_guest_rooms=1)
    await visit(stage, *MADE_UP)
    await stage.archive()
    # This lists the last few hundred rooms that changed, whatever became of them.
    own_redis.call("DEL", *own_redis.call("KEYS", "*}:changed"))
    stored = everything_in(own_redis)
    assert [room for room in MADE_UP if room.encode() in stored] == MADE_UP[-1:]


async def test_sql_keeps_the_most_recently_used_and_the_sites_figures(
    open_stage, monkeypatch, caplog
):
    monkeypatch.setattr(erasure, "ROOMS_PER_BATCH", 3)
    stage = await open_stage("2026-05-01T23:59")
    await use_real_rooms(stage)
    await visit(stage, *reversed(MADE_UP))
    await stage.archive()
    await stage.until("2026-05-02T00:01")
    # Yesterday is over, but not wholly archived.
    expire(stage, 2)
    assert in_sql(stage) >= set(MADE_UP)

    await stage.settle()
    expire(stage, len(MADE_UP))
    assert in_sql(stage) >= set(MADE_UP)
    assert not caplog.messages
    before = stage.stats(first="2026-05-01", last="2026-05-02")
    expire(stage, 2)
    assert in_sql(stage) == {SIGNED, FEATURED, OCCUPIED, *MADE_UP[:2]}
    assert stage.stats(first="2026-05-01", last="2026-05-02") == before
    [warning] = caplog.messages
    assert "the 4 longest unused" in warning
    assert "--max-guest-rooms" in warning

    # Redis still has this room's record, and its views must not count again.
    await visit(stage, MADE_UP[-1])
    await stage.archive()
    assert stage.stats(first="2026-05-01", last="2026-05-02")["pv"] == before["pv"] + 1
