"""The demo that `make run` serves: its lobby, its rooms, and what it says when things go wrong."""

import asyncio
import re
import time
from urllib.parse import urlencode

import pytest
from playwright.async_api import expect

from loadtest.rig.server import API_KEY
from presence_ws.gateway.demo_tokens import DemoTokens, visitor_id
from presence_ws.settings.demo import DEMO_PREFIX
from tests.browser.support import MARKUP_NAME, Firewall
from tests.support import Operator, eventually, segment

pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.without_history]

PHONE = {"width": 320, "height": 640}
# A toast may be gone before a slow test looks for it.
RECORD_TOASTS = """log => {
  window.toasts = [];
  const record = ({ addedNodes }) => addedNodes.forEach((node) => toasts.push(node.textContent));
  new MutationObserver((changes) => changes.forEach(record)).observe(log, { childList: true });
}"""


@pytest.fixture(scope="module")
def server(serve_for_module):
    return serve_for_module(demo=True)


@pytest.fixture
def arrive(enter):
    """`await arrive(slug, name)` puts somebody in a demo room without a browser."""

    def arrive(slug, name):
        token = DemoTokens([API_KEY]).sign(visitor_id(name), name, time.time())
        return enter(DEMO_PREFIX + slug, token=token)

    return arrive


def room_url(server, slug):
    return f"{server.url}/?{urlencode({'room': slug})}"


def like_button(page):
    return page.locator("#like")


async def fits_a_phone(page):
    return await page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


async def test_the_lobby_sorts_rooms_by_heat_on_one_socket(server, new_profile, arrive, enter):
    profile = await new_profile(viewport=PHONE)
    page = await profile.open(server.url)
    cards = page.locator(".room-card")
    await expect(cards.locator(".room-count")).to_have_text(["Empty"] * 6)
    travel = page.get_by_role("link", name="On the road")
    await travel.focus()

    await enter("a-real-room")
    await arrive(MARKUP_NAME, "Solo")
    for name in "One", "Two":
        viewer = await arrive("travel", name)
    await viewer.send({"type": "add", "counter": "likes", "by": 7})
    await expect(cards.nth(1).get_by_role("heading")).to_have_text(MARKUP_NAME)
    await expect(cards.first).to_contain_text("2 watching")
    await expect(cards.first).to_be_focused()
    await expect(travel.locator(".room-likes")).to_have_text("7")
    await expect(travel.locator("[part~=member]")).to_have_text(["T", "O"])
    await expect(cards).to_have_count(7)
    assert len(profile.sockets) == 1
    assert await fits_a_phone(page)

    await page.get_by_role("textbox").fill(" a/b & 茶 ")
    await page.get_by_role("button", name="Open room").click()
    await expect(page.get_by_role("heading", level=1)).to_have_text("a/b & 茶")
    await expect(page.locator("#count")).to_have_text("1")


async def test_a_room_shows_names_arrivals_and_raised_hands(server, profile, room):
    page = await profile.open(room_url(server, room))
    names = page.locator("#people bdi")
    await page.get_by_label("Your name").fill("<b>Host</b>")
    await page.get_by_role("button", name="Save").click()
    await expect(names).to_have_text(["<b>Host</b>"])

    await page.get_by_role("log").evaluate(RECORD_TOASTS)
    async with profile.context.expect_page() as opened:
        await page.get_by_role("link", name="New tab as someone else").click()
    other = await opened.value
    name = await names.filter(has_not_text="Host").inner_text()
    [toast] = await eventually(lambda: page.evaluate("toasts"))
    assert toast.endswith(f"{name} joined")
    await expect(other.get_by_label("Your name")).to_have_value(name)
    await expect(page.locator("#strip").get_by_role("img")).to_have_count(2)

    look = "faces => faces.map(face => face.innerText + getComputedStyle(face).backgroundColor)"
    in_strip = await page.locator("#strip [part~=member]").evaluate_all(look)
    assert await page.locator("#people .avatar").evaluate_all(look) == in_strip

    await other.get_by_role("button", name="Raise hand").click()
    row = page.get_by_role("listitem").filter(has_text=name)
    await expect(row.get_by_role("img", name="Hand raised")).to_be_visible()
    async with other.expect_websocket() as opened:
        await other.reload()
    await (await opened.value).wait_for_event("framesent", lambda text: '"hand":true' in text)

    await page.reload()
    await expect(page.get_by_role("listitem").filter(has_text="Host")).to_contain_text("You")
    await expect(page.locator("[metric=total]")).to_have_text("2")


async def test_the_small_room_has_a_line(server, new_profile, arrive):
    seated = [await arrive("table", name) for name in ("Ann", "Bo")]
    page = await (await new_profile(viewport=PHONE)).open(room_url(server, "table"))
    await expect(page.locator("#state")).to_have_text("In line")
    await expect(page.locator("#place")).to_have_text("1")
    await expect(page.locator("#count")).to_be_hidden()
    assert await fits_a_phone(page)

    await seated[0].close()
    await expect(page.locator("#count")).to_have_text("2")
    await expect(page.locator("#place")).to_be_hidden()
    await expect(page.locator("#people bdi")).to_have_count(2)


async def test_a_lobby_tab_and_a_room_tab_are_one_viewer_of_the_site(serve, profile, join, room):
    server = await asyncio.to_thread(serve, demo=True)
    page = await profile.open(room_url(server, room))
    await expect(page.locator("#count")).to_have_text("1")
    lobby = await profile.open(server.url)
    await expect(lobby.locator("#count")).to_have_text("1")
    observer = await join(server, "lobby", observe=1)
    await page.reload()
    await expect(page.locator("#count")).to_have_text("1")
    async with Operator(server) as api:
        await api.sees("/v1/site", count=1, connections=2)
    await like_button(lobby).click()
    await observer.sees(counters={"likes": 1})
    assert set(observer.counts) == {1}
    await observer.close()
    await lobby.close()


async def test_a_reload_asks_only_for_the_page_and_a_token(server, profile, room):
    """So it fits in the grace period, even over a slow link."""
    async with Firewall(server, blocking=False).running() as link:
        page = await profile.open(f"http://127.0.0.1:{link.port}/?room={room}")
        await expect(page.locator("#count")).to_have_text("1")
        link.received = b""
        await page.reload()
        await expect(page.locator("#count")).to_have_text("1")
        paths = re.findall(rb"(?:GET|POST) ([^ ?]*)\S* HTTP/1.1", link.received)
        assert paths == [b"/", b"/demo/token", b"/v1/ws"]
        await page.close()


async def test_a_tab_stays_someone_else(server, profile, room):
    page = await profile.open(room_url(server, room))
    other = await profile.open(f"{room_url(server, room)}&other")
    await expect(page.locator("#count")).to_have_text("2")
    await other.get_by_role("link", name="All rooms").click()
    await other.get_by_role("textbox").fill(room)
    await other.get_by_role("button", name="Open room").click()
    await expect(other.locator("#count")).to_have_text("2")
    await expect(other.locator("[metric=total]")).to_have_text("2")


@pytest.mark.parametrize("typed", ["game  NIGHT", "游戏之夜"])
async def test_a_cards_title_opens_that_cards_room(server, profile, typed):
    page = await profile.open(server.url)
    await page.get_by_role("textbox").fill(typed)
    await page.get_by_role("button", name="Open room").click()
    await expect(page).to_have_url(room_url(server, "games"))


async def test_a_rename_keeps_the_socket_and_explains_a_refusal(server, profile, room):
    profile.expects_failed_requests = True
    page = await profile.open(room_url(server, room))
    await expect(page.locator("#state")).to_have_text("Live")
    name, notice = page.get_by_label("Your name"), page.locator("#notice")
    for unseen in ("\u200b", "\u3164"):
        await name.fill(unseen)
        await name.press("Enter")
        await expect(notice).to_have_text("A name needs 1 to 24 characters that can be seen.")
    await name.fill("🇳🇿 Kiwi")
    await name.press("Enter")
    await expect(page.locator("#people .avatar")).to_have_text("🇳🇿K")
    await expect(page.locator("#strip [part~=member]")).to_have_text("🇳🇿K")
    assert (await notice.text_content(), len(profile.sockets)) == ("", 1)


async def test_somebody_beyond_the_list_is_told_that_no_hand_would_show(
    server, profile, arrive, room
):
    page = await profile.open(room_url(server, room))
    await expect(page.locator("#count")).to_have_text("1")
    later = await asyncio.gather(*(arrive(room, f"Guest {number}") for number in range(50)))
    await expect(page.get_by_text("nobody would see your hand")).to_be_visible()
    await expect(page.get_by_role("button", name="Raise hand")).to_be_disabled()
    await later[0].close()
    await page.get_by_role("button", name="Raise hand").click()
    await expect(page.get_by_role("img", name="Hand raised")).to_have_count(1)


async def test_likes_are_an_exact_sum(server, profile, api, room):
    page = await profile.open(room_url(server, room))
    await expect(page.locator("#count")).to_have_text("1")
    await api.post(f"/v1/rooms/{DEMO_PREFIX}{room}/counters/likes", json={"by": 15_028})
    await like_button(page).evaluate("button => { for (let n = 0; n < 60; n++) button.click() }")
    await expect(like_button(page)).to_have_text("Like 15,088")


async def test_a_refusal_is_explained_in_the_readers_language(server, new_profile, api, room):
    page = await (await new_profile(locale="zh-CN", viewport=PHONE)).open(room_url(server, room))
    await expect(page.locator("#state")).to_have_text("直播中")
    await like_button(page).focus()
    [present] = (await api.read(f"/v1/rooms/{DEMO_PREFIX}{room}/viewers"))["items"]
    await api.post(f"/v1/viewers/{segment(present['viewer'])}/kick", json={"ban_seconds": 60})
    await expect(page.locator("#notice")).to_contain_text("你已被禁止进入本房间。")
    await expect(page.locator("#state")).to_have_text("已断开")
    await expect(like_button(page)).to_be_disabled()
    await expect(like_button(page)).to_be_focused()
    assert await fits_a_phone(page)

    await page.get_by_role("button", name="English").click()
    await expect(page.locator("#notice")).to_have_text("You are banned from this room.")


async def test_outages_are_said_in_words_and_lose_no_focus_or_like(serve, own_redis, profile):
    server = await asyncio.to_thread(serve, demo=True, redis=own_redis.url, no_guests=True)
    profile.expects_failed_requests = True
    lobby = await profile.open(server.url)
    await expect(lobby.locator("#notice")).to_contain_text("does not let guests in")
    page = await profile.open(room_url(server, "music"))
    light, notice = page.locator("#state"), page.locator("#notice")
    await expect(lobby.locator(".room-count").first).to_have_text("1 watching")
    await like_button(page).focus()

    own_redis.freeze()
    await expect(light).to_have_text("Delayed")
    for words in notice, lobby.locator("#ranking-note"):
        await expect(words).to_contain_text("may be out of date")
    own_redis.resume()
    await expect(light).to_have_text("Live")
    await lobby.close()

    await asyncio.to_thread(server.stop)
    await expect(light).to_have_text("Reconnecting")
    await expect(notice).to_contain_text("These are the last known figures.")
    await page.keyboard.press("Enter")
    await asyncio.to_thread(server.start)
    await expect(like_button(page)).to_have_text("Like 1")
    await expect(light).to_have_text("Live")
    await expect(notice).to_be_empty()
    await expect(like_button(page)).to_be_focused()
