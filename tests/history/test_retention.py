"""The retention is stored with the history, and an older history is not taken for a new one."""

import pytest

from presence_ws.core.days import DAY
from presence_ws.core.ids import SHARDS, shard_of
from presence_ws.features.erasure.store import erase_room, erase_viewer
from presence_ws.history import schema
from presence_ws.history.archiving.erasure import erase_rooms
from presence_ws.history.archiving.room_cache import RoomCache
from presence_ws.history.retention import StoredRetention
from presence_ws.settings import LONGEST_RETENTION_DAYS
from tests.history.harness import sqlite_only
from tests.history.test_gaps import FIRST_DAY, OF_NAMES, marked, watch


async def start(harness, flag=None):
    """Returns the retention that a node with this flag goes by."""
    harness.store.set_retention(flag)
    await StoredRetention(harness.database, harness.archive_store, flag).load()
    return harness.store.retention_days


async def watch_on(harness, *days, room="show"):
    """Counted from the first day."""
    for day in days:
        harness.now = harness.moment(f"{FIRST_DAY}T12:00") + day * DAY
        await harness.settle()
        await watch(harness, room, "ann", seconds=70)


async def lose_expiries(harness):
    """They do not follow the harness's clock, so they tell nothing once that has jumped."""
    for shard in range(SHARDS):
        await harness.store.link.command("DEL", harness.store.key(shard, "audiences"))


def as_of_an_earlier_release(harness):
    with harness.database.writing() as connection:
        connection.execute(schema.gaps.delete())
        connection.execute(schema.archive.update().values(retention_days=None))


async def test_a_start_without_the_flag_keeps_to_the_last_one_given(open_harness):
    harness = await open_harness()
    flags = (None, 365, None, 7, None)
    assert [await start(harness, flag) for flag in flags] == [90, 365, 365, 7, 7]


@sqlite_only
@pytest.mark.parametrize(
    ("kept_for", "used_on", "adopted"),
    [
        (90, (0, 60), 90),
        (90, (0, 9, 10, 100), 90),
        (30, (0, 60), 90),
        (365, (0, 200), LONGEST_RETENTION_DAYS),
        (100, (0, 9, 10, 110), LONGEST_RETENTION_DAYS),
    ],
)
async def test_an_older_history_loses_nothing_that_it_was_keeping(
    open_harness, caplog, kept_for, used_on, adopted
):
    harness = await open_harness(retention_days=kept_for, lease=600)
    await watch_on(harness, *used_on)
    harness.expire()
    as_of_an_earlier_release(harness)
    await lose_expiries(harness)
    before = harness.visits()
    assert await start(harness) == adopted
    assert ("--retention-days" in caplog.text) == (adopted != 90)
    harness.expire()
    assert harness.visits() == before
    assert marked(harness, FIRST_DAY) == (OF_NAMES if used_on[-1] > kept_for else set())
    assert await start(harness, 500) == await start(harness) == 500


@sqlite_only
@pytest.mark.parametrize("time", ["00:00", "23:59"])
@pytest.mark.parametrize(("kept_for", "adopted"), [(30, 90), (90, 90), (91, 91), (365, 365)])
async def test_redis_tells_how_long_a_young_history_was_to_be_kept(
    open_harness, time, kept_for, adopted
):
    options = {"retention_days": kept_for, "timezone": "Australia/Adelaide"}
    harness = await open_harness(f"{FIRST_DAY}T{time}", **options)
    await watch(harness, "show", "ann", seconds=0)
    as_of_an_earlier_release(harness)
    assert await start(harness) == adopted


@sqlite_only
async def test_no_retention_is_guessed_while_redis_is_away(open_harness, own_redis):
    harness = await open_harness(redis=own_redis, retention_days=365)
    await watch(harness, "show", "ann", seconds=0)
    own_redis.kill()
    assert await start(harness) is None
    assert await start(harness, 200) == await start(harness) == 200


async def test_what_an_older_history_had_lost_is_marked(open_harness):
    harness = await open_harness(retention_days=10, lease=600)
    await watch_on(harness, 0, 5)
    await watch(harness, "embed", "guest:a")
    await harness.wait(3 * 3600)
    await watch(harness, "show", "bob")
    await watch_on(harness, 15)
    await harness.wait(3600)
    harness.expire()
    assert [visit["viewer"] for visit in harness.visits()] == ["bob", "ann"]
    with harness.database.writing() as connection:
        # It forgot the rooms of guests whole.
        named = schema.rooms.c.name == "embed"
        room = connection.execute(schema.rooms.select().where(named)).one()
        erase_rooms(RoomCache(connection, harness.store.calendar), {room.id: "embed"}, harness.now)
    as_of_an_earlier_release(harness)

    await start(harness, 10)
    assert marked(harness, FIRST_DAY) == OF_NAMES
    assert marked(harness, "2026-05-06") == {"visits", "site visits", "rooms", "days"}
    assert marked(harness, "2026-05-06", "embed") >= {"stats", "series", "visits"}
    assert marked(harness, "2026-05-16") == marked(harness, "2026-05-16", "embed") == {"days"}


@sqlite_only
async def test_what_was_erased_from_a_young_history_is_no_gap(open_harness):
    harness = await open_harness(lease=600)
    await watch(harness, "show", "forget-me", seconds=70)
    await watch(harness, "erased", "bob", seconds=200)
    await watch_on(harness, 3)
    await erase_viewer(harness.store, "forget-me", timeout=0)
    await erase_room(harness.store, "erased")
    await harness.archive()
    as_of_an_earlier_release(harness)
    await lose_expiries(harness)
    assert await start(harness) == 90
    assert marked(harness, FIRST_DAY) == set()


@sqlite_only
async def test_redis_keeps_users_until_the_retention_is_known(open_harness):
    harness = await open_harness(lease=600)
    await watch(harness, "show", "ann")
    harness.now += 200 * DAY
    for days, is_kept in ((None, True), (365, True), (100, False)):
        harness.store.set_retention(days)
        # Redis looks each hour.
        await harness.wait(3700)
        assert await was_seen(harness, "ann") == is_kept


async def was_seen(harness, user):
    key = harness.store.key(shard_of(user), "users")
    return await harness.store.link.command("ZSCORE", key, user) is not None
