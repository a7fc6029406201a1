"""What a host uses: shows, a policy, bans, members' names, and a key for some rooms."""

import re

import pytest
from playwright.async_api import expect

from presence_ws.gateway.tokens import mint
from tests.api.support import listed, scoped_key
from tests.browser.dashboard import (
    ZONE,
    archived,
    button,
    card,
    confirm,
    figure,
    go,
    hurry,
    saved,
    sign_in,
    toast,
)
from tests.browser.support import JWT_KEY, MARKUP_NAME, token
from tests.support import eventually

pytestmark = pytest.mark.asyncio(loop_scope="module")
PICTURE = '<svg xmlns="http://www.w3.org/2000/svg" width="8" height="8"/>'


@pytest.fixture(scope="module")
def server(serve_for_module):
    return serve_for_module(jwt_key=JWT_KEY, guest_room="*", timezone=ZONE, members_room="club-*")


async def test_a_show_is_started_named_ended_and_reported(server, profile, api, enter, room):
    path = f"/v1/rooms/{room}/shows"
    # Only a show that somebody started makes its users returning ones.
    assert (await api.post(path)).is_success
    await enter(room, token=token("old-hand"))
    await archived(api, f"{path}/current/viewers", lambda page: page.get("items"))
    # A show is not found before it is archived, or after it is erased.
    profile.expects_failed_requests = True
    page = await sign_in(profile, server, f"rooms/{room}/shows/current")
    await hurry(page)
    title = page.get_by_role("heading", level=1)
    own_page = f"/shows/{(await api.read(f'{path}/current'))['id']}"
    await button(page, "Share").click()
    await button(page, "Make a link").click()
    await expect(page.get_by_role("textbox", name="Link")).to_have_value(re.compile(own_page))
    await button(page, "Close").click()
    await button(page, "End the show").click()
    await confirm(page, "End the show")
    await expect(page.locator(".summary .badge")).to_have_text("Ended")
    assert page.url.endswith(own_page)
    await go(page, f"rooms/{room}")
    await expect(page.get_by_text("since the show ended")).to_have_count(3)
    await go(page, f"rooms/{room}/shows/current")
    await expect(page.locator(".summary .badge")).to_have_text("Off air")

    await button(page, "Start a new show").click()
    await page.get_by_label("Title").fill("Rehearsal")
    await confirm(page, "Start a new show")
    await expect(title).to_have_text("Rehearsal")
    await button(page, "Rename Rehearsal").click()
    await page.get_by_label("Title").fill("长" * 67)
    await button(page, "Save").click()
    await expect(page.locator("dialog input:invalid")).to_be_visible()
    await page.get_by_label("Title").fill(MARKUP_NAME)
    await confirm(page, "Save")
    await expect(page).to_have_title(f"{MARKUP_NAME} · presence-ws")

    await enter(room, token=token("newcomer"))
    await enter(room, guest="g")
    attendance = card(page, "Attendance")
    await expect(attendance.get_by_role("link")).to_have_count(3)
    await button(page, "End the show").click()
    await confirm(page, "End the show")
    await expect(page.locator(".summary .badge")).to_have_text("Ended")
    await expect(figure(page, "Total viewers")).to_have_text("3")
    await expect(figure(page, "Peak")).to_have_text("3")
    await expect(page.locator(".chart")).to_be_visible()
    shares = card(page, "New and returning").get_by_role("listitem")
    await expect(shares).to_have_text(["New150%", "Returning150%"])
    await expect(card(page, "How long people stayed").get_by_role("listitem")).to_have_count(5)

    await button(attendance, "Signed in").click()
    await expect(attendance.get_by_role("link")).to_have_text(["old-hand", "newcomer"])
    file = await saved(page, button(attendance, "CSV"))
    assert "newcomer" in file and "guest:g" not in file
    await attendance.get_by_label("Watched at least").fill("30")
    await expect(attendance.get_by_text("Nobody matches")).to_be_visible()

    await api.delete(f"/v1/rooms/{room}")
    await expect(page.get_by_text("There is no such show").first).to_be_visible()
    await expect(page.get_by_text("newcomer")).to_have_count(0)


async def test_a_show_s_curve_has_nobody_who_came_after_it(server, profile, api, enter, room):
    path = f"/v1/rooms/{room}"
    await enter(room)
    show = (await api.post(f"{path}/shows/current/end")).json()["id"]
    await enter(room)
    await archived(api, f"{path}/series", lambda it: any(p["peak"] == 2 for p in it["items"]))
    page = await sign_in(profile, server, f"rooms/{room}/shows/{show}")
    await expect(page.locator(".chart")).to_be_visible()
    await page.locator(".chart").press("End")
    await expect(page.locator(".tooltip .peak b")).to_have_text("1")


async def test_a_start_whose_answer_was_lost_is_not_repeated(server, profile, api, enter, room):
    async def lose_the_answer(route):
        await route.fetch()
        await route.abort()

    await enter(room)
    profile.expects_failed_requests = True
    page = await sign_in(profile, server, f"rooms/{room}")
    await page.route(f"**/v1/rooms/{room}/shows", lose_the_answer, times=1)
    await button(page, "Start a new show").click()
    await page.get_by_label("Title").fill("Once")
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("It may or may not have taken effect.")).to_be_visible()
    await page.keyboard.press("Escape")
    await button(card(page, "Shows"), "Start a new show").click()
    await confirm(page, "Start a new show")
    await expect(toast(page, "A new show has begun.")).to_be_visible()
    await archived(api, f"/v1/rooms/{room}/shows", lambda shows: "Once" in str(shows))
    shows = (await api.read(f"/v1/rooms/{room}/shows"))["items"]
    assert [show["title"] for show in shows] == ["Once", None]


async def test_a_policy_is_set_before_anybody_comes_and_removed(server, profile, api, room):
    path = f"/v1/rooms/{room}/policy"
    page = await sign_in(profile, server, f"rooms/{room}")
    values, dialog = card(page, "Policy").locator(".value"), page.get_by_role("dialog")
    await expect(values).to_have_text(["No limit", "Off", "No limit", "Shown to viewers"])
    await button(page, "Edit the policy").click()
    await dialog.get_by_label("Seats").fill("0")
    await dialog.get_by_label("The count").select_option("hidden")
    await confirm(page, "Save")
    await expect(values).to_have_text(["0", "Off", "No limit", "Hidden from viewers"])

    await button(page, "Edit the policy").click()
    await dialog.get_by_label("Devices for each user").fill("2")
    await confirm(page, "Save")
    policy = {"capacity": 0, "queue": False, "devices": 2, "hide_count": True}
    assert await api.read(path) == {"room": room} | policy
    await button(page, "Remove the policy").click()
    await confirm(page, "Remove")
    await expect(values).to_have_text(["No limit", "Off", "No limit", "Shown to viewers"])


async def test_two_hosts_keep_each_other_s_changes_or_are_warned(server, profile, api, room):
    path = f"/v1/rooms/{room}/policy"
    await api.patch(path, json={"capacity": 5})
    page = await sign_in(profile, server, f"rooms/{room}")
    dialog = page.get_by_role("dialog")
    await button(page, "Edit the policy").click()
    await dialog.get_by_label("Seats").fill("9")
    await dialog.get_by_label("The count").select_option("hidden")
    await api.patch(path, json={"capacity": 7, "devices": 2})
    await button(dialog, "Save").click()
    await expect(dialog).to_contain_text("somebody else has just set (Seats: 7).")
    assert (await api.read(path))["capacity"] == 7
    await confirm(page, "Save")
    await api.sees(path, capacity=9, devices=2, hide_count=True)

    await expect(card(page, "Policy")).to_contain_text("Hidden")
    await button(page, "Remove the policy").click()
    await api.patch(path, json={"queue": True})
    await button(dialog, "Remove").click()
    await expect(dialog).to_contain_text("somebody else has just set (Waiting line: On).")
    assert (await api.read(path))["queue"]


async def test_bans_are_listed_found_and_lifted_one_at_a_time(server, profile, api, room):
    for viewer, place in ("Troll", room), ("Troll", None), ("spammer", room):
        await api.post(f"/v1/viewers/{viewer}/kick", json={"room": place, "ban_seconds": 600})
    page = await sign_in(profile, server, "bans")
    rows = page.locator("tbody tr")
    await expect(rows).to_contain_text(["spammer", "Troll", "Troll"])
    await page.get_by_role("searchbox").fill("trol")
    await expect(rows).to_contain_text(["Every room", room])
    await expect(rows).to_have_count(2)

    await button(page, "Lift the ban of Troll from every room").click()
    await confirm(page, "Lift")
    await expect(rows).to_have_count(1)
    await button(page, f"Lift the ban of Troll from {room}").click()
    await confirm(page, "Lift")
    await expect(page.get_by_text("Nobody matches")).to_be_visible()
    assert await listed(api, "/v1/bans", room=room) == ["spammer"]


async def test_members_have_their_names_and_avatars(server, profile, enter, room):
    room = f"club-{room}"
    await profile.context.route(
        "https://pictures.example/**",
        lambda route: route.fulfill(body=PICTURE, content_type="image/svg+xml"),
    )
    for user, info in {
        "u1": {"name": "Ann Lee", "avatar": "https://pictures.example/ann.svg"},
        "u2": {"name": MARKUP_NAME, "avatar": "javascript:alert(1)"},
        "u3": {"name": {"first": "Odd"}, "avatar": 7},
    }.items():
        await enter(room, token=mint(JWT_KEY, user, None, 600, info=info))
    page = await sign_in(profile, server, f"rooms/{room}")
    viewers = card(page, "Viewers")
    await expect(viewers.locator(".person > span")).to_have_text(
        ["u3", f"{MARKUP_NAME} u2", "Ann Lee u1"]
    )
    await expect(viewers.locator("img")).to_have_js_property("naturalWidth", 8)
    await viewers.get_by_role("searchbox").fill("ann l")
    await expect(viewers.get_by_role("link")).to_have_count(1)
    await viewers.get_by_role("link").click()
    await expect(card(page, "Presence")).to_contain_text("Ann Lee")


async def test_a_shared_link_opens_one_room_and_leaves_the_address(
    server, new_profile, enter, room
):
    fan = await enter(room, token=token("fan"))
    await enter(f"{room}-other", token=token("fan"))
    owner = await sign_in(await new_profile(), server, f"rooms/{room}")
    await button(owner, "Share").click()
    await owner.get_by_label("Its holder may").select_option("host")
    await button(owner, "Make a link").click()
    link = await owner.get_by_role("textbox", name="Link").input_value()

    host = await new_profile()
    page = await host.open(link)
    await expect(figure(page, "Watching now")).to_have_text("1")
    assert page.url == f"{server.url}/dashboard#/rooms/{room}"
    await expect(page.get_by_role("navigation").get_by_role("link")).to_have_text(["Rooms", "Bans"])
    await expect(page.get_by_role("button", name=re.compile("Erase|Share"))).to_have_count(0)
    await button(page, "Ban fan").click()
    await expect(page.get_by_label("From").last.get_by_role("option")).to_have_text(["This room"])
    await page.get_by_label("A reason to tell them").fill("No spoilers")
    await confirm(page, "Ban")
    assert (await fan.closed())[0] == 4403
    assert fan.errors[-1]["reason"] == "No spoilers"
    await expect(card(page, "Bans from this room")).to_contain_text("fan")
    await card(page, "Shows").get_by_role("link").click()
    await expect(button(page, "End the show")).to_be_visible()

    await go(page, "rooms")
    await expect(card(page, "Rooms today").get_by_role("link")).to_have_text([room])
    await go(page, "viewers/fan")
    await expect(page.get_by_role("heading", level=1)).to_have_text("No access")
    # Up to here the page has asked for nothing that its key does not open.
    host.expects_failed_requests = True
    await go(page, f"rooms/{room}-other")
    await expect(page.get_by_role("heading", level=1)).to_have_text(f"{room}-other")
    await expect(page.get_by_text("This key does not open this.")).to_be_visible()


async def test_a_key_in_the_address_gives_only_its_actions_until_it_expires(
    server, profile, api, enter, room
):
    await enter(room, token=token("fan"))
    key = await scoped_key(api, rooms=[room], can=["read"])
    page = await profile.open(f"{server.url}/dashboard#key={key}")
    await expect(card(page, "Viewers")).to_contain_text("fan")
    assert "key" not in page.url
    second_tab = await profile.open(page.url)
    await expect(second_tab.get_by_text("Were you sent a link?")).to_be_visible()
    await second_tab.get_by_label("Key or link").fill(f"{server.url}/dashboard#/rooms?key={key}")
    await second_tab.keyboard.press("Enter")
    await expect(card(second_tab, "Viewers")).to_contain_text("fan")
    await second_tab.close()
    await expect(
        page.get_by_role("button", name=re.compile("Kick|Ban|Start|End|Edit"))
    ).to_have_count(0)

    key = await scoped_key(api, rooms=[room], can=["moderate"])
    await page.goto(f"{server.url}/dashboard#key={key}")
    await expect(page.get_by_role("navigation").get_by_role("link")).to_have_text(["Bans"])

    async def has_expired():
        return (await api.get("/v1/keys/current", headers={"X-API-Key": key})).status_code == 401

    key = await scoped_key(api, rooms=[room], can=["read"], ttl=0.001)
    await eventually(has_expired)
    profile.expects_failed_requests = True
    await page.goto(f"{server.url}/dashboard#key={key}")
    await expect(page.get_by_role("alert")).to_contain_text("This key has expired")
