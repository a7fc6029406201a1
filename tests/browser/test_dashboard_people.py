"""People are shown and found by name, and a refusal comes with its remedy."""

import asyncio
import re
import sqlite3
import time
from contextlib import closing

import pytest
from playwright.async_api import expect

from presence_ws.core.errors import CONNECTION_CODES, REFUSAL_CODES
from presence_ws.gateway.tokens import mint
from tests.api.support import scoped_key
from tests.browser.dashboard import ZONE, archived, button, card, confirm, go, hurry, sign_in
from tests.browser.support import JWT_KEY, MARKUP_NAME, token
from tests.policy.support import set_policy
from tests.support import PATIENCE, Operator, Viewer

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest.fixture(scope="module")
def server(serve_for_module):
    return serve_for_module(jwt_key=JWT_KEY, guest_room="*", timezone=ZONE)


def named(user, name, **claims):
    return token(user, profile={"name": name, "email": f"{user}@example.com"}, **claims)


async def test_a_name_shows_and_is_found_wherever_its_id_is(server, profile, api, enter, room):
    await set_policy(api, room, capacity=2, queue=True)
    await enter(room, token=named("004217", "Learner Seven"))
    await enter(room, token=named("u8", MARKUP_NAME))
    waiting = await Viewer.open(server.socket_url(room, token=named("u9", "Learner Nine")))
    await archived(api, "/v1/profiles", lambda page: len(page["items"]) >= 2, room=room)
    page = await sign_in(profile, server, f"rooms/{room}")
    await expect(card(page, "Waiting line")).to_contain_text("Learner Nine u9")
    for title in "Viewers", "First arrivals":
        await expect(card(page, title)).to_contain_text("Learner Seven 004217")
        await expect(card(page, title)).to_contain_text(MARKUP_NAME)
    await waiting.abort()
    await button(page, "Kick Learner Seven (004217)").click()
    await expect(page.get_by_role("dialog")).to_contain_text("Learner Seven (004217)")
    await page.keyboard.press("Escape")

    await go(page, "viewers?q=SEVEN")
    await expect(card(page, "Online now").locator(".person > span")).to_have_text(
        ["Learner Seven 004217"]
    )
    await button(page, "Ban Learner Seven (004217)").click()
    await expect(page.get_by_role("dialog")).to_contain_text("Learner Seven (004217)")
    await confirm(page, "Ban")
    await expect(card(page, "Online now")).to_contain_text("Nobody here matches")
    await expect(card(page, "Users with a name, online or not")).to_contain_text("004217@example")
    await page.get_by_label("Name or id").press("Enter")
    await expect(page.get_by_role("heading", level=1)).to_have_text("Learner Seven")
    await expect(card(page, "Presence")).to_contain_text("004217@example.com")
    await go(page, "bans?banned=seven")
    await expect(page.locator("tbody tr")).to_contain_text(["Learner Seven 004217"])


async def test_a_guest_whom_redis_forgot_was_last_seen_at_their_last_visit(
    server, profile, api, enter, room
):
    await enter(room)
    await archived(api, f"/v1/rooms/{room}/visits", lambda page: page["items"])
    left_at = round(time.time() * 1000) - 60_000
    visit = """INSERT INTO presence_visits (id, viewer, room_id, joined_at, left_at)
        SELECT 1000000000, 'guest:forgotten', id, ?, ? FROM presence_rooms WHERE name = ?"""
    file = server.flags["database"].removeprefix("sqlite:///")
    with closing(sqlite3.connect(file, PATIENCE)) as database, database:
        database.execute(visit, (left_at - 5000, left_at, room))
    [stored] = (await api.read("/v1/site/visits", viewer="guest:forgotten"))["items"]
    page = await sign_in(profile, server, "viewers/guest:forgotten")
    last_seen = card(page, "Presence").get_by_role("listitem").filter(has_text="Last seen")
    await expect(last_seen).to_contain_text(stored["left_at"][11:19])


async def test_refusals_have_remedies_and_doubtful_ids_no_name(server, profile, api, enter, room):
    await enter(room, token=named("42", "Learner Two"))
    await archived(api, "/v1/profiles", lambda page: page["items"], room=room)
    elsewhere = named("42", "Learner Two", rooms=["elsewhere"])
    forged = mint("another-secret-that-is-long-enough-too", "42", None, 600)
    for each in elsewhere, elsewhere, forged, token("stranger", rooms=["elsewhere"]):
        await (await Viewer.open(server.socket_url(room, token=each))).closed()

    page = await sign_in(profile, server)
    rows = card(page, "Refusals in the last hour").locator("tbody tr")
    await expect(rows.first).to_contain_text(room)
    await go(page, "viewers/stranger")
    await expect(page.get_by_text("No viewer is known by this id")).to_be_visible()
    await expect(rows).to_contain_text(["Not allowed in this room"])

    host = await scoped_key(api, rooms=[room], can=["read"])
    for place in "viewers/42", f"rooms/{room}?key={host}":
        await go(page, place)
        doubtful = rows.filter(has_text="Id not verified")
        await expect(doubtful).to_contain_text("Sign it with the server's key")
        await expect(doubtful).not_to_contain_text("Learner Two")
        await expect(rows.filter(has_text="Learner Two")).to_contain_text(
            re.compile("add it to --user-room.*2 times")
        )

    without_remedy = """async (codes) => {
      const { explainRefusal } = await import("./assets/dashboard/remedies.js");
      return codes.filter((code) => !explainRefusal(code).remedy);
    }"""
    codes = [*REFUSAL_CODES, *CONNECTION_CODES, "made_up"]
    assert await page.evaluate(without_remedy, codes) == ["made_up"]


async def test_health_says_when_nodes_have_no_secret_in_common(serve, profile):
    nodes = [
        await asyncio.to_thread(serve, database="none", jwt_key=key)
        for key in (JWT_KEY, JWT_KEY[::-1])
    ]
    page = await sign_in(profile, nodes[0])
    await hurry(page)
    keys = card(page, "Health").get_by_role("listitem").filter(has_text="Keys and secrets")
    await expect(keys.locator(".badge")).to_have_text("Mismatch")
    await expect(keys).to_contain_text(re.compile("Give all the same keys.*--jwt-key"))

    async with Operator(nodes[0]) as api:
        listed = (await api.read("/v1/health"))["nodes"]
    lines = [f"API key {listed[0]['fingerprints']['api_keys'][0]}"]
    for node in listed:
        [fingerprint] = node["fingerprints"]["token_keys"]
        lines.append(f"Token key {fingerprint} only on {node['host']} · {node['pid']}")
    await keys.get_by_text("Fingerprints").click()
    async with page.expect_response("**/v1/health"):
        await expect(keys.locator("details[open] p")).to_have_text(lines)
    await expect(keys.locator("details p").first).to_be_visible()
