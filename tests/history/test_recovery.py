"""Whatever happens to Redis or to the archiver, stored figures neither shrink nor double."""

import asyncio
import shutil
from contextlib import suppress
from functools import partial

import orjson
import pytest

from presence_ws.core.errors import StoreUnavailable
from presence_ws.core.ids import shard_of
from presence_ws.features.counts.store import add_to_counter
from presence_ws.features.erasure.store import erase_room
from presence_ws.features.moderation.store import lift_bans
from presence_ws.features.shows.store import start_show
from tests.history.harness import pick, sqlite_only

FIGURES = ("pv", "uv", "peak", "counters")


async def banned_from(harness, viewer):
    rooms = await harness.store.link.command(
        "HKEYS", harness.store.key(shard_of(viewer), f"bans:{viewer}")
    )
    return sorted(room.decode() for room in rooms)


def snapshot(redis):
    """Returns a function that restarts Redis as it is now."""
    redis.call("SAVE")
    dump, copy = redis.folder / "dump.rdb", redis.folder / "snapshot"
    shutil.copy(dump, copy)

    def roll_back():
        redis.kill()
        shutil.copy(copy, dump)
        redis.start()

    return roll_back


async def reconnect(harness):
    """The first call may find the old connection closed."""
    with suppress(StoreUnavailable):
        await harness.store.link.command("GET", "anything")


async def test_a_flush_at_midday(open_harness, own_redis):
    harness = await open_harness(redis=own_redis)
    crowd = [f"guest:{n}" for n in range(1500)]
    await harness.join("show", "ann", "bob", "cat")
    await harness.join("big", *crowd)
    await harness.leave("big", *crowd)
    await add_to_counter(harness.store, "show", "sales", -40, None)
    harness.node.add_to_counter("show", "likes", 9)
    await harness.kick("troll", "show", 600_000)
    await harness.wait(10)
    await harness.leave("show", "cat")
    await harness.archive()
    big = await harness.live("big")

    own_redis.call("FLUSHALL")
    # Bob's leaving is lost with the data, and a like comes before the figures are back.
    harness.node.leave("show", "bob")
    harness.node.add_to_counter("show", "likes", 1)
    await harness.sync()
    await harness.archive()
    assert await harness.live("show") == (3, 3, {"likes": 10, "sales": -40})
    assert await harness.live("big") == big
    assert await banned_from(harness, "troll") == ["show"]

    await harness.join("show", "cat", "dan")
    await harness.join("big", *crowd[:50])
    await harness.settle()
    assert await harness.live("show") == (4, 3, {"likes": 10, "sales": -40})
    assert await harness.live("big") == big
    assert pick(harness.stats("show"), *FIGURES) == (5, 4, 3, {"likes": 10, "sales": -40})
    assert harness.stats()["pv"] == 1555
    assert harness.first("show") == [(1, "ann"), (2, "bob"), (3, "cat"), (4, "dan")]
    assert [pick(show, "total", "counters") for show in harness.shows("show")] == [
        (4, {"likes": 10, "sales": -40})
    ]
    assert harness.present("show") == ["ann", "cat", "dan"]
    assert len(harness.visits("show", viewer="ann")) == 1
    assert harness.visits("show", viewer="bob")[0]["left_at"] == "2026-05-01T12:00:10.000Z"
    # The truth is 30 + 3 * 16. The count stays at two until the reconciliation.
    assert 30 + 2 * 16 < harness.stats("show")["watch_seconds"] <= 30 + 3 * 16


@sqlite_only
async def test_a_restart_that_keeps_the_data_changes_nothing(open_harness, own_redis):
    harness = await open_harness(redis=own_redis)
    await harness.join("show", "ann", "bob")
    await harness.archive()
    harness.node.add_to_counter("show", "likes", 4)
    await harness.join("show", "cat")
    snapshot(own_redis)()
    await reconnect(harness)
    harness.node.add_to_counter("show", "likes", 1)
    await harness.settle()
    await harness.settle()
    assert await harness.live("show") == (3, 3, {"likes": 5})
    assert pick(harness.stats("show"), *FIGURES, "watch_seconds") == (3, 3, 3, {"likes": 5}, 3 * 32)
    assert harness.gaps() == []
    assert (len(harness.visits()), harness.present("show")) == (3, ["ann", "bob", "cat"])


async def test_a_rollback_to_an_old_snapshot(open_harness, own_redis):
    harness = await open_harness(redis=own_redis)
    for room in ("show", "next", "erased"):
        harness.node.add_to_counter(room, "likes", 2)
        await harness.join(room, "ann", "bob")
    await harness.kick("troll", None, 600_000)
    roll_back = snapshot(own_redis)
    await harness.wait(1)
    for room in ("show", "next", "erased"):
        await harness.leave(room, "bob")
    await harness.leave("erased", "ann")
    await start_show(harness.store, "next", None)
    await erase_room(harness.store, "erased")
    await lift_bans(harness.store, "troll", None)
    await harness.kick("troll", "show", 600_000)
    for room in ("show", "next"):
        harness.node.add_to_counter(room, "likes", 3)
        await harness.join(room, "cat")
    await harness.archive()

    roll_back()
    await reconnect(harness)
    harness.node.add_to_counter("show", "likes", 1)
    await harness.sync()
    await harness.settle()
    await harness.settle()
    assert await harness.live("show") == (3, 2, {"likes": 6})
    assert pick(harness.stats("show"), *FIGURES) == (3, 3, 2, {"likes": 6})
    assert [visit["viewer"] for visit in harness.visits("show")] == ["ann", "bob", "cat"]
    assert harness.present("show") == ["ann", "cat"]
    assert await harness.live("next") == (2, 2, {"likes": 3})
    assert [show["counters"] for show in harness.shows("next")] == [{"likes": 3}, {"likes": 2}]
    assert await harness.live("erased") == (0, 0, {})
    assert (harness.visits("erased"), harness.stats("erased")["pv"]) == ([], 0)
    assert await banned_from(harness, "troll") == ["show"]


@sqlite_only
async def test_a_rollback_by_an_hour_is_not_an_hour_with_no_node(open_harness, own_redis):
    harness = await open_harness(redis=own_redis, lease=600)
    await harness.join("show", "ann")
    roll_back = snapshot(own_redis)
    await harness.wait(3600)
    await harness.archive()
    assert harness.stats("show")["watch_seconds"] == 3600

    roll_back()
    await reconnect(harness)
    await harness.sync()
    await harness.archive()
    assert harness.stats("show")["watch_seconds"] == 3600
    await harness.settle()
    await harness.settle()
    assert harness.stats("show")["watch_seconds"] == 3600 + 16 * harness.store.renewal
    assert [visit["left_at"] for visit in harness.visits("show")] == [None]


@pytest.mark.parametrize("moment", ["before the commit", "after the commit"])
async def test_an_archiver_that_dies_mid_write(open_harness, monkeypatch, moment):
    harness = await open_harness()
    await harness.archive()
    harness.node.add_to_counter("show", "likes", 4)
    await harness.join("show", "ann", "bob")
    await harness.wait(5)
    await harness.leave("show", "bob")

    def die(*arguments, **options):
        raise SystemError

    with monkeypatch.context() as patch:
        if moment == "before the commit":
            patch.setattr("presence_ws.history.archiving.archiver.upsert", die)
        else:
            patch.setattr(harness.archive_store, "confirm", die)
        with pytest.raises(SystemError):
            await asyncio.to_thread(harness.archiver.copy, shard_of("show"))
    assert harness.stats("show")["pv"] == (2 if moment == "after the commit" else 0)

    harness.node.add_to_counter("show", "likes", 1)
    await harness.sync()
    # Several at once, as when nodes disagree on who was chosen.
    await asyncio.gather(*(asyncio.to_thread(harness.new_archiver().round) for _ in range(3)))
    assert pick(harness.stats("show"), *FIGURES, "watch_seconds") == (2, 2, 2, {"likes": 5}, 10)
    assert await harness.live("show") == (2, 2, {"likes": 5})
    assert len(harness.visits("show")) == 2


@sqlite_only
async def test_events_lost_to_the_cap_cost_visits_but_no_day_figures(open_harness):
    harness = await open_harness()
    await harness.join("show", "ann", "bob")
    await harness.archive()
    await harness.leave("show", "ann")
    await harness.join("show", "cat")
    harness.store.configure(backlog=1)
    for n in range(120):
        harness.node.join("show", f"guest:{n}")
        harness.node.view("show", "here")
        await harness.leave("show", *[f"guest:{n - 1}"][:n])
    harness.store.configure(backlog=1000)
    await harness.archive()
    await harness.settle()
    assert harness.archiver.lost_events > 0
    assert [gap.cause for gap in harness.gaps()] == ["backlog"]
    assert harness.stats("show")["pv"] == 123
    assert harness.stats("show")["uv"] == pytest.approx(123, abs=2)
    assert harness.present("show") == ["bob", "cat", "guest:119"]


@sqlite_only
@pytest.mark.parametrize("flushed", [False, True])
async def test_a_night_with_every_node_off_is_not_watch_time(open_harness, own_redis, flushed):
    harness = await open_harness("2026-05-01T22:00", redis=own_redis)
    await harness.join("show", "ann", "bob")
    await harness.wait(60)
    await harness.node.stop()
    await harness.archive()
    if flushed:
        own_redis.call("FLUSHALL")
    harness.now = harness.moment("2026-05-02T08:00")
    await harness.start_node()
    await harness.join("show", "ann", resume=True)
    await harness.settle()
    await harness.settle()
    days = harness.stats("show", first="2026-05-01", last="2026-05-02")["days"]
    assert pick(days[0], "uv", "peak", "watch_seconds", "final") == (2, 2, 120, True)
    assert pick(days[1], "uv", "peak") == (1, 1)
    assert 0 < days[1]["watch_seconds"] <= 32
    assert harness.visits(viewer="bob")[0]["left_at"] == "2026-05-01T22:01:00.000Z"
    assert (harness.present("show"), harness.returning("2026-05-02")) == (["ann"], ["ann"])


@sqlite_only
async def test_a_database_added_later_takes_over_the_show(open_harness):
    harness = await open_harness("2026-05-01T23:59:50")
    harness.store.configure(archive=False, backlog=0)
    harness.node.add_to_counter("show", "likes", 5)
    await harness.join("show", "ann", "bob")
    await harness.wait(20)
    await harness.leave("show", "bob")
    harness.store.configure(archive=True, backlog=1000)
    harness.node.add_to_counter("show", "likes", 1)
    await harness.sync()
    await harness.archive()
    assert await harness.live("show") == (2, 2, {"likes": 6})
    assert pick(harness.shows("show")[0], "total", "peak", "counters") == (2, 2, {"likes": 6})


@sqlite_only
async def test_bans_come_back_ahead_of_the_events_that_wait(open_harness, own_redis):
    harness = await open_harness(redis=own_redis)
    await harness.kick("troll", "show", 600_000)
    await harness.archive()
    assert await asyncio.to_thread(harness.archiver.restore_rules) == (False, 0, {})
    own_redis.call("FLUSHALL")
    await harness.join("troll", "ann")
    assert await asyncio.to_thread(harness.archiver.restore_rules) == (True, harness.now, {})
    assert (await banned_from(harness, "troll"), harness.visits()) == (["show"], [])


@sqlite_only
async def test_an_outage_report_that_the_last_release_left_unread(open_harness):
    harness = await open_harness()
    began = harness.now
    await harness.wait(60)
    await harness.archive()
    stays = [["show", "ann", began + 10_000, began + 30_000, False]]
    rows = orjson.dumps([["figures.stays", False, False, {"since": began, "stays": stays}]])
    command, key = harness.store.link.command, partial(harness.store.key, shard_of("show"))
    epoch = await command("HGET", harness.store.key(0, "group"), "epoch")
    number = await command("HINCRBY", key("meta"), "events", 1)
    await command("XADD", key("events"), number, "epoch", epoch, "at", harness.now, "events", rows)
    await harness.archive()
    assert [pick(visit, "joined_at", "left_at") for visit in harness.visits("show")] == [
        ("2026-05-01T12:00:10.000Z", "2026-05-01T12:00:30.000Z")
    ]
    assert harness.stats("show")["watch_seconds"] == 20
    assert harness.gaps() == [(began, harness.now, "store_lost")]
