"""What strangers can make SQL keep is bounded, and the least watched goes first."""

import pytest
from sqlalchemy import func, select

from presence_ws.history import schema
from presence_ws.history.archiving import guest_bounds
from tests.history.harness import pick, sqlite_only
from tests.history.test_gaps import FIRST_DAY, is_partial, marked, marked_of_show, skip_to, watch
from tests.history.test_shows import start


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(guest_bounds, "ALLOWANCE", 1)
    monkeypatch.setattr(guest_bounds, "IN_LIST", 7)
    monkeypatch.setattr(guest_bounds, "ROOMS_PER_BATCH", 2)


def rows_in(harness, table):
    with harness.database.reading() as connection:
        return connection.scalar(select(func.count()).select_from(table))


async def test_a_flood_of_guests_costs_the_briefest_visits_of_its_own_day(open_harness, caplog):
    harness = await open_harness("2026-04-30T12:00", lease=600)
    real = [f"guest:real{n}" for n in range(30)]
    for viewer in real:
        await harness.join("show", viewer, address=viewer)
    await harness.leave("show", *real)
    await skip_to(harness, f"{FIRST_DAY}T12:00")
    await watch(harness, "show", "ann", seconds=0)
    await watch(harness, "show", "guest:long", seconds=400)
    await watch(harness, "show", *(f"guest:brief{n}" for n in range(20)), seconds=1)
    await watch(harness, "show", *(f"guest:longer{n}" for n in range(20)), seconds=70)
    await watch(harness, "quiet", "guest:long", seconds=100)
    ended = int(harness.shows("show")[0]["id"])
    await start(harness)
    await watch(harness, "show", *(f"guest:late{n}" for n in range(5)), seconds=65)
    harness.enforce(max_visits=10)
    assert len(harness.visits()) == 78, "an outage may yet have the last hour drawn again"

    await skip_to(harness, f"{FIRST_DAY}T15:00")

    def figures():
        return (
            harness.stats(),
            harness.stats("show"),
            harness.show("show", ended),
            harness.show("show"),
        )

    before = figures()
    harness.enforce(max_visits=10)
    kept = [visit["viewer"].rstrip("0123456789") for visit in harness.visits()]
    assert kept == [*["guest:real"] * 30, "ann", "guest:long", *["guest:longer"] * 9, "guest:long"]
    assert figures() == before
    assert "36 least watched visits of guests" in caplog.text
    assert marked(harness, FIRST_DAY) == {"visits", "site visits"}
    assert marked(harness, FIRST_DAY, "quiet") == {"site visits"}
    assert marked(harness, "2026-04-30") == set()
    assert marked_of_show(harness, show=ended) == {"attendance"}
    search = {"since": None, "until": None, "newest": False, "distinct": False, "viewer": None}
    of_users = harness.report("visits", name="show", users=True, after=None, limit=9, **search)
    assert not is_partial(of_users)

    # The show goes on, and what is counted from its visits is now only a minimum.
    await watch(harness, "show", "guest:next", seconds=65)
    assert pick(harness.show("show"), "total", "watch_seconds", "partial") == (6, 390, True)
    assert marked_of_show(harness) == {"attendance", "show_report"}


async def test_the_curves_of_the_least_watched_guest_rooms_go_first(open_harness):
    harness = await open_harness(f"{FIRST_DAY}T23:50", lease=600)
    await harness.join("overnight", "guest:a")
    await harness.until("2026-05-02T00:10")
    await harness.leave("overnight", "guest:a")
    await harness.join("real", *(f"guest:{n}" for n in range(20)))
    for _ in range(5):
        for room, viewer in (("overnight", "guest:a"), ("real", "guest:a"), ("signed", "ann")):
            await watch(harness, room, viewer, seconds=20)
    await harness.leave("real", *(f"guest:{n}" for n in range(20)))
    await skip_to(harness, "2026-05-03T02:00")

    def curves(*rooms):
        return [harness.series(room, "2026-05-02T00:09", "2026-05-02T00:17") for room in rooms]

    figures, before = harness.stats("overnight", first="2026-05-02"), curves("real", "signed")
    assert curves("overnight") != [[(0, 0)] * 8]
    harness.enforce(max_visits=3)
    assert curves("overnight", "real", "signed") == [[(0, 0)] * 8, *before]
    assert harness.series("overnight", "2026-05-01T23:59", "2026-05-02T00:00") == [(1, 1)]
    assert harness.stats("overnight", first="2026-05-02") == figures
    assert "series" in marked(harness, "2026-05-02", "overnight")
    assert not {"series", "site series"} & marked(harness, "2026-05-02", "real")


@sqlite_only
async def test_made_up_rooms_that_are_used_every_day_do_not_pile_up_days(open_harness, monkeypatch):
    monkeypatch.setattr(guest_bounds, "DAYS_PER_ROOM", 1)
    harness = await open_harness(lease=600)
    for day in range(1, 5):
        await skip_to(harness, f"2026-05-0{day}T12:00")
        await watch(harness, "real", "guest:a", seconds=100)
        for number in range(3):
            await watch(harness, f"made-up{number}", "guest:a", seconds=1 + number)
    span = {"first": FIRST_DAY, "last": "2026-05-04"}
    before = harness.stats(**span), harness.stats("real", **span)
    harness.enforce(max_rooms=4)
    assert rows_in(harness, schema.days) == 4 + 4 + 3 + 4, (
        "the site, today, the allowance, the limit"
    )
    assert (harness.stats(**span), harness.stats("real", **span)) == before
    assert marked(harness, FIRST_DAY, "made-up0") == {"stats", "rooms", "series"}
    assert marked(harness, FIRST_DAY, "real") == {"rooms"}
