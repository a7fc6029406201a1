"""<presence-count> on a customer's page, and the server's own pages."""

import asyncio
from html import escape

import pytest
from playwright.async_api import expect

from presence_ws.core.ids import guest_viewer
from tests.browser.support import MARKUP_NAME, count_element, join_in_script
from tests.support import eventually, segment

pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.without_history]
GRACE = 3


@pytest.fixture(scope="module")
def server(serve_for_module):
    return serve_for_module(demo=True, grace=GRACE)


def count(page):
    return page.locator("presence-count").first


async def test_two_browsers_on_the_demo_read_2_and_then_1(server, new_profile):
    first = await (await new_profile()).open(server.url)
    second = await (await new_profile(viewport={"width": 320, "height": 640})).open(server.url)
    for page in first, second:
        await expect(page.locator("#count")).to_have_text("2")
    assert await second.evaluate("document.documentElement.scrollWidth") <= 320

    await second.get_by_role("button", name="Like").click(click_count=3)
    await expect(first.locator("[metric=likes]")).to_have_text("3")
    await second.close()
    await expect(first.locator("#count")).to_have_text("1")
    await expect(first.locator("[metric=recent]")).to_have_text("2")
    await expect(first.locator("[metric=total]")).to_have_text("2")


async def test_the_welcome_page_offers_embed_code_that_works(serve, publish, new_profile):
    server = await asyncio.to_thread(serve)
    profile = await new_profile(permissions=["clipboard-read", "clipboard-write"])
    page = await profile.open(server.url)
    await page.get_by_role("button", name="Copy").click()
    await expect(page.get_by_role("button", name="Copied")).to_be_visible()
    code = await page.evaluate("navigator.clipboard.readText()")
    assert profile.sockets == []

    await page.goto(publish(server, code))
    await expect(page.locator("body")).to_have_text("1 watching")


async def test_two_tabs_are_one_viewer_and_two_profiles_are_two(
    server, publish, new_profile, api, room
):
    url = publish(server, count_element(room))
    one = await new_profile()
    tabs = [await one.open(url), await one.open(url)]
    await api.sees(f"/v1/rooms/{room}", connections=2, count=1)

    other = await (await new_profile()).open(url)
    for page in *tabs, other:
        await expect(count(page)).to_have_text("2")


async def test_tabs_that_made_an_id_each_settle_on_one(server, publish, profile, api, room):
    await profile.open(publish(server, count_element(room)))
    await api.sees(f"/v1/rooms/{room}", count=1)
    rival = await profile.open(publish(server))
    await rival.evaluate("localStorage['presence:guest'] = 'psg_stored-last'")
    await api.sees(f"/v1/viewers/{guest_viewer('psg_stored-last')}", rooms=[room])


async def test_the_id_that_others_are_shown_is_never_the_stored_one(
    server, publish, profile, api, room
):
    """Not even one that an earlier client stored, which exports may have shown."""
    page = await profile.open(publish(server))
    await page.evaluate("localStorage['presence:guest'] = '1-2-3-4'")
    await page.goto(publish(server, count_element(room)))
    await expect(count(page)).to_have_text("1")
    [item] = (await api.read(f"/v1/rooms/{room}/viewers"))["items"]
    stored = await page.evaluate("localStorage['presence:guest']")
    assert item["viewer"] == guest_viewer(stored)
    assert "1-2-3-4" not in stored and stored not in item["viewer"]


async def test_a_reload_changes_nothing(server, publish, profile, enter, room):
    page = await profile.open(publish(server, count_element(room)))
    await expect(count(page)).to_have_text("1")
    observer = await enter(room, observe=1)

    await page.reload()
    await expect(count(page)).to_have_text("1")
    await asyncio.sleep(GRACE + 0.5)
    assert {(state["count"], state["total"]) for state in observer.states} == {(1, 1)}


async def test_back_brings_the_viewer_back(
    whole_browser, server, publish, new_profile, enter, room
):
    profile = await new_profile(whole_browser)
    observer = await enter(room, observe=1)
    page = await profile.open(publish(server, count_element(room)))
    await expect(count(page)).to_have_text("1")
    await observer.sees(1)
    await page.goto(publish(server))
    await observer.sees(0)

    await page.evaluate("history.back()")
    await observer.sees(1, total=1)
    # Only a page restored whole from the cache resumes; one loaded afresh would not.
    await eventually(lambda: len(profile.sockets) == 2)
    assert "resume=1" in profile.sockets[1].url


@pytest.mark.parametrize(
    ("lang", "attribute", "text"),
    [("zh-CN", "compact", "12.3万"), ("en", "compact", "123.5K"), ("de_DE", "", "123.456")],
)
async def test_numbers_follow_the_language_of_the_page(
    server, publish, profile, api, room, lang, attribute, text
):
    body = count_element(room, f'metric="likes" {attribute}')
    page = await profile.open(publish(server, body, lang))
    await expect(count(page)).to_have_text("0")
    await api.post(f"/v1/rooms/{room}/counters/likes", json={"by": 123456})
    await expect(count(page)).to_have_text(text)


async def test_the_language_of_the_page_reaches_into_a_shadow_root(
    server, publish, profile, api, room
):
    await api.post(f"/v1/rooms/{room}/counters/likes", json={"by": 123456})
    body = count_element(room, 'metric="likes" compact')
    page = await profile.open(publish(server, body, "zh-CN"))
    await count(page).evaluate("it => document.body.attachShadow({ mode: 'open' }).append(it)")
    await expect(count(page)).to_have_text("12.3万")


@pytest.mark.parametrize("name", ["直播间/a?b#c%2F", MARKUP_NAME])
async def test_any_room_name_reaches_that_room(server, publish, profile, api, name):
    await profile.open(publish(server, count_element(escape(name))))
    await api.sees(f"/v1/rooms/{segment(name)}", count=1)


async def test_elements_and_scripts_share_a_socket_and_clean_up(
    server, publish, profile, api, room
):
    body = count_element(room) + count_element(room, 'metric="nothing"')
    page = await profile.open(publish(server, body))
    await expect(count(page)).to_have_text("1")
    await join_in_script(page, room)
    assert await page.evaluate("[heard.count.at(-1).count, heard.state]") == [1, ["open"]]
    await expect(page.locator("[metric=nothing]")).to_be_empty()

    await page.evaluate("""() => {
      room.leave();
      room.leave();
      document.querySelector("[metric]").remove();
      document.body.append(document.querySelector("presence-count"));
    }""")
    await count(page).evaluate("element => element.setAttribute('metric', 'total')")
    await expect(count(page)).to_have_text("1")
    assert [socket.is_closed() for socket in profile.sockets] == [False]

    await count(page).evaluate("(element, room) => element.setAttribute('room', room)", f"{room}2")
    await api.sees(f"/v1/rooms/{room}2", connections=1)
    await api.sees(f"/v1/rooms/{room}", connections=0)
    await count(page).evaluate("element => element.remove()")
    await eventually(lambda: [socket.is_closed() for socket in profile.sockets] == [True])


async def test_an_observer_is_not_counted(server, publish, profile, enter, room):
    page = await profile.open(publish(server, count_element(room, "observe")))
    await expect(count(page)).to_have_text("0")
    await expect(count(page)).to_have_attribute("aria-live", "off")
    await enter(room)
    await expect(count(page)).to_have_text("1")


async def test_blocked_storage_still_gives_a_count(server, publish, profile, room):
    # Firefox refuses both when cookies are blocked.
    await profile.context.add_init_script("""
      function deny() { throw new DOMException("denied", "SecurityError"); }
      Object.defineProperty(window, "localStorage", { get: deny });
      window.BroadcastChannel = deny;""")
    page = await profile.open(publish(server, count_element(room)))
    await expect(count(page)).to_have_text("1")


async def test_storage_none_stores_nothing(server, publish, profile, room):
    page = await profile.open(publish(server, count_element(room, 'storage="none"')))
    await expect(count(page)).to_have_text("1")
    assert await page.evaluate("localStorage.length") == 0
