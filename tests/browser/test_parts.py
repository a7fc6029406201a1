"""What goes wrong with one part of a page stays there, and what mends it reaches every part."""

import pytest
from playwright.async_api import expect

from presence_ws.core.ids import guest_viewer
from tests.browser.support import (
    EVERY_FEATURE,
    Firewall,
    becomes,
    count_element,
    import_client,
    join_in_script,
    reaches,
    set_attribute,
    token,
)
from tests.support import eventually

pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.without_history]

ERRORS = "heard.error.map(error => error.code)"


@pytest.fixture(scope="module")
def server(serve_for_module):
    return serve_for_module(
        **EVERY_FEATURE | {"guest_room": ["t*", "doc-*", "live-*"], "user_room": "*"}
    )


async def test_without_sockets_private_and_misnamed_cards_leave_the_others_filled(
    server, publish, profile, room
):
    profile.expects_failed_requests = True
    await profile.context.route("**/who", lambda route: route.fulfill(status=204))
    names = [f"private-{number}" for number in range(50)] + ["x" * 201, room, f"{room}2"]
    cards = "".join(count_element(name, 'observe token-url="/who"') for name in names)
    async with Firewall(server).running() as firewall:
        page = await profile.open(publish(firewall, cards))
        await expect(page.locator("[state=open]")).to_have_text(["0", "0"])
        await expect(page.locator("[state=closed]")).to_have_attribute("room", "x" * 201)
        await page.close()


async def test_the_refusal_of_a_room_that_was_left_reaches_no_other(server, publish, profile, room):
    async with Firewall(server, blocking=False, round_trip=0.3).running() as far:
        page = await profile.open(publish(far))
        narrow = token("ann", rooms=[room])
        await import_client(page)
        await join_in_script(page, room, token=narrow)
        await reaches(page, "open")
        await page.evaluate(
            """async (token) => {
              await new Promise((resolve) => setTimeout(resolve, 150));
              join("vip", { token }).leave();
              room.add("likes");
            }""",
            narrow,
        )
        await becomes(page, "heard.count.at(-1).counters.likes", 1)
        assert "vip" in [message.get("room") for message in profile.sent]
        assert await page.evaluate(ERRORS) == []
        await page.close()


async def test_a_message_that_is_too_large_is_an_error_and_closes_nothing(
    server, publish, profile, room
):
    page = await profile.open(publish(server))
    await join_in_script(page, f"doc-{room}", token=token("ann"))
    await reaches(page, "open")
    await page.evaluate("room.setState({ text: '字'.repeat(30000) }); room.add('likes')")
    await becomes(page, "heard.count.at(-1).counters.likes", 1)
    assert await page.evaluate(ERRORS) == ["bad_message"]
    assert await page.evaluate("heard.state") == ["connecting", "open"]


@pytest.mark.parametrize(("members", "windows"), [(-1, False), (float("inf"), True)])
async def test_a_number_of_members_is_brought_within_bounds(
    server, publish, profile, enter, room, members, windows
):
    room = f"doc-{room}"
    page = await profile.open(publish(server))
    await join_in_script(page, room, members=members)
    await reaches(page, "open")
    # A window comes later than a count. This one is sent to all who asked, before the like is.
    ann = await enter(room, token=token("ann"), members=100)
    await eventually(lambda: any(message.get("items") for message in ann.messages))
    await page.evaluate("room.add('likes')")
    await becomes(page, "heard.count.at(-1).counters.likes", 1)
    assert await page.evaluate(f"[heard.members.length > 0, {ERRORS}]") == [windows, []]


async def test_likes_given_just_before_leaving_count(server, publish, profile, api, room):
    page = await profile.open(publish(server))
    await join_in_script(page, room)
    await reaches(page, "open")
    await page.evaluate("for (const by of [100, 100, 50]) room.add('likes', by); room.leave()")
    await api.sees(f"/v1/rooms/{room}", counters={"likes": 250}, count=0)


async def test_a_login_reopens_all_that_shares_the_token_url(server, publish, profile, room):
    session = []
    await profile.context.route("**/who", lambda route: route.fulfill(body="".join(session)))
    dot = '<presence-status viewer="bo" token-url="/who"></presence-status>'
    page = await profile.open(publish(server, count_element(room, 'token-url="/who"') + dot))
    await expect(page.locator("presence-status")).to_have_attribute("state", "closed")
    session.append(token("ann", watch=["bo"]))
    await set_attribute(page.locator("presence-count"), "token-url", "/who")
    await expect(page.locator("presence-status")).to_have_attribute("status", "offline")


async def test_a_kicked_user_stops_observing_too(server, publish, profile, api, room):
    signed = f'token="{token(room)}"'
    strip = f'<presence-members room="doc-{room}" observe {signed}></presence-members>'
    page = await profile.open(publish(server, count_element(room, signed) + strip))
    await expect(page.locator("[state=open]")).to_have_count(2)
    await api.post(f"/v1/viewers/{room}/kick", json={})
    await expect(page.locator("[state=closed]")).to_have_count(2)


async def test_a_browser_that_is_online_as_a_user_is_not_online_as_a_guest_too(
    server, publish, profile, api, room
):
    first, second = [await profile.open(publish(server)) for _ in range(2)]
    for tab in first, second:
        await import_client(tab)
        await tab.evaluate("() => { window.me = connect({ online: true }) }")
    guest = guest_viewer(await first.evaluate("localStorage['presence:guest']"))
    await api.sees(f"/v1/viewers/{guest}", status="online")
    await first.evaluate("token => me.setToken(token)", token(room))
    await api.sees(f"/v1/viewers/{room}", status="online")
    await api.sees(f"/v1/viewers/{guest}", status="offline")
    await first.evaluate("me.close()")
    await api.sees(f"/v1/viewers/{guest}", status="online")


async def test_a_second_tab_of_an_online_user_asks_for_one_token(server, publish, profile, room):
    asked = []
    await profile.context.expose_function("fetchToken", lambda: asked.append(1) or token(room))
    for _ in range(2):
        tab = await profile.open(publish(server))
        await import_client(tab)
        await tab.evaluate("""() => {
          connect({ token: fetchToken, online: true }).on("state", (it) => (window.state = it));
        }""")
        await becomes(tab, "window.state", "open")
    assert ["online=1" in socket.url for socket in profile.sockets] == [True, True]
    assert len(asked) == 2


async def test_members_leave_a_room_whose_count_is_hidden_and_slide_out_of_it_too(
    server, publish, profile, api, enter, room
):
    room = f"doc-{room}"
    names = "heard.members.at(-1)?.items.map(member => member.viewer).join('')"
    await api.put(f"/v1/rooms/{room}/policy", json={"hide_count": True})
    page = await profile.open(publish(server))
    await join_in_script(page, room, members=2)
    await becomes(page, names, "")
    users = {}
    for name, window in ("a", "a"), ("b", "ba"), ("c", "cb"):
        users[name] = await enter(room, token=token(name))
        await becomes(page, names, window)
    for name, window in ("c", "ba"), ("a", "b"):
        await users[name].close()
        await becomes(page, names, window)
    events = "[heard.joined, heard.left].map(all => all.map(member => member.viewer).join(''))"
    assert await page.evaluate(events) == ["abc", "ca"]


async def test_the_strip_does_not_ask_again_for_a_picture_at_each_change(
    server, publish, profile, enter, room
):
    profile.expects_failed_requests = True
    room, asked = f"doc-{room}", []
    url = publish(server, f'<presence-members room="{room}" observe></presence-members>')
    missing = f"{url.rpartition('/')[0]}/missing.png"
    profile.context.on("request", lambda request: asked.append(request.url))
    ann = await enter(room, token=token("ann", info={"avatar": missing}))
    page = await profile.open(url)
    faces = page.locator("[part~=member]")
    await expect(faces).to_have_text(["A"])
    await ann.send({"type": "state", "state": {"typing": True}})
    await enter(room, token=token("bo"))
    await expect(faces).to_have_text(["B", "A"])
    # A picture is asked for after its face shows, so wait for one that a later change brings.
    await enter(room, token=token("cy", info={"avatar": f"{missing}?later"}))
    await eventually(lambda: f"{missing}?later" in asked)
    assert asked.count(missing) == 1
