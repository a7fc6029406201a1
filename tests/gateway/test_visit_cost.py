"""What a visit costs, in counts. Times vary, so a feature that adds to them is caught here."""

import asyncio
import re
import socket
import sys
from collections import Counter

import pytest
from websockets.frames import Opcode

from loadtest.crowd.page import CHROME_HEADERS
from presence_ws.features import SYNC
from presence_ws.gateway.tokens import mint
from presence_ws.node import Node
from presence_ws.presence.store import Store
from presence_ws.presence.sync import Sync
from presence_ws.redis.link import connect
from presence_ws.settings import Settings
from tests.api.support import JWT_KEY
from tests.gateway.raw import frame, handshake
from tests.support import PATIENCE, eventually

VISITS = 300
# The last is where named tuples and dataclasses are made.
COUNTED = re.compile(r"/(presence_ws|websockets|jwt)/|<string>")


@pytest.fixture
async def link(own_redis):
    link = await connect(own_redis.url, timeout=PATIENCE)
    yield link
    await link.close()


@pytest.fixture
async def node(link, monkeypatch):
    # It would freeze the garbage collector of this process.
    monkeypatch.setattr(Node, "_started", lambda node: None)
    settings = Settings(database="none", jwt_key=JWT_KEY, guest_room="*", grace=0.1)
    node = Node(settings, Store(link, settings), lambda: None)
    with socket.create_server(("127.0.0.1", 0), backlog=VISITS) as listening:
        running = asyncio.create_task(node.run(listening))
        node.address = listening.getsockname()
        yield node
        node._stop.set()
        await running


def request(number, is_user):
    lines = [
        *CHROME_HEADERS.splitlines(),
        f"X-Forwarded-For: 198.18.{number // 256}.{number % 256}",
    ]
    if is_user:
        token = mint(JWT_KEY, f"user{number}", None, 600)
        lines.append(f"Sec-WebSocket-Protocol: presence.v1, bearer.{token}")
    return handshake(f"/v1/ws?status=online&guest=psg_{number}&room=lobby", "\r\n".join(lines))


async def visit(node, requests):
    """They come together, as in a rush, and leave once all have their count."""
    pages = [socket.create_connection(node.address) for _ in requests]
    for page, data in zip(pages, requests, strict=True):
        page.sendall(data)
    topics, registry = node._hub.topics, node._sync.registry

    def all_have_their_count():
        topic = topics.find("lobby")
        assert topic and topic.figures
        assert (topic.figures.viewers, topic.waiting) == (len(pages), None)
        return True

    await eventually(all_have_their_count)
    for page in pages:
        page.sendall(frame(Opcode.CLOSE, b"\x03\xe9"))
    await eventually(lambda: not registry.has_connections())
    await node._sync.flush()
    for page in pages:
        page.close()


@pytest.mark.parametrize(("is_user", "most"), [(False, 285), (True, 340)], ids=["guest", "user"])
async def test_python_calls_for_a_join_and_its_leave(node, is_user, most):
    await visit(node, [request(VISITS, is_user)])
    requests, calls = [request(number, is_user) for number in range(VISITS)], Counter()

    def count(frame, event, argument):
        if event == "call":
            calls[frame.f_code] += 1

    sys.setprofile(count)
    try:
        await visit(node, requests)
    finally:
        sys.setprofile(None)
    # What runs for each batch or tick is rounded away. The loop's turns depend on the machine.
    ours = [number for code, number in calls.items() if COUNTED.search(code.co_filename)]
    assert most * 0.8 < sum(number // VISITS for number in ours) <= most


@pytest.mark.parametrize(
    ("is_user", "viewers", "rooms", "most"),
    [
        pytest.param(False, 1, 1, 95, id="a guest alone"),
        pytest.param(True, 1, 1, 105, id="a user alone"),
        pytest.param(False, 200, 1, 100, id="200 guests in one room"),
        pytest.param(True, 200, 1, 200, id="200 users in one room"),
        pytest.param(False, 200, 200, 5200, id="200 guests in a room each"),
        pytest.param(True, 200, 200, 7000, id="200 users in a room each"),
    ],
)
async def test_redis_commands_for_a_visit(own_redis, link, is_user, viewers, rooms, most):
    now = 1_800_000_000_000
    sync = Sync(Store(link, Settings(retention_days=90), clock=lambda: now), SYNC)
    await sync.open()
    registry, [group] = sync.registry, sync.groups

    async def call(after):
        nonlocal now
        now += after
        registry.tick()
        while group.lease.has_work():
            await group.call()

    async def visits(name):
        connections = []
        for number in range(viewers):
            room, guest = f"room{number % rooms}", f"guest:{name}{number}"
            viewer, browser = (f"{name}{number}", guest) if is_user else (guest, None)
            connections.append(registry.connect(room, viewer, "online", browser))
            registry.view(room, f"address{number}")
        await call(after=500)
        for connection in connections:
            registry.disconnect(connection)
        await call(after=0)
        await call(after=round(1000 * Settings().grace))

    # The first ones make the rooms.
    await visits("first")
    own_redis.call("CONFIG", "RESETSTAT")
    await visits("second")
    rows = own_redis.info("commandstats").values()
    commands = sum(int(row.split(",")[0].removeprefix("calls=")) for row in rows)
    assert most * 0.7 < commands <= most
