"""Answers that a real server gives only under load or by a room's policy, from a scripted one."""

import asyncio
import json
from http import HTTPStatus
from importlib.resources import files

import pytest
import pytest_asyncio
from playwright.async_api import expect
from websockets.asyncio.server import serve

from tests.browser.support import becomes, count_element, join_in_script, reaches
from tests.browser.waits import attempts_within, control_time
from tests.support import PATIENCE, eventually

pytestmark = pytest.mark.asyncio(loop_scope="module")

# Records each jittered wait, and lets it pass at once on the page's clock.
SKIP_WAITS = """{
  const realTimeout = setTimeout;
  window.delays = [];
  window.setTimeout = (action, ms, ...rest) => {
    if (!(ms % 1)) return realTimeout(action, ms, ...rest);
    delays.push(ms);
    const now = Date.now;
    Date.now = () => now() + ms;
    return realTimeout(action, 0, ...rest);
  };
}"""


class ScriptedServer:
    """Serves the client, refuses as many sockets as `shed` says, and does as the test says."""

    def __init__(self):
        self.shed = 0
        self.paths, self.states = [], []
        self._joins = asyncio.Queue()

    def serve_client(self, connection, request):
        if request.path != "/v1/presence.js":
            return None
        script = (files("presence_ws") / "web" / "presence.js").read_text("utf-8")
        response = connection.respond(HTTPStatus.OK, script)
        del response.headers["Content-Type"]
        response.headers.update(
            {"Content-Type": "text/javascript", "Access-Control-Allow-Origin": "*"}
        )
        return response

    async def handle(self, socket):
        self._socket = socket
        self.paths.append(socket.request.path)
        if self.shed:
            self.shed -= 1
            await self.send(type="error", code="overloaded", message="try again")
            await socket.close(1013, "overloaded")
            return
        await self.send(type="hello", viewer="guest:g", interval=100)
        async for text in socket:
            if (message := json.loads(text))["type"] == "join":
                self._joins.put_nowait(message)
            elif message["type"] == "state":
                self.states.append(message["state"])

    async def next_join(self):
        return await asyncio.wait_for(self._joins.get(), PATIENCE)

    async def send(self, **message):
        await self._socket.send(json.dumps(message))

    async def move(self):
        await self._socket.close(1012, "moved")

    async def count(self, room, **figures):
        await self.send(type="count", room=room, counters={"likes": 4}, interval=100, **figures)

    async def refuse(self, room, code, **more):
        await self.send(type="error", code=code, message="no", room=room, **more)


@pytest_asyncio.fixture(loop_scope="module")
async def scripted(profile):
    scripted = ScriptedServer()
    # A socket that is reset before the browser has answered its close loses the close's reason.
    options = {"process_request": scripted.serve_client, "close_timeout": PATIENCE}
    options["select_subprotocol"] = lambda _, offered: next(iter(offered), None)
    async with serve(scripted.handle, "127.0.0.1", 0, **options) as listener:
        scripted.port = listener.sockets[0].getsockname()[1]
        yield scripted
        for page in profile.context.pages:
            await page.close()


async def has_backed_off(page, times):
    delays = await page.evaluate("delays")
    assert len(set(delays)) == times
    assert 600 <= delays[0] <= 3000
    # Each wait is at least a fifth of its ceiling, and raises the ceiling by its own length.
    assert all(3000 < delay <= 30000 for delay in delays[10:])


async def test_an_overloaded_server_is_asked_less_and_less_often(scripted, publish, profile, room):
    await profile.context.add_init_script(SKIP_WAITS)
    scripted.shed = 12
    requests = []
    page = await profile.open(publish(scripted))
    page.on("request", lambda request: requests.append(request.url))
    await join_in_script(page, room)
    assert (await scripted.next_join())["resume"] is False
    await has_backed_off(page, 12)
    assert not any("heartbeat" in url for url in requests)


async def test_a_move_is_followed_at_once_and_the_page_is_not_told(
    scripted, publish, profile, room
):
    await profile.context.add_init_script(SKIP_WAITS)
    page = await profile.open(publish(scripted))
    await page.evaluate("() => { window.asked = 0; window.fetchToken = () => `t${++asked}` }")
    await join_in_script(page, room)
    await scripted.next_join()
    await scripted.count(room, count=1)
    await reaches(page, "open")
    await page.evaluate("room.setState({hand: true})")
    await eventually(lambda: scripted.states)

    await scripted.move()
    await eventually(lambda: scripted.states == [{"hand": True}] * 2)
    await scripted.count(room, count=2)
    await becomes(page, "heard.count.at(-1).count", 2)
    assert ["resume=1" in path for path in scripted.paths] == [False, True]
    assert all("movable=1" in path for path in scripted.paths)
    told = await page.evaluate("[heard.state, heard.error, delays, asked]")
    assert told == [["connecting", "open"], [], [], 1]


@pytest.mark.parametrize("code", ["overloaded", "room_full"])
async def test_one_refused_room_waits_and_tries_again_on_the_same_socket(
    scripted, publish, profile, room, code
):
    await profile.context.add_init_script(SKIP_WAITS)
    page = await profile.open(publish(scripted, count_element("other")))
    await scripted.next_join()
    await scripted.count("other", count=7)
    await join_in_script(page, room)
    for _ in range(12):
        assert (await scripted.next_join())["resume"] is False
        await scripted.refuse(room, code, request="join")
    await scripted.next_join()
    await scripted.count(room, count=1)
    await becomes(page, "heard.state", ["connecting", "open"])
    await has_backed_off(page, 12)
    await expect(page.locator("[state=open]:not([stale])")).to_have_text("7")
    assert (len(profile.sockets), await page.evaluate("heard.error[0].code")) == (1, code)


@pytest.mark.parametrize("code", ["replaced", "kicked"])
async def test_a_removal_is_final_and_gives_its_reason(scripted, publish, profile, room, code):
    await control_time(profile)
    page = await profile.open(publish(scripted))
    await join_in_script(page, room)
    await scripted.next_join()
    await scripted.refuse(room, code, reason="Be kind")
    await reaches(page, "closed")
    await page.evaluate("room.setToken('a.b.c'); dispatchEvent(new Event('online'))")
    assert await attempts_within(page) == 1
    assert await page.evaluate("[heard.error[0].reason, heard.state.at(-1)]") == [
        "Be kind",
        "closed",
    ]
    await eventually(lambda: [socket.is_closed() for socket in profile.sockets] == [True])


async def test_a_hidden_count_shows_no_figure(scripted, publish, profile, room):
    body = count_element(room) + count_element(room, 'metric="likes"')
    body += f'<presence-members room="{room}"></presence-members>'
    page = await profile.open(publish(scripted, body))
    await scripted.next_join()
    await scripted.count(room, count=9)
    await expect(page.locator("presence-count")).to_have_text(["9", "4"])

    await scripted.count(room, hidden=True)
    member = {"viewer": "ann", "info": None, "status": "online", "since": "2026-05-01T12:00:00Z"}
    await scripted.send(type="members", room=room, hidden=True, items=[member])
    await expect(page.locator("presence-members span")).to_have_text(["A"])
    await expect(page.locator("presence-count[state=open]")).to_have_text(["", "4"])
