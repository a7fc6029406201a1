"""A release's presence.js lives on in caches and in sites' own bundles, and meets our server."""

from urllib.parse import urljoin

import pytest
import pytest_asyncio
from playwright.async_api import expect

from tests.browser.conftest import browser, new_profile, profile  # noqa: F401
from tests.browser.support import Firewall, customer_site, join_in_script
from tests.release.support import JWT_KEY, answers, token, write
from tests.support import Operator, eventually

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest.fixture(scope="module")
def server(serve_for_module):
    """Heartbeats are frequent, and a page that is short of CPU is not dropped."""
    return serve_for_module(
        jwt_key=JWT_KEY, guest_room="*", counter="likes", ping_interval=0.5, timeout=300
    )


@pytest_asyncio.fixture(loop_scope="module")
async def open_page(side_by_side, server, profile, tmp_path):  # noqa: F811
    """`await open_page(body)`: a page on another origin, with its copy of the release's client."""
    async with Operator(side_by_side[0][1]) as released:
        script = (await released.get("/v1/presence.js")).raise_for_status()
    (tmp_path / "presence.js").write_bytes(script.content)
    with customer_site(tmp_path) as publish:

        async def open_page(body):
            head = '<!doctype html><script type="module" src="presence.js"></script>'
            (tmp_path / "page.html").write_text(head + body)
            return await profile.open(urljoin(publish(server), "page.html"))

        yield open_page


async def use_the_client(open_page, url, api, room):
    """Returns a page on which a user has joined in script, and an observer's element counts."""
    page = await open_page(
        f'<presence-count room="{room}" server="{url}" observe></presence-count>'
    )
    element = page.locator("presence-count[state=open]:not([stale])")
    await expect(element).to_have_text("0")
    await join_in_script(page, room, server=url, guest=room)
    await expect(element).to_have_text("1")
    await answers(api, {f"/v1/viewers/guest:{room}": {"status": "online"}})

    await page.evaluate("token => room.setToken(token)", token(room))
    await answers(api, {f"/v1/rooms/{room}/viewers": {"items": [{"viewer": room}]}})
    await page.evaluate("room.setStatus('away')")
    await answers(api, {f"/v1/viewers/{room}": {"status": "away"}})
    await write(api, "POST", f"/v1/rooms/{room}/counters/likes", {"by": 2})
    await eventually(lambda: page.evaluate("heard.count.at(-1).counters.likes === 2"))
    return page


async def check_a_ban_ends_it(page, api, room):
    await write(api, "POST", f"/v1/viewers/{room}/kick", {"ban_seconds": 600})
    await eventually(lambda: page.evaluate("heard.state.at(-1) === 'closed'"))
    assert await page.evaluate("heard.error.at(-1).code") == "banned"
    await expect(page.locator("presence-count")).to_have_text("0")
    await page.close()


async def test_the_released_client_works_over_a_socket(open_page, server, room):
    async with Operator(server) as api:
        page = await use_the_client(open_page, server.url, api, room)
        await eventually(lambda: page.evaluate("room.add('likes', 3)"))
        await answers(api, {f"/v1/rooms/{room}": {"connections": 1, "counters": {"likes": 5}}})
        await check_a_ban_ends_it(page, api, room)


async def test_the_released_client_falls_back_to_http(open_page, server, profile, room):  # noqa: F811
    profile.expects_failed_requests = True
    async with Operator(server) as api, Firewall(server).running() as firewall:
        page = await use_the_client(open_page, f"http://127.0.0.1:{firewall.port}", api, room)
        await answers(api, {f"/v1/rooms/{room}": {"count": 1, "connections": 0}})
        await check_a_ban_ends_it(page, api, room)
