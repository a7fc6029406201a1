"""The demo on the public port, watched from the dashboard on the admin port."""

import pytest
from playwright.async_api import expect

from loadtest.rig import free_port
from tests.browser.dashboard import go

pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.without_history]


async def test_each_page_has_all_that_it_needs_on_its_own_port(serve, profile):
    server = serve(demo=True, admin_port=free_port())
    demo = await profile.open(f"{server.url}/?room=jazz")
    await expect(demo.locator("#like")).to_be_enabled()
    await expect(demo.get_by_role("link", name="Dashboard")).to_have_count(0)

    dashboard = await profile.open(server.admin_url)
    await dashboard.locator("#key").fill(server.api_key)
    await dashboard.keyboard.press("Enter")
    await expect(dashboard.get_by_role("link", name="presence-demo:jazz")).to_be_visible()
    await go(dashboard, "rooms/presence-demo%3Ajazz")
    await expect(dashboard.get_by_role("button", name="Kick").first).to_be_visible()
