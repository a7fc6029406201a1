"""The screen never shows one thing under another's name."""

import asyncio
import csv
import re
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from playwright.async_api import expect

from tests.browser.dashboard import (
    ZONE,
    archived,
    button,
    card,
    confirm,
    downloaded,
    figure,
    go,
    hurry,
    sign_in,
    toast,
)
from tests.browser.support import JWT_KEY, token
from tests.support import SharedViewer

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest.fixture(scope="module")
def server(serve_for_module):
    return serve_for_module(jwt_key=JWT_KEY, guest_room="*", timezone=ZONE)


async def test_a_second_page_follows_its_show(server, profile, api, enter, room):
    path = f"/v1/rooms/{room}"
    show = (await api.post(f"{path}/shows", json={"title": "First"})).json()["id"]
    crowd = [await enter(room, token=token(f"u{number:02}")) for number in range(11)]
    await archived(api, f"{path}/first", lambda first: len(first["items"]) == 11)
    page = await sign_in(profile, server, f"rooms/{room}/shows/current")
    attendance = card(page, "Attendance")
    await button(attendance, "Next page").click()
    await expect(attendance.get_by_role("link")).to_have_text(["u10"])
    await hurry(page)
    watched = attendance.locator("td.numeric").first
    await expect(watched).not_to_have_text(await watched.text_content())

    # Somebody else ends the show that is being read, and starts the next.
    await crowd[0].close()
    await api.sees(path, count=10)
    await api.post(f"{path}/shows", json={"title": "Second"})
    await expect(page.get_by_role("link", name="Now on air: Second")).to_be_visible()
    await page.reload()
    await expect(page.get_by_role("heading", level=1)).to_have_text("First")
    await expect(attendance).to_contain_text("Page 2")
    assert page.url.endswith(f"/shows/{show}")

    await go(page, f"rooms/{room}")
    await hurry(page)
    first = card(page, "First arrivals")
    await button(first, "Next page").click()
    await expect(first.get_by_role("link")).to_have_text(["u09", "u10"])
    await crowd[1].close()
    await api.sees(path, count=9)
    await api.post(f"{path}/shows", json={"title": "Third"})
    await expect(first).to_contain_text("Third")
    await expect(first.get_by_role("link")).to_have_text(["u10"])


async def test_days_give_their_own_figures_or_a_message(server, profile, enter, room):
    async def as_of_yesterday(route):
        now = (datetime.now(ZoneInfo(ZONE)) - timedelta(days=1)).isoformat()
        await route.fulfill(json=await (await route.fetch()).json() | {"now": now})

    await enter(room)
    today = datetime.now(ZoneInfo(ZONE)).date()
    await profile.context.route("**/v1/keys/current", as_of_yesterday)
    page = await sign_in(profile, server, f"rooms/{room}?range=dates")
    audience = card(page, "Audience")
    await expect(figure(audience, "Page views")).to_have_text("0")
    await profile.context.unroute_all(behavior="ignoreErrors")
    await hurry(page)
    await audience.get_by_label("Last day").fill(str(today))
    await expect(figure(audience, "Page views")).to_have_text("1")

    for field, day, message in (
        ("Last day", today + timedelta(days=1), "Choose days up to today"),
        ("Last day", today - timedelta(days=402), "Choose at most 400 days."),
        ("First day", "", "Choose a first and a last day."),
    ):
        await audience.get_by_label(field).fill(str(day))
        await expect(audience.get_by_role("alert")).to_contain_text(message)
        await expect(audience.locator(".figure, .downloads:visible")).to_have_count(0)
    await go(page, f"rooms/{room}?range=dates&from=2001-01-01&to={today}")
    await expect(audience.get_by_role("alert")).to_contain_text("at most 400 days")


async def test_a_curve_s_file_has_the_points_on_screen(server, new_profile, api, enter, room):
    await enter(room)
    await archived(api, f"/v1/rooms/{room}/series", lambda it: any(p["peak"] for p in it["items"]))
    profile = await new_profile(viewport={"width": 320, "height": 640})
    page = await sign_in(profile, server, f"rooms/{room}")
    chart, tooltip = page.locator(".chart"), page.locator(".tooltip")
    for span in "Today", "1 hour":
        await button(page, span).click()
        await expect(chart).to_be_visible()
        name, content = await downloaded(page, button(page, "Curve CSV"))
        times = [row["at"] for row in csv.DictReader(content.decode("utf-8-sig").splitlines())]
        drawn = await chart.locator("polyline.peak").get_attribute("points")
        assert len(times) == len(drawn.split())
        first, last = (time[:16].replace(":", "") for time in (times[0], times[-1]))
        assert name == f"{room}-series-{first}-to-{last}.csv"
        await chart.press("Home")
        await expect(tooltip).to_contain_text(times[0][11:16])

    width = (await chart.bounding_box())["width"]
    for share in 0.05, 0.5, 0.6, 0.95:
        await chart.hover(position={"x": share * width, "y": 40})
        box = await tooltip.bounding_box()
        assert 0 <= box["x"] <= 320 - box["width"]


async def test_a_time_names_its_zone_and_a_ban_how_long_it_lasts(server, new_profile, enter, room):
    await enter(room, token=token("pest"))
    profile = await new_profile(timezone_id="Asia/Kathmandu")
    page = await sign_in(profile, server, f"rooms/{room}")
    await button(page, "Ban pest").click()
    await confirm(page, "Ban")
    hours = round(datetime.now(ZoneInfo(ZONE)).utcoffset() / timedelta(hours=1))
    zone = re.escape(f"GMT{hours:+}") if hours else "(UTC|GMT)"
    await expect(toast(page, "pest is banned")).to_have_text(re.compile(rf"{zone} \(in\s10\smin\)"))
    await expect(card(page, "Bans from this room")).to_contain_text(re.compile(rf":\d\d\s{zone}"))


async def test_sockets_and_connections_have_a_word_each(serve, profile):
    server = await asyncio.to_thread(serve, database="none")
    page = await profile.open(f"{server.url}/dashboard#key={server.api_key}")
    viewer = await SharedViewer.open(SharedViewer.url(server, guest="one"))
    for room in "abc":
        await viewer.send({"type": "join", "room": room})
    await hurry(page)
    await expect(figure(page, "Connections")).to_have_text("3")
    health = card(page, "Health")
    await expect(health.locator("th").last).to_have_text("Sockets")
    await expect(health.locator("td").last).to_have_text("1")
    await viewer.abort()
