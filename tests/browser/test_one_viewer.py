"""One person is one viewer, and one load is one page view."""

import asyncio

import pytest
from playwright.async_api import expect

from presence_ws.core.ids import guest_viewer
from tests.browser.support import (
    EVERY_FEATURE,
    Firewall,
    becomes,
    changed_timer,
    count_element,
    has_viewers,
    join_in_script,
    reaches,
    set_attribute,
    token,
)
from tests.browser.waits import attempts_within, control_time
from tests.support import eventually

pytestmark = pytest.mark.asyncio(loop_scope="module")

GRACE = 1
LONG_WAIT = 100_000
CHROME = "Mozilla/5.0 (Linux; Android 10; {}) Chrome/120.0 Mobile Safari/537.36 {}"
CRAWLERS = [
    "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)",
    CHROME.format("Nexus 5X", "(compatible; GoogleOther)"),
    CHROME.format("Storebot-Google/1.0", ""),
]
PHONES = [
    CHROME.format("CUBOT X30", "[FB_IAB/FB4A;FBAV/445.0;FBMF/CUBOT;FBBD/Cubot;]"),
    CHROME.format("Cubot-Spider", "Instagram 312.0 Android (29/10; CUBOT/cubot; mt6771)"),
]


@pytest.fixture(scope="module")
def server(serve_for_module):
    """No beat or timeout comes by itself, so each change has its cause in the test."""
    return serve_for_module(**EVERY_FEATURE | {"ping_interval": 100, "timeout": 200}, grace=GRACE)


async def has_page_views(api, enter, room, expected):
    """One more visitor comes last: once they are archived, so is all that went before."""
    await enter(room, guest="last")

    async def check():
        stats = await api.read(f"/v1/rooms/{room}/stats")
        assert (stats["uv"], stats["pv"]) == (2, expected + 1)
        return True

    await eventually(check)


async def make_patient(profile):
    """Its pages wait for an answer until `run_out_of_patience`."""
    await profile.context.clock.install()
    await profile.context.add_init_script(changed_timer(8000, LONG_WAIT))


async def run_out_of_patience(page, link, path, times):
    await eventually(lambda: link.received.count(path) >= times)
    await page.clock.fast_forward(LONG_WAIT)


@pytest.mark.parametrize("agent", [*CRAWLERS, *PHONES])
async def test_a_crawler_only_observes(server, publish, new_profile, room, agent):
    count = "0" if agent in CRAWLERS else "1"
    page = await (await new_profile(user_agent=agent)).open(publish(server, count_element(room)))
    await expect(page.locator("[state=open]")).to_have_text(count)


@pytest.mark.parametrize("has_been_here", [False, True])
async def test_a_load_whose_first_replies_stall_is_one_page_view(
    server, publish, profile, api, enter, room, has_been_here
):
    profile.expects_failed_requests = True
    await make_patient(profile)
    async with Firewall(server, blocking=False).running() as link:
        page = await profile.open(publish(link))
        if has_been_here:
            await join_in_script(page, f"{room}-before")
            await reaches(page, "open")
            await page.reload()
        link.losing_replies, link.received = True, b""
        await join_in_script(page, room)
        await run_out_of_patience(page, link, b"/v1/ws", 1)
        await run_out_of_patience(page, link, b"/heartbeat", 1)
        await eventually(lambda: link.received.count(b"/heartbeat") >= 2)
        link.losing_replies = False
        await run_out_of_patience(page, link, b"/heartbeat", 2)
        await reaches(page, "open")
        await has_page_views(api, enter, room, 1)
        await page.close()


async def test_a_load_that_is_refused_at_first_is_one_page_view(
    server, publish, profile, api, enter, room
):
    tokens = [token("ann", ttl=-600), token("ann")]
    await profile.context.expose_function("fetchToken", lambda: tokens.pop(0))
    page = await profile.open(publish(server))
    await join_in_script(page, room)
    await reaches(page, "open")
    await has_page_views(api, enter, room, 1)


async def test_signing_in_on_one_of_two_tabs_leaves_one_viewer(server, publish, profile, api, room):
    url = publish(server, count_element(room))
    first, second = await profile.open(url), await profile.open(url)
    await api.sees(f"/v1/rooms/{room}", connections=2, count=1)
    guest = guest_viewer(await first.evaluate("localStorage['presence:guest']"))

    await set_attribute(first.locator("presence-count"), "token", token("bo"))
    await has_viewers(api, room, ["bo"])
    third = await profile.open(url)
    for tab in second, third:
        await expect(tab.locator("[state=open]:not([stale])")).to_have_text("1")
    await api.sees(f"/v1/rooms/{room}", connections=1, count=1)

    await first.goto("about:blank")
    await has_viewers(api, room, [guest])
    await api.sees(f"/v1/rooms/{room}", connections=2)


async def test_a_tab_whose_token_is_refused_does_not_stand_in_for_a_guest(
    server, publish, profile, api, room
):
    signed_out = await profile.open(publish(server))
    await join_in_script(signed_out, room, token=token("bo", ttl=-600))
    await becomes(signed_out, "heard.error[0]?.code", "token_expired")
    await profile.open(publish(server, count_element(room)))
    await api.sees(f"/v1/rooms/{room}", count=1)


async def test_a_page_and_its_player_on_another_origin_are_one_guest(
    server, publish, profile, api, room
):
    element = count_element(room, 'guest="shared"')
    player = publish(server, element).replace("127.0.0.1", "localhost")
    url = publish(server, f'{element}<iframe src="{player}"></iframe>', frames="localhost:*")
    await profile.open(url)
    await api.sees(f"/v1/rooms/{room}", connections=2, count=1)


async def test_without_sockets_closing_one_of_two_devices_changes_nothing(
    server, publish, new_profile, enter, room
):
    async with Firewall(server).running() as firewall:
        url = publish(firewall, count_element(room, f'token="{token("cy")}"'))
        pages = []
        for profile in await new_profile(), await new_profile():
            profile.expects_failed_requests = True
            pages.append(await profile.open(url))
            await expect(pages[-1].locator("presence-count")).to_have_text("1")
        observer = await enter(room, observe=1)

        await pages[0].goto("about:blank")
        await asyncio.sleep(GRACE + 1)
        assert set(observer.counts) == {1}
        await pages[1].goto("about:blank")
        await observer.sees(0)


async def test_a_reload_does_not_wait_for_a_handshake_that_hangs(
    server, publish, profile, api, enter, room
):
    profile.expects_failed_requests = True
    await make_patient(profile)
    async with Firewall(server, hanging=True).running() as firewall:
        page = await profile.open(publish(firewall, count_element(room)))
        await run_out_of_patience(page, firewall, b"/v1/ws", 1)
        await expect(page.locator("presence-count")).to_have_text("1")
        await has_page_views(api, enter, room, 1)
        await page.reload()
        await expect(page.locator("presence-count")).to_have_text("2")
        await page.close()


async def test_consent_stores_the_id_that_is_in_use(server, publish, profile, api, room):
    await control_time(profile)
    page = await profile.open(publish(server, count_element(room, 'storage="none"')))
    await expect(page.locator("presence-count")).to_have_text("1")
    await set_attribute(page.locator("presence-count"), "storage", None)
    guest = await eventually(lambda: page.evaluate("localStorage['presence:guest']"))
    await has_viewers(api, room, [guest_viewer(guest)])
    assert await attempts_within(page) == 1


async def test_a_room_is_signed_in_while_any_element_has_a_token(
    server, publish, profile, api, room
):
    element = count_element(room, f'guest="g" token="{token("di")}"')
    await control_time(profile)
    page = await profile.open(publish(server, element * 3))
    await has_viewers(api, room, ["di"])
    signed_in = page.locator("[token]").first
    for _ in range(2):
        await set_attribute(signed_in, "token", None)
        assert await attempts_within(page) == 1
        await expect(page.locator("[state=open]")).to_have_count(3)
    await set_attribute(signed_in, "token", None)
    await has_viewers(api, room, ["guest:g"])


async def test_a_kicked_page_stays_closed_when_its_token_is_refreshed(
    server, publish, profile, api, room
):
    await control_time(profile)
    page = await profile.open(publish(server, count_element(room, f'token="{token(room)}"')))
    await has_viewers(api, room, [room])
    await api.post(f"/v1/viewers/{room}/kick", json={})
    element = page.locator("presence-count")
    await expect(element).to_have_attribute("state", "closed")
    await set_attribute(element, "token", token(room, ttl=900))
    assert await attempts_within(page) == 1
    assert await element.get_attribute("state") == "closed"


async def test_a_forbidden_room_opens_to_the_right_token(server, publish, profile, api, room):
    page = await profile.open(publish(server))
    await join_in_script(page, room, token=token("eve", rooms=["another"]))
    await reaches(page, "closed")
    await page.evaluate("token => room.setToken(token)", token("eve"))
    await has_viewers(api, room, ["eve"])
