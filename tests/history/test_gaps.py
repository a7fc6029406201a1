"""Answers say which times history lacks, and only those."""

from datetime import date

import pytest

from presence_ws.core.days import DAY, SECOND
from presence_ws.history import gaps, schema
from presence_ws.keys.room_filter import RoomFilter
from tests.history.harness import sqlite_only

FIRST_DAY, LATER_DAY = "2026-05-01", "2026-06-20"
OF_NAMES = {"series", "site series", "visits", "site visits", "returning", "days"}
OF_FIGURES = {"stats", "site stats", "rooms"}


async def watch(harness, room, *viewers, seconds=10):
    await harness.join(room, *viewers)
    await harness.wait(seconds)
    await harness.leave(room, *viewers)
    await harness.archive()


async def skip_to(harness, time):
    harness.now = harness.moment(time)
    await harness.settle()


def is_partial(report):
    return any(cause != "server_down" for _, _, cause in report.coverage.gaps)


def marked(harness, text, room="show"):
    """Which questions about that day get a partial answer."""
    day, calendar = date.fromisoformat(text), harness.store.calendar
    page, days = {"after": None, "limit": 5}, {"first": day, "last": day}
    span = {"since": calendar.start_of(day), "until": calendar.end_of(day), **page}
    search = {"viewer": None, "users": False, "newest": False, "distinct": False, **span}
    questions = {
        "stats": ("stats", {"names": [room], **days}),
        "site stats": ("stats", {"names": [], **days}),
        "rooms": ("stats_by_room", {"wanted": RoomFilter(), **days, **page}),
        "series": ("series", {"name": room, "step": DAY, **span}),
        "site series": ("series", {"name": None, "step": DAY, **span}),
        "visits": ("visits", {"name": room, **search}),
        "site visits": ("visits", {"name": None, **search}),
        "returning": ("returning", {"days": [day], **page}),
        "days": ("days", {"viewer": "ann", "month": day.replace(day=1)}),
    }
    return {
        name
        for name, (kind, options) in questions.items()
        if is_partial(harness.report(kind, **options))
    }


def marked_of_show(harness, room="show", show="current"):
    page = {"after": None, "limit": 5}
    questions = {
        "shows": {"off_air": False, **page},
        "show_report": {"show": show},
        "attendance": {"show": show, "min_ms": 0, "viewer": None, "users": False, **page},
        "first": {"show": show, "viewer": None, **page},
    }
    return {
        kind
        for kind, options in questions.items()
        if is_partial(harness.report(kind, name=room, **options))
    }


async def test_retention_marks_what_it_deleted_and_nothing_else(open_harness):
    harness = await open_harness(retention_days=10)
    await watch(harness, "show", "ann", "guest:g")
    harness.expire()
    assert marked(harness, FIRST_DAY) == marked(harness, "2020-01-01") == set()
    assert marked_of_show(harness) == set()

    await skip_to(harness, f"{LATER_DAY}T12:00")
    await watch(harness, "young", "bob")
    harness.expire()
    # Raising it brings nothing back.
    for days in (10, 365):
        harness.store.set_retention(days)
        harness.expire()
        assert marked(harness, FIRST_DAY) == OF_NAMES
        assert marked_of_show(harness) == {"attendance", "first"}
    assert marked(harness, LATER_DAY) == {"days"}, "its month reaches back to the cutoff"
    assert marked(harness, "2020-01-01") == marked_of_show(harness, "young") == set()
    assert marked(harness, FIRST_DAY, "young") == OF_NAMES - {"series", "visits"}

    span = {"since": 0, "until": harness.now, "step": 400 * DAY, "after": None, "limit": 1}
    edges = harness.moment(f"{FIRST_DAY}T12:00"), harness.moment("2026-06-10T00:00")
    stopped = edges[0] + 10 * SECOND, harness.moment(f"{LATER_DAY}T12:00:02")
    found = harness.report("series", name="show", **span).coverage.gaps
    assert found == ((*edges, "retention"), (*stopped, "server_down"))


@pytest.mark.parametrize("copied_by", ["round", "room"])
async def test_an_emptied_database_marks_all_that_came_before(open_harness, copied_by):
    harness = await open_harness()
    await watch(harness, "show", "ann")
    with harness.database.writing() as connection:
        for table in set(schema.metadata.sorted_tables) - {schema.version}:
            connection.execute(table.delete())
    harness.database.open()
    if copied_by == "room":
        await harness.copy("show")
    else:
        await harness.archive()
    await watch(harness, "show", "bob", seconds=0)
    noticed_at = harness.now
    assert marked(harness, FIRST_DAY) == OF_NAMES | OF_FIGURES
    assert marked_of_show(harness) == {"shows", "show_report", "attendance", "first"}
    assert harness.stats()["days"][0]["partial"] is harness.shows("show")[0]["partial"] is True

    await harness.archive()
    await skip_to(harness, f"{LATER_DAY}T12:00")
    await watch(harness, "show", "ann")
    assert marked(harness, LATER_DAY) == set()
    assert [gap for gap in harness.gaps() if gap.is_loss] == [(0, noticed_at, "database_lost")]


@sqlite_only
async def test_a_restored_backup_lacks_only_the_time_since(open_harness, tmp_path):
    harness = await open_harness()
    await watch(harness, "show", "ann")
    harness.database.engine.dispose()
    backup = (file := tmp_path / "history.db").read_bytes()
    await skip_to(harness, f"{LATER_DAY}T12:00")
    await watch(harness, "show", "ann")
    harness.database.engine.dispose()
    file.write_bytes(backup)
    await harness.archive()
    assert marked(harness, LATER_DAY) == OF_NAMES | OF_FIGURES
    assert marked(harness, "2026-04-30") == set()


@sqlite_only
async def test_what_went_to_another_database_by_mistake_is_a_gap(open_harness, tmp_path):
    harness = await open_harness()
    for _ in range(5):
        await watch(harness, "show", "ann")
    mistaken = await open_harness(f"{LATER_DAY}T12:00", database=f"sqlite:///{tmp_path}/typo.db")
    await watch(mistaken, "show", "bob")

    await harness.start_node()
    await skip_to(harness, "2026-07-01T12:00")
    assert marked(harness, LATER_DAY) == OF_NAMES | OF_FIGURES
    assert marked(harness, "2026-04-30") == marked(harness, "2026-07-02") - {"days"} == set()


@sqlite_only
async def test_a_redis_that_lost_its_data_is_no_lost_database(open_harness, own_redis):
    harness = await open_harness(redis=own_redis)
    await watch(harness, "show", "ann")
    archived_at = harness.now
    await harness.wait(4)
    own_redis.call("FLUSHALL")
    await watch(harness, "show", *(f"user{n}" for n in range(50)))
    await harness.settle()
    [(since, until, cause)] = harness.gaps()
    assert (since, cause) == (archived_at, "store_lost")
    assert archived_at + 4 * SECOND <= until <= archived_at + 14 * SECOND
    assert marked(harness, FIRST_DAY) == OF_NAMES | OF_FIGURES
    assert marked(harness, "2026-04-30") == set()


@sqlite_only
async def test_too_many_gaps_grow_together_and_lose_no_time(open_harness):
    harness = await open_harness()
    with harness.database.writing() as connection:
        for since in (0, 100, 120, 300, 300, 305):
            gaps.record_gap(connection, since, since + 10, "backlog", most=3)
        found = gaps.merged(gaps.read_gaps(connection, [gaps.EVERYWHERE], gaps.Data.CURVE))
    assert [gap[:2] for gap in found] == [(0, 10), (100, 130), (300, 315)]


@sqlite_only
async def test_times_with_no_node_never_grow_together(open_harness):
    harness = await open_harness()
    with harness.database.writing() as connection:
        for since, until in ((0, 30), (40, 50), (60, 80)):
            gaps.record_gap(connection, since, until, "server_down", most=2)
    assert [gap[:2] for gap in harness.gaps()] == [(0, 30), (60, 80)]
