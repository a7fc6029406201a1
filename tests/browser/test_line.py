"""The waiting line in a page, over a socket and over HTTP."""

import pytest
import pytest_asyncio
from playwright.async_api import expect

from tests.browser.support import (
    EVERY_FEATURE,
    Firewall,
    becomes,
    count_element,
    join_in_script,
    reaches,
    set_attribute,
    token,
)
from tests.policy.support import kick, set_policy
from tests.support import Viewer, eventually

pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.without_history]

FIGURES = ('metric="place"', 'metric="waiting"', 'metric="count"', "observe")


@pytest.fixture(scope="module")
def server(serve_for_module):
    """With this grace period a reload always fits, and only a kick frees a seat."""
    return serve_for_module(**EVERY_FEATURE, grace=600)


@pytest_asyncio.fixture(loop_scope="module")
async def full(server, api, enter, room):
    """A room whose one seat is taken, and in whose line one guest waits."""
    room = f"doc-{room}"
    await set_policy(api, room, capacity=1, queue=True)
    await enter(room, guest=f"seated-{room}")
    ahead = await Viewer.open(server.socket_url(room, guest=f"ahead-{room}"))
    await eventually(lambda: ahead.messages)
    yield room
    await ahead.abort()


@pytest_asyncio.fixture(loop_scope="module", params=["socket", "http"])
async def link(request, server, profile):
    profile.expects_failed_requests = request.param == "http"
    async with Firewall(server, blocking=request.param == "http").running() as link:
        yield link
        for page in profile.context.pages:
            await page.close()


async def test_elements_show_the_place_until_the_viewer_gets_in(publish, profile, api, link, full):
    body = "".join(count_element(full, attributes) for attributes in FIGURES)
    page = await profile.open(publish(link, f'{body}<presence-members room="{full}">'))
    counts = page.locator("presence-count")
    for _ in range(2):
        await expect(counts).to_have_text(["2", "2", "", "1"])
        await expect(page.locator("[state=waiting]:not([stale])")).to_have_count(4)
        await page.reload()

    await kick(api, f"guest:seated-{full}")
    await expect(counts).to_have_text(["1", "1", "", "1"])
    await kick(api, f"guest:ahead-{full}")
    await expect(counts).to_have_text(["", "", "1", "1"])
    await expect(page.locator("[state=open]:not([stale])")).to_have_count(5)


async def test_a_script_hears_its_place_and_its_state_waits(publish, profile, api, link, full):
    page = await profile.open(publish(link))
    await join_in_script(page, full, token=token(full), members=5)
    await page.evaluate(
        "heard.queue = []; room.on('queue', (it) => heard.queue.push(it));"
        "room.setState({ hand: true }); room.add('likes')"
    )
    await reaches(page, "waiting")
    await becomes(page, "heard.queue.at(-1)?.place", 2)
    await api.sees(f"/v1/rooms/{full}", counters={"likes": 1}, count=1)
    assert await page.evaluate("[heard.count, heard.members]") == [[], []]

    await api.patch(f"/v1/rooms/{full}/policy", json={"capacity": 3})
    await becomes(page, "heard.members.at(-1)?.items[0]?.state", {"hand": True})
    assert await page.evaluate("heard.state") == ["connecting", "waiting", "open"]
    assert await page.evaluate("heard.error") == []


async def test_a_place_ends_with_the_line(publish, profile, api, link, full):
    profile.expects_failed_requests = True
    page = await profile.open(publish(link, count_element(full, 'metric="place"')))
    place = page.locator("presence-count")
    await expect(place).to_have_text("2")
    await api.patch(f"/v1/rooms/{full}/policy", json={"queue": False})
    await expect(place).to_be_empty()
    await expect(place).to_have_attribute("state", "connecting")


async def test_a_sign_in_keeps_the_place_and_a_kick_ends_it(
    server, publish, profile, api, link, full
):
    profile.expects_failed_requests = True
    page = await profile.open(publish(link, count_element(full, 'metric="place"')))
    place = page.locator("presence-count")
    await expect(place).to_have_text("2")
    behind = await Viewer.open(server.socket_url(full, guest=f"behind-{full}"))
    await eventually(lambda: behind.messages)

    await set_attribute(place, "token", token(full))

    async def is_second():
        line = [item["viewer"] for item in (await api.read(f"/v1/rooms/{full}/queue"))["items"]]
        assert line == [f"guest:ahead-{full}", full, f"guest:behind-{full}"]
        return True

    await eventually(is_second)
    await expect(place).to_have_text("2")
    await kick(api, full)
    await expect(place).to_have_attribute("state", "closed")
    await expect(place).to_be_empty()
    await behind.abort()
