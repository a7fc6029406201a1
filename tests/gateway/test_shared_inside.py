"""`/v1/ws` on a node in this process, where a test can hold up a step or look at what is left."""

import asyncio
import gc
import json
import socket
import time
from functools import partial
from types import SimpleNamespace

import pytest
from websockets.frames import Opcode

from loadtest.rig import SHORT_TIMERS
from loadtest.rig.server import API_KEY, Server
from presence_ws.endpoints.shared_socket import SharedSocket
from presence_ws.features.counts.pushes import CountGroup
from presence_ws.features.counts.topics import RoomTopic
from presence_ws.gateway import claims
from presence_ws.gateway.lookups import Lookups
from presence_ws.gateway.tokens import KeysNeeded, mint
from presence_ws.node import Node
from presence_ws.presence.scheduler import SHED_NEWCOMERS, SHED_RECONNECTS
from presence_ws.presence.store import Store
from presence_ws.presence.subscriptions import Subscription
from presence_ws.presence.sync import Sync
from presence_ws.redis.link import connect
from presence_ws.settings import Settings
from presence_ws.transport.broadcaster import BroadcastGroup
from presence_ws.transport.websocket import WebSocketConnection
from tests.api.support import JWT_KEY
from tests.gateway.raw import frame, handshake, raw
from tests.gateway.test_shared_socket import named
from tests.support import PATIENCE, eventually

PUBLIC = {"additional_headers": {"X-Forwarded-For": "203.0.113.7"}}


@pytest.fixture
async def server(shared_redis, prefix, monkeypatch):
    # It would freeze the garbage collector of this process.
    monkeypatch.setattr(Node, "_started", lambda node: None)
    settings = Settings(
        prefix=prefix,
        database="none",
        api_key=API_KEY,
        jwt_key=JWT_KEY,
        guest_room="*",
        counter="likes",
        members_room="doc:*",
        top_rooms="*",
        **SHORT_TIMERS,
    )
    link = await connect(shared_redis.url, timeout=PATIENCE)
    node = Node(settings, Store(link, settings), lambda: None)
    with socket.create_server(("127.0.0.1", 0)) as listening:
        # Connections inherit it, so one that is not read fills up soon.
        listening.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
        running, port = asyncio.create_task(node.run(listening)), listening.getsockname()[1]
        server = SimpleNamespace(port=port, url=f"http://127.0.0.1:{port}", api_key=API_KEY)
        server.node, server.socket_url = node, partial(Server.socket_url, server)
        yield server
        node._stop.set()
        await running
    await link.close()


@pytest.fixture
def lookups(monkeypatch):
    """Holds up the question whether a room is new, until `answer` is set."""
    held = SimpleNamespace(asked=asyncio.Event(), answer=asyncio.Event())
    is_new_room = Lookups.is_new_room

    async def slowly(self, room):
        held.asked.set()
        await held.answer.wait()
        return await is_new_room(self, room)

    monkeypatch.setattr(Lookups, "is_new_room", slowly)
    return held


def alive(*kinds):
    return [each for each in gc.get_objects() if issubclass(type(each), kinds)]


async def all_read(page):
    await (await page.socket.ping())


async def test_messages_keep_their_order_behind_a_lookup_and_a_leave_wins(
    server, shared, operator, lookups
):
    page = await shared(server, room="left", options=PUBLIC)
    await page.gets("hello")
    await lookups.asked.wait()
    await page.say("join", room="kept")
    await page.say("leave", room="left")
    await page.say("add", room="kept", counter="likes", by=2)
    await all_read(page)
    lookups.answer.set()
    await page.gets("count", room="kept", count=1, counters={"likes": 2})
    assert not page.errors and not page.got("count", room="left")
    await operator(server).sees("/v1/rooms/left", count=0, total=0)


@pytest.mark.parametrize("how", ["closes", "floods", "is banned"])
async def test_a_join_does_not_land_after_its_socket_is_gone(
    server, shared, operator, lookups, how
):
    page, api = await shared(server, guest="a", room="r", options=PUBLIC), operator(server)
    await lookups.asked.wait()
    if how == "closes":
        await page.close()
    elif how == "floods":
        for _ in range(5):
            await page.send('{"type":"leave","room":"x"}'.ljust(60_000))
        assert await page.closed() == (4429, "rate_limited")
    else:
        await api.post("/v1/viewers/guest:a/kick", json={"ban_seconds": 60})
        assert await page.closed() == (4403, "banned")
    lookups.answer.set()
    await (await shared(server, room="r", options=PUBLIC)).sees(1, total=1)


async def test_new_joins_are_shed_and_reconnects_last(server, shared, monkeypatch):
    page = await shared(server, room="old")
    await page.sees(1)
    monkeypatch.setattr(Sync, "backlog_delay", lambda sync: (SHED_NEWCOMERS + SHED_RECONNECTS) / 2)
    errors = await page.ask("join", room="new")
    assert named(errors, "room", "retry_after") == [("overloaded", "new", 2)]
    assert await (await shared(server)).closed() == (1013, "overloaded")
    assert await page.ask("join", room="new", resume=True) == []

    monkeypatch.setattr(Sync, "backlog_delay", lambda sync: SHED_RECONNECTS + 1)
    assert named(await page.ask("join", room="newer", resume=True)) == [("overloaded",)]
    assert await page.ask("join", room="old", every=5) == []
    assert await page.ask("join", room="old", observe=True) == []


async def test_a_node_that_is_shutting_down_sends_a_new_join_elsewhere(server, shared):
    page = await shared(server, room="old")
    await page.sees(1)
    server.node._hub.begin_shutdown()
    assert await page.ask("join", room="old", every=5) == []
    await page.say("join", room="new")
    assert await page.closed() == (1012, "restarting")


async def test_silence_stays_short_when_the_last_slow_room_is_left(server, shared):
    page = await shared(server, room="r", every=10)
    await page.sees(1)
    page.messages.clear()
    await page.ask("leave", room="r")
    assert page.got("hello")


async def test_nothing_new_opens_with_an_expired_token(server, shared, monkeypatch):
    page = await shared(
        server, token=mint(JWT_KEY, "a", None, 600, watch_globs=["*"]), room="doc:1"
    )
    await page.say("join", room="doc:2", observe=True, members=1)
    await page.say("watch_rooms", rooms=["old"])
    assert await page.ask("watch_viewers", viewers=["old"]) == []
    monkeypatch.setattr(claims, "time", SimpleNamespace(time=lambda: time.time() + 601))

    assert await page.ask("join", room="doc:1", every=1) == []
    assert await page.ask("join", room="doc:2", observe=True, members=9) == []
    asks = [
        ("join", {"room": "doc:3"}, {"room": "doc:3"}),
        ("join", {"room": "doc:2"}, {"room": "doc:2"}),
        ("join", {"room": "doc:1", "members": 1}, {"room": "doc:1", "request": "members"}),
        ("watch_rooms", {"rooms": ["new", "old"]}, {"room": "new"}),
        ("watch_viewers", {"viewers": ["new", "old"]}, {"viewers": ["new"]}),
        ("watch_top", {"glob": "*"}, {"glob": "*"}),
    ]
    for kind, fields, subject in asks:
        [error] = await page.ask(kind, **fields)
        assert error.items() >= {"code": "token_expired", **subject}.items()
    await page.say("add", room="doc:1", counter="likes")
    await page.gets("count", room="doc:1", count=1, counters={"likes": 1})
    await page.gets("rooms")
    assert {item["room"] for m in page.got("rooms") for item in m["items"]} == {"old"}

    await page.say("token", token=mint(JWT_KEY, "a", None, 6000, watch_globs=["*"]))
    for kind, fields, _ in asks:
        assert await page.ask(kind, **fields) == []


async def test_both_kinds_of_socket_share_a_group_and_nothing_outlives_them(server, shared):
    kinds = (SharedSocket, WebSocketConnection, Subscription, RoomTopic, BroadcastGroup)
    before = set(alive(*kinds))

    def ours(*kinds):
        return [each for each in alive(*kinds) if each not in before]

    page = await shared(server, token=mint(JWT_KEY, "a", None, 600), room="r", online=1)
    async with raw(server, "r"):
        await page.sees(2)
        assert [len(group.sockets) for group in ours(CountGroup)] == [2]
    await page.say("join", room="doc:1", members=5, every=5)
    await page.say("watch_rooms", rooms=["r", "s"])
    await page.say("watch_top", glob="*")
    await page.say("watch_viewers", viewers=["a"])
    for kind in ("members", "rooms", "top", "viewers"):
        await page.gets(kind)
    await page.abort()

    def nothing_is_left():
        gc.collect()
        assert ours(*kinds) == []
        return True

    await eventually(nothing_is_left, interval=0.3)


async def test_a_slow_reader_skips_states_and_gets_the_newest_of_each(server, shared):
    rooms = [f"doc:{n}" + "x" * 190 for n in range(20)]
    writer = await shared(server, token=mint(JWT_KEY, "a", None, 600, info={"n": "x" * 500}))
    others = alive(WebSocketConnection)
    async with raw(server, receive_buffer=1024) as stalled:
        stalled.send(handshake("/v1/ws?guest=slow"))
        await stalled.response()
        for room in rooms:
            await writer.say("join", room=room)
            join = f'{{"type":"join","room":"{room}","members":1}}'
            stalled.send(frame(Opcode.TEXT, join.encode()))
        await writer.sees_in(rooms[-1], 2)
        stalled.writer.transport.pause_reading()
        [connection], likes = [c for c in alive(WebSocketConnection) if c not in others], 0

        async def change_all():
            nonlocal likes
            likes += 1
            for room in rooms:
                await writer.say("add", room=room, counter="likes")
                await writer.say("state", room=room, state={"n": likes})
            await writer.gets("count", room=rooms[-1], counters={"likes": likes})

        while connection.writable:
            await change_all()
        await change_all()
        await change_all()

        stalled.writer.transport.resume_reading()
        counts, states = {}, {}
        while not counts == states == dict.fromkeys(rooms, likes):
            message = json.loads(await stalled.next(Opcode.TEXT))
            if message["type"] == "count":
                counts[message["room"]] = message["counters"]["likes"]
            elif message["type"] == "members" and message["items"]:
                states[message["room"]] = (message["items"][0]["state"] or {}).get("n")


async def test_a_rooms_own_socket_keeps_messages_in_order_behind_a_key_set(
    server, join, monkeypatch
):
    viewer = await join(server, "r", token=mint(JWT_KEY, "a", None, 600))
    await viewer.sees(1)
    tokens, asked, fetched = server.node._admission.tokens, asyncio.Event(), asyncio.Event()
    verify = tokens.verify

    def needing_keys(token, *, final):
        if not final:
            raise KeysNeeded
        return verify(token, final=True)

    async def refresh():
        asked.set()
        await fetched.wait()

    monkeypatch.setattr(tokens, "verify", needing_keys)
    monkeypatch.setattr(tokens, "refresh", refresh)
    await viewer.send({"type": "token", "token": "not a token"})
    await viewer.send({"type": "join", "room": "other"})
    await asked.wait()
    await all_read(viewer)
    assert not viewer.errors
    fetched.set()
    await eventually(lambda: len(viewer.errors) == 2)
    assert named(viewer.errors) == [("token_invalid",), ("bad_message",)]
    assert viewer.errors[1]["message"] == "type must be one of: add, state, status, token"
