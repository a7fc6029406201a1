"""Retention, and erasing on request."""

import asyncio

from sqlalchemy import select

from presence_ws.core.days import DAY
from presence_ws.core.ids import shard_of
from presence_ws.history import schema
from presence_ws.history.archiving import erasure
from presence_ws.store import figures
from tests.history.stage import pick, sqlite_only


def everything(stage):
    with stage.database.reading() as connection:
        tables = schema.metadata.sorted_tables
        return repr([connection.execute(select(table)).all() for table in tables])


def everything_in(redis):
    """A dump holds each name as it is, once it is not compressed."""
    redis.call("CONFIG", "SET", "rdbcompression", "no")
    redis.call("SAVE")
    return (redis.folder / "dump.rdb").read_bytes()


async def test_retention_keeps_figures_and_drops_names(open_stage, monkeypatch):
    monkeypatch.setattr(erasure, "BATCH", 2)
    stage = await open_stage("2026-04-30T12:00", retention_days=10)
    users = [f"old-user{n}" for n in range(5)]
    for _ in range(2):
        await stage.join("show", "regular", *users)
        await stage.join("squatted", "guest:old")
        await figures.record_view(stage.store, "article", "guest:old", "", None)
        await stage.wait(10)
        await stage.leave("show", "regular", *users)
        await stage.leave("squatted", "guest:old")
        stage.now += DAY
    stage.now = stage.moment("2026-05-12T12:00")
    await stage.join("show", "regular")
    await stage.join("fresh", "guest:new")
    await stage.leave("fresh", "guest:new")
    await stage.archive()
    span = {"first": "2026-04-30", "last": "2026-05-12"}
    before = stage.stats(**span), stage.stats("show", **span), stage.shows("show")

    assert stage.expire() > 15
    assert (stage.stats(**span), stage.stats("show", **span), stage.shows("show")) == before
    assert stage.stats("article", **span)["pv"] == 2
    assert [visit["room"] for visit in stage.visits(viewer="guest:new")] == ["fresh"]
    assert stage.days("regular", "2026-05") == ["2026-05-12"]
    assert set(stage.series("show", "2026-04-30T12:00", "2026-04-30T12:02")) == {(0, 0)}
    stored = everything(stage)
    assert "regular" in stored
    assert not any(name in stored for name in ("old-user", "guest:old", "squatted"))


@sqlite_only
async def test_retention_leaves_the_curve_of_its_oldest_day_whole(open_stage):
    stage = await open_stage("2026-05-01T10:00", retention_days=1, lease=3600)
    await stage.join("show", "ann")
    await stage.until("2026-05-02T12:00")
    await stage.archive()
    stage.expire()
    assert stage.series("show", "2026-05-01T13:00", "2026-05-01T13:01") == [(1, 1)]


@sqlite_only
async def test_an_erased_id_is_gone_from_redis_after_a_minute(open_stage, own_redis):
    stage = await open_stage(redis=own_redis)
    await stage.join("show", "forget-me", "remember-me")
    await stage.leave("show", "forget-me", "remember-me")
    await figures.record_view(stage.store, "article", "forget-me", "", None)
    await figures.erase_viewer(stage.store, "forget-me", timeout=0)
    for _ in range(4):
        await stage.settle()
    stored = everything_in(own_redis)
    assert b"remember-me" in stored
    assert b"forget-me" not in stored


@sqlite_only
async def test_erasing_waits_for_a_room_that_hears_of_the_leave_last(open_stage):
    stage = await open_stage()
    room_side = stage.node.outboxes[shard_of("show")]
    room_side.adjust("rshow\nforget-me", 1)
    await stage.sync()
    erasing = asyncio.create_task(figures.erase_viewer(stage.store, "forget-me", timeout=60))
    await asyncio.wait([erasing], timeout=0.3)
    room_side.adjust("rshow\nforget-me", -1)
    await stage.settle()
    await erasing
    departed = stage.store.key(shard_of("show"), "departed:show")
    assert await stage.store.link.command("ZCARD", departed) == 0


async def test_erasing_a_viewer_keeps_the_totals(open_stage):
    stage = await open_stage()
    await stage.join("show", "forget-me", "bob")
    await stage.archive()
    # This visit is still in Redis when the erasure comes.
    await stage.join("chat", "forget-me")
    await stage.leave("chat", "forget-me")
    await figures.erase_viewer(stage.store, "forget-me", timeout=0)
    await stage.leave("show", "forget-me")
    await stage.archive()
    assert "forget-me" not in everything(stage)
    assert stage.first("show") == [(2, "bob")]
    assert pick(stage.stats(), "pv", "uv") == (3, 2)
    assert (await stage.live("show")).total == 2


async def test_erasing_a_room_begins_a_new_history_with_those_present(open_stage):
    stage = await open_stage()
    stage.node.add("show", "likes", 3)
    await stage.join("show", "ann", "bob")
    await stage.join("other", "bob")
    await stage.wait(10)
    await stage.archive()
    await stage.leave("show", "ann")
    await figures.erase_room(stage.store, "show")
    await stage.sync()
    await stage.wait(5)
    await stage.archive()
    kept = pick(stage.stats("show"), "pv", "uv", "peak", "watch_seconds", "counters")
    assert kept == (0, 1, 1, 5, {})
    assert await stage.live("show") == (1, 1, {})
    assert [pick(show, "total", "counters") for show in stage.shows("show")] == [(1, {})]
    assert (stage.first("show"), len(stage.visits("show"))) == ([(1, "bob")], 1)
    assert (stage.stats("other")["pv"], stage.stats()["pv"]) == (1, 3)


async def test_the_site_keeps_the_watch_time_of_an_erased_room(open_stage):
    stage = await open_stage()
    await stage.join("show", "ann", "bob")
    await stage.wait(10)
    await stage.archive()
    assert stage.stats()["watch_seconds"] == 20
    await figures.erase_room(stage.store, "show")
    await stage.sync()
    await stage.wait(5)
    await stage.archive()
    assert (stage.stats("show")["watch_seconds"], stage.stats()["watch_seconds"]) == (10, 30)


async def test_the_site_keeps_the_latest_views_of_an_erased_room(serve, operator, room):
    api = operator(serve(archive_interval=3600))
    await api.post(f"/v1/rooms/{room}/views", json={"viewer": "ann"})
    await api.post(f"/v1/rooms/{room}/counters/sales", json={"by": 4})
    assert (await api.delete(f"/v1/rooms/{room}")).status_code == 204
    names = ("pv", "uv", "counters")
    assert pick(await api.read(f"/v1/rooms/{room}/stats"), *names) == (0, 0, {})
    assert pick(await api.read("/v1/site/stats"), *names) == (1, 1, {"sales": 4})
