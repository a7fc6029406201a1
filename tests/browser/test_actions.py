"""What the user does arrives once, by socket or by HTTP, or the page hears that it did not."""

import asyncio

import pytest
from playwright.async_api import expect

from loadtest.rig import Proxy
from tests.browser.support import (
    EVERY_FEATURE,
    Firewall,
    becomes,
    count_element,
    import_client,
    join_in_script,
    reaches,
    token,
)
from tests.browser.waits import attempts_within, control_time
from tests.support import Operator, eventually

pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.without_history]

LIKES = "heard.count.at(-1)?.counters.likes"
LOSSES = "heard.error.filter(error => error.code === 'add_lost').map(error => error.by)"
# As Chrome does in a tab that has long been hidden: the fifth timer of a chain waits for a minute.
THROTTLE_CHAINS = """{
  let depth = 0;
  const { port1, port2 } = new MessageChannel();
  port1.onmessage = () => (depth = 0);
  const real = setTimeout;
  window.setTimeout = (action, ms, ...rest) => {
    const own = depth + 1;
    const run = () => {
      depth = own;
      port2.postMessage(0);
      action(...rest);
    };
    return real(run, own >= 5 && window.isThrottled ? 60000 : ms);
  };
  // Something else in the page wakes the client all the time, from deep in a chain.
  setInterval(() => {
    depth = 5;
    port2.postMessage(0);
    dispatchEvent(new Event("storage"));
  }, 150);
}"""


@pytest.fixture(scope="module")
def server(serve_for_module):
    return serve_for_module(**EVERY_FEATURE)


@pytest.mark.parametrize("blocking", [False, True], ids=["socket", "http"])
@pytest.mark.parametrize("likes", [[1, 1, 1, 1], [100, 100, 50]])
async def test_likes_go_with_a_page_that_is_left(
    server, publish, profile, api, room, blocking, likes
):
    profile.expects_failed_requests = True
    async with Firewall(server, blocking=blocking).running() as link:
        page = await profile.open(publish(link))
        await join_in_script(page, room, token=token("ann"))
        await reaches(page, "open")
        await page.evaluate(
            """async (likes) => {
              for (const by of likes) await room.add("likes", by);
              location.href = "about:blank";
            }""",
            likes,
        )
        await api.sees(f"/v1/rooms/{room}", count=0, counters={"likes": sum(likes)})


async def test_likes_count_once_through_a_restart_and_a_crash(serve, publish, profile, room):
    server = await asyncio.to_thread(serve, counter="likes")
    profile.expects_failed_requests = True
    page = await profile.open(publish(server))
    await join_in_script(page, room)
    await page.evaluate(
        "window.n = 0; window.liking = setInterval(() => (n += room.add('likes')), 5)"
    )
    for stop in (server.stop, server.kill):
        before = await page.evaluate("n")
        await becomes(page, f"{LIKES} > {before}", True)
        await asyncio.to_thread(stop)
        await asyncio.to_thread(server.start)
    given = await page.evaluate("clearInterval(liking), n")
    await becomes(page, LIKES, given)
    assert await page.evaluate(LOSSES) == []
    async with Operator(server) as api:
        await page.close()
        await api.sees(f"/v1/rooms/{room}", count=0, counters={"likes": given})


async def test_each_like_waits_its_own_30_seconds(server, publish, profile, room):
    profile.expects_failed_requests = True
    await profile.context.clock.install()
    with Proxy(server.port) as proxy:
        page = await profile.open(publish(proxy))
        await join_in_script(page, room)
        await reaches(page, "open")
    await page.evaluate("room.add('likes', 3)")
    await page.clock.fast_forward(25_000)
    await page.evaluate("room.add('likes', 5); room.leave()")
    for seconds, lost in (6, [3]), (25, [3, 5]):
        await page.clock.fast_forward(seconds * 1000)
        assert await page.evaluate(LOSSES) == lost


async def test_a_state_works_without_sockets(server, publish, profile, enter, room):
    profile.expects_failed_requests = True
    room = f"doc-{room}"
    async with Firewall(server).running() as firewall:
        page = await profile.open(publish(firewall))
        await join_in_script(page, room, token=token("ann"), members=1)
        for state in ({"hand": True}, None):
            await page.evaluate("(state) => room.setState(state)", state)
            await becomes(page, "heard.members.at(-1)?.items.map((it) => it.state)", [state])
        assert await page.evaluate("heard.error") == []
        await page.close()


async def test_heartbeats_keep_their_pace_in_a_hidden_tab(server, publish, profile, room):
    profile.expects_failed_requests = True
    await profile.context.add_init_script(THROTTLE_CHAINS)
    async with Firewall(server).running() as firewall:
        page = await profile.open(publish(firewall, count_element(room)))
        await expect(page.locator("presence-count")).to_have_text("1")
        await page.evaluate("window.isThrottled = true")
        firewall.received = b""
        await eventually(lambda: firewall.received.count(b"/heartbeat") >= 3)
        await page.close()


async def test_a_page_that_stores_nothing_does_not_wait_out_a_hanging_handshake(
    server, publish, profile, room
):
    profile.expects_failed_requests = True
    await control_time(profile)
    async with Firewall(server, hanging=True).running() as firewall:
        page = await profile.open(publish(firewall))
        await page.clock.pause_at(await page.evaluate("Date.now() / 1000 + 1"))
        await join_in_script(page, room, guest="own")
        assert await attempts_within(page, seconds=3) == 2
        await reaches(page, "open")
        await page.close()


@pytest.mark.parametrize(("lang", "coarse"), [("en", "count"), ("zh-CN", "count"), ("de", None)])
async def test_a_compact_figure_that_shows_every_digit_gets_every_push(
    server, publish, profile, room, lang, coarse
):
    page = await profile.open(publish(server, count_element(room, "compact"), lang))
    await expect(page.locator("presence-count")).to_have_text("1")
    assert [message.get("coarse") for message in profile.sent] == [coarse]


async def test_typing_in_a_frame_is_input(server, publish, profile, api, room):
    editor = publish(server, "<textarea></textarea>")
    page = await profile.open(publish(server, f'<iframe src="{editor}"></iframe>', frames="'self'"))
    await page.frame_locator("iframe").locator("textarea").focus()
    await import_client(page)
    script = "token => { connect({ token, online: true, idleAfter: 0.3 }) }"
    await page.evaluate(script, token(room))
    await api.sees(f"/v1/viewers/{room}", status="away")
    await page.keyboard.press("a")
    await eventually(lambda: {"type": "status", "status": "online"} in profile.sent)


async def test_properties_mirror_attributes_even_if_set_before_the_script_came(
    server, publish, profile, room
):
    page = await profile.open(publish(server, "<template><presence-count></template>"))
    mirrored = await page.evaluate(
        """(room) => {
          const element = document.querySelector("template").content.firstChild.cloneNode();
          Object.assign(element, { room, observe: true, tokenUrl: null });
          document.body.append(element);
          element.setAttribute("metric", "total");
          return [element.getAttributeNames().sort(), element.metric, element.compact];
        }""",
        room,
    )
    assert mirrored == [["aria-live", "metric", "observe", "room", "state"], "total", False]
    await expect(page.locator("presence-count")).to_have_text("0")
    await page.locator("presence-count").evaluate("it => { it.observe = false }")
    await expect(page.locator("presence-count")).to_have_text("1")
