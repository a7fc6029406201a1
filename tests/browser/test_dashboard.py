"""Each view and action of the dashboard. A console error fails any of these tests."""

import asyncio
import re
import sqlite3
from contextlib import closing
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from playwright.async_api import expect

from loadtest.rig import free_port
from tests.browser.dashboard import ZONE, archived, button, card, confirm, figure, saved, sign_in
from tests.browser.support import JWT_KEY, MARKUP_NAME, token
from tests.support import segment

pytestmark = pytest.mark.asyncio(loop_scope="module")
READ_KEY = "a-read-key-for-browser-tests"


@pytest.fixture(scope="module")
def server(serve_for_module):
    return serve_for_module(
        jwt_key=JWT_KEY, guest_room="*", read_key=READ_KEY, counter="likes", timezone=ZONE
    )


async def test_signing_in_and_out(server, profile):
    profile.expects_failed_requests = True
    page = await profile.open(f"{server.url}/dashboard")
    for wrong in "wrong", "密钥":
        await page.get_by_label("Key or link").fill(wrong)
        await button(page, "Sign in").click()
        await expect(page.get_by_role("alert")).to_have_text("The server does not know this key.")

    await page.get_by_label("Key or link").fill(f" {server.api_key} ")
    await button(page, "Sign in").click()
    await expect(page).to_have_title("Overview · presence-ws")
    await page.reload()
    await button(page, "Sign out").click()
    await page.reload()
    await expect(page.get_by_label("Key or link")).to_be_empty()


async def test_the_overview_shows_the_site_and_changes_no_count(server, profile, api, enter):
    await api.sees("/v1/site", count=0)
    page = await sign_in(profile, server)
    await expect(figure(page, "Online now")).to_have_text("0")
    await expect(page.get_by_text("Every room is empty")).to_be_visible()
    await expect(card(page, "Health").locator(".badge")).to_have_text([*["Healthy"] * 5, "Off"])
    await expect(card(page, "Health").get_by_text(str(server.pid))).to_be_visible()

    for room in MARKUP_NAME, MARKUP_NAME, "直播间/a%b":
        await enter(room)
    await expect(figure(page, "Online now")).to_have_text("3")
    rooms = card(page, "Busiest rooms").get_by_role("link")
    await expect(rooms).to_have_text([MARKUP_NAME, "直播间/a%b"])
    for name, count in (MARKUP_NAME, "2"), ("直播间/a%b", "1"):
        await rooms.get_by_text(name).click()
        await expect(page.get_by_role("heading", level=1)).to_have_text(name)
        await expect(figure(page, "Watching now")).to_have_text(count)
        await expect(page.locator("main img")).to_have_count(0)
        await page.go_back()
    assert profile.sockets == []
    assert (await api.read("/v1/site"))["count"] == 3


async def test_a_room_shows_its_figures_curve_and_csv(server, profile, api, enter, room):
    viewer = await enter(room, token=token("ida"))
    await enter(room)
    await viewer.send({"type": "add", "counter": "likes", "by": 7})
    await archived(api, f"/v1/rooms/{room}/stats", lambda day: day["counters"].get("likes") == 7)
    await archived(
        api,
        f"/v1/rooms/{room}/series",
        lambda series: any(point["peak"] == 2 for point in series["items"]),
        step=300,
        limit=1000,
    )
    page = await sign_in(profile, server, "rooms")
    await expect(card(page, "Rooms today").get_by_role("link", name=room)).to_be_visible()
    await page.get_by_label("Room name").fill(room)
    await button(page, "Open").click()

    audience = card(page, "Audience")
    await expect(figure(page, "Total viewers")).to_have_text("2")
    for span in "30 days", "7 days", "1 hour", "Today":
        await button(audience, span).click()
        await expect(button(audience, span)).to_have_attribute("aria-pressed", "true")
        await expect(figure(audience, "Page views")).to_have_text("2")
        await expect(figure(audience, "likes")).to_have_text("7")
        await expect(audience.locator(".chart")).to_be_visible()
    await audience.locator(".chart").hover(position={"x": 1, "y": 50})
    await expect(audience.locator(".tooltip")).to_contain_text("Peak 0")
    await audience.locator(".chart").press("End")
    await expect(audience.locator(".tooltip")).to_contain_text("Peak 2")

    assert "mean" in await saved(page, button(audience, "Curve CSV"))
    assert "watch_seconds" in await saved(page, button(audience, "Days CSV"))
    assert "ida" in await saved(page, button(audience, "Visits CSV"))
    assert "ida" in await saved(page, button(card(page, "First arrivals"), "CSV"))
    assert "started_at" in await saved(page, button(card(page, "Shows"), "CSV"))

    await button(audience, "Dates").click()
    await expect(audience.get_by_text("No viewers in this range")).to_be_visible()
    await audience.get_by_label("Last day").fill(str(datetime.now(ZoneInfo(ZONE)).date()))
    await expect(figure(audience, "Page views")).to_have_text("2")


async def test_days_that_have_outlived_their_curve_are_not_drawn_as_empty(
    server, profile, api, enter, room
):
    await enter(room)
    await archived(
        api, f"/v1/rooms/{room}/series", lambda series: any(it["peak"] for it in series["items"])
    )
    # What retention leaves of a day: its figures, and no minutes.
    old_day = """
        CREATE TEMP TABLE old AS SELECT presence_days.* FROM presence_days, presence_rooms
            WHERE room_id = id AND name = '{room}';
        UPDATE old SET day = date(day, '-1 day'), peak = 9;
        INSERT INTO presence_days SELECT * FROM old;"""
    await archived(api, f"/v1/rooms/{room}/stats", lambda day: day["pv"])
    with closing(sqlite3.connect(server.flags["database"].removeprefix("sqlite:///"))) as database:
        database.executescript(old_day.format(room=room))
    audience = card(await sign_in(profile, server, f"rooms/{room}"), "Audience")

    await button(audience, "Dates").click()
    await expect(figure(audience, "Peak")).to_have_text("9")
    await expect(audience.get_by_text("The curve of these days is no longer kept")).to_be_visible()
    await expect(audience.locator(".downloads:visible")).to_contain_text(["Days"])
    await expect(audience.get_by_role("button", name="CSV")).to_have_count(1)
    await button(audience, "7 days").click()
    await expect(audience.get_by_text("earlier days is no longer kept")).to_be_visible()
    await audience.locator(".chart").press("Home")
    today = datetime.now(ZoneInfo(ZONE))
    await expect(audience.locator(".tooltip")).to_contain_text(
        f"{today:%b} {today.day}, {today.year}, 00:00"
    )
    rows = (await saved(audience.page, button(audience, "Curve CSV"))).splitlines()
    assert f"{today.date()}T00:00" in rows[1]


async def test_shows_first_arrivals_and_erasing_a_room(server, profile, api, enter, room):
    early = await enter(room, token=token("jo"))
    await archived(api, f"/v1/rooms/{room}/first", lambda first: first["items"])
    await early.close()
    await api.sees(f"/v1/rooms/{room}", count=0)
    await enter(room, token=token("kit"))
    await archived(api, f"/v1/rooms/{room}/first", lambda first: len(first["items"]) == 2)
    page = await sign_in(profile, server, f"rooms/{room}")
    first, shows = card(page, "First arrivals").get_by_role("link"), card(page, "Shows")
    await expect(first).to_have_text(["jo", "kit"])

    await button(shows, "Start a new show").click()
    await confirm(page, "Start a new show")
    await expect(figure(page, "Total viewers")).to_have_text("1")
    await expect(first).to_have_text(["kit"])
    await expect(shows.locator("tbody tr")).to_have_count(2)
    await shows.locator("tbody tr:not(:has(.badge)) a").click()
    await expect(first).to_have_text(["jo", "kit"])
    await page.go_back()

    await button(page, f"Erase history of {room}").click()
    await confirm(page, "Erase history")
    await expect(shows.locator("tbody tr:not(:has(.badge))")).to_have_count(0)
    assert (await api.read(f"/v1/rooms/{room}/visits", viewer="jo"))["items"] == []


async def test_paging_searching_and_kicking_viewers(server, profile, api, enter, room):
    crowd = [await enter(room, token=token(f"fan-{number}")) for number in range(10)]
    await api.sees(f"/v1/rooms/{room}", count=10)
    page = await sign_in(profile, server, f"rooms/{room}")
    viewers = card(page, "Viewers")
    await expect(viewers.get_by_role("link")).to_have_count(8)
    await button(viewers, "Next page").click()
    await expect(viewers.get_by_role("link")).to_have_text(["fan-1", "fan-0"])
    await button(viewers, "Previous page").click()
    await expect(viewers.get_by_role("link")).to_have_count(8)

    await viewers.get_by_role("searchbox").fill("长" * 70)
    await expect(viewers.get_by_text("Nobody here matches")).to_be_visible()
    await viewers.get_by_role("searchbox").fill("N-0")
    await expect(viewers.get_by_role("link")).to_have_text(["fan-0"])
    await button(viewers, "Kick fan-0").press("Enter")
    await page.keyboard.press("Escape")
    await expect(button(viewers, "Kick fan-0")).to_be_focused()
    assert crowd[0].is_open
    await page.keyboard.press("Enter")
    await confirm(page, "Kick")
    assert await crowd[0].closed() == (4403, "kicked")
    await expect(viewers.get_by_text("Nobody here matches")).to_be_visible()
    await expect(viewers.locator(".body")).to_be_focused()

    await viewers.get_by_role("searchbox").fill("fan-1")
    await button(viewers, "Ban fan-1").click()
    await confirm(page, "Ban")
    assert (await crowd[1].closed())[0] == 4403
    assert [ban["room"] for ban in (await api.read("/v1/viewers/fan-1/bans"))["items"]] == [room]


async def test_a_viewer_s_page_with_ban_lift_and_erase(server, profile, api, enter, room):
    name, path = MARKUP_NAME, f"/v1/viewers/{segment(MARKUP_NAME)}"
    today = str(datetime.now(ZoneInfo(ZONE)).date())
    viewer = await enter(room, token=token(name), status="away")
    await archived(api, f"{path}/days", lambda month: month["days"], month=today[:7])
    page = await sign_in(profile, server, "viewers")
    await card(page, "Online now").get_by_role("link", name=name).click()

    await expect(card(page, "Presence").locator(".badge")).to_have_text("Away")
    await expect(card(page, "Presence").get_by_role("link")).to_have_text(room)
    await expect(card(page, "Visits in the last 7 days").get_by_role("link")).to_have_text(room)
    await expect(page.locator(".calendar .seen")).to_have_attribute("datetime", today)
    await button(page, "Previous month").click()
    await expect(page.get_by_text("Days seen this month: 0")).to_be_visible()
    await button(page, "Next month").click()
    await expect(page.get_by_text("Days seen this month: 1")).to_be_visible()

    await button(page, f"Ban {name}").click()
    await page.get_by_role("dialog").get_by_role("combobox").first.select_option("1 day")
    await confirm(page, "Ban")
    assert (await viewer.closed())[0] == 4403
    tomorrow = datetime.now(ZoneInfo(ZONE)) + timedelta(days=1)
    until = f"{tomorrow:%b} {tomorrow.day}, {tomorrow.year}"
    await expect(card(page, "Bans").locator("td")).to_contain_text(["Every room", until])
    await expect(card(page, "Presence").locator(".badge")).to_have_text("Offline")
    await button(page, f"Lift bans on {name}").click()
    await confirm(page, "Lift bans")
    await expect(page.get_by_text("No bans")).to_be_visible()

    await button(page, f"Erase {name}").click()
    await expect(page.get_by_role("dialog")).to_contain_text("What stays: their bans, all totals")
    await confirm(page, "Erase")
    await expect(page.get_by_text("No viewer is known by this id")).to_be_visible()


async def test_a_read_key_is_offered_no_action(server, profile, enter, room):
    await enter(room, token=token("lou"))
    page = await sign_in(profile, server, f"rooms/{room}", READ_KEY)
    await expect(page.get_by_text("Read only")).to_be_visible()
    actions = page.get_by_role("button", name=re.compile("Kick|Ban|Erase|Start|End|Share|Edit"))
    lou = card(page, "Viewers").get_by_role("link", name="lou")
    await expect(lou).to_be_visible()
    await expect(actions).to_have_count(0)
    await lou.click()
    await expect(page.get_by_text("No bans")).to_be_visible()
    await expect(actions).to_have_count(0)


async def test_chinese_and_dark_on_a_phone(server, new_profile, api, enter):
    room, user = "长" * 66, "w" * 200
    await enter(room, token=token(user))
    await archived(api, f"/v1/rooms/{room}/shows", lambda shows: shows["items"])
    phone = {"width": 320, "height": 740}
    profile = await new_profile(locale="zh-CN", color_scheme="dark", viewport=phone)
    page = await sign_in(profile, server)
    titles = {"": "总览", "rooms": "房间", f"rooms/{room}": room, "viewers": "观众"}
    titles |= {f"rooms/{room}/shows/current": re.compile("的场次"), "bans": "封禁"}
    titles |= {f"viewers/{user}": user, "rooms/..": "未找到", "rooms/%E0": "未找到"}
    for place, title in titles.items():
        await page.goto(f"{server.url}/dashboard#/{place}")
        await expect(page.get_by_role("heading", level=1)).to_have_text(title)
        await expect(page.locator(".skeleton:visible")).to_have_count(0)
        assert await page.evaluate("document.documentElement.scrollWidth") <= 320, place

    await expect(page.locator("body")).to_have_css("background-color", "rgb(12, 13, 18)")
    await button(page, "浅色 / 深色").click()
    await button(page, "English").click()
    await page.reload()
    await expect(page.get_by_role("heading", level=1)).to_have_text("Not found")
    await expect(page.locator("body")).to_have_css("background-color", "rgb(246, 247, 249)")


async def test_faults_are_shown_with_their_causes_in_both_languages(server, new_profile):
    """The server's own answers, changed on their way: other tests bring these faults about."""
    noon = datetime(2026, 5, 1, 12, tzinfo=ZoneInfo(ZONE)).isoformat()
    overdue = {"state": "stale", "detail": "the database is locked", "complete_at": noon}
    hook = {"url": "https://example.com", "state": "failing", "backlog": 3, "detail": "HTTP 500"}

    async def alter(route):
        answer = await (await route.fetch()).json()
        if "archiving" in answer:
            answer["archiving"] |= overdue
            answer["history"] = {"state": "down", "detail": "the history process has hung"}
            answer |= {"redis": {"state": "full", "detail": "at maxmemory"}, "webhooks": [hook]}
        else:
            answer |= {"stale": True, "complete_at": noon}
        await route.fulfill(json=answer)

    for locale, badges, since in (
        (
            "en-US",
            ["Full", "Healthy", "Down", "Overdue", "Healthy", "Failing"],
            "up to May 1, 2026, 12:00:00",
        ),
        (
            "zh-CN",
            ["内存已满", "正常", "不可用", "已滞后", "正常", "投递失败"],
            "归档至 2026年5月1日",
        ),
    ):
        profile = await new_profile(locale=locale)
        await profile.context.route(re.compile(r"/v1/(health|site/stats)"), alter)
        page = await sign_in(profile, server)
        await expect(page.locator(".rows .badge")).to_have_text(badges)
        for cause in "at maxmemory", "has hung", "is locked", "HTTP 500":
            await expect(page.locator(".rows")).to_contain_text(cause)
        await expect(page.locator(".notice").get_by_text(since)).to_be_visible()
        await profile.context.unroute_all(behavior="ignoreErrors")


async def test_no_history_and_no_server_are_said_and_never_shown_as_zero(serve, profile):
    hook = f"http://127.0.0.1:{free_port()}/hook"
    secret = "whsec_" + "A" * 32
    server = await asyncio.to_thread(
        serve, database="none", webhook_url=hook, webhook_secret=secret, webhook_event="*"
    )
    page = await sign_in(profile, server)
    await expect(card(page, "Audience").get_by_text("History is off")).to_be_visible()
    await expect(card(page, "Health").get_by_text("0 waiting")).to_be_visible()
    await expect(figure(page, "Online now")).to_have_text("0")

    profile.expects_failed_requests = True
    await asyncio.to_thread(server.kill)
    await expect(page.get_by_text("Showing the last known figures.").first).to_be_visible()
    await page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    await expect(card(page, "Health").locator(".badge")).to_have_text(
        ["Unknown", "Off", "Off", "Off", "Unknown", "Unknown"]
    )
    await page.evaluate("location.hash = '#/rooms/lobby'")
    await expect(figure(page, "Watching now")).to_have_text("–")
    await expect(card(page, "Viewers").get_by_role("alert")).to_contain_text("cannot be reached")
    await button(card(page, "Viewers"), "Try again").click()
    assert await page.locator(".brand img").evaluate("logo => logo.naturalWidth") > 0

    server.flags["api_key"] = "the-key-that-replaced-the-old-one"
    await asyncio.to_thread(server.start)
    await expect(page.get_by_role("heading", level=1)).to_have_text("Sign in")
    await expect(page.get_by_role("alert")).to_contain_text("It may have been replaced")
