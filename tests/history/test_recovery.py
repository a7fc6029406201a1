"""Whatever happens to Redis or to the archiver, stored figures neither shrink nor double."""

import asyncio
import shutil
from contextlib import suppress

import pytest

from presence_ws.core.errors import StoreUnavailable
from presence_ws.core.ids import shard_of
from presence_ws.store import figures
from presence_ws.store.moderation import kick, lift_bans
from tests.history.stage import pick, sqlite_only

FIGURES = ("pv", "uv", "peak", "counters")


async def banned_from(stage, viewer):
    rooms = await stage.store.link.command(
        "HKEYS", stage.store.key(shard_of(viewer), f"bans:{viewer}")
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


async def reconnect(stage):
    """The first call may find the old connection closed."""
    with suppress(StoreUnavailable):
        await stage.store.link.command("GET", "anything")


async def test_a_flush_at_midday(open_stage, own_redis):
    stage = await open_stage(redis=own_redis)
    crowd = [f"guest:{n}" for n in range(1500)]
    await stage.join("show", "ann", "bob", "cat")
    await stage.join("big", *crowd)
    await stage.leave("big", *crowd)
    await figures.add_to_counter(stage.store, "show", "sales", -40, None)
    stage.node.add("show", "likes", 9)
    await kick(stage.store, "troll", "show", 600_000)
    await stage.wait(10)
    await stage.leave("show", "cat")
    await stage.archive()
    big = await stage.live("big")

    own_redis.call("FLUSHALL")
    # Bob's leaving is lost with the data, and a like comes before the figures are back.
    stage.node.leave("show", "bob", "online")
    stage.node.add("show", "likes", 1)
    await stage.sync()
    await stage.archive()
    assert await stage.live("show") == (3, 3, {"likes": 10, "sales": -40})
    assert await stage.live("big") == big
    assert await banned_from(stage, "troll") == ["show"]

    await stage.join("show", "cat", "dan")
    await stage.join("big", *crowd[:50])
    await stage.settle()
    assert await stage.live("show") == (4, 3, {"likes": 10, "sales": -40})
    assert await stage.live("big") == big
    assert pick(stage.stats("show"), *FIGURES) == (5, 4, 3, {"likes": 10, "sales": -40})
    assert stage.stats()["pv"] == 1555
    assert stage.first("show") == [(1, "ann"), (2, "bob"), (3, "cat"), (4, "dan")]
    assert [pick(show, "total", "counters") for show in stage.shows("show")] == [
        (4, {"likes": 10, "sales": -40})
    ]
    assert stage.present("show") == ["ann", "cat", "dan"]
    assert len(stage.visits("show", viewer="ann")) == 1
    assert stage.visits("show", viewer="bob")[0]["left_at"] == "2026-05-01T12:00:10.000Z"
    # The truth is 30 + 3 * 16. The count stays at two until the reconciliation.
    assert 30 + 2 * 16 < stage.stats("show")["watch_seconds"] <= 30 + 3 * 16


@sqlite_only
async def test_a_restart_that_keeps_the_data_changes_nothing(open_stage, own_redis):
    stage = await open_stage(redis=own_redis)
    await stage.join("show", "ann", "bob")
    await stage.archive()
    stage.node.add("show", "likes", 4)
    await stage.join("show", "cat")
    snapshot(own_redis)()
    await reconnect(stage)
    stage.node.add("show", "likes", 1)
    await stage.settle()
    await stage.settle()
    assert await stage.live("show") == (3, 3, {"likes": 5})
    assert pick(stage.stats("show"), *FIGURES, "watch_seconds") == (3, 3, 3, {"likes": 5}, 3 * 32)
    assert (len(stage.visits()), stage.present("show")) == (3, ["ann", "bob", "cat"])


async def test_a_rollback_to_an_old_snapshot(open_stage, own_redis):
    stage = await open_stage(redis=own_redis)
    for room in ("show", "next", "erased"):
        stage.node.add(room, "likes", 2)
        await stage.join(room, "ann", "bob")
    await kick(stage.store, "troll", None, 600_000)
    roll_back = snapshot(own_redis)
    await stage.wait(1)
    for room in ("show", "next", "erased"):
        await stage.leave(room, "bob")
    await stage.leave("erased", "ann")
    await figures.start_show(stage.store, "next", None)
    await figures.erase_room(stage.store, "erased")
    await lift_bans(stage.store, "troll", None)
    await kick(stage.store, "troll", "show", 600_000)
    for room in ("show", "next"):
        stage.node.add(room, "likes", 3)
        await stage.join(room, "cat")
    await stage.archive()

    roll_back()
    await reconnect(stage)
    stage.node.add("show", "likes", 1)
    await stage.sync()
    await stage.settle()
    await stage.settle()
    assert await stage.live("show") == (3, 2, {"likes": 6})
    assert pick(stage.stats("show"), *FIGURES) == (3, 3, 2, {"likes": 6})
    assert [visit["viewer"] for visit in stage.visits("show")] == ["ann", "bob", "cat"]
    assert stage.present("show") == ["ann", "cat"]
    assert await stage.live("next") == (2, 2, {"likes": 3})
    assert [show["counters"] for show in stage.shows("next")] == [{"likes": 3}, {"likes": 2}]
    assert await stage.live("erased") == (0, 0, {})
    assert (stage.visits("erased"), stage.stats("erased")["pv"]) == ([], 0)
    assert await banned_from(stage, "troll") == ["show"]


@sqlite_only
async def test_a_rollback_by_an_hour_is_not_an_hour_with_no_node(open_stage, own_redis):
    stage = await open_stage(redis=own_redis, lease=600)
    await stage.join("show", "ann")
    roll_back = snapshot(own_redis)
    await stage.wait(3600)
    await stage.archive()
    assert stage.stats("show")["watch_seconds"] == 3600

    roll_back()
    await reconnect(stage)
    await stage.sync()
    await stage.archive()
    assert stage.stats("show")["watch_seconds"] == 3600
    await stage.settle()
    await stage.settle()
    assert stage.stats("show")["watch_seconds"] == 3600 + 16 * stage.store.renewal
    assert [visit["left_at"] for visit in stage.visits("show")] == [None]


@pytest.mark.parametrize("moment", ["before the commit", "after the commit"])
async def test_an_archiver_that_dies_mid_write(open_stage, monkeypatch, moment):
    stage = await open_stage()
    await stage.archive()
    stage.node.add("show", "likes", 4)
    await stage.join("show", "ann", "bob")
    await stage.wait(5)
    await stage.leave("show", "bob")

    def die(*arguments, **options):
        raise SystemError

    with monkeypatch.context() as patch:
        if moment == "before the commit":
            patch.setattr("presence_ws.history.archiving.archiver.upsert", die)
        else:
            patch.setattr(stage.archive_store, "confirm", die)
        with pytest.raises(SystemError):
            await asyncio.to_thread(stage.archiver.copy, shard_of("show"))
    assert stage.stats("show")["pv"] == (2 if moment == "after the commit" else 0)

    stage.node.add("show", "likes", 1)
    await stage.sync()
    # Several at once, as when nodes disagree on who was chosen.
    await asyncio.gather(*(asyncio.to_thread(stage.new_archiver().round) for _ in range(3)))
    assert pick(stage.stats("show"), *FIGURES, "watch_seconds") == (2, 2, 2, {"likes": 5}, 10)
    assert await stage.live("show") == (2, 2, {"likes": 5})
    assert len(stage.visits("show")) == 2


@sqlite_only
async def test_events_lost_to_the_cap_cost_visits_but_no_day_figures(open_stage):
    stage = await open_stage()
    await stage.join("show", "ann", "bob")
    await stage.archive()
    await stage.leave("show", "ann")
    await stage.join("show", "cat")
    stage.store.configure(backlog=1)
    for n in range(120):
        stage.node.join("show", f"guest:{n}", "online")
        stage.node.view("show", "here")
        await stage.leave("show", *[f"guest:{n - 1}"][:n])
    stage.store.configure(backlog=1000)
    await stage.archive()
    await stage.settle()
    assert stage.archiver.lost_events > 0
    assert stage.stats("show")["pv"] == 123
    assert stage.stats("show")["uv"] == pytest.approx(123, abs=2)
    assert stage.present("show") == ["bob", "cat", "guest:119"]


@sqlite_only
@pytest.mark.parametrize("flushed", [False, True])
async def test_a_night_with_every_node_off_is_not_watch_time(open_stage, own_redis, flushed):
    stage = await open_stage("2026-05-01T22:00", redis=own_redis)
    await stage.join("show", "ann", "bob")
    await stage.wait(60)
    await stage.archive()
    if flushed:
        own_redis.call("FLUSHALL")
    stage.now = stage.moment("2026-05-02T08:00")
    await stage.start_node()
    await stage.join("show", "ann", resume=True)
    await stage.settle()
    await stage.settle()
    days = stage.stats("show", first="2026-05-01", last="2026-05-02")["days"]
    assert pick(days[0], "uv", "peak", "watch_seconds", "final") == (2, 2, 120, True)
    assert pick(days[1], "uv", "peak") == (1, 1)
    assert 0 < days[1]["watch_seconds"] <= 32
    assert stage.visits(viewer="bob")[0]["left_at"] == "2026-05-01T22:01:00.000Z"
    assert (stage.present("show"), stage.returning("2026-05-02")) == (["ann"], ["ann"])


@sqlite_only
async def test_a_database_added_later_takes_over_the_show(open_stage):
    stage = await open_stage("2026-05-01T23:59:50")
    stage.store.configure(archive=False, backlog=0)
    stage.node.add("show", "likes", 5)
    await stage.join("show", "ann", "bob")
    await stage.wait(20)
    await stage.leave("show", "bob")
    stage.store.configure(archive=True, backlog=1000)
    stage.node.add("show", "likes", 1)
    await stage.sync()
    await stage.archive()
    assert await stage.live("show") == (2, 2, {"likes": 6})
    assert pick(stage.shows("show")[0], "total", "peak", "counters") == (2, 2, {"likes": 6})
