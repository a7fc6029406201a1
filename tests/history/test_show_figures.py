"""Every figure of a show against a plain model, with tallies and without."""

import random
from itertools import pairwise

import pytest
from sqlalchemy import event, func, select

from presence_ws.core.days import DAY
from presence_ws.core.errors import StoreUnavailable
from presence_ws.features.erasure.store import erase_room, erase_viewer
from presence_ws.history import schema, tallying
from presence_ws.history.profiles import save_profiles
from presence_ws.history.reports import tally, visits
from tests.history.harness import pick, sqlite_only
from tests.history.show_model import ROOM, USERS, ModelRoom
from tests.history.test_erasure import everything
from tests.history.test_shows import end, start, stayed, watch_for, watched


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    monkeypatch.setattr(tallying, "STEP", 2)


def tallied(harness):
    with harness.database.reading() as connection:
        return connection.scalar(select(func.count()).select_from(schema.attendees))


async def open_model(open_harness, seed):
    harness = await open_harness("2026-05-01T23:45:17", lease=3600)
    with harness.database.writing() as connection:
        save_profiles(connection, [("004217", 1, '{"name":"Éva 7"}', harness.now)])
    return ModelRoom(harness, random.Random(seed))


def check_attendance(model, show):
    harness, show_id = model.harness, show.since * 1000
    as_text = harness.store.calendar.format
    rows = [
        (
            viewer,
            len(there),
            len(active),
            as_text(min(there) * 1000),
            as_text(max(there) * 1000 + 1000),
        )
        for viewer, (there, active) in model.attendees(show).items()
    ]
    rows.sort(key=lambda row: (-row[1], row[0]))
    for filters, is_wanted in (
        ({}, lambda row: True),
        ({"users": True}, lambda row: row[0] in USERS),
        ({"min_ms": 60_000, "min_active_ms": 30_000}, lambda row: row[1] >= 60 and row[2] >= 30),
        ({"part": "éva"}, lambda row: row[0] in ("ÉVA", "004217")),
        ({"part": "%"}, lambda row: row[0] == "100%"),
        ({"viewer": "ann"}, lambda row: row[0] == "ann"),
    ):
        wanted = list(filter(is_wanted, rows))
        found = harness.attendance(ROOM, show_id, limit=5, **filters)
        names = ("viewer", "watch_seconds", "active_seconds", "first_at", "last_at")
        assert [pick(item, *names) for item in found] == wanted, filters
        options = {"min_ms": 0, "viewer": None, "users": False, "after": None, "limit": 1} | filters
        page = harness.report("attendance", name=ROOM, show=show_id, **options).fields
        assert page["total"] == len(wanted), filters


def check_report(model, show):
    report, counts = model.harness.show(ROOM, show.since * 1000), model.counts(show)
    attendees, peak = model.attendees(show), max(counts.values())
    assert pick(report, "total", "users", "returning", "watch_seconds", "mean", "peak") == (
        len(attendees),
        len(attendees.keys() & set(USERS)),
        len(model.returning(show)),
        sum(counts.values()),
        round(sum(counts.values()) / len(counts), 3),
        peak,
    )
    reached = model.harness.store.calendar.format(max(counts, key=counts.get) * 1000)
    assert report["peak_at"] == (reached if peak else None)
    times = [len(there) for there, _ in attendees.values()]
    assert stayed(report) == [
        sum(each >= least for each in times) for least in tally.STAYED_SECONDS
    ]


def check_curve(model, show, step):
    counts, until = model.counts(show), show.until or model.now
    edges = [show.since, *range(show.since - show.since % 60 + step, until, step), until]
    wanted = []
    for since, stop in pairwise(edges):
        own = [counts[second] for second in range(since, stop)]
        at = model.harness.store.calendar.format(since * 1000)
        wanted.append((at, round(sum(own) / len(own), 3), max(own), *model.turnover(since, stop)))
    span = {"since": show.since * 1000, "until": until * 1000, "step": step * 1000}
    found = model.harness.items("series", 40, name=ROOM, cut=True, **span)
    assert [pick(item, "at", "mean", "peak", "joined", "left") for item in found] == wanted


@pytest.mark.parametrize(
    ("database", "seed"),
    [("sqlite", 0), ("sqlite", 1), ("sqlite", 2), ("postgresql", 3), ("mariadb", 4)],
    indirect=["database"],
)
async def test_random_shows_agree_with_a_plain_model(open_harness, seed):
    model = await open_model(open_harness, seed)
    harness, chance = model.harness, model.chance
    for number in range(1, 101):
        await model.act()
        if number % 10:
            continue
        await harness.archive()
        # The last visits are left beyond the tally.
        if number % 20:
            harness.tally_shows()
            harness.settle_shows()
        for show in model.shows if number == 100 else chance.sample(model.shows, 1):
            check_attendance(model, show)
            check_report(model, show)
            for step in (60, 1200):
                check_curve(model, show, step)
    assert tallied(harness)


@sqlite_only
async def test_no_figure_of_a_show_reads_the_visits_of_every_room(open_harness):
    model = await open_model(open_harness, 5)
    harness, steps = model.harness, set()

    @event.listens_for(harness.database.engine, "before_cursor_execute")
    def note_plan(connection, cursor, statement, values, context, is_many):
        if statement.startswith("SELECT"):
            plan = cursor.connection.execute(f"EXPLAIN QUERY PLAN {statement}", values)
            steps.update(row[-1] for row in plan if "_visits" in row[-1])

    for _ in range(60):
        await model.act()
    await harness.archive()
    harness.tally_shows()
    for show in model.shows:
        check_attendance(model, show)
        check_report(model, show)
        check_curve(model, show, 1200)
    assert steps and not [step for step in steps if step.startswith("SCAN")]


async def test_a_tally_forgets_what_is_erased_or_expires(open_harness):
    harness = await open_harness(retention_days=10, lease=3600)
    for viewer in ("old-ann", "gone-bob", "both", "old-ann", "gone-bob", "old-cat", "old-dan"):
        await watch_for(harness, 100, viewer)
    harness.now += 6 * DAY
    await harness.settle()
    for viewer in ("both", "new", "new", "new", "new"):
        await watch_for(harness, 10, viewer)
    await harness.archive()
    harness.tally_shows()
    assert tallied(harness) == 6

    await erase_viewer(harness.store, "gone-bob", 0)
    await harness.archive()
    assert "gone-" not in everything(harness)
    assert pick(harness.show(ROOM), "total", "users") == (6, 5)

    harness.now += 6 * DAY
    await harness.settle()
    harness.expire()
    assert "old-" not in everything(harness)
    assert watched(harness) == [("new", 40), ("both", 10)]

    await erase_room(harness.store, ROOM)
    await harness.archive()
    assert tallied(harness) == 0


@sqlite_only
async def test_later_pages_keep_their_moment_while_the_tally_moves_on(open_harness):
    harness = await open_harness()
    for viewer in "abcde":
        await harness.join(ROOM, viewer)
        await harness.wait(1)
    await harness.archive()
    options = {"name": ROOM, "show": "current", "min_ms": 0, "viewer": None, "users": False}
    after = harness.report("attendance", after=None, limit=2, **options).after
    await harness.wait(9)
    await harness.leave(ROOM, *"abcde")
    for viewer in ("late", "e", "later", "e", "latest"):
        await watch_for(harness, 2, viewer)
    await harness.archive()
    harness.tally_shows()
    assert tallied(harness) > 5
    rest = harness.report("attendance", after=after, limit=9, **options).fields["items"]
    assert [pick(item, "viewer", "watch_seconds") for item in rest] == [
        ("c", 3),
        ("d", 2),
        ("e", 1),
    ]


@sqlite_only
async def test_a_show_that_is_far_ahead_of_its_tally_says_so_until_that_has_caught_up(
    open_harness, monkeypatch
):
    monkeypatch.setattr(tally, "MOST_UNTALLIED", 3)
    harness = await open_harness()
    for viewer in "abcdef":
        await watch_for(harness, 1, viewer)
    await harness.archive()
    with pytest.raises(StoreUnavailable, match="still being added up"):
        harness.show(ROOM)
    list(tallying.Tallier(harness.database, harness.store.calendar, harness.now, DAY).keep_up())
    assert harness.show(ROOM)["users"] == 6


async def test_a_tally_follows_an_audience_that_leaves_after_the_last_arrival(open_harness):
    harness = await open_harness()
    await harness.join(ROOM, *"abcdefghi")
    for viewer in "abcdefghi":
        await harness.wait(1)
        await harness.leave(ROOM, viewer)
    await harness.wait(1)
    await harness.archive()
    harness.tally_shows()
    assert tallied(harness) == 9


@sqlite_only
async def test_visits_from_before_away_time_was_kept_have_no_active_time(open_harness):
    harness = await open_harness()
    await watch_for(harness, 5, "ann", "bob")
    await harness.archive()
    with harness.database.writing() as connection:
        connection.execute(schema.visits.update().values(away=None))
    await watch_for(harness, 7, "ann", "cat")
    await harness.archive()
    found = [pick(item, "viewer", "active_seconds") for item in harness.attendance(ROOM)]
    assert found == [("ann", None), ("cat", 7), ("bob", None)]
    assert watched(harness, min_active_ms=1000) == [("cat", 7)]


@sqlite_only
async def test_a_first_show_that_somebody_started_counts_for_returning(open_harness, own_redis):
    harness = await open_harness(redis=own_redis)
    await start(harness)
    await harness.join(ROOM, "ann")
    await harness.archive()
    own_redis.call("FLUSHALL")
    await harness.sync()
    await harness.settle()
    await end(harness)
    await harness.wait(1)
    await start(harness)
    await harness.wait(1)
    await harness.archive()
    assert harness.show(ROOM)["returning"] == 1


async def test_viewers_of_very_many_visits_are_counted_on_request(open_harness, monkeypatch):
    monkeypatch.setattr(visits, "MOST_COUNTED", 3)
    harness = await open_harness(lease=3600)
    await watch_for(harness, 7200, "long")
    for viewer in "aba":
        await watch_for(harness, 1, viewer)
    await harness.join(ROOM, "a", "c")
    await harness.archive()
    search = {"name": ROOM, "viewer": None, "users": False, "newest": False, "distinct": True}
    search |= {"since": harness.now - 60_000, "until": None, "after": None, "limit": 1}
    assert harness.report("visits", **search).fields["distinct"] is None
    assert harness.report("visits", at_any_cost=True, **search).fields["distinct"] == 4
