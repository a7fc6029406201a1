"""The dashboard claims only what happened, and all that it knows can be found and read."""

import asyncio
import itertools
import sqlite3
import time
from contextlib import closing
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from playwright.async_api import expect

from presence_ws.core.days import DAY
from tests.browser.dashboard import (
    ZONE,
    archived,
    button,
    card,
    confirm,
    figure,
    go,
    hurry,
    sign_in,
    toast,
)
from tests.browser.support import JWT_KEY, token
from tests.support import PATIENCE, eventually, segment

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest.fixture(scope="module")
def server(serve_for_module):
    return serve_for_module(jwt_key=JWT_KEY, guest_room="*", timezone=ZONE, retention_days=5)


def today():
    return datetime.now(ZoneInfo(ZONE)).date()


async def has_a_curve(api, room):
    await archived(api, f"/v1/rooms/{room}/series", lambda it: any(p["peak"] for p in it["items"]))


async def test_an_unknown_viewer_is_said_to_be_so_and_the_real_one_offered(
    server, profile, enter, room
):
    await enter(room, token=token("ann"))
    await enter(room, guest="pat")
    page = await sign_in(profile, server)
    for typed, shown, real in ("pat", "pat", "guest:pat"), ("ann ", "ann␣", "ann"):
        await go(page, f"viewers/{segment(typed)}")
        await expect(page.get_by_role("heading", level=1)).to_have_text(shown)
        await expect(page.locator(".offers a")).to_have_text([real])
        await expect(page.get_by_role("button", name="Kick")).to_have_count(0)
    for verb in "Ban", "Erase":
        await button(page, f"{verb} ann␣").click()
        await expect(page.get_by_role("dialog")).to_contain_text("No viewer is known by this id")
        await page.keyboard.press("Escape")
    await page.locator(".offers a").click()
    await expect(card(page, "Presence").locator(".badge")).to_have_text("Online")


async def test_rooms_are_searched_counted_and_never_made_up(server, profile, api, enter, room):
    for number in range(11):
        await enter(f"Gala-{room}-{number:02}")
    await api.sees(f"/v1/rooms/Gala-{room}-10", count=1)
    page = await sign_in(profile, server, "rooms")
    busiest = card(page, "Busiest rooms")
    await page.get_by_label("Room name").fill(f"gala-{room}")
    await expect(card(page, "Rooms in the last year")).to_be_visible()
    await expect(busiest.get_by_text("11 in all · Page 1")).to_be_visible()
    await page.get_by_label("Room name").fill(f"ALA-{room}-1")
    await expect(busiest.get_by_role("link")).to_have_text([f"Gala-{room}-10"])

    await page.keyboard.press("Enter")
    await expect(page.get_by_role("heading", level=1)).to_have_text(f"Gala-{room}-10")
    await page.go_back()
    await page.get_by_label("Room name").fill(f"gala-{room}")
    await page.keyboard.press("Enter")
    await expect(toast(page, "Several match.")).to_be_visible()

    await page.get_by_label("Room name").fill(f"ALA-{room}-1")
    await page.get_by_role("link", name=f"named exactly “ALA-{room}-1”").click()
    await expect(page.get_by_text("Nothing is known of this room")).to_be_visible()
    await expect(page.locator(".offers a")).to_have_text([f"Gala-{room}-10"])
    await expect(page.locator(".tiles")).to_have_count(0)
    await hurry(page)
    await enter(f"ALA-{room}-1")
    await expect(figure(page, "Watching now")).to_have_text("1")


async def test_a_range_and_a_page_are_kept_until_the_rows_go(server, profile, api, enter, room):
    crowd = [await enter(room, guest=f"g{number}") for number in range(9)]
    await api.sees(f"/v1/rooms/{room}", count=9)
    page = await sign_in(profile, server, f"rooms/{room}")
    await button(page, "7 days").click()
    await button(card(page, "Viewers"), "Next page").click()
    await card(page, "Viewers").get_by_role("link", name="guest:g0").click()
    await expect(card(page, "Presence")).to_be_visible()
    await page.go_back()
    await button(page, "中文").click()
    await expect(button(page, "7 天")).to_have_attribute("aria-pressed", "true")
    await expect(card(page, "观众").get_by_role("link")).to_have_text(["guest:g0"])

    await hurry(page)
    await crowd[0].close()
    await expect(card(page, "观众").get_by_role("link")).to_have_count(8)


async def test_a_table_updates_under_a_moving_pointer(server, profile, enter, room):
    await enter(room)
    page = await sign_in(profile, server, f"rooms?q={room}")
    count = card(page, "Busiest rooms").locator("td.numeric")
    await expect(count).to_have_text("1")
    await enter(room)
    positions = itertools.cycle((3, 6))

    async def move_and_read():
        await count.hover(position={"x": next(positions), "y": 5})
        return await count.text_content() == "2"

    await eventually(move_and_read)


async def test_time_is_the_server_s_in_an_old_browser_with_a_wrong_clock(
    server, profile, api, enter, room
):
    await enter(room)
    await has_a_curve(api, room)
    await profile.context.clock.set_system_time(datetime.now() + timedelta(hours=20))
    await profile.context.add_init_script(
        "delete AbortSignal.timeout; delete String.prototype.toWellFormed"
    )
    page = await sign_in(profile, server, f"rooms/{room}")
    audience = card(page, "Audience")
    await expect(figure(audience, "Page views")).to_have_text("1")
    await expect(audience).to_contain_text(f"{today():%b} {today().day}, {today().year}")
    await expect(card(page, "Viewers").locator("td.numeric")).to_contain_text(" s")

    # The first viewer of the day came just now, so the curve starts just before.
    await expect(audience.get_by_text("Nobody came before")).to_be_visible()
    points = await audience.locator("polyline.peak").get_attribute("points")
    assert [point.endswith(",100") for point in points.split()[:2]] == [True, False]

    durations = """async () => {
      const { duration } = await import("./assets/dashboard/format.js");
      return [59, 74, 120, 3720, 360000].map(duration);
    }"""
    assert await page.evaluate(durations) == ["59 s", "1 min 14 s", "2 min", "1 h 2 min", "100 h"]


async def test_a_phone_shows_whole_names_and_clear_time_labels(server, new_profile, api, enter):
    names = [f"{'the-same-long-beginning-' * 2}{middle}-and-the-same-end" for middle in "ab"]
    for name in names:
        await enter(name)
    await has_a_curve(api, names[0])
    profile = await new_profile(viewport={"width": 320, "height": 640})
    page = await sign_in(profile, server, "rooms?q=same-long")
    cells = card(page, "Busiest rooms").locator("td.name")
    await expect(cells).to_have_text(names)
    assert await cells.first.evaluate("cell => cell.scrollWidth <= cell.clientWidth")

    first = today() - timedelta(days=3)
    await go(page, f"rooms/{names[0]}?range=dates&from={first}&to={today()}")
    labels = page.locator(".drawing time")
    await expect(labels.nth(1)).to_be_visible()
    boxes = await labels.evaluate_all("all => all.map((it) => it.getBoundingClientRect().toJSON())")
    assert all(one["right"] < other["left"] for one, other in itertools.pairwise(boxes))
    assert await page.evaluate("document.documentElement.scrollWidth") <= 320

    async with page.expect_download() as download:
        await button(page, "Days CSV").click()
    assert (await download.value).suggested_filename == f"{names[0]}-stats-{first}-to-{today()}.csv"

    old = today() - timedelta(days=6)
    await go(page, f"rooms/{names[0]}?range=dates&from={old}&to={old}")
    downloads = card(page, "Audience").get_by_role("button", name="CSV")
    await expect(downloads).to_have_count(1)
    await expect(downloads).to_have_accessible_name("Days CSV")


async def test_an_old_show_says_what_retention_has_taken(server, profile, api, enter, room):
    await enter(room, token=token("last"))
    await has_a_curve(api, room)
    gone, cut = (round(time.time() * 1000) - days * DAY for days in (9, 7))
    earlier_show = """
        INSERT INTO presence_shows (room_id, id, total, peak, counters, rough, members, sketch)
        SELECT id, ?, 5, 5, '{}', 0, x'', x'' FROM presence_rooms WHERE name = ?"""
    file = server.flags["database"].removeprefix("sqlite:///")
    with closing(sqlite3.connect(file, PATIENCE)) as database, database:
        database.executemany(earlier_show, [(gone, room), (cut, room)])

    page = await sign_in(profile, server, f"rooms/{room}/shows/{gone}")
    await expect(figure(page, "Total viewers")).to_have_text("5")
    await expect(card(page, "Attendance")).to_contain_text("Names are no longer kept")
    await expect(page.get_by_role("button", name="CSV")).to_have_count(0)
    await go(page, f"rooms/{room}/shows/{cut}")
    await expect(card(page, "Attendance")).to_contain_text("are no longer kept, and are left out")
    await expect(button(card(page, "Attendance"), "CSV")).to_be_visible()


async def test_spaces_and_dots_are_names_like_any_other(server, profile, enter):
    dots = [await enter(" ", token=token(user)) for user in (".", "..")]
    page = await sign_in(profile, server, "rooms?q=+")
    await card(page, "Busiest rooms").get_by_role("link", name="␣", exact=True).click()
    await button(page, "Kick .").click()
    await confirm(page, "Kick")
    assert await dots[0].closed() == (4403, "kicked")
    await card(page, "Viewers").get_by_role("link", name="..").click()
    await expect(card(page, "Presence").locator(".badge")).to_have_text("Online")


async def test_an_action_says_what_it_will_do_and_what_it_did(server, profile, api, enter, room):
    user = f"pest-{room}"
    await api.post(f"/v1/viewers/{user}/kick", json={"ban_seconds": 30 * 86400 - 60})
    page = await sign_in(profile, server, f"viewers/{user}")
    await button(page, f"Ban {user}").click()
    warning = page.get_by_role("dialog").get_by_text("This would shorten that ban.")
    await expect(warning).to_be_visible()
    await page.get_by_role("combobox").first.select_option("30 days")
    await expect(warning).to_have_count(0)
    await page.keyboard.press("Escape")

    viewer = await enter(room, token=token("lee"))
    await go(page, f"rooms/{room}")
    await button(page, "Kick lee").click()
    await viewer.close()
    await api.sees("/v1/viewers/lee", status="offline")
    await confirm(page, "Kick")
    await expect(toast(page, "lee had already left.")).to_be_visible()

    held = asyncio.Queue()
    await page.route(f"**/v1/rooms/{room}", held.put_nowait)
    profile.expects_failed_requests = True
    await button(page, f"Erase history of {room}").click()
    await button(page.get_by_role("dialog"), "Erase history").click()
    while (route := await held.get()).request.method != "DELETE":
        await route.fallback()
    await expect(page.get_by_role("dialog")).to_contain_text("What stays: those present")
    await page.keyboard.press("Escape")
    await route.abort()
    await expect(toast(page, f"Erase history of {room}: The server cannot be")).to_be_visible()
