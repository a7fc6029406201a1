"""A room's seats and its waiting line, as a host sees them."""

import pytest
from playwright.async_api import expect

from tests.browser.dashboard import ZONE, button, card, confirm, figure, go, hurry, sign_in
from tests.policy.support import set_policy
from tests.support import Viewer, eventually

pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.without_history]


@pytest.fixture(scope="module")
def server(serve_for_module):
    return serve_for_module(timezone=ZONE)


async def line_up(server, room, *guests):
    viewers = []
    for guest in guests:
        viewers.append(await Viewer.open(server.socket_url(room, guest=guest)))
        await eventually(lambda: viewers[-1].messages)
    return viewers


async def test_a_host_opens_the_line_sees_it_and_closes_it(server, profile, api, enter, room):
    await set_policy(api, room, capacity=1)
    await enter(room, guest="seated")
    page = await sign_in(profile, server, f"rooms/{room}")
    await hurry(page)
    dialog, line = page.get_by_role("dialog"), card(page, "Waiting line")
    await expect(figure(page, "Watching now")).to_have_text("1 of 1Room full")
    await expect(figure(page, "In line")).to_have_count(0)

    await button(page, "Edit the policy").click()
    await dialog.get_by_label("Waiting line").select_option("on")
    # Another host, while this one's dialog is open.
    await api.patch(f"/v1/rooms/{room}/policy", json={"devices": 2, "capacity": 0})
    await confirm(page, "Save")
    await api.sees(f"/v1/rooms/{room}/policy", queue=True, devices=2, capacity=0)
    await expect(figure(page, "In line")).to_have_text("0")
    await expect(line).to_be_hidden()

    first, second = await line_up(server, room, "first", "second")
    await expect(figure(page, "In line")).to_have_text("2")
    await expect(line.locator("td.name")).to_contain_text(["first", "second"])
    await button(line, "Kick guest:first").click()
    await confirm(page, "Kick")
    await expect(line.locator("td.rank")).to_have_text(["1"])

    await button(page, "Edit the policy").click()
    await dialog.get_by_label("Waiting line").select_option("off")
    await expect(dialog).to_contain_text("Those in line lose their places: 1.")
    await confirm(page, "Save")
    await expect(line).to_be_hidden()
    assert [(await each.closed())[0] for each in (first, second)] == [4403, 4429]
    await go(page, "rooms")
    await expect(card(page, "Busiest rooms").locator("td.numeric")).to_have_text("1 of 0Room full")


async def test_a_room_that_only_has_a_line_is_known(server, new_profile, api, room):
    await set_policy(api, room, capacity=0, queue=True)
    [viewer] = await line_up(server, room, "early")
    profile = await new_profile(locale="zh-CN", viewport={"width": 320, "height": 640})
    page = await profile.open(f"{server.url}/dashboard#/rooms/{room}?key={server.api_key}")
    await expect(figure(page, "排队人数")).to_have_text("1")
    await expect(page.locator(".tiles dt + dd").first).to_have_text("0 / 0已满员")
    assert await page.evaluate("document.documentElement.scrollWidth") <= 320
    await viewer.abort()
