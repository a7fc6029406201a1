"""A page renews its token in time, and shows no other people once that has run out."""

import asyncio
import time

import jwt
import pytest
from playwright.async_api import expect

from tests.browser.support import JWT_KEY, becomes, import_client, token

pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.without_history]

LIFETIME = 4
KEEP_SOCKET = """window.WebSocket = class extends WebSocket {
  constructor(...options) {
    window.socket = super(...options);
  }
}"""
FOLLOW = """([room, friend]) => {
  const token = () => fetchToken();
  window.heard = { error: [], state: [] };
  const joined = join(room, { token, members: 5 });
  joined.on("members", ({ items }) => (window.members = items.map(({ viewer }) => viewer)));
  for (const type in heard) joined.on(type, (detail) => heard[type].push(detail.code ?? detail));
  connect({ token }).watchViewers([friend], (items, { stale }) => {
    window.friends = { statuses: items.map(({ status }) => status), stale };
  });
}"""


@pytest.fixture(scope="module")
def server(serve_for_module):
    return serve_for_module(jwt_key=JWT_KEY, user_room="*", members_room="*")


class TokenRoute:
    def __init__(self, friend):
        self.friend, self.is_down = friend, False

    def token(self):
        return (
            "<h1>Bad gateway</h1>" if self.is_down else token("ann", LIFETIME, watch=[self.friend])
        )


async def test_the_client_renews_in_time_and_recovers_if_it_could_not(
    server, profile, publish, enter, room
):
    backend = TokenRoute(friend=room)
    page = await profile.open(publish(server))
    await page.expose_function("fetchToken", backend.token)
    await import_client(page)
    await page.evaluate(FOLLOW, [room, backend.friend])
    # Past the end of the first token, and of the tick in which the server would notice.
    await page.wait_for_timeout(LIFETIME * 1000 + 1500)
    await enter(room, token=token(backend.friend))
    await becomes(page, "members", [backend.friend, "ann"])
    await becomes(page, "friends", {"statuses": ["online"], "stale": False})
    assert await page.evaluate("heard") == {"error": [], "state": ["connecting", "open"]}
    assert not [message for message in profile.sent if message["type"] == "leave"]

    backend.is_down = True
    await becomes(page, "heard.error.includes('token_expired')", True)
    await becomes(page, "friends", {"statuses": [], "stale": True})
    await enter(room, token=token("cy"))
    backend.is_down = False
    await becomes(page, "members", ["cy", backend.friend, "ann"])
    await becomes(page, "friends", {"statuses": ["online"], "stale": False})
    assert len(profile.sockets) == 1
    assert await page.evaluate("heard.state") == ["connecting", "open"]


async def test_with_a_fixed_token_the_elements_go_blank_and_the_viewer_stays(
    server, profile, publish, api, enter, room
):
    fixed = f'token="{token("ann", LIFETIME + 2, watch=["ann"])}"'
    body = f"""<presence-count room="{room}" {fixed}></presence-count>
      <presence-members room="{room}" {fixed}></presence-members>
      <presence-status viewer="ann" {fixed}></presence-status>"""
    page = await profile.open(publish(server, body))
    faces, dot = (
        page.locator("presence-members [role=img]"),
        page.locator("presence-status[status]"),
    )
    for shown in (1, 0):
        await expect(faces).to_have_count(shown)
        await expect(dot).to_have_count(shown)
    await enter(room, token=token("bob"))
    await expect(page.locator("presence-count:not([stale])")).to_have_text("2")
    await expect(faces).to_have_count(0)
    assert (await api.read(f"/v1/rooms/{room}"))["count"] == 2


async def test_a_token_that_expires_in_an_outage_takes_the_members_with_it(
    server, profile, publish, room
):
    expires = round(time.time()) + LIFETIME
    fixed = jwt.encode({"sub": "ann", "exp": expires}, JWT_KEY)
    body = f'<presence-members room="{room}" token="{fixed}"></presence-members>'
    await profile.context.add_init_script(KEEP_SOCKET)
    page = await profile.open(publish(server, body))
    faces = page.locator("presence-members [role=img]")
    await expect(faces).to_have_count(1)
    # As if the link died, with the close coming only after the token's end.
    await page.evaluate("socket.onmessage = null")
    await asyncio.sleep(expires - time.time())
    await expect(faces).to_have_count(1)
    await page.evaluate("socket.close()")
    await expect(faces).to_have_count(0)
