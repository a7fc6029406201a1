"""The client through restarts, dead links, firewalls, tokens and hidden tabs."""

import asyncio

import pytest
from playwright.async_api import expect

from loadtest.rig import Proxy
from tests.browser.support import (
    HIDEABLE,
    JWT_KEY,
    Firewall,
    count_element,
    has_viewers,
    join_in_script,
    reaches,
    token,
)
from tests.browser.waits import attempts_within, control_time
from tests.support import Operator, eventually

pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.without_history]

# Cuts the minute before turning away, and the jittered wait between tries of a blocked socket.
SHORT_WAITS = """
const realTimeout = setTimeout;
const isLong = (ms) => ms === 60000 || (ms > 6000 && ms % 1);
window.setTimeout = (action, ms, ...rest) => realTimeout(action, isLong(ms) ? 600 : ms, ...rest);
"""


@pytest.fixture(scope="module")
def server(serve_for_module):
    return serve_for_module(jwt_key=JWT_KEY, guest_room="*", ping_interval=1, timeout=6, grace=3)


async def test_a_viewer_outlasts_a_restart_of_the_server(serve, publish, profile, room):
    server = await asyncio.to_thread(serve, lease=30)
    profile.expects_failed_requests = True
    page = await profile.open(publish(server, count_element(room)))
    element = page.locator("presence-count")
    await expect(element).to_have_text("1")
    async with Operator(server) as api:
        before = await api.read(f"/v1/rooms/{room}/viewers")

        await asyncio.to_thread(server.stop)
        await expect(page.locator("[stale][state=connecting]")).to_have_text("1")
        await asyncio.to_thread(server.start)
        await expect(page.locator("[state=open]:not([stale])")).to_have_text("1")
        assert await api.read(f"/v1/rooms/{room}/viewers") == before
    resumed = ["resume=1" in socket.url for socket in profile.sockets]
    assert resumed == [False] + [True] * (len(resumed) - 1)


async def test_retries_are_jittered_and_stay_quick_for_a_lease(server, publish, profile, room):
    profile.expects_failed_requests = True
    await profile.context.add_init_script("""
      const realTimeout = setTimeout;
      window.delays = [];
      window.setTimeout = (action, ms, ...rest) => {
        if (!(ms % 1)) return realTimeout(action, ms, ...rest);
        delays.push(ms);
        const now = Date.now;
        Date.now = () => now() + ms;
        return realTimeout(action, 0, ...rest);
      };""")
    with Proxy(server.port) as proxy:
        page = await profile.open(publish(proxy))
        await join_in_script(page, room)
        await reaches(page, "open")
    await eventually(lambda: page.evaluate("delays.length >= 7"))
    delays = (await page.evaluate("delays"))[:7]
    assert len(set(delays)) == 7
    assert all(300 <= delay <= 1500 for delay in delays[:4])
    await page.evaluate("{ const now = Date.now; Date.now = () => now() + 3600e3; }")
    await eventually(lambda: page.evaluate("delays.at(-1) >= 6000"))
    assert await page.evaluate("Math.max(...delays)") <= 30000


async def test_a_black_holed_link_is_replaced(server, publish, profile, enter, room):
    with Proxy(server.port) as proxy:
        page = await profile.open(publish(proxy, count_element(room)))
        await expect(page.locator("presence-count")).to_have_text("1")
        assert proxy.black_hole(b"/ws") == 1
        await enter(room)
        await expect(page.locator("[state=open]:not([stale])")).to_have_text("2")
        assert "resume=1" in profile.sockets[-1].url
        await page.close()


async def test_coming_online_reconnects_at_once(server, publish, profile, room):
    page = await profile.open(publish(server))
    await join_in_script(page, room)
    await reaches(page, "open")
    await page.evaluate("dispatchEvent(new Event('online'))")
    await eventually(lambda: [socket.is_closed() for socket in profile.sockets] == [True, False])
    await reaches(page, "open")


async def test_an_expired_token_is_replaced_and_so_is_each_one_on_reconnecting(
    server, publish, profile, api, room
):
    tokens = [token("ann", ttl=-600), token("ann"), token("bea")]
    await profile.context.expose_function("fetchToken", lambda: tokens.pop(0))
    with Proxy(server.port) as proxy:
        page = await profile.open(publish(proxy))
        await join_in_script(page, room)
        await has_viewers(api, room, ["ann"])
        assert await page.evaluate("heard.error.map(error => error.code)") == ["token_expired"]
        await reaches(page, "open")

        proxy.cut()
        profile.expects_failed_requests = True
        await has_viewers(api, room, ["bea"])
        assert not any("token" in socket.url for socket in profile.sockets)
        await page.close()


async def test_a_token_function_that_throws_is_asked_again(server, publish, profile, api, room):
    page = await profile.open(publish(server))
    script = """token => {
      let calls = 0;
      window.fetchToken = () => { if (calls++ < 2) throw new Error("no backend"); return token; };
    }"""
    await page.evaluate(script, token("cy"))
    await join_in_script(page, room)
    await has_viewers(api, room, ["cy"])
    assert await page.evaluate("heard.error[0].code") == "connect_failed"
    assert (await api.read(f"/v1/rooms/{room}"))["total"] == 1


async def test_a_refused_element_shows_nothing_until_it_gets_a_good_token(
    server, publish, profile, room
):
    warnings = []
    profile.context.on("console", lambda message: warnings.append(message.text))
    page = await profile.open(publish(server, count_element(room, 'token="a.b.c"')))
    element = page.locator("presence-count")
    await eventually(lambda: any(room in warning for warning in warnings))
    await expect(element).to_be_empty()
    await element.evaluate("(element, token) => element.setAttribute('token', token)", token("di"))
    await expect(element).to_have_text("1")


async def test_a_login_in_mid_stream_stays_one_viewer(server, publish, profile, api, enter, room):
    page = await profile.open(publish(server))
    await join_in_script(page, room, guest="before")
    await has_viewers(api, room, ["guest:before"])
    observer = await enter(room, observe=1)

    await page.evaluate("token => room.setToken(token)", token("eve"))
    await has_viewers(api, room, ["eve"])
    await reaches(page, "open")
    assert set(observer.counts) == {1}
    assert "resume=1" in profile.sockets[-1].url


async def test_a_token_goes_with_the_last_handle_that_gave_one(server, publish, profile, api, room):
    """As in a React effect that depends on the token, when the user signs out."""
    page = await profile.open(publish(server))
    await join_in_script(page, room, guest="after", token=token("fay"))
    await has_viewers(api, room, ["fay"])
    remount = """async ([name, token]) => {
      const { join } = await import(document.querySelector("script").src);
      room.leave();
      window.room = join(name, { guest: "after", token });
    }"""
    await page.evaluate(remount, [room, token("gil")])
    await api.sees("/v1/viewers/gil", rooms=[room])
    await page.evaluate(remount, [room, None])
    await has_viewers(api, room, ["guest:after"])
    assert len(profile.sockets) == 3


async def test_a_kicked_viewer_stays_out(server, publish, profile, api, room):
    await control_time(profile)
    page = await profile.open(publish(server))
    await join_in_script(page, room, token=token("flo"))
    await has_viewers(api, room, ["flo"])
    await api.post("/v1/viewers/flo/kick", json={})
    await reaches(page, "closed")

    await page.evaluate("dispatchEvent(new Event('online'))")
    assert await attempts_within(page) == 1
    assert await page.evaluate("[heard.error[0].code, room.add('likes')]") == ["kicked", False]


async def test_blocked_websockets_fall_back_to_heartbeats_and_come_back(
    server, publish, profile, api, enter, room
):
    profile.expects_failed_requests = True
    await profile.context.add_init_script(SHORT_WAITS)
    async with Firewall(server).running() as firewall:
        page = await profile.open(publish(firewall, count_element(room)))
        await join_in_script(page, room, token=token("gus"))
        await has_viewers(api, room, ["gus"])
        await enter(room)
        await expect(page.locator("[state=open]:not([stale])")).to_have_text("2")
        await page.evaluate("room.setStatus('away')")
        await api.sees("/v1/viewers/gus", status="away")
        observer = await enter(room, observe=1)
        assert (await api.read(f"/v1/rooms/{room}"))["connections"] == 1

        firewall.blocking = False
        await api.sees(f"/v1/rooms/{room}", connections=2)
        await api.sees("/v1/viewers/gus", status="away")
        assert set(observer.counts) == {2}
        await page.close()


async def test_without_sockets_observers_poll_and_kicks_are_obeyed(
    server, publish, profile, api, room
):
    profile.expects_failed_requests = True
    async with Firewall(server).running() as firewall:
        page = await profile.open(publish(firewall, count_element(room, "observe")))
        await expect(page.locator("presence-count")).to_have_text("0")
        await join_in_script(page, room, guest="ivy")
        await expect(page.locator("presence-count")).to_have_text("1")
        await api.post("/v1/viewers/guest:ivy/kick", json={})
        await reaches(page, "closed")
        await expect(page.locator("presence-count")).to_have_text("0")
        await page.close()


async def test_a_heartbeat_ends_with_the_last_tab_and_not_before(serve, publish, profile, room):
    # The next beat and the timeout are both too far off to explain what this test sees.
    server = await asyncio.to_thread(serve, ping_interval=100, timeout=200, grace=2)
    profile.expects_failed_requests = True
    async with Firewall(server).running() as firewall, Operator(server) as api:
        url = publish(firewall, count_element(room))
        tabs = [await profile.open(url), await profile.open(url)]
        for tab in tabs:
            await expect(tab.locator("presence-count")).to_have_text("1")
        before = await api.read(f"/v1/rooms/{room}/viewers")

        await tabs[0].goto("about:blank")
        await asyncio.sleep(3)
        assert await api.read(f"/v1/rooms/{room}/viewers") == before
        await tabs[1].goto("about:blank")
        await api.sees(f"/v1/rooms/{room}", count=0)


async def test_a_hidden_tab_turns_away_unless_its_video_plays(server, publish, profile, api, room):
    await profile.context.add_init_script(SHORT_WAITS + HIDEABLE)
    page = await profile.open(publish(server, "<video muted></video><canvas></canvas>"))
    await join_in_script(page, room, token=token("hal"))
    await api.sees("/v1/viewers/hal", status="online")
    await page.evaluate("""() => {
      const video = document.querySelector("video");
      video.srcObject = document.querySelector("canvas").captureStream();
      video.play().catch(() => {});
      hide(true);
    }""")
    await asyncio.sleep(1.5)
    assert (await api.read("/v1/viewers/hal"))["status"] == "online"

    await page.evaluate("document.querySelector('video').pause()")
    await api.sees("/v1/viewers/hal", status="away")
    await page.evaluate("hide(false)")
    await api.sees("/v1/viewers/hal", status="online")
