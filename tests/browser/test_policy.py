"""A room's policy, from a real server to the page."""

import re
from pathlib import Path

import pytest
from playwright.async_api import expect

from tests.browser.support import EVERY_FEATURE, Firewall, becomes, count_element, token
from tests.browser.test_refusals import SKIP_WAITS
from tests.policy.support import kick, set_policy

pytestmark = pytest.mark.asyncio(loop_scope="module")

MANUAL = (Path(__file__).parents[2] / "docs" / "policy.md").read_text()
# What the manual's script takes for granted.
SURROUNDINGS = """
window.notice = document.querySelector("p");
window.player = {
  source: null,
  setSource: (url) => (player.source = url),
  stop: () => (player.source = null),
};
"""


@pytest.fixture(scope="module")
def server(serve_for_module):
    return serve_for_module(**EVERY_FEATURE, database="none")


@pytest.fixture
def open_webinar(server, publish, new_profile, room):
    """`await open_webinar(user)` runs the manual's script in a browser of its own."""

    async def open_webinar(user):
        profile = await new_profile()
        await profile.context.add_init_script(SKIP_WAITS.replace("action, 0", "action, 100"))
        for path, text in (("presence-token", token(user)), ("video-url?*", f"video for {user}")):
            await profile.context.route(
                f"**/{path}", lambda route, _, text=text: route.fulfill(body=text)
            )
        script = re.search(r"```js\n(.+?)```", MANUAL, re.DOTALL)[1].replace("webinar", room)
        script = SURROUNDINGS + script.replace("https://presence.example.com", server.url)
        await profile.context.route(
            "**/webinar.js",
            lambda route: route.fulfill(body=script, content_type="text/javascript"),
        )
        body = f'<p></p><script type="module" src="{server.url}/webinar.js"></script>'
        return await profile.open(publish(server, body))

    return open_webinar


async def test_a_waiting_page_gets_the_seat_that_frees_and_others_are_told_why_they_are_out(
    api, open_webinar, room
):
    await set_policy(api, room, capacity=1, devices=1)
    ann = await open_webinar("ann")
    await becomes(ann, "player.source", "video for ann")
    laptop = await open_webinar("bob")
    await expect(laptop.locator("p")).to_have_text("Waiting for a seat…")
    assert await laptop.evaluate("player.source") is None

    await kick(api, "ann", room=room, reason="<b>Be kind</b>")
    await expect(ann.locator("p")).to_have_text("<b>Be kind</b>")
    await becomes(ann, "player.source", None)
    await becomes(laptop, "[player.source, notice.textContent]", ["video for bob", ""])
    await laptop.reload()
    await becomes(laptop, "[player.source, notice.textContent]", ["video for bob", ""])

    phone = await open_webinar("bob")
    await expect(laptop.locator("p")).to_have_text("You are watching on another device.")
    await becomes(laptop, "player.source", None)
    await api.sees(f"/v1/rooms/{room}", count=1, connections=1)
    await becomes(phone, "[player.source, notice.textContent]", ["video for bob", ""])


async def test_a_guest_in_a_full_room_signs_in_and_the_count_can_be_hidden(
    server, publish, profile, api, room
):
    await set_policy(api, room, capacity=1)
    page = await profile.open(publish(server, count_element(room)))
    element = page.locator("presence-count[state=open]")
    await expect(element).to_have_text("1")
    await page.evaluate(
        "addEventListener('presence-error', (event) => console.error(event.detail))"
    )
    await element.evaluate("(it, token) => it.setAttribute('token', token)", token("ann"))
    await api.sees("/v1/viewers/ann", rooms=[room])

    await set_policy(api, room, hide_count=True)
    await expect(element).to_have_text("")
    await api.delete(f"/v1/rooms/{room}/policy")
    await expect(element).to_have_text("1")


async def test_the_manuals_elements_wait_and_explain_over_heartbeats_too(
    server, publish, new_profile, api, enter, room
):
    await set_policy(api, room, capacity=1, devices=1)
    await enter(room, guest="first")
    profile = await new_profile(bypass_csp=True)
    profile.expects_failed_requests = True
    await profile.context.add_init_script(SKIP_WAITS.replace("action, 0", "action, 100"))
    await profile.context.route("**/presence-token", lambda route: route.fulfill(body=token(room)))
    body = re.search(r"```html\n(.+?)```", MANUAL, re.DOTALL)[1].replace("webinar", room)
    async with Firewall(server).running() as firewall:
        body = body.replace("https://presence.example.com", f"http://127.0.0.1:{firewall.port}")
        page = await profile.open(publish(firewall, body))
        notice, count = page.locator("#notice"), page.locator("presence-count")
        await expect(notice).to_have_text("Waiting for a seat…")
        await expect(count).to_be_empty()
        await kick(api, "guest:first", room=room)
        await expect(count).to_have_text("1")
        await expect(notice).to_be_hidden()

        await enter(room, guest="phone", token=token(room))
        await expect(notice).to_have_text("You are watching on another device.")
        await expect(notice).to_be_visible()
        await expect(count).to_have_attribute("state", "closed")

        await page.reload()
        await expect(count).to_have_attribute("state", "open")
        await kick(api, room, room=room, reason="Be kind")
        await expect(notice).to_have_text("Be kind")
