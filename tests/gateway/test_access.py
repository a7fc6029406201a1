"""Closed unless opened: every kind of caller on every path, against one table."""

import asyncio
import time

import jwt
import pytest
import pytest_asyncio

from tests.api.support import JWT_KEY
from tests.support import Operator, SharedViewer, Viewer

pytestmark = pytest.mark.without_history

ROOMS = PUBLIC, STAFF, DOC_1, DOC_2 = "public-1", "staff-1", "doc:1", "doc:2"
SERVERS = {
    "only a key": {},
    "guest rooms": {"guest_room": "public-*"},
    "guest and user rooms": {"guest_room": "public-*", "user_room": "staff-*"},
    "no guests": {"no_guests": True, "guest_room": "*", "user_room": "staff-*"},
}
GUESTS_ROOMS = [[], [PUBLIC], [PUBLIC], []]
USERS_ROOMS = [[], [PUBLIC], [STAFF], [STAFF]]
BANNED = "banned-from-doc-2"
# Each caller's claims, the code of their refusals, and their rooms on each of SERVERS.
CALLERS = {
    "no token": (None, "token_required", GUESTS_ROOMS),
    "Supabase's anonymous": (
        {"is_anonymous": True, "room_globs": ["*"]},
        "token_required",
        GUESTS_ROOMS,
    ),
    "Firebase's anonymous": (
        {"firebase": {"sign_in_provider": "anonymous"}},
        "token_required",
        GUESTS_ROOMS,
    ),
    "no rooms named": ({}, "room_forbidden", USERS_ROOMS),
    "a misspelt claim": ({"room": DOC_1}, "room_forbidden", USERS_ROOMS),
    "null rooms": ({"rooms": None}, "room_forbidden", [[]] * 4),
    "null globs": ({"room_globs": None}, "room_forbidden", [[]] * 4),
    "one room": ({"rooms": [DOC_1]}, "room_forbidden", [[DOC_1]] * 4),
    "a glob": ({"room_globs": ["doc:*"], "rooms": None}, "room_forbidden", [[DOC_1, DOC_2]] * 4),
    "banned": ({"room_globs": ["*"], "sub": BANNED}, "banned", [[PUBLIC, STAFF, DOC_1]] * 4),
    "expired": ({"room_globs": ["*"], "exp": 1}, "token_expired", [[]] * 4),
    "another audience": ({"room_globs": ["*"], "aud": "reset"}, "token_invalid", [[]] * 4),
}


def signed(claims):
    return jwt.encode({"sub": "caller", "exp": int(time.time()) + 600, **claims}, JWT_KEY)


@pytest_asyncio.fixture(scope="module", loop_scope="module", params=SERVERS)
async def site(request, serve_for_module):
    """A server with a member in each room, and its column of the table."""
    flags = SERVERS[request.param] | {"prefix": f"access-{time.time_ns()}", "timeout": 600}
    server = serve_for_module(jwt_key=JWT_KEY, members_room="*", top_rooms="*", **flags)
    token = signed({"sub": "resident", "room_globs": ["*"]})
    async with Operator(server) as api:
        await api.post(f"/v1/viewers/{BANNED}/kick", json={"room": DOC_2, "ban_seconds": 600})
    residents = [await Viewer.open(server.socket_url(room, token=token)) for room in ROOMS]
    for resident in residents:
        await resident.sees(1)
    yield server, list(SERVERS).index(request.param)
    await asyncio.gather(*(resident.abort() for resident in residents))
    server.stop()


class Entrant:
    """Each path answers "shown" if it told of the room, or else the code of its refusal."""

    def __init__(self, server, claims):
        self.server = server
        self.query = {"guest": "a"} | ({} if claims is None else {"token": signed(claims)})

    async def over_socket(self, url, kind, message=None):
        page = await SharedViewer.open(url)
        await page.until(lambda: page.messages)
        if message and not page.errors:
            await page.send(message)
        [first, *_] = await page.until(lambda: page.errors or page.got(kind))
        await page.close()
        if page.errors:
            assert {message["type"] for message in page.messages} <= {"hello", "error"}
        return first

    async def over_shared(self, kind, message=None, **query):
        url = SharedViewer.url(self.server, **self.query, **query)
        return await self.over_socket(url, kind, message)

    async def over_own(self, kind, room, **query):
        return await self.over_socket(self.server.socket_url(room, **self.query, **query), kind)

    async def over_http(self, method, path, body=None, **query):
        async with Operator(self.server, "") as client:
            answer = await client.request(method, path, params=self.query | query, json=body)
        return answer.json()

    async def on_every_path(self, room):
        base, join = f"/v1/rooms/{room}", {"type": "join", "room": room}
        paths = {
            "own socket": self.over_own("count", room),
            "own socket, observing": self.over_own("count", room, observe=1),
            "own socket's members": self.over_own("members", room, members=5),
            "first room": self.over_shared("count", room=room),
            "first room's members": self.over_shared("members", room=room, members=5, observe=1),
            "join": self.over_shared("count", join),
            "join with members": self.over_shared("members", join | {"members": 5}),
            "watch_rooms": self.over_shared("rooms", {"type": "watch_rooms", "rooms": [room]}),
            "heartbeat": self.over_http("POST", f"{base}/heartbeat"),
            "observer's heartbeat": self.over_http("POST", f"{base}/heartbeat", observe=1),
            "goodbye": self.over_http("POST", f"{base}/heartbeat", {"status": "offline"}),
            "count": self.over_http("GET", f"{base}/count"),
            "members": self.over_http("GET", f"{base}/members"),
            "counts": self.over_http("GET", "/v1/counts", room=room),
        }
        answers = await asyncio.gather(*paths.values())
        return {
            path: answer.get("code") or (room in str(answer) and "shown")
            for path, answer in zip(paths, answers, strict=True)
        }

    async def rankings(self):
        answers = (
            await self.over_shared("top", {"type": "watch_top", "glob": "*"}),
            await self.over_http("GET", "/v1/top", glob="*"),
        )
        return [{item["room"] for item in answer.get("items", ())} for answer in answers]


@pytest.mark.asyncio(loop_scope="module")
@pytest.mark.parametrize("kind", CALLERS)
async def test_a_room_is_open_only_to_those_whom_a_flag_or_a_claim_names(site, kind):
    server, column = site
    claims, refusal, rooms = CALLERS[kind]
    caller, opened = Entrant(server, claims), rooms[column]
    for room in ROOMS:
        answers = await caller.on_every_path(room)
        assert answers == dict.fromkeys(answers, "shown" if room in opened else refusal), room
    assert await caller.rankings() == [set(opened)] * 2


@pytest.mark.asyncio(loop_scope="module")
async def test_a_refusal_by_default_names_the_flag_and_so_does_the_start(site):
    server, _ = site
    guest_flag = "--no-guests" if server.flags.get("no_guests") else "--guest-room"
    for claims, flag in ((None, guest_flag), ({}, "--user-room")):
        problem = await Entrant(server, claims).over_http("GET", f"/v1/rooms/{DOC_1}/count")
        assert flag in problem["detail"]
        assert f"({flag})" in server.log
    assert "time zone UTC (--timezone)" in server.log
