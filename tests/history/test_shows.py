"""Shows with scripted audiences: their reports, their attendance, and what those survive."""

import asyncio
import random

import pytest

from presence_ws.core.days import DAY
from presence_ws.features.counts.store import add_to_counter
from presence_ws.features.erasure.store import erase_room, erase_viewer
from presence_ws.features.shows.store import end_show, start_show
from presence_ws.history.archiving.shows import set_title
from presence_ws.history.schema import visits
from tests.history.fleet import ROOMS, SHOW
from tests.history.harness import SHARD, pick, sqlite_only
from tests.history.test_erasure import everything
from tests.history.test_stays import GRACE, RandomViewers, overlap

MINUTES = 60


async def start(harness, title=None, room="show"):
    return (await start_show(harness.store, room, None, title))[0]


async def end(harness, room="show"):
    return await end_show(harness.store, room, None)


def watched(harness, show="current", room="show", **filters):
    found = harness.attendance(room, show, **filters)
    return [pick(item, "viewer", "watch_seconds") for item in found]


def stayed(report):
    return [item["viewers"] for item in report["stayed"]]


def reports(harness, room="show"):
    """Of all shows, oldest first. They must read the same once they are stored."""

    def read():
        listed = harness.shows(room, off_air=True)[::-1]
        found = [harness.show(room, int(item["id"])) for item in listed]
        assert [each["watch_seconds"] for each in listed] == [r["watch_seconds"] for r in found]
        return found

    before = read()
    harness.settle_shows()
    assert read() == before
    return before


async def test_a_show_over_midnight_with_a_restart_and_a_flush(open_harness, own_redis):
    harness = await open_harness("2026-05-01T22:00", redis=own_redis, lease=1200)
    await start(harness, "Warm-up")
    await harness.join("show", "regular", "bob", "missed it")
    await harness.until("2026-05-01T22:10")
    await harness.leave("show", "bob", "missed it")
    await harness.until("2026-05-01T22:20:30")
    await end(harness)
    await harness.until("2026-05-01T22:25")
    await harness.join("show", "early")

    await harness.until("2026-05-01T22:30:15")
    show = await start(harness, "直播 😀")
    await harness.wait(15)
    await harness.join("show", "bob", "bob", "guest:g")
    await harness.wait(59)
    await harness.leave("show", "bob", "guest:g")
    await harness.until("2026-05-01T22:40:30")
    await harness.leave("show", "bob")
    await harness.archive()

    await harness.start_node()
    await harness.join("show", "regular", "early", resume=True)
    await harness.until("2026-05-01T23:10:15")
    await harness.leave("show", "early")
    await harness.archive()
    own_redis.call("FLUSHALL")
    await harness.sync()
    await harness.settle()

    await harness.until("2026-05-01T23:55")
    await harness.join("show", "bob", "Bob")
    await harness.until("2026-05-02T00:00:20")
    await harness.join("show", "late", "guest:h")
    await harness.until("2026-05-02T00:00:45")
    await harness.archive()
    assert (await end(harness)).title == "直播 😀"
    await harness.wait(5)
    await harness.join("show", "too", "late for", "it")
    await harness.wait(10)
    await harness.archive()

    warm_up, pause, main, after = reports(harness)
    assert [pick(each, "title", "off_air") for each in (warm_up, pause, main, after)] == [
        ("Warm-up", False),
        (None, True),
        ("直播 😀", False),
        (None, True),
    ]
    assert [item["id"] for item in harness.shows("show")] == [str(show), warm_up["id"]]
    assert watched(harness, show) == [
        ("regular", 90 * MINUTES + 30),
        ("early", 40 * MINUTES),
        ("bob", 10 * MINUTES + 345),
        ("Bob", 345),
        ("guest:g", 59),
        ("guest:h", 25),
        ("late", 25),
    ]
    assert pick(main, "watch_seconds", "mean", "total", "peak") == (9229, 1.7, 7, 5)
    assert pick(main, "users", "returning", "peak_at") == (5, 2, "2026-05-02T00:00:20.000Z")
    assert stayed(main) == [4, 4, 3, 2, 1]
    assert pick(warm_up, "watch_seconds", "users", "returning") == (2430, 3, 0)
    assert pick(pause, "watch_seconds", "peak_at") == (585 + 315, "2026-05-01T22:25:00.000Z")
    assert pick(after, "watch_seconds", "users", "returning") == (5 * 15 + 3 * 10, 7, 4)
    days = harness.stats("show", first="2026-05-01", last="2026-05-02")
    assert days["watch_seconds"] == 2430 + 900 + 9229 + 105

    [bob] = harness.attendance("show", show, viewer="bob")
    assert pick(bob, "first_at", "last_at") == ("2026-05-01T22:30:30.000Z", main["ended_at"])
    assert harness.attendance("show", show)[0]["first_at"] == main["started_at"]
    assert [name for name, _ in watched(harness, show, min_ms=345_000)][-1] == "Bob"
    assert len(watched(harness, show, users=True)) == main["users"]


async def test_shows_agree_with_the_days_after_an_outages_corrections(open_fleet):
    """The shows are settled while one node is cut off, which leaves them wrong until it is back."""
    fleet = await open_fleet("2026-05-01T23:58", grace=GRACE)
    harness, lone = fleet.harness, await fleet.start_node(behind_line=True)
    other = await fleet.start_node()
    lone.join("ann")
    other.join("bob")
    await fleet.wait(10)
    fleet.cut_off(lone)
    await fleet.wait(30, stride=5)
    show = await start(harness, room=SHOW)
    lone.join("cat")
    await fleet.wait(20, stride=5)
    lone.leave("cat")
    await fleet.wait(70, stride=5)
    await end(harness, SHOW)
    await harness.archive()
    assert pick(reports(harness, SHOW)[1], "watch_seconds", "users") == (90, 1)

    fleet.let_in(lone)
    await fleet.settle()
    found = reports(harness, SHOW)
    assert watched(harness, show, SHOW) == [("ann", 90), ("bob", 90), ("cat", 20 + GRACE)]
    assert [each["watch_seconds"] for each in found] == [80, 203, 80]
    assert pick(found[1], "users", "returning", "total", "peak") == (3, 0, 3, 3)
    assert pick(harness.shows(SHOW)[0], "total", "peak") == (3, 3)
    assert harness.stats(SHOW, first="2026-05-01", last="2026-05-02")["watch_seconds"] == 363


@sqlite_only
@pytest.mark.parametrize("fault", ["its data", "nothing", "a snapshot", "a flush"])
async def test_random_audiences_add_up(open_fleet, fault):
    fleet = await open_fleet("2026-05-01T23:59", grace=GRACE)
    harness, audience = fleet.harness, RandomViewers(fleet, random.Random(fault))
    await fleet.start_node()
    await fleet.start_node()
    fleet.snapshot()

    async def change_shows(change):
        for room in ROOMS:
            await asyncio.to_thread(harness.archiver.copy, SHARD, [room])
            await change(harness, room=room)
        await harness.archive()
        harness.settle_shows()

    for room in ROOMS:
        fleet.nodes[0].join("host", room=room)
    await fleet.wait(0)
    await audience.churn(20)
    await change_shows(start)
    await audience.churn(10)
    if fault == "a flush":
        fleet.redis.call("FLUSHALL")
    else:
        fleet.stop_redis(fault)
        await audience.churn(40)
        await fleet.start_redis()
    await audience.churn(4)
    await change_shows(end)
    await audience.churn(20)
    await change_shows(start)
    await fleet.settle()

    for room in ROOMS:
        now = (harness.now - fleet.began) / 1000
        spans = [(came, went or now) for came, went in fleet.spans(room=room)]
        found = reports(harness, room)
        edges = [0, *((int(each["id"]) - fleet.began) / 1000 for each in found[1:]), now]
        assert [each["off_air"] for each in found] == [False, False, True, False]
        for each, since, until in zip(found, edges, edges[1:], strict=False):
            attended = watched(harness, int(each["id"]), room)
            assert each["watch_seconds"] == overlap(spans, since, until)
            assert each["watch_seconds"] == sum(seconds for _, seconds in attended)
            assert each["users"] == len(attended) <= each["total"]
        days = harness.stats(room, first="2026-05-01", last="2026-05-02")
        assert days["watch_seconds"] == overlap(spans, 0, now)


@sqlite_only
async def test_a_room_that_opens_during_an_outage_has_it_all_in_its_first_show(open_fleet):
    fleet = await open_fleet()
    node = await fleet.start_node()
    await fleet.harness.archive()
    fleet.stop_redis()
    await fleet.wait(10, stride=5)
    node.join("ann")
    await fleet.wait(60, stride=10)
    await fleet.start_redis()
    await fleet.settle()
    assert pick(fleet.harness.show(SHOW), "watch_seconds", "mean") == (100, 1)
    assert watched(fleet.harness, room=SHOW) == [("ann", 100)]


@sqlite_only
async def test_titles_and_ends_come_back_after_a_flush(open_harness, own_redis):
    harness = await open_harness(redis=own_redis)
    for room in ("ended", "renamed"):
        await start(harness, "First try", room)
    await end(harness, "ended")
    await harness.archive()
    with harness.database.writing() as connection:
        set_title(connection, "renamed", None, "Second try")
    await add_to_counter(harness.store, "renamed", "likes", 1, None)
    await harness.archive()
    own_redis.call("FLUSHALL")
    await harness.sync()
    await harness.settle()

    for room in ("ended", "renamed"):
        ended = await end(harness, room)
    assert (ended.title, ended.figures.counters) == ("Second try", {"likes": 1})
    await harness.archive()
    for room, title in (("ended", "First try"), ("renamed", "Second try")):
        found = harness.shows(room, off_air=True)
        assert [pick(each, "title", "off_air") for each in found] == [(None, True), (title, False)]


async def watch_for(harness, seconds, *viewers, room="show"):
    await harness.join(room, *viewers)
    await harness.wait(seconds)
    await harness.leave(room, *viewers)


async def test_totals_outlive_retention_and_erasure_and_names_do_not(open_harness):
    harness = await open_harness(retention_days=10, lease=600)
    await watch_for(harness, 90, "old-ann", "old-bob")
    await watch_for(harness, 70, "old-ann", room="never ended")
    show = await start(harness)
    await watch_for(harness, 310, "old-ann", "old-cat", "guest:old")
    await start(harness)
    await watch_for(harness, 65, "old-cat")
    await harness.archive()
    first = int(harness.shows("show")[-1]["id"])
    before = harness.show("show", first)
    await erase_viewer(harness.store, "old-bob", 0)
    await harness.archive()
    assert harness.show("show", first) == before
    assert watched(harness, first) == [("old-ann", 90)]
    assert "old-bob" not in everything(harness)

    harness.now += 12 * DAY
    await harness.settle()
    before = reports(harness), reports(harness, "never ended")
    harness.expire()
    assert (reports(harness), reports(harness, "never ended")) == before
    assert [pick(each, "watch_seconds", "users", "returning") for each in before[0]] == [
        (180, 2, 0),
        (930, 2, 0),
        (65, 1, 1),
    ]
    assert not any("partial" in each for room in before for each in room)
    assert harness.attendance("show", show) == []
    assert "old-" not in everything(harness)

    # Whether this one was among those counted before can no longer be told.
    await watch_for(harness, 400, "new", room="never ended")
    await harness.archive()
    report = harness.show("never ended")
    assert pick(report, "watch_seconds", "users", "partial") == (470, 1, True)
    assert stayed(report) == [1, 1, 0, 0, 0]


@sqlite_only
async def test_a_shows_curve_says_so_when_its_edges_have_lost_their_visits(open_harness):
    harness = await open_harness("2026-05-01T12:00:20", retention_days=10, lease=600)
    show = await start(harness)
    await watch_for(harness, 200, "ann")
    span = {"since": show, "until": await start(harness), "step": 60_000}
    # Visits go by the moment, and the curve only with its whole day.
    harness.now += 10 * DAY + DAY // 24
    await harness.settle()
    await harness.archive()
    harness.expire()
    curve = harness.report("series", name="show", cut=True, after=None, limit=10, **span)
    assert [item["peak"] for item in curve.fields["items"]] == [0, 1, 1, 0]
    assert [cause for _, _, cause in curve.coverage.gaps].count("retention") == 1


@sqlite_only
async def test_shows_that_lost_their_visits_before_they_were_settled_say_so(open_harness):
    """As those of the first release may have."""
    harness = await open_harness(retention_days=10, lease=600)
    await watch_for(harness, 100, "ann")
    await start(harness)
    await watch_for(harness, 200, "bob")
    harness.now += 12 * DAY
    await harness.settle()
    await watch_for(harness, 300, "cat")
    await start(harness)
    await watch_for(harness, 400, "cat")
    await harness.archive()
    with harness.database.writing() as connection:
        connection.execute(visits.delete().where(visits.c.viewer != "cat"))
        connection.exec_driver_sql(f"DELETE FROM presence_minutes WHERE at < {harness.now - DAY}")
    assert [
        (*pick(each, "watch_seconds", "users"), "partial" in each) for each in reports(harness)
    ] == [(0, 0, True), (300, 1, True), (400, 1, False)]


@sqlite_only
async def test_those_still_watching_are_listed_once_while_time_passes(open_harness):
    harness = await open_harness()
    for number in range(4):
        await harness.join("show", f"user{number}")
        await harness.wait(1)
    await harness.archive()
    options = {"name": "show", "show": "current", "min_ms": 0, "viewer": None, "users": False}
    first, _, after = harness.report("attendance", after=None, limit=2, **options)
    await harness.join("show", "newcomer")
    await harness.wait(5)
    await start(harness)
    await harness.archive()
    second = harness.report("attendance", after=after, limit=2, **options).fields
    assert [item["watch_seconds"] for item in first["items"] + second["items"]] == [4, 3, 2, 1]


@sqlite_only
async def test_erasing_a_room_takes_its_titles(open_harness):
    harness = await open_harness()
    await start(harness, "A secret")
    await end(harness)
    await harness.archive()
    await erase_room(harness.store, "show")
    await harness.wait(1)
    await harness.join("show", "ann")
    await harness.archive()
    assert pick(harness.show("show"), "title", "off_air") == (None, False)
    assert "secret" not in everything(harness)
