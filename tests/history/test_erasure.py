"""Retention, and erasing on request."""

import asyncio

from sqlalchemy import select

from loadtest.rig import Proxy
from presence_ws.core.days import DAY
from presence_ws.core.ids import shard_of
from presence_ws.features.counts.store import record_view
from presence_ws.features.erasure.store import erase_room, erase_viewer
from presence_ws.history import schema
from presence_ws.history.archiving import batches
from tests.history.harness import pick, sqlite_only
from tests.support import eventually


def everything(harness):
    with harness.database.reading() as connection:
        tables = schema.metadata.sorted_tables
        return repr([connection.execute(select(table)).all() for table in tables])


def everything_in(redis):
    """A dump holds each name as it is, once it is not compressed."""
    redis.call("CONFIG", "SET", "rdbcompression", "no")
    redis.call("SAVE")
    return (redis.folder / "dump.rdb").read_bytes()


async def test_retention_keeps_figures_and_drops_names(open_harness, monkeypatch):
    monkeypatch.setattr(batches, "BATCH", 2)
    harness = await open_harness("2026-04-30T12:00", retention_days=10)
    users = [f"old-user{n}" for n in range(5)]
    for _ in range(2):
        await harness.join("show", "regular", *users)
        await harness.join("squatted", "guest:old")
        await record_view(harness.store, "article", "guest:old", "", None)
        await harness.wait(10)
        await harness.leave("show", "regular", *users)
        await harness.leave("squatted", "guest:old")
        harness.now += DAY
    harness.now = harness.moment("2026-05-12T12:00")
    await harness.join("show", "regular")
    await harness.join("fresh", "guest:new")
    await harness.leave("fresh", "guest:new")
    await harness.archive()
    span = {"first": "2026-04-30", "last": "2026-05-12"}

    def figures_of_days_and_shows():
        rooms = ("show", "squatted")
        return harness.stats(**span), [(harness.stats(r, **span), harness.shows(r)) for r in rooms]

    before = figures_of_days_and_shows()

    assert harness.expire() > 15
    assert figures_of_days_and_shows() == before
    assert harness.stats("article", **span)["pv"] == 2
    assert [visit["room"] for visit in harness.visits(viewer="guest:new")] == ["fresh"]
    assert harness.days("regular", "2026-05") == ["2026-05-12"]
    assert set(harness.series("show", "2026-04-30T12:00", "2026-04-30T12:02")) == {(0, 0)}
    stored = everything(harness)
    assert "regular" in stored
    assert not any(name in stored for name in ("old-user", "guest:old"))


@sqlite_only
async def test_retention_leaves_the_curve_of_its_oldest_day_whole(open_harness):
    harness = await open_harness("2026-05-01T10:00", retention_days=1, lease=3600)
    await harness.join("show", "ann")
    await harness.until("2026-05-02T12:00")
    await harness.archive()
    harness.expire()
    assert harness.series("show", "2026-05-01T13:00", "2026-05-01T13:01") == [(1, 1)]


@sqlite_only
async def test_an_erased_id_is_gone_from_redis_after_a_minute(open_harness, own_redis):
    harness = await open_harness(redis=own_redis)
    await harness.join("show", "forget-me", "remember-me")
    await harness.leave("show", "forget-me", "remember-me")
    await record_view(harness.store, "article", "forget-me", "", None)
    await erase_viewer(harness.store, "forget-me", timeout=0)
    for _ in range(4):
        await harness.settle()
    stored = everything_in(own_redis)
    assert b"remember-me" in stored
    assert b"forget-me" not in stored


@sqlite_only
async def test_erasing_waits_for_a_room_that_hears_of_the_leave_last(open_harness):
    harness = await open_harness()
    await harness.join("show", "forget-me")
    # As may happen on a Cluster, the site's half of the leave gets through first.
    harness.node.leave("show", "forget-me")
    [outbox] = harness.node.registry.outboxes
    [stay] = outbox._ended.pop(("show", "forget-me"))
    await harness.sync()
    erasing = asyncio.create_task(erase_viewer(harness.store, "forget-me", timeout=60))
    await asyncio.wait([erasing], timeout=0.3)
    assert not erasing.done()
    outbox.end(("show", "forget-me"), stay.since, stay.until, False, False)
    await harness.settle()
    await erasing
    departed = harness.store.key(shard_of("show"), "departed:show")
    assert await harness.store.link.command("ZCARD", departed) == 0


async def test_erasing_a_viewer_keeps_the_totals(open_harness):
    harness = await open_harness()
    await harness.join("show", "forget-me", "bob")
    await harness.archive()
    # This visit is still in Redis when the erasure comes.
    await harness.join("chat", "forget-me")
    await harness.leave("chat", "forget-me")
    await erase_viewer(harness.store, "forget-me", timeout=0)
    await harness.leave("show", "forget-me")
    await harness.archive()
    assert "forget-me" not in everything(harness)
    assert harness.first("show") == [(2, "bob")]
    assert pick(harness.stats(), "pv", "uv") == (3, 2)
    assert (await harness.live("show")).total == 2


async def test_erasing_a_room_begins_a_new_history_with_those_present(open_harness):
    harness = await open_harness()
    harness.node.add_to_counter("show", "likes", 3)
    await harness.join("show", "ann", "bob")
    await harness.join("other", "bob")
    await harness.wait(10)
    await harness.archive()
    await harness.leave("show", "ann")
    await erase_room(harness.store, "show")
    await harness.sync()
    await harness.wait(5)
    await harness.archive()
    kept = pick(harness.stats("show"), "pv", "uv", "peak", "watch_seconds", "counters")
    assert kept == (0, 1, 1, 5, {})
    assert await harness.live("show") == (1, 1, {})
    assert [pick(show, "total", "counters") for show in harness.shows("show")] == [(1, {})]
    assert (harness.first("show"), len(harness.visits("show"))) == ([(1, "bob")], 1)
    assert (harness.stats("other")["pv"], harness.stats()["pv"]) == (1, 3)


async def test_the_site_keeps_the_watch_time_of_an_erased_room(open_harness):
    harness = await open_harness()
    await harness.join("show", "ann", "bob")
    await harness.wait(10)
    await harness.archive()
    assert harness.stats()["watch_seconds"] == 20
    await erase_room(harness.store, "show")
    await harness.sync()
    await harness.wait(5)
    await harness.archive()
    assert (harness.stats("show")["watch_seconds"], harness.stats()["watch_seconds"]) == (10, 30)


async def test_the_site_keeps_the_latest_views_of_an_erased_room(serve, operator, room):
    api = operator(serve(archive_interval=3600))
    await api.post(f"/v1/rooms/{room}/views", json={"viewer": "ann"})
    await api.post(f"/v1/rooms/{room}/counters/sales", json={"by": 4})
    assert (await api.delete(f"/v1/rooms/{room}")).status_code == 204
    names = ("pv", "uv", "counters")
    assert pick(await api.read(f"/v1/rooms/{room}/stats"), *names) == (0, 0, {})
    assert pick(await api.read("/v1/site/stats"), *names) == (1, 1, {"sales": 4})


@sqlite_only
async def test_a_node_that_was_cut_off_does_not_bring_an_erased_id_back(open_fleet):
    fleet = await open_fleet()
    harness, lone = fleet.harness, await fleet.start_node(behind_line=True)
    await fleet.start_node()
    lone.join("forget-me")
    await fleet.wait(10)
    fleet.cut_off(lone)
    await fleet.wait(10)
    lone.join("forget-me-too", "returns", "bob")
    await fleet.wait(20)
    lone.leave("forget-me", "forget-me-too", "returns", "bob")
    for viewer in ("forget-me", "forget-me-too", "returns"):
        await erase_viewer(harness.store, viewer, timeout=0)
    await fleet.wait(10)
    lone.join("returns")
    await fleet.wait(10)
    fleet.let_in(lone)
    await fleet.settle()
    assert "forget-me" not in everything(harness)
    assert (fleet.spans("bob"), fleet.spans("returns")) == ([(20, 40)], [(50, None)])


async def test_an_erasure_waits_for_nodes_to_come_back_from_an_outage(
    serve, join, operator, own_redis, room
):
    with Proxy(own_redis.port) as line:
        api = operator(serve(redis=own_redis.url, lease=6))
        slower = serve(redis=f"redis://{line.address}", lease=6)
        line.partition()
        own_redis.kill()
        await join(slower, room, guest="forget-me")
        await asyncio.to_thread(own_redis.start)

        async def redis_is_back():
            return (await api.read("/v1/health"))["redis"]["state"] == "recovering"

        async def is_erased():
            return (await api.delete("/v1/viewers/guest:forget-me")).status_code == 204

        await eventually(redis_is_back)
        assert not await is_erased()
        line.heal()
        await api.sees(f"/v1/rooms/{room}", count=1)
        await eventually(is_erased)
        assert (await api.read(f"/v1/rooms/{room}/visits"))["items"] == []
