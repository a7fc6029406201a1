"""No failure is permanent, no action is lost without a word, and the page shows what is true."""

import asyncio
import time

import pytest
from playwright.async_api import expect

from loadtest.rig import Proxy
from tests.browser.support import (
    EVERY_FEATURE,
    Firewall,
    becomes,
    changed_timer,
    count_element,
    has_viewers,
    import_client,
    join_in_script,
    reaches,
    set_attribute,
    token,
)
from tests.browser.waits import attempts_within, control_time
from tests.support import eventually

pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.without_history]

BAD_GATEWAY = "<html>\n<h1>502 Bad Gateway</h1>\n</html>"
LIKES = "heard.count.at(-1)?.counters.likes"
LOSSES = "heard.error.filter(error => error.code === 'add_lost').map(error => error.by)"


@pytest.fixture(scope="module")
def server(serve_for_module):
    return serve_for_module(**EVERY_FEATURE, grace=3)


class Backend:
    """Signs tokens for one user. The first is good for a few seconds only."""

    def __init__(self, user):
        self.user = user
        self.asked = 0

    def token(self):
        self.asked += 1
        if self.asked > 1:
            return token(self.user)
        # `exp` is rounded to a whole second.
        self.first_ends = time.time() + 3.5
        return token(self.user, ttl=3)

    async def first_has_expired(self):
        await asyncio.sleep(self.first_ends - time.time())


@pytest.mark.parametrize("status", [502, 200])
async def test_an_error_page_in_place_of_a_token_is_asked_again(
    server, publish, profile, api, room, status
):
    profile.expects_failed_requests = True
    answers = [{"status": status, "body": BAD_GATEWAY}] * 2 + [{"body": token("ann")}]
    await profile.context.route("**/who", lambda route: route.fulfill(**answers.pop(0)))
    page = await profile.open(publish(server))
    await join_in_script(page, room, tokenUrl="/who")
    await has_viewers(api, room, ["ann"])
    error = await page.evaluate("heard.error[0]")
    assert error["code"] == "connect_failed"
    assert "Gateway" not in error["message"]


async def test_a_token_may_end_in_a_newline(server, publish, profile, api, room):
    page = await profile.open(publish(server))
    await join_in_script(page, room, token=token("bo") + "\n")
    await api.sees(f"/v1/rooms/{room}", connections=1)
    assert await page.evaluate("heard.error") == []


async def test_tokens_that_expire_are_renewed_on_every_path(
    server, publish, new_profile, api, room
):
    """Four pages, which share the wait for their tokens to expire."""
    names = {case: f"{room}-{case}" for case in ("url", "attribute", "beats", "entry")}
    backends = {case: Backend(name) for case, name in names.items()}
    profiles = {case: await new_profile() for case in names}
    for case, profile in profiles.items():
        profile.expects_failed_requests = True
        await profile.context.expose_function("fetchToken", backends[case].token)
    await profiles["url"].context.route(
        "**/who", lambda route: route.fulfill(body=backends["url"].token())
    )
    renew_on_event = """async () => {
      const element = document.querySelector("presence-count");
      const renew = async () => element.setAttribute("token", await fetchToken());
      document.addEventListener("presence-error", ({ detail }) => {
        if (detail.code === "token_expired") renew();
      });
      await renew();
      element.setAttribute("room", element.id);
    }"""
    with Proxy(server.port) as proxy:
        async with Firewall(server).running() as firewall:
            urls = {
                "url": publish(proxy, count_element(names["url"], 'token-url="/who"')),
                "attribute": publish(proxy, count_element("", f'id="{names["attribute"]}"')),
                "beats": publish(firewall),
                "entry": publish(server),
            }
            pages = {case: await profiles[case].open(url) for case, url in urls.items()}
            await pages["attribute"].evaluate(renew_on_event)
            await join_in_script(pages["beats"], names["beats"])
            await import_client(pages["entry"])
            await pages["entry"].evaluate("name => { join(name, { token: fetchToken }) }", room)
            for case in "url", "attribute", "beats":
                await has_viewers(api, names[case], [names[case]])
            await has_viewers(api, room, [names["entry"]])
            for backend in backends.values():
                await backend.first_has_expired()

            proxy.cut()
            sockets = len(profiles["entry"].sockets)
            await pages["entry"].evaluate(
                """name => {
                  window.heard = [];
                  const room = join(name, { token: fetchToken });
                  for (const type of ["state", "error"]) room.on(type, (it) => heard.push(it));
                }""",
                names["entry"],
            )
            await eventually(lambda: all(backend.asked > 1 for backend in backends.values()))
            for case in "url", "attribute":
                await expect(pages[case].locator("[state=open]:not([stale])")).to_have_text("1")
            await becomes(pages["entry"], "heard", ["connecting", "open"])
            assert len(profiles["entry"].sockets) == sockets

            beats = await pages["beats"].evaluate("heard.count.length")
            await becomes(pages["beats"], f"heard.count.length > {beats}", True)
            quiet = await pages["beats"].evaluate("[heard.error, heard.state]")
            assert quiet == [[], ["connecting", "open"]]


@pytest.mark.parametrize("observe", [False, True])
async def test_likes_count_without_sockets_and_without_newer_browser_features(
    server, publish, profile, room, observe
):
    profile.expects_failed_requests = True
    await profile.context.add_init_script("delete AbortSignal.timeout")
    async with Firewall(server).running() as firewall:
        page = await profile.open(publish(firewall))
        await join_in_script(page, room, observe=observe)
        assert await page.evaluate("room.add('likes', 100) && room.add('likes', 3)")
        await becomes(page, LIKES, 103)

        await page.evaluate("room.add('nothing')")
        codes = "heard.error.map(error => error.code)"
        await becomes(page, codes, ["bad_body", "add_lost"])
        await page.evaluate("room.setState({ typing: true })")
        await becomes(page, codes, ["bad_body", "add_lost", "members_forbidden"])
        assert await page.evaluate("heard.state") == ["connecting", "open"]


async def test_a_burst_of_likes_is_merged(server, publish, profile, room):
    page = await profile.open(publish(server))
    await join_in_script(page, room)
    await reaches(page, "open")
    await page.evaluate("""async () => {
      for (let click = 0; click < 60; click++) room.add("likes", 2);
      for (let click = 0; click < 1000; click++) await room.add("likes");
    }""")
    await becomes(page, LIKES, 1120)
    assert await page.evaluate("[heard.error, heard.state]") == [[], ["connecting", "open"]]
    assert await page.evaluate("[0, 1.5, 101, '1'].map(by => room.add('likes', by))") == [False] * 4


async def test_likes_wait_through_a_cut_and_those_in_doubt_count_once(
    server, publish, profile, api, room
):
    profile.expects_failed_requests = True
    with Proxy(server.port) as proxy:
        page = await profile.open(publish(proxy))
        await join_in_script(page, room)
        await reaches(page, "open")
        await page.evaluate("""() => {
          room.on("state", (state) => state === "connecting" && room.add("likes", 20));
        }""")
        proxy.lose_replies()
        await page.evaluate("room.add('likes', 3)")
        await api.sees(f"/v1/rooms/{room}", counters={"likes": 3})
        proxy.cut()
        await becomes(page, LIKES, 23)
        assert await page.evaluate(LOSSES) == []
        await page.close()


async def test_likes_that_cannot_be_sent_for_long_are_reported(server, publish, profile, room):
    profile.expects_failed_requests = True
    await profile.context.add_init_script(changed_timer(30000, 100))
    with Proxy(server.port) as proxy:
        page = await profile.open(publish(proxy))
        await join_in_script(page, room)
        await reaches(page, "open")
    await reaches(page, "connecting")
    await page.evaluate("room.add('likes', 4) && room.add('likes')")
    await becomes(page, LOSSES, [5])


async def test_giving_the_same_token_source_again_asks_it_again(
    server, publish, profile, api, room
):
    session = []
    await profile.context.route("**/who", lambda route: route.fulfill(body="".join(session)))
    await profile.context.expose_function("whoAmI", lambda: "".join(session) or None)
    page = await profile.open(publish(server, count_element(room, 'token-url="/who" guest="g"')))
    await join_in_script(page, f"{room}2", guest="g")
    await page.evaluate("room.setToken(whoAmI)")
    await reaches(page, "open")
    await has_viewers(api, room, ["guest:g"])

    session.append(token("cy"))
    await page.evaluate("room.setToken(whoAmI)")
    await has_viewers(api, f"{room}2", ["cy"])
    await set_attribute(page.locator("presence-count"), "token-url", "/who")
    await has_viewers(api, room, ["cy"])


async def test_an_unknown_status_is_an_error(server, publish, profile, room):
    page = await profile.open(publish(server))
    await join_in_script(page, room)
    with pytest.raises(Exception, match=r"RangeError.*status"):
        await page.evaluate("room.setStatus('busy')")


async def test_going_offline_is_stale_at_once(server, publish, profile, room):
    profile.expects_failed_requests = True
    page = await profile.open(publish(server, count_element(room)))
    await expect(page.locator("[state=open]")).to_have_text("1")
    await page.evaluate("""addEventListener("offline", () => setTimeout(() => {
      window.wasStale = document.querySelector("presence-count").hasAttribute("stale");
    }))""")
    await profile.context.set_offline(True)
    await becomes(page, "window.wasStale", True)
    await profile.context.set_offline(False)
    await expect(page.locator("[state=open]:not([stale])")).to_have_text("1")


async def test_an_element_that_is_morphed_back_to_its_html_is_mended_before_it_is_painted(
    server, publish, profile, room
):
    page = await profile.open(publish(server, count_element(room)))
    element = page.locator("presence-count[state=open]")
    await expect(element).to_have_text("1")
    before, after = await element.evaluate("""async (element) => {
      const look = () => [element.textContent, ...element.getAttributeNames().sort()];
      const before = look();
      element.replaceChildren();
      element.removeAttribute("state");
      element.removeAttribute("aria-live");
      await null;
      return [before, look()];
    }""")
    assert after == before


async def test_a_first_visit_leaves_observing_tabs_undisturbed(server, publish, profile, room):
    await control_time(profile)
    lobby = publish(server, count_element(room, "observe"))
    tabs = [await profile.open(lobby), await profile.open(lobby)]
    for tab in tabs:
        await expect(tab.locator("presence-count")).to_have_text("0")
        await tab.evaluate("addEventListener('storage', () => (window.heardOfId = true))")
    assert await tabs[0].evaluate("localStorage.length") == 0
    await profile.open(publish(server, count_element(room)))
    for tab in tabs:
        await expect(tab.locator("presence-count")).to_have_text("1")
    # A tab hears of the new id in a task of its own, and would then reconnect within half a second.
    for tab in tabs:
        await becomes(tab, "window.heardOfId", True)
        assert await attempts_within(tab, seconds=1) == 1
    assert [socket.is_closed() for socket in profile.sockets] == [False] * 3
