"""Scripted audiences whose true figures are worked out by hand."""

import re
from datetime import date

import pytest

from presence_ws.features.counts.store import add_to_counter, record_view
from presence_ws.features.shows.store import start_show
from tests.history.harness import pick, sqlite_only

HOURS = 3600
FIGURE_KEYS = "}:(figures|members|crowd|uv|ips|unarchived|audiences|once|walks|restoring)"
FIGURES = ("pv", "uv", "ips", "peak", "watch_seconds")


async def test_three_days_in_shanghai(open_harness):
    harness = await open_harness("2026-04-30T20:00", timezone="Asia/Shanghai", lease=3600)
    await harness.join("show", "ann", address="home")
    await harness.until("2026-04-30T20:30")
    await harness.join("show", "guest:g", "bob", address="cafe")
    await harness.join("chat", "bob", address="cafe")
    harness.node.add_to_counter("show", "likes", 7)
    await harness.until("2026-04-30T21:00")
    await harness.leave("show", "guest:g", "bob")
    await harness.leave("chat", "bob")
    await harness.archive()
    assert harness.stats("show")["days"][0]["final"] is False

    # Ann stays over midnight, and does nothing at all on the second day until she leaves.
    await harness.until("2026-05-01T01:00")
    await harness.archive()
    assert pick(harness.stats("show"), *FIGURES) == (0, 1, 0, 1, HOURS)
    assert harness.days("ann", "2026-05") == ["2026-05-01"]
    await harness.until("2026-05-01T02:00")
    await harness.leave("show", "ann")
    await harness.until("2026-05-01T10:00")
    await harness.join("show", "cat", address="home")
    await harness.until("2026-05-01T10:10")
    await harness.leave("show", "cat")

    await harness.until("2026-05-02T09:00")
    await harness.join("show", "bob", "ann", address="office")
    harness.node.add_to_counter("show", "likes", 5)
    await record_view(harness.store, "article", "cat", "home", None)
    await harness.until("2026-05-02T09:30")
    await harness.leave("show", "bob")
    await harness.until("2026-05-02T10:00")
    await harness.archive()

    span = {"first": "2026-04-30", "last": "2026-05-02"}
    room = harness.stats("show", **span)
    assert [pick(day, *FIGURES, "counters", "final") for day in room["days"]] == [
        (3, 3, 2, 3, 5 * HOURS, {"likes": 7}, True),
        (1, 2, 1, 1, 2 * HOURS + 600, {}, True),
        (2, 2, 1, 2, 1.5 * HOURS, {"likes": 5}, False),
    ]
    assert pick(room, *FIGURES, "counters") == (6, 4, 3, 3, 8.5 * HOURS + 600, {"likes": 12})
    assert pick(harness.stats(**span), *FIGURES) == (8, 4, 3, 3, 9 * HOURS + 600)
    assert pick(harness.stats("chat", "article", "chat", **span), "pv", "uv") == (2, 2)
    listed = harness.stats_by_room(2, first=date(2026, 5, 1), last=date(2026, 5, 2))
    assert [pick(item, "room", "pv", "uv") for item in listed] == [
        ("article", 1, 1),
        ("show", 3, 3),
    ]

    assert harness.first("show") == [(1, "ann"), (2, "bob"), (3, "cat")]
    assert await harness.live("show") == (4, 3, {"likes": 12})
    assert harness.visits("show", viewer="ann") == [
        {"viewer": "ann", "profile": None, "room": "show", "joined_at": joined, "left_at": left}
        for joined, left in [
            ("2026-04-30T20:00:00.000+08:00", "2026-05-01T02:00:00.000+08:00"),
            ("2026-05-02T09:00:00.000+08:00", None),
        ]
    ]
    assert harness.visits(limit=2) == harness.visits(newest=True, limit=3)[::-1]
    assert (len(harness.visits()), harness.distinct(), harness.distinct("chat")) == (7, 4, 1)
    assert harness.distinct("show", since="2026-05-01", until="2026-05-02") == 2
    assert harness.distinct("show", since="2026-05-01T02:00", until="2026-05-01T10:00") == 0
    assert harness.distinct(since="2026-05-01T10:05") == 3
    assert [harness.distinct(since=time) for time in ("2026-05-02T10:00", "2026-05-03")] == [1, 0]
    assert harness.returning("2026-04-30", "2026-05-02") == ["ann", "bob"]
    assert harness.returning("2026-05-01", "2026-05-02") == ["ann", "cat"]
    assert harness.returning("2026-04-30", "2026-05-01", "2026-05-02") == ["ann"]
    assert harness.days("bob", "2026-04") == ["2026-04-30"]
    assert harness.days("guest:g", "2026-04") == []
    hourly = harness.series("show", "2026-04-30T19:00", "2026-05-01T03:00", HOURS)
    assert hourly == [(0, 0), (2, 3), *[(1, 1)] * 5, (0, 0)]


@sqlite_only
@pytest.mark.parametrize(
    ("eve", "day", "morrow", "hours"),
    [
        ("2026-03-07", "2026-03-08", "2026-03-09", 23),
        ("2026-10-31", "2026-11-01", "2026-11-02", 25),
    ],
)
async def test_a_day_with_a_clock_change_in_new_york(open_harness, eve, day, morrow, hours):
    harness = await open_harness(f"{eve}T23:30", timezone="America/New_York", lease=3600)
    await harness.join("show", "ann")
    await harness.until(f"{day}T23:59:59")
    await harness.join("show", "bob")
    await harness.wait(1)
    await harness.join("show", "cat")
    await harness.wait(60)
    await harness.archive()
    days = harness.stats("show", first=eve, last=morrow)["days"]
    assert [pick(each, "pv", "uv", "peak", "watch_seconds") for each in days] == [
        (1, 1, 1, 1800),
        (1, 2, 2, hours * HOURS + 1),
        (1, 3, 3, 180),
    ]
    assert harness.returning(day) == ["ann", "bob"]
    assert harness.distinct("show", since=day, until=morrow) == 2
    assert harness.days("bob", day[:7]) == [day, morrow]
    assert harness.first("show") == [(1, "ann"), (2, "bob"), (3, "cat")]


async def test_the_series_weighs_time_and_fills_quiet_minutes(open_harness):
    harness = await open_harness("2026-05-01T12:00:30")
    await harness.join("show", "ann", "bob")
    await harness.until("2026-05-01T12:03:15")
    await harness.leave("show", "bob")
    await harness.until("2026-05-01T12:04:20")
    await harness.archive()
    curve = harness.series("show", "2026-05-01T11:59", "2026-05-01T13:00")
    assert curve == [(0, 0), (1, 2), (2, 2), (2, 2), (1.25, 2), (1, 1)]
    assert harness.series("show", "2026-05-01T12:02", "2026-05-01T12:04", 120) == [(1.625, 2)]

    start = harness.moment("2026-05-01T12:00")
    samples = [(start + second * 1000, 4 if second < 30 else 2) for second in range(121)]
    harness.archiver.record_site(samples)
    harness.archiver.record_site(samples)
    assert harness.series(None, "2026-05-01T12:00", "2026-05-01T12:02") == [(3, 4), (2, 2)]
    assert pick(harness.stats(), "peak", "watch_seconds") == (4, 2 * 165 + 65)


async def test_a_new_show_counts_those_present_in_order_of_arrival(open_harness):
    harness = await open_harness()
    users = [f"user{n}" for n in range(1200, 0, -1)]
    await harness.join("show", "guest:first", "GUEST:1", *users)
    harness.node.add_to_counter("show", "likes", 3)
    await harness.leave("show", "GUEST:1", *users[:100])
    await harness.wait(1)
    before = await harness.live("show")

    show, at_start = await start_show(harness.store, "show", None)
    assert at_start == (1101, 1101, {})
    # The last to have come leaves before the seeding reaches them.
    await harness.leave("show", users[-1])
    await harness.join("show", "newcomer")
    await harness.settle()

    new, old = harness.shows("show")
    assert pick(old, "total", "peak", "counters") == (before.total, 1202, {"likes": 3})
    assert pick(new, "id", "started_at", "ended_at") == (str(show), old["ended_at"], None)
    assert pick(new, "total", "peak", "counters") == await harness.live("show")
    assert new["total"] == pytest.approx(1102, rel=0.02)
    assert harness.first("show") == list(enumerate(users[100:1100], 1))
    assert harness.first("show", int(old["id"])) == list(enumerate(["GUEST:1", *users[:999]], 1))


@sqlite_only
async def test_one_who_leaves_while_being_carried_still_counts(open_harness):
    harness = await open_harness("2026-05-01T23:59:59")
    users = [f"user{n}" for n in range(900)]
    await harness.join("show", *users)
    await start_show(harness.store, "show", None)
    harness.now += 2000
    await harness.leave("show", *users[:-151:-1])
    await harness.settle()
    assert (await harness.live("show")).total == 900
    assert harness.stats("show")["uv"] == harness.stats("show", first="2026-05-01")["uv"]
    assert harness.days(users[-1], "2026-05") == ["2026-05-01", "2026-05-02"]


@sqlite_only
async def test_total_is_exact_to_a_thousand_and_never_falls(open_harness, shared_cluster):
    harness = await open_harness(redis=shared_cluster)
    totals = []
    for start in range(0, 1500, 100):
        group = [f"guest:{n}" for n in range(start, start + 100)]
        await harness.join("show", "guest:0", *group)
        await harness.leave("show", "guest:0", *group)
        totals.append((await harness.live("show")).total)
    assert totals[:10] == list(range(100, 1001, 100))
    assert totals == sorted(totals)
    assert totals[-1] == pytest.approx(1500, rel=0.02)
    await harness.archive()
    assert harness.shows("show")[0]["total"] == totals[-1]


async def test_names_stay_themselves(open_harness):
    harness = await open_harness()
    rooms = ["A", "a", "a ", "á", "😀", "😁", "=1+1", "'); DROP TABLE presence_rooms; --", "%s :x"]
    users = [str(2**40), "0b8e6f3a-5f0e-4c56-9d7e-1f2a3b4c5d6e", "Bob", "bob", "bob ", "界" * 66]
    for number, room in enumerate(rooms, 1):
        await harness.join(room, *users[:number])
    await harness.archive()
    today = {"first": date(2026, 5, 1), "last": date(2026, 5, 1)}
    listed = harness.stats_by_room(4, **today)
    assert [(item["room"], item["pv"]) for item in listed] == sorted(
        (room, min(number, len(users))) for number, room in enumerate(rooms, 1)
    )
    assert harness.returning("2026-05-01") == sorted(users)
    assert harness.present("😁") == sorted(users)
    assert harness.distinct() == len(users)


@sqlite_only
async def test_a_hundred_thousand_viewers_are_counted_within_two_percent(open_harness, own_redis):
    harness = await open_harness(redis=own_redis)
    # Only the figures are under test, so the visits are left out.
    harness.store.configure(backlog=0)
    for room, viewers in (("show", range(70_000)), ("chat", range(65_000, 100_000))):
        for n in viewers:
            harness.node.join(room, f"guest:{n}")
    await harness.sync()
    await harness.archive()
    assert harness.stats()["uv"] == pytest.approx(100_000, rel=0.02)
    assert harness.stats("show", "chat")["uv"] == harness.stats()["uv"]
    assert 70_000 <= (await harness.live("show")).total <= 71_400


@sqlite_only
async def test_every_key_of_the_figures_expires(open_harness, own_redis):
    harness = await open_harness(redis=own_redis)

    def lasting():
        keys = [key for key in own_redis.call("KEYS", "*") if own_redis.call("TTL", key) < 0]
        return [key for key in keys if re.search(FIGURE_KEYS, str(key))]

    await harness.join("show", "ann")
    await start_show(harness.store, "show", "key")
    await add_to_counter(harness.store, "shop", "sales", 1, None)
    await harness.join("big", *(f"guest:{n}" for n in range(1100)))
    assert lasting() == []
    await harness.archive()
    own_redis.call("FLUSHALL")
    await harness.settle()
    assert (await harness.live("big")).total > 1000
    assert lasting() == []
