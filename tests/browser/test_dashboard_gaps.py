"""The dashboard draws a gap in history as a gap, and says why figures are partial."""

import asyncio
from datetime import UTC, datetime

import pytest
from playwright.async_api import expect

from presence_ws.core.days import DAY, HOUR, MINUTE, Calendar
from presence_ws.core.ids import shard_of
from presence_ws.history import schema
from presence_ws.history.database import Database
from presence_ws.history.gaps import record_gap
from presence_ws.history.rows import DayRow, RoomRow
from presence_ws.settings import Settings
from tests.browser.dashboard import button, card, figure, go, sign_in
from tests.browser.support import JWT_KEY, token

pytestmark = pytest.mark.asyncio(loop_scope="module")

CALENDAR = Calendar("UTC")
TODAY = CALENDAR.start_of(datetime.now(UTC).date())
START = TODAY - 4 * DAY
FIRST, LOST, LAST = (CALENDAR.day_of(START + days * DAY) for days in range(3))


@pytest.fixture(scope="module")
def server(serve_for_module):
    """Of three days with viewers all along, the second is lost. Before them no node ran."""
    server = serve_for_module(jwt_key=JWT_KEY, guest_room="*")
    database = Database(Settings(database=server.flags["database"], prefix=server.flags["prefix"]))
    room = RoomRow(10**9, "lobby", shard_of("lobby"), kept=True)
    with database.writing() as connection:
        connection.execute(schema.rooms.insert(), vars(room))
        for start in (START, START + 2 * DAY):
            day = DayRow(room.id, CALENDAR.day_of(start), pv=50, uv=40, peak=33, watch_ms=DAY)
            connection.execute(schema.days.insert(), vars(day))
            counts = [(start + hour * HOUR, 10 + hour) for hour in range(24)]
            for at, count in [*counts, (start + DAY, 0)]:
                row = {"viewer_ms": count * MINUTE, "peak": count, "closing": count}
                connection.execute(schema.minutes.insert(), {"room_id": room.id, "at": at, **row})
        record_gap(connection, START + DAY, START + 2 * DAY, "database_lost")
        record_gap(connection, START - DAY, START, "server_down")
        record_gap(connection, START + DAY + 5000, START + DAY + 12_000, "store_lost")
    database.engine.dispose()
    return server


def days(first, last):
    return f"rooms/lobby?range=dates&from={first}&to={last}"


async def test_a_lost_day_is_a_band_with_no_line_and_no_zero(server, profile):
    page = await sign_in(profile, server, days(FIRST, LAST))
    audience = card(page, "Audience")
    await expect(audience.locator(".partial")).to_contain_text(
        f"The database was damaged or lost: {LOST:%b} {LOST.day}, {LOST.year}, 00:00"
    )
    await expect(audience.locator(".partial")).to_contain_text("00:00:05 – 00:00:12")
    await expect(figure(audience, "Page views")).to_have_text("100")
    lines, band = audience.locator("polyline.mean"), audience.locator(".drawing .gap")
    await expect(lines).to_have_count(2)
    boxes = (each.bounding_box() for each in (lines.first, band, lines.last))
    before, gap, after = await asyncio.gather(*boxes)
    # The boxes of the lines include their strokes.
    assert before["x"] + before["width"] == pytest.approx(gap["x"], abs=20)
    assert gap["x"] + gap["width"] == pytest.approx(after["x"], abs=20)
    await band.hover(force=True)
    await expect(audience.locator(".tooltip p")).to_have_text(["The database was damaged or lost"])

    await go(page, days(LOST, LOST))
    await expect(figure(audience, "Page views")).to_have_text("–")
    await expect(audience.locator(".empty")).to_contain_text("Gap in history")

    await go(page, days(LAST, LAST))
    await expect(figure(audience, "Page views")).to_have_text("50")
    await expect(audience.locator(".partial, .gap:visible")).to_have_count(0)


async def test_a_time_with_no_server_is_a_band_and_leaves_the_figures_whole(server, profile):
    page = await sign_in(profile, server, days(CALENDAR.day_of(START - DAY), FIRST))
    audience = card(page, "Audience")
    await expect(figure(audience, "Page views")).to_have_text("50")
    await audience.locator(".drawing .gap").hover(force=True)
    await expect(audience.locator(".tooltip p")).to_have_text(["No server was running"])
    await expect(audience.locator(".partial")).to_have_count(0)


async def test_a_calendar_marks_the_lost_day(server, profile, enter, room):
    await enter(room, token=token("ann"))
    page = await sign_in(profile, server, "viewers/ann")
    if LOST.month != CALENDAR.day_of(TODAY).month:
        await button(page, "Previous month").click()
    await expect(card(page, "Days seen").locator("time.gap")).to_have_text([str(LOST.day)])


async def test_the_cause_is_given_in_chinese(server, new_profile):
    page = await sign_in(await new_profile(locale="zh-CN"), server, days(FIRST, LAST))
    await expect(page.locator(".partial").first).to_contain_text("数据库曾损坏或丢失")
    await expect(page.locator(".chart-footer .gap")).to_have_text("历史数据缺失")
